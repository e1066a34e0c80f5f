"""`python probe FOLDER` runs the round that FOLDER describes, and `python probe FOLDER N` one job.

The image's own Python runs this, so it imports only what the image has, and never patcher.
"""

import sys
from pathlib import Path

from patcher_probe import journal, supervisor

folder, *job = sys.argv[1:]
if job:
    journal.run_job(Path(folder), int(job[0]))
else:
    supervisor.run_round(Path(folder))

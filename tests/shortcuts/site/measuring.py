"""Measure coverage in a rehearsed server's processes, for `make coverage`."""

import os
import shutil
import sys
import threading
import time


def start():
    sys.path.append(os.environ["PATCHER_TEST_COVERAGE"] + "/{}.{}".format(*sys.version_info))
    import coverage

    measured = coverage.process_startup(force=True)
    # Saving empties the tracer's buffers, which would lose what other threads ran meanwhile.
    measured._collector._clear_data = lambda: None

    def keep_saving():
        """A server that a test kills saves nothing on exit. Saving gets a twentieth of the time."""
        while True:
            began = time.thread_time()
            measured.save()
            # A kill in the middle of a save ruins the file, so a whole copy is kept beside it.
            if os.path.exists(file := measured.get_data().data_filename()):
                os.replace(shutil.copy(file, f"{file}.part"), f"{file}.whole")
            time.sleep(max(1, 20 * (time.thread_time() - began)))

    threading.Thread(target=keep_saving, daemon=True).start()

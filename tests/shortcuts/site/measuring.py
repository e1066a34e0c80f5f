"""Measure coverage in a rehearsed server's processes, for `make coverage`."""

import os
import sys
import threading
import time


def start():
    sys.path.append(os.environ["PATCHER_TEST_COVERAGE"])
    import coverage

    measured = coverage.process_startup(force=True)
    # Saving empties the tracer's buffers, which would lose what other threads ran meanwhile.
    measured._collector._clear_data = lambda: None

    def keep_saving():
        """Tests kill their servers, which then save nothing on exit."""
        while True:
            time.sleep(1)
            measured.save()

    threading.Thread(target=keep_saving, daemon=True).start()

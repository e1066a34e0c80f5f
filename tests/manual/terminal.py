"""One bash, into which a page's commands are typed in turn."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from docs.tools.picture import HOME
from tests.image.services import free_port
from tests.support import write

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
_PORT = "8000"


class Terminal(contextlib.AbstractContextManager):
    """The pages' port and home folder stand for a free port and a scratch folder."""

    def __init__(self, folder, path=PATH):
        self.home = folder.resolve() / "home"
        self.home.mkdir()
        self._screen, self._port = folder / "screen", str(free_port())
        variables = {
            "PATH": path,
            "PATCHER_IMAGE_CACHE": str(folder / "cache"),
            "DOCKER_HOST": f"unix://{folder}/no-engine",
            "no_proxy": "127.0.0.1,localhost",
        }
        self._bash = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.home,
            env=os.environ | variables,
            text=True,
            start_new_session=True,
        )

    def type(self, command):
        """Its exit status, and all that it printed."""
        self._screen.unlink(missing_ok=True)  # A job in the background keeps the old one.
        line = f"{{ {command.replace(_PORT, self._port)}\n}} >'{self._screen}' 2>&1 </dev/null"
        print(f"{line}; echo $?", file=self._bash.stdin, flush=True)
        status = int(self._bash.stdout.readline())
        shown = self._screen.read_text().replace(str(self.home), HOME)
        return status, shown.replace(f":{self._port}", f":{_PORT}")

    def follow(self, blocks):
        """Save their files, type their commands, and return what each of those printed."""
        printed = {}
        for block in blocks:
            if block.title:
                write(self.home / block.title, block.text)
            for command, shown in block.steps() if block.language == "console" else ():
                status, printed[command] = self.type(command)
                report = f"{block}: $ {command}\n{printed[command]}"
                assert fits(shown, printed[command]), report
                assert bool(status) == ("Error: " in shown), report
        assert printed
        return printed

    def __exit__(self, *error):
        os.killpg(self._bash.pid, signal.SIGTERM)  # Its own group: bash, and its jobs.
        self._bash.communicate()


def fits(shown, printed):
    """A line of `...` stands for any lines, and `...` within a line for any text in it."""
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.rstrip().split("..."))) + r" *\n"
        for line in shown.splitlines()
    )
    return re.fullmatch(pattern, printed.rstrip() + "\n" if printed.strip() else "") is not None

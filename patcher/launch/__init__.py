"""Judge a server's launch against a tree and a model, from their files alone.

`read_launch` and `from_argv` make a Launch, and `check_launch` judges one. Nothing is executed.
"""

from patcher.launch.checks import check_launch
from patcher.launch.command import Launch
from patcher.launch.findings import Finding, LaunchCheck
from patcher.launch.reading import read_launch
from patcher.launch.shell import from_argv

__all__ = ["Finding", "Launch", "LaunchCheck", "check_launch", "from_argv", "read_launch"]

"""Judge a server's launch against a tree and a model, from their files alone.

`read_launch` and `from_argv` make a Launch, and `check_launch` judges one. Nothing is executed.
"""

from patcher.serving.launch.checks import check_launch
from patcher.serving.launch.command import Launch
from patcher.serving.launch.findings import Finding, LaunchCheck
from patcher.serving.launch.reading import read_launch
from patcher.serving.launch.shell import from_argv

__all__ = ["Finding", "Launch", "LaunchCheck", "check_launch", "from_argv", "read_launch"]

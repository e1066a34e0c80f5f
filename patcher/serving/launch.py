"""The earlier name of `patcher.launch`, which users' programs import."""

from patcher.launch import Finding, Launch, LaunchCheck, check_launch, from_argv, read_launch

__all__ = ["Finding", "Launch", "LaunchCheck", "check_launch", "from_argv", "read_launch"]

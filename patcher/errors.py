"""One exception for each exit status."""

from typing import ClassVar


class PatcherError(Exception):
    """Something that the user can act on. The command line prints it without a traceback."""

    status: ClassVar[int]

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class CheckFailed(PatcherError):
    status = 1


class BadInput(PatcherError):
    status = 2


class DoesNotFit(PatcherError):
    """The tree is not what the run needs. Nothing has been written."""

    status = 3


class Unavailable(PatcherError):
    """Something outside is missing, busy or unreachable."""

    status = 4


class Inconclusive(PatcherError):
    status = 5


def by_status(status: object) -> type[PatcherError]:
    """The kind of error for which another run of patcher has ended with that status."""
    kinds = (CheckFailed, BadInput, DoesNotFit, Unavailable, Inconclusive)
    return next((kind for kind in kinds if kind.status == status), CheckFailed)

"""Check that our code and a tree's fit where they meet, without running either.

Values are followed from each hook into the payloads, and from the payloads back into the tree.
Nothing lists the seams, so a user's overlay is checked like ours. What can't be followed is
never a misfit.

Each of these classes builds on the one before: `Names`, `Calls`, `Requirements`, `Expressions`.
`check` drives the last, and `callers` turns it on the tree's calls of our code.
"""

from patcher.seams.check import Hook, check_seams
from patcher.seams.verdicts import Misfit, Verdicts

__all__ = ["Hook", "Misfit", "Verdicts", "check_seams"]

"""Python runs this in each process of a rehearsal, the spawned ones too. It is never in a tree."""

import patcher_standin

patcher_standin.install()

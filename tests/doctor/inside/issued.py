"""Runs in a rehearsed engine: notes the aten operations that some code issues."""

import functools
import traceback

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

# These launch nothing, and nor does any operation whose result is a view.
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "resize_"}


class Recorder(TorchDispatchMode):
    """Notes "name dtype". An operation in place or with `out=` runs the same kernel as without."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with self:  # In inference mode, `linear` and its like arrive whole.
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        result, name = op(*args, **kwargs), op.overloadpacket.__name__
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        if op.namespace == "aten" and not (is_view or name in _NO_KERNEL or _in_a_kernel()):
            first = next(filter(torch.is_tensor, tree_flatten([args, result])[0]))
            self.seen.add(f"{name.removesuffix('_')} {str(first.dtype).removeprefix('torch.')}")
        return result

    def watching(self, function):
        @functools.wraps(function)
        def watched(*args, **options):
            with self:
                return function(*args, **options)

        return watched


def _in_a_kernel():
    """What a stand-in kernel is made of is no operation on the card."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "patcher_standin.kernels" in modules


def by_doctor():
    """Only the operations themselves count: not what makes their inputs, or judges them."""
    from patcher_probe.inputs import Inputs
    from patcher_probe.operations import OPERATIONS
    from patcher_standin.half import Upcasting
    from torch.utils._python_dispatch import _disable_current_modes

    class Unseen:
        def __init__(self, inputs):
            self._inputs, self.device = inputs, inputs.device

        def __call__(self, *args, **options):
            return self.__getattr__("__call__")(*args, **options)

        def __getattr__(self, name):
            return _disable_current_modes()(getattr(self._inputs, name))

    with Upcasting(), Recorder() as recorder:
        for operation in OPERATIONS:
            for dtype in operation.dtypes:
                operation.run(Unseen(Inputs("cpu", dtype)))
    return sorted(recorder.seen)

"""The guards, as plain torch around an expression. They need no import, and each keeps a NaN."""

import ast
import copy
import enum
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any


class Guard(enum.Enum):
    """Several on one expression nest in this order."""

    # exp(-100) is zero to float32's precision, and a sum of such steps stays finite.
    FLOOR = "VALUE.clamp(min=-100.0)"
    # The decay from a later token back to an earlier one is masked, but inf * 0 is NaN.
    CEILING = "VALUE.clamp(max=0.0)"
    WIDEN = "VALUE.float()"
    # Scales down only a head that fp16 can't hold, which the RMS norm that follows undoes.
    # Dividing and multiplying by a power of two leaves the others exact.
    FIT = "torch.nn.functional.normalize(VALUE, float('inf'), -1, 32768.0) * 32768.0"
    RESTORE = "VALUE.to(DTYPE)"


@dataclass
class Guards:
    """What one fallback is to gain."""

    around: defaultdict[ast.AST, set[Guard]] = field(default_factory=lambda: defaultdict(set))
    dtypes: dict[ast.AST, str] = field(default_factory=dict)  # For each RESTORE.
    before: list[tuple[ast.stmt, str]] = field(default_factory=list)
    after: list[tuple[ast.stmt, str]] = field(default_factory=list)

    def applied_to(self, node: Any) -> Any:
        """A guarded copy. The original's nodes are shared with other readers of the file."""
        if isinstance(node, list):
            return list(map(self.applied_to, node))
        if not isinstance(node, ast.AST):
            return node
        guarded = copy.copy(node)
        for name, child in ast.iter_fields(node):
            setattr(guarded, name, self.applied_to(child))
        for guard in (it for it in Guard if it in self.around.get(node, ())):
            code = guard.value.replace("DTYPE", self.dtypes.get(node, ""))
            code = code.replace("VALUE", f"({ast.unparse(guarded)})")
            guarded = ast.parse(code, mode="eval").body
        return guarded

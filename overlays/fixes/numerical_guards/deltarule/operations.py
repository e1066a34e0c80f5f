"""Read an expression as a torch operation: `a @ b`, `a.matmul(b)` and `torch.matmul(a, b)` agree.

Whatever isn't listed here may be a kernel, and is never looked into.
"""

import ast
import builtins
from typing import NamedTuple

from patcher.syntax.names import bindings, bound_by, imported_by
from patcher.syntax.outline import statements


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ADDED_PRODUCTS = _names("addmm baddbmm addr")  # The product is added to the first operand.
# Products want operands of one dtype.
PRODUCTS = ADDED_PRODUCTS | _names("matmul mm bmm mv einsum outer solve_triangular")
SUMS = _names("sum mean cumsum norm vector_norm normalize")
CASTS = _names("float half bfloat16 to type type_as")
CLAMPS = _names("clamp clip clamp_min clamp_max maximum minimum")
MASKS = _names("tril triu masked_fill where")
COPIES = _names("zeros_like empty_like ones_like new_zeros new_empty new_ones clone")
FACTORIES = _names("zeros empty ones full eye")
VIEWS = _names(
    "index view view_as reshape flatten unflatten squeeze unsqueeze expand expand_as transpose "
    "permute movedim contiguous detach narrow select split chunk unbind repeat repeat_interleave "
    "rearrange pad"
)
_PROMOTING = _names("add sub mul div pow addcmul cat stack where maximum minimum")
_UNARY = _names("neg abs exp exp2 log sqrt rsqrt square sigmoid softplus silu zero inv")
_QUERIES = _names("size dim numel item tolist arange isnan isinf isfinite any all")
_KNOWN = frozenset().union(
    PRODUCTS, SUMS, CASTS, CLAMPS, MASKS, COPIES, FACTORIES, VIEWS, _PROMOTING, _UNARY, _QUERIES
)
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
}


class Operation(NamedTuple):
    name: str
    operands: list[ast.expr]  # What gives the result its values: no sizes, masks or indices.
    arguments: list[ast.expr]  # The other positional ones.
    keywords: dict[str | None, ast.expr]
    in_place: bool = False


UNKNOWN = Operation("", [], [], {})


class Reader:
    """Knows what a module calls torch, and which of its own functions normalise a vector."""

    def __init__(self, module: ast.Module) -> None:
        self._origins = {
            name: imported_by(statement, "vllm")[bound_by(statement).index(name)].module
            for name, statement in bindings(module).items()
            if isinstance(statement, ast.Import | ast.ImportFrom)
        }
        self._helpers: dict[str, str] = {}  # None is known while they are being read.
        self._helpers = {
            function.name: kind
            for function in statements(module)
            if isinstance(function, ast.FunctionDef) and (kind := self._normalises(function))
        }

    def __call__(self, node: ast.AST) -> Operation:
        match node:
            case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
                name = _OPERATORS.get(type(operator), "div")  # Any other only promotes, as it does.
                return Operation(name, [left, right], [], {}, isinstance(node, ast.AugAssign))
            case ast.UnaryOp(ast.USub(), operand):
                return Operation("neg", [operand], [], {})
            case ast.Subscript(value, index):
                return Operation("index", [value], [index], {})
            case ast.Attribute(value, "T" | "mT"):
                return Operation("transpose", [value], [], {})
            case ast.Call():
                return self._call(node)
        return UNKNOWN

    def calls_unknown_code(self, node: ast.AST) -> bool:
        return any(isinstance(it, ast.Call) and self(it) is UNKNOWN for it in ast.walk(node))

    def _call(self, call: ast.Call) -> Operation:
        path = ast.unparse(call.func).split(".")
        is_dotted_name = all(map(str.isidentifier, path))
        package = self._origins.get(path[0], "").partition(".")[0] if is_dotted_name else ""
        spelling, arguments = path[-1], list(call.args)
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if path[:-1] in ([], ["self"]) and spelling in self._helpers and arguments:
            return Operation(self._helpers[spelling], arguments[:1], arguments[1:], keywords)
        if package == "math" or (len(path) == 1 and not package and hasattr(builtins, spelling)):
            return Operation("size", [], arguments, keywords)
        is_function = package in ("torch", "einops") and "ops" not in path
        if not package and isinstance(call.func, ast.Attribute) and path[:-1] != ["self"]:
            arguments.insert(0, call.func.value)
        elif not is_function:
            return UNKNOWN
        name = spelling.removesuffix("_")
        if name not in _KNOWN or "out" in keywords or not arguments:
            return UNKNOWN
        if name in FACTORIES | _QUERIES:
            return Operation(name, [], arguments, keywords)
        if name in ("cat", "stack"):
            return Operation(name, getattr(arguments[0], "elts", arguments[:1]), [], keywords)
        if name == "einsum":
            return Operation(name, arguments[1:], arguments[:1], keywords)
        count = len(arguments) if name in PRODUCTS | _PROMOTING else 1
        return Operation(name, arguments[:count], arguments[count:], keywords, name != spelling)

    def _normalises(self, function: ast.FunctionDef) -> str | None:
        """A short function that divides by a norm. One that widens by itself needs no guard."""
        used = {self(node).name for node in ast.walk(function)}
        is_norm = used & {"rsqrt", "sqrt", "norm", "vector_norm", "normalize"}
        if not is_norm or used & {*PRODUCTS, "exp"} or self.calls_unknown_code(function):
            return None
        return "safe_normalize" if used & CASTS else "normalize"

"""Changes that a kit might make, after which the tree by itself works as before."""

import ast
import copy

from tests.support import write

FILES = (
    *(f"entrypoints/openai/{name}.py" for name in ("api_server", "cli_args", "protocol")),
    *(f"entrypoints/openai/serving_{name}.py" for name in ("chat", "completion", "engine")),
    *("core/scheduler.py", "core/block_manager_v2.py", "engine/llm_engine.py", "sequence.py"),
)
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
_PASSING = """
def {name}(function):
    import functools
    return functools.wraps(function)(lambda *args, **options: function(*args, **options))
"""


class Tree:
    """`words` are those of our hooks and payloads: a change elsewhere would test nothing."""

    def __init__(self, vllm, words, draw):
        self.vllm, self.words, self.draw = vllm, words, draw
        self.modules = {name: ast.parse((vllm / name).read_bytes()) for name in FILES}
        others = (path for path in vllm.rglob("*.py") if "models" not in path.parts)
        self.elsewhere = "".join(
            p.read_text() for p in others if str(p.relative_to(vllm)) not in FILES
        )
        self.count = 0

    def change(self, kind):
        """Returns what was changed, and a function that takes it back."""
        before = {name: (self.vllm / name).read_bytes() for name in FILES}
        modules, texts = copy.deepcopy(self.modules), self._texts()
        self.count += 1
        what = f"{kind.__name__}: {kind(self, f'extra_{self.count}')}"
        changed = {name: text for name, text in self._texts().items() if text != texts[name]}
        for name, text in changed.items():
            write(self.vllm / name, text)

        def undo():
            self.modules = modules
            for name in changed:
                write(self.vllm / name, before[name])

        return what, undo

    def functions(self):
        """Undecorated and of a name that the tree has once, so that all its calls can be found."""
        found = [
            (module, holder, node)
            for module in self.modules.values()
            for holder in (module, *(n for n in module.body if isinstance(n, ast.ClassDef)))
            for node in holder.body
            if isinstance(node, _FUNCTIONS)
        ]
        names = [node.name for _, _, node in found]
        return [
            (module, holder, node)
            for module, holder, node in found
            if node.name in self.words and not node.decorator_list and names.count(node.name) == 1
            if f"def {node.name}(" not in self.elsewhere
        ]

    def calls(self, function):
        for node in (node for module in self.modules.values() for node in ast.walk(module)):
            callee = getattr(node, "func", None)
            if function.name in (getattr(callee, "attr", None), getattr(callee, "id", None)):
                yield node

    def _texts(self):
        return {n: ast.unparse(ast.fix_missing_locations(m)) for n, m in self.modules.items()}


def new_keyword(tree, name):
    _, _, function = tree.draw.choice(tree.functions())
    function.args.kwonlyargs.append(ast.arg(name))
    function.args.kw_defaults.append(ast.Constant(None))
    for call in tree.calls(function):
        call.keywords.append(ast.keyword(name, ast.Constant(1)))
    return function.name


def renamed_parameter(tree, name):
    function, old = tree.draw.choice(
        [
            (function, parameter.arg)
            for _, _, function in tree.functions()
            for parameter in function.args.args
            if parameter.arg != "self" and f"{function.name}(" not in tree.elsewhere
        ]
    )
    keywords = (keyword for call in tree.calls(function) for keyword in call.keywords)
    for node in (*ast.walk(function), *keywords):
        if isinstance(node, ast.Name) and node.id == old:
            node.id = name
        elif getattr(node, "arg", None) == old and (
            isinstance(node, ast.arg) or node not in ast.walk(function)
        ):
            node.arg = name
    return f"{old} of {function.name}"


def wrapper(tree, name):
    module, holder, function = tree.draw.choice(tree.functions())
    own, receiver = ("", "") if holder is module else ("self, ", "self.")
    call = f"{receiver}{name}(*args, **options)"
    outer = f"def {function.name}({own}*args, **options): return {call}"
    holder.body.insert(holder.body.index(function) + 1, ast.parse(outer).body[0])
    old, function.name = function.name, name
    return old


def decorator(tree, name):
    module, holder, function = tree.draw.choice(tree.functions())
    place = module.body.index(function if holder is module else holder)
    module.body.insert(place, ast.parse(_PASSING.format(name=name)).body[0])
    function.decorator_list.append(ast.Name(name))
    return function.name


def field(tree, name):
    classes = [
        node
        for module in tree.modules.values()
        for node in module.body
        if isinstance(node, ast.ClassDef) and node.name in tree.words
        if any(isinstance(line, ast.AnnAssign) for line in node.body)
    ]
    model = tree.draw.choice(classes)
    model.body.append(ast.parse(f"{name}: int = 0").body[0])
    return model.name


def moved_import(tree, name):
    """To just above the first statement that mentions any of its names."""
    module, line = tree.draw.choice(
        [
            (module, line)
            for module in tree.modules.values()
            for line in module.body
            if isinstance(line, ast.ImportFrom) and line.module.startswith("vllm.")
            if any(alias.name in tree.words for alias in line.names)
        ]
    )
    names = {alias.asname or alias.name for alias in line.names}
    module.body.remove(line)
    uses = (
        number
        for number, statement in enumerate(module.body)
        if any(getattr(node, "id", None) in names for node in ast.walk(statement))
    )
    module.body.insert(next(uses, len(module.body)), line)
    return line.module


KINDS = (new_keyword, renamed_parameter, wrapper, decorator, field, moved_import)

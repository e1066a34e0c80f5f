import pytest

from patcher.edits import AddDecorator, AddEntry, AddImport, Insert, Replace, State, edit_source
from patcher.syntax.source import BadSource

IMPORT = AddImport("from ours import hook")
ENTRY = AddEntry("TABLE", "new", '("module", "Class")')

CHANGES = {
    "import after the opening imports": (
        IMPORT,
        '"""Doc."""\nimport a  # why\n\nx = 1\nimport late\n',
        '"""Doc."""\nimport a  # why\nfrom ours import hook\n\nx = 1\nimport late\n',
    ),
    "import after a docstring": (IMPORT, '"""Doc."""\n', '"""Doc."""\nfrom ours import hook\n'),
    "no final newline": (IMPORT, "import a", "import a\nfrom ours import hook"),
    "byte order mark": (IMPORT, "\ufeffimport a\n", "\ufeffimport a\nfrom ours import hook\n"),
    "what libcst would drop": (
        IMPORT,
        "\fimport a\ntry: pass\nexcept A  : pass\n",
        "\fimport a\nfrom ours import hook\ntry: pass\nexcept A  : pass\n",
    ),
    "insert in a method, with tabs": (
        Insert("if x:\n    hook()", before="return ...", within="A.f"),
        "class A:\n\tdef f(x):\n\t\treturn 1\ndef f():\n\treturn 1\n",
        "class A:\n\tdef f(x):\n\t\tif x:\n\t\t\thook()\n\t\treturn 1\ndef f():\n\treturn 1\n",
    ),
    "insert by an expression": (
        Insert("hook(y)", after="make(...)"),
        "try:\n    pass\nfinally:\n    y = make(1, k=2)\n",
        "try:\n    pass\nfinally:\n    y = make(1, k=2)\n    hook(y)\n",
    ),
    "insert what other blocks have too": (
        Insert("sync()", after="a()"),
        "def f():\n    sync()\ndef g():\n    a()\n    if x:\n        sync()\n",
        "def f():\n    sync()\ndef g():\n    a()\n    sync()\n    if x:\n        sync()\n",
    ),
    "insert on a shared line": (
        Insert("hook()", after="a = 1"),
        "if x: a = 1; b = 2\n",
        "if x: a = 1; hook(); b = 2\n",
    ),
    "insert after a block": (
        Insert("hook()", after="def f(): ..."),
        "def f(a):\n    pass\nb = 1\n",
        "def f(a):\n    pass\nhook()\nb = 1\n",
    ),
    "replace a name, not its namesakes": (
        Replace("Chat", "ours(Chat)"),
        "x = Chat(  # keep\n    a.Chat, Chat=1)\n",
        "x = ours(Chat)(  # keep\n    a.Chat, Chat=1)\n",
    ),
    "replace in an elif": (
        Replace("b == 'x'", "hook(b)"),
        'if a:\n    pass\nelif (b\n      == "x"):\n    pass\n',
        "if a:\n    pass\nelif (hook(b)):\n    pass\n",
    ),
    "replace a statement": (
        Replace("a = ...", "a = hook()"),
        "match x:\n    case 1:\n        a: int = 1  # keep\n",
        "match x:\n    case 1:\n        a = hook()  # keep\n",
    ),
    "replace one of two, by its line": (
        Replace("a = 1", "a = hook()", line=2),
        "a = 1\na = 1\n",
        "a = 1\na = hook()\n",
    ),
    "insert at one of two, by its line": (
        Insert("hook()", after="a = 1", line=1),
        "a = 1\na = 1\n",
        "a = 1\nhook()\na = 1\n",
    ),
    "entry on a line of its own": (
        ENTRY,
        'TABLE: dict = {  # keep\n    "old": 1  # no comma\n}\n',
        'TABLE: dict = {  # keep\n    "new": ("module", "Class"),\n    "old": 1  # no comma\n}\n',
    ),
    "entry inline": (ENTRY, "TABLE = {1: 2}\n", 'TABLE = {"new": ("module", "Class"), 1: 2}\n'),
    "entry after what could override it": (
        ENTRY,
        "TABLE = {\n    'new': 0,\n    **A,\n}\n",
        """TABLE = {\n    'new': 0,\n    **A,\n    "new": ("module", "Class"),\n}\n""",
    ),
    "decorator": (
        AddDecorator("hook", to="A.f"),
        "class A:\n    @classmethod\n    async def f(cls): pass\n",
        "class A:\n    @classmethod\n    @hook\n    async def f(cls): pass\n",
    ),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize(("edit", "before", "after"), CHANGES.values(), ids=CHANGES)
def test_an_edit_is_made_once(edit, before, after, newline):
    if "\n" in before:
        before, after = before.replace("\n", newline), after.replace("\n", newline)
    assert edit_source(before.encode(), [edit]) == (after.encode(), [(edit, State.APPLICABLE, "")])
    assert edit_source(after.encode(), [edit]) == (after.encode(), [(edit, State.PRESENT, "")])


def test_other_encodings_and_mixed_line_ends_are_kept():
    before = b"# coding: latin-1\r\nimport a\r\nx = '\xe9'\ny = 2\r\n"
    assert edit_source(before, [IMPORT]).source == before.replace(
        b"import a\r\n", b"import a\r\nfrom ours import hook\r\n"
    )


@pytest.mark.parametrize(
    ("edit", "source"),
    [
        (IMPORT, "from ours import (other,\n    hook)\n"),
        (ENTRY, "TABLE = {'new': ('module',\n 'Class',),}\n"),
        (AddDecorator("hook", to="f"), "@hook\n@other\ndef f(): pass\n"),
    ],
)
def test_present_in_another_spelling(edit, source):
    assert edit_source(source.encode(), [edit]).outcomes == [(edit, State.PRESENT, "")]


@pytest.mark.parametrize(
    ("edit", "source", "sought", "found"),
    [
        (
            Replace("sock.bind(('', port))", "hook()"),
            "x = 1\nsock.bind((host, port))\n",
            "sock.bind(('', port))",
            "line 2: sock.bind((host, port))",
        ),
        (
            Insert("hook()", before="return x", within="make_parser"),
            "def other(): pass\ndef make_arg_parser(): return x\n",
            "`return x` in make_parser",
            "the nearest is make_arg_parser at line 2",
        ),
        (Insert("hook()", after="f()"), "f()\nf()\n", "one `f()`", "2, at lines 1, 2"),
        (Insert("hook()", after="f()"), "hook()\nf()\n", "after `f()`", "it at line 1"),
        (Insert("hook()", after="f()"), "# f()\nx = 'f()'\n", "`f()`", "line 2"),
        (IMPORT, "from theirs import hook\n", "the name hook", "line 1: from theirs import hook"),
        (ENTRY, "TABLE = {'new': 0}\n", "'module', 'Class'", "line 1: 'new': 0"),
        (ENTRY, "TABLE = dict()\n", "a dict display", "TABLE = dict()"),
        (ENTRY, "TABLES = {}\n", "TABLE = ...", "TABLES = {}"),
        (AddDecorator("hook", to="f"), "def g(): pass\n", "def f", "def g"),
    ],
)
def test_a_mismatch_shows_what_was_sought_and_found(edit, source, sought, found):
    result, [outcome] = edit_source(source.encode(), [edit])
    assert (result, outcome.state) == (source.encode(), State.MISMATCH)
    first, second = outcome.problem.splitlines()
    assert sought in first
    assert found in second


def test_one_mismatch_stops_the_others():
    assert edit_source(b"import a\n", [IMPORT, ENTRY]).source == b"import a\n"


def test_overlapping_edits_are_a_mismatch():
    result = edit_source(b"x = f()\n", [Replace("f()", "a()"), Replace("f()", "b()")])
    assert result.source == b"x = f()\n"
    assert State.MISMATCH in [outcome.state for outcome in result.outcomes]


def test_half_present_work_is_completed_and_not_doubled():
    edits = [IMPORT, Insert("hook()", after="f()"), IMPORT, AddEntry("T", "a", "1")]
    edits.append(AddEntry("T", "b", "2"))
    result = edit_source(b"from ours import hook\nf()\nT = {'b': 2}\n", edits)
    assert result.source == b"from ours import hook\nf()\nhook()\nT = {\"a\": 1, 'b': 2}\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"x = 1\ndef (:\n", "syntax error at line 2"),
        (b"\0", "syntax error"),
        (b"x = '\xff'\n", "syntax error"),
        (b"x = " + b"(" * 5000, "syntax error"),
        (b"#" * (9 << 20), "limit of 8 MiB"),
    ],
    ids=["syntax", "null", "encoding", "nesting", "size"],
)
def test_unreadable_source_is_named(source, message):
    with pytest.raises(BadSource, match=f"^vendor.py: .*{message}"):
        edit_source(source, [IMPORT], "vendor.py")

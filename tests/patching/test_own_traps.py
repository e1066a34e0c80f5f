"""A user's trap and its mend, in one folder."""

import json

import pytest

from patcher import extensions
from patcher.targets import GENERIC, load_target
from tests.support import REPOSITORY, replace_in, write

TRAP = """\
from patcher.traps import Trap, causes, has_code
TRAP = Trap(file="server.py", effect="it hangs", in_any_release=True, {})
"""
DETECT = "detect=has_code('return \"vendor\"', within='serve')"


def declare(toy, fields=DETECT, folder="greeting"):
    return write(toy.folder / f"overlays/{folder}/trap.py", TRAP.format(fields))


def report(toy, *arguments):
    return json.loads(toy.run(*arguments, "--json", "--extension", toy.folder).stdout)


def traps(toy):
    found = report(toy, "detect")["installations"][0]["traps"]
    return {trap["name"]: trap["mended_by"] for trap in found}


def test_a_trap_is_detected_and_then_mended_by_its_folder(toy):
    declare(toy)
    assert traps(toy) == {"greeting": None}
    report(toy, "apply", "--with=greeting")
    assert traps(toy) == {"greeting": "greeting"}
    assert not list(toy.folder.glob("overlays/**/*.pyc"))


def test_the_mend_is_needless_where_the_trap_is_absent(toy):
    declare(toy, "detect=has_code('import os', unless='def serve(): ...')")
    assert "the tree doesn't have this fault" in toy.run("apply", toy.greeting, toy.model).stdout
    assert "greet" not in (toy.vllm / "server.py").read_text()


def test_another_overlay_mends_a_trap_by_its_name(toy):
    declare(toy, folder="fixes/slow_hang")
    asked = toy.overlay("cure", "{'llama.py': [Append('X = 1')]}", more="mends=['slow-hang']")
    report(toy, "apply", asked)
    assert traps(toy) == {"slow-hang": "cure"}


def test_a_declaration_imports_its_neighbours(toy):
    path = declare(toy, "detect=is_there")
    write(path, f"from .rule import is_there\n{path.read_text()}")
    for answer, expected in ((True, {"greeting": None}), (False, {})):
        write(path.with_name("rule.py"), f"def is_there(vllm, file): return {answer}")
        assert traps(toy) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("", "trap.py:2: TypeError"),
        ("detect='return'", "detect must take (vllm, file)"),
        (f"{DETECT}, workaround=['a']", "workaround must be a str"),
        (f"{DETECT}, certain='no'", "certain must be a bool"),
        ("detect=lambda vllm: True", "detect must take (vllm, file)"),
        ("detect=has_code('if x')", "trap.py:2: ValueError: the anchor 'if x' is not Python"),
        (f"{DETECT}, cause=causes.given('--api_key')", "such as --api-key"),
        ("detect=lambda vllm, file: open(file)", "trap.py:2: FileNotFoundError"),
        ("detect=lambda vllm, file: 1 / 0", "trap.py:2: ZeroDivisionError"),
    ],
)
def test_a_faulty_trap_is_named(toy, fields, message):
    declare(toy, fields)
    assert message in toy.run("detect", "--extension", toy.folder, status=2).stderr


def test_a_mistaken_file_is_named(toy):
    path = declare(toy)
    replace_in(path, "server.py", "servr.py")
    assert "the tree has no servr.py" in toy.run("apply", toy.greeting, toy.model).stdout
    replace_in(path, "servr.py", "vllm/server.py")
    assert "a path within vllm/" in toy.run("apply", toy.greeting, status=2).stderr


def test_a_built_in_mend_needs_no_entry_in_a_list():
    mends = extensions.built_in(extensions.TRAPS).keys() & extensions.built_in(extensions.OVERLAYS)
    assert "block-copy" in mends
    assert "block-copy" not in (REPOSITORY / "overlays/common.toml").read_text()
    assert mends <= set(load_target(GENERIC).overlays)


def test_each_built_in_overlay_lies_in_a_group():
    homes = {
        path.parent.parent.name for path, _ in extensions.built_in(extensions.OVERLAYS).values()
    }
    assert homes == {"fixes", "api", "models", "lib"}

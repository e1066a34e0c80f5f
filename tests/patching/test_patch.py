import os
import py_compile
import random
import shutil
import subprocess
import sys

import pytest

from tests.patching.toy import GREETING, Toy
from tests.reformatting import reformat
from tests.support import VLLM, patcher, patcher_json, refused, snapshot, write


def served(toy, *flags):
    """What the tree's own code answers, run by a real Python that writes bytecode."""
    environment = {"PYTHONPATH": str(toy.vllm.parent)}
    command = [sys.executable, *flags, "-c", "from vllm.server import serve; print(serve())"]
    return subprocess.check_output(command, env=environment, text=True).strip()


def test_the_four_phases_show_in_order(toy):
    lines = toy.apply().stdout.splitlines()
    headings = [line.split()[0] for line in lines if not line.startswith(" ")]
    assert headings[:4] == ["Init", "Detect", "Patch", "Verify"]
    assert served(toy) == "ours"


def test_applying_twice_touches_nothing_even_after_the_server_has_run(toy):
    toy.apply()
    served(toy)

    def identities():
        return {
            p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in toy.root.rglob("*.*") if p.is_file()
        }

    before = identities()
    assert "Nothing to change" in toy.apply().stdout
    assert identities() == before


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_any_history_gives_the_bytes_of_a_clean_apply_and_reverts_exactly(toy, seed):
    draw = random.Random(seed)
    for name in ("server.py", "registry.py"):
        file = toy.vllm / name
        write(file, reformat(file.read_bytes(), draw)).chmod(draw.choice([0o444, 0o600, 0o755]))
    original = snapshot(toy.root)
    clean = shutil.copytree(toy.root, toy.folder / "clean", symlinks=True)
    newer = toy.overlay("greeting", GREETING, "greet = lambda: 'newer'\n", version="2")
    extra = toy.overlay("extra", '{"server.py": [AddImport("import sys")]}', "")

    for _ in range(4):
        chosen = [draw.choice([toy.greeting, newer]), toy.model, extra]
        chosen = draw.sample(chosen, draw.randint(0, 3))
        toy.run("apply", *chosen)
        once = snapshot(toy.root)
        toy.run("apply", *reversed(chosen))
        patcher("apply", "--root", clean, *chosen)
        assert once == snapshot(toy.root) == snapshot(clean)
        patcher("revert", "--root", clean)
        assert snapshot(clean) == original
    toy.run("revert")
    assert snapshot(toy.root) == original


def test_a_dry_run_creates_nothing_and_prints_the_diff_that_apply_makes(toy):
    before = snapshot(toy.folder)
    diff = toy.run("apply", "--dry-run", toy.greeting, toy.model).stdout_bytes
    assert snapshot(toy.folder) == before
    copy = shutil.copytree(toy.root, toy.folder / "copy", symlinks=True)
    subprocess.run(["git", "apply", "-"], input=diff, cwd=copy, check=True)
    toy.apply()

    def sources(root):
        return {
            name: content for name, (_, content) in snapshot(root).items() if name.endswith(".py")
        }

    assert sources(copy) == sources(toy.root)
    assert toy.run("apply", "--dry-run", toy.greeting, toy.model).stdout == ""


def test_the_receipt_is_valid_wherever_the_root_is_mounted(toy):
    original = snapshot(toy.root)
    toy.apply()
    assert str(toy.folder) not in (toy.root / ".patcher/receipt.json").read_text()
    moved = toy.root.rename(toy.folder / "elsewhere")
    shutil.rmtree(toy.folder / "overlays")
    patcher("verify", "--root", moved)
    patcher("revert", "--root", moved)
    assert snapshot(moved) == original


def test_revert_restores_times_and_removes_our_bytecode(toy):
    os.utime(toy.vllm / "server.py", (1000, 1000))
    toy.apply()
    served(toy)
    toy.run("revert")
    assert (toy.vllm / "server.py").stat().st_mtime == 1000
    assert not list(toy.root.rglob("_overlays"))
    assert (toy.vllm / "__pycache__/server.cpython-310.pyc").read_text() == "stale"
    assert served(toy) == "vendor"


def test_reverting_an_unpatched_tree_does_nothing(toy):
    assert "Nothing to revert" in toy.run("revert").stdout


@pytest.mark.parametrize("name", ["server.py", "_overlays/greeting/__init__.py"])
def test_a_later_edit_is_discarded_only_when_told(toy, name):
    original = snapshot(toy.root)
    toy.apply()
    with (toy.vllm / name).open("a") as file:
        file.write("# mine\n")
    assert name in refused(toy.root, "revert")
    assert name in refused(toy.root, "apply", toy.greeting)
    toy.run("revert", "--force")
    assert snapshot(toy.root) == original


def test_forced_revert_does_not_write_through_a_link(toy):
    toy.apply()
    (toy.vllm / "server.py").unlink()
    (toy.vllm / "server.py").symlink_to("_C.abi3.so")
    toy.run("revert", "--force")
    assert (toy.vllm / "_C.abi3.so").read_text() == "native"
    assert served(toy) == "vendor"


def test_revert_keeps_and_names_a_strangers_file(toy):
    toy.apply()
    write(toy.vllm / "_overlays/notes.txt", "mine")
    assert patcher_json("revert", "--root", toy.root)["kept"] == [f"/{VLLM}/_overlays/notes.txt"]


def test_apply_completes_a_tree_that_has_lost_a_part(toy):
    vendors = (toy.vllm / "server.py").read_bytes()
    toy.apply()
    whole = snapshot(toy.root)
    (toy.vllm / "server.py").write_bytes(vendors)
    shutil.rmtree(toy.vllm / "_overlays")
    toy.apply()
    assert snapshot(toy.root) == whole


def test_work_done_without_a_receipt_is_not_doubled(toy):
    toy.apply()
    shutil.rmtree(toy.root / ".patcher")
    before = snapshot(toy.vllm)
    toy.apply()
    assert snapshot(toy.vllm) == before


@pytest.mark.parametrize("flags", [(), ("-O",)])
def test_stale_bytecode_never_wins(toy, flags):
    def compile_unchecked():
        mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
        return py_compile.compile(
            toy.vllm / "server.py", optimize=len(flags), invalidation_mode=mode
        )

    cache = compile_unchecked()
    stale = shutil.copy(cache, toy.folder)
    toy.apply()
    assert served(toy, *flags) == "ours"

    shutil.copy(stale, cache)
    assert served(toy, *flags) == "vendor"
    assert os.path.basename(cache) in toy.run("verify", status=1).stderr
    toy.apply()
    assert served(toy, *flags) == "ours"

    compile_unchecked()
    toy.run("verify")
    toy.run("revert")
    assert served(toy, *flags) == "vendor"


def test_new_files_are_readable_whatever_the_umask(toy):
    umask = os.umask(0o077)
    try:
        toy.apply()
    finally:
        os.umask(umask)
    modes = {path.stat().st_mode & 0o777 for path in (toy.vllm / "_overlays").rglob("*")}
    assert modes == {0o755, 0o644}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_owners_are_kept(toy):
    os.chown(toy.vllm / "server.py", 1234, 5678)
    for command in (("apply", toy.greeting), ("revert",)):
        toy.run(*command)
        status = (toy.vllm / "server.py").stat()
        assert (status.st_uid, status.st_gid) == (1234, 5678)


def test_two_real_trees_are_both_patched(toy):
    sdk = toy.root / "usr/local/corex-3.2.3"
    (sdk / "lib").unlink()
    shutil.copytree(sdk / "lib64", sdk / "lib")
    toy.apply()
    for lib in ("lib", "lib64"):
        assert "greet()" in (sdk / lib / "python3/dist-packages/vllm/server.py").read_text()


def test_an_overlay_for_a_missing_package_is_skipped(toy):
    shutil.rmtree(toy.root / "usr/local/lib")
    flag = toy.overlay("auto", payload="", more="package='transformers'")
    [overlay] = patcher_json("apply", "--root", toy.root, flag)["overlays"]
    assert (overlay["state"], overlay["reason"]) == ("skipped", "the root has no transformers")


def test_a_root_whose_path_has_odd_characters(toy, tmp_path):
    odd = Toy(tmp_path / "镜像 [1] $x*")
    odd.apply()
    assert served(odd) == "ours"


def test_an_upgraded_package_never_gets_its_old_files_back(toy):
    toy.apply()
    write(toy.vllm / "version.py", '__version__ = "0.6.4"\n')
    newer = "import sys\n\ndef serve():\n    return 'vendor'  # newer\n"
    write(toy.vllm / "server.py", newer)
    toy.apply()
    assert "greet()  # newer" in (toy.vllm / "server.py").read_text()
    toy.run("revert")
    assert (toy.vllm / "server.py").read_text() == newer
    assert "New" not in (toy.vllm / "registry.py").read_text()


def test_a_removed_package_stays_removed(toy):
    toy.apply()
    shutil.rmtree(toy.vllm)
    toy.run("revert")
    assert not toy.vllm.exists()
    assert not (toy.root / ".patcher").exists()


def test_someone_elses_vllm_is_left_alone(toy):
    other = write(toy.root / "opt/tools/lib/python3.11/site-packages/vllm/__init__.py", "").parent
    assert "left alone   /opt/tools" in toy.apply().stdout
    assert list(snapshot(other)) == ["__init__.py"]

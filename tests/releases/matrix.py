"""Take every release and target as far as it goes here, and write that into docs/proof.md.

`make matrix` runs this. A step that fails is written as failed, and the exit status is then 1.
With targets or versions as arguments, it takes only their rows, and keeps the others.
"""

import re
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from patcher.rehearsal.sandbox import make_sandbox
from patcher.targets import GENERIC, all_targets
from tests.conftest import COREX_TREE, put_in_vendors_tree
from tests.overlays.conversations import REPLIES, check_case
from tests.overlays.parser.parsing import CASES
from tests.patching.roots import lay, package
from tests.releases.proofs import OUR_PARSERS, import_patched, refuse, round_trip
from tests.releases.wheels import RELEASES, SITE, TOO_OLD, unpack
from tests.servers import PARSERS, started
from tests.support import REPOSITORY, patcher

PAGE = REPOSITORY / "docs/proof.md"
COLUMNS = ("Target", "Tree", "Patched", "Imported", "Served in rehearsal", "Run on hardware")
FAILED, UNTRIED = "**Failed**", "Not tried"
_MOCKED = "0.11.2"
_ROW = re.compile(r"^(\| ([^|]+) \| ([^|]+) (?:\|[^|\n]+){4}\|)$", re.M)


def main(words):
    page = PAGE.read_text()
    rows = {(target, tree): line for line, target, tree in _ROW.findall(page)[1:]} if words else {}
    chosen = [s for s in subjects() if not words or {*words} & {s[0], *s[1].split()}]
    if not chosen:
        return f"No row is of {' or '.join(words)}."
    with ProcessPoolExecutor(2) as pool:
        jobs = {subject[:2]: pool.submit(observe, *subject) for subject in chosen}
        rows |= {key: job.result() for key, job in jobs.items()}
    table = "\n".join([row(*COLUMNS), "|---" * len(COLUMNS) + "|", *rows.values()])
    PAGE.write_text(re.sub(r"(?m)^\| Target .*(\n\|.*)*", lambda _: table, page))
    return FAILED in table


def observe(target, tree, make, prove):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        make(root)
        cells = prove(target, root)
    line = row(target, tree, *cells, *[UNTRIED] * (3 - len(cells)), "No")
    print(line, flush=True)
    return line


def subjects():
    """Each row's target and tree, how to make its root, and how far to take it."""
    if COREX_TREE:
        yield "corex", "The vendor's own 0.6.3", vendors_root, all_the_way
    yield "corex", "The sandbox", sandbox, all_the_way
    for version in TOO_OLD:
        yield GENERIC, f"Wheel {version}", partial(unpack, version), too_old
    for version in RELEASES:
        yield GENERIC, f"Wheel {version}", partial(unpack, version), all_the_way
    for name, target in all_targets().items():
        if name != GENERIC:
            yield name, f"Mock around wheel {_MOCKED}", partial(mock, target), on_paper


def sandbox(root):
    make_sandbox(root, kernels=False, progress=print)


def vendors_root(root):
    sandbox(root)
    put_in_vendors_tree(root)


def mock(target, root):
    """A published wheel, beside an empty package with the name of one of the vendor's."""
    unpack(_MOCKED, root)
    if target.marks.packages:
        lay(root, package(target.marks.packages[0]), SITE)
    else:
        lay(root, {f"{{}}/vllm/{target.marks.files[0]}".replace("*", "x"): ""}, SITE)


def too_old(target, root):
    return [attempt(lambda: refuse(root) or "Refused as too old")]


def on_paper(target, root):
    return [attempt(patched, target, root)]


def all_the_way(target, root):
    cells = on_paper(target, root)
    if cells == [FAILED] or attempt(patcher, "apply", "--root", root, *OUR_PARSERS) == FAILED:
        return [FAILED]
    return [*cells, attempt(lambda: f"{import_patched(root)} modules"), attempt(served, root)]


def patched(target, root):
    report = round_trip(root)
    assert report["target"] == target, report["target"]
    return f"{len(report['files'])} files" if report["changed"] else "Needs nothing"


def served(root):
    with started(root.parent, root, *PARSERS, replies=REPLIES) as server:
        failures = [case for case in CASES if attempt(check_case, server, case) == FAILED]
    passed = f"{len(CASES) - len(failures)} of {len(CASES)} cases"
    return f"{FAILED}: " * bool(failures) + f"{passed}, engine {server.server.engine.value}"


def attempt(step, *arguments):
    try:
        return step(*arguments)
    except Exception:
        traceback.print_exc(limit=-1)
        return FAILED


def row(*cells):
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Time `apply` and `verify` against the floor, and measure their memory.

Usage: python -m benchmarks.patching [ROOT]. ROOT is an unpatched CoreX root, by default a sandbox.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import PATCHER, Cost, measure
from patcher.rehearsal.sandbox import SDK, make_sandbox

RUNS = 9
WITHOUT_SEAMS = """
import patcher.cli, patcher.patching.seams, patcher.seams
patcher.patching.seams.check_seams = lambda *unused: patcher.seams.Verdicts()
patcher.cli.main()
"""
FLOOR = """
import sys, libcst
for name in sys.argv[1:]:
    with open(name, "rb") as file:
        libcst.parse_module(file.read()).visit(libcst.CSTTransformer()).bytes
"""


def patcher(command: str, root: Path) -> Cost:
    return measure([*PATCHER, command, "--root", root])


def compare(root: Path) -> None:
    dry_run = [*PATCHER, "apply", "--dry-run", "--json", "--root", str(root)]
    files = json.loads(subprocess.run(dry_run, capture_output=True, check=True).stdout)["files"]
    edited = [f"{root}{file['path']}" for file in files if file["action"] == "edited"]
    rewrite = [sys.executable, "-c", FLOOR, *edited]
    unchecked = [sys.executable, "-c", WITHOUT_SEAMS]

    rounds = []
    for _ in range(RUNS):  # In turns, so that a change in the machine's load falls on all.
        costs = [measure(rewrite)]
        for program in (PATCHER, unchecked):
            costs += [measure([*program, name, "--root", root]) for name in ("apply", "verify")]
            patcher("revert", root)
        rounds.append([cost.seconds for cost in costs])
    floor, apply, verify, *without = map(statistics.median, zip(*rounds, strict=True))
    print(f"floor  {floor:.2f} s for {len(edited)} files (medians of {RUNS})")
    print(f"apply  {apply:.2f} s = {apply / floor:.2f} x floor")
    print(f"verify {verify:.2f} s = {verify / apply:.2f} x apply")
    print(f"seams  add {apply / without[0] - 1:.0%} to apply")
    print(f"seams  add {verify - without[1]:.2f} s to verify")


def with_a_large_kernel(root: Path) -> None:
    with open(root / SDK / "lib64/libcorex_large.so", "wb") as library:
        library.truncate(2 << 30)
    for command in ("apply", "verify"):
        cost = patcher(command, root)
        print(f"{command:6} with a 2 GB kernel: {cost.memory / 2**20:.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        if sys.argv[1:]:
            shutil.copytree(sys.argv[1], root, symlinks=True)
        else:
            make_sandbox(root, kernels=False, progress=print)
        compare(root)
        with_a_large_kernel(root)


if __name__ == "__main__":
    main()

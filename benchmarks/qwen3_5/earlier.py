"""The side of a tree that an earlier patcher has patched."""

from .measuring import report, take_turns
from .server import Server


def main() -> None:
    with take_turns("earlier") as answer_with:
        server = Server("random")
        answer_with(server.pace)
    report("earlier", {"peak MiB": server.peak_memory(), "step": server.launches(1)})


if __name__ == "__main__":
    main()

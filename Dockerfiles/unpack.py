"""Lay the layer beside this file over the root, then remove both. It needs no library."""

import os
import shutil
import tarfile

WHITEOUT = ".wh."


def main() -> None:
    home = os.path.dirname(os.path.abspath(__file__))
    with tarfile.open(os.path.join(home, "layer.tar")) as layer:
        written = []
        for member in layer:
            folder, name = os.path.split("/" + member.name)
            place = os.path.join(folder, name.removeprefix(WHITEOUT))
            # Writing into the old file would change each other name that is linked to it.
            if member.isfile() and os.path.lexists(place):
                os.unlink(place)
            if not name.startswith(WHITEOUT):
                written.append(member)
        layer.extraction_filter = lambda member, path: member  # Modes and owners are kept.
        layer.extractall("/", written, numeric_owner=True)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()

"""Keep a PNG's comments and colour profile from Pillow, which would inflate them all.

It refuses a sound file if one of them passes 1 MiB, and takes seconds over a small file of many.
"""

from __future__ import annotations

import re

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FRAME = 12  # A chunk's length, type and checksum.
_COMPRESSED = re.compile(rb"iCCP|zTXt|iTXt[^\0]*\0[^\0]")
_EXIF = b"zTXtRaw profile type exif\0"  # ImageMagick's, which may turn the image.


def without_compressed_metadata(file: bytes) -> bytes:
    if not file.startswith(_SIGNATURE):
        return file
    kept, done, start, has_exif = [], 0, len(_SIGNATURE), False
    while start < len(file):
        end = start + _FRAME + int.from_bytes(file[start : start + 4], "big")
        if not has_exif and file.startswith(_EXIF, start + 4):
            has_exif = True
        elif _COMPRESSED.match(file, start + 4, end):
            kept.append(file[done:start])
            done = end
        start = end
    return b"".join([*kept, file[done:]])

"""Take from an image what its rehearsal needs: its tree, and its own launch."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from patcher.errors import BadInput
from patcher.image.extracting import rehearsable
from patcher.image.formats import Settings
from patcher.image.starting import own_launch
from patcher.progress import Progress
from patcher.rehearsal.shipped import shipped
from patcher.smoke.launching import is_too_large
from patcher.smoke.options import Options
from patcher.tree.filesystem import Filesystem


@contextlib.contextmanager
def unpacked(
    options: Options, settings: Settings, files: Filesystem, progress: Progress
) -> Iterator[Options]:
    model = Path(options.model) if options.model else None
    with rehearsable(files) as root, tempfile.TemporaryDirectory(prefix="patcher-") as scratch:
        options = dataclasses.replace(options, root=root, image=None)
        if model and is_too_large(model):
            options = dataclasses.replace(options, shrink=True)
        if not options.mtp:  # That makes two launches of its own.
            try:
                launch = own_launch(settings, files)
            except BadInput as error:
                progress(f"{error.message}. It gets the rehearsal's own flags")
            else:
                own = shipped(launch, files, model, Path(scratch))
                options = dataclasses.replace(options, shipped=own)
        yield options

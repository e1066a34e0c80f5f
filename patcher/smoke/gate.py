"""The smoke test as the gate of an image's build."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from patcher import extensions
from patcher.errors import CheckFailed, PatcherError, Unavailable, by_status
from patcher.image.recipe import Recipe
from patcher.image.reference import Reference
from patcher.image.stored import StoredImage
from patcher.smoke.judge import Notify, Report
from patcher.smoke.options import Options
from patcher.smoke.pipeline import smoke_test


@dataclass
class SmokeGate:
    options: Options  # Without a server, since the new image is tested.
    notify: Notify
    extension_folders: Sequence[str] = ()  # For the smoke test alone.
    report: Report | None = None  # Set once the image has passed.

    @property
    def runs_a_container(self) -> bool:
        return not self.options.rehearse

    def check(self, name: Reference, recipe: Recipe, unwritten: StoredImage | None = None) -> None:
        """Test the image. A rehearsal without --mtp excuses failures that the base has too."""
        options = replace(
            self.options, image=str(name), target=self.options.target or recipe.target
        )
        if options.rehearse and not options.mtp:
            options = replace(options, compare=True)
        try:
            with extensions.including(self.extension_folders):
                report = smoke_test(options, self.notify, unwritten)
        except (PatcherError, OSError) as error:
            self.notify(error)
            kind = by_status(error.status) if isinstance(error, PatcherError) else Unavailable
            raise kind("The image has not passed its smoke test. Nothing was published") from error
        if changed := report.comparison and report.comparison.failing_differently:
            raise CheckFailed(
                f"{', '.join(changed)} failed on the base too, but in another way, so the fault "
                "may be this image's. Nothing was published",
                f"To publish it as it is, end the command with `-- --skip {','.join(changed)}`.",
            )
        self.report = report

"""The steps of `image build`, for each builder."""

import contextlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from patcher.cli.common import Console
from patcher.errors import BadInput, CheckFailed, by_status
from patcher.image import daemon, labels, transfer
from patcher.image.appending import Patch, PatchCache, append
from patcher.image.recipe import Recipe
from patcher.image.reference import Reference
from patcher.image.stored import StoredImage
from patcher.image.stores import engine
from patcher.image.transfer import Access

if TYPE_CHECKING:
    from patcher.image.formats import Settings
    from patcher.image.planning import Planned
    from patcher.tree.filesystem import Filesystem


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    base: Reference
    outputs: Sequence[Reference]
    access: Access
    fresh: bool
    thin: bool
    skip_import: bool
    smoke: bool
    rehearse: bool
    model: Path | None
    smoke_options: Sequence[str]

    def check_smoke_options(self) -> None:
        """A slip must not show only after the build."""
        if self.model and not (self.smoke or self.rehearse):
            raise BadInput("--model goes with --rehearse or --smoke")
        if not self.smoke_options:
            return
        if not (self.smoke or self.rehearse):
            raise BadInput(f"{self.smoke_options[0]}: only --smoke takes more options, after `--`")
        from patcher.cli.smoke import command

        try:
            given = command.make_context("patcher smoke", list(self.smoke_options)).params
        except click.UsageError as error:
            raise BadInput(
                f"After `--`: {error.format_message()}", "See `patcher smoke --help`."
            ) from None
        # The last of two would win, and the image be published for what another has passed.
        for name in ("url", "image", "root"):
            if given[name] is not None:
                raise BadInput(f"After `--`: --{name} can't be given: the new image is tested")
        if given["rehearse"] and not self.rehearse:
            raise BadInput("After `--`: --rehearse belongs before it")


def with_layer(out: Console, job: Build) -> None:
    with transfer.opened(job.base, job.access) as base:
        out.line(f"{base.digest}, for {base.platform}")
        cache = PatchCache(base, job.recipe)
        patch = None if job.fresh else cache.load()
        out.result["reused"] = patch is not None
        if patch:
            _show_reused(out, patch)
        else:
            cache.store(patch := _make_patch(out, job, base))
        image, base_layers = append(base, patch, job.recipe), len(base.layers)
        out.result.update(labels=image.settings.labels, layer_bytes=len(patch.layer))

        if job.rehearse:
            _smoke(out, job, f"--image={job.outputs[0]}", image)
        elif job.smoke:
            with daemon.connect() as client, transfer.passing_name(client) as name:
                engine.load(client, image, name, base_layers)
                _smoke(out, job, f"--image=docker-daemon:{name}")
        out.phase("Publish", f"the base, and one layer of {len(patch.layer) / 1e3:,.0f} kB")
        for place in job.outputs:
            digest = transfer.publish(image, place, job.access, base_layers, job.thin)
            show_published(out, place, digest)
    _conclude(out, job, "Its modules were not loaded")


def with_docker(out: Console, job: Build) -> None:
    from patcher.image.docker_build import built

    out.phase("Build", "with Docker")
    with built(job.recipe, job.base, job.access, fresh=job.fresh) as image:
        out.result["labels"] = daemon.require(image.client, image.name)["Config"]["Labels"]
        is_loaded = False
        if not job.skip_import:
            out.phase("Import", "in a container of the new image")
            report = image.verify_imports(out.line)
            out.result["checks"] = checks = report.get("checks", [])
            if not report["ok"]:
                raise CheckFailed(report["error"]["message"], "Nothing was published.")
            is_loaded = not any(c["not_checked"] for c in checks if c["name"] == "loading")
        if job.smoke or job.rehearse:
            _smoke(out, job, f"--image=docker-daemon:{image.name}")
        out.phase("Publish", "from the engine")
        for place in job.outputs:
            show_published(out, place, image.publish(place, job.access, thin=job.thin))
    _conclude(out, job, "Its modules load" if is_loaded else "Not all of its modules were loaded")


def plan_and_show(
    out: Console, recipe: Recipe, files: "Filesystem", settings: "Settings"
) -> "Planned":
    from patcher.cli.launches import launch_failure, show_launch
    from patcher.cli.phases import show_detect, show_patch
    from patcher.image.planning import plan_image
    from patcher.patching.survey import outline

    planned = plan_image(recipe, files, settings)
    show_detect(out, outline(planned.base))
    show_patch(out, planned.changes, planned.catalog)
    show_launch(out, recipe.origin, planned.launch)
    if failure := launch_failure(planned.launch):
        raise failure
    return planned


def show_published(out: Console, place: Reference, digest: str) -> None:
    out.result.setdefault("outputs", []).append({"image": str(place), "digest": digest})
    out.item("published", f"{place} ({digest})", "green")


def _make_patch(out: Console, job: Build, base: StoredImage) -> Patch:
    """What is verified is the layer as it was written, read back over the base's."""
    from patcher.cli.phases import show_verify
    from patcher.image.lineage import check_against_base
    from patcher.image.rootfs import files_of, with_top_layer
    from patcher.patching.outcome import unservable, why_unservable
    from patcher.patching.verify import open_patched, verify

    before = set(out.result)
    with files_of(base, out.line, fresh=job.fresh) as files:
        planned = plan_and_show(out, job.recipe, files, base.settings)
        patch = Patch.of(planned.layer, labels.applied(planned.changes.receipt))
        stored = append(base, patch, job.recipe)
        with with_top_layer(files, stored) as result:
            image, receipt = open_patched(result)
            against_base = check_against_base(stored, result, image, base)
            show_verify(out, [*verify(image, receipt), against_base])
            out.result.update(unservable=unservable(image), why_unservable=why_unservable(image))
    report = {key: value for key, value in out.result.items() if key not in before}
    return msgspec.structs.replace(patch, report=report)


def _show_reused(out: Console, patch: Patch) -> None:
    out.result.update(patch.report)
    out.phase("Patch", "as planned and verified before, on this very base")
    for check in patch.report["checks"]:
        for warning in check.get("warnings", ()):
            out.item("warning", f"{warning['file']}: {warning['problem']}", "yellow")
            out.item("", warning["hint"])


def _smoke(out: Console, job: Build, subject: str, built: StoredImage | None = None) -> None:
    """Runs the `smoke` command itself, so that each of its options is at hand.

    `built` is the image that `subject` names, where that has not been written yet.
    """
    from patcher.cli.smoke import command

    words = [subject, "--json", f"--target={job.recipe.target}"]
    if job.model:
        words.append(f"--model={job.model}")
    if job.rehearse:
        has_mtp = any(word.partition("=")[0] == "--mtp" for word in job.smoke_options)
        words += ["--rehearse"] if has_mtp else ["--rehearse", "--compare"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        words += job.smoke_options
        status = command.main(words, "patcher smoke", standalone_mode=False, obj=built)
    with contextlib.suppress(ValueError):
        out.result["smoke"] = json.loads(printed.getvalue())
    if not out.result.get("smoke", {}).get("ok"):
        raise by_status(status)("The image has not passed its smoke test. Nothing was published")
    if changed := (out.result["smoke"].get("comparison") or {}).get("failing_differently"):
        raise CheckFailed(
            f"{', '.join(changed)} failed on the base too, but in another way, so the fault may "
            "be this image's. Nothing was published",
            f"To publish it as it is, end the command with `-- --skip {','.join(changed)}`.",
        )


def _conclude(out: Console, job: Build, loading: str) -> None:
    if job.rehearse and out.result["smoke"]["engine"] == "scripted":
        proof = "Its API server passed a rehearsal with a scripted engine; no model ran"
    elif job.rehearse:
        proof = "Its tree passed a rehearsal on the CPU; nothing ran on a card"
    elif job.smoke:
        cards = out.result["smoke"].get("devices")
        proof = f"It passed its smoke test, {'with the' if cards else 'but with no'} card"
    else:
        proof = f"{loading}, and it has not served: see --smoke and --rehearse"
    out.conclude(f"Built and verified. {proof}.", "green")
    if failing := (out.result.get("smoke", {}).get("comparison") or {}).get("still_failing"):
        out.conclude(f"It fails as its base does in: {', '.join(failing)}.", "yellow")
    if lacking := out.result.get("unservable"):
        # A layer from an earlier release's cache has no reason with it.
        plain = f"This image has no model for {', '.join(lacking)}."
        out.conclude(out.result.get("why_unservable") or plain, "yellow")

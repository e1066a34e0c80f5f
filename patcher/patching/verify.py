"""Verify: check a root against its receipt. It needs no overlay, and runs none of the tree."""

import ast
import contextlib
from collections.abc import Iterable, Iterator

from patcher.errors import CheckFailed, DoesNotFit
from patcher.patching import receipt as receipts
from patcher.patching import transaction
from patcher.patching.detect import System, detect
from patcher.patching.receipt import FileRecord, Receipt
from patcher.patching.report import Check, Finding
from patcher.patching.seams import seams
from patcher.syntax.names import Imported, bindings, imported_by, table
from patcher.syntax.outline import statements
from patcher.syntax.patterns import Pattern, headline, matches
from patcher.syntax.source import BadSource, check_compiles, has_lines, parse
from patcher.tree.bytecode import caches_of, may_override
from patcher.tree.filesystem import Filesystem
from patcher.tree.modules import Missing, Modules, Unknowable, is_standard


class NotPatched(CheckFailed):
    pass


def open_patched(files: Filesystem) -> tuple[System, Receipt]:
    """Whatever keeps a tree from being checked is a failed check."""
    try:
        transaction.refuse_if_interrupted(files)
        receipt = receipts.read_receipt(files)
        if receipt is None:
            raise NotPatched(
                f"This tree is not patched: it has no {receipts.RECEIPT}", "Run `patcher apply`."
            )
        return detect(files, receipt.its_target()), receipt
    except DoesNotFit as error:
        raise CheckFailed(error.message, error.hint) from None


def verify(system: System, receipt: Receipt, planned_seams: Check | None = None) -> list[Check]:
    """Right after a plan, its check of seams stands, since the hashes show the same files."""
    return [
        _installations(system, receipt),
        _hashes(system.files, receipt),
        _protected(system, receipt),
        _originals(system.files, receipt),
        _bytecode(system.files, receipt),
        *check_code(system, receipt.files),
        planned_seams or seams(system, receipt.installations, receipt.files)[0],
    ]


def check_code(system: System, records: Iterable[FileRecord]) -> list[Check]:
    """The checks that read Python. A plan must pass them too, before it is written."""
    edits = Check("edits", "edits in place")
    syntax = Check("syntax", "files compile for Python {}.{}".format(*system.python))
    imports = Check("imports", "imports of our code resolve")
    registry = Check("registry", "registry entries lead to a class")
    modules = {found.path: found.modules for found in system.installations}

    for record in records:
        source = _read(system.files, record.path) if record.module or record.edits else None
        if source is None:  # The check of hashes names a missing file.
            continue
        for hunk in (edit for edit in record.edits if edit.verbatim):
            problem = f"lacks the lines {hunk.code.strip()[:60]!r}... ({hunk.overlay})"
            edits.judge(has_lines(source, hunk.code), record.path, problem)
        if not record.module:
            continue
        try:
            tree = parse(source, record.path)
            check_compiles(source, record.path, system.python)
        except BadSource as error:
            syntax.faults.append(
                Finding(record.path, error.message.removeprefix(record.path).lstrip(": "))
            )
            continue
        syntax.passed += 1
        for edit in (edit for edit in record.edits if not edit.verbatim):
            proof = Pattern(edit.code, edit.within)
            edits.judge(bool(proof.find(tree)), record.path, f"lacks {proof} ({edit.overlay})")
        if record.installation in modules:
            _check_names(record, tree, modules[record.installation], imports, registry)
    return [edits, syntax, imports, registry]


def _check_names(
    record: FileRecord, tree: ast.Module, modules: Modules, imports: Check, registry: Check
) -> None:
    for wanted in _our_imports(record, tree):
        if is_standard(wanted.module):
            continue
        shown = ".".join(filter(None, (wanted.module, wanted.name)))
        with _looking_up(imports, record.path, f"imports {shown}"):
            modules.require(wanted.module, wanted.name)
    for edit in record.edits:
        if edit.leads_to:
            with _looking_up(registry, record.path, f"registers {edit.leads_to}"):
                _require_in_force(edit.code, tree)
                modules.require_class(*edit.leads_to.split(":"))


def _require_in_force(entry: str, tree: ast.Module) -> None:
    ours = ast.parse(entry)
    [name] = bindings(ours)
    for key, value in table(ours, name).items():
        winner = table(tree, name).get(key)
        if not matches(value, winner):
            raise Missing(f"the table ends up with {headline(winner) if winner else 'no such key'}")


def _our_imports(record: FileRecord, tree: ast.Module) -> Iterator[Imported]:
    """All of a file that we added, and only our lines of a vendor's."""
    is_package = record.path.endswith("/__init__.py")
    package = record.module if is_package else record.module.rpartition(".")[0]
    ours = [ast.parse(edit.code) for edit in record.edits if not edit.verbatim]
    for code in ours if record.edits and "._overlays." not in record.module else [tree]:
        for statement in statements(code):
            yield from imported_by(statement, package)


@contextlib.contextmanager
def _looking_up(check: Check, file: str, what: str) -> Iterator[None]:
    try:
        yield
    except (Missing, DoesNotFit) as problem:
        check.faults.append(Finding(file, f"{what}, but {problem}"))
    except Unknowable as reason:
        check.unchecked.append(Finding(file, str(reason)))
    else:
        check.passed += 1


def _installations(system: System, receipt: Receipt) -> Check:
    check = Check("installations", "installations match the receipt")
    recorded = {record.path: record.version for record in receipt.installations}
    for found in system.installations:
        if found.path not in recorded:
            problem = "was installed after the patch; run `patcher apply`"
            check.faults.append(Finding(found.path, problem))
        else:
            version = recorded.pop(found.path)
            problem = f"is version {found.version}, but {version} was patched"
            check.judge(found.version == version, found.path, problem)
    check.faults += [Finding(path, "is no longer installed") for path in recorded]
    return check


def _hashes(files: Filesystem, receipt: Receipt) -> Check:
    check = Check("hashes", "edited and added files have their hashes")
    for record in receipt.files:
        if record.sha256:
            _compare(check, files, record.path, record.sha256)
    return check


def _protected(system: System, receipt: Receipt) -> Check:
    check = Check("protected", "sealed and guarded files have their hashes")
    for record in receipt.protected:
        _compare(check, system.files, record.path, record.sha256)
    unrecorded = {*system.sealed, *system.guarded} - {record.path for record in receipt.protected}
    problem = "appeared after the patch and has no recorded hash; run `patcher apply`"
    check.faults += [Finding(path, problem) for path in sorted(unrecorded)]
    return check


def _originals(files: Filesystem, receipt: Receipt) -> Check:
    check = Check("originals", "saved originals are whole")
    for record in receipt.files:
        if record.original:
            _compare(check, files, receipts.saved_path(record.path), record.original.sha256)
    return check


def _bytecode(files: Filesystem, receipt: Receipt) -> Check:
    check = Check("bytecode", "sources are not overridden by stale bytecode")
    for record in receipt.files:
        source = _read(files, record.path) if record.action in ("edited", "added") else None
        if source is not None:
            caches = caches_of(files, files.resolve(record.path))
            stale = [path for path in caches if may_override(_read(files, path) or b"", source)]
            problem = f"would be run in place of {record.path}; `patcher apply` removes it"
            check.judge(not stale, stale[0] if stale else "", problem)
    return check


def _compare(check: Check, files: Filesystem, path: str, recorded: str | None) -> None:
    found = files.digest(path)
    problem = f"has changed: expected sha256 {recorded!s:.12}, found {found!s:.12}"
    check.judge(found == recorded, path, problem if found else "is missing")


def _read(files: Filesystem, path: str) -> bytes | None:
    file = files.load(path) if files.find(path) else None
    return file.data if file else None

from patcher.patching.catalog import select
from patcher.patching.detect import detect
from patcher.patching.history import History
from patcher.patching.outlook import outlook
from patcher.tree.filesystem import Directory
from tests.support import replace_in, snapshot


def prospects(toy, *flags, unselected=()):
    """Of overlays that are asked for, and of others that are only known."""
    history = History(Directory(toy.root))
    system = detect(history.vendor_tree)
    selection = select(system.target, [flag.removeprefix("--with=") for flag in flags])
    for flag in unselected:
        selection.catalog.identify(flag.removeprefix("--with="))
    found = outlook(system, selection, history.receipt)
    return {prospect.overlay: prospect for prospect in found}


def raising(error):
    return f"lambda tree: (_ for _ in ()).throw({error})"


def test_each_overlay_has_its_own_state_whatever_becomes_of_the_others(toy):
    toy.add_kernels()
    expected = {
        "greeting": "would apply",
        "lost": "mismatch",
        "leaning": "mismatch",
        "importing": "mismatch",
        "sealed": "refused",
        "careful": "withheld",
        "bringing": "skipped",
        "idle": "needless",
        "raising": "invalid",
        "done": "already applied",
    }
    careful = toy.overlay(
        "careful", "{'_custom_ops.py': [AddImport('import re')]}", more="guarded=['_custom_ops.py']"
    )
    flags = [
        toy.greeting,
        toy.overlay("lost", "{'server.py': [Replace('gone()', 'here()')]}"),
        toy.overlay("leaning", more="requires=['lost']"),
        toy.overlay("importing", "{'server.py': [AddImport('from vllm.llama import Gone')]}"),
        toy.overlay("sealed", "{'_C.abi3.so': [AddImport('import re')]}"),
        toy.overlay("bringing", more="requires=['careful']"),
        toy.overlay("idle", raising("Needless('it is there')")),
        toy.overlay("raising", raising("KeyError('typo')")),
        toy.overlay("done", "{'_custom_ops.py': [], 'version.py': [Replace('1', '\"0.6.3\"')]}"),
    ]
    before = snapshot(toy.root)
    found = prospects(toy, *flags, unselected=[careful])
    assert {name: found[name].state for name in expected} == expected
    assert "sought: `gone()`" in found["lost"].reason
    assert "needs lost" in found["leaning"].reason
    assert "vllm.llama.Gone" in found["importing"].reason
    assert snapshot(toy.root) == before


def test_an_unselected_overlay_tells_what_asking_would_do(toy):
    toy.run("apply", toy.greeting)
    found = prospects(toy, unselected=[toy.greeting, toy.model])
    assert found["greeting"].state == "already applied"
    assert "would take it away" in found["greeting"].reason
    assert (found["model"].state, found["model"].if_asked) == ("not selected", "would apply")

    replace_in(toy.vllm / "registry.py", "MODELS", "_MODELS")
    found = prospects(toy, toy.greeting, unselected=[toy.model])
    assert found["model"].if_asked == "mismatch"
    assert (found["greeting"].state, found["greeting"].reason) == ("already applied", "")
    rewritten = toy.overlay("greeting", "{'server.py': [Replace('gone()', 'here()')]}")
    assert prospects(toy, rewritten)["greeting"].state == "mismatch"

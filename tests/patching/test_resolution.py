"""An overlay may take another form on another tree, or when it is asked for."""

from tests.support import refused, write

OURS = '{"server.py": [Replace("\'vendor\'", "\'ours\'", within="serve")]}'


def test_an_unfit_tree_is_refused_with_the_overlays_own_reason(toy):
    flag = toy.overlay("late", "lambda vllm: (_ for _ in ()).throw(Unfit('it has no hooks'))")
    message = refused(toy.root, "apply", flag, toy.greeting)
    assert "(late)" in message
    assert "it has no hooks" in message


def test_a_request_brings_its_own_edits(toy):
    toy.run("apply", toy.overlay("bold", more=f"on_request={OURS}"))
    assert "'ours'" in (toy.vllm / "server.py").read_text()


def test_a_request_reaches_a_required_overlay_that_would_yield(toy, monkeypatch):
    monkeypatch.setattr("patcher.targets._common_overlays", tuple)
    toy.overlay("a-shy", OURS, more="yields_to=lambda vllm: 'the tree does it'")
    toy.overlay("asked", more="requires=['a-shy']")
    target = 'format = 1\nvendor = "Acme"\noverlays = ["a-shy"]\n'
    write(toy.folder / "targets/acme.toml", target)
    apply = ("apply", "--extension", toy.folder, "--target=acme")

    assert "the tree does it" in toy.run(*apply).stdout
    assert "'ours'" not in (toy.vllm / "server.py").read_text()
    toy.run(*apply, "--with=asked")
    assert "'ours'" in (toy.vllm / "server.py").read_text()


def test_a_tree_gets_only_the_payload_that_is_chosen_for_it(toy):
    flag = toy.overlay("parts", payload="", more="payload=lambda vllm: ['__init__.py', 'new/*']")
    for name in ("old/hooks.py", "new/hooks.py"):
        file = toy.folder / "overlays/parts/payload" / name
        file.parent.mkdir()
        file.touch()
    toy.run("apply", flag)
    added = toy.vllm / "_overlays/parts"
    assert {str(p.relative_to(added)) for p in added.rglob("*.py")} == {
        "__init__.py",
        "new/hooks.py",
    }

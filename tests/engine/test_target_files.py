import pytest

from patcher.engine.catalog import select
from patcher.errors import BadInput
from patcher.targets import all_targets, load_target, read_target
from tests.support import write

HEAD = 'format = 1\nvendor = "Acme"\n'


def test_a_small_file_gets_what_every_target_has(tmp_path):
    text = f'\ufeff{HEAD}overlays = ["own"]\n\n[marks]\npackages = ["acme_ops"]\n'
    target = read_target(write(tmp_path / "Acme.toml", text.replace("\n", "\r\n")))
    assert target.name == "acme"
    assert target.overlays == (*load_target("generic").overlays, "own")
    assert {"acme_ops", "*.so", "torch"} <= set(target.protect.sealed)


def test_each_built_in_target_names_overlays_and_targets_that_exist():
    for target in all_targets().values():
        selection = select(target)
        assert "chat-api" in map(selection.catalog.identify, selection.wanted)
        assert set(target.marks.overrules) <= set(all_targets())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('vendor = "Acme"', "missing required field `format`"),
        (f"{HEAD}[marks]\npackage = []", "Did you mean `packages`?"),
        (f'{HEAD}[marks]\nversion = ""', "marks.version: Expected one line of text"),
        (f"{HEAD}[python]\nversion = 3.10", "python.version: Expected `str`, got `float`"),
        (f'{HEAD}[container]\nmounts = ["/a:/b"]', "Expected a path that starts with /"),
        (f'{HEAD}[container]\nipc = "host; id"', "container.ipc: Expected one word"),
        (f'{HEAD}[container.environment]\n"A B" = ""', "Expected a name of letters"),
        (f'{HEAD}name = "other"', "named after its file"),
    ],
)
def test_a_mistake_is_explained(tmp_path, text, words):
    with pytest.raises(BadInput) as caught:
        read_target(write(tmp_path / "acme.toml", text))
    assert caught.value.message.startswith(str(tmp_path / "acme.toml"))
    assert words in f"{caught.value.message} {caught.value.hint}"

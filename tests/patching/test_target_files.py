from pathlib import Path

import pytest

from patcher.errors import BadInput
from patcher.patching.catalog import select
from patcher.targets import all_targets, load_target, read_target
from patcher.targets.tables import TABLES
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


def test_the_manual_has_each_target_and_key_and_an_example_that_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs/targets.md").read_text()
    for name, target in all_targets().items():
        rows = " ".join(line for line in page.splitlines() if line.startswith(f"| `{name}` |"))
        for fact in (*target.marks.packages, target.cards.variable, target.cards.tool):
            assert f"`{fact}`" in rows
    for table in TABLES[1:]:
        for key in table.__struct_fields__:
            assert f"`{table.__name__.lower()}.{key}`" in page
    example = page.partition("```toml\n")[2].partition("```")[0]
    assert read_target(write(tmp_path / "acme.toml", example)).marks.packages == ("vllm_acme",)

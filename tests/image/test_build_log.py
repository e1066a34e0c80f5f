"""What the Docker builder shows of an engine's output."""

from types import SimpleNamespace

from patcher.image.docker_build import _build


def test_the_recipes_variables_and_command_stay_out_of_the_log():
    pieces = ['Step 8/9 : ENV HF_TOKEN="hun', 'ter2"\n', 'Step 9/9 : CMD ["--api-key=hunter2"]\n']
    engine = SimpleNamespace(build=lambda **options: ({"stream": piece} for piece in pieces))
    shown = []
    _build(engine, {}, shown.append, {})
    assert shown == ["Step 8/9 : ENV HF_TOKEN", "Step 9/9 : CMD"]

"""Up to 0.13 a release keeps the effort from the template, and 0.14 and 0.15 hand it even null."""

import pytest

from tests.overlays.test_effort import check_levels


@pytest.mark.thorough
@pytest.mark.parametrize(("version", "default"), [("0.11.2", "medium"), ("0.15.1", None)])
def test_the_template_gets_the_nearest_level_that_it_takes(wheels, tmp_path, version, default):
    check_levels(wheels(version, patched=True), tmp_path, default)

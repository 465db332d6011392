import json
import shutil

import pytest

from release.made import DATA, restore_inputs


@pytest.fixture(scope="session", autouse=True)
def inputs():
    restore_inputs()


@pytest.fixture(scope="session")
def expected():
    return json.loads((DATA / "expected.json").read_text())


@pytest.fixture
def copy(tmp_path):
    """Gives a copy of a stored folder, under the same name, that the test may change."""
    return lambda name: shutil.copytree(DATA / name, tmp_path / name)

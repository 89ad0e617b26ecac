"""Libraries whose private parts we use are pinned in pyproject.toml, which `pip install` reads."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("library", ["llama-cpp-python", "uvicorn"])
def test_users_get_the_very_version_that_is_tested(library):
    assert f"{library}=={version(library)}" in PROJECT["dependencies"]

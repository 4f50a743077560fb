"""pyproject.toml allows the releases of torch and transformers between those that tests run on."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def pinned(name, *files):
    text = "".join((ROOT / "requirements" / file).read_text() for file in files)
    major, minor = re.search(rf"^{name}==(\d+)\.(\d+)", text, re.MULTILINE).groups()
    return int(major), int(minor)


@pytest.mark.parametrize("name", ["torch", "transformers"])
def test_bounds(name):
    oldest, newest = pinned(name, "gpu.txt", "test.txt"), pinned(name, "newest.txt")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    allowed = {one for extra in extras.values() for one in extra if re.match(rf"{name}\b", one)}
    assert allowed == {f"{name}>={oldest[0]}.{oldest[1]},<{newest[0]}.{newest[1] + 1}"}

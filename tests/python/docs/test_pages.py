"""The manual's links lead somewhere, and the commands that it and `--help` show are accepted."""

import json
import re
import shlex
from pathlib import Path

import pytest

from foveal._cli import _parsers

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("src/**/*.md")])]
_CODE = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", _CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", _CODE.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def shown_commands():
    texts = [block for page in PAGES for block in _CODE.findall(page.read_text())]
    texts += [command.description for command in _parsers()[1].values()]
    joined = "\n".join(texts).replace("\\\n", " ")
    return sorted(set(re.findall(r"^[$ ]*foveal ([a-z]+\b.*)", joined, re.MULTILINE)))


@pytest.mark.parametrize("line", shown_commands())
def test_commands(line, tmp_path, monkeypatch):
    """Only `plan` needs no GPU or long wait, so the others are only parsed."""
    monkeypatch.chdir(tmp_path)
    config = {"num_attention_heads": 32, "hidden_size": 4096, "sliding_window": 1024}
    Path("config.json").write_text(json.dumps(config))
    Path("examples").symlink_to(ROOT / "examples")
    args = _parsers()[0].parse_args(shlex.split(line, comments=True))
    assert args.command != "plan" or args.run(args) == 0

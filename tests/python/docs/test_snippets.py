"""Runs the manual's code.

A page's Python blocks run in order, in one namespace and an empty folder. A C++ block runs if it
has a main(). A comment on the line above a block changes that:

    <!-- needs: cuda -->        runs only where there is an NVIDIA GPU
    <!-- needs: download -->    runs only under `make test-full`
    <!-- not run: REASON -->    a signature or a fragment
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

import foveal
from support import backends

ROOT = Path(__file__).parents[3]
_BLOCK = re.compile(r"(?:^<!-- *([^\n]*?) *-->\n)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    note: str
    code: str


def blocks_of(page, language):
    text = page.read_text()
    # Leading newlines make a traceback's line numbers the page's own.
    return [
        Block(match[1] or "", "\n" * text.count("\n", 0, match.start(3)) + match[3])
        for match in _BLOCK.finditer(text)
        if match[2] == language and not (match[1] or "").startswith("not run")
    ]


def runs(language):
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]:
        blocks = blocks_of(page, language)
        if language == "cpp":
            blocks = [block for block in blocks if "int main(" in block.code]
        quick = [block for block in blocks if "download" not in block.note]
        marks = [pytest.mark.gpu] * any("cuda" in block.note for block in blocks)
        if quick:
            yield pytest.param(page, quick, id=page.name, marks=marks)
        if quick != blocks:
            yield pytest.param(
                page, blocks, id=f"{page.name}-all", marks=[*marks, pytest.mark.download]
            )


def runnable(blocks):
    codes = [code for note, code in blocks if "cuda" not in note or not backends.missing("cuda")]
    return codes or pytest.skip("needs a GPU")


@pytest.mark.parametrize(("page", "blocks"), list(runs("python")))
def test_python(page, blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in runnable(blocks):
        exec(compile(code, page, "exec"), namespace)


@pytest.mark.parametrize(("page", "blocks"), list(runs("cpp")))
def test_cpp(page, blocks, tmp_path):
    library = Path(foveal.__file__).with_name("libfoveal.so")
    build = ["c++", "-std=c++20", f"-I{ROOT / 'include'}", "main.cpp", library]
    for code in runnable(blocks):
        (tmp_path / "main.cpp").write_text(code)
        subprocess.run([*build, f"-Wl,-rpath,{library.parent}"], cwd=tmp_path, check=True)
        subprocess.run(["./a.out"], cwd=tmp_path, check=True)

"""Each example checks its own result. Those for other hosts run beside their tests."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.gpu  # If there is one.
@pytest.mark.parametrize(
    "name",
    [
        "torch_sdpa",
        "flash_attn_decode",
        pytest.param("transformers_beams", marks=pytest.mark.download),
    ],
)
def test_example(name, calls, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert calls

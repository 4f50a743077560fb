"""Functions in `foveal plan` and `foveal bench`."""

import numpy as np
import pytest

from foveal._cli import main
from foveal._cli._blocks import Blocks
from foveal.bench._explainer import explainer
from foveal.bench._race import race
from foveal.bench._shapes import AttentionShape, FunctionShape
from foveal.bench._suites import suite
from foveal.bench._variants import functions_of

SMALL = [
    FunctionShape(function=function, heads=2, seq_len=200, head_dim=16, dtype="f32", **own)
    for function, own in {
        "document": {"documents": 4, "seed": 1},
        "prefix_lm": {"prefix_len": 70},
        "neighbourhood": {"grid_width": 20, "window": 5},
        "relative_bias": {"window": 9},
        "sliding_softcap": {"window": 50, "softcap": 2.0},
        "causal": {},
        "alibi": {},
    }.items()
]


@pytest.mark.parametrize("shape", SMALL, ids=lambda shape: shape.function)
def test_each_variant_is_right_and_counts_its_pairs(shape):
    result = race(shape, device="cpu", peers=("sdpa", "builtin"), replays=1)
    assert result.ours and not result.failures and not result.skipped_peers
    assert len(result.peers) == (shape.function != "sliding_softcap")
    mask_mod = functions_of(shape).get("mask_mod", lambda b, h, q, k: q + k >= 0)
    assert shape.flops == 4 * 2 * 16 * mask_mod(0, 0, *np.ix_(range(200), range(200))).sum()


def test_plan_takes_a_shape_of_the_suite(capsys):
    assert len(suite("function")) == 7
    assert main(["plan", "--shape", "function/paligemma-prefix"]) == 0
    assert "It admits 73.6% of the pairs" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", "h100", "a100"])
def test_uneven_tiles_are_dealt_whole(device):
    shape = suite("function/llama8b-documents")[0]
    report = explainer(shape.unmasked)(device=device, **functions_of(shape))
    assert {one.schedule for one in report.candidates} == {"data_parallel"}


def test_the_blocks_are_those_of_the_mask_and_the_shape_together():
    shape = AttentionShape(heads=2, q_len=130, kv_len=200, head_dim=8, causal=True)
    blocks = Blocks(shape, lambda b, h, q, k: (k >= 64) | (q < 64 + h))
    assert blocks.kinds.tolist() == [[2, 1, 1, 0], [0, 2, 1, 1], [0, 2, 2, 1]]


def test_plan_draws_a_files_function(tmp_path, capsys):
    file, picture = tmp_path / "mine.py", tmp_path / "mask.svg"
    file.write_text("def half(b, h, q, k):\n    return k < 128\n")
    plan = ["plan", "--heads", "4", "--q-len", "256", "--plot-mask", str(picture)]
    assert main([*plan, "--mask-mod", f"{file}:half"]) == 0
    assert "50.0% are full" in " ".join(capsys.readouterr().out.split()) and picture.exists()
    for flags, reason in [
        ([], "--plot-mask needs --mask-mod"),
        (["--mask-mod", str(file)], "expected FILE.py:NAME"),
        (["--mask-mod", f"{file}:whole"], "defines no function whole"),
        (["--mask-mod", f"{file}x:half"], "No such file"),
    ]:
        assert main(plan + flags) == 2 and reason in capsys.readouterr().err

import subprocess
import sys
from xml.etree import ElementTree

import pytest

import foveal
from foveal._cli import main


def test_info_lists_the_back_ends_and_the_cache(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    for word in (foveal.device_model("cpu").name, "hopper", "sycl", "cache", "mi355x"):
        assert word in text


def test_demo_checks_its_results_and_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; import foveal.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, "demo", "--device=cpu"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count(": ok")) == (0, 2), done.stderr


@pytest.mark.parametrize("device", [*foveal.device_model_names(), "gfx950", "cpu"])
@pytest.mark.parametrize(
    "shape",
    ["--heads 8 --q-len 900 --causal", "--matmul 300x500x7000", "--shape serving/ragged-pages16"],
)
def test_plan_draws_three_schedules_for_any_device(capsys, device, shape):
    assert main(["plan", "--device", device, *shape.split()]) == 0
    text = capsys.readouterr().out
    for words in ("takes a predicted", "data_parallel: ", "split_k", "stream_k: ", "█", "▒"):
        assert words in text
    assert ("not fitted" in text) != foveal.device_model(device).fitted


@pytest.mark.parametrize("device", ["h100", "gfx950"])
def test_short_prefill_leaves_the_large_data_parallel_tiles(device):
    q = foveal.ArraySpec((2, 512, 8, 128))
    best = foveal.explain_attention(q, q, q, device=device).candidates[0]
    assert best.tile[0] < 128 or best.schedule != "data_parallel"


def test_plan_saves_pictures(tmp_path):
    pytest.importorskip("matplotlib")
    for name in ("plan.png", "plan.svg"):
        assert main(["plan", "--heads=2", "--q-len=512", "--plot", str(tmp_path / name)]) == 0
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    assert ElementTree.parse(tmp_path / "plan.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plan", "give a shape"),
        ("plan --heads 8 --q-len 0", "--q-len: expected a whole number"),
        ("plan --heads 8 --kv-heads 3 --q-len 9", "kv_heads is 3"),
        ("plan --heads 8 --q-len 9 --device h1000", "expected one of h100"),
        ("plan --heads 8 --q-len 9 --tile 7x9", "tile is 7x9; expected one of"),
        ("plan --heads 8 --q-len 9 --splits 2", "split_k"),
        ("plan --heads 8 --q-len 9 --plot plan.pdf", ".png or .svg"),
        ("plan --matmul 1x2", "MxNxK"),
        ("plan --matmul 1x2x3 --causal", "--causal does not go with --matmul"),
        ("plan --shape full", "SUITE/NAME"),
        ("bench --suite fulll", "expected one of full"),
        ("bench --top 3", "--top needs --regret"),
        ("bench --device tpu", "expected cpu, cuda or cuda:N"),
        ("bench --json no/such/folder.json", "does not exist"),
        ("bench --shapes missing.csv", "missing.csv: No such file"),
    ],
)
def test_a_mistake_is_named(capsys, line, cause):
    try:
        status = main(line.split())
    except SystemExit as stop:
        status = stop.code
    assert status != 0
    assert cause in capsys.readouterr().err

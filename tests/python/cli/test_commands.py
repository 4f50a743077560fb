import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import foveal
from foveal._cli import _parsers, main
from support.command import status_of


def test_info_lists_the_back_ends_and_the_cache(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    for word in (foveal.device_model("cpu").name, "hopper", "sycl", "cache", "mi355x"):
        assert word in text


def run_without(package, line, folder):
    script = f"import sys; sys.modules[{package!r}] = None; import foveal.__main__"
    command = [sys.executable, "-c", script, *line.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_demo_checks_its_results_and_needs_no_torch(tmp_path):
    done = run_without("torch", "demo --device=cpu", tmp_path)
    assert (done.returncode, done.stdout.count(": ok")) == (0, 2), done.stderr


@pytest.mark.backends("cuda")
def test_demo_runs_on_the_gpu(backend, capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert text.count(": ok") == 2 and foveal.device_model(backend.device).name in text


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


@pytest.fixture
def config(tmp_path):
    settings = {
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "hidden_size": 1024,
        "dtype": "float16",
        "sliding_window": 128,
        "layer_types": ["sliding_attention", "full_attention"],
    }
    (tmp_path / "config.json").write_text(json.dumps({"text_config": settings}))
    return f"--config {tmp_path}"


@pytest.mark.parametrize(
    ("extra", "flags"),
    [
        ("", "--causal"),
        ("--layer 2", "--causal --window 128"),
        ("--no-causal --kv-heads 4", "--kv-heads 4"),
    ],
)
def test_a_config_is_planned_as_its_flags_are(capsys, config, extra, flags):
    lines = f"{config} {extra}", f"--heads 16 --kv-heads 2 --head-dim 64 --dtype f16 {flags}"
    printed = {(status_of(f"plan --q-len 999 {line}"), capsys.readouterr().out) for line in lines}
    assert [status for status, _ in printed] == [0]


@pytest.mark.parametrize("device", foveal.device_model_names())
def test_a_config_alone_gives_a_prompt_and_a_step_for_each_kind_of_layer(capsys, config, device):
    assert status_of(f"plan {config} --device {device}") == 0
    _, whole, sliding = capsys.readouterr().out.split("Layer ")
    assert "a window of 128" in sliding and "window" not in whole
    q = foveal.ArraySpec((1, 4096, 16, 64), "float16")
    k = foveal.ArraySpec((1, 4096, 2, 64), "float16")
    for text, window in ((whole, None), (sliding, (127, 0))):
        report = foveal.explain_attention(q, k, k, causal=True, window=window, device=device)
        assert f"{report.candidates[report.chosen].predicted_us:.1f}" in text and "step" in text


@pytest.mark.parametrize(
    ("flags", "cause"), [("--layer 3", "expected 2 at most"), ("--all", "--all needs --q-len")]
)
def test_a_mistake_beside_a_config_is_named(capsys, config, flags, cause):
    assert status_of(f"plan {config} {flags}") == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("device", ["h100", "gfx950"])
def test_short_prefill_leaves_the_large_data_parallel_tiles(device):
    q = foveal.ArraySpec((2, 512, 8, 128))
    best = foveal.explain_attention(q, q, q, device=device).candidates[0]
    assert best.tile[0] < 128 or best.schedule != "data_parallel"


def test_every_listed_shape_can_be_named(capsys):
    assert main(["bench", "--list"]) == 0
    labels = [line.partition(": ")[0] for line in capsys.readouterr().out.splitlines()]
    assert {"full", "cpu-decode", "random"} <= {label.partition("/")[0] for label in labels}
    assert main(["bench", "--list", "--suite", *labels]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(labels)


@pytest.mark.parametrize(
    "line",
    [
        "plan --heads 8 --q-len 1 --dtype {} --kv-dtype {}",
        "warm --head-dim 64 --device a100 --calls rope --dry-run --dtype {} --kv-dtype {}",
    ],
)
def test_dtypes_have_the_same_spellings_in_each_command(capsys, line):
    spellings = [("f16", "e4m3"), ("float16", "fp8"), ("FP16", "float8_e4m3fn")]
    printed = {(status_of(line.format(*names)), capsys.readouterr().out) for names in spellings}
    assert [status for status, _ in printed] == [0]


def test_every_flag_has_help():
    for name, command in _parsers()[1].items():
        for action in command._actions:
            assert action.help or action.required, (name, action.dest)


@pytest.mark.parametrize(
    ("package", "line", "extra"),
    [
        ("torch", "bench --device cpu", "torch"),
        ("matplotlib", "plan --matmul 8x8x8 --plot out.png", "bench"),
        ("onnx_ir", "fuse in.onnx -o out.onnx", "onnx"),
        ("onnxruntime", "fuse in.onnx -o out.onnx --check", "onnx"),
    ],
)
def test_a_missing_package_is_named_with_its_extra(tmp_path, package, line, extra):
    done = run_without(package, line, tmp_path)
    assert done.returncode != 0
    assert f"needs {package}: pip install 'foveal[{extra}]'" in done.stderr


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
        ("plan --heads 8 --q-len 9 --device=", "expected one of h100"),
        ("plan --heads 8 --q-len 9 --layer 1", "--layer needs --config"),
        ("plan --config missing.json", "missing.json: No such file"),
        ("plan --matmul 1x2", "MxNxK"),
        ("plan --matmul 1x2x3 --causal", "--causal does not go with --matmul"),
        ("plan --shape full", "SUITE/NAME"),
        ("bench --suite fulll", "expected one of full"),
        ("bench --top 3", "--top needs --regret"),
        ("bench --device tpu", "expected cpu, cuda[:N], hip[:N] or sycl[:N]"),
        ("bench --list --json out.json", "--list measures nothing"),
        ("bench --show a.json --regime burst", "takes no --regime"),
        ("bench --device cpu --regime burst", "--regime is for a GPU"),
        ("bench --peers none --plot out.png", "no --peers none"),
        ("tune -o out --device cpu", "has no fitted costs"),
        ("tune -o out --timings in.json --count 9", "takes no --count"),
        ("bench --backend tpu", "invalid choice"),
        ("plan --shape random/b1", "expected one of random/b"),
        ("bench --shapes missing.csv", "missing.csv: No such file"),
    ],
)
def test_a_mistake_is_named(capsys, line, cause):
    assert status_of(line) == 2
    assert cause in capsys.readouterr().err

import json
from pathlib import Path

import pytest

from foveal._cli import main
from foveal.bench._results import Result, Timing
from foveal.bench._shapes import MatmulShape
from foveal.bench._stored import Run, read_run, to_json


def store(name, times, regime="apart"):
    results = [
        Result(MatmulShape(name=shape, m=1, n=2, k=3), 1.0, Timing(us, 0.0), {"cublas": Timing(8)})
        for shape, us in times.items()
    ]
    run = Run({"device": "H100", "torch": "2.11", "regime": regime}, results, regret=False)
    Path(name).write_text(to_json(run))
    return run


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_is_read_back_and_shown(capsys):
    assert store("run", {"a|b": 2, "c": 8}) == read_run(Path("run"))
    assert main(["bench", "--show=run", "--markdown"]) == 0
    shown = capsys.readouterr().out
    assert r"| a\|b | 2.0 | 8.0 | 4.00x |" in shown
    assert "| custom | 2 | 2.00x | 1.00x | c |" in shown


def test_two_runs_are_compared_on_the_shapes_of_both(capsys):
    store("before", {"a": 100, "b": 100, "gone": 5})
    store("after", {"a": 100, "b": 121})
    assert main(["bench", "--compare", "before", "after", "--markdown"]) == 0
    shown = capsys.readouterr().out
    assert "| custom | 2 | +10.0% | +21.0% | b |" in shown
    assert "Not timed in both runs: custom/gone" in shown


def test_the_recorded_timings_of_version_2_open_whole():
    path = Path(__file__).parents[3] / "benchmarks/timings/h100-matmul.json"
    assert json.loads(to_json(read_run(path))) == json.loads(path.read_text())


def test_two_regimes_are_not_compared(capsys):
    store("before", {"a": 1}, "burst")
    store("after", {"a": 1})
    assert main(["bench", "--compare", "before", "after"]) == 2
    assert "burst and apart" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "has version 3"),
        ({"format": 1}, "not written by"),
        ({"results": [{}]}, "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(change, cause, capsys):
    store("run", {"a": 1})
    Path("run").write_text(json.dumps(json.loads(Path("run").read_text()) | change))
    assert main(["bench", "--show=run"]) == 2
    assert cause in capsys.readouterr().err

import json
import zipfile

import pytest

import foveal
from support.command import status_of


def read(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    return json.loads(files["report.json"]), files


def test_a_report_holds_each_steps_log_and_goes_on_after_a_failure(tmp_path, capsys):
    line = f"report --device cpu -o {tmp_path}/r.zip --tests window_of_four --suite nonesuch"
    assert status_of(line) == 1
    assert "bench: FAILED" in capsys.readouterr().out
    summary, files = read(tmp_path / "r.zip")
    assert (summary["format"], summary["version"]) == ("foveal-report", 1)
    assert summary["model"]["name"] == foveal.device_model("cpu").name
    statuses = {name: step["status"] for name, step in summary["steps"].items()}
    assert statuses == {"info": 0, "conformance": 0, "bench": 2}
    assert "1 passed" in files["conformance.log"] and "window_of_four" in files["conformance.xml"]
    assert "nonesuch" in files["bench.log"]


@pytest.mark.full
def test_a_report_holds_the_benchmarks_results(tmp_path):
    assert (
        status_of(f"report --device cpu -o {tmp_path}/r.zip --steps bench --suite cpu-decode") == 0
    )
    assert json.loads(read(tmp_path / "r.zip")[1]["bench.json"])["results"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--device mi300x", "expected one of hip"),
        ("--device cpu --source /", "has no tests/python/conformance"),
        ("--device cpu --steps bench --tests x", "--tests is for the step conformance"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, capsys, flags, cause):
    assert status_of(f"report -o {tmp_path}/r.zip {flags}") == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())

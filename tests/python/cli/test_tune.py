import dataclasses
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import foveal
from foveal._cli import main
from foveal.bench import _fit, _suites
from foveal.bench._explainer import explainer, model_figures
from foveal.bench._results import CandidateTiming, Result
from foveal.bench._stored import Run, to_json
from support import backends

KERNELS = Path(__file__).parents[3] / "src/kernels"
A100 = foveal.device_model("a100")
# A device on which parts cost far more than the planner believes.
TRUTH = {"matmul/ampere.store_part_us": 6.0, "matmul/ampere.product_weight": 1.5}
PLAN = """import foveal
device = foveal.device_model("a100")
device.name = {name!r}
a, b = foveal.ArraySpec((512, 512)), foveal.ArraySpec((512, 512))
report = foveal.explain_matmul(a, b, device=device)
print(report.candidates[0].predicted_us, report.device.fitted)"""


def timed_on(device, count):
    results = []
    for shape in _suites.drawn("matmul", count, seed=1):
        candidates = [CandidateTiming.of(c) for c in explainer(shape)(device=device).candidates]
        for candidate in candidates:
            candidate.us = candidate.predicted_us
        results.append(Result(shape, candidates=candidates))
    return results


def plan_with(files, name=A100.name):
    environment = os.environ | {"FOVEAL_COSTS": ":".join(map(str, files))}
    command = [sys.executable, "-c", PLAN.format(name=name)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return (done.stdout + done.stderr).splitlines()[-1]


def test_the_built_in_costs_are_those_of_the_kernels_folders():
    assert A100.costs == {
        f"{path.parent.relative_to(KERNELS)}.{name}": constant["value"]
        for path in KERNELS.glob("*/*/costs.json")
        for name, constant in json.loads(path.read_text()).items()
    }


@pytest.mark.parametrize("value", [0, -1, 1e3, float("nan")])
def test_a_constant_out_of_range_is_refused(value):
    with pytest.raises(ValueError, match=r"matmul/ampere\.item_us is"):
        A100.with_costs({"matmul/ampere.item_us": value})


def test_a_fit_finds_the_constants_that_made_the_times():
    shapes = list(map(_fit.TimedShape, timed_on(A100.with_costs(TRUTH), 30)))
    assert _fit.fit(shapes, A100, list(TRUTH)) == pytest.approx(TRUTH, rel=0.2)


@pytest.mark.parametrize("shape", _suites.suite("weight"), ids=lambda shape: shape.name)
def test_a_weight_shape_is_explained_without_its_arrays(shape):
    report = explainer(shape)(device="h100")
    chosen = report.candidates[report.chosen]
    assert chosen.kernel in ("hopper_weights", "few_rows")
    assert 1 < chosen.predicted_us / max(shape.bytes / 3.35e6, shape.flops / 2e9) < 4


def test_the_choice_keeps_its_own_time_beside_a_build_that_reads_alike():
    (result,) = timed_on(A100, 1)
    chosen = result.candidates[0]
    result.candidates.append(dataclasses.replace(chosen, us=chosen.us / 2))
    assert _fit.TimedShape(result).choice(A100).regret == pytest.approx(1)


def test_stored_timings_give_a_file_that_the_planner_loads(tmp_path, capsys):
    setting = {"device": A100.name, "torch": "", "regime": "apart", "model": model_figures(A100)}
    timings, costs = tmp_path / "timings.json", tmp_path / "a100.costs"
    timings.write_text(to_json(Run(setting, timed_on(A100.with_costs(TRUTH), 30), regret=True)))
    assert main(["tune", "--timings", str(timings), "-o", str(costs)]) == 0
    before, after = re.findall(r"10 matmul, held out\D+([\d.]+)%", capsys.readouterr().out)
    assert float(after) < float(before)
    built_in, tuned = plan_with([]).split(), plan_with([costs]).split()
    assert float(tuned[0]) > float(built_in[0])
    assert (built_in[1], tuned[1]) == ("False", "True")
    assert "no file is for Another GPU" in plan_with([costs], "Another GPU")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("foveal-costs", "{", "does not begin with 'foveal-costs'"),
        ("foveal-costs 1", "foveal-costs 2", "has version 2, not 1"),
        ("models ", "models 0", "another release; `foveal tune` writes a new file"),
        ("item_us 4.2", "item_us many", "has no number after attention/ampere.item_us"),
        ("ampere.item_us", "ampere.other", "no kernel has the constant"),
        ("\nend\n", "\n", "does not finish with 'end'"),
    ],
)
def test_a_bad_or_stale_file_is_refused_with_the_cause(old, new, cause, tmp_path):
    (tmp_path / "bad").write_text(A100.costs_file().replace(old, new, 1))
    assert cause in plan_with([tmp_path / "bad"])


@pytest.mark.gpu
@pytest.mark.full
def test_a_gpu_is_tuned(tmp_path):
    if reason := backends.missing("cuda"):
        pytest.skip(reason)
    assert main(["tune", "--operation=matmul", "--count=3", "-o", str(tmp_path / "costs")]) == 0
    assert foveal.device_model("cuda").name in (tmp_path / "costs").read_text()


def test_an_intel_gpu_is_tuned_by_its_own_constants(tmp_path):
    device = foveal.device_model("max1550")
    truth = device.with_costs({"matmul/xe.store_part_us": 6.0, "matmul/xe.product_weight": 2.5})
    setting = {"device": device.name, "torch": "", "regime": None, "model": model_figures(device)}
    timings, costs = tmp_path / "timings.json", tmp_path / "max1550.costs"
    timings.write_text(to_json(Run(setting, timed_on(truth, 9), regret=True)))
    assert main(["tune", "--timings", str(timings), "-o", str(costs)]) == 0
    assert float(re.search(r"matmul/xe.product_weight (\S+)", costs.read_text())[1]) > 2

"""What the other tests measure against: the manual's bounds, and the list of Hopper's refusals."""

import re
from pathlib import Path

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import F32
from support.backends import PlannedHopper
from support.cases import draw_call, variants
from support.memory import HostMemory, Mirror
from support.refusals import EXPECTED, is_expected

SEMANTICS = (Path(__file__).parents[3] / "docs/semantics.md").read_text()


@pytest.mark.parametrize(
    ("row", "bounds"), [("The result", reference.TOLERANCE), ("Each LSE", reference.LSE_TOLERANCE)]
)
def test_the_bounds_are_the_manuals(row, bounds):
    cells = re.search(rf"^\| {row}[^|]*\|(.*)\|$", SEMANTICS, re.MULTILINE)[1].split("|")
    assert [*map(float, cells)] == [*bounds.values()]
    assert f"fewer than {reference.FEW_ELEMENTS} elements" in SEMANTICS


@pytest.mark.parametrize("nonzero", [1, 16, 100, 4096])
def test_an_error_just_past_the_bound_fails(nonzero):
    expected = (np.arange(4096) < nonzero) * (1 if nonzero < 16 else 0.01)
    reference.assert_close(expected * (1 + 0.9e-5), expected, F32)
    with pytest.raises(AssertionError, match="bound 1e-05"):
        reference.assert_close(expected * (1 + 1.1e-5), expected, F32)


def test_an_h100_refuses_the_listed_calls_of_the_sweep_and_no_others():
    for variant in variants(range(77)):
        test, mirror = f"test_attention_sweep.py::test_sweep[hopper-{variant}]", Mirror(HostMemory)
        call = {name: mirror.put(value) for name, value in draw_call(variant, 0).items()}
        try:
            foveal.explain_attention(**call, device="h100", backend="hopper")
        except ValueError as error:
            assert is_expected(test, str(error)), f"{test}: {error}"
        else:
            assert not is_expected(test, " ".join(EXPECTED)), f"{test} now runs"


def test_a_refusal_that_is_not_listed_fails_its_test():
    x = np.ones((8, 8), F32)
    with pytest.raises(pytest.skip.Exception):
        PlannedHopper("test_matmul_sweep.py::test_sweep[hopper-002-f32-nn]").matmul(x, x)
    with pytest.raises(pytest.fail.Exception, match=r"not in support/refusals\.py"):
        PlannedHopper("test_matmul_sweep.py::test_sweep[hopper-003-f16-nn]").matmul(x, x)

"""Each build of the kernel for a few rows and quantised weights."""

import numpy as np
import pytest

from support import reference
from support.arrays import BF16, F16, F32, normal
from support.backends import unwritten
from support.quantised import draw_call

pytestmark = pytest.mark.backends("cuda")

FORMS = ("int8 weights", "fp8 weights by block", "int4", "int4 with zeros")


def builds(backend, a, b, **options):
    report = backend.explain(a, b, **options)
    return [i for i, one in enumerate(report.candidates) if one.kernel == "few_rows"]


def check_builds(backend, call, meaning, out_dtype, **terms):
    expected = reference.matmul(**meaning, **terms)
    out = unwritten(expected.shape, out_dtype)
    candidates = builds(backend, **call, **terms, out=out)
    assert candidates
    for candidate in candidates:
        out[...] = np.nan
        backend.matmul(**call, **terms, candidate=candidate, out=out)
        assert backend.describe_last_plan().startswith("few_rows")
        reference.assert_close(out, expected, out_dtype, backend.describe_last_plan())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 75, 2336), (13, 130, 96)])
def test_odd_sizes(backend, form, m, n, k):
    call, meaning = draw_call(np.random.default_rng(m), form, (m, k), (k, n))
    check_builds(backend, call, meaning, call["a"].dtype)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("m", "activation"), [(5, "swiglu"), (16, "gelu")])
def test_an_epilogue(backend, form, m, activation):
    rng = np.random.default_rng(m)
    call, meaning = draw_call(rng, form, (m, 640), (640, 276))
    terms = {"bias": normal(rng, 276, BF16), "c": normal(rng, (m, 276), F16), "beta": 0.5}
    check_builds(backend, call, meaning, F32, activation=activation, **terms)


def test_a_nan_weight_stays_in_its_column(backend):
    """A step's lanes past the end of k must not meet the next column's NaN."""
    rng = np.random.default_rng(0)
    call, _ = draw_call(rng, "fp8 weights by block", (2, 144), (144, 40))
    call["b"][0, 7] = np.nan
    candidates = builds(backend, **call)
    assert candidates
    for candidate in candidates:
        finite = np.isfinite(backend.matmul(**call, candidate=candidate))
        assert (finite == (np.arange(40) != 7)).all()


def test_it_leaves_the_units_that_a_caller_keeps(backend):
    call, _ = draw_call(np.random.default_rng(0), "int4", (1, 256), (256, 64))
    assert builds(backend, **call)
    assert not builds(backend, **call, compute_units=8)

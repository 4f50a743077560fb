"""What a function may do, what it may reach, and what it is told if it cannot be traced."""

import dataclasses
import functools
import math
import subprocess
import sys
import types

import ml_dtypes
import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import normals

Q, K, V = normals(np.float32, *[(2, 40, 2, 8)] * 3)
BIAS = normals(np.float32, 40, seed=1)[0]
REACH = 3


def check(expected=None, **functions):
    wanted = reference.attention(Q, K, V, **(expected or functions))
    actual = foveal.attention(Q, K, V, return_lse=True, **functions)
    reference.assert_attention_close(actual, wanted, Q.dtype)


def values_of(function, count=40):
    """What `function` gives for each query: with one key, a row's LSE is its score."""
    zeros = np.zeros((1, count, 1, 1), np.float32)
    options = {"score_mod": lambda s, b, h, q, k: function(q), "return_lse": True}
    return foveal.attention(zeros, zeros[:, :1], zeros[:, :1], **options)[1].ravel()


def test_a_changed_closure_global_or_array_is_seen(monkeypatch):
    reach, table = 2, BIAS.copy()

    def mask_mod(b, h, q, k):
        return (q - k <= reach) & (k - q <= REACH) & (table[k] < 1)

    check(mask_mod=mask_mod)
    reach = 9
    check(mask_mod=mask_mod)
    monkeypatch.setitem(globals(), "REACH", 0)
    check(mask_mod=mask_mod)
    table *= -3
    check(mask_mod=mask_mod)
    table = table[::-1].astype(np.float64)
    check(mask_mod=mask_mod)


@dataclasses.dataclass(frozen=True)
class Holder:
    bias: np.ndarray

    def __call__(self, s, b, h, q, k):
        return self.method(s, b, h, q, k)

    def method(self, s, b, h, q, k):
        return s + self.bias[k]


def helper(k):
    return BIAS[k]


_module, _holder = types.ModuleType("settings"), Holder(BIAS)
_module.bias, _nested = BIAS, {"layers": [types.SimpleNamespace(bias=BIAS)]}
_rows = np.tile(BIAS, (2, 1))
REACHED = {
    "helper": lambda s, b, h, q, k: s + helper(k),
    "default": lambda s, b, h, q, k, bias=BIAS: s + bias[k],
    "partial": functools.partial(lambda bias, s, b, h, q, k: s + bias[k], BIAS),
    "callable": _holder,
    "method": _holder.method,
    "attribute": lambda s, b, h, q, k: s + _holder.bias[k],
    "module": lambda s, b, h, q, k: s + _module.bias[k],
    "containers": lambda s, b, h, q, k: s + _nested["layers"][0].bias[k],
    "computed": lambda s, b, h, q, k: s + (BIAS * 2)[k] / 2,
    "chained": lambda s, b, h, q, k: s + _rows[h][k] / 2 + _rows[1][k] / 4 + _rows[-1, k] / 4,
}


@pytest.mark.parametrize("way", REACHED)
def test_numpy_arrays_are_found_wherever_a_function_keeps_them(way):
    check({"score_mod": lambda s, b, h, q, k: s + BIAS[k]}, score_mod=REACHED[way])
    assert type(_holder.bias) is type(_module.bias) is type(BIAS) is np.ndarray


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.int32, np.int64, np.float16, ml_dtypes.bfloat16, np.float64]
)
def test_a_captured_array_may_have_any_dtype_and_strides(dtype):
    table = (BIAS * 3).astype(dtype).repeat(2)[::-2]
    np.testing.assert_allclose(values_of(lambda q: table[q]), table.astype(np.float32), 1e-6)


@pytest.mark.parametrize("divisor", [-8, -3, -1, 1, 3, 8, 2.5, -2.5])
def test_division_and_remainder_of_negative_numbers_agree_with_torch(torch, divisor):
    divisors = torch.tensor([divisor])
    for function in (
        lambda x, y: x // y,
        lambda x, y: x % y,
        torch.fmod,
        functools.partial(torch.div, rounding_mode="trunc"),
        functools.partial(torch.div, rounding_mode="floor"),
    ):
        expected = function(torch.arange(40) - 20, divisor)
        for y in (divisor, divisors):
            actual = values_of(lambda q, f=function, y=y: f(q - 20, y))
            np.testing.assert_allclose(actual, expected, 1e-6)


def test_integers_have_64_bits_and_nothing_traps():
    indices, least = np.arange(40), np.array(-(2**63))
    for function in (
        lambda q: (q * 2**40 + 7) % 1001,
        lambda q: (q << 45) * (q << 15) >> 58,
        lambda q: 100 // (q - 20) + 100 % (q - 20),
        lambda q: (least // (q - 20) >> 60) + least % (q - 20),
        lambda q: (1 << q * 2) % 7 + (-q >> q * 2),
    ):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(values_of(function), function(indices), 1e-6)


def test_torchs_functions_and_methods(torch):
    F, scale = torch.nn.functional, torch.tensor(0.25)
    for function in (
        torch.erf, torch.sigmoid, torch.sign, torch.square, torch.trunc, torch.exp, torch.exp2,
        F.relu, F.silu, F.softplus, F.logsigmoid,
        lambda x: (x * 8).exp().log() + (x.abs() + 1).rsqrt() + (x.abs() + 1).log10(),
        lambda x: x.clamp(min=-1).clamp_max(2) + torch.clamp(x, max=scale),
        lambda x: scale * x + (scale - x) + (scale > x) + scale / (x + 99) + scale**x / 1e4,
        lambda x: x.where(x > 0, 1.0) + x.masked_fill(x > 1, 5) + scale.where(x > 2, x),
        lambda x: x.long() + x.to(torch.int32).to(x.dtype) + x.bool().float() + x.type_as(scale),
        lambda x: torch.zeros_like(x) + torch.full_like(x, 3) + x.new_ones((), dtype=torch.bool),
        lambda x: torch.max(x, scale) + torch.where(condition=x > 0, input=x, other=scale),
    ):  # fmt: skip
        zeros = torch.zeros(1, 40, 1, 1)
        actual = foveal.attention(
            zeros, zeros[:, :1], zeros[:, :1], return_lse=True,
            score_mod=lambda s, b, h, q, k, f=function: f((q - 20) * 0.55 + 0.1).clamp(-1e30, 1e30),
        )[1].ravel()  # fmt: skip
        expected = function((torch.arange(40) - 20) * 0.55 + 0.1).float()
        finite = expected.isfinite()
        torch.testing.assert_close(actual[finite], expected[finite], rtol=2e-6, atol=1e-5)


def branches(s, b, h, q, k):
    if q >= k:
        return s
    return -math.inf


@pytest.mark.parametrize(
    ("function", "reason", "line"),
    [
        (branches, "uses if, and", "if q >= k:"),
        (lambda s, b, h, q, k: max(s, 0), "minimum or maximum", "max(s, 0)"),
        (lambda s, b, h, q, k: math.exp(s), "the math module", "math.exp(s)"),
        (lambda s, b, h, q, k: np.arcsinh(s), "uses numpy.arcsinh", "np.arcsinh(s)"),
        (lambda s, b, h, q, k: s.cumsum(0), "uses .cumsum", "s.cumsum(0)"),
        (lambda s, b, h, q, k: np.round(s, 2), "passes numpy.round arguments", "np.round(s, 2)"),
        (lambda s, b, h, q, k: s & 1, "bitwise_and on a real", "s & 1"),
        (lambda s, b, h, q, k: [1, 2][h], "indexes a list", "[1, 2][h]"),
        (lambda s, b, h, q, k: np.arange(2)[h], "made outside the function", "np.arange(2)[h]"),
        (lambda s, b, h, q, k: BIAS[q / 2], "by a real", "BIAS[q / 2]"),
        (lambda s, b, h, q, k: BIAS[q, k], "2 indices to an array of 1", "BIAS[q, k]"),
        (lambda s, b, h, q, k: s + _rows[h], "1 indices to an array of 2", "_rows[h]"),
        (lambda s, b, h, q, k: _rows[:, k], "slices", "_rows[:, k]"),
        (lambda s, b, h, q, k: _rows[2, k], "element 2 of an axis of size 2", "_rows[2, k]"),
        (lambda s, b, h, q, k: s + BIAS, "a whole array of shape [40]", "s + BIAS"),
        (lambda s, b, h, q, k: q.astype(np.uint8), "converts to uint8", "q.astype"),
        (lambda s, b, h, q, k: q + 2**64, "fits 64 bits", "2**64"),
        (lambda s, b, h, q, k: sum(s * i for i in range(10**9)), "more than 1024", "sum("),
        (lambda s, b, h, q, k: None, "returns a NoneType", "None"),
    ],
)
def test_an_error_names_the_operation_and_the_line(function, reason, line):
    with pytest.raises(TypeError) as caught:
        foveal.attention(Q, K, V, score_mod=function)
    what, where = str(caught.value).split("\n")
    assert what.startswith("attention: score_mod ") and reason in what
    assert f"{__file__}, line " in where and line in where


def test_torch_does_not_hide_the_reason(torch):
    table = torch.ones(3)
    with pytest.raises(TypeError, match=r"uses torch.lgamma.*\n.*torch.lgamma\(s\)"):
        foveal.attention(Q, K, V, score_mod=lambda s, b, h, q, k: torch.lgamma(s))
    with pytest.raises(TypeError, match=r"whole array.*\n.*table \+ s"):
        foveal.attention(Q, K, V, score_mod=lambda s, b, h, q, k: table + s)


def test_a_functions_own_error_is_left_as_it_is():
    with pytest.raises(ZeroDivisionError):
        foveal.attention(Q, K, V, score_mod=lambda s, b, h, q, k: s + 1 / 0)
    with pytest.raises(TypeError, match=r"called mask_mod\(batch, head, query, key\)"):
        foveal.attention(Q, K, V, mask_mod=branches)


def test_bad_calls_are_refused():
    short, empty, out = BIAS[:39], BIAS[:0], np.empty_like(Q)
    many, small = [BIAS + i for i in range(9)], BIAS.astype(np.uint8)
    for options, message in [
        ({"score_mod": 3}, "score_mod is of type int; expected a function"),
        ({"mask_mod": lambda b, h, q, k: q - k}, "mask_mod gives an integer; expected a boolean"),
        ({"mask_mod": lambda b, h, q, k: short[k] > 0}, r"shape \[39\] by key, which runs to 39"),
        ({"mask_mod": lambda b, h, q, k: empty[q - k] > 0}, "expected one with elements"),
        ({"mask_mod": lambda b, h, q, k: small[k] > 0}, "an array of mask_mod has dtype uint8"),
        ({"score_mod": lambda s, b, h, q, k: sum(x[k] for x in many)}, "9 arrays; the limit is 8"),
        ({"score_mod": lambda s, b, h, q, k: out[b, q, h, 0], "out": out}, "out overlaps an array"),
        ({"score_mod": _holder, "key_indices": np.zeros((2, 40, 1), np.int32)}, "cannot go with"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            foveal.attention(Q, K, V, **options)


def test_a_plan_takes_new_arrays_and_no_other_expression():
    def biased(bias, factor=1):
        return lambda s, b, h, q, k: s + factor * bias[k]

    plan = foveal.plan_attention(Q, K, V, score_mod=biased(BIAS))
    expected = foveal.attention(Q, K, V, score_mod=biased(-BIAS))
    reference.assert_same_bits(plan(Q, K, V, score_mod=biased(-BIAS)), expected)
    assert plan.report.candidates
    for other in ({"score_mod": biased(BIAS, 2)}, {}):
        with pytest.raises(ValueError, match="differs from the planned one"):
            plan(Q, K, V, **other)


def test_a_kernel_that_lacks_functions_refuses_them():
    with pytest.raises(ValueError, match="do not take score_mod or mask_mod"):
        foveal.explain_attention(Q, K, V, device="gfx942", score_mod=_holder)


def test_numpy_alone_is_enough():
    code = """if True:
        import sys, numpy as np, foveal
        x, bias = np.ones((1, 4, 1, 4), np.float32), np.arange(4.0)
        foveal.attention(x, x, x, score_mod=lambda s, b, h, q, k: np.tanh(s) + bias[k])
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_under_jax_jit_a_captured_array_is_an_operand():
    jax = pytest.importorskip("jax")

    @jax.jit
    def attend(q, bias):
        return foveal.attention(q, K, V, score_mod=lambda s, b, h, q, k: s + bias[k])

    for bias in (BIAS, -BIAS):
        expected = foveal.attention(Q, K, V, score_mod=Holder(bias))
        reference.assert_same_bits(np.asarray(attend(Q, bias)), expected)

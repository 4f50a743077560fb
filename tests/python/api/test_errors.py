"""A bad argument gets an error that names it and what was expected, and nothing is written."""

import numpy as np
import pytest

import foveal
from foveal import ArraySpec
from support.arrays import F16, F32, FP8, INT8


def zeros(*shape, dtype=F32):
    return np.zeros(shape, dtype)


def ints(*values):
    return np.array(values, np.int32)


PACKED = {"q": zeros(6, 4, 8), "out": None, "cu_seqlens_q": ints(0, 3, 6)}
PACKED_KEYS = {"k": zeros(9, 2, 8), "v": zeros(9, 2, 8), "cu_seqlens_k": ints(0, 4, 9)}
QUANTISED = {"k": zeros(2, 5, 2, 8, dtype=INT8), "v": zeros(2, 5, 2, 8, dtype=INT8)}
TABLE = ints([0, 1], [1, 0])

BAD_ATTENTION = [
    (TypeError, "q is required", {"q": None}),
    (TypeError, "k is [1.0]; expected an array", {"k": [1.0]}),
    (TypeError, "q has dtype float64; expected float16 or", {"q": zeros(2, 3, 4, 8, dtype=float)}),
    (TypeError, "q has dtype complex64", {"q": zeros(2, 3, 4, 8, dtype=np.complex64)}),
    (TypeError, "q cannot be used", {"q": zeros(2, 3, 4, 8, dtype=">f4")}),
    (TypeError, "k has dtype float16; expected float32", {"k": zeros(2, 5, 2, 8, dtype=F16)}),
    (TypeError, "v has dtype int8; expected float32", {"v": QUANTISED["v"]}),
    (TypeError, "expected float8_e4m3fn", {"q": zeros(2, 3, 4, 8, dtype=FP8)}),
    (ValueError, "q has shape [3, 4, 8]; expected [batch, seq, heads, dim]", {"q": zeros(3, 4, 8)}),
    (ValueError, "q has 9 axes", {"q": zeros(*[1] * 9)}),
    (ValueError, "k has 3 heads; expected a divisor of q's 4", {"k": zeros(2, 5, 3, 8)}),
    (ValueError, "k has head size 7; expected q's, 8", {"k": zeros(2, 5, 2, 7)}),
    (ValueError, "v has shape [2, 4, 2, 8]; expected", {"v": zeros(2, 4, 2, 8)}),
    (ValueError, "k has batch size 1", {"k": zeros(1, 5, 2, 8), "v": zeros(1, 5, 2, 8)}),
    (ValueError, "q has head size 0", {"q": zeros(2, 3, 4, 0), "k": zeros(2, 5, 2, 0)}),
    (ValueError, "out has shape [2, 3, 4, 9]", {"out": zeros(2, 3, 4, 9)}),
    (TypeError, "out has dtype float16", {"out": zeros(2, 3, 4, 8, dtype=F16)}),
    (TypeError, "expected out_dtype, float16", {"out_dtype": "float16"}),
    (TypeError, "out_dtype is 'wide'", {"out_dtype": "wide"}),
    (ValueError, "out is read-only", {"out": np.broadcast_to(zeros(8), (2, 3, 4, 8))}),
    (ValueError, "lse has shape [2, 3, 4]; expected [batch, heads", {"lse": zeros(2, 3, 4)}),
    (ValueError, "layout is 'sbhd'; expected 'bshd' or 'bhsd'", {"layout": "sbhd"}),
    (ValueError, "causal is 'yes'", {"causal": "yes"}),
    (TypeError, "causal is 2; expected True or False", {"causal": 2}),
    (ValueError, "scale is nan", {"scale": np.nan}),
    (ValueError, "scale is 1e+39", {"scale": 1e39}),
    (TypeError, "scale is 'big'; expected a number", {"scale": "big"}),
    (ValueError, "softcap is 0; expected a positive", {"softcap": 0}),
    (ValueError, "softcap is -1; expected a positive", {"softcap": -1}),
    (ValueError, "window's left side is -1", {"window": (-1, 0)}),
    (ValueError, "window's right side is -1", {"window": (None, -1), "causal": True}),
    (TypeError, "window is 4; expected (left, right)", {"window": 4}),
    (TypeError, "window is 1.5; expected an integer", {"window": (1.5, 0)}),
    (ValueError, "q_offset is 1099511627776", {"q_offset": 2**40}),
    (ValueError, "fits 64 bits", {"q_offset": 2**70}),
    (ValueError, "q_offset has shape [3]; expected [batch] = [2]", {"q_offset": ints(0, 0, 0)}),
    (TypeError, "mask has dtype int32", {"mask": ints(1)}),
    (ValueError, "mask has shape [3, 4]; expected one that broadcasts", {"mask": zeros(3, 4)}),
    (ValueError, "alibi has shape [2]", {"alibi": zeros(2)}),
    (ValueError, "sinks has shape [3]", {"sinks": zeros(3)}),
    (TypeError, "kv_lens has dtype float32; expected int32 or int64", {"kv_lens": zeros(2)}),
    (ValueError, "kv_lens[1] is 6; expected 0 to 5", {"kv_lens": ints(5, 6)}),
    (ValueError, "kv_lens[0] is -1", {"kv_lens": ints(-1, 0)}),
    (
        ValueError,
        "kv_lens[0] is 3; expected 0 to 2",
        {"kv_lens": ints(3, 3), "kv_starts": ints(3, 0)},
    ),
    (ValueError, "kv_starts[1] is 6", {"kv_starts": ints(0, 6)}),
    (ValueError, "max_seqlen_k is 4; expected at least 5", {"max_seqlen_k": 4}),
    (ValueError, "sequence 1 has length 5", {"max_seqlen_k": 4, "kv_lens": ints(4, 5)}),
    (ValueError, "page_table has shape [2]", {"page_table": ints(0, 1)}),
    (ValueError, "page_table[0, 1] is 2; expected 0 to 1", {"page_table": 2 * TABLE}),
    (ValueError, "beam_table has 6 columns", {"beam_table": zeros(2, 6, dtype=np.int32)}),
    (
        ValueError,
        "beam_table cannot go with page_table",
        {"beam_table": TABLE, "page_table": TABLE},
    ),
    (ValueError, "expected [tokens, heads, dim]", {"cu_seqlens_q": ints(0, 3, 6)}),
    (ValueError, "cu_seqlens_q[2] is 7; expected 3 to 6", PACKED | {"cu_seqlens_q": ints(0, 3, 7)}),
    (ValueError, "cu_seqlens_q[2] is 2; expected 3 to 6", PACKED | {"cu_seqlens_q": ints(0, 3, 2)}),
    (ValueError, "cu_seqlens_q is empty", PACKED | {"cu_seqlens_q": ints()}),
    (ValueError, "max_seqlen_q is 2, but sequence 0", PACKED | {"max_seqlen_q": 2}),
    (ValueError, "mask cannot go with cu_seqlens_q", PACKED | {"mask": zeros(1)}),
    (ValueError, "always [tokens, heads, dim]", PACKED | PACKED_KEYS | {"layout": "bhsd"}),
    (ValueError, "give the lengths as kv_lens", PACKED_KEYS | {"page_table": TABLE}),
    (ValueError, "k_scale is for float8 or int8", {"k_scale": 0.5}),
    (ValueError, "v_scale has shape [5]", QUANTISED | {"v_scale": zeros(5)}),
    (ValueError, "schedule is 'fast'", {"schedule": "fast"}),
    (ValueError, "splits", {"splits": 2}),
    (ValueError, "splits", {"schedule": "split_k", "splits": 0}),
    (ValueError, "tile", {"tile": (0, 64)}),
    (ValueError, "backend is 'hopper'", {"backend": "hopper"}),
    (ValueError, "batch_invariant cannot", {"batch_invariant": True, "schedule": "stream_k"}),
    (ValueError, "workspace has 0 bytes; expected at least", {"workspace": zeros(0)}),
    (ValueError, "workspace must be contiguous", {"workspace": zeros(1 << 20)[::2]}),
    (TypeError, "unexpected argument 'dropout_p'", {"dropout_p": 0.1}),
]

BAD_MATMUL = [
    (TypeError, "a has dtype int32", {"a": zeros(2, 3, 4, dtype=np.int32)}),
    (TypeError, "b has dtype float16; expected float32", {"b": zeros(4, 5, dtype=F16)}),
    (ValueError, "a has no axes", {"a": zeros()}),
    (ValueError, "b has shape [5, 4]; expected 4 rows", {"b": zeros(5, 4)}),
    (ValueError, "b has shape [3, 4, 5]; expected one that broadcasts", {"b": zeros(3, 4, 5)}),
    (ValueError, "out has shape [3, 5]", {"out": zeros(3, 5)}),
    (ValueError, "c has shape [2, 5]", {"c": zeros(2, 5), "beta": 1}),
    (ValueError, "beta is 1, so c is required", {"beta": 1}),
    (ValueError, "bias has shape [3]", {"bias": zeros(3)}),
    (ValueError, "alpha is inf", {"alpha": np.inf}),
    (TypeError, "deterministic is 'no'", {"deterministic": "no"}),
]


def check_refusal(operation, arguments, error, text):
    with pytest.raises(error) as caught:
        operation(**arguments)
    assert str(caught.value).startswith(f"{operation.__name__}: ")
    assert text in str(caught.value)


def texts(cases):
    return [text for _, text, _ in cases]


@pytest.mark.parametrize(("error", "text", "changes"), BAD_ATTENTION, ids=texts(BAD_ATTENTION))
def test_attention(error, text, changes):
    out = zeros(2, 3, 4, 8) + 7
    good = {"q": zeros(2, 3, 4, 8), "k": zeros(2, 5, 2, 8), "v": zeros(2, 5, 2, 8), "out": out}
    check_refusal(foveal.attention, good | changes, error, text)
    assert (out == 7).all()


@pytest.mark.parametrize(("error", "text", "changes"), BAD_MATMUL, ids=texts(BAD_MATMUL))
def test_matmul(error, text, changes):
    out = zeros(2, 3, 5) + 7
    good = {"a": zeros(2, 3, 4), "b": zeros(4, 5), "out": out}
    check_refusal(foveal.matmul, good | changes, error, text)
    assert (out == 7).all()


def test_positional_arguments():
    q = zeros(1, 1, 1, 8)
    with pytest.raises(TypeError, match="takes 3 positional"):
        foveal.attention(q, q, q, "bshd")
    with pytest.raises(TypeError, match="k is given twice"):
        foveal.attention(q, q, q, k=q)


def test_results_may_overlap_nothing():
    buffer = zeros(1, 4, 2, 1 << 14)
    q, neighbour = buffer[..., :8], buffer[..., 8:16]
    inputs = {"q": q, "k": q, "v": q}
    foveal.attention(**inputs, out=neighbour)
    for text, outputs in [
        ("out overlaps q", {"out": q}),
        ("out overlaps q", {"out": buffer[..., 7:15]}),
        ("out overlaps lse", {"out": neighbour, "lse": neighbour[..., 0].mT}),
        ("workspace overlaps q", {"workspace": buffer}),
        ("out overlaps itself", {"out": np.ndarray(q.shape, F32, zeros(64), 0, (0, 32, 32, 4))}),
    ]:
        check_refusal(foveal.attention, inputs | outputs, ValueError, text)

    a, c = zeros(4, 4), zeros(4, 4)
    check_refusal(foveal.matmul, {"a": a, "b": a, "out": a}, ValueError, "out overlaps a")
    arguments = {"a": a, "b": a, "out": c, "c": c.T, "beta": 1}
    check_refusal(foveal.matmul, arguments, ValueError, "out overlaps c")


@pytest.mark.parametrize(
    ("q", "k", "v_dim", "text"),
    [
        ((1, 1, 1, 577), (1, 1, 1, 577), 8, "q's head size is 577; expected 0 to 576"),
        ((1, 1, 1, 8), (1, 1, 1, 8), 513, "v's head size is 513; expected 0 to 512"),
        ((1, 1, 1, 8), (1, 2**28 + 1, 1, 8), 8, "k's length is 268435457"),
        ((1, 2**40, 1, 8), (1, 1, 1, 8), 8, "q's length is"),
        ((2**12, 2**12, 2**12, 8), (2**12, 1, 1, 8), 8, "rows (batch x heads x length)"),
        ((2**20, 2**20, 2**17, 8), (1, 1, 1, 8), 8, "q is too large"),
    ],
)
def test_limits_are_refused_before_anything_is_allocated(q, k, v_dim, text):
    shapes = {"q": q, "k": k, "v": (*k[:3], v_dim)}
    arrays = {name: np.broadcast_to(F16(0), shape) for name, shape in shapes.items()}
    check_refusal(foveal.attention, arrays, ValueError, text)


def test_a_product_too_large_is_refused_before_it_is_allocated():
    a, b = np.broadcast_to(F16(0), (2**25, 1)), np.broadcast_to(F16(0), (1, 2**25))
    check_refusal(foveal.matmul, {"a": a, "b": b}, ValueError, "the limit is")


def test_a_result_that_does_not_fit_is_a_memory_error():
    q = np.broadcast_to(F32(0), (1, 2**28, 4, 512))
    with pytest.raises(MemoryError):
        foveal.attention(q, q[:, :1], q[:, :1])


@pytest.mark.parametrize("device", ["cpu", *foveal.device_model_names()])
@pytest.mark.parametrize(
    ("batch", "q_len", "heads", "kv_len"),
    [(1, 2**28, 4, 2**28), (2**28, 1, 4, 1), (1, 1, 2**30, 16), (1, 1, 1, 2**28)],
)
def test_the_largest_calls_can_be_planned(device, batch, q_len, heads, kv_len):
    q, kv = ArraySpec((batch, q_len, heads, 64)), ArraySpec((batch, kv_len, 1, 64))
    report = foveal.explain_attention(q, kv, kv, causal=True, device=device)
    assert all(one.tiles > 0 and one.predicted_us > 0 for one in report.candidates)

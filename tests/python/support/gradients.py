"""Attention's gradients in float64, and the check that holds a back end to them."""

import re

import numpy as np

import foveal
from support import reference
from support.arrays import BF16, F32, FP8, describe, normal, stored
from support.backends import placed_functions, unwritten
from support.checks import meaning_of
from support.memory import Mirror


def _by_token(array, layout):
    """A view as [batch, seq, heads, dim]."""
    if array.ndim == 3:
        return array[None]
    return array if layout == "bshd" else array.transpose(0, 2, 1, 3)


def _add_broadcast(total, batch, part, columns=slice(None)):
    """Adds one sequence's `part` to the gradient of an array that was broadcast."""
    total = total.reshape((1,) * (part.ndim + 1 - total.ndim) + total.shape)
    own = total[batch if len(total) > 1 else 0]
    summed = tuple(axis for axis, size in enumerate(own.shape) if size == 1)
    own[..., slice(None) if own.shape[-1] == 1 else columns] += part.sum(summed, keepdims=True)


def expected_gradients(grad_out, q, k, v, *, grad_lse=None, **options):
    """By name: each gradient, and the size of the terms in it that come from grad_out . out."""
    layout = options.get("layout", "bshd")
    mask = getattr(options.get("mask"), "mask", options.get("mask"))
    arrays = {"q": q, "k": k, "v": v, "mask": mask, "sinks": options.get("sinks")}
    totals = {n: np.zeros(x.shape) for n, x in arrays.items() if x is not None and x.dtype != bool}
    grad_q, grad_k, grad_v = (_by_token(totals[name], layout) for name in "qkv")
    grad_out = _by_token(grad_out.astype(np.float64), layout)

    squares = dict.fromkeys(totals, 0.0)

    def observe(s):
        own = grad_out[s.queries].transpose(1, 0, 2)
        pulls = own @ s.v.transpose(0, 2, 1) * s.kept
        baseline = (s.weights * pulls).sum(-1, keepdims=True)
        if grad_lse is not None:
            by_head = grad_lse.reshape(-1, *grad_lse.shape[-2:])
            baseline -= by_head[s.queries[0], :, s.queries[1], None]
        scores = s.weights * (pulls - baseline) * s.mod_slopes
        products = scores * s.slopes
        grad_q[s.queries] = (products @ s.k).transpose(1, 0, 2)
        for total, left, right in ((grad_k, products, s.q), (grad_v, s.weights * s.kept, own)):
            by_head = (left.transpose(0, 2, 1) @ right).transpose(1, 0, 2)
            groups = (len(by_head), total.shape[2], len(s.q) // total.shape[2], total.shape[3])
            np.add.at(total, s.keys, by_head.reshape(groups).sum(2))
        means = s.weights * baseline * s.mod_slopes
        squares["q"] += np.sum((means * s.slopes @ s.k) ** 2)
        squares["k"] += np.sum(np.swapaxes(means * s.slopes, 1, 2) ** 2 @ s.q**2)
        if "mask" in totals:
            squares["mask"] += np.sum((baseline if mask.shape[-1:] in ((), (1,)) else means) ** 2)
            _add_broadcast(totals["mask"], s.batch, scores, s.columns)
        if "sinks" in totals:
            weight = 1 - s.weights.sum(-1, keepdims=True)
            squares["sinks"] += np.sum((weight * baseline) ** 2)
            _add_broadcast(totals["sinks"], s.batch, -(weight * baseline).sum((1, 2)))

    reference.attention(q, k, v, **options, observe=observe)
    return {name: (total, squares[name] ** 0.5) for name, total in totals.items()}


def assert_gradients_close(actual, expected, dtype, context=""):
    """Within twice the result's bound, as docs/training.md measures it."""
    assert actual.keys() == expected.keys(), context
    bound = 2 * reference.TOLERANCE[np.dtype(BF16 if dtype == FP8 else dtype).name]
    for name, (wanted, cancelled) in expected.items():
        assert actual[name].shape == wanted.shape, context
        error = np.linalg.norm(actual[name].astype(np.float64) - wanted)
        size = max(np.linalg.norm(wanted), cancelled)
        assert error <= bound * size, f"{name}: error {error:.3g} of {size:.3g}\n{context}"


def backward(backend, grad_out, q, k, v, out, lse, *, storage="contiguous", **options):
    """The gradients and the workspace start as NaN, and the call may change no other byte."""
    mask = getattr(options.get("mask"), "mask", options.get("mask"))
    arrays = {"q": q, "k": k, "v": v, "mask": mask, "sinks": options.get("sinks")}
    rng = np.random.default_rng(0)
    results = {
        name: stored(rng, unwritten(x.shape, x.dtype if x.itemsize > 1 else F32), storage)
        for name, x in arrays.items()
        if x is not None and x.dtype != bool
    }
    mirror = Mirror(backend.memory)
    named = options | {f"grad_{name}": x for name, x in results.items()}
    named.setdefault("backend", backend.name)

    named |= placed_functions(options, mirror)

    def call(workspace):
        foveal.attention_backward(
            *map(mirror.put, (grad_out, q, k, v, out, lse)),
            **{name: mirror.put(x) for name, x in (named | {"workspace": workspace}).items()},
        )
        mirror.fetch(workspace, *results.values())

    try:
        call(unwritten(1, np.uint8))
    except ValueError as error:
        mirror.fetch()
        if not (needed := re.search(r"workspace has 1 bytes; expected at least (\d+)", str(error))):
            raise
        call(unwritten(int(needed[1]), np.uint8))
    return results


def check_gradients(backend, q, k, v, *, out=None, with_lse=False, storage="contiguous", **options):
    """Under both ways to cut the work, which must give the same bits. Returns the gradients."""
    out, lse = backend.attention(q, k, v, out=out, **options)
    rng = np.random.default_rng(1)
    grad_out = stored(rng, normal(rng, out.shape, out.dtype), storage)
    if with_lse:
        options["grad_lse"] = stored(rng, normal(rng, lse.shape), storage)
    whole, split = (
        backward(backend, grad_out, q, k, v, out, lse, storage=storage, **options, schedule=one)
        for one in ("data_parallel", "split_k")
    )
    expected = expected_gradients(grad_out, q, k, v, **meaning_of(options))
    assert_gradients_close(whole, expected, q.dtype, describe({"q": q, "k": k, "v": v} | options))
    for name, gradient in whole.items():
        reference.assert_same_bits(split[name], gradient)
    return whole

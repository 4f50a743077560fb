"""Run attention on the best device present, check it against float64 and print its speed."""

import argparse
import math
import statistics
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import foveal
from foveal._cli._devices import add_device_argument, pick_device, to_device, to_host, wait_for
from foveal._dtypes import DTYPES
from foveal.bench._shapes import TOLERANCES, AttentionShape

_CHECKED_ROWS = 16
_ROUNDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_argument(parser)


def _shapes(device: str) -> list[AttentionShape]:
    """One layer of Llama 3 8B, at lengths that take a moment."""
    dtype, prompt, batch = ("f32", 1024, 1) if device == "cpu" else ("bf16", 8192, 8)
    layer: dict[str, Any] = {"heads": 32, "kv_heads": 8, "head_dim": 128, "dtype": dtype}
    return [
        AttentionShape(name="prefill", q_len=prompt, causal=True, **layer),
        AttentionShape(name="decode", batch=batch, q_len=1, kv_len=8192, causal=True, **layer),
    ]


def _error(shape: AttentionShape, inputs: list[NDArray[Any]], out: NDArray[Any]) -> float:
    """The worst of some rows of the last head of the last sequence."""
    q, k, v, found = (array[-1, :, -1].astype(np.float64) for array in (*inputs, out))
    rows = np.unique(np.linspace(0, shape.q_len - 1, _CHECKED_ROWS, dtype=int))
    scores = q[rows] @ k.T / math.sqrt(shape.head_dim)
    scores[np.arange(shape.kv_len) > rows[:, None] + shape.kv_len - shape.q_len] = -np.inf
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    expected = weights @ v / weights.sum(-1, keepdims=True)
    errors = np.linalg.norm(found[rows] - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    return float(errors.max())


def _seconds(plan: foveal.AttentionPlan, arrays: list[Any], device: str) -> float:
    calls = 1 if device == "cpu" else 20
    rounds = []
    for _ in range(_ROUNDS):
        begin = time.perf_counter()
        for _ in range(calls):
            plan(*arrays)
        wait_for(device)
        rounds.append((time.perf_counter() - begin) / calls)
    return statistics.median(rounds)


def _show(shape: AttentionShape, device: str) -> bool:
    rng = np.random.default_rng(0)
    keys = (shape.batch, shape.kv_len, shape.kv_heads, shape.head_dim)
    sizes = ((shape.batch, shape.q_len, shape.heads, shape.head_dim), keys, keys)
    inputs = [rng.standard_normal(s, np.float32).astype(DTYPES[shape.dtype]) for s in sizes]
    arrays = [to_device(array, device) for array in inputs]
    plan = foveal.plan_attention(*arrays, causal=True)
    error, tolerance = _error(shape, inputs, to_host(plan(*arrays))), TOLERANCES[shape.dtype]
    seconds = _seconds(plan, arrays, device)

    chosen = plan.report.candidates[plan.report.chosen]
    right = error <= tolerance
    print(
        f"\n{shape.name}: {shape.dtype}, batch {shape.batch}, {shape.q_len} x {shape.kv_len} "
        f"tokens, {shape.heads}/{shape.kv_heads} heads of {shape.head_dim}, causal\n"
        f"  plan   {chosen.kernel}, tiles of {chosen.tile[0]}x{chosen.tile[1]}, {chosen.schedule}\n"
        f"  error  {error:.1e} against float64 (at most {tolerance:.0e}): "
        f"{'ok' if right else 'WRONG'}\n"
        f"  speed  {seconds * 1e3:.3g} ms, {shape.flops / seconds / 1e12:.3g} TFLOP/s, "
        f"{shape.bytes / seconds / 1e9:.4g} GB/s"
    )
    return right


def run(args: argparse.Namespace) -> int:
    device = pick_device(args.device)
    print(f"foveal {foveal.__version__} on {foveal.device_model(device).name}")
    verdicts = [_show(shape, device) for shape in _shapes(device)]
    return 0 if all(verdicts) else 1

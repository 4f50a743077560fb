"""The score and mask functions that a FunctionShape names, for NumPy's arrays or torch's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from foveal.bench._shapes import FunctionShape


def slopes_of(shape: FunctionShape) -> Any:
    return np.exp2(-8 * np.arange(1, shape.heads + 1, dtype=np.float32) / shape.heads)


def functions_of(
    shape: FunctionShape, xp: Any = np, to: Callable[[Any], Any] = np.asarray
) -> dict[str, Any]:
    """score_mod and mask_mod. `xp` is NumPy or torch, and `to` makes one of its arrays."""
    window, width, cap, prefix = shape.window, shape.grid_width, shape.softcap, shape.prefix_len

    def causal(b: Any, h: Any, q: Any, k: Any) -> Any:
        return q >= k

    if shape.function == "document":
        owners = to(np.repeat(np.arange(shape.documents, dtype=np.int32), np.diff(shape.cuts)))
        return {"mask_mod": lambda b, h, q, k: (owners[q] == owners[k]) & (q >= k)}
    if shape.function == "prefix_lm":
        return {"mask_mod": lambda b, h, q, k: (k < prefix) | (q >= k)}
    if shape.function == "neighbourhood":
        height, reach = shape.seq_len // width, window // 2

        def near(query: Any, key: Any, size: int) -> Any:
            return abs(xp.clip(query, reach, size - 1 - reach) - key) <= reach

        return {
            "mask_mod": lambda b, h, q, k: (
                near(q // width, k // width, height) & near(q % width, k % width, width)
            )
        }
    if shape.function == "relative_bias":
        size = (shape.heads, 2 * window + 1)
        table = to(np.random.default_rng(0).standard_normal(size, np.float32))
        return {
            "score_mod": lambda s, b, h, q, k: (
                s + table[h, xp.clip(k - q, -window, window) + window]
            )
        }
    if shape.function == "sliding_softcap":
        return {
            "score_mod": lambda s, b, h, q, k: cap * xp.tanh(s / cap),
            "mask_mod": lambda b, h, q, k: (q >= k) & (q - k < window),
        }
    if shape.function == "alibi":
        slopes = to(slopes_of(shape))
        return {"score_mod": lambda s, b, h, q, k: s + slopes[h] * (k - q), "mask_mod": causal}
    return {"mask_mod": causal}

"""A KVCache on the mock driver's first GPU, with 3 tokens in the first of its two sequences."""

from types import SimpleNamespace

from mock_calls import array

import foveal
from support.memory import RawArray

ROPE = foveal.Rope.standard(64)

RawArray.__setitem__ = lambda *_: None  # The pools are cleared, and the mock has no memory.
like = array(1)
like.device = None
like.__array_namespace__ = lambda: SimpleNamespace(
    empty=lambda shape, dtype, device: array(*shape, dtype=dtype),
    **{name: name for name in ("float16", "int32", "int64")},
)
sizes = {"sequences": 2, "pages": 4, "page_size": 4, "layers": 1, "kv_heads": 1, "head_dim": 64}
cache = foveal._core.KVCache(
    like, None, sizes | {"v_dim": None, "max_length": None, "latent": False}
)
cache.extend([3, 0], None, None)


def books():
    return cache.free_pages(), [(cache.length(s), cache.next_position(s)) for s in (0, 1)]

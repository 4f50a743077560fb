"""The built-in lists of shapes."""

import functools
import math
import random
from importlib import resources

from foveal.bench._shape_files import read_shapes
from foveal.bench._shapes import AttentionShape, MatmulShape, Shape

CPU_SUITES = ("cpu-prefill", "cpu-decode", "cpu-backward")
RANDOM_SUITES = ("random", "random-matmul")
HOST = "host"  # It has no shapes: it times the host.
LONG_PREFILL = "long-prefill"

_FILES = (
    "attention",
    "serve",
    "latent",
    "caches",
    "matmul",
    "rope",
    "layer",
    "dtypes",
    "masks",
    "backward",
    "cpu-matmul",
    "weight",
    "functions",
)
_LONG_PREFILL_TOKENS = 4096
_RANDOM_ATTENTION_SHAPES = 30
_RANDOM_MATMUL_SHAPES = 10
# Bounds that keep a random shape near a millisecond on an H100.
_MOST_FLOPS = 6e11
_MOST_BYTES = 1.2e9

# Heads, KV heads and head size, as in published models and their tensor-parallel shards.
_DECODERS = (
    (32, 8, 128),
    (32, 32, 128),
    (28, 4, 128),
    (40, 8, 128),
    (16, 2, 128),
    (8, 1, 128),
    (32, 8, 64),
    (64, 8, 64),
    (32, 32, 96),
    (16, 8, 256),
)
_ENCODERS = ((12, 64), (16, 64), (20, 64), (16, 72), (16, 80), (8, 40), (24, 128))
_LAYER_WIDTHS = (768, 1024, 1280, 2048, 3072, 3584, 4096, 5120, 6144, 8192, 11008, 14336)


@functools.cache
def _listed() -> tuple[Shape, ...]:
    folder = resources.files("foveal.bench") / "data"
    files = [f"{name}.csv" for name in _FILES]
    return tuple(s for file in files for s in read_shapes((folder / file).read_bytes(), file))


def _log_uniform(rng: random.Random, low: int, high: int) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _random_attention(rng: random.Random) -> Shape:
    """Only what cuDNN runs without a dense mask: no window, and causal only if square."""
    kind = rng.choices(("prefill", "decode", "encoder", "cross"), weights=(4, 2, 3, 1))[0]
    if kind in ("prefill", "decode"):
        heads, kv_heads, head_dim = rng.choice(_DECODERS)
    else:
        heads, head_dim = rng.choice(_ENCODERS)
        kv_heads = heads
    batch = _log_uniform(rng, 1, {"prefill": 8, "decode": 128, "encoder": 64, "cross": 8}[kind])
    q_len = kv_len = _log_uniform(rng, 128, 16384 if kind == "prefill" else 4096)
    if kind == "decode":
        q_len, kv_len = 1, _log_uniform(rng, 512, 32768)
    elif kind == "cross":
        kv_len = _log_uniform(rng, 64, 1500)
    return AttentionShape(
        suite="random",
        batch=batch,
        heads=heads,
        kv_heads=kv_heads,
        q_len=q_len,
        kv_len=kv_len,
        head_dim=head_dim,
        causal=kind == "prefill",
    )


def _random_matmul(rng: random.Random) -> Shape:
    n, k = rng.choices(_LAYER_WIDTHS, k=2)
    return MatmulShape(suite="random-matmul", m=_log_uniform(rng, 1, 8192), n=n, k=k)


def drawn(operation: str, count: int, seed: int) -> list[Shape]:
    make = {"attention": _random_attention, "matmul": _random_matmul}[operation]
    rng = random.Random(seed)
    shapes: list[Shape] = []
    while len(shapes) < count:
        shape = make(rng)
        if shape.flops <= _MOST_FLOPS and shape.bytes <= _MOST_BYTES:
            shapes.append(shape)
    return shapes


def suite_names() -> list[str]:
    return [*dict.fromkeys(shape.suite for shape in _listed()), *RANDOM_SUITES, HOST]


def suite(name: str, seed: int = 0) -> list[Shape]:
    """`cpu` is all the CPU suites, `long-prefill` a part of `full`, and `SUITE/NAME` one shape."""
    if name == HOST:
        return []
    group = name.partition("/")[0]
    if group == "random":
        members = drawn("attention", _RANDOM_ATTENTION_SHAPES, seed)
    elif group == "random-matmul":
        members = drawn("matmul", _RANDOM_MATMUL_SHAPES, seed)
    elif group == LONG_PREFILL:
        full = (s for s in suite("full") if isinstance(s, AttentionShape))
        members = [s for s in full if s.q_len >= _LONG_PREFILL_TOKENS]
    else:
        members = [s for s in _listed() if s.suite in (CPU_SUITES if group == "cpu" else (group,))]
    shapes = [shape for shape in members if name in (group, shape.label)]
    if not shapes:
        known = [shape.label for shape in members] or [*suite_names(), LONG_PREFILL]
        raise ValueError(f"suite is {name!r}; expected one of {', '.join(known)}")
    return shapes

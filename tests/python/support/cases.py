"""Seeded attention calls. A variant fixes what a GPU kernel is compiled for, and draws the rest."""

from dataclasses import dataclass

import numpy as np

from support.arrays import DTYPES, F32, FP8, INT8, STORAGES, normal, pick, stored
from support.backends import unwritten

CACHES = ("dense", "lens", "leftpad", "paged", "beam", "varlen", "varlenpaged")
FEATURES = (
    "causal",
    "window",
    "offset",
    "softcap",
    "alibi",
    "sinks",
    "boolmask",
    "addmask",
    "wide",
)
_HEAD_SIZES = [(d, d) for d in (64, 128, 256, 32, 80, 128, 96, 64, 40, 72, 1, 7, 100, 160, 255)]
_HEAD_SIZES += [(192, 128), (64, 128), (24, 10)]
_BAD_ENTRIES = (-1, -(2**31), 2**31 - 1)


@dataclass(frozen=True)
class Variant:
    seed: int
    phase: str  # "prefill" or "decode"
    dtype: str
    kv_dtype: str
    head_dim: int
    v_dim: int
    cache: str
    storage: str
    features: tuple[str, ...]

    def __str__(self):
        quantised = [f"kv{self.kv_dtype}"] * (self.kv_dtype != self.dtype)
        sizes = f"d{self.head_dim}" + f"v{self.v_dim}" * (self.v_dim != self.head_dim)
        words = [self.phase, f"{self.seed:03}", self.dtype, *quantised, sizes, self.cache]
        return "-".join([*words, self.storage, *self.features])


def variants(seeds):
    """Each property cycles with its own period, so that a short run of seeds meets every value."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        dtype = ("bf16", "f16", "bf16", "f32", "f16", "bf16", "f16", "f32", "bf16", "f16", "fp8")[
            seed % 11
        ]
        kv_dtype = {3: "fp8", 6: "int8", 10: "fp8", 12: "int8"}.get(seed % 13, dtype)
        cache = CACHES[seed % len(CACHES)] if rng.random() < 0.8 else "dense"
        storage = pick(rng, (*STORAGES, "fused", "broadcast") if seed % 3 == 2 else ("contiguous",))
        features = {name for name in FEATURES if rng.random() < (0.5 if name == "causal" else 0.2)}
        if cache.startswith("varlen"):
            features -= {"boolmask", "addmask"}
        if "addmask" in features:
            features -= {"boolmask"}
        yield Variant(
            seed,
            "decode" if seed % 5 in (1, 3) else "prefill",
            dtype,
            "fp8" if dtype == "fp8" else kv_dtype,
            *_HEAD_SIZES[seed % len(_HEAD_SIZES)],
            cache,
            storage,
            tuple(name for name in FEATURES if name in features),
        )


class _Draw:
    """Builds a call's arguments as [batch, seq, heads, dim], and lays them out last."""

    def __init__(self, variant, draw):
        self.variant = variant
        self.rng = rng = np.random.default_rng([variant.seed, draw])
        self.batch = pick(rng, (1, 2, 3, 5))
        self.kv_heads = pick(rng, (1, 2, 3))
        self.heads = self.kv_heads * pick(rng, (1, 1, 2, 3, 4, 8))
        if variant.phase == "decode":
            self.q_len = pick(rng, (1, 1, 1, 2, 3, 5, 16))
            self.kv_len = pick(rng, (1, 17, 64, 257, 600, 1111))
        else:
            self.q_len = pick(rng, (33, 64, 65, 128, 129, 200, 264))
            self.kv_len = pick(rng, (self.q_len, self.q_len, 5, 63, 128, 257, 520))
            self.batch = min(self.batch, max(24 // self.heads, 2))
        self.arguments = {}

    def indices(self, values):
        array = np.asarray(values).astype(pick(self.rng, (np.int32, np.int64)))
        return stored(self.rng, array, pick(self.rng, ("contiguous", "contiguous", "stepped")))

    def lengths(self, longest):
        lengths = self.rng.integers(0, longest + 1, self.batch)
        lengths[self.rng.integers(self.batch)] = pick(self.rng, (0, 1))
        lengths[self.rng.integers(self.batch)] = longest
        return lengths

    def pack(self, name, longest):
        """The shape of the packed array's leading axes."""
        starts = np.cumsum([0, *self.lengths(longest)])
        self.arguments[f"cu_seqlens_{name}"] = self.indices(starts)
        if self.rng.random() < 0.5:
            self.arguments[f"max_seqlen_{name}"] = longest + pick(self.rng, (0, 9))
        return (int(starts[-1]),)

    def cache(self):
        """Sets the index arrays, and returns which slots of k and v hold a valid key."""
        rng, cache, batch = self.rng, self.variant.cache, self.batch
        if cache == "varlen":
            return np.ones(self.pack("k", self.kv_len), bool)
        page_size = pick(rng, (1, 3, 4, 16, 16, 64, 256)) if "paged" in cache else 1
        self.kv_len += -self.kv_len % page_size
        starts, lengths = np.zeros(batch, int), np.full(batch, self.kv_len)
        if cache == "leftpad" or (cache in ("paged", "beam") and rng.random() < 0.2):
            lengths = self.lengths(self.kv_len)
            starts = self.kv_len - lengths
            self.arguments["kv_starts"] = self.indices(starts)
        if cache == "lens" or (cache != "dense" and rng.random() < 0.7):
            lengths = np.minimum(lengths, self.lengths(self.kv_len - pick(rng, (0, 1))))
            self.arguments["kv_lens"] = self.indices(lengths)
        keys = np.arange(self.kv_len)
        valid = (keys >= starts[:, None]) & (keys < (starts + lengths)[:, None])
        if "paged" in cache:
            paged = valid.reshape(batch, -1, page_size)
            pages = paged[..., 0].size + 2
            table = rng.permutation(pages)[2:].reshape(batch, -1)
            used = np.zeros((pages, page_size), bool)
            used[table] = paged
            table[~paged.any(-1)] = pick(rng, _BAD_ENTRIES)
            self.arguments["page_table"] = self.indices(table)
            return used
        if cache == "beam":
            table = rng.integers(0, batch + 1, valid.shape)
            used = np.zeros((batch + 1, self.kv_len), bool)
            used[table[valid], np.nonzero(valid)[1]] = True
            self.arguments["beam_table"] = self.indices(np.where(valid, table, -1))
            return used
        return valid

    def data(self, name, used, heads, dim, dtype):
        """Standard normal once scaled. Slots that are not used hold NaN, and so do their scales."""
        rng = self.rng
        values = normal(rng, (*used.shape, heads, dim))
        if dtype in (FP8, INT8):
            ones = (1,) * used.ndim
            shape = pick(rng, ((), (*ones, heads), (*used.shape, heads)))
            scale = np.asarray(rng.uniform(0.03, 0.06, shape), F32)
            values = np.clip(values / scale[..., None], -127, 127)
            if scale.shape[:-1] == used.shape and used.size > 1:
                scale[~used] = np.nan
            self.arguments[f"{name}_scale"] = scale
        array = (values.round() if dtype == INT8 else values).astype(dtype)
        array[~used] = unwritten((), dtype)
        self.arguments[name] = array

    def score_options(self):
        rng, features, add = self.rng, self.variant.features, self.arguments.update
        if rng.random() < 0.3:
            add(scale=pick(rng, (0.5, 1.2, -0.7, 0.0)) * self.variant.head_dim**-0.5)
        if "causal" in features:
            add(causal=pick(rng, (True, "bottom_right", "top_left")))
        if "window" in features:
            add(window=(pick(rng, (0, 3, 70, 150, None)), pick(rng, (0, 5, 130, None))))
        if "offset" in features:
            offsets = rng.integers(-self.q_len // 2, self.kv_len, self.batch)
            add(q_offset=pick(rng, (int(offsets[0]), self.indices(offsets))))
        if "softcap" in features:
            add(softcap=pick(rng, (1.0, 30.0)))
        per_head = pick(rng, ((self.heads,), (self.batch, self.heads)))
        if "alibi" in features:
            add(alibi=rng.uniform(0.002, 0.1, per_head).astype(F32))
        small = (F32, DTYPES[self.variant.dtype.replace("fp8", "bf16")])
        if "sinks" in features:
            add(sinks=(2 * normal(rng, self.heads)).astype(pick(rng, small)))
        if "boolmask" in features or "addmask" in features:
            shape = [pick(rng, (size, size, 1)) for size in (self.batch, self.heads, self.q_len)]
            shape = (*shape, self.kv_len)[pick(rng, (0, 0, 1, 2)) :]
            mask = rng.random(shape) < pick(rng, (0.8, 0.1))
            if "addmask" in features:
                dtype = small[self.variant.seed % 2]
                mask = np.where(mask, normal(rng, shape), -np.inf).astype(dtype)
            add(mask=stored(rng, mask, pick(rng, ("contiguous", *STORAGES))))

    def lay_out(self):
        rng, arguments, storage = self.rng, self.arguments, self.variant.storage
        if self.variant.cache != "varlen" and rng.random() < 0.4:
            arguments["layout"] = "bhsd"
            for name in "qkv":
                for key in (name, f"{name}_scale"):
                    if arguments[name].ndim == 4 and np.ndim(arguments.get(key)) > 0:
                        arguments[key] = arguments[key].swapaxes(1, 2).copy()
        k, v = arguments["k"], arguments["v"]
        if storage == "fused":
            both = np.concatenate([k, v], -1)
            arguments.update(k=both[..., : k.shape[-1]], v=both[..., k.shape[-1] :])
        elif storage == "broadcast":
            axis = 1 if arguments.get("layout") else -2
            arguments.update(k=np.broadcast_to(k.take([0], axis), k.shape))
            arguments.update(v=np.broadcast_to(v.take([0], axis), v.shape))
        else:
            for name in pick(rng, ("qkv", "qkv", "kv", "k", "v", "q")):
                arguments[name] = stored(rng, arguments[name], storage)

    def call(self):
        variant = self.variant
        packed = variant.cache.startswith("varlen")
        queries = self.pack("q", self.q_len) if packed else (self.batch, self.q_len)
        self.data("q", np.ones(queries, bool), self.heads, variant.head_dim, DTYPES[variant.dtype])
        used = self.cache()
        self.data("k", used, self.kv_heads, variant.head_dim, DTYPES[variant.kv_dtype])
        self.data("v", used, self.kv_heads, variant.v_dim, DTYPES[variant.kv_dtype])
        self.score_options()
        self.lay_out()

        dtype = "f32" if "wide" in variant.features else variant.dtype.replace("fp8", "bf16")
        out = unwritten((*self.arguments["q"].shape[:-1], variant.v_dim), DTYPES[dtype])
        storage = variant.storage if variant.storage in STORAGES else "padded"
        self.arguments["out"] = stored(self.rng, out, pick(self.rng, (storage, "contiguous")))
        return self.arguments


def draw_call(variant, draw):
    """The keyword arguments of one attention call, `out` among them."""
    return _Draw(variant, draw).call()

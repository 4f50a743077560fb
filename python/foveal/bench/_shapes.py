"""What a benchmark runs, and the least work that it takes."""

import functools
import math
import random
import re
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np

from foveal._dtypes import DTYPES, FLOATS, QUANTISED

TOLERANCES = {"f32": 1e-5, "f16": 1e-3, "bf16": 5e-3, "e4m3": 5e-2}
_MAX_SIZE = 1 << 28


@dataclass(frozen=True, kw_only=True)
class _Named:
    operation: ClassVar[str]
    _dtypes: ClassVar[tuple[str, ...]] = FLOATS

    suite: str = "custom"
    name: str = ""
    dtype: str = "bf16"

    def __post_init__(self) -> None:
        self._require("dtype", self.dtype in self._dtypes, "one of " + ", ".join(self._dtypes))
        for field in fields(self):
            if field.type is int:
                least = 0 if field.default == 0 else 1
                in_range = least <= getattr(self, field.name) <= _MAX_SIZE
                self._require(field.name, in_range, f"{least} to {_MAX_SIZE}")
        if not self.name:
            object.__setattr__(self, "name", self.describe())

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            raise ValueError(f"{name} is {getattr(self, name)!r}; expected {expected}")

    @property
    def label(self) -> str:
        return f"{self.suite}/{self.name}"

    def settings(self) -> str:
        """As a file's columns name them, without those that are off."""
        named = [field.name for field in fields(self) if field.name not in ("suite", "name")]
        return " ".join(f"{name}={value}" for name in named if (value := getattr(self, name)))

    def describe(self) -> str:
        raise NotImplementedError


class Lengths(NamedTuple):
    """Of one sequence."""

    queries: int
    keys: int


@dataclass(frozen=True, kw_only=True)
class AttentionShape(_Named):
    """Causal is bottom-right. A window counts keys, the query's own included; 0 is none."""

    operation = "attention"
    _dtypes = (*FLOATS, "e4m3")

    batch: int = 1
    heads: int
    kv_heads: int = 0  # 0 for as many as `heads`.
    q_len: int
    kv_len: int = 0  # 0 for `q_len`.
    head_dim: int
    v_dim: int = 0  # 0 for `head_dim`.
    latent: bool = False  # Whether V is the first `v_dim` channels of K.
    causal: bool = False
    window: int = 0
    softcap: float = 0.0
    bias: bool = False  # Additive, [1, heads, q_len, kv_len].
    mask: str = ""  # "plain" or "prepared": causal and the window are given as a bool mask.
    cached: bool = False  # Whether the lengths are in device memory.
    page_size: int = 0  # Pages are shuffled.
    beams: int = 0  # Each token comes from a random row of its group of beams.
    kv_dtype: str = ""
    first_kv_len: int = 0  # The first sequence's length, if it differs from the others'.
    min_kv_len: int = 0  # If given, lengths are drawn log-uniformly from this up to `kv_len`.
    seed: int = 0  # Of those lengths.
    shared_prefix: int = 0  # So many more keys come first, in pages that all sequences share.
    draft: bool = False  # Whether the queries are a chain of drafts, given as `draft_mask`.
    prefill_seqs: int = 0  # So many more sequences follow the batch, and all queries are packed.
    prefill_q_len: int = 0
    prefill_kv_len: int = 0
    top_k: int = 0  # Each query lists so many distinct random keys, none after its own.

    def __post_init__(self) -> None:
        ragged = self.first_kv_len or self.min_kv_len or self.prefill_seqs
        implied = {
            "kv_heads": self.heads,
            "kv_len": self.q_len,
            "v_dim": self.head_dim,
            "kv_dtype": self.dtype,
            "cached": bool(self.page_size or ragged),
            "prefill_kv_len": self.prefill_q_len,
        }
        for name, value in implied.items():
            object.__setattr__(self, name, getattr(self, name) or value)
        super().__post_init__()
        self._require("kv_heads", self.heads % self.kv_heads == 0, "a divisor of heads")
        self._require("softcap", 0 <= self.softcap < math.inf, "0 for none, or a positive number")
        self._require(
            "kv_dtype", self.kv_dtype in (self.dtype, *QUANTISED), "dtype, e4m3, e5m2 or i8"
        )
        self._require("beams", self.batch % (self.beams or 1) == 0, "a divisor of batch")
        self._require("beams", not (self.beams and self.page_size), "0 with a page_size")
        self._require("bias", not (self.bias and self.page_size), "0 with a page_size")
        self._require("mask", self.mask in ("", "plain", "prepared"), "empty, plain or prepared")
        self._require(
            "mask", not (self.mask and (self.bias or self.cached)), "empty with a bias or a cache"
        )
        self._require("v_dim", not self.latent or self.v_dim <= self.head_dim, "head_dim at most")
        self._require("min_kv_len", self.min_kv_len <= self.kv_len, "kv_len at most")
        self._require("seed", bool(self.min_kv_len) or not self.seed, "0 without a min_kv_len")
        has_prefill = self.prefill_seqs > 0
        for name in ("prefill_q_len", "prefill_kv_len"):
            given = getattr(self, name) > 0
            self._require(name, given == has_prefill, "a length with prefill_seqs, and else 0")
        for name in ("bias", "beams", "shared_prefix", "draft"):
            self._require(name, not (has_prefill and getattr(self, name)), "0 with prefill_seqs")
        self._require("draft", not self.draft or (self.causal and self.cached), "a causal cache")
        in_pages = self.page_size > 0 and self.shared_prefix % self.page_size == 0
        self._require("shared_prefix", in_pages or not self.shared_prefix, "whole pages")
        if self.top_k:
            plain = not (self.cached or self.window or self.bias or self.mask or self.beams)
            self._require("top_k", self.causal and plain, "0 unless the shape is plain and causal")
            self._require("top_k", self.top_k <= self.kv_len, "kv_len at most")

    def describe(self) -> str:
        return (
            f"b{self.batch}-h{self.heads}/{self.kv_heads}-q{self.q_len}-kv{self.kv_len}"
            f"-d{self.head_dim}" + ("-causal" if self.causal else "")
        )

    @property
    def result_dtype(self) -> str:
        return "bf16" if self.dtype == "e4m3" else self.dtype

    @functools.cached_property
    def sequences(self) -> list[Lengths]:
        keys = [self.kv_len] * self.batch
        if self.min_kv_len:
            rng, ratio = random.Random(self.seed), self.kv_len / self.min_kv_len
            keys = [round(self.min_kv_len * ratio ** rng.random()) for _ in keys]
        keys[0] = self.first_kv_len or keys[0]
        batch = [Lengths(self.q_len, self.shared_prefix + own) for own in keys]
        return batch + [Lengths(self.prefill_q_len, self.prefill_kv_len)] * self.prefill_seqs

    @property
    def most_queries(self) -> int:
        return max(self.q_len, self.prefill_q_len)

    @property
    def most_keys(self) -> int:
        if self.min_kv_len:
            return max(sequence.keys for sequence in self.sequences)
        return max(self.shared_prefix + max(self.kv_len, self.first_kv_len), self.prefill_kv_len)

    @property
    def tokens(self) -> int:
        return self.batch * self.q_len + self.prefill_seqs * self.prefill_q_len

    @property
    def q_size(self) -> tuple[int, ...]:
        rows = (self.tokens,) if self.prefill_seqs else (self.batch, self.q_len)
        return (*rows, self.heads, self.head_dim)

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How far a query sees to its left and right; None is to the end."""
        left = self.window - 1 if self.window else None
        return left, 0 if self.causal else left

    @property
    def options(self) -> dict[str, Any]:
        """For foveal.attention."""
        window = self.reach if self.window else None
        positions = {} if self.mask else {"causal": self.causal, "window": window}
        options: dict[str, Any] = {**positions, "softcap": self.softcap or None}
        if self.prefill_seqs:
            options["max_seqlen_q"] = self.most_queries
        if self.shared_prefix:
            options["shared_prefix"] = self.shared_prefix
        return options

    def _pairs_and_keys(self) -> tuple[int, int]:
        """The admitted pairs of one head, and the keys that some query admits."""
        left, right = (_MAX_SIZE if side is None else side for side in self.reach)
        pairs = keys = 0
        for (q_len, kv_len), count in Counter(self.sequences).items():
            positions = np.arange(kv_len - q_len, kv_len)
            first = np.clip(positions - left, 0, kv_len)
            end = np.clip(positions + right + 1, 0, kv_len)
            own = int((end - first).clip(max=self.top_k or kv_len).sum())
            pairs += count * own
            keys += count * min(int(end[-1] - max(first[0], self.shared_prefix)), own)
        return pairs, keys + self.shared_prefix

    @property
    def flops(self) -> int:
        """Of admitted pairs only."""
        return 2 * self.heads * (self.head_dim + self.v_dim) * self._pairs_and_keys()[0]

    @property
    def bytes(self) -> int:
        keys = float(self._pairs_and_keys()[1])
        if self.beams:
            keys *= 1 - (1 - 1 / self.beams) ** self.beams  # The share that some beam picks.
        channels = self.head_dim + (0 if self.latent else self.v_dim)
        cache = keys * self.kv_heads * channels * DTYPES[self.kv_dtype].itemsize
        result_bytes = DTYPES[self.result_dtype].itemsize
        row = self.head_dim * DTYPES[self.dtype].itemsize + self.v_dim * result_bytes
        bias = self.bias * self.q_len * self.kv_len * result_bytes
        return round(cache) + self.heads * (self.tokens * row + bias)


@dataclass(frozen=True, kw_only=True)
class MatmulShape(_Named):
    """`x @ w.T`, with `w` stored [n, k]."""

    operation = "matmul"

    batch: int = 1
    m: int
    n: int
    k: int

    def describe(self) -> str:
        return (f"{self.batch}x" if self.batch > 1 else "") + f"{self.m}x{self.n}x{self.k}"

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        return (
            self.batch
            * ((self.m + self.n) * self.k + self.m * self.n)
            * DTYPES[self.dtype].itemsize
        )


@dataclass(frozen=True, kw_only=True)
class WeightShape(_Named):
    """`x @ w.T` with scales, or with a `w` for each expert. `dtype` is the result's."""

    operation = "weight"

    a_dtype: str = ""  # Empty for `dtype`.
    b_dtype: str
    a_scale: str = "none"  # What an entry covers: tensor, row, column, or ROWSxCOLUMNS.
    b_scale: str = "none"
    m: int  # Of all experts together.
    n: int
    k: int
    experts: int = 0
    seed: int = 0  # Of their shares of the rows.

    def __post_init__(self) -> None:
        object.__setattr__(self, "a_dtype", self.a_dtype or self.dtype)
        super().__post_init__()
        self._require("a_dtype", self.a_dtype in (self.dtype, "e4m3", "i8"), "dtype, e4m3 or i8")
        known = (self.a_dtype, "e4m3", "i8", "int4")
        self._require("b_dtype", self.b_dtype in known, "a_dtype, e4m3, i8 or int4")
        for name in ("a_scale", "b_scale"):
            fits = re.fullmatch("none|tensor|row|column|(1|32|64|128)x(1|128)", getattr(self, name))
            self._require(name, bool(fits), "none, tensor, row, column or a block, such as 128x1")
        self._require("b_scale", self.b_dtype != "int4" or self.b_scale != "none", "one for int4")

    def describe(self) -> str:
        return f"{self.m}x{self.n}x{self.k}-{self.a_dtype}-{self.b_dtype}"

    def _sizes(self, operand: str) -> tuple[int, int]:
        return (self.m, self.k) if operand == "a" else (self.k, self.n)

    def scale_block(self, operand: str) -> tuple[int, int]:
        """The rows and columns of "a" or "b" that share a scale."""
        (rows, columns), kind = self._sizes(operand), getattr(self, f"{operand}_scale")
        if "x" in kind:
            rows, columns = map(int, kind.split("x"))
        return (1 if kind == "row" else rows, 1 if kind == "column" else columns)

    def scale_dtype(self, operand: str) -> str:
        """16 bits for integers, as published checkpoints have them."""
        return "f32" if getattr(self, f"{operand}_dtype") == "e4m3" else self.dtype

    def scale_size(self, operand: str) -> tuple[int, ...]:
        pairs = zip(self._sizes(operand), self.scale_block(operand), strict=True)
        return tuple(math.ceil(size / block) for size, block in pairs)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        weight = 0.5 if self.b_dtype == "int4" else DTYPES[self.b_dtype].itemsize
        row = self.k * DTYPES[self.a_dtype].itemsize + self.n * DTYPES[self.dtype].itemsize
        return round(min(self.experts or 1, self.m) * self.n * self.k * weight) + self.m * row


@dataclass(frozen=True, kw_only=True)
class RopeShape(_Named):
    """Keys at consecutive positions, moved in place, with NeoX pairs."""

    operation = "rope"

    tokens: int
    heads: int
    head_dim: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("head_dim", self.head_dim % 2 == 0, "an even number")

    def describe(self) -> str:
        return f"t{self.tokens}-h{self.heads}-d{self.head_dim}"

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes(self) -> int:
        return 2 * self.tokens * self.heads * self.head_dim * DTYPES[self.dtype].itemsize


@dataclass(frozen=True, kw_only=True)
class LayerShape(_Named):
    """One layer of a Llama. `kv_len` counts the new tokens, and any others are in a cache."""

    operation = "layer"

    batch: int = 1
    q_len: int
    kv_len: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("kv_heads", self.heads % self.kv_heads == 0, "a divisor of heads")
        self._require("head_dim", self.head_dim % 2 == 0, "an even number")
        self._require("kv_len", self.kv_len >= self.q_len, "q_len at least")

    def describe(self) -> str:
        return f"b{self.batch}-q{self.q_len}-kv{self.kv_len}"

    @property
    def attention(self) -> AttentionShape:
        shared = ("dtype", "batch", "q_len", "kv_len", "heads", "kv_heads", "head_dim")
        return AttentionShape(causal=True, **{name: getattr(self, name) for name in shared})

    @property
    def products(self) -> dict[str, MatmulShape]:
        """By the name of the weight."""
        weights = {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.head_dim, self.hidden),
            "output": (self.hidden, self.heads * self.head_dim),
            "gate_up": (2 * self.intermediate, self.hidden),
            "down": (self.hidden, self.intermediate),
        }
        m = self.batch * self.q_len
        return {
            name: MatmulShape(dtype=self.dtype, m=m, n=n, k=k) for name, (n, k) in weights.items()
        }

    @property
    def parts(self) -> list[AttentionShape | MatmulShape]:
        return [self.attention, *self.products.values()]

    @property
    def flops(self) -> int:
        return sum(part.flops for part in self.parts)

    @property
    def bytes(self) -> int:
        return sum(part.bytes for part in self.parts)


@dataclass(frozen=True, kw_only=True)
class BackwardShape(_Named):
    """The gradients of q, k and v alone. The other fields are those of an AttentionShape."""

    operation = "backward"

    backward: bool  # Its column tells a file of these from one of forward calls.
    batch: int = 1
    heads: int
    kv_heads: int = 0
    q_len: int
    kv_len: int = 0
    head_dim: int
    v_dim: int = 0
    causal: bool = False
    window: int = 0
    softcap: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("backward", self.backward, "1; forward calls go in a file of their own")
        for name in ("kv_heads", "kv_len", "v_dim"):
            object.__setattr__(self, name, getattr(self.forward, name))

    @property
    def forward(self) -> AttentionShape:
        names = (field.name for field in fields(self) if field.name != "backward")
        return AttentionShape(**{name: getattr(self, name) for name in names})

    def describe(self) -> str:
        return self.forward.describe()

    @property
    def flops(self) -> int:
        """Five products, where the forward pass has two."""
        return (
            self.forward.flops
            * (3 * self.head_dim + 2 * self.v_dim)
            // (self.head_dim + self.v_dim)
        )

    @property
    def bytes(self) -> int:
        """Each array has a gradient."""
        return 2 * self.forward.bytes


@dataclass(frozen=True, kw_only=True)
class FunctionShape(_Named):
    """Self-attention under a score_mod or a mask_mod. _variants.py has each `function`."""

    operation = "function"
    _parameters: ClassVar[dict[str, tuple[str, ...]]] = {
        "document": ("documents",),
        "prefix_lm": ("prefix_len",),
        "neighbourhood": ("grid_width", "window"),
        "relative_bias": ("window",),
        "sliding_softcap": ("window", "softcap"),
        "causal": (),
        "alibi": (),
    }

    function: str
    batch: int = 1
    heads: int
    kv_heads: int = 0  # 0 for as many as `heads`.
    seq_len: int
    head_dim: int
    documents: int = 0
    seed: int = 0  # Of the documents' lengths.
    prefix_len: int = 0
    grid_width: int = 0
    window: int = 0
    softcap: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("function", self.function in self._parameters, ", ".join(self._parameters))
        for name in ("documents", "prefix_len", "grid_width", "window", "softcap"):
            value, used = getattr(self, name), name in self._parameters[self.function]
            holds = 0 < value < math.inf if used else value == 0
            self._require(name, holds, f"{'above 0' if used else '0'} for {self.function}")
        self._require("kv_heads", self.heads % (self.kv_heads or 1) == 0, "a divisor of heads")
        self._require("seed", bool(self.documents) or not self.seed, "0 without documents")
        for name in ("documents", "prefix_len"):
            self._require(name, getattr(self, name) <= self.seq_len, "seq_len at most")
        if self.grid_width:
            self._require("grid_width", self.seq_len % self.grid_width == 0, "a divisor of seq_len")
            fits = self.window <= min(self.grid_width, self.seq_len // self.grid_width)
            self._require("window", fits and self.window % 2 == 1, "an odd size that fits the grid")

    def describe(self) -> str:
        return f"{self.function}-{self.unmasked.describe()}"

    @property
    def unmasked(self) -> AttentionShape:
        shared = ("dtype", "batch", "heads", "kv_heads", "head_dim")
        return AttentionShape(q_len=self.seq_len, **{name: getattr(self, name) for name in shared})

    @property
    def cuts(self) -> list[int]:
        """Where each document starts, and where the last ends."""
        inner = random.Random(self.seed).sample(range(1, self.seq_len), self.documents - 1)
        return [0, *sorted(inner), self.seq_len]

    @property
    def flops(self) -> int:
        """Of admitted pairs only."""
        seen = np.arange(1, self.seq_len + 1)
        if self.function == "document":
            seen -= np.repeat(self.cuts[:-1], np.diff(self.cuts))
        elif self.function == "neighbourhood":
            seen[:] = self.window**2
        elif self.function == "relative_bias":
            seen[:] = self.seq_len
        else:
            seen = seen.clip(self.prefix_len, self.window or None)
        return 4 * self.batch * self.heads * self.head_dim * int(seen.sum())

    @property
    def bytes(self) -> int:
        return self.unmasked.bytes


Shape = (
    AttentionShape
    | MatmulShape
    | WeightShape
    | RopeShape
    | LayerShape
    | BackwardShape
    | FunctionShape
)
SHAPE_KINDS: tuple[type[Shape], ...] = get_args(Shape)

"""What a benchmark runs, and the least work that it takes."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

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
        """As a spreadsheet's columns name them, without those that are off."""
        named = [field.name for field in fields(self) if field.name not in ("suite", "name")]
        return " ".join(f"{name}={value}" for name in named if (value := getattr(self, name)))

    def describe(self) -> str:
        raise NotImplementedError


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "kv_heads", self.kv_heads or self.heads)
        object.__setattr__(self, "kv_len", self.kv_len or self.q_len)
        object.__setattr__(self, "kv_dtype", self.kv_dtype or self.dtype)
        object.__setattr__(self, "cached", bool(self.cached or self.page_size or self.first_kv_len))
        super().__post_init__()
        self._require("kv_heads", self.heads % self.kv_heads == 0, "a divisor of heads")
        self._require("softcap", 0 <= self.softcap < math.inf, "0 for none, or a positive number")
        self._require("kv_dtype", self.kv_dtype in (self.dtype, *QUANTISED), "dtype, e4m3 or i8")
        self._require("beams", self.batch % (self.beams or 1) == 0, "a divisor of batch")
        self._require("beams", not (self.beams and self.page_size), "0 with a page_size")
        self._require("bias", not (self.bias and self.page_size), "0 with a page_size")
        self._require("mask", self.mask in ("", "plain", "prepared"), "empty, plain or prepared")
        self._require(
            "mask", not (self.mask and (self.bias or self.cached)), "empty with a bias or a cache"
        )

    def describe(self) -> str:
        return (
            f"b{self.batch}-h{self.heads}/{self.kv_heads}-q{self.q_len}-kv{self.kv_len}"
            f"-d{self.head_dim}" + ("-causal" if self.causal else "")
        )

    @property
    def result_dtype(self) -> str:
        return "bf16" if self.dtype == "e4m3" else self.dtype

    @property
    def kv_lens(self) -> list[int]:
        return [self.first_kv_len or self.kv_len] + [self.kv_len] * (self.batch - 1)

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
        return {**positions, "softcap": self.softcap or None}

    def _pairs_and_keys(self, kv_len: int) -> tuple[int, int]:
        left, right = self.reach
        positions = np.arange(self.q_len) + (kv_len - self.q_len)
        first = np.clip(positions - (_MAX_SIZE if left is None else left), 0, kv_len)
        end = np.clip(positions + (_MAX_SIZE if right is None else right) + 1, 0, kv_len)
        return int((end - first).sum()), int(end[-1] - first[0])

    def _batch_total(self, which: int) -> int:
        first = self._pairs_and_keys(self.first_kv_len or self.kv_len)[which]
        return first + (self.batch - 1) * self._pairs_and_keys(self.kv_len)[which]

    @property
    def flops(self) -> int:
        """Of admitted pairs only."""
        return 4 * self.heads * self.head_dim * self._batch_total(0)

    @property
    def bytes(self) -> int:
        keys = float(self._batch_total(1))
        if self.beams:
            keys *= 1 - (1 - 1 / self.beams) ** self.beams  # The share that some beam picks.
        cache = 2 * keys * self.kv_heads * self.head_dim * DTYPES[self.kv_dtype].itemsize
        rows = self.heads * self.q_len
        result_bytes = DTYPES[self.result_dtype].itemsize
        queries = self.batch * rows * self.head_dim * (DTYPES[self.dtype].itemsize + result_bytes)
        return round(cache) + queries + self.bias * rows * self.kv_len * result_bytes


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


Shape = AttentionShape | MatmulShape | RopeShape
SHAPE_KINDS: tuple[type[Shape], ...] = (AttentionShape, MatmulShape, RopeShape)

"""One attention computation, however the model spells it."""

from dataclasses import dataclass, field

import onnx_ir as ir

from ._chains import Operand
from ._sizes import Dim, Shape
from ._views import Step


def score_limit(dtype: ir.DataType) -> float:
    """What no score is taken to reach, of either sign, unless a mask hides its key."""
    return 5e4 if dtype == ir.DataType.FLOAT16 else 1e8


@dataclass(frozen=True)
class Floor:
    """Scores of `threshold` or less become `fill`. Only a mask brings a score that low."""

    threshold: float
    fill: float


@dataclass(frozen=True)
class Added:
    """scores + factor * value"""

    value: ir.Value
    factor: float = 1.0
    steps: tuple[Step, ...] = ()  # What later regrouping of the scores does to it.
    floors: tuple[Floor, ...] = ()  # Applied to the scores after this mask.


@dataclass(frozen=True)
class Chosen:
    """The scores where `value == keeps`, and `fill` elsewhere, in `dtype`."""

    value: ir.Value
    keeps: bool
    fill: float
    dtype: ir.DataType
    steps: tuple[Step, ...] = ()
    floors: tuple[Floor, ...] = ()


@dataclass(frozen=True)
class Sink:
    """`count` more logits in each row, `factor * value`, before or after the keys'."""

    value: ir.Value | None  # None is 0.
    dtype: ir.DataType
    steps: tuple[Step, ...] = ()
    factor: float = 1.0
    count: int = 1
    first: bool = False
    has_values: bool = False  # Whether V has rows for them.


@dataclass(frozen=True)
class Band:
    """Query i sees the keys from i + offset - left to i + offset + right. None is open."""

    left: int | None = None
    right: int | None = None
    offset: Dim | None = 0  # None puts the last query at the last valid key.


@dataclass
class Block:
    """Its arrays are [..., queries, dim], [..., keys, dim], [..., keys, value_dim] and, for masks,
    [..., queries, keys]. All axes but the two dims broadcast, to `shape` and V's keys.
    """

    q: Operand
    k: Operand
    v: Operand
    result: Operand  # Its steps lead from `shape` to its value.
    shape: Shape  # [..., queries, value_dim]
    keys: Dim
    scale: float = 1.0
    softcap: float | None = None
    masks: list[Added | Chosen] = field(default_factory=list)
    sink: Sink | None = None
    band: Band | None = None
    kv_lens: ir.Value | None = None
    guarded: bool = False  # Whether a row with no key is defined to give zeros.
    standard: bool = False  # Whether it already is an Attention node.
    inner: list[ir.Value] = field(default_factory=list)  # The scores and the probabilities.

"""A shape made real: its inputs, the ways to run it, and the right answer."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from foveal._dtypes import DTYPES
from foveal.bench._shapes import TOLERANCES
from foveal.bench._timing import Inputs, rotated

Entrant = Callable[[Inputs], torch.Tensor]
# What sets up each peer, by name. A `:` in a name starts a variant, and the best variant counts.
Peers = dict[str, Callable[[], Entrant]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

TORCH_DTYPES = {short: getattr(torch, dtype.name) for short, dtype in DTYPES.items()}
_SAMPLES = 32
# A peer may round more often than foveal promises to, and still be right.
PEER_LENIENCY = 4


def compiled(function: _Function) -> _Function:
    """By torch.compile, for each shape that it meets, however many they are."""
    config = torch._dynamo.config
    config.recompile_limit = config.accumulated_recompile_limit = sys.maxsize
    options: dict[str, Any] = {"compile_threads": 1}  # The lanes already use every core.
    return torch.compile(function, dynamic=False, fullgraph=True, options=options)  # type: ignore[return-value]


class Case(ABC):
    def __init__(self, dtype: str, device: torch.device) -> None:
        self.device = device
        self.tolerance = TOLERANCES[dtype]
        self._generator = torch.Generator(device).manual_seed(0)

    @abstractmethod
    def _make_inputs(self) -> Inputs: ...

    @abstractmethod
    def ours(self, **options: Any) -> Entrant:
        """foveal's call, with any of the planner's options."""

    @abstractmethod
    def peers(self) -> Peers:
        """Those that have this operation, installed or not."""

    @abstractmethod
    def _sample(self, result: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _reference(self) -> torch.Tensor:
        """The sample of the result, in float64."""

    @property
    def peer_tolerance(self) -> float:
        return PEER_LENIENCY * self.tolerance

    def plan(self, **options: Any) -> Any:
        """foveal's plan, or None if the operation has none."""
        return None

    def planned(self, plan: Any) -> Entrant:
        raise NotImplementedError

    def yardsticks(self) -> dict[str, Callable[[Inputs], object]]:
        """Simpler jobs that move the same bytes."""
        return {}

    @functools.cached_property
    def inputs(self) -> Inputs:
        return self._make_inputs()

    @functools.cached_property
    def sets(self) -> list[Inputs]:
        return rotated(self.inputs)

    @functools.cached_property
    def _expected(self) -> torch.Tensor:
        return self._reference()

    def error(self, entrant: Entrant) -> float:
        """The worse of two calls' errors, since an entrant may keep state between calls."""
        return max(self._error_of_one_call(entrant) for _ in range(2))

    def _error_of_one_call(self, entrant: Entrant) -> float:
        """The norm of the error over the norm of the float64 result, on sampled rows."""
        expected = self._expected
        return self._error_of(entrant(self._inputs_to_check()), expected)

    def _error_of(self, result: torch.Tensor, expected: torch.Tensor) -> float:
        error = float((self._sample(result).double() - expected).square().sum().sqrt())
        # The next entrant may be handed the same memory, and must not find the answer in it.
        result.fill_(math.nan)
        return math.inf if math.isnan(error) else error / float(expected.square().sum().sqrt())

    def _inputs_to_check(self) -> Inputs:
        return self.inputs

    def _normal(self, dtype: str, *size: int) -> torch.Tensor:
        return torch.randn(
            size, dtype=TORCH_DTYPES[dtype], device=self.device, generator=self._generator
        )

    def _spread(self, size: int) -> torch.Tensor:
        """Indices from the first to the last."""
        count = min(size, _SAMPLES)
        return torch.arange(count, device=self.device) * (size - 1) // max(count - 1, 1)

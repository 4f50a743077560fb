"""A product with quantised weights or experts: its inputs, peers and reference."""

import functools
import itertools
import random
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import foveal
from foveal.bench._case import TORCH_DTYPES, Case, Entrant, Peers
from foveal.bench._peers import cpu_products, gpu_products
from foveal.bench._shapes import WeightShape
from foveal.bench._timing import Inputs

_SLICE = 2048


def _true(values: Tensor, scale: Tensor | None, block: tuple[int, int], rows: Tensor) -> Tensor:
    """Some rows of a matrix, in float64."""
    true = values[rows].double()
    if scale is None:
        return true
    return (
        true * scale[rows // block[0]].double().repeat_interleave(block[1], 1)[:, : true.shape[1]]
    )


class WeightCase(Case):
    def __init__(self, shape: WeightShape, device: torch.device) -> None:
        super().__init__(shape.dtype, device)
        self.shape = shape
        self._stack = [shape.experts] if shape.experts else []

    def _values(self, dtype: str, *size: int) -> Tensor:
        if dtype in ("i8", "int4"):
            low, high = (-128, 128) if dtype == "i8" else (0, 16)
            return torch.randint(
                low, high, size, dtype=torch.int8, device=self.device, generator=self._generator
            )
        return self._normal("bf16" if dtype == "e4m3" else dtype, *size).to(TORCH_DTYPES[dtype])

    def _scale(self, operand: str, *stack: int) -> Tensor:
        size = (*stack, *self.shape.scale_size(operand))
        scale = (0.5 + torch.rand(size, device=self.device, generator=self._generator)) / 64
        return scale.to(TORCH_DTYPES[self.shape.scale_dtype(operand)])

    @functools.cached_property
    def _weights(self) -> Tensor:
        """[n, k], before any packing."""
        return self._values(self.shape.b_dtype, *self._stack, self.shape.n, self.shape.k)

    @functools.cached_property
    def _offsets(self) -> list[int]:
        s, rng = self.shape, random.Random(self.shape.seed)
        shares = [rng.lognormvariate(0, 0.5) for _ in range(s.experts)]
        chosen = rng.choices(range(s.experts), shares, k=s.m)
        return [0, *itertools.accumulate(map(chosen.count, range(s.experts)))]

    def _make_inputs(self) -> Inputs:
        s = self.shape
        inputs = {"x": self._values(s.a_dtype, s.m, s.k), "w": self._weights}
        if s.a_scale != "none":
            inputs["a_scale"] = self._scale("a")
        if s.b_scale != "none":
            inputs["b_scale"] = self._scale("b", *self._stack)
        if s.experts:
            inputs["offsets"] = torch.tensor(self._offsets, dtype=torch.int32, device=self.device)
        if s.b_dtype == "int4":
            packed = foveal.pack_weights(self._weights.mT.cpu(), scales=inputs["b_scale"].cpu())
            inputs["w"], self._version = packed.codes.to(self.device), packed.version
        return inputs

    def _call(self, function: Any, inputs: Inputs, **options: Any) -> Any:
        scales = {name: inputs[name] for name in ("a_scale", "b_scale") if name in inputs}
        b: Any = inputs["w"].mT
        if self.shape.b_dtype == "int4":
            b = foveal.PackedWeights(inputs["w"], scales.pop("b_scale"), None, self._version)
        offsets = [inputs["offsets"]] if self.shape.experts else []
        return function(inputs["x"], b, *offsets, **scales, **options)

    def ours(self, **options: Any) -> Entrant:
        function = foveal.grouped_matmul if self.shape.experts else foveal.matmul
        return functools.partial(
            self._call, function, out_dtype=TORCH_DTYPES[self.shape.dtype], **options
        )

    def plan(self, **options: Any) -> Any:
        function = foveal.plan_grouped_matmul if self.shape.experts else foveal.plan_matmul
        return self._call(
            function, self.inputs, out_dtype=TORCH_DTYPES[self.shape.dtype], **options
        )

    def planned(self, plan: Any) -> Entrant:
        return functools.partial(self._call, plan)

    def peers(self) -> Peers:
        if self.device.type == "cpu":
            return cpu_products.for_weights(self.shape, self._weights, self.sets)
        on_nvidia = self.device.type == "cuda" and not torch.version.hip
        return gpu_products.for_weights(self.shape, self._weights, self.sets) if on_nvidia else {}

    def yardsticks(self) -> dict[str, Callable[[Inputs], object]]:
        if self.device.type != "cpu" or self.shape.m > 16 or self.inputs["w"].nbytes % 8:
            return {}
        return {
            "read": lambda x: (
                x["w"].flatten().view(torch.int64).sum(),
                x.get("b_scale", x["x"]).amax(),
            )
        }

    def _sample(self, result: Tensor) -> Tensor:
        return result[self._spread(self.shape.m)]

    def _reference(self) -> Tensor:
        s, rows = self.shape, self._spread(self.shape.m)
        x = _true(self.inputs["x"], self.inputs.get("a_scale"), s.scale_block("a"), rows)
        scale, block = self.inputs.get("b_scale"), s.scale_block("b")[::-1]
        out = x.new_empty(len(rows), s.n)
        offsets = self._offsets if s.experts else [0, s.m]
        for group, (first, end) in enumerate(itertools.pairwise(offsets)):
            if not (own := (rows >= first) & (rows < end)).any():
                continue
            w = self._weights.view(-1, s.n, s.k)[group]
            w = w - 8 if s.b_dtype == "int4" else w
            own_scale = None if scale is None else scale.view(-1, *scale.shape[-2:])[group].mT
            # In slices, so that a large weight is never held in float64.
            slices = torch.split(torch.arange(s.n, device=self.device), _SLICE)
            out[own] = torch.cat(
                [x[own] @ _true(w, own_scale, block, part).mT for part in slices], 1
            )
        return out

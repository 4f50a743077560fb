"""A matrix product's inputs, peers and reference."""

import functools
from typing import Any

import torch

import foveal
from foveal.bench._case import Case, Entrant, Peers
from foveal.bench._peers import cpu_products
from foveal.bench._shapes import MatmulShape
from foveal.bench._timing import Inputs


def _product(inputs: Inputs) -> torch.Tensor:
    return inputs["x"] @ inputs["w"].mT


def _product_by(library: str) -> Entrant:
    def call(inputs: Inputs) -> torch.Tensor:
        before = torch.backends.cuda.preferred_blas_library()
        torch.backends.cuda.preferred_blas_library(library)
        try:
            return _product(inputs)
        finally:
            torch.backends.cuda.preferred_blas_library(before)

    return call


class MatmulCase(Case):
    def __init__(self, shape: MatmulShape, device: torch.device) -> None:
        super().__init__(shape.dtype, device)
        self.shape = shape

    def _make_inputs(self) -> Inputs:
        s = self.shape
        batch = [s.batch] if s.batch > 1 else []
        return {
            "x": self._normal(s.dtype, *batch, s.m, s.k),
            "w": self._normal(s.dtype, *batch, s.n, s.k),
        }

    def ours(self, **options: Any) -> Entrant:
        return self.planned(functools.partial(foveal.matmul, **options))

    def plan(self, **options: Any) -> Any:
        return foveal.plan_matmul(self.inputs["x"], self.inputs["w"].mT, **options)

    def planned(self, plan: Any) -> Entrant:
        return lambda inputs: plan(inputs["x"], inputs["w"].mT)

    def peers(self) -> Peers:
        if self.device.type == "cpu":
            return {"torch": lambda: _product, **cpu_products.for_floats(self.sets)}
        if self.device.type != "cuda":
            return {"torch": lambda: _product}
        return {
            "cublas": lambda: _product_by("cublas"),
            "cublas:lt": lambda: _product_by("cublaslt"),
        }

    def _sample(self, result: torch.Tensor) -> torch.Tensor:
        return result[..., self._spread(self.shape.m), :]

    def _reference(self) -> torch.Tensor:
        rows = self._sample(self.inputs["x"]).double()
        # In slices, so that a large weight is never held in float64.
        return torch.cat(
            [rows @ w.double().mT for w in torch.split(self.inputs["w"], 2048, -2)], -1
        )

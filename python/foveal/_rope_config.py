"""Reads the RoPE settings of a transformers config."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from foveal._model_config import ModelConfig
from foveal._rope import Rope

_OLDER_NAMES = {"rope_theta": ("rotary_emb_base",), "partial_rotary_factor": ("rotary_pct",)}
# In an older config.json, signs that layers differ by a rule that is in the model's own code.
_LAYERED = ("rope_local_base_freq", "local_rope_theta", "partial_rotary_factors")


class _Settings:
    """Looks in a config's RoPE parameters, and then in the config."""

    def __init__(self, source: Any, layer_type: str | None) -> None:
        self._config = config = ModelConfig(source)
        parameters = config.get("rope_parameters", "rope_scaling") or {}
        if not isinstance(parameters, Mapping):
            raise TypeError(f"the config's RoPE parameters are {parameters!r}; expected a dict")
        layer_types = [name for name, value in parameters.items() if isinstance(value, Mapping)]
        if layer_types:
            if layer_type not in layer_types:
                raise ValueError(f"layer_type is {layer_type!r}; expected one of {layer_types}")
            parameters = parameters[layer_type]
            self._config = config.of_layers(str(layer_type))
        elif config.get(*_LAYERED) or (config.get("model_type") == "olmo3" and parameters):
            raise ValueError(
                "this config's layers differ in their RoPE, and it does not say how; "
                "load it with transformers.AutoConfig, and pass layer_type"
            )
        self._parameters = parameters

    def get(self, name: str, default: Any = None) -> Any:
        found = (self._parameters.get(name), self._config.get(name, *_OLDER_NAMES.get(name, ())))
        return next((value for value in found if value is not None), default)

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise ValueError(f"the config has no {name}")
        return value

    @property
    def kind(self) -> str:
        return str(self._parameters.get("rope_type") or self._parameters.get("type") or "default")

    @property
    def head_dim(self) -> int:
        return int(self.get("qk_rope_head_dim") or self._config.head_dim)

    @property
    def rotary_dim(self) -> int:
        share = self.get("partial_rotary_factor")
        return int(self.head_dim * share if share else self.get("rotary_dim", self.head_dim))

    @property
    def original_length(self) -> int:
        return int(self.get("original_max_position_embeddings") or self["max_position_embeddings"])

    @property
    def factor(self) -> float:
        return float(self.get("factor") or self["max_position_embeddings"] / self.original_length)


def _yarn(settings: _Settings, dim: int, base: float) -> Rope:
    magnitude = settings.get("attention_factor")
    if magnitude is None and settings.get("mscale") and settings.get("mscale_all_dim"):
        growth = 0.1 * math.log(max(settings.factor, 1))
        magnitude = (1 + settings["mscale"] * growth) / (1 + settings["mscale_all_dim"] * growth)
    return Rope.yarn(
        dim,
        base,
        factor=settings.factor,
        original_length=settings.original_length,
        beta_fast=settings.get("beta_fast") or 32,
        beta_slow=settings.get("beta_slow") or 1,
        truncate=settings.get("truncate", True),
        magnitude=magnitude,
    )


def _dynamic(settings: _Settings, dim: int, base: float, lengths: tuple[int, int]) -> Rope:
    limit = settings["max_position_embeddings"]
    if max(lengths) > limit:
        raise ValueError(
            f"dynamic RoPE changes its frequencies at each length above {limit}, "
            f"so keys cannot be moved at lengths {lengths}"
        )
    return replace(Rope.standard(dim, base), position_limit=limit)


def _longrope(settings: _Settings, dim: int, base: float, lengths: tuple[int, int]) -> Rope:
    limit = settings.original_length
    if min(lengths) <= limit < max(lengths):
        raise ValueError(
            f"longrope changes its frequencies above a length of {limit}, "
            f"so keys cannot be moved between lengths {lengths}"
        )
    is_long = min(lengths) > limit
    factors = settings["long_factor" if is_long else "short_factor"]
    plain = Rope.standard(dim, base).frequencies
    if len(factors) != len(plain):
        raise ValueError(f"the config has {len(factors)} longrope factors; expected {len(plain)}")
    growth = math.log(max(settings.factor, 1)) / math.log(limit)
    return Rope(
        tuple(frequency / factor for frequency, factor in zip(plain, factors, strict=True)),
        magnitude=settings.get("attention_factor", math.sqrt(1 + growth)),
        position_limit=None if is_long else limit,
    )


def read_config(config: Any, layer_type: str | None, lengths: tuple[int, int] | None) -> Rope:
    settings = _Settings(config, layer_type)
    kind, base, dim = settings.kind, settings["rope_theta"], settings.rotary_dim
    if kind in ("default", "mrope"):
        return Rope.standard(dim, base)
    if kind == "linear":
        return Rope.linear(dim, base, factor=settings["factor"])
    if kind == "proportional":
        whole = Rope.linear(settings.head_dim, base, factor=settings.get("factor", 1)).frequencies
        return Rope([frequency if pair < dim // 2 else 0 for pair, frequency in enumerate(whole)])
    if kind == "llama3":
        return Rope.llama3(
            dim,
            base,
            factor=settings["factor"],
            low_freq_factor=settings["low_freq_factor"],
            high_freq_factor=settings["high_freq_factor"],
            original_length=settings.original_length,
        )
    if kind == "yarn":
        return _yarn(settings, dim, base)
    if kind not in ("dynamic", "longrope"):
        raise ValueError(f"RoPE of type {kind!r} is not supported")
    if not isinstance(lengths, Sequence) or len(lengths) != 2:
        raise ValueError(
            f"the frequencies of {kind!r} RoPE depend on the sequence's length; "
            "expected lengths=(shortest, longest) to show that they stay the same"
        )
    return (_dynamic if kind == "dynamic" else _longrope)(settings, dim, base, lengths)

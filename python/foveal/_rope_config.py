"""Reads the RoPE settings of a transformers config."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from foveal._rope import Rope


class _Settings:
    """Looks in a config's RoPE parameters, and then in the config, which may be a mapping."""

    def __init__(self, config: Any, layer_type: str | None) -> None:
        self._config = config
        self._config = self._of_config("text_config") or config
        parameters = self._of_config("rope_parameters") or self._of_config("rope_scaling") or {}
        layer_types = [name for name, value in parameters.items() if isinstance(value, Mapping)]
        if layer_types:
            if layer_type not in layer_types:
                raise ValueError(
                    f"Rope.from_config: layer_type is {layer_type!r}; expected one of {layer_types}"
                )
            parameters = parameters[layer_type]
            # In some models the head size differs between layer types too.
            with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
                self._config = self._config.per_layer_config[layer_type]
        self._parameters = parameters

    def _of_config(self, name: str) -> Any:
        if isinstance(self._config, Mapping):
            return self._config.get(name)
        return getattr(self._config, name, None)

    def get(self, name: str, default: Any = None) -> Any:
        found = (self._parameters.get(name), self._of_config(name))
        return next((value for value in found if value is not None), default)

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise ValueError(f"Rope.from_config: the config has no {name}")
        return value

    @property
    def kind(self) -> str:
        return str(self._parameters.get("rope_type") or self._parameters.get("type") or "default")

    @property
    def head_dim(self) -> int:
        given = self.get("qk_rope_head_dim") or self.get("head_dim")
        return int(given or self["hidden_size"] // self["num_attention_heads"])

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
            f"Rope.from_config: dynamic RoPE changes its frequencies at each length above {limit}, "
            f"so keys cannot be moved at lengths {lengths}"
        )
    return replace(Rope.standard(dim, base), position_limit=limit)


def _longrope(settings: _Settings, dim: int, base: float, lengths: tuple[int, int]) -> Rope:
    limit = settings.original_length
    if min(lengths) <= limit < max(lengths):
        raise ValueError(
            f"Rope.from_config: longrope changes its frequencies above a length of {limit}, "
            f"so keys cannot be moved between lengths {lengths}"
        )
    is_long = min(lengths) > limit
    factors = settings["long_factor" if is_long else "short_factor"]
    plain = Rope.standard(dim, base).frequencies
    growth = math.log(max(settings.factor, 1)) / math.log(limit)
    return Rope(
        tuple(frequency / factor for frequency, factor in zip(plain, factors, strict=True)),
        magnitude=settings.get("attention_factor", math.sqrt(1 + growth)),
        position_limit=None if is_long else limit,
    )


def read_config(config: Any, layer_type: str | None, lengths: tuple[int, int] | None) -> Rope:
    settings = _Settings(config, layer_type)
    kind, base = settings.kind, settings["rope_theta"]
    dim = int(settings.head_dim * settings.get("partial_rotary_factor", 1))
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
        raise ValueError(f"Rope.from_config: RoPE of type {kind!r} is not supported")
    if lengths is None:
        raise ValueError(
            f"Rope.from_config: the frequencies of {kind!r} RoPE depend on the sequence's length; "
            "expected lengths=(shortest, longest) to show that they stay the same"
        )
    return (_dynamic if kind == "dynamic" else _longrope)(settings, dim, base, lengths)

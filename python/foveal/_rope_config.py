"""Reads the RoPE settings of a transformers config, as that model's own code does."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from foveal import _core, _rope_models
from foveal._model_config import ModelConfig

# These may also stand beside the RoPE parameters, under any of these names.
_IN_THE_CONFIG = {
    "rope_theta": ("rope_theta", "rotary_emb_base"),
    "partial_rotary_factor": ("partial_rotary_factor", "rotary_pct"),
    "max_position_embeddings": ("max_position_embeddings",),
}
_ORIGINAL_LENGTH = "original_max_position_embeddings"
_PARAMETERS = f"""alpha attention_factor beta_fast beta_slow factor high_freq_factor long_factor
    long_mscale low_freq_factor mrope_interleaved mrope_section mscale mscale_all_dim rope_type
    short_factor short_mscale truncate type {_ORIGINAL_LENGTH} {" ".join(_IN_THE_CONFIG)}"""
# In an older config.json, signs that layers differ by a rule that is in the model's own code.
_LAYERED = ("rope_local_base_freq", "local_rope_theta", "partial_rotary_factors")
_USE_AUTO_CONFIG = "load it with transformers.AutoConfig"


class Rotation(NamedTuple):
    frequencies: Sequence[float]
    magnitude: float = 1.0
    position_limit: int | None = None
    interleaved: bool = False


class _Settings:
    """One kind of layer's RoPE parameters."""

    def __init__(self, source: Any, layer_type: str | None) -> None:
        config = ModelConfig(source)
        self.model_type = _rope_models.identify(config)
        self._is_dictionary = isinstance(config.source, Mapping)
        parameters = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if not isinstance(parameters, Mapping):
            raise TypeError(f"the config's RoPE parameters are {parameters!r}; expected a dict")
        layer_types = [name for name, value in parameters.items() if isinstance(value, Mapping)]
        self.is_layered = bool(layer_types)
        is_uniform = self.model_type == "olmo3" and not parameters  # Only its scaling differs.
        if layer_types:
            if layer_type not in layer_types:
                raise ValueError(f"layer_type is {layer_type!r}; expected one of {layer_types}")
            parameters = parameters[layer_type]
        elif config.get(*_LAYERED) or (self.is_one_of(_rope_models.LAYERED) and not is_uniform):
            raise ValueError(
                "this config's layers differ in their RoPE, and it does not say how; "
                f"{_USE_AUTO_CONFIG}, and pass layer_type"
            )
        self._config = config.of_layers(layer_type) if layer_type else config
        self._parameters = parameters
        if self.model_type is None and (unknown := parameters.keys() - _PARAMETERS.split()):
            raise ValueError(f"the RoPE parameter {min(unknown)!r} is not supported")
        if not parameters:
            self._refuse_default("RoPE parameters", _rope_models.OWN_SCALING)
        _rope_models.check_layers(config, layer_type, self["rope_theta"])

    def is_one_of(self, model_types: frozenset[str]) -> bool:
        return self.model_type in model_types

    def has_rule_of(self, model_types: frozenset[str]) -> bool:
        """A config that names no model is taken at its word."""
        return self.model_type is None or self.is_one_of(model_types)

    def _refuse_default(self, name: str, model_types: frozenset[str]) -> None:
        if self._is_dictionary and self.is_one_of(model_types):
            raise ValueError(
                f"the config has no {name}, and {self.model_type} has a default of its own; "
                + _USE_AUTO_CONFIG
            )

    def get(self, name: str, default: Any = None) -> Any:
        found = [self._parameters.get(name)]
        if name in _IN_THE_CONFIG:
            found.append(self._config.get(*_IN_THE_CONFIG[name]))
        return next((value for value in found if value is not None), default)

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise ValueError(f"the config has no {name}")
        return value

    @property
    def kind(self) -> str:
        kind = str(self.get("rope_type") or self.get("type") or "default")
        if self.is_one_of(_rope_models.PHI3) and kind in ("su", "yarn"):
            return "longrope"
        return "default" if kind == "mrope" else kind

    @property
    def head_dim(self) -> int:
        own_name = _rope_models.HEAD_DIM_NAMES.get(self.model_type, "head_dim")
        if self._config.get("qk_rope_head_dim"):
            return self._config.size("qk_rope_head_dim")
        self._refuse_default("qk_rope_head_dim", _rope_models.OWN_LATENT_DIM)
        if self._config.get("head_dim", own_name):
            return self._config.size("head_dim", own_name)
        self._refuse_default(own_name, _rope_models.OWN_HEAD_DIM)
        if self.model_type is None and self._config.get("kv_channels"):
            return self._config.size("kv_channels")
        return self._config.head_dim

    @property
    def share(self) -> float:
        """Of the head, the part that turns."""
        share = self.get("partial_rotary_factor")
        if share is None and self.model_type == "mimo_v2_flash":  # Its default is in its model.
            raise ValueError("the config has no partial_rotary_factor")
        if share is None:
            self._refuse_default("partial_rotary_factor", _rope_models.OWN_SHARE)
        return 1 if share is None else float(share)

    @property
    def rotary_dim(self) -> int:
        if self._config.get("qk_rope_head_dim"):  # Latent attention names the part that turns.
            return self.head_dim
        if self.kind == "default" and not self.has_rule_of(_rope_models.PARTIAL):
            return self.head_dim
        given = self._config.get("rotary_dim") if self.has_rule_of(_rope_models.MINIMAX) else None
        if given and self.get("partial_rotary_factor") is None:
            return self._config.size("rotary_dim")
        return int(self.head_dim * self.share)

    @property
    def original_length(self) -> int:
        beside = None if self.is_layered else self._config.get(_ORIGINAL_LENGTH)
        return int(beside or self.get(_ORIGINAL_LENGTH) or self["max_position_embeddings"])

    @property
    def factor(self) -> float:
        return float(self.get("factor") or self["max_position_embeddings"] / self.original_length)


def _yarn(settings: _Settings, dim: int, base: float) -> Rotation:
    magnitude = settings.get("attention_factor")
    if magnitude is None and settings.get("mscale") and settings.get("mscale_all_dim"):
        growth = 0.1 * math.log(max(settings.factor, 1))
        magnitude = (1 + settings["mscale"] * growth) / (1 + settings["mscale_all_dim"] * growth)
    betas = settings.get("beta_fast") or 32, settings.get("beta_slow") or 1
    truncate = settings.is_layered or settings.get("truncate", True)
    length = settings.original_length
    return Rotation(
        *_core.yarn_rope(dim, base, settings.factor, length, *betas, truncate, magnitude)
    )


def _checked(lengths: Any, kind: str) -> Sequence[int]:
    if not isinstance(lengths, Sequence) or len(lengths) != 2:
        raise ValueError(
            f"the frequencies of {kind!r} RoPE depend on the sequence's length; "
            "expected lengths=(shortest, longest) to show that they stay the same"
        )
    return lengths


def _dynamic(settings: _Settings, dim: int, base: float, lengths: Any) -> Rotation:
    if settings.get("alpha") and settings.has_rule_of(_rope_models.HUNYUAN):
        frequencies = _core.linear_rope(dim, base * settings["alpha"] ** (dim / (dim - 2)), 1)
        return Rotation(frequencies, position_limit=settings.get("max_position_embeddings"))
    limit = settings["max_position_embeddings"]
    if max(_checked(lengths, "dynamic")) > limit:
        raise ValueError(
            f"dynamic RoPE changes its frequencies at each length above {limit}, "
            f"so keys cannot be moved at lengths {lengths}"
        )
    return Rotation(_core.linear_rope(dim, base, 1), position_limit=limit)


def _longrope(settings: _Settings, dim: int, base: float, lengths: Any) -> Rotation:
    limit = settings.original_length
    if min(_checked(lengths, "longrope")) <= limit < max(lengths):
        raise ValueError(
            f"longrope changes its frequencies above a length of {limit}, "
            f"so keys cannot be moved between lengths {lengths}"
        )
    reach = "long" if min(lengths) > limit else "short"
    # transformers' Phi-MoE changes only its magnitude.
    factors = settings["short_factor" if settings.model_type == "phimoe" else f"{reach}_factor"]
    plain = _core.linear_rope(dim, base, 1)
    if len(factors) != len(plain):
        raise ValueError(f"the config has {len(factors)} longrope factors; expected {len(plain)}")
    growth = math.log(max(settings.factor, 1)) / math.log(limit)
    magnitude = settings.get("attention_factor", math.sqrt(1 + growth))
    if settings.has_rule_of(_rope_models.PHIMOE):
        magnitude = settings.get(f"{reach}_mscale", magnitude)
    frequencies = [frequency / factor for frequency, factor in zip(plain, factors, strict=True)]
    return Rotation(frequencies, magnitude, None if reach == "long" else limit)


def _rotation(settings: _Settings, lengths: tuple[int, int] | None) -> Rotation:
    kind, base, dim = settings.kind, settings["rope_theta"], settings.rotary_dim
    if settings.model_type == "phimoe" and kind not in ("default", "longrope"):
        raise ValueError(f"RoPE of type {kind!r} is not supported for phimoe")
    if kind in ("default", "linear"):
        return Rotation(_core.linear_rope(dim, base, settings["factor"] if kind == "linear" else 1))
    if kind == "proportional":
        whole = _core.linear_rope(settings.head_dim, base, settings.get("factor", 1))
        turning = int(settings.share * settings.head_dim // 2)
        return Rotation([frequency * (pair < turning) for pair, frequency in enumerate(whole)])
    if kind == "llama3":
        factors = settings["factor"], settings["low_freq_factor"], settings["high_freq_factor"]
        return Rotation(_core.llama3_rope(dim, base, *factors, settings.original_length))
    if kind == "yarn":
        return _yarn(settings, dim, base)
    if kind not in ("dynamic", "longrope"):
        raise ValueError(f"RoPE of type {kind!r} is not supported")
    return (_dynamic if kind == "dynamic" else _longrope)(settings, dim, base, lengths)


def read_config(config: Any, layer_type: str | None, lengths: tuple[int, int] | None) -> Rotation:
    settings = _Settings(config, layer_type)
    rotation = _rotation(settings, lengths)
    sign = -1 if settings.is_one_of(_rope_models.BACKWARDS) else 1
    return rotation._replace(
        frequencies=[sign * frequency for frequency in rotation.frequencies],
        interleaved=settings.is_one_of(_rope_models.INTERLEAVED),
    )

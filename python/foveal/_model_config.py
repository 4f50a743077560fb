"""Reads a transformers config, or the dictionary in a config.json, whose names vary by model."""

from collections.abc import Mapping
from typing import Any

_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads")
_WIDTH = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
_HEAD_DIM = ("head_dim", "d_kv")
# As an older config.json names the overrides.
_OF_FULL_LAYERS = {
    "head_dim": "global_head_dim",
    "num_key_value_heads": "num_global_key_value_heads",
}


class ModelConfig:
    """The text model's settings. Methods that take several names use the first that is set."""

    def __init__(self, config: Any) -> None:
        if not isinstance(config, Mapping) and not hasattr(config, "__dict__"):
            raise TypeError(f"the config is {config!r}; expected a transformers config or a dict")
        self.source = self._outer = config
        if text_config := self.get("text_config"):
            self.source = ModelConfig(text_config).source

    def get(self, *names: str) -> Any:
        return _find(self.source, names)[1]

    def size(self, *names: str) -> int:
        name, value = _find(self.source, names)
        if value is None:
            raise ValueError(f"the config has no {name}")
        if type(value) is not int or value < 1:
            raise ValueError(f"the config's {name} is {value!r}; expected a positive integer")
        return value

    @property
    def layer_types(self) -> list[str]:
        return list(dict.fromkeys(self.get("layer_types") or ()))

    def of_layers(self, layer_type: str) -> "ModelConfig":
        """In some models the heads differ between types of layer."""
        overrides = self.get("per_layer_config")
        if layer_type not in self.layer_types:
            return self
        first = self.get("layer_types").index(layer_type)
        if not isinstance(self.source, Mapping):
            return self if overrides is None else ModelConfig(overrides[first])
        own = {int(index): settings for index, settings in (overrides or {}).items()}.get(first, {})
        if not overrides and layer_type == "full_attention":
            own = {name: value for name, old in _OF_FULL_LAYERS.items() if (value := self.get(old))}
        return ModelConfig({**self.source, **own})

    @property
    def width(self) -> int:
        return self.size(*_WIDTH)

    @property
    def heads(self) -> int:
        return self.size(*_HEADS)

    @property
    def kv_heads(self) -> int:
        if self.get("new_decoder_architecture"):  # Falcon, which then overlooks multi_query.
            return self.size("num_kv_heads", *_HEADS)
        return 1 if self.get("multi_query") else self.size("num_key_value_heads", *_HEADS)

    @property
    def head_dim(self) -> int:
        if self.get(*_HEAD_DIM):
            return self.size(*_HEAD_DIM)
        heads = self.heads
        return self.width // heads

    @property
    def dtype(self) -> Any:
        names = ("dtype", "torch_dtype")
        return self.get(*names) or _find(self._outer, names)[1]


def _find(config: Any, names: tuple[str, ...]) -> tuple[str, Any]:
    for name in names:
        value = config.get(name) if isinstance(config, Mapping) else getattr(config, name, None)
        if value is not None:
            return name, value
    return names[0], None

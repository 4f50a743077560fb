"""Gives a model foveal's linear layers, with its own weights or a quantised checkpoint's."""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from foveal.integrations.torch._linear import Linear, linear, swap_classes
from foveal.integrations.transformers._compressed import CompressedTensors
from foveal.integrations.transformers._gptq import Awq, Gptq

_Model = TypeVar("_Model", bound=nn.Module)
_READERS: dict[str, type[Gptq | Awq | CompressedTensors]] = {
    "gptq": Gptq,
    "awq": Awq,
    "compressed-tensors": CompressedTensors,
}
_HUB_OPTIONS = (
    "revision",
    "token",
    "cache_dir",
    "subfolder",
    "trust_remote_code",
    "local_files_only",
    "force_download",
    "proxies",
)


class _Conv1D(Conv1D):
    """GPT-2's linear layer, whose weight is [in, out]."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.t(), self.bias)


def swap_linear(model: _Model) -> _Model:
    """As `foveal.integrations.torch.swap_linear`, and it takes transformers' Conv1D too."""
    quantiser = getattr(model, "hf_quantizer", None)
    if quantiser is not None and not isinstance(quantiser, _Quantiser):
        raise ValueError(
            "swap_linear: another library has loaded these quantised weights; use load_quantised"
        )
    swap_classes(model, {nn.Linear: Linear, Conv1D: _Conv1D})
    return model


class _Stored(nn.Module):
    """Holds a layer's place while transformers loads the rest, and makes it expect these keys."""

    def __init__(self, tensors: dict[str, Tensor], depth: int, width: int) -> None:
        super().__init__()
        self.tensors, self.depth, self.width = tensors, depth, width
        for name, tensor in tensors.items():
            self.register_buffer(name, torch.empty_like(tensor, device="meta"))


def _stored_layers(
    model: PreTrainedModel, files: list[str] | None, marker: str
) -> dict[str, dict[str, Tensor]]:
    """The tensors of each quantised layer, by its name in the model."""
    if not files or not all(file.endswith(".safetensors") for file in files):
        raise ValueError("its weights are not in safetensors files")
    stored: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for file in files:
        for key, tensor in load_file(file).items():  # They are mapped, not read.
            layer, _, name = key.rpartition(".")
            stored[layer][name] = tensor

    changes = get_model_conversion_mapping(model)
    renamings = [one for one in changes if isinstance(one, WeightRenaming)]
    converters = [one for one in changes if isinstance(one, WeightConverter)]
    own, layers = model.state_dict(), {}
    for layer, tensors in stored.items():
        if tensors.keys() == {"scales"}:
            raise ValueError(f"it scales the activation {layer!r}, which foveal does not do")
        if marker not in tensors:
            continue
        key, converted = rename_source_key(
            f"{layer}.weight", renamings, converters, model.base_model_prefix, own
        )
        if converted is not None:
            raise ValueError(
                f"transformers joins or splits the layer {layer!r}, as it does experts"
            )
        if key in own:
            layers[key.removesuffix(".weight")] = tensors
    if not layers:
        raise ValueError(f"none of the model's layers has a {marker} in it")
    return layers


@register_quantization_config("foveal")
@dataclass
class _Config(QuantizationConfigMixin):
    quant_method: Any
    published: dict[str, Any]


@register_quantizer("foveal")
class _Quantiser(HfQuantizer):
    requires_calibration = True
    quantization_config: _Config

    def validate_environment(self, *args: Any, device_map: Any = None, **kwargs: Any) -> None:
        places = device_map.values() if isinstance(device_map, dict) else [device_map or "cpu"]
        if others := sorted({str(place) for place in places} - {"cpu"}):
            raise ValueError(
                f"load_quantised: device_map has {others[0]}; expected cpu, where the weights are "
                "packed. Move the model afterwards"
            )

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **kwargs: Any) -> None:
        published = self.quantization_config.published
        try:
            self._reader = _READERS[published["quant_method"]](published, model)
            layers = _stored_layers(model, kwargs["checkpoint_files"], self._reader.marker)
            for name, tensors in layers.items():
                layer = model.get_submodule(name)
                if not isinstance(layer, nn.Linear | Conv1D):
                    raise ValueError(
                        f"{name!r} is a quantised {type(layer).__name__}, and no linear layer"
                    )
                depth, width = (
                    layer.weight.shape if isinstance(layer, Conv1D) else layer.weight.t().shape
                )
                model.set_submodule(name, _Stored(tensors, depth, width))
        except ValueError as error:
            raise ValueError(f"load_quantised: cannot take this checkpoint: {error}") from error

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **kwargs: Any) -> None:
        for name in [name for name, one in model.named_modules() if isinstance(one, _Stored)]:
            stored: Any = model.get_submodule(name)
            # Copies, so that the model does not depend on its files.
            tensors = {key: tensor.clone() for key, tensor in stored.tensors.items()}
            try:
                layer = self._reader.layer(name, tensors, stored.depth)
                sizes = [layer.in_features, layer.out_features]
                if sizes != [stored.depth, stored.width]:
                    raise ValueError(
                        f"its sizes are {sizes}; expected {[stored.depth, stored.width]}"
                    )
            except (ValueError, KeyError) as error:
                reason = f"it has no {error}" if isinstance(error, KeyError) else error
                raise ValueError(
                    f"load_quantised: cannot take the layer {name!r}: {reason}"
                ) from error
            model.set_submodule(name, layer.eval())

    def is_serializable(self) -> bool:
        return False

    @property
    def is_trainable(self) -> bool:
        return False

    @property
    def is_compileable(self) -> bool:
        return True


def load_quantised(
    name: str | os.PathLike[str], model_class: Any = AutoModelForCausalLM, **options: Any
) -> Any:
    """Loads a GPTQ, AWQ or compressed-tensors checkpoint, with foveal's linear layers.

    `options` go to `model_class.from_pretrained`.
    """
    config = AutoConfig.from_pretrained(
        name, **{key: options[key] for key in _HUB_OPTIONS if key in options}
    )
    published = getattr(config, "quantization_config", None) or {}
    if (method := published.get("quant_method")) not in _READERS:
        raise ValueError(
            f"load_quantised: the checkpoint's quant_method is {method!r}; "
            f"expected one of {', '.join(_READERS)}"
        )
    config.quantization_config = {"quant_method": "foveal", "published": published}
    return swap_linear(model_class.from_pretrained(name, config=config, **options))

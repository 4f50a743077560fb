"""The rotation that a transformers model really applies, found by running its own code."""

import copy
import importlib.util
import inspect

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

from integrations.tiny_models import build, model_class, tiny_model

POSITION = 7


def code_of(config_class):
    name = config_class.__module__.replace("configuration_", "modeling_")
    if importlib.util.find_spec(name) is None:  # It runs on another model's code.
        name = model_class(config_class.model_type).__module__
    return vars(importlib.import_module(name))


def embedding_class(config_class):
    """The module that makes cos and sin for this config, if there is one."""
    found = [
        one
        for name, one in code_of(config_class).items()
        if isinstance(one, type) and "Rotary" in name
    ]
    takes = {one: inspect.signature(one).parameters.get("config") for one in found}
    own = [one for one in found if takes[one] and takes[one].annotation is config_class]
    return next(iter(own or [one for one in found if "Vision" not in one.__name__]), None)


def layer_types_of(config):
    parameters = getattr(config, "rope_parameters", None) or {}
    nested = [name for name, value in parameters.items() if isinstance(value, dict)]
    used = [name for name in nested if name in (getattr(config, "layer_types", None) or ())]
    return used or nested or [None]


def embedded(config, layer_type, length):
    """What the model's embedding gives for position 0 and POSITION, in a sequence that long."""
    embedding = embedding_class(type(config))(copy.deepcopy(config))
    positions = torch.tensor([[0, POSITION, length - 1]])
    own = {"layer_type": layer_type} if layer_type else {}
    try:
        return embedding(torch.zeros(1), positions, **own)
    except (IndexError, RuntimeError):  # It wants a position on each axis of a video.
        return embedding(torch.zeros(1), positions.expand(3, 1, -1), **own)


def turns(config, layer_type, length):
    """Each pair's turn at POSITION, as a complex number. Some come twice."""
    result = embedded(config, layer_type, length)
    return (result if isinstance(result, torch.Tensor) else torch.complex(*result))[0, 1]


def keys_by_function(config, layer_type, channels):
    """The same key at position 0 and at POSITION, by the function that the model's file has."""
    apply = code_of(type(config))["apply_rotary_pos_emb"]
    cos, sin = embedded(config, layer_type, 2 * POSITION)
    x = torch.randn(channels).expand(1, 1, 3, -1)
    try:
        return apply(x, x, cos, sin)[1][0, 0, :2, None]
    except TypeError:  # It rotates one array at a time.
        return apply(x, cos, sin)[0, 0, :2, None]


def _record(module, query, key, value, attention_mask, **keywords):
    _record.seen.append((getattr(module, "layer_idx", None), key[0, :, 0]))
    return sdpa_attention_forward(module, query, key, value, None)


AttentionInterface.register("record", _record)
AttentionMaskInterface.register("record", eager_mask)


def keys_by_model(kind):
    """A tiny model's config, and each layer's (index, keys, keys POSITION further on).

    A lone token attends to itself alone, so its keys differ only by the rotation.
    """
    eager, config, inputs = tiny_model(kind)
    model, runs = build(type(eager), config, "record", eager), []
    for position in (1, 1 + POSITION):  # Recurrent layers treat 0 apart.
        _record.seen = []
        model(input_ids=inputs["input_ids"][:1, :1], position_ids=torch.tensor([[position]]))
        runs.append(_record.seen)
    return config, [(index, first, later) for (index, first), (_, later) in zip(*runs, strict=True)]

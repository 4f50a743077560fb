"""Builds any of transformers' model types small, with random weights, and inputs that it takes."""

import copy
import importlib.util
import inspect
import re

import torch
import transformers
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import CONFIG_MAPPING, PreTrainedConfig
from transformers.models.auto import modeling_auto

TOKENS = 12
_VOCABULARY = 128
_MOST_WEIGHTS = 10_000_000
_LAYERS = re.compile(r"(?!.*(feat_extract|conv))(.*_)?(layers|n_layer|depth)")
_KV_HEADS = r".*(key_value_heads|kv_heads|kv_n_heads)"
_EXPERTS = r".*experts(_num)?"
# The first pattern that fits a setting's whole name gives its size, if that is smaller.
_SIZES = {
    r".*vocab(_size.*)?": _VOCABULARY,
    _KV_HEADS: 2,
    r".*(heads|n_head)": 4,
    r"rotary_dim": 8,
    r".*(head_dim|head_size)|d_kv|d_head|kv_channels|.*_rank": 16,
    r".*(experts_per_tok.*|top_?k_experts|moe_top_?k|moe_k)": 2,
    r"n_groups?|topk_group|.*shared_experts?|.*n_groups|first_k_dense_replace": 1,
    r"attn_layer_offset|depths": 1,
    r"attn_layer_period|full_attention_interval": 2,
    _EXPERTS: 4,
    r".*(sliding_window|sliding_window_size|local_attention|chunk_size|index_topk)": 4,
    r".*(d_state|state_size|state_dim)": 8,
    r"image_size": 64,
    r".*(hidden_size|hidden_dim|embed_dim|embedding_size|embedding_dim|n_embd|d_model|emb_dim)s?"
    r"|.*(intermediate|ffn|mlp|proj|projection|hidden_size_per).*_(size|dim|mlp|input)"
    r"|intermediate_size.*|d_ff|dff|d_inner|d_embed|dim|.*_width|.*d_ssm|conv_dim": 64,
}
# Settings that some default configs leave empty, though their model needs them.
_NEEDED = {
    "attn_layer_indices": [1],
    "vocabulary_map": {},
    "moe_intermediate_size": 16,
    **dict.fromkeys(("n_routed_experts", "num_experts"), 4),
    **dict.fromkeys(("n_shared_experts", "num_experts_per_tok", "top_k_experts"), 1),
}
_SECTIONS = {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [2, 3, 3]}}
# What the rules above do not get right.
_OWN = {
    **{k: {"head_dim": 16} for k in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    **dict.fromkeys(("glm4v_text", "glm_image_text", "glm_ocr_text"), _SECTIONS),
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 64, "hidden_size": 64},
    },
    "esm": {"vocab_size": _VOCABULARY, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "position_embedding_type": "rope"},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"qk_head_dim": 32},
    "mimo_v2_flash": {"head_dim": 24},  # A third of it turns.
    "nemotron": {"num_key_value_heads": 2},
    "step3p5": {"sliding_window": 4},
    "swin": {"window_size": 2},
    "xmod": {"default_language": "en_XX"},
}


def _shrunk(name, value):
    if isinstance(value, list | tuple) and re.fullmatch(r".*(heads|depths|sizes|conv_dim)", name):
        return [4 if "heads" in name else _shrunk(name, one) for one in value]
    if type(value) is not int:
        return value
    if re.search(r"token_(id|index)$|_index$|_id$", name) and value >= _VOCABULARY:
        return 1 if "pad" in name else _VOCABULARY - 1 - value % 16
    fitting = (size for pattern, size in _SIZES.items() if re.fullmatch(pattern, name))
    return min(value, next(fitting, value))


def _with_fewer_layers(given, layers):
    """Of lists with an entry for each layer, it keeps the first of each kind."""
    counts = {n: x for n, x in given.items() if _LAYERS.fullmatch(n) and type(x) is int}
    changed = {name: min(count, layers) for name, count in counts.items()}
    changed |= {name: 0 for name in counts if "shared" in name or "nextn" in name}
    count = max(counts.values(), default=0)
    lists = {n: x for n, x in given.items() if isinstance(x, list) and len(x) == count > layers}
    kinds = lists.get("layer_types") or next(iter(lists.values()), [])
    firsts = [kinds.index(kind) for kind in kinds]
    kept = sorted(list(dict.fromkeys([*firsts, *range(count)]))[:layers])
    return changed | {name: [values[i] for i in kept] for name, values in lists.items()}


def _settings(config, layers=2, groups=True, wide_heads=False):
    """What to change in a default config. `layers` of None leaves their count alone."""
    fields = type(config).__dataclass_fields__
    given = {name: value for name, value in vars(config).items() if name in fields}
    changed = {name: _shrunk(name, value) for name, value in given.items()}
    changed |= {name: x for name, x in _NEEDED.items() if given.get(name, x) is None}
    if layers:
        changed |= _with_fewer_layers(given, layers)
    if not groups or "qk_rope_head_dim" in given:
        changed |= {name: 4 for name, x in given.items() if x and re.fullmatch(_KV_HEADS, name)}
    if wide_heads and "vocab_size" in given:  # Sections of a rotation go by the head's size.
        changed |= {name: given[name] for name in given if "head_dim" in name}
        changed["hidden_size"] = 512
    changed = {n: x for n, x in changed.items() if x is not given.get(n) and x != given.get(n)}
    changed |= _OWN.get(config.model_type, {})
    for name, part in given.items():
        if isinstance(part, PreTrainedConfig) and name not in changed:
            own = {n: x for n in ("model_type", "rope_parameters") if (x := getattr(part, n, None))}
            if stages := getattr(part, "out_indices", None):
                own["out_indices"] = list(range(1, len(stages) + 1))  # One try has four layers.
            changed[name] = own | _settings(part, layers, groups, wide_heads)
    return changed


def _configs(kind):
    default = CONFIG_MAPPING[kind]()
    tries = [{}, {"groups": False}, {"layers": 4}, {"wide_heads": True}, {"layers": None}]
    settings = [*(_settings(default, **one) for one in tries), {}]
    return [one for index, one in enumerate(settings) if one not in settings[:index]]


def model_class(kind):
    """With a head for generation, if the type has one."""
    names = [name for name in vars(modeling_auto) if re.fullmatch(r"MODEL_\w*MAPPING_NAMES", name)]
    first = ["MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES", "MODEL_MAPPING_NAMES"]
    if kind not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        first[1:1] = [f"MODEL_FOR_{n}_MAPPING_NAMES" for n in ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT")]
    module = CONFIG_MAPPING[kind].__module__.replace("configuration_", "modeling_")
    for mapping in first + names:
        found = getattr(modeling_auto, mapping).get(kind)
        if found:
            found = getattr(transformers, found if isinstance(found, str) else found[0])
            if found.config_class is CONFIG_MAPPING[kind] or not importlib.util.find_spec(module):
                return found
    classes = vars(importlib.import_module(module)).values()
    return next(
        one
        for one in classes
        if getattr(one, "config_class", None) is CONFIG_MAPPING[kind] and "forward" in vars(one)
    )


def build(model_type, config, attention, like=None):
    """`like` gives the weights. New ones are large, so that a wrong key shows."""
    torch.manual_seed(0)
    model = model_type._from_config(
        copy.deepcopy(config), attn_implementation=attention, dtype=torch.float32
    )
    if like is not None:
        model.load_state_dict(like.state_dict())
        return model.eval()
    for weight in model.parameters():
        if weight.ndim > 1 and weight.is_floating_point():
            weight.data.normal_(0, max(weight[0].numel() if weight.ndim > 3 else 0, 64) ** -0.5)
        elif weight.is_floating_point():
            weight.data.add_(torch.rand_like(weight) * 0.3 * (weight.abs() < 0.01))  # Gates.
    return model.eval()


def _setting(config, names, default):
    parts = [config, *(x for x in vars(config).values() if isinstance(x, PreTrainedConfig))]
    found = (part.__dict__.get(name) for part in parts for name in names.split())
    return next((value for value in found if value), default)


def _padding(length):
    mask = torch.ones(3, length, dtype=torch.long)
    mask[1, : length // 4] = mask[2, length // 2 :] = 0
    return mask


def _inputs(model):
    """Guesses at a batch of three: a whole row, one padded on the left, and one on the right."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    text = {"input_ids": torch.randint(3, 30, (3, TOKENS)), "attention_mask": _padding(TOKENS)}
    size = _setting(config, "image_size", 64)
    size = (size, size) if isinstance(size, int) else size[-2:]
    colours, frames = _setting(config, "num_channels", 3), _setting(config, "num_frames", 2)
    bins = _setting(config, "num_mel_bins feature_projection_input_dim input_feat_per_channel", 80)
    steps = 2 * _setting(config, "max_source_positions", 32)
    width, others = (_setting(config, n, 64) for n in ("hidden_size", "encoder_hidden_size"))
    media = [
        {"pixel_values": (3, colours, *size)},
        {"pixel_values": (3, frames, colours, *size)},
        {"pixel_values_videos": (3, frames, colours, *size)},
        {"input_features": (3, 64, bins), "attention_mask": 64},
        {"input_features": (3, bins, steps)},
        {"input_values": (3, 4000), "attention_mask": 4000},
        {"input_values": (3, 1, 4000)},
        {"input_values": (3, _setting(config, "max_length", 64), bins)},
        {"query_embeds": (3, TOKENS, width), "encoder_hidden_states": (3, 5, others)},
        {"inputs_embeds": (3, TOKENS, width), "attention_mask": TOKENS},
    ]
    media = [
        {n: _padding(x) if isinstance(x, int) else torch.randn(x) for n, x in one.items()}
        for one in media
        if next(iter(one)) in takes
    ]
    if "grid_thw" in takes:  # Two images, as one row of patches.
        patch = _setting(config, "patch_size", 14) ** 2 * _setting(config, "temporal_patch_size", 1)
        grid = torch.tensor([[1, 4, 4], [1, 2, 4]])
        media = [{next(iter(takes)): torch.randn(24, 3 * patch), "grid_thw": grid}]
    if "bbox" in takes:
        text["bbox"] = torch.zeros(3, TOKENS, 4, dtype=torch.long)
    guesses = [text, *media, *(one | text for one in media)] if "input_ids" in takes else media
    if "decoder_input_ids" in takes:
        guesses = [one | {"decoder_input_ids": text["input_ids"][:, :5]} for one in guesses]
    return [{name: x for name, x in one.items() if name in takes} for one in guesses]


def first_output(model, **inputs):
    torch.manual_seed(0)  # Some models draw noise.
    return _first_tensor(model(**inputs))


def _first_tensor(output):
    leaves = torch.utils._pytree.tree_leaves(output)
    return next(x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point())


class _Positional(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *values):
        return _first_tensor(self.model(**dict(zip(self.names, values, strict=True))))


def traced(model, example, tracer="jit"):
    """A graph that takes the inputs by position."""
    model, values = _Positional(model, list(example)), tuple(example.values())
    if tracer == "export":
        return torch.export.export(model, values).module()
    if tracer == "make_fx":
        return make_fx(model)(*values)
    return torch.jit._trace.trace(model, values, check_trace=False)  # torch 2.16 hides its name.


def tiny_model(kind):
    """(model, config, inputs), with eager attention. Raises what the first attempt raised."""
    model_type, failure = model_class(kind), None
    for settings in _configs(kind):
        try:
            config = CONFIG_MAPPING[kind](**copy.deepcopy(settings))
            with torch.device("meta"):
                sketch = model_type._from_config(copy.deepcopy(config), attn_implementation="eager")
            if sum(x.numel() for x in (*sketch.parameters(), *sketch.buffers())) > _MOST_WEIGHTS:
                raise MemoryError("it stays large")
            guesses = _inputs(sketch)
        except Exception as error:
            failure = failure or error
            continue
        if not guesses:
            raise NotImplementedError("it takes inputs of a kind of its own")
        model = build(model_type, config, "eager")
        for inputs in guesses:
            try:
                if first_output(model, **inputs).isfinite().any():
                    return model, config, inputs
            except Exception as error:
                failure = failure or error
    raise failure or FloatingPointError("its output is not finite")

"""For every model type with a rotary embedding, `Rope.from_config` gives its own or refuses."""

import copy

import pytest
import torch
import transformers

import foveal
from foveal import Rope
from integrations import rotations
from integrations.model_pairs import IS_OLDEST
from integrations.rotations import POSITION

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

SHORT, LONG = 16, 40
SCALED = {"factor": 4.0, "original_max_position_embeddings": 32}
# What a default config needs to have a rotation, or one that its model can run.
TURNED_ON = {
    "esm": {"position_embedding_type": "rotary"},
    "granitemoehybrid": {"position_embedding_type": "rope"},
    "zamba2": {"use_mem_rope": True},
    "glm4v_text": {"partial_rotary_factor": 0.5},
    "glm_image_text": {"partial_rotary_factor": 0.5},
    **{kind: {"head_dim": 128} for kind in ("glm4_moe", "glm4v_moe_text", "qwen3_omni_moe_text")},
    "hunyuan_vl_text": {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [16, 24, 24]}},
}


@pytest.fixture(scope="module", params=sorted(transformers.CONFIG_MAPPING.keys()))
def config(request, offline):
    try:
        config = transformers.CONFIG_MAPPING[request.param](**TURNED_ON.get(request.param, {}))
    except Exception as error:
        pytest.skip(f"it has no default config: {str(error)[:100]!r}")
    if "text_config" in vars(config):
        pytest.skip("its text model is a type of its own")
    if not any("rope" in name or "rotary" in name for name in vars(config)):
        pytest.skip("it has no rotary embedding")
    return config


def is_known(config, outcome):
    """Only a type that is not listed, or a layer with no rotation, may be refused."""
    for layer_type in rotations.layer_types_of(config):
        try:
            Rope.from_config(config, layer_type=layer_type, lengths=(1, 1))
        except ValueError as error:
            if "is not known" in str(error):
                outcome("refused")
                return False
            assert "layers have no RoPE" in str(error)
    outcome("equal")
    return True


def variants(pairs, takes_a_share):
    """Changes to the RoPE parameters, each with a sequence's length."""
    longrope = SCALED | {
        "rope_type": "longrope",
        "short_factor": [1 + i / 100 for i in range(pairs)],
        "long_factor": [2 + i / 10 for i in range(pairs)],
        "short_mscale": 1.25,
        "long_mscale": 1.5,
    }
    yield {}, SHORT
    yield {"rope_type": "linear", "factor": 2.0}, SHORT
    yield {"rope_type": "dynamic", "factor": 2.0}, SHORT
    yield {"rope_type": "dynamic", "factor": 1.0, "alpha": 1000.0}, SHORT
    yield {"rope_type": "yarn", "truncate": False, **SCALED}, SHORT
    yield {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}, SHORT
    yield longrope, SHORT
    yield longrope, LONG
    if takes_a_share:
        yield {"rope_type": "default", "partial_rotary_factor": 0.5}, SHORT


def without(settings, name):
    return {
        key: without(value, name) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key != name
    }


def spellings(settings, layer_type):
    """A config.json as it is saved now, as it once was, and with defaults left out."""
    yield settings
    older = without(settings, "rope_parameters")
    if parameters := settings.get("rope_parameters"):
        parameters = dict(parameters[layer_type] if layer_type else parameters)
        beside = ("rope_theta", "partial_rotary_factor")
        older |= {name: parameters.pop(name) for name in beside if name in parameters}
        yield older
        yield older | {"rope_scaling": parameters}
    for name in ("head_dim", "kv_channels", "qk_rope_head_dim", "partial_rotary_factor"):
        if (fewer := without(settings, name)) != settings:
            yield fewer


def check_frequencies(default, settings, layer_type, length):
    try:
        is_default = settings == default.to_dict()
        config = default if is_default else type(default).from_dict(copy.deepcopy(settings))
        expected = rotations.turns(config, layer_type, length)
    except Exception:
        return 0  # The model itself does not take these settings.
    checked = 0
    for source in (config, settings):
        try:
            rope = Rope.from_config(source, layer_type=layer_type, lengths=(length, length))
        except ValueError:
            continue
        angles = torch.tensor(rope.frequencies).abs() * POSITION
        turns = torch.polar(torch.full_like(angles, rope.magnitude), angles)
        assert any(
            one.shape == expected.shape and torch.allclose(one, expected, atol=2e-5)
            for one in (turns, turns.repeat(2), turns.repeat_interleave(2))
        ), (
            type(source),
            layer_type,
            {n: x for n, x in settings.items() if "ro" in n or "dim" in n},
        )
        checked += 1
    return checked


def test_frequencies(config, outcome):
    if not is_known(config, outcome):
        return
    saved, checked = config.to_dict(), 0
    for layer_type in rotations.layer_types_of(config):
        for settings in spellings(saved, layer_type):
            checked += check_frequencies(config, settings, layer_type, SHORT)
        if "rope_parameters" not in saved or not checked:
            continue
        pairs = len(Rope.from_config(config, layer_type=layer_type, lengths=(1, 1)).frequencies)
        # With a share, these models' embeddings no longer fit their layers.
        is_broken = IS_OLDEST and config.model_type == "gpt_neox_japanese"
        for change, length in variants(pairs, "qk_rope_head_dim" not in saved and not is_broken):
            settings = copy.deepcopy(saved)
            parameters = settings["rope_parameters"]
            (parameters[layer_type] if layer_type else parameters).update(change)
            check_frequencies(config, settings, layer_type, length)
    assert checked >= 2


def assert_moves(first, later, rope):
    moved = first.clone()
    foveal.move_keys(moved, torch.tensor(0), torch.tensor(POSITION), rope)
    assert (moved - later).norm() < 1e-4 * later.norm()


def test_keys(config, outcome):
    """The pairing and the direction, in a tiny model if there is one."""
    if not is_known(config, outcome):
        return
    try:
        tiny, layers = rotations.keys_by_model(config.model_type)
    except Exception:
        tiny, layers = config, []
    if not any(not torch.allclose(first, later, atol=1e-4) for _, first, later in layers):
        layer_type = rotations.layer_types_of(config)[0]
        rope = Rope.from_config(config, layer_type=layer_type, lengths=(1, SHORT))
        keys = rotations.keys_by_function(config, layer_type, 2 * len(rope.frequencies))
        assert_moves(keys[:1], keys[1:], rope)
        outcome("by its function")
        return
    types = getattr(tiny, "layer_types", None)
    still, turning = set(), set()
    for index, first, later in layers:
        layer_type = types[index] if types and index is not None and index < len(types) else None
        if torch.allclose(first, later, atol=1e-4):
            still.add(layer_type)
            continue
        turning.add(layer_type)
        rope = Rope.from_config(tiny, layer_type=layer_type, lengths=(1, SHORT))
        part = slice(-2 * len(rope.frequencies) if hasattr(tiny, "qk_rope_head_dim") else 0, None)
        assert_moves(first[None, :, part], later[None, :, part], rope)
    for layer_type in still - turning:
        with pytest.raises(ValueError, match=r"no RoPE|expected one of"):
            Rope.from_config(tiny, layer_type=layer_type, lengths=(1, SHORT))

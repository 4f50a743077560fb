"""Rope.from_config, against transformers' own frequencies."""

import copy
import itertools
import runpy
from pathlib import Path

import pytest
import torch
import transformers
from transformers import Gemma4TextConfig, LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.gemma4.modeling_gemma4 import Gemma4TextRotaryEmbedding

import foveal
from foveal import Rope
from integrations import rotations

SCALED = {"factor": 4.0, "original_max_position_embeddings": 1024}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 100 for i in range(32)],
    "long_factor": [2 + i / 10 for i in range(32)],
    **SCALED,
}
MSCALES = {"short_mscale": 1.25, "long_mscale": 1.5}
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0}


def config_with(parameters):
    return LlamaConfig(
        head_dim=64, max_position_embeddings=4096, rope_parameters={"rope_theta": 5e4, **parameters}
    )


@pytest.mark.parametrize(
    ("parameters", "length"),
    [
        ({"rope_type": "linear", "factor": 2.0, "partial_rotary_factor": 0.5}, 10),
        ({"rope_type": "proportional", "partial_rotary_factor": 0.25}, 10),
        ({"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}, 10),
        ({"rope_type": "yarn", **SCALED}, 10),
        ({"rope_type": "yarn", "truncate": False, "beta_fast": 16, **SCALED}, 10),
        ({"rope_type": "yarn", "mscale": 1.0, "mscale_all_dim": 0.7, **SCALED}, 10),
        (DYNAMIC, 4096),
        (LONGROPE, 1024),
        (LONGROPE, 1025),
    ],
)
def test_matches_transformers(parameters, length):
    config = config_with(parameters)
    frequencies, magnitude = ROPE_INIT_FUNCTIONS[parameters["rope_type"]](config, seq_len=length)
    for source in (config, config.to_dict()):
        rope = Rope.from_config(source, lengths=(length, length))
        torch.testing.assert_close(torch.tensor(rope.frequencies), frequencies, rtol=2e-6, atol=0)
        assert rope.magnitude == pytest.approx(magnitude)


def test_an_older_config_json():
    config = {"hidden_size": 64, "num_attention_heads": 16, "rope_theta": 100}
    assert Rope.from_config(config).frequencies == pytest.approx((1, 0.1))
    config["rope_scaling"] = {"type": "linear", "factor": 2}
    assert Rope.from_config({"text_config": config}).frequencies == pytest.approx((0.5, 0.05))


@pytest.mark.parametrize(
    "settings",
    [{"rotary_emb_base": 100, "rotary_pct": 0.25}, {"rope_theta": 100, "rotary_dim": 4}],
    ids=["gpt_neox", "minimax"],
)
def test_other_names_for_a_partly_rotated_head(settings):
    assert Rope.from_config({"head_dim": 16, **settings}).frequencies == pytest.approx((1, 0.1))


def test_layers_with_heads_of_their_own_size():
    config = Gemma4TextConfig()
    embedding = Gemma4TextRotaryEmbedding(config)
    for source, kind in itertools.product((config, config.to_dict()), set(config.layer_types)):
        frequencies = torch.tensor(Rope.from_config(source, layer_type=kind).frequencies)
        expected = getattr(embedding, f"{kind}_inv_freq")
        torch.testing.assert_close(frequencies, expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("config.json", "expected a transformers config or a dict"),
        ({"head_dim": 8}, "has no rope_theta"),
        ({"head_dim": 8, "rope_theta": 1e4, "rope_scaling": "yarn"}, "expected a dict"),
        ({"head_dim": 8, "rope_theta": 1e6, "rope_local_base_freq": 1e4}, "AutoConfig"),
        ({"head_dim": 8, "rope_theta": 1e4, "rope_scaling": LONGROPE}, "32 longrope factors"),
    ],
)
def test_a_config_that_cannot_be_read(config, message):
    with pytest.raises((TypeError, ValueError), match=f"^Rope.from_config: .*{message}"):
        Rope.from_config(config, lengths=(1, 9))


def test_settings_for_each_layer_type():
    layers = {"full_attention": {"rope_theta": 100}, "sliding_attention": {"rope_theta": 4}}
    config = {"head_dim": 4, "rope_parameters": layers}
    assert Rope.from_config(config, layer_type="sliding_attention").frequencies == (1, 0.5)
    with pytest.raises(ValueError, match="layer_type is None"):
        Rope.from_config(config)


@pytest.mark.parametrize(
    ("parameters", "lengths", "message"),
    [
        (DYNAMIC, None, "expected lengths="),
        (DYNAMIC, (5000, 5000), "at each length above 4096"),
        (LONGROPE, (1024, 1025), "above a length of 1024"),
    ],
)
def test_frequencies_that_change_are_refused(parameters, lengths, message):
    with pytest.raises(ValueError, match=message):
        Rope.from_config(config_with(parameters), lengths=lengths)


def test_frequencies_that_would_change_limit_the_positions():
    assert Rope.from_config(config_with(DYNAMIC), lengths=(1, 9)).position_limit == 4096
    assert Rope.from_config(config_with(LONGROPE), lengths=(1, 9)).position_limit == 1024


@pytest.mark.parametrize(
    ("kind", "settings", "pairs", "length"),
    [
        ("hunyuan_v1_dense", {"head_dim": 64, "rope_parameters": DYNAMIC | {"alpha": 1e3}}, 32, 9),
        ("mistral4", {}, 32, 9),
        ("phimoe", {"hidden_size": 2048, "rope_parameters": LONGROPE | MSCALES}, 32, 9),
        ("phimoe", {"hidden_size": 2048, "rope_parameters": LONGROPE | MSCALES}, 32, 2000),
        ("jetmoe", {}, 64, 9),
        ("nanochat", {}, 64, 9),
        ("cohere", {}, 64, 9),
        ("llama", {"partial_rotary_factor": 0.5}, 64, 9),
    ],
)
def test_a_models_own_rules(kind, settings, pairs, length):
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(settings))
    cos, sin = rotations.embedded(config, None, length)
    x = torch.randn(1, 1, 3, 2 * pairs)
    expected, _ = rotations.code_of(type(config))["apply_rotary_pos_emb"](x, x, cos, sin)
    for source in (config, config.to_dict()):
        rope = Rope.from_config(source, lengths=(length, length))
        assert len(rope.frequencies) == pairs
        actual = foveal.apply_rope(x[0, 0, :2, None], torch.tensor([0, rotations.POSITION]), rope)
        torch.testing.assert_close(actual[:, 0], expected[0, 0, :2], rtol=0, atol=1e-5)


def test_the_pairing_can_be_chosen():
    config = {"model_type": "cohere", "head_dim": 8, "rope_theta": 1e4}
    assert not Rope.from_config(config, interleaved=False).interleaved


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "next_years"}, "model type 'next_years' is not known"),
        ({"model_type": "dinov3_vit"}, "is not one that a Rope describes"),
        ({"rope_scaling": {"rope_type": "linear", "factor": 2, "beta": 3}}, "parameter 'beta'"),
        ({"model_type": "glm"}, "no partial_rotary_factor, and glm has a default"),
        ({"model_type": "falcon", "alibi": True}, "has no RoPE"),
        ({"model_type": "cohere2"}, "full_attention layers have no RoPE"),
        ({"model_type": "granite_swa", "layer_rope_theta": [1e4, 1e6]}, "bases of their own"),
    ],
)
def test_a_rotation_that_is_not_known_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Rope.from_config({"head_dim": 8, "rope_theta": 1e4} | settings, layer_type="full_attention")


@pytest.mark.download
@pytest.mark.gpu  # If there is one.
def test_a_real_models_cache_moves(capsys):
    runpy.run_path(Path(__file__).parents[3] / "examples/move_cache.py")["main"]()
    assert "Paris" in capsys.readouterr().out

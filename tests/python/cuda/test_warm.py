import json
import random

import pytest

import foveal
from foveal import _core, _warm
from foveal._cli import main
from foveal._explain import planning_arguments

LLAMA = {"num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096}
FALCON = {"n_head": 128, "hidden_size": 8192, "multi_query": True, "num_kv_heads": 8}
LAYERED = LLAMA | {"layer_types": ["sliding_attention", "full_attention"]}


def test_layers_of_a_config():
    assert _warm.layers_of(LLAMA) == [_warm.Layer(32, 8, 128, 128, "bf16")]
    assert _warm.layers_of({"n_head": 12, "n_embd": 768, "torch_dtype": "float32"}) == [
        _warm.Layer(12, 12, 64, 64, "f32")
    ]
    gemma = {**LLAMA, "head_dim": 256, "sliding_window": 4096, "attn_logit_softcapping": 50.0}
    assert _warm.layers_of({"text_config": gemma, "dtype": "float16"}) == [
        _warm.Layer(32, 8, 256, 256, "f16", window=window, softcap=True) for window in (None, 4096)
    ]
    latent = {**LLAMA, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    assert _warm.layers_of(latent) == [_warm.Layer(32, 8, 192, 128)]


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        ({"num_heads": 32, "d_model": 1024, "d_kv": 128}, [(32, 32, 128)]),
        ({"decoder_attention_heads": 6, "d_model": 384}, [(6, 6, 64)]),
        ({"n_heads": 12, "dim": 768}, [(12, 12, 64)]),
        (FALCON, [(128, 1, 64)]),
        (FALCON | {"new_decoder_architecture": True}, [(128, 8, 64)]),
        (LAYERED | {"per_layer_config": {"01": {"head_dim": 512}}}, [(32, 8, 128), (32, 8, 512)]),
        (LAYERED | {"global_head_dim": 512}, [(32, 8, 128), (32, 8, 512)]),
    ],
    ids=["t5", "whisper", "distilbert", "falcon-7b", "falcon-40b", "gemma4", "older gemma4"],
)
def test_each_models_names_for_its_sizes(config, sizes):
    assert [(x.heads, x.kv_heads, x.head_dim) for x in _warm.layers_of(config)] == sizes


@pytest.mark.parametrize(
    ("device", "form", "layer"),
    [
        ("h100", "paged", _warm.Layer(32, 8, 128, 128)),
        ("h100", "beams", _warm.Layer(8, 4, 256, 256, window=1024)),
        ("h100", "dense", _warm.Layer(64, 64, 64, 64, mask="bool")),
        ("l4", "cached", _warm.Layer(9, 3, 64, 64, "f16")),
        *(
            pytest.param(device, form, layer, marks=pytest.mark.full)
            for device in ("h100", "a100")
            for form in ("dense", "cached", "packed", "paged", "left-padded", "beams")
            for layer in (
                _warm.Layer(12, 12, 64, 64, mask="bool"),
                _warm.Layer(12, 4, 80, 80, mask="f32", prepared_mask=True),
                _warm.Layer(28, 4, 128, 128, kv_dtype="e4m3", window=4096),
                _warm.Layer(8, 4, 256, 256, window=1024, softcap=True),
            )
        ),
    ],
)
def test_no_request_needs_a_kernel_that_was_left_out(device, form, layer):
    model = foveal.device_model(device)
    kernels = _core.KernelSet()
    _warm.add_layer(kernels, layer, model, (form,), 16)
    listed = len(kernels)
    rng = random.Random(0)
    for _ in range(2000):
        batch, queries, keys = (int(2 ** rng.uniform(0, bits)) for bits in (9, 13, 18))
        arrays, options = _warm._call(layer, form, 16, batch, queries, keys)
        options |= rng.choice(_warm._scale_forms(layer, arrays[1]))
        options |= {
            flag: rng.random() < 0.5 for flag in ("causal", "return_lse", "batch_invariant")
        }
        kernels.add_attention(*planning_arguments(model, arrays, options), False)
        assert len(kernels) == listed, (batch, queries, keys, options)


@pytest.mark.skipif(not _core.kernel_cache_status()["compiler"], reason="needs NVRTC")
def test_the_command_writes_a_bundle(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps({"n_head": 2, "n_embd": 32}))
    bundle = tmp_path / "kernels.bundle"
    arguments = ["--config", str(tmp_path), "--dtype", "f32", "--calls", "dense"]
    assert main(["warm", *arguments, "--device", "a100", "-o", str(bundle)]) == 0
    count = int(capsys.readouterr().out.split()[0])
    assert bundle.read_bytes().startswith(b"FOVEALKB")
    assert bundle.read_bytes().count(b"\x7fELF") == count > 0


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        ("--device h100", None, "--config or --head-dim"),
        ("--head-dim 64 --device mi355x", None, "expected an NVIDIA GPU"),
        ("--head-dim 1000 --device h100", None, "head size"),
        ("--head-dim 64 --heads 8 --kv-heads 3 --device h100", None, "divisor"),
        ("--device h100", "[]", "config.json: the config is []"),
        ("--device h100", "{", "config.json is not JSON"),
        ("--device h100", '{"dtype": "auto"}', "dtype is auto"),
        ("--device h100", '{"n_head": 4}', "has no hidden_size"),
        ("--device h100", '{"n_head": "4"}', "n_head is '4'"),
    ],
)
def test_bad_input_is_named(tmp_path, capsys, arguments, config, message):
    given = arguments.split()
    if config:
        (tmp_path / "config.json").write_text(config)
        given += ["--config", str(tmp_path)]
    assert main(["warm", *given, "-o", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

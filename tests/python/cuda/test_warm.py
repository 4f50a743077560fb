import json
import random
from functools import partial

import pytest

import foveal
from foveal import ArraySpec, _core, _warm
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
    _warm.add(kernels, layer, model, (form,), 16)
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


def _server_step(rng, heads, kv_heads, size, cache="bfloat16", page=16, trees=False, **options):
    """Packed queries over pages, as vLLM passes them: some decodes, then perhaps some prompts."""
    drafts = rng.choice((1, 1, 1, 2, 4, 8))
    prompts = [int(2 ** rng.uniform(0, 13)) for _ in range(rng.choice((0, 0, 1, 3)))]
    queries = [drafts] * int(2 ** rng.uniform(0, 8.5) - bool(prompts)) + prompts
    batch = len(queries)
    q = ArraySpec((sum(queries), heads, size), strides=((heads + 2 * kv_heads) * size, size, 1))
    strides = (2 * page * kv_heads * size, 2 * kv_heads * size, 2 * size, 1)
    pool = ArraySpec((20000, page, kv_heads, size), cache, strides)
    options |= {
        "causal": True,
        "cu_seqlens_q": ArraySpec((batch + 1,), "int32"),
        "kv_lens": ArraySpec((batch,), "int32"),
        "page_table": ArraySpec((batch, 32768 // page), "int32"),
        "max_seqlen_q": max(queries),
        "max_seqlen_k": max(int(2 ** rng.uniform(0, 15)), *queries),
    }
    if trees:
        options["draft_mask"] = ArraySpec((sum(queries), max(queries)), "bool")
    if "shared_prefix" in options:
        options["max_seqlen_k"] += options["shared_prefix"]
    return partial(foveal.attention, q, pool, pool, **options)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((32, 8, 128), {}),
        ((32, 8, 128), {"batch_invariant": True}),
        ((28, 4, 128, "float8_e4m3fn"), {"k_scale": ArraySpec((1,), "float32")}),
        ((64, 8, 64), {"window": (127, 0), "sinks": ArraySpec((64,), "float32")}),
        ((8, 4, 256), {"softcap": 50.0}),
        ((32, 8, 128), {"page": 1, "trees": True}),
        ((32, 8, 128), {"shared_prefix": 4096}),
    ],
)
def test_a_servers_steps_plan_only_the_builds_listed_for_one(sizes, options):
    h100, kernels, rng = foveal.device_model("h100"), _core.KernelSet(), random.Random(1)
    _warm.add(kernels, _server_step(rng, *sizes, **options), h100, (), 16)
    listed = len(kernels)
    assert listed <= (128 if "shared_prefix" in options else 64)
    for _ in range(600):
        step = _server_step(rng, *sizes, **options)
        kernels.add_attention(*planning_arguments(h100, step.args, step.keywords), False)
        assert len(kernels) == listed, step


@pytest.mark.parametrize("device", ["h100", "a100"])
@pytest.mark.parametrize(("n", "k", "example_rows"), [(6144, 4096, 2), (200, 1004, 1)])
def test_no_count_of_rows_needs_a_matmul_that_was_left_out(device, n, k, example_rows):
    model, kernels, rng = foveal.device_model(device), _core.KernelSet(), random.Random(2)
    weight = ArraySpec((k, n), strides=(1, k))
    _warm.add(kernels, partial(foveal.matmul, ArraySpec((example_rows, k)), weight), model, (), 16)
    listed = len(kernels)
    for rows in [*range(1, 130), *(int(2 ** rng.uniform(7, 20)) for _ in range(500))]:
        kernels.add_matmul(*planning_arguments(model, (ArraySpec((rows, k)), weight), {}), False)
        assert len(kernels) == listed, rows


def test_the_linear_layers_of_a_config():
    calls = _warm.linear_calls_of(LLAMA | {"intermediate_size": 14336, "vocab_size": 1000})
    weights = {tuple(call.args[1].shape) for call in calls}
    assert weights == {(4096, 4096), (4096, 1024), (4096, 14336), (14336, 4096), (4096, 1000)}


def test_the_cpu_needs_no_kernel():
    before = foveal.compilations()
    assert foveal.warm(LLAMA, device="cpu") == 0
    assert foveal.compilations() == before


_X = ArraySpec((64, 64))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LLAMA, {"calls": "paged"}, "calls is 'paged'"),
        (LLAMA, {"calls": ["prefill"]}, "expected a list of dense"),
        (LLAMA, {"threads": 0}, "threads is 0"),
        (LLAMA, {"page_size": 1.5}, "page_size is 1.5"),
        (LLAMA, {"device": "cpu"}, "expected an NVIDIA or AMD GPU"),
        (foveal.Layer(8, 8, 64), {"calls": ["linear"]}, "needs a config"),
        ([partial(print)], {}, "expected one of foveal.attention"),
        (partial(foveal.matmul, _X, _X, tile=(64, 64)), {}, "hold for one length"),
        (partial(foveal.matmul, ArraySpec((0, 64)), _X), {}, "result is empty"),
        ("llama", {}, "expected a transformers config"),
    ],
)
def test_warm_names_a_bad_argument(tmp_path, model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        foveal.warm(model, **{"device": "h100", "bundle": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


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
        ("--head-dim 64 --device max1550", None, "expected an NVIDIA or AMD GPU"),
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

"""Quantised checkpoints under `--quantization foveal`, against their weights' true values."""

from functools import partial

import pytest
import torch
import transformers
from vllm.model_executor.kernels import linear as kernels

import foveal
from checkpoints import gptq, save_checkpoint, save_quantised, words
from foveal import _core, _warm
from hosts.reference import PROMPTS, assert_greedy, scorer
from hosts.test_vllm import ON_GPU, engine, generate
from hosts.test_vllm_fusions import COMPILED, NEW, compiler, random_model  # noqa: F401

pytestmark = pytest.mark.full

E4M3 = torch.float8_e4m3fn
SHARDS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def compressed(form, weights, inputs=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    settings = {"quant_method": "compressed-tensors", "format": form, "ignore": ["lm_head"]}
    return settings | {"config_groups": {"all": group}}


def integers(bits, group_size, symmetric=True):
    weights = {"type": "int", "num_bits": bits, "symmetric": symmetric, "group_size": group_size}
    return compressed(
        "pack-quantized", weights | {"strategy": "group" if group_size else "channel"}
    )


def floats(strategy, inputs):
    e4m3 = {"type": "float", "num_bits": 8}
    weights = e4m3 | {"strategy": strategy}
    if strategy == "block":
        weights["block_structure"] = [128, 128]
    return compressed("float-quantized", weights, e4m3 | inputs)


def store_integers(n, k, args):
    bits, size, middle = args["num_bits"], args["group_size"] or k, 1 << args["num_bits"] - 1
    codes, scales = (
        torch.randint(2 * middle, (n, k)),
        (torch.rand(n, k // size) / 4 / middle).half(),
    )
    stored = {"weight_packed": words(codes, bits), "weight_scale": scales}
    zeros = torch.full(scales.shape, middle)
    if not args["symmetric"]:
        zeros += torch.randint(-middle // 2, middle // 2, scales.shape)
        stored["weight_zero_point"] = words(zeros.T, bits).T.contiguous()
    true = (codes - zeros.repeat_interleave(size, 1)) * scales.float().repeat_interleave(size, 1)
    return true, stored | {"weight_shape": torch.tensor([n, k])}


def store_floats(n, k, strategy, static, name="weight_scale"):
    codes = (64 * torch.randn(n, k)).to(E4M3)
    shape = {"tensor": (1, 1), "channel": (n, 1), "block": (n // 128, k // 128)}[strategy]
    # vLLM would round layers with one scale each again, to the largest of those that it joins.
    scales = torch.full(shape, 2**-10) if strategy == "tensor" else (1 + torch.rand(shape)) / 1500
    spread = scales.repeat_interleave(n // shape[0], 0).repeat_interleave(k // shape[1], 1)
    stored = {"weight": codes, name: scales.view(1) if strategy == "tensor" else scales}
    return codes.float() * spread, stored | (
        {"input_scale": torch.tensor([2**-5])} if static else {}
    )


def store_of(settings):
    if settings["quant_method"] == "fp8":
        if "weight_block_size" in settings:
            return partial(store_floats, strategy="block", static=False, name="weight_scale_inv")
        static = settings["activation_scheme"] == "static"
        return partial(store_floats, strategy="tensor", static=static)
    group = settings["config_groups"]["all"]
    if group["weights"]["type"] == "int":
        return partial(store_integers, args=group["weights"])
    static = not group["input_activations"]["dynamic"]
    return partial(store_floats, strategy=group["weights"]["strategy"], static=static)


@pytest.fixture
def checkpoint(random_model, tmp_path):  # noqa: F811
    """Saves a quantised model, and returns its folder and that of its true values."""

    @torch.no_grad()
    def save(settings, folder=tmp_path / "quantised"):
        true = random_model("llama", intermediate_size=384, attention_bias=True, mlp_bias=True)
        model = transformers.AutoModelForCausalLM.from_pretrained(true)
        folder.mkdir(exist_ok=True)
        if settings["quant_method"] in ("gptq", "awq"):
            save_quantised(model, folder, settings)
        else:
            state = model.state_dict()
            for name, layer in model.model.named_modules(prefix="model"):
                if isinstance(layer, torch.nn.Linear):
                    weight, stored = store_of(settings)(*layer.weight.shape)
                    del state[f"{name}.weight"]
                    state |= {f"{name}.{key}": value for key, value in stored.items()}
                    layer.weight.copy_(weight)
            save_checkpoint(model, state, folder, settings)
        model.save_pretrained(true := tmp_path / "true")
        return str(folder), true

    return save


@pytest.fixture
def products(monkeypatch):
    """Each product's weight dtype and activation. On an H100, start-up must have built them all."""
    from foveal.integrations.vllm import _linear, _quantised

    seen, unbuilt, matmul, warm = set(), [], foveal.matmul, foveal.warm
    h100, built = foveal.device_model("h100"), _core.KernelSet()

    def record_warm(entries, **settings):
        entries = [
            partial(matmul, *one.args, **one.keywords) if getattr(one, "func", 0) is record else one
            for one in entries
        ]
        for entry in entries:
            _warm.add(built, entry, h100, (), page_size=1)
        return warm(entries, **settings)

    def record(a, b, **options):
        before = len(built)
        built.add_matmul(h100, (a, b), options, False)
        if len(built) > before:
            unbuilt.append((a.shape, b.shape, b.dtype))
        seen.add((b.dtype, options["activation"]))
        return matmul(a, b, **options)

    _linear._build_kernels.cache_clear()
    _quantised._warm.cache_clear()
    monkeypatch.setattr(foveal, "warm", record_warm)
    monkeypatch.setattr(foveal, "matmul", record)
    yield seen
    assert not unbuilt


@torch.no_grad()
def assert_each_layer_is_exact(model, true):
    """For inputs that e4m3 holds exactly, whether it is scaled by tensor, token or group."""
    reference = transformers.AutoModelForCausalLM.from_pretrained(true).model.layers[1]
    layer = model.model.layers[1]
    for part, name in [("self_attn", "qkv_proj"), ("mlp", "down_proj")]:
        parts = [reference.get_submodule(f"{part}.{one}") for one in SHARDS.get(name, [name])]
        x = torch.randint(-7, 8, (3, parts[0].in_features)) / 2
        x[:, ::128] = 14
        expected = torch.cat([one(x) for one in parts], 1)
        actual = layer.get_submodule(f"{part}.{name}")(x.to("cuda" if ON_GPU else "cpu").half())
        actual = actual[0] if isinstance(actual, tuple) else actual
        assert (actual.cpu() - expected).norm() < 5e-3 * expected.norm()


def serve(checkpoint, tolerance, **settings):
    folder, true = checkpoint
    with engine(folder, quantization="foveal", dtype="float16", **settings) as llm:
        compiled = foveal.compilations()
        assert_greedy(scorer(true), PROMPTS, *generate(llm, PROMPTS), tolerance)
        assert foveal.compilations() == compiled
        if "tensor_parallel_size" not in settings:
            llm.apply_model(partial(assert_each_layer_is_exact, true=true))


def symmetric_gptq(bits, group_size, desc_act=False):
    return gptq(bits, group_size, sym=True, desc_act=desc_act)


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "gemm"}
BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
LOGITS = (torch.float16, None)
INTEGERS = {
    "gptq": (symmetric_gptq(4, 128), torch.int32),
    "gptq, reordered": (symmetric_gptq(4, 32, desc_act=True), torch.int32),
    "gptq, 8 bits": (symmetric_gptq(8, 128), torch.int8),
    "awq": (AWQ, torch.int32),
    "4 bits with zeros": (integers(4, 128, symmetric=False), torch.int32),
    "8 bits by channel": (integers(8, None), torch.int8),
    "8 bits in small groups": (integers(8, 32), torch.int32),
}
FLOATS = {
    "static": {"quant_method": "fp8", "activation_scheme": "static"},
    "dynamic": {"quant_method": "fp8", "activation_scheme": "dynamic"},
    "blocks": BLOCKS,
    "by channel": floats("channel", {"strategy": "token", "dynamic": True}),
    "by block": floats("block", {"strategy": "group", "group_size": 128, "dynamic": True}),
}


@pytest.mark.parametrize(("settings", "dtype"), INTEGERS.values(), ids=INTEGERS)
def test_integer_weights(checkpoint, products, settings, dtype):
    if NEW and settings.get("desc_act"):
        pytest.skip("vLLM has dropped reordered rows")
    if not ON_GPU and settings.get("bits") == 8:
        pytest.skip("vLLM refuses them on a CPU")
    serve(checkpoint(settings), 0.05)
    assert products == {(dtype, None), (dtype, "swiglu"), LOGITS}


@pytest.mark.parametrize("settings", FLOATS.values(), ids=FLOATS)
def test_e4m3_weights_and_inputs(checkpoint, products, settings):
    serve(checkpoint(settings), 0.8)  # The reference does not round its inputs.
    assert products == {(E4M3, None), LOGITS}


@pytest.mark.parametrize(
    ("settings", "tolerance"), [(AWQ, 0.05), (BLOCKS, 0.8)], ids=["awq", "e4m3"]
)
def test_compiled(checkpoint, products, compiler, settings, tolerance):  # noqa: F811
    serve(checkpoint(settings), tolerance, **COMPILED)


def test_new_weights_in_the_same_place_get_a_graph_of_their_own(checkpoint, compiler):  # noqa: F811
    """The first have no zeros to subtract, although the config allows them."""
    for settings in (AWQ | {"sym": True}, AWQ):
        folder, true = checkpoint(settings)
        overrides = {"quantization_config": AWQ}
        serve((folder, true), 0.05, hf_overrides=overrides, **COMPILED)
        torch._dynamo.reset()


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
def test_tensor_parallel_shards(checkpoint):
    serve(checkpoint(AWQ), 0.05, tensor_parallel_size=2)


def test_vllm_keeps_its_own_kernels_unless_asked(checkpoint):
    serve(checkpoint(AWQ), 0.05)
    candidates = [kernel for each in kernels._POSSIBLE_KERNELS.values() for kernel in each]
    assert not [kernel for kernel in candidates if kernel.__module__.startswith("foveal")]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"hf_overrides": {"quantization_config": {"quant_method": "hqq"}}}, "method is 'hqq'"),
        ({"linear_backend": "marlin"}, "contradicts"),
    ],
)
def test_start_up_refuses(checkpoint, settings, reason):
    with pytest.raises(ValueError, match=reason):
        serve(checkpoint(AWQ), 0, **settings)


@pytest.mark.skipif(ON_GPU, reason="vLLM has a kernel for them there")
def test_the_log_says_why_a_layer_is_left_to_vllm(checkpoint, caplog):
    with pytest.raises(Exception, match=r"kernel|_C"):
        serve(checkpoint(integers(2, 128)), 0)
    assert "expected integers of 4 or 8 bits" in caplog.text

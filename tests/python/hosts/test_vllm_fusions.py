"""A layer's rotation, SwiGLU and norms go to foveal where that keeps the model's meaning."""

import inspect
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
import vllm
from torch._inductor import metrics
from torch.fx.passes.split_module import split_module
from vllm.compilation.counter import compilation_counter
from vllm.lora.request import LoRARequest
from vllm.model_executor.layers import rotary_embedding
from vllm.model_executor.models.llama import LlamaMLP
from vllm.model_executor.models.mistral import MistralAttention, MistralMLP

import foveal
from hosts.reference import PROMPTS, assert_greedy, scorer
from hosts.test_vllm import BF16, ON_GPU, TOLERANCE, engine, generate

pytestmark = pytest.mark.full

NEW = vllm.__version_tuple__ >= (0, 36)
ALL = {"rotation", "swiglu", "norm", "sum and norm"}
COMPILED = {"enforce_eager": False, "compilation_config": {"mode": 3}}


@pytest.fixture
def random_model(random_model):
    """With biases that are not 0, and norms' weights that are not 1.

    Mistral's layers are vLLM's own in every release, where Llama's have become transformers'.
    """

    def save(model_type="mistral", **changes):
        folder = random_model(model_type, **changes)
        weights = safetensors.torch.load_file(file := Path(folder, "model.safetensors"))
        for weight in weights.values():
            if weight.dim() == 1:
                weight += torch.randn(weight.shape) / 8
        safetensors.torch.save_file(weights, file, {"format": "pt"})
        return folder

    return save


@pytest.fixture
def fused(monkeypatch):
    """The forms that foveal is called in. A graph's calls are seen as it is captured."""
    seen = set()

    def watch(name, form_of):
        function, warm = getattr(foveal, name), foveal.warm

        def record(*arrays, **options):
            seen.update(form_of(options))
            return function(*arrays, **options)

        def warm_the_original(entries, **settings):
            for one in entries:
                if getattr(one, "func", None) is record:
                    one.__setstate__((function, one.args, one.keywords, None))
            return warm(entries, **settings)

        monkeypatch.setattr(foveal, name, record)
        monkeypatch.setattr(foveal, "warm", warm_the_original)

    watch("append", lambda options: ["rotation" if "q" in options else "plain append"])
    watch("matmul", lambda options: filter(None, [options.get("activation")]))
    watch("rms_norm", lambda options: ["norm" if "residual" not in options else "sum and norm"])
    return seen


def serve(model, tolerance=TOLERANCE, **settings):
    with engine(model, **settings) as llm:
        compiled = foveal.compilations()
        assert_greedy(scorer(model), PROMPTS, *generate(llm, PROMPTS), tolerance)
        assert foveal.compilations() == compiled


class Forgetful(dict):
    def __setitem__(self, key, value):
        pass


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    if NEW and "tuple_return" not in inspect.signature(split_module).parameters:
        pytest.skip("this vLLM compiles only with a later torch")
    monkeypatch.delenv("TORCHDYNAMO_DISABLE", raising=False)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "vllm"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    # vLLM's key counts the rotations that it makes, so it must keep none between engines.
    monkeypatch.setattr(rotary_embedding, "_ROPE_DICT", Forgetful())
    metrics.reset()
    yield
    torch._dynamo.reset()


def test_a_compiled_layer_has_only_foveals_kernels(random_model, fused, compiler):
    pieces = compilation_counter.num_piecewise_graphs_seen
    serve(random_model(), quantization="foveal", **COMPILED)
    # Each layer's attention must stay outside the pieces, which become CUDA graphs.
    assert compilation_counter.num_piecewise_graphs_seen - pieces == 5
    assert fused == ALL
    assert ON_GPU or metrics.generated_kernel_count == 1  # The embedding. A GPU's sampler adds.


def test_the_compile_cache_follows_the_fusions(random_model, fused, compiler, monkeypatch):
    model, linear = random_model(), {"quantization": "foveal"}
    for settings, forms, cached in [(linear, ALL, 0), ({}, {"rotation"}, 0), (linear, ALL, 1)]:
        loaded = compilation_counter.num_aot_artifacts_loaded
        serve(model, **settings, **COMPILED)
        assert fused == forms
        assert compilation_counter.num_aot_artifacts_loaded - loaded == cached
        fused.clear()
        torch._dynamo.reset()
    monkeypatch.setattr("foveal.integrations.vllm._gating.take_owner", lambda layer: None)
    serve(model, **linear, **COMPILED)
    assert fused == ALL - {"swiglu"}


def test_a_graph_compiled_whole(random_model, fused, compiler):
    whole = {"mode": 3, "splitting_ops": []}
    serve(random_model("qwen3"), quantization="foveal", **COMPILED | {"compilation_config": whole})
    assert fused == ALL


def rope(kind="default", **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, **parameters}}


SCALED = {"factor": 4.0, "original_max_position_embeddings": 256}
LONG = {"short_factor": [1.5] * 32, "long_factor": [1.5] * 32, **SCALED}
NOT_ROTATED = ALL - {"rotation"} | {"plain append"}
AS_IN_TRANSFORMERS = {"plain append", "swiglu", "norm"}
MODELS = {
    "biases": (
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
        AS_IN_TRANSFORMERS if NEW else ALL,
    ),
    "norms of heads, yarn": ({"model_type": "qwen3"} | rope("yarn", **SCALED), ALL),
    "half a head, interleaved": ({"model_type": "glm4", "pad_token_id": 0}, ALL),
    "a rotation of its own": (
        {"model_type": "phi3", "pad_token_id": 0, "original_max_position_embeddings": 256}
        | rope("longrope", **LONG),
        AS_IN_TRANSFORMERS - {"swiglu"} if NEW else NOT_ROTATED,
    ),
    # Its norms' weights are float32.
    "gelu": ({"model_type": "gemma2"}, {"rotation"} if ON_GPU else ALL - {"swiglu"}),
}


@pytest.mark.parametrize(("changes", "forms"), MODELS.values(), ids=MODELS)
def test_other_kinds_of_layer(random_model, fused, changes, forms):
    serve(random_model(**changes), quantization="foveal", **BF16)
    assert fused == forms


def test_a_forward_that_reads_what_would_be_fused_is_left_alone(random_model, fused, monkeypatch):
    def attention(self, positions, hidden_states):
        q, k, v = self.qkv_proj(hidden_states)[0].split([256, 128, 128], dim=-1)
        q, k = self.rotary_emb(positions, q, k)
        return self.o_proj(self.attn(q * 1, k, v))[0]

    def mlp(self, x):
        both, _ = self.gate_up_proj(x)
        return self.down_proj(self.act_fn(both))[0] + 0 * both[:, :1]

    monkeypatch.setattr(MistralAttention, "forward", attention)
    for either in (LlamaMLP, MistralMLP):
        monkeypatch.setattr(either, "forward", mlp)
    serve(random_model(), quantization="foveal")
    assert fused == NOT_ROTATED - {"swiglu"}


def test_a_hook_sees_its_layer(random_model, fused):
    widths = set()

    def add_hooks(model):
        layer = model.model.layers[0]
        for child in (layer.mlp.gate_up_proj, layer.self_attn.rotary_emb):
            child.register_forward_hook(lambda _, __, results: widths.add(results[0].shape[1]))

    model = random_model(intermediate_size=96)
    with engine(model, quantization="foveal", enforce_eager=True) as llm:
        llm.apply_model(add_hooks)
        assert_greedy(scorer(model), PROMPTS, *generate(llm, PROMPTS), TOLERANCE)
    assert widths == {192, 256}


def test_an_adapter_comes_before_the_activation(random_model, fused, tmp_path):
    model, merged = random_model(), tmp_path / "merged"
    reference, weights = transformers.AutoModelForCausalLM.from_pretrained(model), {}
    for name, layer in reference.named_modules():
        if name.endswith(("gate_proj", "q_proj")):
            a, b = torch.randn(8, layer.in_features) / 8, torch.randn(layer.out_features, 8) / 8
            layer.weight.data += b @ a
            weights[f"base_model.model.{name}.lora_A.weight"] = a
            weights[f"base_model.model.{name}.lora_B.weight"] = b
    reference.save_pretrained(merged)
    safetensors.torch.save_file(weights, tmp_path / "adapter_model.safetensors")
    settings = {"r": 8, "lora_alpha": 8, "target_modules": ["gate_proj", "q_proj"]}
    Path(tmp_path, "adapter_config.json").write_text(json.dumps(settings))

    with engine(model, quantization="foveal", enable_lora=True, dtype="float16") as llm:
        answers = generate(llm, PROMPTS, lora_request=LoRARequest("one", 1, str(tmp_path)))
    assert_greedy(scorer(merged), PROMPTS, *answers, 0.05)
    assert fused == ALL - {"swiglu"}


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
def test_tensor_parallel_shards(random_model):
    serve(random_model(), quantization="foveal", tensor_parallel_size=2)

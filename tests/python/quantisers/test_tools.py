"""Checkpoints from llm-compressor and GPTQModel must give what those tools give.

`make test-quantisers` installs them.
"""

from pathlib import Path

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

from foveal.integrations.torch import QuantisedLinear
from foveal.integrations.transformers import load_quantised

pytestmark = pytest.mark.download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (Path(__file__).parents[3] / "LICENSE").read_text()
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 64}
INT8 = {"num_bits": 8, "type": "int", "strategy": "channel"}
FP8 = INT8 | {"type": "float"}
BY_TOKEN = {"strategy": "token", "dynamic": True}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def tiny_llama(vocabulary):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=vocabulary, num_hidden_layers=1, initializer_range=0.1, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def compress(source, folder, weights, inputs=None):
    llmcompressor = pytest.importorskip("llmcompressor")
    from llmcompressor.modifiers.quantization import QuantizationModifier

    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    recipe = QuantizationModifier(config_groups={"all": group}, ignore=["lm_head"])
    llmcompressor.oneshot(model=model, recipe=recipe, pipeline="datafree")
    for layer in model.modules():  # In place of a calibration.
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(0.05)
    model.save_pretrained(folder, save_compressed=True)


def quantised_layers(model):
    return sum(isinstance(layer, QuantisedLinear) for layer in model.modules())


def error(actual, expected):
    return (actual.float() - expected.float()).norm() / expected.float().norm()


def test_a_pretrained_model_keeps_its_perplexity(tmp_path, tokenizer):
    compress(MODEL, tmp_path, INT4)
    tokens = tokenizer(" ".join(TEXT.split()), return_tensors="pt").input_ids[:, :256]

    def perplexity(model, step):
        cache = transformers.DynamicCache()
        logits = [model(part, past_key_values=cache).logits for part in tokens.split(step, 1)]
        return float(
            torch.nn.functional.cross_entropy(
                torch.cat(logits, 1)[0, :-1].float(), tokens[0, 1:]
            ).exp()
        )

    expected = perplexity(AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), 256)
    # Steps of 32 tokens are multiplied as decoded ones are, in 16-bit integers.
    for dtype, step in ((torch.float32, 256), (torch.bfloat16, 32)):
        model = load_quantised(tmp_path, dtype=dtype, attn_implementation="foveal")
        assert quantised_layers(model) == 210
        actual = perplexity(model, step)
        print(f"{dtype}: perplexity {actual:.4f}; the tool's {expected:.4f}")
        assert actual == pytest.approx(expected, rel=0.005)


SCHEMES = {
    "w4a16": (INT4, None),
    "w4a16 with zeros": (INT4 | {"symmetric": False}, None),
    "w3a16": (INT4 | {"num_bits": 3}, None),
    "w8a16": (INT8, None),
    "w8a16 with zeros": (INT4 | {"num_bits": 8, "symmetric": False}, None),
    "w8a8": (INT8, INT8 | BY_TOKEN),
    "w8a8 with input zeros": (INT8, INT8 | BY_TOKEN | {"symmetric": False}),
    "w4a8": (INT4, INT8 | BY_TOKEN),
    "fp8 dynamic": (FP8, FP8 | BY_TOKEN),
    "fp8 static": (FP8 | {"strategy": "tensor"}, FP8 | {"strategy": "tensor"}),
    "fp8 blocks": (
        FP8 | {"strategy": "block", "block_structure": [128, 128]},
        FP8 | {"strategy": "group", "group_size": 128, "dynamic": True},
    ),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_compressed_tensors_scheme(tmp_path, scheme):
    tiny_llama(64).save_pretrained(tmp_path / "source")
    compress(tmp_path / "source", tmp_path, *SCHEMES[scheme])
    tokens = torch.randint(64, (2, 9))
    expected = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)(tokens).logits
    model = load_quantised(tmp_path, dtype=torch.float32)
    assert quantised_layers(model) == 7
    # An input that is near a tie may round the other way.
    assert error(model(tokens).logits, expected) < (2e-5 if SCHEMES[scheme][1] is None else 3e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"bits": 4, "desc_act": True, "sym": False},
        {"bits": 8, "desc_act": False, "sym": True},
        {"bits": 4, "sym": False, "method": "awq", "format": "gemm"},
    ],
    ids=["gptq-4", "gptq-8", "awq"],
)
def test_gptqmodel(tmp_path, tokenizer, settings, monkeypatch):
    monkeypatch.chdir(tmp_path)  # It writes logs where it runs.
    gptqmodel = pytest.importorskip("gptqmodel")
    source, folder = str(tmp_path / "source"), str(tmp_path / "quantised")
    tiny_llama(len(tokenizer)).half().save_pretrained(source)
    tokenizer.save_pretrained(source)
    config = gptqmodel.QuantizeConfig(
        group_size=64, device="cpu", pack_impl="original", offload_to_disk=False, **settings
    )
    backend = gptqmodel.BACKEND.AWQ_TORCH if "method" in settings else gptqmodel.BACKEND.GPTQ_TORCH
    tool = gptqmodel.GPTQModel.load(source, config)
    tool.quantize([" ".join(TEXT.split())[:1500]], backend=backend)
    tool.save(folder)

    tokens = torch.randint(len(tokenizer), (2, 9))
    theirs = gptqmodel.GPTQModel.load(folder, device="cpu", backend=backend, dtype=torch.float16)
    model = load_quantised(folder, dtype=torch.float16)
    assert quantised_layers(model) == 7
    assert error(model(tokens).logits, theirs.model(tokens).logits) < 5e-3

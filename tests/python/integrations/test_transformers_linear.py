"""The swap, and checkpoints written here from the formats' definitions.

tests/python/quantisers has the same with the real tools.
"""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_file

from foveal.integrations.torch import Linear, QuantisedLinear
from foveal.integrations.transformers import load_quantised, swap_linear

SIZES = {"vocab_size": 50, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 128}
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


def llama():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=320, attention_bias=True)
    return transformers.LlamaForCausalLM(config).eval()


def assert_close(actual, expected):
    assert (actual - expected).norm() < 2e-5 * expected.norm()


def words(fields, bits, order=None):
    """Packs the last axis, the first field lowest."""
    fields = fields.unflatten(-1, (-1, 32 // bits))
    fields = fields if order is None else fields[..., order]
    return (fields << torch.arange(0, 32, bits)).sum(-1).int().contiguous()


def save_quantised(model, folder, settings):
    """Gives the model's layers the true values of random codes, and saves those."""
    bits, size = settings["bits"], settings["group_size"]
    state = model.state_dict()
    for name, layer in model.model.named_modules(prefix="model"):
        if not isinstance(layer, torch.nn.Linear):
            continue
        k, n = layer.in_features, layer.out_features
        rows = torch.randperm(k) if settings.get("desc_act") else torch.arange(k)
        groups = rows // (size if size > 0 else k)
        shape = (int(groups.max()) + 1, n)
        codes, scales = torch.randint(2**bits, (k, n)), (torch.rand(shape) / 2 ** (bits + 2)).half()
        zeros = (
            torch.full(shape, 2 ** (bits - 1))
            if settings.get("sym")
            else torch.randint(1, 2**bits, shape)
        )
        layer.weight.copy_(((codes - zeros[groups]) * scales[groups].float()).T)
        if layer.bias is not None:
            layer.bias.normal_()
        if settings["quant_method"] == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            stored = {"qweight": words(codes, 4, order), "qzeros": words(zeros, 4, order)}
        else:
            less = settings.get("checkpoint_format") != "gptq_v2"
            stored = {"qweight": words(codes.T, bits).T.contiguous(), "g_idx": groups.int()}
            stored["qzeros"] = words(zeros - int(less), bits)
        del state[f"{name}.weight"]
        state |= {f"{name}.{key}": value for key, value in (stored | {"scales": scales}).items()}
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    config = model.config.to_dict() | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))


def gptq(bits, group_size, **others):
    return {"quant_method": "gptq", "bits": bits, "group_size": group_size, **others}


def test_the_swap_keeps_a_models_results():
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES)).eval()
    for model in (llama(), gpt2):
        expected = model(TOKENS).logits
        swap_linear(model)
        kinds = {type(layer) for layer in model.modules()}
        assert Linear in kinds
        assert not kinds & {torch.nn.Linear, transformers.Conv1D}
        assert_close(model(TOKENS).logits, expected)


@pytest.mark.parametrize(
    "settings",
    [
        gptq(4, 128, sym=True),
        gptq(4, 128, desc_act=True),
        gptq(4, 32, checkpoint_format="gptq_v2"),
        gptq(4, -1),
        gptq(4, 256),
        gptq(2, 64),
        gptq(8, 128, sym=True, desc_act=True),
        gptq(8, 32, sym=True),
        gptq(8, 128, desc_act=True),
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_a_checkpoint_gives_its_true_weights_results(tmp_path, settings):
    model = llama()
    save_quantised(model, tmp_path, settings)
    loaded = load_quantised(tmp_path, dtype=torch.float32)
    assert sum(isinstance(layer, QuantisedLinear) for layer in loaded.modules()) == 7
    assert_close(loaded(TOKENS).logits, model(TOKENS).logits)


def test_a_base_model_loads_and_is_not_saved_as_something_else(tmp_path):
    model = llama()
    save_quantised(model, tmp_path, gptq(4, 64))
    loaded = load_quantised(tmp_path, transformers.AutoModel, dtype=torch.float32)
    assert_close(loaded(TOKENS)[0], model.model(TOKENS)[0])
    with pytest.raises(ValueError, match="not serializable"):
        loaded.save_pretrained(tmp_path / "again")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (gptq(4, 16), "the layer 'model.layers.0.self_attn.q_proj': its groups of rows are not"),
        (gptq(4, 128, checkpoint_format="marlin"), "its format is 'marlin'"),
        (gptq(4, 128, quant_method="hqq"), "quant_method is 'hqq'"),
    ],
)
def test_other_checkpoints_are_refused_at_loading(tmp_path, settings, cause):
    save_quantised(llama(), tmp_path, settings)
    with pytest.raises(ValueError, match=cause):
        load_quantised(tmp_path)

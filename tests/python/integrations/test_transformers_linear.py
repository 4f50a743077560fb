"""The swap, and checkpoints written here from the formats' definitions.

tests/python/quantisers has the same with the real tools.
"""

import pytest
import torch
import transformers

from checkpoints import gptq, save_quantised
from foveal.integrations.torch import Linear, QuantisedLinear
from foveal.integrations.transformers import load_quantised, swap_linear

SIZES = {"vocab_size": 50, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 128}
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


def llama():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=320, attention_bias=True)
    return transformers.LlamaForCausalLM(config).eval()


def assert_close(actual, expected):
    assert (actual - expected).norm() < 2e-5 * expected.norm()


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

"""What foveal cannot do goes to the model's default attention, with a warning."""

import pytest
import torch
import transformers
from transformers.models.llama import modeling_llama

from foveal.integrations import HandBackWarning
from integrations.model_pairs import CONFIGS, assert_close, batch, pair_of
from integrations.tiny_models import build, first_output, tiny_model


def test_an_unknown_keyword_goes_to_sdpa(calls):
    sdpa, ours = pair_of("mistral", host="sdpa")
    inputs = batch("left")
    with pytest.raises(HandBackWarning, match="runs sdpa attention: the model passes novel"):
        ours(**inputs, novel=0)
    with pytest.warns(HandBackWarning):
        assert torch.equal(ours(**inputs, novel=0).logits, sdpa(**inputs).logits)
    assert not calls


def test_a_keyword_that_only_eager_attention_reads(monkeypatch):
    plain = modeling_llama.eager_attention_forward

    def with_gain(*args, gain, **keywords):
        return plain(*args, **keywords)[0] * gain, None

    class Layer(modeling_llama.LlamaAttention):
        """What is known of a layer's class is kept, so the other tests need the original."""

    monkeypatch.setattr(modeling_llama, "eager_attention_forward", with_gain)
    monkeypatch.setattr(modeling_llama, "LlamaAttention", Layer)
    eager, ours = pair_of("llama")
    inputs = batch() | {"gain": 3.0}
    with pytest.warns(HandBackWarning, match="runs eager attention: the model passes gain"):
        assert_close(ours(**inputs).logits, eager(**inputs).logits)


@pytest.mark.skipif("inkling2_text" not in transformers.CONFIG_MAPPING, reason="a newer model")
def test_sinks_for_each_query():
    eager, config, inputs = tiny_model("inkling2_text")
    with pytest.warns(HandBackWarning, match="passes sinks"):
        actual = first_output(build(type(eager), config, "foveal", eager), **inputs)
    real = inputs["attention_mask"].bool()
    assert_close(actual[real], first_output(eager, **inputs)[real])


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_gradients(kind, calls, without_backward):
    """sdpa would drop Gemma 2's softcap and gpt-oss's sinks."""
    eager, ours = pair_of(kind)
    inputs = batch("right")
    with torch.enable_grad(), pytest.warns(HandBackWarning, match="gradient"):
        for model in (eager, ours):
            model(**inputs).logits.square().mean().backward()
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in eager.parameters()])
    assert not calls


@pytest.mark.full
def test_handing_back_keeps_a_graph_whole(without_backward):
    sdpa, ours = pair_of("llama", host="sdpa")
    inputs = batch("right")
    with torch.enable_grad(), pytest.warns(HandBackWarning, match="gradient"):
        logits = torch.compile(ours, fullgraph=True, backend="eager")(**inputs).logits
    assert_close(logits, sdpa(**inputs).logits)


@pytest.mark.parametrize("padding", ["none", "left"])
def test_attention_weights(padding):
    eager, ours = pair_of("llama")
    inputs = batch(padding) | {"output_attentions": True}
    with pytest.warns(HandBackWarning, match="runs eager attention: output_attentions"):
        assert_close(ours(**inputs).attentions, eager(**inputs).attentions)


def test_dropout():
    with pytest.warns(HandBackWarning, match="dropout is 1.0"):
        pair_of("gpt2", attn_pdrop=1.0)[1].train()(**batch())


def test_a_first_token_in_a_static_cache():
    sdpa, ours = pair_of("mistral", host="sdpa", sliding_window=4096)
    token, cache = torch.tensor([[5]]), transformers.StaticCache(ours.config, max_cache_len=8)
    with pytest.warns(HandBackWarning):
        assert_close(ours(token, past_key_values=cache, novel=0).logits, sdpa(token).logits)


@pytest.mark.parametrize("kind", ["deberta-v2", "bloom", "mamba"])
def test_a_model_that_never_calls_foveal_says_so(kind):
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
    with pytest.raises(HandBackWarning, match=r"no layer of \w+Model uses"):
        transformers.AutoModel.from_config(config, attn_implementation="foveal")
    inputs = batch("left")
    with pytest.warns(HandBackWarning):
        assert_close(*(model(**inputs)[0] for model in pair_of(kind, transformers.AutoModel)))

"""Tiny random models must give what they give with eager attention."""

import copy
import warnings

import pytest
import torch
import transformers
from transformers import DynamicCache, EncoderDecoderCache

from foveal.integrations import HandBackWarning
from foveal.integrations.transformers import BeamCache

VOCABULARY = 61
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
# Large weights make attention sharp, so that a wrong key shows.
ENCODER = TOKENS | SIZES | {"num_attention_heads": 4, "initializer_range": 0.3}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
WINDOWED = DECODER | {"sliding_window": 5}
CONFIGS = {
    "llama": DECODER,
    "mistral": WINDOWED,
    "gemma2": WINDOWED | {"attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 4},
    "gpt_oss": WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "gpt2": TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "gemma4_text": WINDOWED
    | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    | {"num_kv_shared_layers": 2, "global_head_dim": 8, "hidden_size_per_layer_input": 0},
    "bloom": TOKENS | {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "bert": ENCODER,
    "modernbert": ENCODER | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    "t5": TOKENS
    | {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 4}
    | {"decoder_start_token_id": 0},
}
DECODERS = ["llama", "mistral", "gemma2", "gpt_oss", "gpt2"]
OTHER_DECODERS = """biogpt cohere2 exaone4 gemma gemma3_text glm4 gpt_neox granite lfm2 llama4_text
    mixtral olmo2 olmo3 opt phi phi3 qwen2 qwen3 qwen3_moe smollm3 starcoder2"""
OTHER_SIZES = {
    **dict.fromkeys(("moe_intermediate_size", "intermediate_size_mlp", "ffn_dim"), 16),
    **dict.fromkeys(("num_experts", "num_local_experts", "attention_chunk_size"), 4),
    "num_experts_per_tok": 2,
    "word_embed_proj_dim": 32,
}
PADDING = {
    "none": [[1] * 9] * 3,
    "left": [[1] * 9, [0] * 3 + [1] * 6, [0] * 7 + [1] * 2],
    "right": [[1] * 9, [1] * 6 + [0] * 3, [1] * 2 + [0] * 7],
    "holes": [[1] * 9, [1, 0, 0, 1, 1, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1, 0, 1]],
}


def pair_of(kind, auto=transformers.AutoModelForCausalLM):
    """The same weights with eager attention and with foveal."""
    eager, ours = (
        auto.from_config(
            transformers.AutoConfig.for_model(kind, **CONFIGS[kind]), attn_implementation=name
        ).eval()
        for name in ("eager", "foveal")
    )
    ours.load_state_dict(eager.state_dict())
    return eager, ours


def batch(padding="none"):
    mask = torch.tensor(PADDING[padding])
    return {"input_ids": torch.randint(2, VOCABULARY, mask.shape) * mask, "attention_mask": mask}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4)


def assert_same_generation(eager, ours, inputs, our_options=None, **options):
    options |= {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
    expected = eager.generate(**inputs, **options)
    actual = ours.generate(**inputs, **options, **(our_options or {}))
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert_close(actual.logits, expected.logits)


@pytest.mark.parametrize("padding", PADDING)
@pytest.mark.parametrize("kind", [*DECODERS, "bert", "modernbert"])
def test_outputs(kind, padding, device, calls):
    eager, ours = pair_of(kind, transformers.AutoModel)
    inputs = batch(padding)
    real = inputs["attention_mask"].bool()
    assert_close(ours(**inputs)[0][real], eager(**inputs)[0][real])
    assert len(calls) == 2
    for call in calls:
        assert call["k"].shape[2] == CONFIGS[kind].get("num_key_value_heads", 4)
        assert call["mask"].shape == (3, 1, 1, 9) if padding == "holes" else "mask" not in call


@pytest.mark.parametrize("cache", ["dynamic", "static", "beam"])
@pytest.mark.parametrize(("beams", "padding"), [(1, "none"), (1, "holes"), (3, "left")])
@pytest.mark.parametrize("kind", DECODERS)
def test_generation(kind, beams, padding, cache, device, calls):
    chosen = {
        "dynamic": {},
        "static": {"cache_implementation": "static", "disable_compile": True},
        "beam": {"past_key_values": BeamCache()},
    }
    assert_same_generation(*pair_of(kind), batch(padding), chosen[cache], num_beams=beams)
    assert len(calls) == 12
    assert sum("beam_table" in call for call in calls) == (
        10 if (cache, beams) == ("beam", 3) else 0
    )
    assert padding == "holes" or not any("mask" in call for call in calls)


@pytest.mark.full
@pytest.mark.parametrize("kind", OTHER_DECODERS.split())
def test_other_decoders(kind, calls, monkeypatch):
    names = transformers.AutoConfig.for_model(kind).to_dict()
    sizes = {name: size for name, size in (WINDOWED | OTHER_SIZES).items() if name in names}
    monkeypatch.setitem(CONFIGS, kind, sizes)
    cache = {"past_key_values": BeamCache()}
    assert_same_generation(*pair_of(kind), batch("left"), cache, num_beams=2)
    assert len(calls) == 12


@pytest.mark.parametrize("padding", ["none", "right", "holes"])
@pytest.mark.parametrize("tables", [False, True])
def test_position_bias_and_cross_attention(tables, padding, device, calls):
    models = pair_of("t5", transformers.AutoModelForSeq2SeqLM)
    cache = {"past_key_values": EncoderDecoderCache(BeamCache(), BeamCache())} if tables else {}
    assert_same_generation(*models, batch(padding), cache, num_beams=3)
    assert len(calls) == 2 + 6 * 4


@pytest.mark.parametrize("kind", ["llama", "mistral"])
@pytest.mark.parametrize("cache", [DynamicCache, BeamCache])
def test_a_prompt_in_two_parts(kind, cache, device):
    eager, ours = pair_of(kind)
    inputs, past = batch("left"), cache()
    ids, mask = inputs.values()
    ours(ids[:, :7], attention_mask=mask[:, :7], past_key_values=past)
    logits = ours(ids[:, 7:], attention_mask=mask, past_key_values=past).logits
    assert_close(logits, eager(**inputs).logits[:, 7:])


@pytest.mark.parametrize("by", ["position_ids", "cu_seq_lens"])
def test_packed_sequences(by, device):
    eager, ours = pair_of("mistral")
    parts = [torch.randint(VOCABULARY, (1, length)) for length in (7, 3)]
    options = {"position_ids": torch.tensor([[*range(7), *range(3)]]), "use_cache": False}
    if by == "cu_seq_lens":
        bounds = torch.tensor([0, 7, 10], dtype=torch.int32)
        options |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "use_cache": True}
    expected = torch.cat([eager(part).logits for part in parts], 1)
    assert_close(ours(torch.cat(parts, 1), **options).logits, expected)


def test_a_users_own_mask(device):
    eager, ours = pair_of("llama")
    ids, mask = batch()["input_ids"], torch.randn(3, 1, 9, 9)
    assert_close(ours(ids, attention_mask=mask).logits, eager(ids, attention_mask=mask).logits)


def test_autocast(device, calls):
    eager, ours = pair_of("llama")
    ids = batch()["input_ids"]
    with torch.autocast(device.type, torch.bfloat16):
        actual, expected = ours(ids).logits.float(), eager(ids).logits.float()
    assert (actual - expected).norm() < 0.05 * expected.norm()
    assert [call["q"].dtype for call in calls] == [torch.bfloat16] * 2


@pytest.mark.parametrize("static", [False, True])
def test_compiled_whole(static, calls):
    eager, ours = pair_of("llama")
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="aot_eager")
    inputs = batch("left")
    if static:
        assert_same_generation(eager, ours, inputs, {"cache_implementation": "static"})
    else:
        assert_close(ours(**inputs).logits[:, -1], eager(**inputs).logits[:, -1])
    assert len(calls) == (12 if static else 2)
    assert all(call["mask"].shape[2] == 1 for call in calls if "mask" in call)


def test_what_foveal_cannot_do_goes_to_eager_attention(calls):
    eager, ours = pair_of("gemma2")
    inputs = batch("left")
    with pytest.raises(HandBackWarning, match="output_attentions"):
        ours(**inputs, output_attentions=True)
    with pytest.warns(HandBackWarning, match="output_attentions"):
        weights = ours(**inputs, output_attentions=True).attentions
    assert_close(weights, eager(**inputs, output_attentions=True).attentions)

    with torch.enable_grad(), pytest.warns(HandBackWarning, match="gradient"):
        for model in (eager, ours):
            model(**inputs).logits.square().mean().backward()
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in eager.parameters()])

    with pytest.warns(HandBackWarning, match="dropout is 0.1"):
        pair_of("gpt2")[1].train()(**inputs)
    assert not calls


def test_a_model_with_attention_of_its_own_gets_eagers_mask():
    eager, ours = pair_of("bloom")
    inputs = batch("left")
    with pytest.warns(HandBackWarning, match="dense mask"):
        assert_close(ours(**inputs).logits, eager(**inputs).logits)


def test_sparse_attention_is_refused():
    with pytest.raises(ValueError, match="indices is not supported"):
        pair_of("llama")[1](**batch(), indices=torch.zeros(1))


def test_beam_cache_serves_other_attention_too():
    eager, _ = pair_of("llama")
    with pytest.warns(HandBackWarning, match="gathers"):
        assert_same_generation(eager, eager, batch(), {"past_key_values": BeamCache()}, num_beams=3)


def test_beam_cache_holds_what_a_dynamic_cache_holds(device):
    warnings.simplefilter("ignore", HandBackWarning)  # Comparing gathers the keys.
    ours, theirs, rows = BeamCache(), DynamicCache(), 3
    for step, choice in enumerate(torch.randint(8, (80,)).tolist()):
        count = 150 if step % 20 == 0 else 2
        k, v = torch.randn(rows, 2, count, 8), torch.randn(rows, 2, count, 4)
        picked = torch.randint(rows, (rows if choice < 5 else 3,))
        for cache in (ours, theirs):
            for layer in range(2):
                cache.update(k + layer, v, layer)
            if choice < 6:
                cache.reorder_cache(picked)
            elif choice == 6:
                cache.crop(-3)
            else:
                cache.batch_select_indices(picked[:2])
                cache.batch_repeat_interleave(2)
        rows = len(theirs.layers[0].keys)
        ours = copy.deepcopy(ours)
        for (k, v, _), (expected_k, expected_v, _) in zip(ours, theirs, strict=True):
            assert torch.equal(k, expected_k) and torch.equal(v, expected_v)


def test_layers_that_share_keys_share_the_table(calls):
    cache = {"past_key_values": BeamCache()}
    assert_same_generation(*pair_of("gemma4_text"), batch("left"), cache, num_beams=2)
    assert sum("beam_table" in call for call in calls) == 5 * 4


def test_a_reorder_moves_no_keys(calls):
    _, ours = pair_of("llama")
    ours.generate(**batch(), num_beams=3, max_new_tokens=4, past_key_values=BeamCache())
    assert len({call["k"].data_ptr() for call in calls}) == 2

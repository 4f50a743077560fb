"""Tiny random models must give what they give with eager attention."""

import copy
import warnings

import pytest
import torch
import transformers
from transformers import DynamicCache, EncoderDecoderCache

from foveal.integrations import HandBackWarning
from foveal.integrations.transformers import BeamCache
from integrations.model_pairs import (
    CONFIGS,
    IS_OLDEST,
    PADDING,
    assert_close,
    assert_same_generation,
    batch,
    pair_of,
)
from integrations.tiny_models import traced

DECODERS = ["llama", "mistral", "gemma2", "gpt_oss", "gpt2"]


def chosen_cache(name):
    return {
        "dynamic": {},
        "static": {"cache_implementation": "static", "disable_compile": True},
        "beam": {"past_key_values": BeamCache()},
    }[name]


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
    assert_same_generation(*pair_of(kind), batch(padding), chosen_cache(cache), num_beams=beams)
    assert len(calls) == 12
    assert sum("beam_table" in call for call in calls) == (
        10 if (cache, beams) == ("beam", 3) else 0
    )
    assert padding == "holes" or not any("mask" in call for call in calls)


@pytest.mark.parametrize("padding", ["none", "right", "holes"])
@pytest.mark.parametrize("tables", [False, True])
def test_position_bias_and_cross_attention(tables, padding, device, calls):
    models = pair_of("t5", transformers.AutoModelForSeq2SeqLM)
    cache = {"past_key_values": EncoderDecoderCache(BeamCache(), BeamCache())} if tables else {}
    assert_same_generation(*models, batch(padding), cache, num_beams=3)
    assert len(calls) == 2 + 6 * 4


@pytest.mark.parametrize("cache", ["dynamic", "static", "beam"])
@pytest.mark.parametrize("padding", ["none", "left", "holes"])
def test_chunks_need_no_dense_mask(padding, cache, device, calls):
    if cache == "static" and IS_OLDEST:
        pytest.skip("this release cannot generate from Llama 4 with a static cache")
    assert_same_generation(
        *pair_of("llama4_text"), batch(padding), chosen_cache(cache), num_beams=2
    )
    assert [call.get("chunk") for call in calls] == [4, None] * 6
    assert all(call["mask"].shape[2] == 1 for call in calls if "mask" in call)
    assert padding == "holes" or not any("mask" in call for call in calls)


@pytest.mark.parametrize("kind", ["llama", "mistral", "llama4_text"])
@pytest.mark.parametrize("cache", [DynamicCache, BeamCache])
def test_a_prompt_in_two_parts(kind, cache, device):
    eager, ours = pair_of(kind)
    inputs, past = batch("left"), cache()
    ids, mask = inputs.values()
    ours(ids[:, :7], attention_mask=mask[:, :7], past_key_values=past)
    logits = ours(ids[:, 7:], attention_mask=mask, past_key_values=past).logits
    assert_close(logits, eager(**inputs).logits[:, 7:])


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_a_static_cache_needs_no_mask_for_its_empty_slots(kind, calls):
    ours = pair_of(kind, sliding_window=4096)[1]
    inputs = {"input_ids": torch.randint(2, 9, (1, 64)), "attention_mask": torch.ones(1, 64)}
    ours.generate(**inputs, cache_implementation="static", max_cache_len=1024, max_new_tokens=2)
    assert [call["k"].shape[1] for call in calls] == [1024] * 4
    assert not any("mask" in call for call in calls)


@pytest.mark.parametrize(
    ("kind", "padding"), [("bert", "right"), ("mistral", "left"), ("llama4_text", "left")]
)
@pytest.mark.parametrize(
    "tracer", ["jit", *(pytest.param(one, marks=pytest.mark.full) for one in ("export", "make_fx"))]
)
def test_a_trace_holds_for_other_padding(tracer, kind, padding, calls):
    eager, ours = pair_of(kind, transformers.AutoModel, use_cache=False)
    graph, inputs = traced(ours, batch(), tracer), batch(padding)
    real = inputs["attention_mask"].bool()
    calls.clear()
    assert_close(graph(*inputs.values())[real], eager(**inputs)[0][real])
    assert len(calls) == 2


def test_queries_broadcast_over_the_keys_batch(calls):
    models = pair_of("blip_2_qformer", transformers.AutoModel)
    inputs = {"query_embeds": torch.randn(1, 3, 32), "encoder_hidden_states": torch.randn(4, 15, 8)}
    assert_close(*(model(**inputs)[0] for model in models))
    assert len(calls) == 3


def test_a_model_that_reads_its_mask_gets_sdpas(calls):
    models = pair_of("nemotron_asr_streaming_encoder", transformers.AutoModel, "sdpa")
    features = torch.randn(1, 64, 80)
    warnings.filterwarnings("ignore", "transformers builds a dense mask")
    assert_close(*(model(features)[0] for model in models))
    assert len(calls) == 2


def test_sparse_attention(calls):
    warnings.filterwarnings("ignore", "transformers builds a dense mask")
    assert_same_generation(*pair_of("deepseek_v32"), batch())
    assert len(calls) == 12
    steps = [call for call in calls if call["q"].shape[1] == 1]
    host_masks = hasattr(transformers.masking_utils, "build_attention_mask_from_topk")
    wanted = {"mask"} if host_masks else {"key_indices"}
    assert steps and all(call.keys() & {"mask", "key_indices"} == wanted for call in steps)
    assert all(("mask" in call) == host_masks for call in calls)
    with pytest.raises(ValueError, match=r"indices has shape \(1,\)"):
        pair_of("llama")[1](**batch(), indices=torch.zeros(1))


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


@pytest.mark.parametrize(
    ("kind", "static"),
    [
        ("mistral", False),
        ("llama", True),
        pytest.param("llama4_text", False, marks=pytest.mark.full),
    ],
)
def test_compiled_whole(kind, static, calls):
    eager, ours = pair_of(kind)
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="aot_eager")
    inputs = batch("left")
    if static:
        assert_same_generation(eager, ours, inputs, {"cache_implementation": "static"})
    else:
        assert_close(ours(**inputs).logits[:, -1], eager(**inputs).logits[:, -1])
    assert len(calls) == (12 if static else 2)
    assert all(call["mask"].shape[2] == 1 for call in calls if "mask" in call)


@pytest.mark.full
@pytest.mark.parametrize("gradient", [False, True])
def test_layers_compiled_one_by_one(gradient, calls):
    """The mask is then made outside the graphs, and passed into them."""
    eager, ours = pair_of("mistral")
    for layer in ours.model.layers:
        layer.compile(fullgraph=True, backend="aot_eager")
    for padding in ("left", "right", "holes"):
        inputs = batch(padding) | {"use_cache": False}
        real = inputs["attention_mask"].bool()
        with torch.set_grad_enabled(gradient):
            assert_close(ours(**inputs).logits[real], eager(**inputs).logits[real])
    assert len(calls) == 6


def test_beam_cache_serves_other_attention_too():
    eager, _ = pair_of("llama")
    with pytest.warns(HandBackWarning, match="gathers"):
        assert_same_generation(eager, eager, batch(), {"past_key_values": BeamCache()}, num_beams=3)


@pytest.mark.parametrize("kind", ["qwen3_next", "deepseek_v32"])
def test_beam_cache_refuses_other_state(kind):
    warnings.simplefilter("ignore", HandBackWarning)
    with pytest.raises(ValueError, match="BeamCache holds only keys and values"):
        pair_of(kind)[1].generate(**batch(), max_new_tokens=2, past_key_values=BeamCache())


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

"""A tiny DeepSeek-V3.2 in vLLM, against transformers.

vLLM's indexer needs DeepGEMM, so both read their lists from one table.
"""

import pytest
import torch
import transformers
import vllm
from vllm.model_executor.layers import sparse_attn_indexer
from vllm.model_executor.models import deepseek_v2
from vllm.model_executor.models.utils import extract_layer_index
from vllm.v1.attention.backends.mla import indexer

from hosts import test_vllm_latent
from hosts.reference import (
    LATENT_CHUNK,
    SPARSE,
    SPARSE_PROMPTS,
    TOKENS,
    TOP_K,
    WITH_DRAFT_LAYER,
    assert_greedy,
    chosen_keys,
    form_of,
    scorer,
)
from hosts.test_vllm import OLD_RUNNER, ON_GPU, TOLERANCE, engine, generate

pytestmark = pytest.mark.full

graphs, FORMS = test_vllm_latent.graphs, test_vllm_latent.FORMS
STEPS = {"max_num_batched_tokens": LATENT_CHUNK, "block_size": 64}


def choose(layer, hidden_states, latent_query, positions, rotary):
    table = chosen_keys(extract_layer_index(layer.prefix), positions.device)
    layer.topk_indices_buffer[: len(positions)] = table[positions]


@pytest.fixture
def model(random_model, monkeypatch):
    monkeypatch.setattr(deepseek_v2.Indexer, "forward", choose)
    monkeypatch.setattr(sparse_attn_indexer, "has_deep_gemm", lambda: True)
    # vLLM 0.26 makes transformers take this model for a DeepSeek-V3, and that for this one.
    monkeypatch.setattr(transformers.DeepseekV3Config, "model_type", "deepseek_v3")
    classes = transformers.CONFIG_MAPPING
    monkeypatch.setattr(classes, "_extra_content", dict(classes._extra_content))
    if not ON_GPU:
        monkeypatch.setattr(indexer, "num_compute_units", lambda device: 132)
    return random_model(**SPARSE | WITH_DRAFT_LAYER | {"first_k_dense_replace": 3})


def assert_as_transformers(model, calls, tolerance=TOLERANCE, forms=FORMS, **settings):
    score = scorer(model)
    with engine(model, **STEPS | settings) as llm:
        assert_greedy(score, SPARSE_PROMPTS, *generate(llm, SPARSE_PROMPTS, 8), tolerance)
    assert set(map(form_of, calls())) == forms
    assert all(call["key_indices"][1] == TOP_K for call in calls() if "page_table" in call)


@pytest.mark.parametrize("runner", [pytest.param("0", marks=OLD_RUNNER), "1"], ids=["v1", "v2"])
def test_mixed_batches_over_cached_prefixes(model, calls, graphs, monkeypatch, runner):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", runner)
    assert_as_transformers(model, calls)


@pytest.mark.parametrize(
    ("cache", "tolerance"), [("auto", 0.2), ("fp8_ds_mla", 0.4), ("fp8_e4m3", 0.5)]
)
def test_each_cache_of_a_bfloat16_model(model, calls, cache, tolerance):
    """Attending to all keys would be off by 2."""
    assert_as_transformers(model, calls, tolerance, dtype="bfloat16", kv_cache_dtype=cache)
    paged = [call for call in calls() if "page_table" in call]
    assert {"k_rope" in call for call in paged} == {cache == "fp8_ds_mla"}


def test_vllm_can_be_told_to_expand_nothing(model, calls):
    settings = {"attention_config": {"sparse_mla_force_mqa": True}}
    assert_as_transformers(model, calls, forms={"decode", "absorbed"}, **settings)


@pytest.mark.skipif(vllm.__version_tuple__ < (0, 36), reason="Triton cannot interpret its drafting")
def test_speculation_by_the_models_extra_layer(model, calls):
    """The draft has dummy weights, so this checks its calls and the target's verifying."""
    drafts = {"method": "mtp", "num_speculative_tokens": 2, "attention_backend": "FOVEAL"}
    drafts["draft_load_config"] = vllm.config.LoadConfig(load_format="dummy")
    prompts = [SPARSE_PROMPTS[1][: TOP_K + 40]]
    with engine(model, speculative_config=drafts, **STEPS) as llm:
        assert_greedy(scorer(model), prompts, *generate(llm, prompts, 3), TOLERANCE)
    assert {1, 3} <= {call["max_seqlen_q"] for call in calls() if "key_indices" in call}


@pytest.mark.skipif(vllm.__version_tuple__ < (0, 36), reason="it has one model for all devices")
def test_vllms_model_for_nvidia_gpus(model, calls, monkeypatch):
    """It stores the keys itself, and calls the back end without the common layer."""
    from vllm.models.deepseek_v32 import attention
    from vllm.models.deepseek_v32.nvidia.model import DeepseekV32ForCausalLM as Model

    layers, plain = set(), attention.DeepseekV32Attention._sparse_indexer_and_attn

    def attend(layer, positions, *others):
        layers.add(layer.layer_name)
        choose(layer.indexer, None, None, positions, None)
        plain(layer, positions, *others)

    monkeypatch.setattr(attention, "sparse_attn_indexer", lambda *arrays, **settings: None)
    monkeypatch.setattr(attention.DeepseekV32Attention, "_sparse_indexer_and_attn", attend)
    if not ON_GPU:
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(vllm.ModelRegistry, "models", dict(vllm.ModelRegistry.models))
    vllm.ModelRegistry.register_model("DeepseekV32ForCausalLM", Model)
    # Its Triton kernels are slow to interpret.
    prompts = SPARSE_PROMPTS if ON_GPU else [TOKENS[:2], TOKENS[2:35]]
    with engine(model, block_size=64, dtype="bfloat16", kv_cache_dtype="fp8_ds_mla") as llm:
        assert_greedy(scorer(model), prompts, *generate(llm, prompts, 2), 0.4)
    assert {"decode", "new keys"} <= set(map(form_of, calls()))
    assert len(layers) == 2

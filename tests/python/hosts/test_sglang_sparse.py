"""A tiny DeepSeek-V3.2 in SGLang, against transformers, on a CPU.

SGLang's indexer needs DeepGEMM, so both read their lists from one table.
"""

from unittest import mock

import pytest
import torch
from sglang.srt.layers.attention import dsa_backend
from sglang.srt.layers.attention.dsa.dsa_indexer import Indexer
from sglang.srt.model_executor.forward_context import get_attn_backend
from sglang.srt.models.deepseek_common.attention_forward_methods import forward_mha

from hosts import test_sglang
from hosts.reference import (
    SPARSE,
    SPARSE_PROMPTS,
    TOP_K,
    WITH_DRAFT_LAYER,
    assert_greedy,
    chosen_keys,
    scorer,
)
from hosts.test_sglang import assert_refused, generate

pytestmark = pytest.mark.full

fork, fp8_as_on_a_gpu = test_sglang.fork, test_sglang.fp8_as_on_a_gpu
STEPS = {"chunked_prefill_size": 64, "context_length": 512, "dtype": "bfloat16"}


def choose(indexer, forward_batch, layer_id, **others):
    """Slots of the cache, as SGLang's fused choice gives them."""
    step = get_attn_backend().get_indexer_metadata(layer_id, forward_batch).attn_metadata
    tables = step.page_table_1.repeat_interleave(step.cu_seqlens_q.diff(), dim=0)
    lists = chosen_keys(layer_id)[step.dsa_seqlens_expanded - 1]
    return torch.where(lists < 0, lists, tables.gather(1, lists.clamp(min=0).long()))


def store_as_on_a_gpu(*arguments, store=forward_mha.DeepseekMHAForwardMixin._set_mla_kv_buffer):
    with mock.patch.object(forward_mha, "_is_cuda", True):
        store(*arguments)


@pytest.fixture
def model(random_model, monkeypatch):
    layers = forward_mha.DeepseekMHAForwardMixin
    monkeypatch.setattr(layers, "_set_mla_kv_buffer", store_as_on_a_gpu)
    monkeypatch.setattr(Indexer, "forward", choose)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    monkeypatch.setattr(dsa_backend, "_supports_dsa_mha_one_shot", lambda capability: True)
    monkeypatch.setenv("SGLANG_OPT_USE_TOPK_V2", "0")  # Its plan needs a GPU.
    monkeypatch.setenv("SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD", str(TOP_K))
    return random_model(**SPARSE, **WITH_DRAFT_LAYER)


@pytest.mark.parametrize(("cache", "tolerance"), [("auto", 0.2), ("fp8_e4m3", 0.4)])
def test_mixed_batches_over_cached_prefixes(model, calls, fp8_as_on_a_gpu, cache, tolerance):
    """Attending to all keys would be off by 2."""
    score, settings = scorer(model), STEPS | {"kv_cache_dtype": cache, "enable_mixed_chunk": True}
    tokens, scores, notes = generate(model, prompts=SPARSE_PROMPTS, **settings)
    assert_greedy(score, SPARSE_PROMPTS, tokens, scores, tolerance)
    assert notes[-1]["cached_tokens"] >= 64
    forms = {("key_indices" in call, "k_rope" in call) for call in calls()}
    assert forms == {(False, False), (True, cache != "auto")}


def test_speculation_by_the_models_extra_layer(model, calls, monkeypatch):
    """The draft has dummy weights, so this checks its calls and the target's verifying."""

    def keys_of_each_token(queries, keys, *sizes):
        spans = zip(keys - queries + 1, keys + 1, strict=True)
        return torch.cat([torch.arange(*span, dtype=torch.int32) for span in spans])

    monkeypatch.setattr(dsa_backend, "seqlens_expand_triton", keys_of_each_token)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    drafts = {"speculative_algorithm": "EAGLE", "speculative_draft_load_format": "dummy"}
    drafts |= {"speculative_num_steps": 3, "speculative_eagle_topk": 1}
    drafts |= {"speculative_num_draft_tokens": 4}
    score, prompts = scorer(model), [SPARSE_PROMPTS[1][: TOP_K + 40]]
    tokens, scores, _ = generate(model, prompts=prompts, **STEPS, **drafts)
    assert_greedy(score, prompts, tokens, scores, 0.2)
    assert {1, 4} <= {call["key_indices"][1] for call in calls() if "key_indices" in call}


def test_start_up_refuses_a_cache_with_no_scales(model, fp8_as_on_a_gpu, capfd):
    rows = {"kv_cache_dtype": "fp8_e4m3", "dsa_prefill_backend": "trtllm"}
    assert_refused(model, "sparse attention over an fp8 cache without", capfd, **STEPS, **rows)

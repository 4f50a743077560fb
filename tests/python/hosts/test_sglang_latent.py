"""A tiny DeepSeek-V3 in SGLang, against transformers, on a CPU."""

import pytest
import torch
from sglang.srt.model_executor.model_runner import ModelRunner

from foveal.integrations.sglang import _backend, _latent_forms
from hosts import test_sglang
from hosts.reference import (
    K_SCALE,
    LATENT,
    LATENT_CHUNK,
    LATENT_PROMPTS,
    LATENT_V2,
    TOKENS,
    YARN,
    assert_greedy,
    form_of,
    scorer,
)
from hosts.test_sglang import assert_as_transformers, generate

pytestmark = pytest.mark.full

fork, graphs, fp8_as_on_a_gpu = test_sglang.fork, test_sglang.graphs, test_sglang.fp8_as_on_a_gpu
STEPS = {"chunked_prefill_size": LATENT_CHUNK}


@pytest.fixture
def model(random_model):
    return random_model(**LATENT)


@pytest.mark.parametrize(
    ("page_size", "dtype", "tolerance"), [(1, "float32", 1e-3), (16, "float16", 0.05)]
)
def test_mixed_batches_over_cached_prefixes(model, calls, monkeypatch, page_size, dtype, tolerance):
    monkeypatch.setenv("SGLANG_MAX_KV_CHUNK_CAPACITY", "128")  # Several chunks of cached keys.
    settings = STEPS | {"page_size": page_size, "dtype": dtype, "enable_mixed_chunk": True}
    tokens, scores, notes = generate(model, prompts=LATENT_PROMPTS, new=8, **settings)
    assert_greedy(scorer(model), LATENT_PROMPTS, tokens, scores, tolerance)
    assert notes[-1]["cached_tokens"] >= 64
    assert set(map(form_of, calls())) == {"decode", "absorbed", "new keys", "cached keys"}


def test_graphs_hold_the_absorbed_form(model, calls, graphs, monkeypatch):
    monkeypatch.setattr(_latent_forms, "is_in_prefill_graph_scope", lambda: True)
    assert_as_transformers(model, LATENT_PROMPTS, 0.05, dtype="float16", **STEPS)
    assert all("page_table" in call for call in calls())


def test_an_e4m3_cache_has_no_scale(model, calls, fp8_as_on_a_gpu, monkeypatch):
    """The model writes and reads the cache too, and leaves a checkpoint's scales out."""

    def start(backend, runner, build=_backend.FovealBackend.build_kernels):
        for layer, _ in _backend.layers_of(runner.model):
            layer.k_scale = layer.v_scale = torch.tensor(K_SCALE)
        build(backend, runner)

    monkeypatch.setattr(_backend.FovealBackend, "build_kernels", start)
    settings = STEPS | {"kv_cache_dtype": "fp8_e4m3", "dtype": "float16"}
    prompts = [TOKENS[:1], *LATENT_PROMPTS[1:4]]
    tokens, scores, _ = generate(model, prompts=prompts, **settings)
    # A prefill sees its new keys before they are rounded.
    assert_greedy(scorer(model, "e4m3", scales=(1, 1)), prompts, tokens, scores, 0.3)
    assert {"decode", "cached keys"} <= set(map(form_of, calls()))


def test_deterministic_inference_has_one_form(model, calls, monkeypatch):
    monkeypatch.setattr(ModelRunner, "maybe_enable_batch_invariant_mode", lambda runner: None)
    assert_as_transformers(model, enable_deterministic_inference=True)
    assert {(call["batch_invariant"], "page_table" in call) for call in calls()} == {(True, True)}


def test_prefill_alone_beside_sglangs_decoding(model, calls):
    halves = {"prefill_attention_backend": "foveal", "decode_attention_backend": "torch_native"}
    assert_as_transformers(model, LATENT_PROMPTS[1:2], backend=None, **halves, **STEPS)
    assert set(map(form_of, calls())) == {"new keys", "cached keys"}


def test_speculation_by_a_tree(random_model, calls, graphs):
    # On a CPU, SGLang's DeepSeek needs YaRN.
    model = random_model(**LATENT_V2 | {"rope_parameters": YARN})
    assert_as_transformers(
        model,
        [TOKENS[:5], TOKENS[5:45]],
        new=8,
        speculative_algorithm="STANDALONE",
        speculative_draft_model_path=model,
        speculative_num_steps=3,
        speculative_eagle_topk=2,
        speculative_num_draft_tokens=6,
    )
    assert any("draft_mask" in call for call in calls())

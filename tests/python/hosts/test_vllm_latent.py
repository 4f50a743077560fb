"""A tiny DeepSeek-V3 in vLLM, against transformers and against vLLM's own back end."""

import copy
import functools
import pickle

import numpy as np
import pytest
import torch
import vllm
from vllm.model_executor.layers.attention import mla_attention as mla
from vllm.platforms.interface import DeviceCapability
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.attention.selector import AttentionSelectorConfig

from foveal.integrations.vllm import _backend, _latent, _latent_sparse, register
from hosts.reference import (
    K_SCALE,
    LATENT,
    LATENT_CHUNK,
    LATENT_PROMPTS,
    LATENT_V2,
    TOKENS,
    assert_greedy,
    form_of,
    scorer,
)
from hosts.test_vllm import OLD_RUNNER, ON_GPU, TOLERANCE, engine, generate

pytestmark = pytest.mark.full

STEPS = {"max_num_batched_tokens": LATENT_CHUNK}
FORMS = {"decode", "absorbed", "new keys", "cached keys"}


@pytest.fixture
def model(random_model):
    return random_model(**LATENT)


@pytest.fixture
def graphs(monkeypatch):
    """As under CUDA graphs, decoding sees the arrays and bounds of a shape's first batch."""
    captured = {}

    def replay(builder, build, common_prefix_len, common_attn_metadata, fast_build=False):
        batch = copy.copy(common_attn_metadata)
        if batch.max_query_len > 1:
            return build(builder, common_prefix_len, batch)
        batch.max_seq_len = builder.model_config.max_model_len
        step = build(builder, common_prefix_len, batch)
        return captured.setdefault((builder, batch.num_reqs), step)

    if not ON_GPU:
        for kind in (_latent.LatentBuilder, _latent_sparse.SparseBuilder):
            monkeypatch.setattr(kind, "build", functools.partialmethod(replay, kind.build))


@pytest.mark.parametrize("runner", [pytest.param("0", marks=OLD_RUNNER), "1"], ids=["v1", "v2"])
def test_mixed_batches_over_cached_prefixes(model, calls, graphs, monkeypatch, runner):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", runner)
    # So that cached keys are expanded in several chunks.
    size = staticmethod(lambda config: 64)
    monkeypatch.setattr(
        mla.MLACommonMetadataBuilder, "determine_chunked_prefill_workspace_size", size
    )
    with engine(model, **STEPS) as llm:
        assert_greedy(scorer(model), LATENT_PROMPTS, *generate(llm, LATENT_PROMPTS, 8), TOLERANCE)
    assert set(map(form_of, calls())) == FORMS


def test_start_up_builds_the_kernels_for_16_bits(model, calls):
    with engine(model, dtype="float16", **STEPS) as llm:
        assert_greedy(scorer(model), LATENT_PROMPTS, *generate(llm, LATENT_PROMPTS), 0.05)
    assert set(map(form_of, calls())) == FORMS


def test_an_e4m3_cache_keeps_its_scale(model, calls):
    def set_scales(network):
        for layer in network.modules():
            if isinstance(layer, mla.MLAAttention):
                layer._k_scale.fill_(K_SCALE)
                layer._k_scale_float = K_SCALE

    score, short = scorer(model, "e4m3", scales=(K_SCALE, K_SCALE)), [TOKENS[:20]]
    with engine(model, kv_cache_dtype="fp8", dtype="float16", **STEPS) as llm:
        llm.apply_model(set_scales)
        assert_greedy(score, short, *generate(llm, short), 0.2 if ON_GPU else 0.05)
        # A longer prompt sees its new keys before they are rounded.
        assert_greedy(score, LATENT_PROMPTS, *generate(llm, LATENT_PROMPTS), 0.3)
    assert all(("k_scale" in call) == ("page_table" in call) for call in calls())


def test_deepseeks_own_cache_layout(model, calls):
    with engine(model, kv_cache_dtype="fp8_ds_mla", dtype="bfloat16", **STEPS) as llm:
        assert_greedy(scorer(model), LATENT_PROMPTS, *generate(llm, LATENT_PROMPTS), 0.4)
    assert set(map(form_of, calls())) == FORMS
    assert all(("k_rope" in call) == ("page_table" in call) for call in calls())


@pytest.mark.parametrize("rotary", [64, 0])
def test_padded_tokens_and_slots_are_not_stored(rotary):
    impl, device = object.__new__(_latent.LatentImpl), "cuda" if ON_GPU else "cpu"
    impl.qk_rope_head_dim, impl._fp8 = rotary, torch.float8_e4m3fn
    keys = torch.randn(4, 512 + rotary, dtype=torch.float16, device=device)
    cache = torch.zeros(2, 16, 512 + rotary, dtype=torch.uint8, device=device)
    slots, scale = torch.tensor([17, -1, 3], device=device), torch.tensor(0.5, device=device)
    impl.do_kv_cache_update(keys[:, :512], keys[:, None, 512:], cache, slots, "fp8", scale)
    expected = torch.zeros_like(cache).flatten(0, 1)
    expected[[17, 3]] = (keys[[0, 2]] / scale).to(torch.float8_e4m3fn).view(torch.uint8)
    assert torch.equal(cache.flatten(0, 1), expected)


@pytest.mark.skipif(
    vllm.__version_tuple__ < (0, 36) and not ON_GPU, reason="Triton cannot interpret its drafting"
)
def test_speculation_by_a_draft_model_changes_no_token(random_model, calls):
    model = random_model(**LATENT_V2)
    drafts = {"method": "draft_model", "model": model, "num_speculative_tokens": 3}
    drafts["attention_backend"] = "FOVEAL"
    prompts = [TOKENS[:5], TOKENS[5:45]]
    with engine(model, speculative_config=drafts, disable_log_stats=False, **STEPS) as llm:
        tokens, scores = generate(llm, prompts, 9)
        counts = {one.name: getattr(one, "value", None) for one in llm.get_metrics()}
    assert_greedy(scorer(model), prompts, tokens, scores, TOLERANCE)
    accepted = counts["vllm:spec_decode_num_accepted_tokens"]
    assert accepted == counts["vllm:spec_decode_num_draft_tokens"] > 0


def test_prefill_alone_beside_vllms_decoding(model, calls):
    register()
    halves = {"attention_config": {"mla_prefill_backend": "FOVEAL"}}
    prompts = LATENT_PROMPTS[1:2]
    with engine(model, "TRITON_MLA", dtype="float16", **halves, **STEPS) as llm:
        assert_greedy(scorer(model), prompts, *generate(llm, prompts, 2), 0.05)
    assert set(map(form_of, calls())) == {"new keys", "cached keys"}


@pytest.mark.gpu
@pytest.mark.skipif(not ON_GPU, reason="vLLM's own prefill needs an NVIDIA GPU")
@pytest.mark.parametrize(
    "compiled", [{}, {"compilation_config": {}}], ids=["decode-graphs", "default"]
)
def test_vllms_own_back_end_agrees(model, calls, compiled):
    with engine(model, None, **STEPS, **compiled) as llm:
        expected_tokens, expected = generate(llm, LATENT_PROMPTS)
    assert not calls()
    with engine(model, **STEPS, **compiled) as llm:
        tokens, scores = generate(llm, LATENT_PROMPTS)
    np.testing.assert_allclose(scores, expected, atol=TOLERANCE)
    assert tokens == expected_tokens
    assert set(map(form_of, calls())) == FORMS


def test_the_command_line_and_workers_take_the_prefill_name():
    parser = vllm.AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    given = parser.parse_args(["--attention-config", '{"mla_prefill_backend": "FOVEAL"}'])
    config = pickle.loads(pickle.dumps(given.attention_config))
    assert config.mla_prefill_backend.get_class().get_name() == "FOVEAL"


@pytest.mark.parametrize(
    ("size", "dtype", "major"),
    [(576, torch.float16, 9), (320, torch.bfloat16, 9), (576, torch.bfloat16, 8)],
)
def test_deepseeks_own_cache_layout_is_refused_where_no_kernel_reads_it(size, dtype, major):
    layer = AttentionSelectorConfig(size, dtype, "fp8_ds_mla", 16, use_mla=True)
    assert _backend.LatentBackend.validate_configuration(
        device_capability=DeviceCapability(major, 0), **layer._asdict()
    ) == ["fp8_ds_mla needs a Hopper GPU, a bfloat16 model and a latent head of 576"]


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ("use_batch_invariant", "batch invariance not supported"),
        ("has_sliding_window", "sliding window not supported"),
        ("use_non_causal", "non-causal attention not supported"),
        ("use_pcp", "PCP not supported"),
    ],
)
def test_vllm_is_told_what_is_not_supported(asked, reason):
    layer = AttentionSelectorConfig(576, torch.bfloat16, "auto", 16, use_mla=True, **{asked: True})
    assert _backend.LatentBackend.validate_configuration(
        device_capability=DeviceCapability(9, 0), **layer._asdict()
    ) == [reason]

"""vLLM must give with foveal what it gives with a back end of its own.

On a GPU that is FlashAttention, with CUDA graphs. On a CPU it is Triton's, interpreted.
"""

import contextlib
import gc
import importlib

import numpy as np
import pytest
import torch
import transformers
import vllm
from vllm.config import AttentionConfig
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.model_executor.layers.attention import Attention
from vllm.utils.argparse_utils import FlexibleArgumentParser

import foveal
from hosts.reference import CHUNK, K_SCALE, PROMPTS, TOKENS, V_SCALE, assert_greedy, scorer

pytestmark = pytest.mark.full

ON_GPU = torch.cuda.is_available()
OWN = "FLASH_ATTN" if ON_GPU else "TRITON_ATTN"
TOLERANCE = 0.03 if ON_GPU else 1e-3
BF16 = {"dtype": "bfloat16", "tolerance": 0.15} if ON_GPU else {}  # Where float16 is refused.
OLD_RUNNER = pytest.mark.skipif(vllm.__version_tuple__ >= (0, 36), reason="it has been removed")
ENGINE = {
    "skip_tokenizer_init": True,
    "block_size": 16,
    "max_model_len": 512,
    "max_num_seqs": 8,
    "max_num_batched_tokens": CHUNK,
    "kv_cache_memory_bytes": 64 << 20,
    "gpu_memory_utilization": 0.01,
}
if ON_GPU:
    ENGINE |= {"dtype": "float16"}
    ENGINE |= {"compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}}
else:
    ENGINE |= {"dtype": "float32", "enforce_eager": True}
    ENGINE |= {"compilation_config": {"custom_ops": ["none"]}}


@pytest.fixture(autouse=True)
def spare_the_interpreter(monkeypatch):
    """Triton's back end would split each decoding sequence into 16 programs."""
    monkeypatch.setattr("vllm.v1.attention.backends.triton_attn.MIN_LAUNCH_GRID_SIZE_2D", 0)


@contextlib.contextmanager
def engine(model, backend="FOVEAL", **settings):
    gc.collect()  # What is left of an engine that failed would shut this one down.
    with contextlib.ExitStack() as stack:
        stack.callback(cleanup_dist_env_and_memory)
        llm = vllm.LLM(model, attention_backend=backend, **ENGINE | settings)
        stack.callback(llm.llm_engine.engine_core.shutdown)
        yield llm


def generate(llm, prompts, new=5, **options):
    """Each prompt's new tokens, and their log-probabilities."""
    sampling = vllm.SamplingParams(temperature=0, max_tokens=new, logprobs=0, ignore_eos=True)
    prompts = [{"prompt_token_ids": prompt} for prompt in prompts]
    requests = llm.generate(prompts, sampling, use_tqdm=False, **options)
    answers = [one.outputs[0] for one in requests]
    scores = [[t.logprob for place in one.logprobs for t in place.values()] for one in answers]
    return [list(one.token_ids) for one in answers], np.array(scores)


def assert_agree(model, prompts=PROMPTS, tolerance=TOLERANCE, **settings):
    with engine(model, OWN, **settings) as llm:
        expected_tokens, expected = generate(llm, prompts)
    with engine(model, **settings) as llm:
        tokens, scores = generate(llm, prompts)
    np.testing.assert_allclose(scores, expected, atol=tolerance)
    assert tokens == expected_tokens
    return tokens


def assert_as_transformers(model, prompts=PROMPTS, tolerance=TOLERANCE, **settings):
    """The interpreter is slow, so most tests have this reference."""
    with engine(model, **settings) as llm:
        assert_greedy(scorer(model), prompts, *generate(llm, prompts), tolerance)


@pytest.mark.download
def test_a_pretrained_model_gives_the_same_tokens(pretrained, calls):
    folder, tokenizer = pretrained
    texts = ["The capital of France is", "One, two, three, four, five,"]
    tokens = assert_agree(folder, tokenizer(texts).input_ids)
    assert "Paris" in tokenizer.decode(tokens[0])
    assert calls()


@pytest.mark.parametrize("runner", [pytest.param("0", marks=OLD_RUNNER), "1"], ids=["v1", "v2"])
def test_chunked_prefill_and_cached_prefixes(random_model, calls, monkeypatch, runner):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", runner)
    assert_as_transformers(random_model(), tolerance=0.05, dtype="float16")
    assert max(call["max_seqlen_q"] for call in calls()) < len(PROMPTS[1])


@OLD_RUNNER
def test_cascade_attention(random_model, calls, monkeypatch):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "0")
    prompts = [3 * TOKENS + [token] * token for token in range(3, 11)]
    model = random_model()
    with engine(model, disable_cascade_attn=False, async_scheduling=False) as llm:
        assert_greedy(scorer(model), prompts, *generate(llm, prompts, 8), TOLERANCE)
    assert any(call.get("shared_prefix") == 288 for call in calls())


def test_windows_and_softcap(random_model, calls):
    assert_as_transformers(
        random_model("gemma2", sliding_window=20, attn_logit_softcapping=1.0), **BF16
    )
    assert {tuple(call.get("window", ())) for call in calls()} == {(), (19, 19)}
    assert all(call["softcap"] == 1 for call in calls())


def test_alibi(random_model, calls):
    assert_as_transformers(random_model("bloom", num_key_value_heads=4))
    assert calls()[0]["alibi"] == [4]


def test_sinks(random_model, calls, monkeypatch):
    """The published models with sinks have experts, whose kernels need a GPU."""

    def start(*sizes, plain=Attention.__init__, **settings):
        plain(*sizes, **settings | {"sinks": torch.arange(4.0, dtype=torch.get_default_dtype())})

    monkeypatch.setattr(Attention, "__init__", start)
    assert_agree(random_model(), PROMPTS[:1], **BF16)
    assert calls()[0]["sinks"] == [4]


@pytest.mark.parametrize("fp8", ["e4m3", "e5m2"])
def test_an_fp8_cache_keeps_its_scales(random_model, calls, fp8):
    def set_scales(model):
        for layer in model.modules():
            if isinstance(layer, Attention):
                layer._k_scale.fill_(K_SCALE)
                layer._v_scale.fill_(V_SCALE)

    model = random_model()
    with engine(model, kv_cache_dtype=f"fp8_{fp8}") as llm:
        llm.apply_model(set_scales)
        # A key near the middle of two fp8 values may go to either.
        tolerance = 0.2 if ON_GPU else 0.02
        assert_greedy(scorer(model, fp8), PROMPTS, *generate(llm, PROMPTS), tolerance)


@pytest.mark.skipif(
    vllm.__version_tuple__ < (0, 36) and not ON_GPU, reason="Triton cannot interpret its drafting"
)
def test_speculation_by_a_draft_model_changes_no_token(random_model, calls):
    model = random_model()
    drafts = {"method": "draft_model", "model": model, "num_speculative_tokens": 3}
    drafts["attention_backend"] = "FOVEAL"
    with engine(model, speculative_config=drafts, disable_log_stats=False) as llm:
        tokens, scores = generate(llm, PROMPTS[:2], 9)
        counts = {one.name: getattr(one, "value", None) for one in llm.get_metrics()}
    assert_greedy(scorer(model), PROMPTS[:2], tokens, scores, TOLERANCE)
    # The draft is the model itself, so it is wrong only if its own attention is.
    accepted = counts["vllm:spec_decode_num_accepted_tokens"]
    assert accepted == counts["vllm:spec_decode_num_draft_tokens"] > 0


def test_an_encoder(random_model, calls):
    model = random_model("bert", transformers.AutoModel, num_key_value_heads=4)
    prompts = [TOKENS[:5], TOKENS[5:35]]
    reference = transformers.AutoModel.from_pretrained(model)
    expected = [reference(torch.tensor([one])).last_hidden_state[0, 0].detach() for one in prompts]
    transformers.BertTokenizer().save_pretrained(model)
    settings = {"runner": "pooling", "skip_tokenizer_init": False, "max_model_len": CHUNK}
    # vLLM has no full graphs for pooling, and its others need torch.compile.
    settings["compilation_config"] = ENGINE["compilation_config"] | {"cudagraph_mode": "NONE"}
    with engine(model, **settings) as llm:
        answers = llm.embed([{"prompt_token_ids": one} for one in prompts], use_tqdm=False)
    for answer, state in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer.outputs.embedding, state / state.norm(), atol=2e-3)
    assert "cu_seqlens_k" in calls()[-1]


def test_batch_invariance(random_model, calls, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with engine(random_model(), enable_prefix_caching=False) as llm:
        alone, together = generate(llm, PROMPTS[1:2])[1][0], generate(llm, PROMPTS)[1][1]
    # On a CPU, vLLM's linear layers are not invariant.
    np.testing.assert_allclose(alone, together, rtol=0, atol=0 if ON_GPU else 1e-4)
    assert all(call["batch_invariant"] for call in calls())


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
def test_tensor_parallel_workers(random_model):
    """They are new processes, which unpickle the back end's name before they load plug-ins."""
    assert_as_transformers(random_model(), PROMPTS[:2], tensor_parallel_size=2)


@pytest.mark.gpu
@pytest.mark.skipif(not ON_GPU, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("graphs", ["FULL", "FULL_AND_PIECEWISE"])
def test_compiled_graphs_of_mixed_steps(random_model, graphs):
    assert_as_transformers(random_model(), compilation_config={"cudagraph_mode": graphs})


@pytest.mark.parametrize("tied", [False, True])
def test_linear_layers(random_model, monkeypatch, tied):
    widths, matmul = set(), foveal.matmul

    def record(x, weight, **options):
        widths.add(weight.shape[1])
        return matmul(x, weight, **options)

    model = random_model("qwen2", vocab_size=320, tie_word_embeddings=tied)
    with engine(model, quantization="foveal") as llm:
        monkeypatch.setattr(foveal, "matmul", record)
        assert_greedy(scorer(model), PROMPTS, *generate(llm, PROMPTS), TOLERANCE)
    assert widths == {512, 256, 320}  # Of QKV, of the other layers, and of the logits.


def test_the_linear_operator_traces():
    importlib.import_module("foveal.integrations.vllm._linear")
    arrays = [
        torch.randn(size, device="cuda" if ON_GPU else "cpu") for size in ((2, 3, 8), (4, 8), 4)
    ]
    torch.library.opcheck(torch.ops.vllm.foveal_linear, arrays, test_utils="test_faketensor")
    expected = torch.nn.functional.linear(*arrays)
    torch.testing.assert_close(torch.ops.vllm.foveal_linear(*arrays), expected)


def test_the_command_line_takes_the_name():
    parser = vllm.AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    name = parser.parse_args(["--attention-backend", "FOVEAL"]).attention_backend
    assert AttentionConfig(backend=name).backend.get_class().get_name() == "FOVEAL"


@pytest.mark.parametrize(
    ("changes", "settings", "reason"),
    [
        ({}, {"kv_cache_dtype": "int8_per_token_head"}, "kv_cache_dtype not supported"),
        ({"head_dim": 20}, {}, "head_size not supported"),
        ({"head_dim": 24}, {"kv_cache_dtype": "fp8"}, "divisible by 16"),
    ],
)
def test_start_up_refuses_what_is_not_supported(random_model, changes, settings, reason):
    with pytest.raises(ValueError, match=reason), engine(random_model(**changes), **settings):
        pass

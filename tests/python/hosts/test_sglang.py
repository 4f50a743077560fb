"""SGLang's engine must give with foveal what it gives with its torch back end, on a CPU."""

import contextlib
import json
import multiprocessing
import sys
from unittest import mock

import numpy as np
import pytest
import sglang
import sglang.srt.managers.scheduler
import sglang.srt.models.registry
import torch
from sglang.srt.mem_cache import kv_cache_configurator, kv_cache_dtype
from sglang.srt.model_executor.model_runner import ModelRunner

from foveal.integrations.sglang import _backend, _steps
from hosts.reference import CHUNK, K_SCALE, PROMPTS, V_SCALE, assert_greedy, scorer

pytestmark = pytest.mark.full

# The engines are forked, and a child hangs in OpenMP if its parent has started any threads there.
torch.set_num_threads(1)


def fail(*signal):
    """By default, the failure of one of the engine's processes kills the one that started it."""
    sys.exit("the engine failed")


ENGINE = {
    "device": "cpu",
    "dtype": "float32",
    "skip_tokenizer_init": True,
    "context_length": 256,
    "max_total_tokens": 1024,
    "max_running_requests": 4,
    "chunked_prefill_size": CHUNK,
    "grammar_backend": "none",
    "log_level": "warning",
    "custom_sigquit_handler": fail,
}


@pytest.fixture(autouse=True)
def fork(monkeypatch):
    """The engine's processes then import nothing again, and have a test's patches."""
    multiprocessing.set_start_method("fork", force=True)
    monkeypatch.setattr(multiprocessing, "set_start_method", lambda *method, **force: None)
    others = set(multiprocessing.active_children())
    yield
    for process in set(multiprocessing.active_children()) - others:  # After a failed start.
        process.kill()


@pytest.fixture
def graphs(monkeypatch):
    """As under CUDA graphs, the layers see the arrays and bounds of a shape's first batch."""
    captured = {}

    def replay(backend, batch):
        if batch.forward_mode.is_draft_extend_v2():  # SGLang captures these for its own alone.
            return eager(backend, batch)
        shape = (backend, batch.forward_mode, batch.batch_size, len(batch.positions))
        backend.init_forward_metadata_out_graph(batch, in_capture=shape not in captured)
        backend.forward_metadata = captured.setdefault(shape, backend.forward_metadata)
        return None

    eager = _backend.FovealBackend.init_forward_metadata
    monkeypatch.setattr(_backend.FovealBackend, "init_forward_metadata", replay)


@pytest.fixture
def fp8_as_on_a_gpu(monkeypatch):
    """SGLang keeps a CPU's fp8 cache for a back end of its own, which has only e4m3."""
    platform = mock.Mock(wraps=kv_cache_configurator.current_platform, is_cpu=lambda: False)
    for module in (kv_cache_configurator, kv_cache_dtype):
        monkeypatch.setattr(module, "current_platform", platform)


@contextlib.contextmanager
def engine(model, backend="foveal", **settings):
    server = sglang.Engine(model_path=model, attention_backend=backend, **ENGINE | settings)
    try:
        yield server
    finally:
        server.shutdown()


def generate(model, backend="foveal", prompts=PROMPTS, new=5, **settings):
    """Each prompt's new tokens, their log-probabilities, and SGLang's notes on it."""
    sampling = {"temperature": 0, "max_new_tokens": new, "ignore_eos": True}
    with engine(model, backend, **settings) as server:
        answers = server.generate(input_ids=prompts, sampling_params=sampling, return_logprob=True)
    notes = [answer["meta_info"] for answer in answers]
    scores = [[place[0] for place in note["output_token_logprobs"]] for note in notes]
    return [answer["output_ids"] for answer in answers], np.array(scores), notes


def assert_agree(model, **settings):
    expected_tokens, expected, _ = generate(model, "torch_native", **settings)
    tokens, scores, notes = generate(model, **settings)
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert tokens == expected_tokens
    return tokens, notes


def assert_as_transformers(model, prompts=PROMPTS, tolerance=1e-3, **settings):
    """For what SGLang's torch back end lacks. Returns the tokens."""
    tokens, scores, _ = generate(model, prompts=prompts, **settings)
    fp8 = settings.get("kv_cache_dtype", "").removeprefix("fp8_") or None
    assert_greedy(scorer(model, fp8), prompts, tokens, scores, tolerance)
    return tokens


@pytest.mark.download
def test_a_pretrained_model_gives_the_same_tokens(pretrained, calls):
    folder, tokenizer = pretrained
    texts = ["The capital of France is", "One, two, three, four, five,"]
    tokens, _ = assert_agree(folder, prompts=tokenizer(texts).input_ids, new=12)
    assert "Paris" in tokenizer.decode(tokens[0])
    assert calls()


def test_chunked_prefill_and_cached_prefixes(random_model):
    _, notes = assert_agree(random_model())
    assert notes[-1]["cached_tokens"] > 0


def test_mixed_batches_over_pages_in_graphs(random_model, graphs):
    assert_as_transformers(random_model(), page_size=16, enable_mixed_chunk=True, new=70)


def test_softcap(random_model, calls):
    changes = {"sliding_window": 20, "hidden_act": "gelu_pytorch_tanh"}
    assert_as_transformers(random_model("gemma2", attn_logit_softcapping=1.0, **changes))
    assert {(call["softcap"], "window" in call) for call in calls()} == {(1, True), (1, False)}


def test_sinks_and_a_pool_for_windows(random_model, calls, graphs):
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1, "swiglu_limit": 7.0}
    assert_as_transformers(random_model("gpt_oss", sliding_window=20, **experts))
    assert calls()[0]["sinks"] == [4]


@pytest.mark.parametrize("fp8", ["e4m3", "e5m2"])
def test_an_fp8_cache_keeps_its_scales(random_model, calls, fp8_as_on_a_gpu, monkeypatch, fp8):
    def start(backend, runner, build=_backend.FovealBackend.build_kernels):
        for layer, _ in _backend.layers_of(runner.model):
            layer.k_scale, layer.v_scale = torch.tensor(K_SCALE), torch.tensor(V_SCALE)
        build(backend, runner)

    monkeypatch.setattr(_backend.FovealBackend, "build_kernels", start)
    assert_as_transformers(random_model(), tolerance=0.02, kv_cache_dtype=f"fp8_{fp8}")
    assert "k_scale" in calls()[0]


def test_deterministic_inference(random_model, calls, monkeypatch):
    # That mode replaces the other operators, with kernels for GPUs.
    monkeypatch.setattr(ModelRunner, "maybe_enable_batch_invariant_mode", lambda runner: None)
    assert_as_transformers(random_model(), enable_deterministic_inference=True)
    assert calls()[0]["batch_invariant"]


@pytest.mark.parametrize(("branches", "masks_of"), [(1, "cpu"), (2, "cpu"), (2, "gpu")])
def test_speculation(random_model, graphs, calls, monkeypatch, tmp_path, branches, masks_of):
    monkeypatch.setattr("sglang.srt.speculative.eagle_utils._is_cpu", masks_of == "cpu")
    model, prompts, log = random_model(), PROMPTS[:2], tmp_path / "drafts"
    nodes, describe = 4 if branches == 1 else 11, _steps.Steps.describe

    def record_paths(steps, batch):
        step = describe(steps, batch)
        if batch.forward_mode.is_target_verify() and batch.batch_size == len(prompts):
            chains = torch.ones(len(prompts), nodes, nodes, dtype=torch.bool).tril()
            masks = step["draft_mask"].view_as(chains) if branches > 1 else chains
            drafts = batch.input_ids.view(-1, nodes)
            with log.open("a") as file:
                for index, length in enumerate(batch.seq_lens.tolist()):
                    for row in masks[index, 1:]:
                        print([index, length, drafts[index, row].tolist()], file=file)
        return step

    monkeypatch.setattr(_steps.Steps, "describe", record_paths)
    new = assert_as_transformers(
        model,
        prompts,
        new=8,
        speculative_algorithm="STANDALONE",
        speculative_draft_model_path=model,
        speculative_num_steps=3,
        speculative_eagle_topk=branches,
        speculative_num_draft_tokens=nodes,
    )
    # Wrong drafts would only be rejected, so check them too. A draft model skips the first token.
    score, paths = scorer(model), list(map(json.loads, log.read_text().splitlines()))

    def best(tokens):
        return score(tokens)[-1].topk(branches).indices.tolist()

    for index, length, (root, *path, last) in paths:
        before = [*(prompts[index] + new[index])[1:length], root]
        ways = [path]
        if len(path) == 2:  # SGLang leaves each branch its keys, whichever parent a token has.
            ways = [[first, path[1]] for first in best(before)]
        assert any(last in best(before + way) for way in ways)
    assert any("draft_mask" in call for call in calls()) == (branches > 1)
    assert max(len(path) for *_, path in paths) == 4


@pytest.mark.parametrize("page_size", [1, 16])
def test_start_up_builds_the_kernels_for_16_bits(random_model, calls, page_size):
    assert_as_transformers(random_model(), tolerance=0.05, dtype="float16", page_size=page_size)
    assert calls()


def test_tensor_parallel_workers(random_model, calls, monkeypatch):
    monkeypatch.setenv("SGLANG_CPU_OMP_THREADS_BIND", "0|0")  # Or it wants two NUMA nodes.
    monkeypatch.setenv("SGLANG_NCCL_SO_PATH", "absent")  # So the workers talk through Gloo.
    assert_as_transformers(random_model(), tp_size=2)
    assert calls()


def assert_refused(model, feature, capfd, **settings):
    """In a process of its own, which SGLang kills. After a failed start, it could not exit."""
    settings = ENGINE | settings | {"model_path": model, "attention_backend": "foveal"}
    del settings["custom_sigquit_handler"]
    process = multiprocessing.Process(target=sglang.Engine, kwargs=settings)
    process.start()
    process.join(300)
    assert process.exitcode
    assert f"foveal does not support {feature}" in capfd.readouterr().err


def test_start_up_refuses_what_is_not_supported(random_model, capfd):
    assert_refused(random_model(head_dim=22), "head sizes [22]", capfd)

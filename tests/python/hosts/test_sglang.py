"""SGLang's engine must give with foveal what it gives with its torch back end, on a CPU."""

import contextlib
import multiprocessing

import numpy as np
import pytest
import sglang

pytestmark = pytest.mark.full

ENGINE = {
    "device": "cpu",
    "dtype": "float32",
    "skip_tokenizer_init": True,
    "context_length": 256,
    "max_total_tokens": 1024,
    "max_running_requests": 4,
    "chunked_prefill_size": 48,
    "grammar_backend": "none",
    "log_level": "warning",
}
TOKENS = np.random.default_rng(0).integers(3, 256, 100).tolist()
# The last finds the second's keys in the prefix cache.
PROMPTS = [TOKENS[:5], TOKENS[5:75], TOKENS[75:76], TOKENS[5:60]]


@pytest.fixture(autouse=True)
def fork(monkeypatch):
    """The engine's processes then import nothing again, and have a test's patches."""
    import sglang.srt.managers.scheduler  # noqa: F401

    multiprocessing.set_start_method("fork", force=True)
    monkeypatch.setattr(multiprocessing, "set_start_method", lambda *method, **force: None)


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


@pytest.mark.parametrize("page_size", [1, 16])
def test_chunked_prefill_and_cached_prefixes(random_model, page_size):
    _, notes = assert_agree(random_model(), page_size=page_size)
    assert notes[-1]["cached_tokens"] > 0

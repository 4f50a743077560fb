"""Documents that share a row, and requests that share a step, must not see each other."""

import pytest
import torch
import transformers

from foveal.integrations import HandBackWarning
from integrations.model_pairs import IS_OLDEST, VOCABULARY, assert_close, pair_of

LENGTHS = (6, 5)


def packed(eager):
    """One row with its bounds, and the logits of each document run alone."""
    parts = [torch.randint(2, VOCABULARY, (1, length)) for length in LENGTHS]
    bounds = torch.tensor([0, 6, 11], dtype=torch.int32)
    inputs = {
        "input_ids": torch.cat(parts, 1),
        "position_ids": torch.cat([torch.arange(length) for length in LENGTHS])[None],
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
    }
    return inputs, torch.cat([eager(part).logits for part in parts], 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cu_seq_lens_k": None},
        {"use_cache": False},
        {"use_cache": False, "cu_seq_lens_q": None, "cu_seq_lens_k": None},
        {"max_length_q": 6, "max_length_k": 6},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["mistral", "gpt_oss", "llama4_text"])
def test_documents(kind, options, device, calls):
    if kind == "gpt_oss" and "cu_seq_lens_q" in options:
        pytest.skip("this model makes its mask without the positions")
    if kind == "llama4_text" and "use_cache" in options and IS_OLDEST:
        pytest.skip("in this release's own mask, chunks count from the start of the row")
    eager, ours = pair_of(kind)
    inputs, alone = packed(eager)
    assert_close(ours(**inputs | options).logits, alone)
    assert len(calls) == 2
    assert "use_cache" in options or not any("mask" in call for call in calls)


def test_compiled_with_a_mask_of_ones(calls):
    eager, ours = pair_of("llama")
    inputs, alone = packed(eager)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    assert_close(compiled(**inputs, attention_mask=torch.ones(1, 11)).logits, alone)
    assert len(calls) == 2


def test_padding_after_the_last_document(device):
    eager, ours = pair_of("mistral")
    inputs, alone = packed(eager)
    inputs["attention_mask"] = torch.ones(1, 11)
    for name in ("input_ids", "position_ids", "attention_mask"):
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, 3))
    assert_close(ours(**inputs).logits[:, :11], alone)


@pytest.mark.parametrize("cause", ["output_attentions", "gradient", "novel"])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "llama4_text"])
def test_documents_that_are_handed_back(kind, cause, without_backward):
    eager, ours = pair_of(kind)
    inputs, alone = packed(eager)
    keywords = {} if cause == "gradient" else {cause: True}
    with torch.set_grad_enabled(cause == "gradient"), pytest.warns(HandBackWarning, match=cause):
        assert_close(ours(**inputs, **keywords).logits, alone)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cu_seq_lens_q": None}, "cu_seq_lens_q is a NoneType"),
        ({"input_ids": torch.ones(2, 11, dtype=torch.long)}, "one row of tokens; got 2"),
        ({"cu_seq_lens_q": torch.tensor([0, 6, 12])}, "cu_seq_?lens_q"),
        ({"cu_seq_lens_q": torch.tensor([0, 6, 12]), "output_attentions": True}, "at most 11"),
    ],
)
def test_bad_bounds(change, message):
    eager, ours = pair_of("llama")
    with pytest.raises((TypeError, ValueError), match=message):
        ours(**packed(eager)[0] | change)


def test_sparse_attention_chooses_within_each_document():
    eager, ours = pair_of("deepseek_v32")
    inputs, alone = packed(eager)
    if IS_OLDEST:
        refusal = pytest.raises(ValueError, match="chose its indices across the documents")
        with pytest.warns(HandBackWarning, match="dense mask"), refusal:
            ours(**inputs)
    assert_close(ours(**inputs, use_cache=False).logits, alone)


def batch_tokens(model, prompts, **batching):
    """Steps of 16 tokens cut the longer prompts, and mix them with other requests' decoding."""
    search = transformers.GenerationConfig(max_new_tokens=8, do_sample=False, eos_token_id=-1)
    settings = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=16, **batching)
    results = model.generate_batch(prompts, search, settings, progress_bar=False)
    return [result.generated_tokens for result in results.values()]


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_generate_batch(kind, calls):
    eager, ours = pair_of(kind)
    prompts = [torch.randint(2, VOCABULARY, (length,)).tolist() for length in (3, 21, 9)]
    alone = [eager.generate(torch.tensor([one]), max_new_tokens=8)[0, -8:] for one in prompts]
    assert batch_tokens(ours, prompts) == [tokens.tolist() for tokens in alone]
    assert any(len(call.get("cu_seqlens_q", ())) == 4 for call in calls)
    assert ours.config._attn_implementation == "foveal"


@pytest.mark.download
def test_generate_batch_with_a_pretrained_model(calls):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    texts = ["The capital of France is", "One, two,", "A river " * 12 + "runs to the"]
    prompts = transformers.AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    host, ours = (
        transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, attn_implementation=attention
        )
        for attention in ("sdpa", "foveal")
    )
    expected = batch_tokens(host, prompts)
    assert [len(tokens) for tokens in expected] == [8] * 3 and not calls
    assert batch_tokens(ours, prompts) == expected
    assert any("cu_seqlens_k" in call for call in calls)

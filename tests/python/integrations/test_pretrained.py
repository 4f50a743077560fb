"""Published models, in float32 on the CPU, must give what they give with eager attention."""

import pytest
import torch
import transformers
from transformers import EncoderDecoderCache

from foveal.integrations.transformers import BeamCache

pytestmark = pytest.mark.download

TEXTS = [
    "translate English to German: The house by the river was sold to a baker last spring.",
    "The capital of France is",
]


def with_both(auto, name, calls, run):
    """run(model, ours) with foveal, and with eager attention."""
    eager, ours = (
        auto.from_pretrained(name, dtype=torch.float32, attn_implementation=implementation)
        for implementation in ("eager", "foveal")
    )
    expected = run(eager, False)
    assert not calls
    actual = run(ours, True)
    assert calls
    return actual, expected


def tokens(name, side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


def assert_close(actual, expected):
    assert (actual - expected).norm() < 2e-5 * expected.norm()


def check_generation(auto, name, inputs, calls, first_inputs=None):
    def run(model, ours):
        real = slice(None) if first_inputs else inputs["attention_mask"].bool()
        logits = model(**inputs, **(first_inputs or {})).logits[real]
        searches = [{"num_beams": beams} for beams in (1, 4, 4)]
        if ours:
            caches = BeamCache(), BeamCache()
            cache = EncoderDecoderCache(*caches) if first_inputs else caches[0]
            searches[2]["past_key_values"] = cache
        outputs = (model.generate(**inputs, **one, max_new_tokens=12) for one in searches)
        return logits, [output.tolist() for output in outputs]

    (logits, generated), (expected_logits, expected) = with_both(auto, name, calls, run)
    assert_close(logits, expected_logits)
    assert generated == expected
    assert any("beam_table" in call for call in calls)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_decoders(name, calls):
    check_generation(transformers.AutoModelForCausalLM, name, tokens(name, "left"), calls)


def test_t5(calls):
    name, start = "google-t5/t5-small", {"decoder_input_ids": torch.tensor([[0, 644, 4598]] * 2)}
    check_generation(transformers.AutoModelForSeq2SeqLM, name, tokens(name, "right"), calls, start)


def test_whisper(calls):
    name = "openai/whisper-tiny"
    sounds = [torch.sin(torch.arange(16000 * s) * 0.05 * s).numpy() for s in (1, 3)]
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(
        sounds, sampling_rate=16000, return_tensors="pt", return_attention_mask=True
    )
    start = {"decoder_input_ids": torch.tensor([[50258, 50259, 50359]] * 2)}
    check_generation(transformers.AutoModelForSpeechSeq2Seq, name, inputs, calls, start)


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google/vit-base-patch16-224"])
def test_encoders(name, calls):
    inputs = (
        {"pixel_values": torch.randn(2, 3, 224, 224)} if "vit" in name else tokens(name, "right")
    )
    assert_close(*with_both(transformers.AutoModel, name, calls, lambda m, _: m(**inputs)[0]))
    assert len(calls) == 12

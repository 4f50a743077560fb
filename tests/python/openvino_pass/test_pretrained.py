"""Pretrained models, converted by OpenVINO's own tools, give the same tokens once they are fused.

`make test-openvino` runs these from a plain pip install.
"""

import openvino as ov
import pytest

from foveal.integrations.openvino import fuse
from openvino_pass.graphs import CORE, EXACT

pytestmark = pytest.mark.download

SENTENCE = "The river rises in the northern hills and reaches the sea after three hundred miles. "
PROMPTS = [SENTENCE * 5 + "Its longest bridge", "The capital of France is"]


@pytest.fixture(scope="module")
def intel():
    return pytest.importorskip("optimum.intel", reason="run by `make test-openvino`")


@pytest.fixture(scope="module")
def transformers(intel):
    return pytest.importorskip("transformers")


def fuse_all(model, count):
    outcomes = fuse(model)
    assert [outcome.fused for outcome in outcomes] == [True] * count, outcomes
    return outcomes


def assert_same_tokens(theirs, ours, tokenizer, prompts):
    for batch in prompts[:1], prompts:
        inputs = tokenizer(batch, return_tensors="pt", padding=True)
        for beams in 1, 3:
            options = {"num_beams": beams, "min_new_tokens": 16, "max_new_tokens": 16}
            expected = theirs.generate(**inputs, **options, do_sample=False)
            assert ours.generate(**inputs, **options, do_sample=False).equal(expected)
            assert len(set(expected[0, -16:].tolist())) > 4


@pytest.mark.parametrize(
    ("name", "layers"), [("HuggingFaceTB/SmolLM2-135M-Instruct", 30), ("distilbert/distilgpt2", 6)]
)
def test_a_decoder(intel, transformers, tmp_path, name, layers):
    load = intel.OVModelForCausalLM.from_pretrained
    theirs = load(name, export=True, ov_config=EXACT)
    theirs.save_pretrained(tmp_path)
    ours = load(tmp_path, compile=False, ov_config=EXACT)
    assert all("grows in place" in outcome.note for outcome in fuse_all(ours.model, layers))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    assert_same_tokens(theirs, ours, tokenizer, PROMPTS)


def test_an_encoder_with_a_decoder(intel, transformers, tmp_path):
    name, load = "google-t5/t5-small", intel.OVModelForSeq2SeqLM.from_pretrained
    theirs = load(name, export=True, ov_config=EXACT)
    theirs.save_pretrained(tmp_path)
    ours = load(tmp_path, compile=False, ov_config=EXACT)
    fuse_all(ours.encoder.model, 6)
    fuse_all(ours.decoder.model, 12)
    prompts = [f"translate English to German: {prompt}" for prompt in PROMPTS]
    assert_same_tokens(theirs, ours, transformers.AutoTokenizer.from_pretrained(name), prompts)


def test_an_encoder(transformers):
    name = "answerdotai/ModernBERT-base"
    # With more padding a local layer would have rows with no key, for which OpenVINO gives NaN.
    texts = [SENTENCE * 10 + "The capital of France is [MASK].", SENTENCE * 8 + "[MASK]"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = dict(tokenizer(texts, return_tensors="pt", padding=True))
    source = transformers.AutoModelForMaskedLM.from_pretrained(name)
    model = ov.convert_model(source, example_input=inputs)
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    real = arrays["attention_mask"] == 1

    def logits():
        return CORE.compile_model(model, "CPU", EXACT)(arrays)[0][real]

    expected = logits()
    fuse_all(model, 22)
    ours = logits()
    assert ours.argmax(-1).tolist() == expected.argmax(-1).tolist()
    # This model amplifies rounding, so both are held to float64.
    exact = source.double().requires_grad_(False)(**inputs).logits.numpy()[real]
    assert abs(ours - exact).max() < 3 * abs(expected - exact).max()
    masked = arrays["input_ids"][real] == tokenizer.mask_token_id
    assert tokenizer.decode(ours[masked][0].argmax()) == " Paris"

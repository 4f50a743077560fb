"""Models train with foveal as they do with transformers' own attention."""

import pytest
import torch
import transformers

from foveal.integrations import HandBackWarning
from integrations.model_pairs import assert_close, batch, pair_of
from support import backends


@pytest.fixture(autouse=True)
def grad_mode(inference_without_handing_back):
    with torch.enable_grad():
        yield


def gradients(model, inputs, real=slice(None)):
    model.zero_grad()
    model(**inputs, use_cache=False).logits[real].square().mean().backward()
    return [one.grad for one in model.parameters()]


@pytest.mark.parametrize(
    ("kind", "padding"),
    [("llama", "left"), ("gemma2", "right"), ("gpt_oss", "holes"), ("llama4_text", "none")],
)
def test_gradients(kind, padding, calls):
    eager, ours = pair_of(kind)
    inputs = batch(padding)
    real = inputs["attention_mask"].bool()
    assert_close(gradients(ours, inputs, real), gradients(eager, inputs, real))
    assert len(calls) == 2


def test_a_learned_bias(calls):
    eager, ours = pair_of("t5", transformers.AutoModelForSeq2SeqLM)
    inputs = batch("right") | {"decoder_input_ids": batch()["input_ids"][:, :4]}
    assert_close(gradients(ours, inputs), gradients(eager, inputs))
    assert len(calls) == 6


def test_dropout_under_checkpointing(calls):
    model, inputs = pair_of("gpt2")[1].train(), batch("right")
    torch.manual_seed(1)
    expected = gradients(model, inputs)
    model.gradient_checkpointing_enable()
    torch.manual_seed(1)
    assert_close(gradients(model, inputs), expected)
    assert [call["dropout"] for call in calls] == [0.1] * 6


@pytest.mark.full
def test_a_compiled_model_under_autocast(calls):
    eager, ours = pair_of("mistral", initializer_range=0.05)
    inputs = batch("right")
    real = inputs["attention_mask"].bool()
    with torch.autocast("cpu"):
        actual = gradients(torch.compile(ours, fullgraph=True, backend="aot_eager"), inputs, real)
    for one, expected in zip(actual, gradients(eager, inputs, real), strict=True):
        assert (one - expected).norm() < 0.03 * expected.norm()
    assert [call["q"].dtype for call in calls] == [torch.bfloat16] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_hopper(compiled, calls):
    if reason := backends.missing("hopper"):
        pytest.skip(reason)
    models = [model.cuda() for model in pair_of("llama", host="sdpa")]
    inputs = {name: x.cuda() for name, x in batch().items()}

    def gradients(model):
        run = torch.compile(model, backend="aot_eager") if compiled else model
        with torch.autocast("cuda", torch.bfloat16):
            logits = run(**inputs, use_cache=False).logits[inputs["attention_mask"].bool()]
        return torch.autograd.grad(logits.float().sin().mean(), [*model.parameters()])

    for expected, one in zip(*map(gradients, models), strict=True):
        assert (one - expected).norm() < 0.05 * expected.norm()
    assert len(calls) == 2


def saved_bytes(model, inputs):
    """Of the memory that autograd keeps for the backward pass."""
    held = {}

    def pack(x):
        held[x.untyped_storage().data_ptr()] = x.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        model(**inputs)
    return sum(storage.nbytes() for storage in held.values())


@pytest.mark.parametrize("settings", [{}, {"sliding_window": 4096}, {"sliding_window": 5}], ids=str)
@pytest.mark.parametrize("padded", [False, True])
def test_training_holds_no_more_than_with_sdpa(padded, settings, request):
    sdpa, ours = pair_of("mistral" if settings else "llama", host="sdpa", **settings)
    inputs = {"input_ids": torch.ones(1, 256, dtype=torch.long)}
    inputs["attention_mask"] = torch.arange(256)[None] >= 7 * padded
    assert saved_bytes(ours, inputs) <= saved_bytes(sdpa, inputs)
    request.getfixturevalue("without_backward")
    with pytest.warns(HandBackWarning, match="runs sdpa .* gradient"):
        assert saved_bytes(ours, inputs) == saved_bytes(sdpa, inputs)


@pytest.mark.download
def test_fine_tuning_follows_sdpas_loss_curve(calls):
    """100 steps on the first layers of a pretrained model, which keeps a step short."""
    name, steps, layers = "HuggingFaceTB/SmolLM2-135M", 100, 2
    text = transformers.AutoTokenizer.from_pretrained(name)(torch.nn.Transformer.__doc__)
    vocabulary, tokens = torch.tensor(text["input_ids"]).unique(return_inverse=True)
    starts = torch.randint(len(tokens) - 32, (steps, 2, 1))
    real = torch.arange(32) < torch.tensor([[32], [20]])

    def fine_tune(implementation):
        model = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, attn_implementation=implementation
        )
        model.layers = model.layers[:layers]
        words = model.embed_tokens.weight.detach()[vocabulary]
        optimiser = torch.optim.AdamW(model.layers.parameters(), lr=1e-4, fused=True)
        losses = []
        for ids in tokens[starts + torch.arange(33)]:
            inputs = {"inputs_embeds": words[ids[:, :-1]], "attention_mask": real}
            logits = model(**inputs, use_cache=False).last_hidden_state[real] @ words.T
            loss = torch.nn.functional.cross_entropy(logits, ids[:, 1:][real])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return torch.tensor(losses), saved_bytes(model, inputs)

    expected, sdpas_bytes = fine_tune("sdpa")
    actual, our_bytes = fine_tune("foveal")
    assert len(calls) == layers * (steps + 1)
    assert expected[-10:].mean() < expected[:10].mean() / 2
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
    assert our_bytes <= sdpas_bytes

"""Every model type that can be built small must give eager attention's output, or say why not.

Each test records its outcome, and the counts are printed at the end.
"""

import contextlib
import inspect
import warnings
from typing import Any, NamedTuple

import pytest
import torch
import transformers

from foveal.integrations import HandBackWarning
from foveal.integrations.transformers import BeamCache
from integrations.tiny_models import TOKENS, build, first_output, tiny_model, traced

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


class Subject(NamedTuple):
    eager: Any
    ours: Any
    config: Any
    inputs: dict
    said_at_loading: list


@contextlib.contextmanager
def hand_backs():
    said = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HandBackWarning)
        yield said
    said += [str(one.message) for one in caught if one.category is HandBackWarning]


@pytest.fixture(scope="module", params=sorted(transformers.CONFIG_MAPPING.keys()))
def subject(request, offline):
    with torch.no_grad():
        try:
            eager, config, inputs = tiny_model(request.param)
        except Exception as error:
            pytest.skip(f"{request.param} is not built small: {str(error).strip()[:100]!r}")
        with hand_backs() as said:
            ours = build(type(eager), config, "foveal", eager)
    yield Subject(eager, ours, config, inputs, said)
    for weight in (*eager.parameters(), *ours.parameters()):
        weight.data = weight.new_empty(0)  # torch keeps traced models for good.


def says_it_never_calls(subject):
    return any(f"of {type(subject.ours).__name__} uses" in one for one in subject.said_at_loading)


def error_of(actual, expected):
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-30))


@pytest.fixture
def check(subject, calls, outcome):
    """check(run): run(model) must give with foveal what `expected`, or eager attention, gives."""

    def on_host(run, attention):
        try:
            return run(build(type(subject.eager), subject.config, attention, subject.eager))
        except Exception:
            return None

    def outcome_of(run, expected):
        try:
            with hand_backs() as said:
                actual = run(subject.ours)
        except Exception as error:
            if isinstance(error, ValueError) and str(error).startswith(("foveal:", "BeamCache")):
                return "refused"
            if on_host(run, None) is None:
                pytest.skip(f"the model's default attention fails too: {str(error)[:100]!r}")
            raise
        handed_back = said or subject.said_at_loading
        assert calls or handed_back, "foveal was not called, and nothing says so"
        assert not (calls and says_it_never_calls(subject))
        if not error_of(actual, expected) < 1e-3:
            # Where transformers disagrees with itself, its default is what users have.
            default = on_host(run, None)
            if default is None:
                pytest.skip("the model's default attention cannot do this")
            assert error_of(actual, default) < 1e-3, f"{error_of(actual, expected)} from eager"
            return "equal to the default attention, which is not equal to eager"
        if said and all("builds a dense mask" in one or "gathers" in one for one in said) and calls:
            return "equal"
        return "equal, handed back" if handed_back else "equal"

    def check(run, expected=None):
        outcome(outcome_of(run, run(subject.eager) if expected is None else expected))

    return check


def real(output, inputs):
    """Without the padding's own rows, where they can be told."""
    mask = inputs.get("attention_mask")
    if mask is not None and output.shape[:2] == (len(mask), TOKENS + 1):  # A class token.
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
    if mask is not None and output.shape[:2] == mask.shape:
        output = output[mask.bool()]
    return output.nan_to_num(posinf=0, neginf=0).where(output.abs() != torch.finfo().max, 0)


def padded_output(model, inputs):
    return real(first_output(model, **inputs), inputs)


def test_padded(subject, check):
    check(lambda model: padded_output(model, subject.inputs))


def needs_foveal(subject):
    if says_it_never_calls(subject):
        pytest.skip("the model is handed back as it loads")


def test_packed(subject, check):
    needs_foveal(subject)
    takes = inspect.signature(subject.eager.forward).parameters
    if set(subject.inputs) != {"input_ids", "attention_mask"} or "position_ids" not in takes:
        pytest.skip("the model takes no row of positions")
    row, lengths = subject.inputs["input_ids"][:1], [7, TOKENS - 7]
    parts = [
        {"input_ids": ids, "position_ids": torch.arange(ids.shape[1])[None], "use_cache": False}
        for ids in row.split(lengths, 1)
    ]
    positions = torch.cat([part["position_ids"] for part in parts], 1)
    packed = {"input_ids": row, "position_ids": positions, "use_cache": False}
    try:
        alone = torch.cat([first_output(subject.eager, **part) for part in parts], 1)
        together = first_output(subject.eager, **packed)
    except Exception as error:
        pytest.skip(f"eager attention fails: {str(error)[:100]!r}")
    if alone.shape != together.shape or error_of(together, alone) > 1e-3:
        # Eager attention, or another layer, lets the documents see each other.
        check(lambda model: first_output(model, **packed))
        return
    bounds = torch.tensor([0, 7, TOKENS], dtype=torch.int32)
    by_bounds = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": 7}
    by_bounds |= {"max_length_k": 7, "attention_mask": torch.ones_like(row)}
    check(
        lambda model: torch.cat([first_output(model, **packed, **one) for one in ({}, by_bounds)]),
        torch.cat([alone, alone]),
    )


def test_traced(subject, check):
    """Traced with no padding, and run with some."""
    needs_foveal(subject)
    inputs = subject.inputs
    example = {name: torch.ones_like(x) if "mask" in name else x for name, x in inputs.items()}

    def run(model):
        graph = traced(model, example)
        torch.manual_seed(0)
        return real(graph(*inputs.values()), inputs)

    check(run, padded_output(subject.eager, inputs))


def test_compiled(subject, check):
    needs_foveal(subject)

    def run(model):
        torch.compiler.reset()
        return padded_output(torch.compile(model.forward, backend="eager"), subject.inputs)

    check(run, padded_output(subject.eager, subject.inputs))


def generated(model, inputs, **options):
    inputs = {name: x[:2] for name, x in inputs.items() if name != "decoder_input_ids"}
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
    if model.config.is_encoder_decoder:
        options["decoder_start_token_id"] = 2
    result = model.generate(**inputs, **options, return_dict_in_generate=True, output_logits=True)
    return real(torch.stack(result.logits), {})


def eager_generation(subject, **options):
    needs_foveal(subject)
    if not subject.eager.can_generate():
        pytest.skip("the model does not generate")
    try:
        return generated(subject.eager, subject.inputs, **options)
    except Exception as error:
        pytest.skip(f"eager attention fails: {str(error)[:100]!r}")


def test_static_cache(subject, check):
    options = {"cache_implementation": "static", "max_cache_len": 2 * TOKENS}
    expected = eager_generation(subject, **options)
    check(lambda model: generated(model, subject.inputs, **options), expected)


def test_beam_cache(subject, check):
    expected = eager_generation(subject, num_beams=2)

    def run(model):
        new = BeamCache if model is subject.ours else transformers.DynamicCache
        cache = new()
        if subject.config.is_encoder_decoder:
            cache = transformers.EncoderDecoderCache(cache, new())
        if model is subject.ours:  # Some models keep state in their layers.
            model = build(type(model), subject.config, "foveal", subject.eager)
        options = {"past_key_values": cache, "cache_implementation": None}
        return generated(model, subject.inputs, num_beams=2, **options)

    check(run, expected)

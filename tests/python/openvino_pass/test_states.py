"""Stateful models: the cache, beams, and what programs do with a request's states."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import openvino.passes
import pytest

from foveal.integrations.openvino import fuse
from openvino_pass.graphs import (
    CORE,
    DIM,
    EXACT,
    HEADS,
    Reference,
    assert_close,
    decoder,
    fused,
    ints,
    kinds_in,
    request_for,
    sdpa,
    step,
)

# Beams fork and merge, the batch grows and shrinks, and the cache outgrows its room twice.
SEARCH = [(70, [0]), (1, [0, 0, 0]), (1, [2, 0, 0]), (1, [0, 1, 2]), (60, [1, 1, 2])]
SEARCH += [(1, [2, 1, 0]), (2, [1, 0, 0]), (1, [0, 2]), (70, [1, 0]), (1, [1, 1]), (1, [0, 1])]


@pytest.fixture(scope="module")
def compiled():
    return CORE.compile_model(fused(decoder()), "CPU", EXACT)


def states_of(request):
    """By the middle of foveal.cache.key and foveal.table.key."""
    return {state.name.split(".")[1]: state for state in request.query_state()}


def follow(request, reference, steps, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    for tokens, beam_idx in steps:
        inputs = step(rng, tokens, beam_idx, **sizes)
        assert_close([request.infer(inputs)[0]], [reference.infer(inputs)])


def heads_in_batch(q, k, v, mask):
    q, k, v = (ops.reshape(x, ops.concat([ints(-1), last_two(x)], 0), False) for x in (q, k, v))
    out = sdpa(q, k, v, ops.squeeze(mask, 0))
    return ops.reshape(out, ops.concat([ints(-1, HEADS), last_two(out)], 0), False)


def doubled(x):
    return ops.multiply(x, np.float32(2))


def last_two(x):
    return ops.concat([ops.gather(ops.shape_of(x), ints(-2), 0), ints(DIM)], 0)


@pytest.mark.parametrize(
    ("options", "keep_states"),
    [
        ({}, False),
        ({}, True),
        ({"kv_heads": 1}, False),
        ({"kv_heads": HEADS, "order": (0, 1, 2, 3)}, False),
        ({"order": (1, 0, 2, 3)}, False),
        ({"attend": heads_in_batch}, False),
    ],
)
def test_a_search_gives_openvinos_results(options, keep_states):
    model = decoder(**options)
    ours = fused(model, keep_states=keep_states)
    names = {variable.info.variable_id for variable in ours.get_variables()}
    assert names == ({"key", "value"} if keep_states else {"foveal.cache.key", "foveal.table.key"})
    requests, rng = [request_for(x) for x in (ours, model)], np.random.default_rng(0)
    for tokens, beam_idx in SEARCH:
        inputs = step(rng, tokens, beam_idx, options.get("kv_heads", 2))
        assert_close(*(request.infer(inputs).to_tuple() for request in requests))


def test_a_model_without_beams():
    request = request_for(fused(decoder(beams=False)))
    follow(request, Reference(), [(3, [0, 1]), (1, [0, 1]), (2, [0, 1])])
    with pytest.raises(RuntimeError, match="the batch size is 1, but the state has 2 rows"):
        follow(request, Reference(), [(1, [0])])


def test_an_inference_precision_of_f16():
    """The plug-in converts a model in this way, but only on processors that have f16."""
    model = fused(decoder(kv_heads=HEADS, attend=lambda *x: sdpa(*x[:3])))
    passes = ov.passes.Manager()
    passes.register_pass(ov.passes.ConvertFP32ToFP16())
    passes.run_passes(model)
    (node,) = (x for x in model.get_ops() if x.get_type_name() == "FovealAttention")
    rng, reference = np.random.default_rng(0), Reference()
    states = [ov.Tensor(ov.Type.i32, shape) for shape in ([0], [0, 0])]
    for beam_idx in [0, 1], [1, 0], [1, 1], [0, 1, 1]:
        inputs = step(rng, 1, beam_idx, HEADS)
        arrays = [inputs[3], *(x.astype(np.float16) for x in (*inputs[:3], np.zeros((1, 1, 1))))]
        outputs = ov.TensorVector([ov.Tensor(x.element_type, [0]) for x in node.outputs()])
        assert node.evaluate(outputs, ov.TensorVector([*states, *map(ov.Tensor, arrays)]))
        out, *states = outputs
        np.testing.assert_allclose(out.data, reference.infer(inputs), atol=5e-3)


def test_a_step_writes_only_the_newest_tokens(compiled):
    """A mark in the room of one buffer would not outlast a copy of the whole cache."""
    request, reference = compiled.create_infer_request(), Reference()
    follow(request, reference, [(5, [0, 1]), (1, [1, 1])])
    states_of(request)["cache"].state.data[-1] = 7
    follow(request, reference, [(1, [1, 0])] * 4)
    assert states_of(request)["cache"].state.data[-1] == 7


def test_the_state_holds_no_leftover_memory(compiled):
    request = compiled.create_infer_request()
    follow(request, Reference(), [(60, [0])])
    request.reset_state()
    follow(request, Reference(), [(1, [0])])
    header_words = 32
    assert np.count_nonzero(states_of(request)["cache"].state.data[header_words:]) == 2 * 2 * DIM


def test_reset_starts_afresh(compiled):
    request = compiled.create_infer_request()
    for seed in range(3):
        follow(request, Reference(), [(4, [0, 1]), (1, [1, 0]), (1, [0, 0])][: seed + 1], seed)
        request.reset_state()


def test_states_can_be_saved_restored_and_trimmed(compiled):
    first, second = compiled.create_infer_request(), compiled.create_infer_request()
    reference = Reference()
    follow(first, reference, SEARCH[:4])
    saved = {name: state.state.data.copy() for name, state in states_of(first).items()}
    past = reference.past
    for seed, (request, length) in enumerate([(first, 73), (second, 73), (first, 71), (first, 3)]):
        states_of(request)["cache"].state = ov.Tensor(saved["cache"])
        states_of(request)["table"].state = ov.Tensor(saved["table"][:, :length].copy())
        reference.past = past[:, :, :length]
        follow(request, reference, [(1, [1, 2, -3]), (2, [0, 0, 1]), (1, [2, 1, 0])], seed)

    table = states_of(first)["table"]
    table.state = ov.Tensor(table.state.data[:, :-3].copy())
    reference.past = reference.past[:, :, :-3]
    follow(first, reference, [(1, [0, 1, 2])] * 3, seed=9)


def test_bad_beams_and_states_are_refused(compiled):
    request, reference = compiled.create_infer_request(), Reference()
    follow(request, reference, [(3, [0, 1])])
    with pytest.raises(RuntimeError, match="beam_idx holds 2, but the state has 2 rows"):
        request.infer(step(np.random.default_rng(0), 1, [0, 2]))
    follow(request, reference, [(1, [1, 0])])

    good = {name: state.state.data.copy() for name, state in states_of(request).items()}
    for name, bad, message in [
        ("table", good["table"] + 1, "names a row that the cache lacks"),
        ("table", np.zeros((2, 9), np.int32), "do not belong together"),
        ("cache", good["cache"][:-1].copy(), "do not belong together"),
        ("cache", good["cache"][::-1].copy(), "do not belong together"),
    ]:
        for each, state in states_of(request).items():
            state.state = ov.Tensor(bad if each == name else good[each])
        with pytest.raises(RuntimeError, match=message):
            request.infer(step(np.random.default_rng(0), 1, [0, 1]))


@pytest.mark.parametrize("streams", [1, 2])
def test_requests_run_at_once_with_their_own_states(streams):
    model = CORE.compile_model(fused(decoder()), "CPU", EXACT | {"NUM_STREAMS": streams})

    def search(seed):
        follow(model.create_infer_request(), Reference(), SEARCH, seed)

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(search, range(4)))) == 4


@pytest.mark.parametrize("between", [lambda x: x, doubled])
def test_a_causal_node_over_a_state_is_left_because_openvino_has_two_meanings_for_it(between):
    model = decoder(attend=lambda *x: sdpa(*map(between, x[:3]), causal=True))
    (outcome,) = fuse(model)
    assert not outcome.fused and "causal over a state" in outcome.note


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"start": 2}, "it may not start empty"),
        ({"attend": lambda *x: ops.add(sdpa(*x), ops.reduce_max(x[1], 2, True))}, "other nodes"),
        ({"order": (0, 2, 3, 1)}, "its heads and channels"),
        ({"attend": lambda *x: sdpa(*map(doubled, x))}, "a Multiply lies between"),
    ],
)
def test_states_that_are_not_a_plain_cache_stay(options, reason):
    model = decoder(**options)
    ours = model.clone()
    (outcome,) = fuse(ours)
    assert outcome.fused and f"copies its cache, because {reason}" in outcome.note
    requests, rng = [request_for(x) for x in (ours, model)], np.random.default_rng(0)
    for tokens, beam_idx in SEARCH[:3]:
        inputs = step(rng, tokens, beam_idx)
        assert_close(*(request.infer(inputs).to_tuple() for request in requests))


def test_the_plug_in_still_takes_the_model_for_a_language_model(compiled):
    model = fused(decoder())
    assert kinds_in(model).count("ScaledDotProductAttention") == 1 and fuse(model) == []
    run = {x.rt_info["layerType"].astype(str) for x in compiled.get_runtime_model().get_ops()}
    assert not run & {"ScaledDotProductAttention", "Softmax", "Subgraph", "Transpose"}

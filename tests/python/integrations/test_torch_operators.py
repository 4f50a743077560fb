import inspect

import pytest
import torch
from torch.testing import assert_close

import foveal
from foveal.integrations import torch as ours

ROPE = foveal.Rope.standard(8)


def operator_calls():
    q, k, v = torch.randn(2, 5, 4, 8), torch.randn(2, 7, 2, 8), torch.randn(2, 7, 2, 16)
    bounds, table = torch.tensor([0, 2, 5]), torch.rand(9, 4)
    slots = torch.arange(14).view(2, 7)
    caches = [torch.zeros(4, 4, 2, dim, dtype=torch.int8) for dim in (8, 16)]
    scales = [torch.ones(4, 4, 2) for _ in caches]
    return {
        "attention-bhsd": (
            [x.transpose(1, 2).bfloat16() for x in (q, k, v)],
            {
                "layout": "bhsd",
                "causal": "top_left",
                "return_lse": True,
                "out_dtype": torch.float32,
            },
        ),
        "attention-packed": ((q[0], k, v), {"cu_seqlens_q": bounds, "return_lse": True}),
        "attention-masked": ((q, k, v, torch.randn(5, 7)), {"window_left": 3}),
        "matmul-batched": ((q, torch.randn(5, 8, 3)), {"bias": torch.randn(3), "alpha": 2.0}),
        "matmul-vector": ((q[0, 0], q[0, 0, 0]), {}),
        "apply_rope-table": ((q.transpose(1, 2), None, table, 1 - table), {"layout": "bhsd"}),
        "rms_norm-alone": ((q.transpose(1, 2), None, 1e-6), {}),
        "rms_norm-residual": ((q, q[0, 0, 0], 0.1, -q), {}),
        "append-int8": (
            (k, v, *caches, slots, *scales, slots),
            {"frequencies": list(ROPE.frequencies), "q": k.clone()},
        ),
    }


@pytest.mark.parametrize("case", operator_calls())
def test_opcheck(case, device):
    operator = getattr(torch.ops.foveal, case.split("-")[0])
    verdicts = torch.library.opcheck(operator, *operator_calls()[case])
    assert set(verdicts.values()) == {"SUCCESS"}


def layer(api, x, weights, k_cache, v_cache, lengths):
    """Each operator once: a decode step of one attention layer."""
    q, k, v = api.matmul(x, weights, alpha=0.25).view(2, -1, 3, 2, 8).unbind(2)
    positions = lengths[:, None] + torch.arange(x.shape[1], device=x.device)
    slots = positions + 16 * torch.arange(2, device=x.device)[:, None]
    api.append(k, v, k_cache, v_cache, slots, rope=ROPE, positions=positions)
    q = api.apply_rope(q, positions, ROPE)
    options = {"causal": True, "window": (4, None), "q_offset": lengths, "return_lse": True}
    return api.attention(q, k_cache, v_cache, out=torch.empty_like(q), **options)


def layer_inputs(tokens):
    caches = [torch.randn(2, 16, 2, 8) for _ in range(2)]
    return [torch.randn(2, tokens, 16), torch.randn(16, 48), *caches, torch.tensor([3, 9])]


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_compiled_whole(compiler, device):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=compiler)
    for tokens in (3, 5):
        inputs = layer_inputs(tokens)
        copies = [x.clone() for x in inputs]
        assert_close(compiled(ours, *inputs), layer(foveal, *copies))
        assert_close(inputs, copies)


def test_compiled_calls_take_numbers_for_scales_and_offsets():
    q, k = torch.randn(1, 3, 2, 8), torch.randint(-9, 9, (1, 6, 2, 8), dtype=torch.int8)
    options = {"k_scale": 0.1, "v_scale": 2, "q_offset": 1, "causal": "top_left"}
    compiled = torch.compile(ours.attention, fullgraph=True, backend="aot_eager")
    assert_close(compiled(q, k, k, **options), foveal.attention(q, k, k, **options))


def test_compiled_calls_take_a_prepared_mask_and_the_planners_options(device, calls):
    q = torch.randn(1, 130, 2, 8)
    mask = foveal.prepare_mask(torch.ones(130, 130, dtype=torch.bool).tril())
    compiled = torch.compile(ours.attention, fullgraph=True, backend="aot_eager")
    out = compiled(q, q, q, mask=mask, candidate=1, compute_units=3)
    (call,) = calls
    assert torch.equal(call["mask"].blocks, mask.blocks)
    assert (call["candidate"], call["compute_units"]) == (1, 3)
    assert_close(out, foveal.attention(q, q, q, causal=True))


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_the_compiler_may_break_its_graph_at_foveals_own_functions():
    def masked(q, mask):
        return 2 * foveal.attention(q, q, q, mask=foveal.prepare_mask(mask))

    compiled = torch.compile(masked, backend="aot_eager")
    for _ in range(2):
        inputs = torch.randn(1, 70, 2, 8), torch.randn(70, 70) > 0
        assert_close(compiled(*inputs), masked(*inputs))


@pytest.mark.parametrize("name", ["append", "apply_rope", "attention", "matmul"])
def test_an_operator_has_every_option_of_its_function(name):
    schema = {one.name for one in getattr(torch.ops.foveal, name).default._schema.arguments}
    translated = {"out", "lse", "workspace", "window", "rope"}
    assert set(inspect.signature(getattr(foveal, name)).parameters) - translated <= schema


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_compiled_and_replayed_in_a_cuda_graph(device):
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    inputs, graph = layer_inputs(1), torch.cuda.CUDAGraph()
    compiled(ours, *inputs)
    with torch.cuda.graph(graph):
        results = compiled(ours, *inputs)
    inputs[-1] += 2
    copies = [x.clone() for x in inputs]
    graph.replay()
    assert_close(results, layer(foveal, *copies))
    assert_close(inputs, copies)

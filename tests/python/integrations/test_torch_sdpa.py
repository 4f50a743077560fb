import inspect

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa
from torch.testing import assert_close

import foveal
from foveal.integrations import HandBackWarning
from foveal.integrations.torch import route_sdpa

# The leading axes of query, key, value and the mask; enable_gqa.
LEADING = [
    ((), (), (), (), False),
    ((3,), (3,), (3,), (3,), False),
    ((2, 4), (2, 4), (2, 4), (2, 1), False),
    ((2, 4), (2, 2), (2, 2), (4,), True),
    ((2, 6), (2, 2), (2, 3), (), True),
    ((2, 4), (1, 1), (2, 4), (1, 4), False),
    ((2, 1), (2, 4), (2, 4), (), False),
    ((), (2, 4), (4,), (), False),
    ((2, 3, 4), (2, 1, 2), (1, 3, 2), (3, 1), True),
    ((0, 4), (0, 4), (0, 4), (), False),
]


def expected(q, k, v, attn_mask=None, **options):
    if attn_mask is not None and attn_mask.is_floating_point():
        attn_mask = attn_mask.double()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch_sdpa(q.double(), k.double(), v.double(), attn_mask, **options).to(q.dtype)


@pytest.mark.parametrize("kind", ["plain", "causal", "bool", "additive"])
@pytest.mark.parametrize("leading", LEADING, ids=str)
def test_torchs_meaning(leading, kind, device, calls):
    *axes, enable_gqa = leading
    sizes = [(5, 8), (7, 8), (7, 6), (5, 7)]
    q, k, v, bias = (torch.randn(*lead, *size) for lead, size in zip(axes, sizes, strict=True))
    bias[..., 2, :] = -torch.inf  # A row with no key.
    options = {
        "plain": {"scale": 0.5},
        "causal": {"is_causal": True},
        "bool": {"attn_mask": bias > 0},
        "additive": {"attn_mask": bias},
    }[kind] | {"enable_gqa": enable_gqa}
    assert_close(
        foveal.scaled_dot_product_attention(q, k, v, **options), expected(q, k, v, **options)
    )
    assert len(calls) == 1


@pytest.mark.parametrize(("bias", "diagonal"), [(causal_upper_left, 0), (causal_lower_right, 2)])
def test_causal_bias_objects(bias, diagonal, calls):
    q, k = torch.randn(2, 2, 5, 8), torch.randn(2, 2, 7, 8)
    with route_sdpa():
        out = torch_sdpa(q, k, k, bias(5, 7))
    assert_close(out, expected(q, k, k, torch.ones(5, 7).tril(diagonal).bool()))
    assert len(calls) == 1 and "mask" not in calls[0]


def test_the_result_lies_like_the_query():
    for q in (torch.randn(2, 4, 5, 8), torch.randn(2, 5, 4, 8).transpose(1, 2)):
        out = foveal.scaled_dot_product_attention(q, q, q)
        assert out.stride() == q.stride()
        assert_close(out, expected(q, q, q))


def test_autocast(device):
    q = torch.randn(1, 2, 5, 8)
    with torch.autocast(device.type, torch.bfloat16):
        out = foveal.scaled_dot_product_attention(q, q, q)
    assert_close(out, expected(*[q.bfloat16()] * 3), atol=2e-2, rtol=2e-2)


def test_the_signature_is_torchs():
    schema = torch.ops.aten.scaled_dot_product_attention.default._schema
    ours = inspect.signature(foveal.scaled_dot_product_attention).parameters.values()
    defaults = [(p.name, None if p.default is p.empty else p.default) for p in ours]
    assert defaults == [(one.name, one.default_value) for one in schema.arguments]


@pytest.mark.parametrize(
    ("q", "options", "message"),
    [
        (torch.ones(1, 2, 3, 8), {"dropout_p": 0.5}, "dropout"),
        (torch.ones(1, 2, 3, 8, requires_grad=True), {}, "gradient"),
        (torch.ones(1, 2, 3, 8), {"attn_mask": torch.ones(3, 3, requires_grad=True)}, "gradient"),
        (torch.ones(1, 2, 3, 8, dtype=torch.float64), {}, "float64"),
        (torch.ones(1, 2, 3, 1024), {}, "head sizes"),
        (torch.ones(1, 2, 3, 0), {}, "head sizes"),
        (torch.ones(1, 2, 3, 8, device="meta"), {}, "meta"),
    ],
)
def test_what_only_torch_can_do(q, options, message, calls):
    with torch.enable_grad():
        with pytest.raises(ValueError, match=message):
            foveal.scaled_dot_product_attention(q, q, q, **options)
        with route_sdpa(), pytest.warns(HandBackWarning, match=message):
            out = torch_sdpa(q, q, q, **options)
    assert out.shape == q.shape and out.requires_grad == (message == "gradient")
    assert not calls


def test_vmap_goes_to_torch():
    q = torch.randn(3, 2, 5, 8)
    with route_sdpa(), pytest.warns(HandBackWarning, match="torch.func"):
        out = torch.vmap(lambda x: torch_sdpa(x, x, x))(q)
    assert_close(out, expected(q, q, q))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_records_the_call_and_not_its_result():
    first, second = torch.randn(2, 1, 2, 5, 8)
    traced = torch.jit.trace(lambda x: foveal.scaled_dot_product_attention(x, x, x), first)
    assert_close(traced(second), expected(second, second, second))


def test_bad_arguments():
    q, sdpa = torch.ones(2, 4, 3, 8), foveal.scaled_dot_product_attention
    with pytest.raises(ValueError, match="enable_gqa"):
        sdpa(q, q[:, :2], q[:, :2])
    with pytest.raises(ValueError, match="leading axes"):
        sdpa(q, q.repeat(2, 1, 1, 1), q)
    with pytest.raises(ValueError, match="leading axes"):
        sdpa(q, q[:, :2], q)
    with pytest.raises(ValueError, match="key has 1 axes"):
        sdpa(q, q[0, 0, 0], q)
    with pytest.raises(TypeError, match="value is a ndarray"):
        sdpa(q, q, q.numpy())
    with pytest.raises(TypeError, match="attn_mask is a list"):
        sdpa(q, q, q, [[True]])
    with pytest.raises(ValueError, match="attn_mask has shape"):
        sdpa(q[0], q[0], q[0], torch.ones(2, 4, 3, 3))


@pytest.mark.parametrize("compiled", [False, True])
def test_routing_reaches_torchs_own_layers_and_ends(compiled, calls, monkeypatch):
    # Only under the compiler does the layer take its fused path, which calls no SDPA, in a mode.
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", not compiled)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 5, 16)

    def model(x):
        heads = layer(x).unflatten(-1, (2, 8))
        return torch_sdpa(heads, heads, value=heads, is_causal=True)

    routed = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    with route_sdpa():
        out = routed(x)
    assert len(calls) == 2
    assert_close(out, model(x), atol=1e-4, rtol=1e-4)
    assert len(calls) == 2

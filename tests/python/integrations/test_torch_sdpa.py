import inspect

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa
from torch.testing import assert_close

import foveal
from foveal.integrations import HandBackWarning
from foveal.integrations.torch import _sdpa, route_sdpa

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
        (torch.ones(1, 2, 3, 8), {"dropout_p": 1.0}, "dropout"),
        (torch.ones(1, 2, 3, 8, requires_grad=True), {}, "gradient"),
        (torch.ones(1, 2, 3, 8), {"attn_mask": torch.ones(3, 3, requires_grad=True)}, "gradient"),
        (torch.ones(1, 2, 3, 8, dtype=torch.float64), {}, "float64"),
        (torch.ones(1, 2, 3, 1024), {}, "head sizes"),
        (torch.ones(1, 2, 3, 0), {}, "head sizes"),
        (torch.ones(1, 2, 3, 8, device="meta"), {}, "meta"),
    ],
)
def test_what_only_torch_can_do(q, options, message, calls, without_backward):
    with torch.enable_grad():
        with pytest.raises(ValueError, match=message):
            foveal.scaled_dot_product_attention(q, q, q, **options)
        with route_sdpa(), pytest.warns(HandBackWarning, match=message):
            out = torch_sdpa(q, q, q, **options)
    assert out.shape == q.shape and out.requires_grad == (message == "gradient")
    assert not calls


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_rounds_the_mask_as_torch_does(dtype):
    q, mask = torch.randn(1, 2, 5, 8), 1000 + torch.randn(5, 5)
    mask[1], mask[2] = torch.finfo(torch.float32).min, -1e9
    with torch.autocast("cpu", dtype):
        theirs = torch_sdpa(q, q, q, mask)
        assert_close(foveal.scaled_dot_product_attention(q, q, q, mask), theirs, atol=3e-2, rtol=0)


def math_sdpa(*arguments):
    """The one of torch's back ends that has forward mode."""
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch_sdpa(*arguments)


def dual_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.sin()))).tangent


def functional_gradient(function, x):
    with torch.enable_grad():
        x = x.clone().requires_grad_()
        return torch.autograd.grad(torch.func.functionalize(function)(x).sum(), x)


TRANSFORMS = {
    "dual": dual_tangent,
    "jvp": lambda function, x: torch.func.jvp(function, (x,), (x.sin(),)),
    "grad": lambda function, x: torch.func.grad(lambda x: function(x).sum())(x),
    "vmap": lambda function, x: torch.vmap(function)(torch.stack([x, -x])),
    "grad of vmap": lambda function, x: torch.func.grad(
        lambda x: torch.vmap(function)(x).square().sum()
    )(x[None]),
    "backward of functionalize": functional_gradient,
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("argument", range(4), ids=["query", "key", "value", "attn_mask"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_of_any_one_argument_gives_torchs_result(transform, argument):
    inputs = [*torch.randn(3, 1, 2, 5, 8), torch.randn(5, 5)]

    def function(x):
        return math_sdpa(*inputs[:argument], x, *inputs[argument + 1 :])

    theirs = TRANSFORMS[transform](function, inputs[argument])
    with route_sdpa(), pytest.warns(HandBackWarning):
        assert_close(TRANSFORMS[transform](function, inputs[argument]), theirs)


def test_whatever_foveal_refuses_gets_torchs_result_or_error():
    q = torch.randn(1, 2, 5, 8)
    negated = torch.complex(q, q).conj().imag
    with route_sdpa(), pytest.warns(HandBackWarning, match="negated lazily"):
        out = torch_sdpa(q, q, negated)
    assert_close(out, expected(q, q, -q))
    with route_sdpa(), pytest.raises(RuntimeError, match="same dtype"):
        torch_sdpa(q, q.half(), q)


def test_a_mask_of_a_subclass_goes_to_torch():
    class Marked(torch.Tensor):
        pass

    q, mask = torch.randn(1, 2, 5, 8), torch.randn(5, 5).as_subclass(Marked)
    with route_sdpa(), pytest.warns(HandBackWarning, match="attn_mask is .* a subclass"):
        assert type(torch_sdpa(q, q, q, mask)) is Marked


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torchs_layers_take_nested_input():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).eval()
    encoder, forward = torch.nn.TransformerEncoder(layer, 2).eval(), type(layer).forward
    x = torch.nested.nested_tensor([torch.randn(3, 16), torch.randn(5, 16)])
    for call in (layer, encoder, lambda x: layer.self_attn(query=x, key=x, value=x)[0]):
        with route_sdpa(), route_sdpa(), pytest.warns(HandBackWarning, match="nested"):
            out = call(x)
        assert_close(out.unbind(), call(x).unbind())
    assert type(layer).forward is forward


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_a_device_with_no_kernels_goes_to_torch(kind, monkeypatch):
    monkeypatch.setattr(_sdpa, "_TORCH_SDPA", lambda *_, **__: "torch's result")
    q = FakeTensor(FakeTensorMode(), torch.empty(1, 2, 5, 8, device="meta"), torch.device("cpu"))
    q.fake_device = torch.device(kind, 99)
    with pytest.warns(HandBackWarning, match=f"no kernels for {kind}:99"):
        assert _sdpa._routed(q, q, q) == "torch's result"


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
    with pytest.raises(TypeError, match=r"key has dtype torch\.int8"):
        sdpa(q, q.to(torch.int8), q.to(torch.int8))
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

"""The linear layers, and the forms of matmul under torch's compiler."""

import pytest
import torch
from torch import nn

import foveal
from foveal.integrations import HandBackWarning
from foveal.integrations import torch as ours
from foveal.integrations.torch import Linear, QuantisedLinear, swap_linear


def assert_close(actual, expected, bound=1e-5):
    assert actual.shape == expected.shape
    assert (actual.double() - expected.double()).norm() <= bound * expected.double().norm()


def nibbles(*shape):
    """The packed weights, and their true values."""
    codes, scales = (
        torch.randint(16, shape, dtype=torch.uint8),
        torch.rand(*shape[:-2], 1, shape[-1]),
    )
    return foveal.pack_weights(codes, scales=scales), (codes - 8.0) * scales


@pytest.mark.parametrize("shape", [(24,), (5, 24), (2, 3, 24), (0, 24)], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_linear_stands_in_for_torchs(device, shape, bias):
    theirs, layer, x = nn.Linear(24, 40, bias), Linear(24, 40, bias), torch.randn(shape)
    layer.load_state_dict(theirs.state_dict())
    assert_close(layer(x), theirs(x))
    with torch.autocast(device.type, torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16


def test_torch_runs_a_layer_that_is_trained():
    layer, x = Linear(4, 3), torch.randn(2, 4)
    with torch.enable_grad(), pytest.warns(HandBackWarning, match="a derivative is needed"):
        layer(x).sum().backward()
    assert_close(layer.weight.grad, x.sum(0).expand(3, 4))


def test_a_swap_keeps_parameters_and_hooks():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)), torch.randn(3, 8)
    model[0].register_forward_hook(lambda _layer, _inputs, out: 2 * out)
    weight, expected = model[2].weight, model(x)
    assert swap_linear(model) is model
    assert (type(model[0]), type(model[2])) == (Linear, Linear)
    assert model[2].weight is weight
    assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("options", "cause"), [({"dtype": torch.float64}, "float64"), ({"device": "meta"}, "meta")]
)
def test_a_refused_swap_changes_nothing(options, cause):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4, **options))
    with pytest.raises(ValueError, match=f"the layer '1': .*{cause}"):
        swap_linear(model)
    assert type(model[0]) is nn.Linear


def test_a_quantised_layer_is_stored_with_its_format():
    (packed, true), x, bias = nibbles(64, 20), torch.randn(2, 3, 64), torch.randn(20)
    state = QuantisedLinear(packed, bias=bias).state_dict()
    layer = QuantisedLinear(nibbles(64, 20)[0], bias=torch.zeros(20))
    layer.load_state_dict(state)
    assert_close(layer(x), x @ true + bias)
    codes = torch.ones(4, 4, dtype=torch.int8)
    with pytest.raises(ValueError, match="the stored weights are int8; expected float8_e4m3fn"):
        QuantisedLinear(codes.view(torch.float8_e4m3fn)).load_state_dict(
            QuantisedLinear(codes).state_dict()
        )


def test_a_quantised_layer_changes_dtype_and_refuses_a_device_with_no_kernel():
    w, x = torch.randn(64, 20).to(torch.float8_e4m3fn), torch.randn(3, 64).bfloat16()
    layer = QuantisedLinear(w, scale=torch.full((1, 20), 0.5)).bfloat16()
    assert_close(layer(x), x.float() @ w.float() / 2, 5e-3)
    with pytest.raises(ValueError, match="only CPUs and NVIDIA GPUs take float8_e4m3fn weights"):
        layer.to("meta")
    with pytest.raises(ValueError, match="b_scale has shape"):
        QuantisedLinear(w, scale=torch.ones(20))


def test_a_quantised_layer_runs_in_grad_mode_but_has_no_gradient():
    (packed, true), x = nibbles(32, 4), torch.randn(2, 32, requires_grad=True)
    with torch.enable_grad():
        out = QuantisedLinear(packed)(x).sum()
        with pytest.raises(RuntimeError, match=r"backward|gradient"):
            out.backward()
    assert_close(out, (x @ true).sum())


def test_every_form_compiles_whole():
    (packed, _), (experts, _) = nibbles(64, 64), nibbles(2, 32, 32)
    layer, last = QuantisedLinear(nibbles(32, 32)[0]), Linear(32, 8)
    w, offsets = torch.ones(8, 4, dtype=torch.int8), torch.tensor([0, 1, 4])

    def model(x):
        x = ours.matmul(x, packed, activation="swiglu")
        x = last(layer(ours.grouped_matmul(x, experts, offsets, activation="relu")))
        return ours.matmul(x.sign().to(torch.int8), w, a_scale=0.5) + x[:, :4]

    x = torch.randn(5, 64)
    assert torch.equal(torch.compile(model, backend="aot_eager", fullgraph=True)(x), model(x))

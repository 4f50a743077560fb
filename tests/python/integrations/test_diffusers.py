"""Small diffusion transformers must give what they give with the native back end."""

import pickle
import runpy
from pathlib import Path

import pytest
import torch

from foveal.integrations import HandBackWarning

diffusers = pytest.importorskip("diffusers", reason="`make test-newest` installs diffusers")
pytest.importorskip("foveal.integrations.diffusers")
dispatch = diffusers.models.attention_dispatch
pytestmark = pytest.mark.full

HEADS = {"attention_head_dim": 16, "num_attention_heads": 2, "num_layers": 1}


def flux():
    sizes = {"in_channels": 4, "joint_attention_dim": 8, "pooled_projection_dim": 8}
    model = diffusers.FluxTransformer2DModel(
        **HEADS, **sizes, num_single_layers=1, axes_dims_rope=(4, 6, 6)
    )
    return model, {
        "hidden_states": torch.randn(2, 36, 4),
        "encoder_hidden_states": torch.randn(2, 7, 8),
        "pooled_projections": torch.randn(2, 8),
        "img_ids": torch.rand(36, 3) * 6,
        "txt_ids": torch.zeros(7, 3),
    }


def wan():
    sizes = {"in_channels": 4, "out_channels": 4, "text_dim": 8, "freq_dim": 8, "ffn_dim": 16}
    return diffusers.WanTransformer3DModel(**HEADS, **sizes), {
        "hidden_states": torch.randn(2, 4, 3, 8, 8),
        "encoder_hidden_states": torch.randn(2, 7, 8),
    }


@pytest.fixture(autouse=True)
def native_by_default():
    """`set_attention_backend` also sets the default of other models."""
    with dispatch.attention_backend("native"):
        yield


@pytest.mark.parametrize("make", [flux, wan])
def test_models(make, device, calls):
    model, inputs = make()
    inputs["timestep"] = torch.tensor([0.3, 0.8])
    expected = model.eval()(**inputs).sample
    model.set_attention_backend("foveal")
    torch.testing.assert_close(model(**inputs).sample, expected)
    assert len(calls) == 2


def test_a_compiled_model(calls):
    model, inputs = flux()
    inputs["timestep"] = torch.tensor([0.3, 0.8])
    expected = model.eval()(**inputs).sample
    model.set_attention_backend("foveal")
    model = pickle.loads(pickle.dumps(model))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(**inputs).sample, expected)
    assert len(calls) == 2


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"attn_mask": torch.tensor([[True] * 7, [True] * 3 + [False] * 4])},
        lambda: {"attn_mask": torch.randn(5, 7), "scale": 0.5},
        lambda: {"is_causal": True},
    ],
    ids=["padding", "bias", "causal"],
)
def test_arguments(options, device, calls):
    tensors = torch.randn(2, 5, 4, 8), *torch.randn(2, 2, 7, 2, 8)
    options = options() | {"enable_gqa": True}
    expected = dispatch.dispatch_attention_fn(*tensors, **options)
    with dispatch.attention_backend("foveal"):
        torch.testing.assert_close(dispatch.dispatch_attention_fn(*tensors, **options), expected)
    assert len(calls) == 1


def test_gradients_under_checkpointing(calls):
    model, inputs = flux()
    inputs["timestep"] = torch.tensor([0.3, 0.8])
    model.enable_gradient_checkpointing()

    def gradients():
        with torch.enable_grad():
            return torch.autograd.grad(
                model(**inputs).sample.square().mean(), [*model.parameters()]
            )

    expected = gradients()
    model.set_attention_backend("foveal")
    torch.testing.assert_close(gradients(), expected)
    assert len(calls) == 4


def test_what_foveal_cannot_do(without_backward):
    x = torch.randn(1, 5, 2, 8, requires_grad=True)
    with torch.enable_grad(), pytest.warns(HandBackWarning, match="gradient"):
        assert dispatch.dispatch_attention_fn(x, x, x, backend="foveal").requires_grad
    lse = {"return_lse": True}
    with pytest.raises(ValueError, match="return_lse"):
        dispatch.dispatch_attention_fn(x, x, x, attention_kwargs=lse, backend="foveal")


def test_the_example(calls):
    runpy.run_path(Path(__file__).parents[3] / "examples/diffusers_flux.py", run_name="__main__")
    assert calls

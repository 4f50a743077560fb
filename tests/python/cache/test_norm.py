import pytest
import torch

import foveal
from support import rope as ref

pytestmark = pytest.mark.backends("cpu", "cuda", "sycl", "hip")

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


def assert_normed(actual, total, weight=None, eps=1e-6):
    """Within one rounding, and float32's arithmetic."""
    expected = torch.nn.functional.rms_norm(ref.exact(total), total.shape[-1:], eps=eps)
    expected = expected if weight is None else expected * ref.exact(weight)
    rtol = torch.finfo(actual.dtype).eps / 2 + 2e-6
    torch.testing.assert_close(ref.exact(actual), expected, rtol=rtol, atol=2**-25)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [1, 7, 8, 128, 520, 1031, 4096, 8200])
def test_with_and_without_a_residual(device, dtype, dim):
    x, residual = ref.normal(2, 5, dim, dtype=dtype, device=device)
    weight = ref.normal(dim, dtype=DTYPES[dim % 3], device=device)
    assert_normed(foveal.rms_norm(x), x)
    out, total = foveal.rms_norm(x, weight, eps=0.5, residual=residual)
    assert ref.same_bits(total, x + residual)
    assert_normed(out, total, weight, 0.5)


@pytest.mark.parametrize("dim", [64, 1029, 8256])
@pytest.mark.parametrize("swapped", [False, True])
def test_results_replace_the_inputs(device, dim, swapped):
    x, residual = both = ref.normal(2, 3, dim, dtype=torch.bfloat16, device=device)
    expected = foveal.rms_norm(x, residual=residual)
    out, total = both.unbind()[:: -1 if swapped else 1]
    foveal.rms_norm(x, residual=residual, out=out, total=total)
    assert ref.same_bits(torch.stack([out, total]), torch.stack(expected))


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, :, 1:3], lambda x: x.mT, lambda x: x[0, 0, 0], lambda x: x[..., 1::2]],
    ids=["some heads", "transposed", "one row", "every other"],
)
def test_views_are_normed_in_place(device, view):
    memory = ref.normal(2, 3, 4, 32, dtype=torch.float16, device=device)
    before = memory.clone()
    weight = ref.normal(view(memory).shape[-1], dtype=torch.float32, device=device)
    foveal.rms_norm(view(memory), weight, out=view(memory))
    assert_normed(view(memory), view(before), weight)
    view(before).copy_(view(memory))
    assert ref.same_bits(memory, before)


def test_a_row_has_the_same_bits_in_any_batch(device):
    x = ref.normal(300, 576, dtype=torch.float32, device=device)
    assert ref.same_bits(foveal.rms_norm(x)[7:8], foveal.rms_norm(x[7:8]))


def test_special_rows_stay_apart(device):
    x = ref.normal(4, 16, dtype=torch.float16, device=device)
    x[0], x[1, 3], x[2] = 0, torch.nan, 60000
    out = foveal.rms_norm(x)
    assert not out[0].any()
    assert out[1].isnan().all()
    assert_normed(out[2:], x[2:])


@pytest.mark.parametrize("shape", [(0, 8), (3, 0)], ids=str)
def test_nothing_to_norm(device, shape):
    assert foveal.rms_norm(torch.ones(shape, device=device)).shape == shape


MEMORY = torch.zeros(3, 8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": None}, TypeError, "x is None"),
        ({"x": torch.ones(2, 8).double()}, TypeError, "x has dtype"),
        ({"x": torch.ones(1, 1, 1, 2, 8), "out": None}, ValueError, "x has 5 axes"),
        ({"weight": torch.ones(4)}, ValueError, "weight has shape"),
        ({"residual": torch.ones(8)}, ValueError, "residual has shape"),
        ({"residual": torch.ones(2, 8).half()}, TypeError, "residual has dtype"),
        ({"total": torch.ones(2, 8)}, ValueError, "total is given without residual"),
        ({"eps": -1.0}, ValueError, "eps is -1"),
        ({"eps": torch.nan}, ValueError, "eps is nan"),
        ({"x": MEMORY[1:]}, ValueError, "out overlaps x"),
        ({"weight": MEMORY[0]}, ValueError, "out overlaps weight"),
        ({"residual": torch.ones(2, 8), "total": MEMORY[:2]}, ValueError, "out overlaps total"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=f"rms_norm: {message}"):
        foveal.rms_norm(**{"x": torch.ones(2, 8), "out": MEMORY[:2]} | changes)
    assert not MEMORY.any()

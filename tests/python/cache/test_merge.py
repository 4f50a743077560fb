import pytest
import torch

import foveal
from support import rope as ref

pytestmark = pytest.mark.backends("cpu", "cuda", "sycl", "hip")

INF = float("inf")


def merged(outs, lses):
    """Of stacked [batch, seq, heads, dim] results."""
    lses = ref.exact(lses)
    weights = lses.softmax(0).transpose(2, 3)[..., None]
    return (weights * ref.exact(outs)).sum(0), lses.logsumexp(0)


def assert_merged(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        tolerance = ref.TOLERANCE[found.dtype]
        torch.testing.assert_close(ref.exact(found), wanted, rtol=tolerance, atol=2e-6)


def parts(count, dim, dtype, device):
    outs = ref.normal(count, 2, 5, 3, dim, dtype=dtype, device=device)
    return outs, ref.normal(count, 2, 3, 5, dtype=torch.float32, device=device)


@pytest.mark.parametrize("dtype", ref.FLOATS[:3])
@pytest.mark.parametrize(("count", "dim"), [(1, 8), (2, 128), (3, 7), (16, 576), (40, 24)])
def test_matches_float64(device, dtype, count, dim):
    outs, lses = parts(count, dim, dtype, device)
    out, lse = foveal.merge(list(outs), list(lses))
    assert out.dtype == dtype
    assert_merged((out, lse), merged(outs, lses))


def test_other_layouts(device):
    outs, lses = parts(2, 16, torch.float32, device)
    out, lse = merged(outs, lses)
    heads_first = foveal.merge(outs.transpose(2, 3), lses, layout="bhsd", out_dtype=torch.bfloat16)
    assert heads_first[0].dtype == torch.bfloat16
    assert_merged(heads_first, (out.transpose(1, 2), lse))
    assert_merged(foveal.merge(outs[:, 0], lses[:, 0]), (out[0], lse[0]))


def test_accumulates_in_place_in_float32(device):
    outs, lses = parts(3, 128, torch.bfloat16, device)
    out, lse = outs[0].float(), lses[0].clone()
    for part in (1, 2):
        foveal.merge([out, outs[part]], [lse, lses[part]], out=out, lse=lse)
    assert_merged((out, lse), merged(outs, lses))


def test_parts_with_no_keys(device):
    outs, lses = parts(8, 16, torch.float16, device)
    outs[1:], lses[1:] = float("nan"), -INF
    out, lse = foveal.merge(outs[1:3], lses[1:3])
    assert (out == 0).all()
    assert (lse == -INF).all()
    out, lse = foveal.merge(outs.flip(0), lses.flip(0))
    assert torch.equal(out, outs[0])
    assert torch.equal(lse, lses[0])


def test_extreme_and_nan_lses(device):
    outs = torch.tensor([1.0, 3.0], device=device).view(2, 1, 1, 1).expand(2, 3, 1, 8)
    lses = torch.tensor([[[-3e38, 3e38, 0]], [[-3e38, 0, float("nan")]]], device=device)
    out, lse = foveal.merge(outs, lses)
    assert out[:2, 0, 0].tolist() == [2, 1]
    assert torch.equal(lse[0, :2], lses[0, 0, :2])
    assert out[2].isnan().all()
    assert lse[0, 2].isnan()


def test_joins_attention_over_parts_of_the_keys(device):
    q, k, v = ref.normal(3, 2, 40, 2, 64, dtype=torch.float16, device=device)
    results = [
        foveal.attention(q, k[:, keys], v[:, keys], return_lse=True, out_dtype=torch.float32)
        for keys in (slice(0, 13), slice(13, 13), slice(13, 40))
    ]
    whole = foveal.attention(q, k, v, return_lse=True, out_dtype=torch.float32)
    torch.testing.assert_close(foveal.merge(*zip(*results, strict=True)), whole, rtol=0, atol=2e-3)


def test_bad_arguments():
    outs, lses = parts(2, 8, torch.float32, "cpu")
    cases = {
        "outs has 0 parts": lambda: foveal.merge([], []),
        "lses is None": lambda: foveal.merge(outs, None),
        "lses has 1": lambda: foveal.merge(outs, lses[:1]),
        "a part of outs has shape": lambda: foveal.merge([outs[0], outs[1, :1]], lses),
        "a part of lses has shape": lambda: foveal.merge(outs, lses, layout="bhsd"),
        "a part of lses has dtype": lambda: foveal.merge(outs, lses.half()),
        "out overlaps": lambda: foveal.merge(outs, lses, out=outs.flatten(0, 1)[1:3]),
        "out_dtype": lambda: foveal.merge(outs, lses, out=outs[0], out_dtype="float16"),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()

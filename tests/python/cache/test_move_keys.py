"""move_keys and apply_rope."""

import pytest
import torch

import foveal
from foveal import Rope
from support import rope as ref

pytestmark = pytest.mark.backends("cpu", "cuda", "sycl", "hip")


@pytest.mark.parametrize("dtype", ref.FLOATS)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("dim", "rotary_dim"), [(128, 128), (50, 22)])
def test_forward_and_moved_keys_match_float64(device, dtype, interleaved, dim, rotary_dim):
    rope = Rope.yarn(rotary_dim, 1e4, factor=4, original_length=512, interleaved=interleaved)
    x = ref.normal(2, 9, 3, dim, dtype=dtype, device=device)
    old, new = torch.randint(10**6, (2, 2, 9)).to(device)
    keys = foveal.apply_rope(x, old, rope)
    ref.assert_rotated(keys, ref.forward(x, old, rope), rope)
    expected = ref.moved(keys, old, new, rope)
    foveal.move_keys(keys.transpose(1, 2), old, new, rope, layout="bhsd")
    ref.assert_rotated(keys, expected, rope)
    assert ref.pair_error(keys, ref.forward(x, new, rope), rope) <= 2.5 * ref.TOLERANCE[dtype]


@pytest.mark.parametrize("by_token", [False, True])
def test_forward_by_onnx_tables_in_place(device, by_token):
    cos, sin = ref.normal(2, 20, 8, dtype=torch.float32, device=device)
    rope = Rope(cos=cos, sin=sin, interleaved=True)
    positions = torch.randint(20, (2, 5)).to(device)
    x = ref.normal(2, 5, 3, 24, dtype=torch.float16, device=device)
    expected = ref.forward(x, positions, rope)
    if by_token:
        gathered = Rope(cos=cos[positions], sin=sin[positions], interleaved=True)
        assert foveal.apply_rope(x, None, gathered, out=x) is x
    else:
        assert foveal.apply_rope(x, positions, rope, out=x) is x
    ref.assert_rotated(x, expected, rope)


def test_without_positions_a_token_is_at_its_index(device):
    rope, x = Rope.standard(128), ref.normal(7, 2, 128, dtype=torch.bfloat16, device=device)
    ref.assert_rotated(
        foveal.apply_rope(x, None, rope), ref.forward(x, torch.arange(7), rope), rope
    )


def test_position_one_million(device):
    rope = Rope.standard(128)
    new = torch.tensor([256, 257, 4095, 10**6], device=device)
    keys = ref.normal(4, 2, 128, dtype=torch.bfloat16, device=device)
    expected = ref.forward(keys, new, rope)
    foveal.move_keys(keys, new * 0, new, rope)
    ref.assert_rotated(keys, expected, rope)


def test_pages_that_hold_k_and_v(device):
    rope = Rope.standard(64)
    cache = ref.normal(4, 16, 2, 2, 64, dtype=torch.bfloat16, device=device)
    before = cache.clone()
    slots, old = torch.randperm(64)[:40].to(device), torch.arange(40, device=device)
    foveal.move_keys(cache[:, :, :, 0], old, old + 37, rope, slots=slots)
    cache, before = cache.flatten(0, 1), before.flatten(0, 1)
    ref.assert_rotated(
        cache[slots, :, 0], ref.moved(before[slots, :, 0], old, old + 37, rope), rope
    )
    cache[slots, :, 0] = before[slots, :, 0]
    assert ref.same_bits(cache, before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_the_rotary_part_of_a_latent_cache(device, dtype):
    rope = Rope.yarn(64, 1e4, factor=40, original_length=4096, interleaved=True)
    cache = ref.normal(2, 4, 16, 1, 576, dtype=dtype, device=device)  # Two layers of pages.
    before = cache.cpu().clone().flatten(1, 2)
    slots, old = torch.randperm(64)[:40], torch.arange(40, device=device)
    scale = torch.full((1,), 0.5, device=device) if dtype in ref.QUANTISED else None
    foveal.move_keys(cache[..., 512:], old, old + 37, rope, slots=slots.to(device), k_scale=scale)
    after = cache.cpu().flatten(1, 2)
    turned = after[:, slots, :, 512:]
    expected = ref.moved(before[:, slots, :, 512:], old, old + 37, rope)
    if scale is None:
        ref.assert_rotated(turned, expected, rope)
    else:
        ref.assert_quantised(turned, scale, expected * 0.5)
    after[:, slots, :, 512:] = before[:, slots, :, 512:]
    assert ref.same_bits(after, before)


def test_one_move_costs_one_rounding(device):
    rope = Rope.standard(128)
    keys = ref.normal(16, 2, 128, dtype=torch.bfloat16, device=device)
    start, end = torch.tensor([[1000], [0]], device=device)
    expected = ref.moved(keys, start, end, rope)
    stepped = keys.clone()
    foveal.move_keys(keys, start, end, rope)
    ref.assert_rotated(keys, expected, rope)
    for _ in range(1000):
        foveal.move_keys(stepped, end + 1, end, rope)
    once, often = ((ref.exact(x) - expected).norm() / expected.norm() for x in (keys, stepped))
    assert once < 2e-3
    assert 0.4 < often < 0.7, "docs/rope.md gives this drift"


@pytest.mark.parametrize("layers", [3, 400], ids=["one launch", "several launches"])
@pytest.mark.parametrize("stacked", [False, True])
def test_all_layers(device, layers, stacked):
    rope = Rope.standard(16)
    keys = ref.normal(layers, 2, 3, 2, 16, dtype=torch.bfloat16, device=device)
    old = torch.arange(3, device=device)
    expected = ref.moved(keys, old, old + 5, rope)
    order = torch.randperm(layers).tolist()
    foveal.move_keys(keys if stacked else [keys[i] for i in order], old, old + 5, rope)
    ref.assert_rotated(keys, expected, rope)


@pytest.mark.parametrize("dtype", ref.QUANTISED)
@pytest.mark.parametrize("scale_shape", [(2, 3, 4, 2), (2, 3, 4, 1), (2,)], ids=str)
def test_quantised_keys(device, dtype, scale_shape):
    rope = Rope.standard(32)
    # Near the ends of the range, so that a turn grows some values past them.
    keys = (torch.rand(2, 3, 4, 2, 48) * 2 - 1).sign() * (torch.rand(2, 3, 4, 2, 48) / 4 + 0.75)
    keys = (keys * ref.LARGEST[dtype]).to(dtype).to(device)
    scale = (torch.rand(scale_shape) + 0.5).to(device)
    old_scale = scale.clone()
    old = torch.arange(4, device=device)
    expected = ref.moved(ref.exact(keys) * ref.exact(scale)[..., None], old, old + 3, rope)
    foveal.move_keys(keys, old, old + 3, rope, k_scale=scale)
    ref.assert_quantised(keys, scale, expected)
    if len(scale_shape) == 1:
        assert ref.same_bits(scale, old_scale)
    else:
        largest = expected.abs().reshape(*scale_shape, -1).amax(-1)
        torch.testing.assert_close(scale.cpu(), largest.float() / ref.LARGEST[dtype])


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize(
    ("slots", "new", "message"),
    [
        ([0, 8], 1, r"slots\[1\] is 8; expected -1 to 7"),
        ([3, 3], 1, "slots holds 3 twice"),
        ([0, 1], 100, r"new_positions\[0\] is 100; expected 0 to 99"),
    ],
)
def test_bad_indices(device, slots, new, message):
    keys = torch.ones(2, 4, 1, 2, device=device)
    slots, old, new = (torch.tensor(x, device=device) for x in (slots, 0, new))
    with pytest.raises(ValueError, match=message):
        foveal.move_keys(keys, old, new, Rope([1], position_limit=100), slots=slots)
    assert (keys == 1).all()


def test_bad_arguments():
    keys, at, rope = torch.ones(3, 2, 8), torch.arange(3), Rope.standard(8)
    table = torch.ones(2, 4)
    cases = {
        "two layers of keys overlap": lambda: foveal.move_keys([keys, keys], at, at + 1, rope),
        "differ in their strides": lambda: foveal.move_keys(
            [keys, torch.ones(3, 2, 16)[..., :8]], at, at + 1, rope
        ),
        "no layers": lambda: foveal.move_keys([], at, at, rope),
        "k_scale is given, but": lambda: foveal.move_keys(keys, at, at + 1, rope, k_scale=2.0),
        "covers 16 channels": lambda: foveal.move_keys(keys, at, at + 1, Rope.standard(16)),
        "a Rope": lambda: foveal.apply_rope(keys, at, None),
        "neither frequencies nor": lambda: foveal.apply_rope(keys, at, Rope()),
        "sin is required": lambda: foveal.apply_rope(keys, at, Rope(cos=table)),
        "no frequencies": lambda: foveal.apply_rope(keys, at, Rope([1], cos=table, sin=table)),
        "ends at position 1": lambda: foveal.apply_rope(keys, None, Rope(cos=table, sin=table)),
        "a frequency is nan": lambda: foveal.apply_rope(keys, at, Rope([float("nan")])),
        "out overlaps x": lambda: foveal.apply_rope(keys[:2], None, rope, out=keys[1:]),
        "x is required": lambda: foveal.apply_rope(None, at, rope),
        "frequencies is 128": lambda: Rope(128),
        "rotary_dim is 7": lambda: Rope.standard(7),
        "base is 0": lambda: Rope.standard(8, 0),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert (keys == 1).all()

"""Float64 RoPE, and the comparisons that the cache tests share."""

import torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
QUANTISED = [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8]
LARGEST = {torch.float8_e4m3fn: 448, torch.float8_e5m2: 57344, torch.int8: 127}
# The error allowed, over a pair's length: one rounding, and for the wide types their arithmetic.
TOLERANCE = {
    torch.float16: 2**-11 * 1.01,
    torch.bfloat16: 2**-8 * 1.01,
    torch.float32: 6e-7,
    torch.float64: 1e-9,
}


def normal(*shape, dtype, device):
    return torch.randn(shape, dtype=torch.float64).to(dtype).to(device)


def exact(array):
    return array.cpu().double()


def turns(rope, positions):
    """cos + i sin, as [*positions.shape, pairs]."""
    if rope.cos is not None:
        return torch.complex(exact(rope.cos), exact(rope.sin))[positions.cpu().long()]
    angles = exact(positions)[..., None] * torch.tensor(rope.frequencies, dtype=torch.float64)
    return rope.magnitude * torch.exp(1j * angles)


def _halves(pairs, interleaved):
    if interleaved:
        return slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    return slice(0, pairs), slice(pairs, 2 * pairs)


def rotate(x, by, interleaved):
    """`x` is [..., heads, dim] and `by` is [..., pairs]."""
    x = exact(x).clone()
    first, second = _halves(by.shape[-1], interleaved)
    turned = torch.complex(x[..., first], x[..., second]) * by[..., None, :]
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


def forward(x, positions, rope):
    return rotate(x, turns(rope, positions), rope.interleaved)


def moved(x, old, new, rope):
    return rotate(x, turns(rope, new) / turns(rope, old), rope.interleaved)


def pair_error(actual, expected, rope):
    """The largest error of an element over its pair's length; the other channels must be equal."""
    pairs = len(rope.frequencies) or rope.cos.shape[-1]
    first, second = _halves(pairs, rope.interleaved)
    error = (exact(actual) - expected).abs()
    assert not error[..., 2 * pairs :].any()
    # float16's subnormals have a fixed spacing.
    length = torch.hypot(expected[..., first], expected[..., second]).clamp(min=2**-14)
    return (torch.maximum(error[..., first], error[..., second]) / length).max().item()


def assert_rotated(actual, expected, rope):
    assert pair_error(actual, expected, rope) <= TOLERANCE[actual.dtype]


def assert_quantised(stored, scale, expected):
    """Each value is the stored type's nearest to `expected` under that scale, or saturated."""
    largest = LARGEST[stored.dtype]
    wanted = expected / exact(scale)[..., None]
    if stored.dtype == torch.int8:
        wanted, step = wanted.clamp(-128, largest), 1.0
    else:
        wanted, limits = wanted.clamp(-largest, largest), torch.finfo(stored.dtype)
        step = wanted.abs().clamp(min=limits.smallest_normal) * limits.eps
    assert ((exact(stored) - wanted).abs() <= step / 2 + 1e-4).all()


def same_bits(a, b):
    a, b = (x.cpu().contiguous().view(torch.uint8) for x in (a, b))
    return torch.equal(a, b)


def table(rope, positions, dtype, device):
    """LMCache's table: cosines, then sines."""
    by = turns(rope, torch.arange(positions))
    return torch.cat([by.real, by.imag], -1).to(dtype).to(device)

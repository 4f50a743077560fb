"""rotary_embedding_k_fused: moves by LMCache's table."""

import ml_dtypes
import numpy as np
import pytest
import torch

import foveal
from foveal import Rope
from support import rope as ref

pytestmark = pytest.mark.backends("cpu", "cuda", "sycl", "hip")


def fused(old, new, key, table, is_neox=True, head_size=None):
    old, new = (torch.as_tensor(p, device=key.device) for p in (old, new))
    foveal.rotary_embedding_k_fused(old, new, key, head_size or key.shape[-1], table, is_neox)


def rope_of(table, is_neox=True):
    cos, sin = table.chunk(2, -1)
    return Rope(cos=cos, sin=sin, interleaved=not is_neox)


@pytest.mark.parametrize("dtype", ref.FLOATS)
@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize(("dim", "rotary_dim"), [(128, 128), (80, 32), (37, 6)])
def test_matches_float64(device, dtype, is_neox, dim, rotary_dim):
    table = ref.table(Rope.standard(rotary_dim), 500, dtype, device)
    old, new = torch.randint(500, (2, 33))
    key = ref.normal(33, 3, dim, dtype=dtype, device=device)
    rope = rope_of(table, is_neox)
    expected = ref.moved(key, old, new, rope)
    fused(old, new.int(), key.view(33, -1), table, is_neox, dim)
    ref.assert_rotated(key, expected, rope)


def test_enough_tokens_to_fill_a_gpu(device):
    table = ref.table(Rope.standard(128), 9000, torch.bfloat16, device)
    key = torch.randn(300 if device == "cpu" else 8500, 8, 128).bfloat16().to(device)
    old = torch.arange(len(key))
    expected = ref.moved(key, old, old + 100, rope_of(table))
    fused(old, old + 100, key, table)
    ref.assert_rotated(key, expected, rope_of(table))


@pytest.mark.parametrize("table_dtype", [torch.bfloat16, torch.float32])
def test_positions_that_bf16_cannot_hold(device, table_dtype):
    table = ref.table(Rope.standard(128), 4096, table_dtype, device)
    old, new = torch.tensor([0, 256, 257, 4095]), torch.tensor([256, 257, 4095, 0])
    key = ref.normal(4, 2, 128, dtype=torch.bfloat16, device=device)
    expected = ref.moved(key, old, new, rope_of(table))
    fused(old, new, key, table)
    ref.assert_rotated(key, expected, rope_of(table))


def test_a_yarn_table_keeps_norms(device):
    yarn = Rope.yarn(128, 10000, factor=4, original_length=64, magnitude=1.261)
    table = ref.table(yarn, 256, torch.float32, device)
    old = torch.arange(100, 120)
    key = ref.normal(20, 2, 128, dtype=torch.float32, device=device)
    key[0, 0, :2] = torch.tensor([float("nan"), -0.0])
    before = key.clone()
    fused(old, old, key, table)
    assert ref.same_bits(key, before)
    fused(old, old - 100, key, table)
    torch.testing.assert_close(key[1:].norm(dim=-1), before[1:].norm(dim=-1), rtol=1e-6, atol=0)


def test_unrotated_channels_keep_their_bits(device):
    key = torch.randint(-(2**15), 2**15, (64, 2, 64), dtype=torch.int16).to(device)
    before = key.clone()
    table = ref.table(Rope.standard(16), 9, torch.float16, device)
    fused([1] * 64, [8] * 64, key.view(torch.float16), table)
    assert torch.equal(key[..., 16:], before[..., 16:])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :, 64:],
        lambda x: x[::2, 1:, 1:65],
        lambda x: x[:, :, ::2],
        lambda x: x.transpose(0, 1)[:, :, :64],
    ],
    ids=["packed", "unaligned", "inner stride", "heads first"],
)
def test_strided_keys_and_table(device, view):
    whole = ref.normal(6, 4, 128, dtype=torch.float16, device=device)
    table = ref.table(Rope.standard(64), 50, torch.float16, device).T.contiguous().T
    key, before = view(whole), whole.clone()
    old, new = torch.randint(50, (len(key), 2)).to(device).T
    expected = ref.moved(key, old, new, rope_of(table))
    fused(old, new, key, table)
    ref.assert_rotated(key, expected, rope_of(table))
    key.copy_(view(before))
    assert ref.same_bits(whole, before)


def test_numpy_with_negative_strides():
    table = ref.table(Rope.standard(8), 10, torch.float64, "cpu")
    key = np.random.default_rng(0).normal(size=(3, 2, 8)).astype(ml_dtypes.bfloat16)[::-1, :, ::-1]
    old = torch.arange(3)
    expected = ref.moved(torch.tensor(key.astype(float)), old, old + 7, rope_of(table))
    foveal.rotary_embedding_k_fused(old.numpy(), old.numpy() + 7, key, 8, table.numpy(), True)
    ref.assert_rotated(torch.tensor(key.astype(float)).bfloat16(), expected, rope_of(table))


@pytest.mark.parametrize("shape", [(0, 2, 8), (3, 0, 8), (0, 16)])
def test_empty_keys(device, shape):
    key = torch.empty(shape, device=device)
    positions = torch.arange(shape[0])
    fused(positions, positions + 1, key, torch.ones(4, 8, device=device), head_size=8)
    assert key.shape == shape


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ([0, 10], [1, 2], r"old_positions\[1\] is 10; expected 0 to 9"),
        ([0, 1], [1, -1], r"new_positions\[1\] is -1"),
        ([0, 2**32], [1, 2**32], r"old_positions\[1\] is 4294967296"),
    ],
)
def test_a_bad_position_is_reported_before_any_key_changes(device, old, new, message):
    key = torch.ones(2, 1, 8, device=device)
    with pytest.raises(ValueError, match=message):
        fused(old, new, key, ref.table(Rope.standard(8), 10, torch.float32, device))
    assert (key == 1).all()


@pytest.mark.backends("cuda", "sycl", "hip")
def test_a_gpu_reports_tokens_with_bad_positions_and_leaves_them(device, faults):
    key = torch.ones(4, 1, 8, device=device)
    table = ref.table(Rope.standard(8), 10, torch.float32, device)
    old, new = [0, 10, 1, 2**32 + 1], [1, 2, -(2**40), 2]
    faults("positions at token", lambda: fused(old, new, key, table))
    assert (key == 1).all(-1).flatten().tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"head_size": 5}, ValueError, "key has shape"),
        ({"head_size": 0}, ValueError, "head_size is 0"),
        ({"cos_sin_cache": torch.ones(4, 7)}, ValueError, "7 columns"),
        ({"cos_sin_cache": torch.ones(4, 10)}, ValueError, "10 columns"),
        ({"cos_sin_cache": None}, ValueError, "cos_sin_cache is required"),
        ({"old_positions": torch.arange(1)}, ValueError, "old_positions has shape"),
        ({"new_positions": torch.ones(2)}, TypeError, "new_positions has dtype"),
        ({"key": torch.ones(2, 16, dtype=torch.int8)}, TypeError, "key has dtype"),
        ({"key": torch.ones(1, 16).expand(2, 16)}, ValueError, "key overlaps itself"),
    ],
)
def test_bad_arguments(changes, error, message):
    arguments = {
        "old_positions": torch.arange(2),
        "new_positions": torch.arange(2) + 1,
        "key": torch.ones(2, 16),
        "head_size": 8,
        "cos_sin_cache": torch.ones(4, 8),
        "is_neox": True,
    }
    with pytest.raises(error, match=message):
        foveal.rotary_embedding_k_fused(**arguments | changes)

import pytest
import torch

import foveal
from foveal import Rope
from support import rope as ref

pytestmark = pytest.mark.backends("cpu", "cuda", "sycl", "hip")

TURNED = {"rope": Rope.standard(8), "positions": torch.arange(2)}


def test_a_slot_of_minus_one_is_skipped(device):
    k, v = ref.normal(2, 2, 2, 64, dtype=torch.bfloat16, device=device)
    cache = ref.normal(2, 3, 4, 2, 64, dtype=torch.bfloat16, device=device)
    expected = cache.clone()
    expected[0, 1, 1], expected[1, 1, 1] = k[0], v[0]
    foveal.append(k, v, *cache, torch.tensor([5, -1], device=device))
    assert ref.same_bits(cache, expected)


@pytest.mark.parametrize(
    ("source", "stored"),
    [
        (torch.float16, torch.float16),
        (torch.float32, torch.bfloat16),
        (torch.bfloat16, torch.float32),
        (torch.int8, torch.int8),
    ],
)
@pytest.mark.parametrize(("dim", "v_dim"), [(64, 32), (7, 9)])
def test_into_pages_that_hold_k_and_v(device, source, stored, dim, v_dim):
    tokens = (torch.randn(2, 3, 5, dim + v_dim) * 20).to(source).to(device)
    cache = torch.ones(6, 3, 3, dim + v_dim, dtype=stored, device=device)
    slots = torch.randperm(18, dtype=torch.int32)[:10].view(2, 5).to(device)
    expected = cache.clone()
    expected[slots // 3, :, slots % 3] = tokens.transpose(1, 2).to(stored)
    halves = (*tokens.split([dim, v_dim], -1), *cache.split([dim, v_dim], -1))
    foveal.append(*halves, slots, layout="bhsd")
    assert ref.same_bits(cache, expected)


@pytest.mark.parametrize("with_values", [True, False])
def test_rotates_the_keys_alone(device, with_values):
    rope = Rope.llama3(32, 5e5)
    k, v = ref.normal(2, 6, 2, 64, dtype=torch.float16, device=device)
    k_cache, v_cache = torch.zeros(2, 2, 3, 2, 64, dtype=torch.float16, device=device)
    if not with_values:
        v = v_cache = None
    slots = torch.arange(6, device=device)
    foveal.append(k, v, k_cache, v_cache, slots, rope=rope, positions=slots * 999)
    ref.assert_rotated(k_cache.flatten(0, 1), ref.forward(k, slots * 999, rope), rope)
    assert v is None or ref.same_bits(v_cache.flatten(0, 1), v)


@pytest.mark.parametrize(
    ("stored", "scale_shape"),
    [(torch.bfloat16, None), (torch.float32, None), (torch.int8, (2,)), (torch.int8, (200, 4, 2))],
    ids=str,
)
@pytest.mark.parametrize(("tokens", "heads", "dim"), [(3, 4, 64), (3, 3, 34), (500, 8, 64)])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotates_queries_as_apply_rope_does(
    device, stored, scale_shape, tokens, heads, dim, interleaved
):
    rope = Rope.standard(32, interleaved=interleaved)
    qkv = ref.normal(tokens, heads + 4, dim, dtype=torch.bfloat16, device=device)
    (q, k, v), before = qkv.split([heads, 2, 2], 1), qkv.clone()
    slots = torch.arange(tokens, device=device) - 1
    at = {"slots": slots, "positions": slots + 5, "rope": rope}
    caches = torch.zeros(2, 2, 200, 4, 2, dim, dtype=stored, device=device)
    for cache, queries in zip(caches, (None, q), strict=True):
        scales = torch.full((2, *scale_shape), 0.05, device=device) if scale_shape else (None, None)
        foveal.append(k, v, *cache, **at, k_scale=scales[0], v_scale=scales[1], q=queries)
    assert ref.same_bits(*caches)
    ref.assert_rotated(q, ref.forward(before[:, :heads], slots + 5, rope), rope)
    assert ref.same_bits(qkv[:, heads:], before[:, heads:])


@pytest.mark.usefixtures("checking")
def test_a_query_needs_a_position_whatever_its_slot(device):
    q, k = torch.ones(2, 1, 1, 8, device=device)
    table, slots = torch.ones(4, 4, device=device), torch.tensor([-1], device=device)
    arguments = (k, None, torch.zeros(1, 1, 1, 8, device=device), None, slots)
    with pytest.raises(ValueError, match=r"append: positions\[0\] is -1"):
        foveal.append(*arguments, rope=Rope(cos=table, sin=table), positions=slots, q=q)


@pytest.mark.parametrize("dtype", ref.QUANTISED)
@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("scale_shape", [(2, 4, 3), (2, 4, 1), (3,), ()], ids=str)
def test_quantises(device, dtype, scale_dtype, scale_shape):
    rope = Rope.standard(32)
    k, v = ref.normal(2, 2, 4, 3, 64, dtype=torch.bfloat16, device=device)
    k[0, 0], v[0, 1] = 0, v[0, 1] * 1e-5
    caches = torch.zeros(2, 2, 4, 3, 64, device=device).to(dtype)
    scales = ((torch.rand(2, *scale_shape) + 1) / ref.LARGEST[dtype]).to(scale_dtype).to(device)
    before = scales.clone()
    slots = torch.arange(8, device=device).view(2, 4)
    foveal.append(
        k, v, *caches, slots, k_scale=scales[0], v_scale=scales[1], rope=rope, positions=slots
    )
    expected = torch.stack([ref.forward(k, slots, rope), ref.exact(v)])
    for half in range(2):
        ref.assert_quantised(caches[half], scales[half], expected[half])
    if len(scale_shape) < 3:
        assert ref.same_bits(scales, before)
        return
    needed = expected.abs().reshape(*scales.shape, -1).amax(-1) / ref.LARGEST[dtype]
    needed[needed == 0] = 1
    assert (ref.exact(scales) >= needed * (1 - 1e-6)).all()
    assert (ref.exact(scales) <= needed * 1.01 + 2**-24).all()


def test_a_number_is_a_scale(device):
    cache = torch.zeros(1, 1, 1, 2, dtype=torch.int8, device=device)
    k = torch.tensor([[[3.0, -100.0]]], device=device)
    foveal.append(k, None, cache, None, torch.tensor([0], device=device), k_scale=0.5)
    assert cache.flatten().tolist() == [6, -128]


def test_nan_stays_in_int8_through_its_own_scale(device):
    k = torch.tensor([[[1.0, float("nan")], [1.0, 2.0]]], device=device)
    cache = torch.zeros(1, 2, 2, dtype=torch.int8, device=device)
    scale = torch.ones(1, 2, device=device)
    foveal.append(k, None, cache, None, torch.tensor([0], device=device), k_scale=scale)
    assert scale.isnan().tolist() == [[True, False]]


@pytest.mark.usefixtures("checking")
@pytest.mark.parametrize("slots", [[0, 4], [0, -2], [1, 1]])
def test_a_bad_slot_is_reported_before_anything_is_written(device, slots):
    k, cache = torch.ones(2, 1, 8, device=device), torch.zeros(2, 2, 1, 8, device=device)
    with pytest.raises(ValueError, match="append: slots"):
        foveal.append(k, None, cache, None, torch.tensor(slots, device=device))
    assert not cache.any()


@pytest.mark.backends("cuda", "sycl", "hip")
def test_a_gpu_reports_and_leaves_out_tokens_with_bad_slots(device, faults):
    k, memory = torch.ones(4, 1, 8, device=device), torch.zeros(4, 2, 1, 8, device=device)
    slots = torch.tensor([4, -2, 2**32, 1], device=device)
    faults("slots at token", lambda: foveal.append(k, None, memory[1:3], None, slots))
    assert memory.flatten(0, 1).sum((1, 2)).tolist() == [0, 0, 0, 8, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"v": None}, ValueError, "v is required"),
        ({"v_cache": torch.zeros(3, 2, 1, 8)}, ValueError, "v_cache has shape"),
        ({"k": torch.ones(2, 2, 8)}, ValueError, "k has 2 heads of 8; expected 1 of 8"),
        ({"slots": torch.arange(1)}, ValueError, "slots has shape"),
        ({"slots": torch.ones(2)}, TypeError, "slots has dtype"),
        ({"k_scale": 2.0}, TypeError, "expected fp8 or int8"),
        ({"rope": Rope.standard(8)}, ValueError, "positions is required"),
        ({"positions": torch.arange(2)}, ValueError, "positions is given without rope"),
        ({"q": torch.ones(2, 1, 8)}, ValueError, "q is given without rope"),
        (TURNED | {"q": torch.ones(2, 3, 4)}, ValueError, "q has shape"),
        (TURNED | {"q": torch.ones(2, 3, 8).half()}, TypeError, "q has dtype"),
        (TURNED | dict.fromkeys("qk", torch.ones(2, 1, 8)), ValueError, "q overlaps k"),
        (dict.fromkeys(["k_cache", "v_cache"], torch.zeros(4, 1, 8)), ValueError, "overlaps"),
    ],
)
def test_bad_arguments(changes, error, message):
    k, v = torch.ones(2, 2, 1, 8)
    caches = torch.zeros(2, 2, 2, 1, 8)
    good = {"k": k, "v": v, "k_cache": caches[0], "v_cache": caches[1], "slots": torch.arange(2)}
    with pytest.raises(error, match=message):
        foveal.append(**good | changes)
    assert not caches.any()

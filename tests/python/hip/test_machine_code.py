"""What the compiler makes of each build: no scratch, the planned occupancy, and a tight loop."""

import functools
import os
import re
from pathlib import Path

import pytest

import foveal
from foveal import ArraySpec, _core
from foveal._explain import planning_arguments
from support.amd_code import code_objects
from support.cases import draw_call, variants
from support.memory import HostMemory, Mirror

TARGET = os.environ["STAND_IN_GPU"]
MODEL = foveal.device_model(TARGET)
PAGE = Path(__file__).parents[3] / "src/kernels/attention/cdna/README.md"
full = pytest.mark.full


@functools.cache
def self_check():
    """Every set of kernels has these four."""
    kernels = _core.KernelSet()
    kernels.add_append_kernels(MODEL, "bfloat16", "bfloat16")
    return {code for code in code_objects(kernels) if code.name.startswith("cdna")}


def checked_builds(*arrays, unused_scratch=0, **options):
    """The code of each tile on offer."""
    is_attention = len(arrays) == 3
    explain = foveal.explain_attention if is_attention else foveal.explain_matmul
    builds, faults = {}, []
    for index, one in enumerate(explain(*arrays, **options, device=MODEL).candidates):
        if one.tile in builds:
            continue
        kernels = _core.KernelSet()
        add = kernels.add_attention if is_attention else kernels.add_matmul
        add(*planning_arguments(MODEL, arrays, options | {"candidate": index}), False)
        named = {code for code in code_objects(kernels) if code.name == one.kernel}
        for code in named - self_check() or named:
            planned = one.capacity // MODEL.compute_units
            fitting = code.blocks_that_fit(MODEL.shared_memory_bytes)
            if code.scratch_bytes > unused_scratch or code.touches_scratch or fitting < planned:
                faults.append(
                    f"{one.tile}: {code.scratch_bytes} bytes of scratch, {fitting} of {planned} fit"
                )
            assert any("mfma" in name for name in code.main_loop)
            builds[one.tile] = code
    assert builds and not faults, "; ".join(faults)
    return builds


def loads(code):
    return {name for name in code.main_loop if re.match("(global|flat|buffer)_load", name)}


def dense(head_dim=128, dtype="bfloat16", q_len=4096, v_dim=None):
    k, v = (ArraySpec((2, 4096, 8, dim), dtype) for dim in (head_dim, v_dim or head_dim))
    return ArraySpec((2, q_len, 32, head_dim), dtype), k, v


def paged(stored, q_len=1, head_dim=128, dtype="bfloat16"):
    pool = ArraySpec((512, 16, 8, head_dim), stored)
    options = {"page_table": ArraySpec((2, 256), "int32"), "kv_lens": ArraySpec((2,), "int32")}
    return (ArraySpec((2, q_len, 32, head_dim), dtype), pool, pool), options


def test_the_prefill_loop():
    builds = checked_builds(*dense(), causal=True)
    assert {rows for rows, _ in builds} == {64, 128, 256}
    for (rows, keys), code in builds.items():
        assert loads(code) == {"global_load_dwordx4"}
        # A scalar load would turn each wait for LDS into a wait for all of it.
        assert not any(name.startswith("s_load") for name in code.main_loop)
        vector = [name for name in code.main_loop if name.startswith("v_")]
        products = sum("mfma" in name for name in vector)
        others = len(vector) - products
        if TARGET == "gfx950":
            assert vector.count("v_mfma_f32_32x32x16_bf16") == products
            assert others <= 8 * products
        matrix_clocks = 32 * products
        other_clocks = 4 * others + 12 * sum(name.startswith("v_exp") for name in vector)
        overlapped = matrix_clocks / max(matrix_clocks, other_clocks + 4 * products)
        apart = matrix_clocks / (matrix_clocks + other_clocks)
        stated = re.search(rf"\| {TARGET} \| {rows} x {keys} \|(.*)\|", PAGE.read_text())[1]
        found = [products, others, others / products, 100 * overlapped, 100 * apart]
        assert [float(cell.strip(" %")) for cell in stated.split("|")] == pytest.approx(found, 0.05)


@pytest.mark.parametrize("stored", ["bfloat16", pytest.param("float8_e4m3fn", marks=full)])
def test_the_decode_loop(stored):
    arrays, options = paged(stored)
    (code,) = checked_builds(*arrays, **options).values()
    assert "s_barrier" not in code.main_loop
    # The narrow ones are the page table's entries, and 8 bytes of an 8-bit V.
    assert "global_load_dwordx4" in loads(code)
    assert sum(name == "global_load_dword" for name in code.main_loop) <= 2
    assert loads(code) <= {"global_load_dwordx4", "global_load_dwordx2", "global_load_dword"}


@pytest.mark.parametrize(
    "order", ["nt", *(pytest.param(order, marks=full) for order in ("nn", "tn", "tt"))]
)
@pytest.mark.parametrize(
    "dtype", ["bfloat16", *(pytest.param(name, marks=full) for name in ("float16", "float32"))]
)
def test_every_matmul_build(dtype, order):
    a, b = (ArraySpec((512, 512), dtype, (1, 512) if how == "t" else None) for how in order)
    builds = checked_builds(a, b)
    assert len(builds) == 4
    for code in builds.values():
        assert loads(code) == {"global_load_dwordx4"}


@full
@pytest.mark.parametrize(
    ("dtype", "head_dim", "v_dim"),
    [(dtype, 576, 512) for dtype in ("bfloat16", "float32")]
    + [("bfloat16", 512, 512), ("float16", 256, 256), ("bfloat16", 192, 128), ("float16", 64, 64)],
)
def test_head_sizes(dtype, head_dim, v_dim):
    checked_builds(*dense(head_dim, dtype, 16, v_dim), causal=True)


@full
@pytest.mark.parametrize(
    ("dtype", "head_dim"), [("float16", 128), ("bfloat16", 256), ("float32", 576)]
)
def test_every_feature_at_once(dtype, head_dim):
    (q, k, _), options = paged("float8_e4m3fn", 16, head_dim, dtype)
    v = ArraySpec((*k.shape[:-1], min(head_dim, 512)), k.dtype)
    options |= dict.fromkeys(("k_scale", "v_scale"), ArraySpec(k.shape[:-1], "float32"))
    options |= {"softcap": 30.0, "chunk": 512, "alibi": ArraySpec((32,), "float32")}
    mask = foveal.PreparedMask(ArraySpec((16, 4096), "float32"), ArraySpec((1, 64), "int8"))
    options |= {"mask": mask, "draft_mask": ArraySpec((2, 16, 16), "bool")}
    # hipRTC 6.3 keeps the slots of scalars that it meant to spill, and then loaded again instead.
    checked_builds(q, k, v, **options, unused_scratch=68 if TARGET == "gfx942" else 0)


@full
def test_listed_keys():
    arrays, options = paged("bfloat16")
    checked_builds(*arrays, **options, key_indices=ArraySpec((2, 1, 512), "int32"))


@full
@pytest.mark.parametrize("variant", list(variants(range(77))), ids=str)
def test_the_builds_of_the_conformance_sweep(variant):
    mirror = Mirror(HostMemory)
    call = {name: mirror.put(value) for name, value in draw_call(variant, 0).items()}
    arrays = [call.pop(name) for name in "qkv"]
    checked_builds(*arrays, **call)


@full
def test_the_small_kernels():
    kernels = _core.KernelSet()
    kernels.add_cache_kernels(MODEL, "bfloat16", "float8_e4m3fn")
    kernels.add_norm_kernels(MODEL, "bfloat16")
    mask = {"mask": ArraySpec((1, 4096), "bool")}
    kernels.add_attention(*planning_arguments(MODEL, dense(), mask), False)
    built = list(code_objects(kernels))
    names = {code.name for code in built}
    assert {"transfer", "merge", "norm", "strided_copy", "mask_scan"} <= names
    assert [code.notes for code in built if code.scratch_bytes] == []

"""What Intel's GPU compiler makes of the kernels that libfoveal_sycl.so ships. `-rP` prints it."""

import itertools
import os
from pathlib import Path

import pytest

from support.xe_isa import Machine, count, kernels_in

pytestmark = pytest.mark.skipif("OCLOC" not in os.environ, reason="`make test-sycl` runs these")

GPUS = pytest.mark.parametrize("gpu", ["pvc", "bmg-g21"])
SCALARS = {"f16": 1, "bf16": 2, "f32": 3, "e4m3": 5, "i8": 6}
OPERANDS = ["bf16", pytest.param("f16", marks=pytest.mark.full)]
HEAD_SIZES = pytest.mark.parametrize("channels", [64, 128, 256])
FAULTY = """kernel void _Zfaulty(global int* out, local int* near, int n) {
  int own[4096];
  for (int i = 0; i < n; ++i) own[out[i]] = i;
  generic int* either = out[0] ? (generic int*)near : (generic int*)out;
  out[1] = either[n] + own[out[2]];
}"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    library = Path(os.environ["FOVEAL_SYCL_LIBRARY"]).with_name("libfoveal_sycl.so")
    return kernels_in(library, tmp_path_factory.mktemp("spirv"))


@pytest.fixture
def compiled(kernels, gpu, tmp_path):
    """The kernel whose build has these fields, once it has been found free of faults."""

    def compile_one(kind, dtype, *fields):
        machine = Machine.of_spirv(kernels[kind, SCALARS[dtype], *fields], gpu, tmp_path)
        assert machine.faults == []
        return machine

    return compile_one


def instructions_for_each_dpas(machine, products):
    assert count(machine.step, "dpas") == count(machine.lines, "dpas") == products
    print(f"{len(machine.step)} instructions in a step, {len(machine.step) / products:.1f} a dpas")
    return len(machine.step) / products


def block_loads(machine):
    """How many of a step's fill registers, and how many only prefetch."""
    sends = [line for line in machine.step if "load_block2d" in line]
    return len(sends) - count(sends, "rd:0;"), count(sends, "rd:0;")


def test_the_tests_below_cover_every_build(kernels):
    kinds = [kind for kind, *_ in kernels]
    assert (kinds.count("Attention"), kinds.count("Matmul")) == (24, 8)


@GPUS
def test_faults_are_seen(gpu, tmp_path):
    (tmp_path / "faulty.cl").write_text(FAULTY)
    machine = Machine.compile(gpu, tmp_path, "-file", "faulty.cl", "-options", "-cl-std=CL3.0")
    assert machine.faults == ["private memory", "generic pointers"]


@GPUS
def test_spills_are_seen(kernels, gpu, tmp_path):
    spirv = kernels["Matmul", SCALARS["bf16"], 0, 0].read_bytes()
    (tmp_path / "small.spv").write_bytes(spirv.replace(b"thread-per-eu 4", b"thread-per-eu 8"))
    assert "spills" in Machine.compile(gpu, tmp_path, "-spirv_input", "-file", "small.spv").faults


@GPUS
@HEAD_SIZES
@pytest.mark.parametrize("only_scales", [1, 0], ids=["scale", "features"])
@pytest.mark.parametrize("dtype", OPERANDS)
def test_attention_by_blocks(compiled, dtype, only_scales, channels):
    machine = compiled("Attention", dtype, channels, 0, only_scales)
    assert (
        instructions_for_each_dpas(machine, 32 if (channels, only_scales) == (64, 0) else 64) <= 12
    )
    loads, prefetches = block_loads(machine)
    assert loads > 0
    assert prefetches == 2
    assert count(machine.step, "send.ugm") == loads + prefetches


@GPUS
@HEAD_SIZES
@pytest.mark.parametrize("dtype", [*OPERANDS, "e4m3", "i8"])
def test_attention_by_rows(compiled, dtype, channels):
    """These builds wait for memory, so what counts is their work for each byte of k and v."""
    machine = compiled("Attention", dtype, channels, 1, 0)
    instructions_for_each_dpas(machine, 32)
    step_bytes = 2 * min(32 * channels, 4096) * (2 if dtype.endswith("f16") else 1)
    assert step_bytes / len(machine.step) >= (7 if dtype.endswith("f16") else 2.2)


@GPUS
@pytest.mark.parametrize(("a_by_columns", "b_by_columns"), list(itertools.product((0, 1), (0, 1))))
@pytest.mark.parametrize("dtype", OPERANDS)
def test_matmul(compiled, dtype, a_by_columns, b_by_columns):
    machine = compiled("Matmul", dtype, a_by_columns, b_by_columns)
    # No block load transposes 16-bit elements, so two moves for each dpas take a's words apart.
    assert instructions_for_each_dpas(machine, 32) <= (6.5 if a_by_columns else 3)
    loads = (4 if a_by_columns else 1) + (8 if b_by_columns else 4 if a_by_columns else 2)
    assert block_loads(machine) == (loads, 1)


@GPUS
@pytest.mark.parametrize(
    ("dtype", "width", "access"),
    [("bf16", 8, "d32x4"), ("f32", 4, "d32x4"), ("e4m3", 8, "(d32x2|d64)")],
)
def test_moves_load_and_store_whole_packs(compiled, dtype, width, access):
    rescale = 2 if dtype == "e4m3" else 0
    machine = compiled("TransferRows", dtype, SCALARS[dtype], 0, width, 1, 0, 1, 1, rescale, 1)
    assert count(machine.lines, rf"load\.ugm\.{access}\.") >= 2
    stores = count(machine.lines, r"store\.ugm")
    # The others report a fault, or write a token's scale.
    assert count(machine.lines, rf"store\.ugm\.{access}\.") >= max(2, stores - 8)

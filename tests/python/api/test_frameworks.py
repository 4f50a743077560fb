"""Arrays of each framework go in, and the same kind comes out."""

import array
import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, F16, F32, FP8, INT8, normals

SHAPES = ((2, 9, 4, 16), (2, 20, 2, 16), (2, 20, 2, 16))


def to_torch(torch, values):
    bits = torch.from_numpy(values.view(f"i{values.itemsize}"))
    return bits.view(getattr(torch, values.dtype.name))


@pytest.mark.parametrize(("dtype", "result"), [(F32, F32), (F16, F16), (BF16, BF16), (FP8, BF16)])
def test_numpy_and_torch_agree(torch, dtype, result):
    arrays = normals(dtype, *SHAPES)
    out, lse = foveal.attention(*arrays, return_lse=True)
    assert (type(out), out.dtype, lse.dtype) == (np.ndarray, result, F32)
    reference.assert_attention_close((out, lse), reference.attention(*arrays), dtype)
    tensors = foveal.attention(*(to_torch(torch, x) for x in arrays), return_lse=True)
    for tensor, expected in zip(tensors, (out, lse), strict=True):
        torch.testing.assert_close(tensor, to_torch(torch, expected), rtol=0, atol=0)


def test_the_first_argument_decides_the_type(torch):
    q, k, v = normals(F32, *SHAPES)
    assert isinstance(foveal.attention(torch.from_numpy(q), k, v), torch.Tensor)
    assert isinstance(foveal.attention(q, torch.from_numpy(k), v), np.ndarray)


def test_a_torch_result_is_an_ordinary_contiguous_tensor(torch):
    q, k, v = (torch.from_numpy(x).transpose(1, 2) for x in normals(F32, *SHAPES))
    for values in (v, v[..., :5]):
        out = foveal.attention(q, k, values, layout="bhsd")
        assert out.is_contiguous() and out.untyped_storage().resizable()


def test_out_dtype_may_be_spelled_in_any_framework(torch):
    arrays = [torch.from_numpy(x) for x in normals(F16, *SHAPES)]
    for spelling in ("float32", np.float32, np.dtype("f4"), torch.float32):
        assert foveal.attention(*arrays, out_dtype=spelling).dtype == torch.float32


def test_given_results_are_returned_themselves():
    q, k, v = normals(F32, *SHAPES)
    out, lse = np.empty_like(q), np.empty((2, 4, 9), F32)
    results = foveal.attention(q, k, v, out=out, lse=lse)
    assert results[0] is out and results[1] is lse


def test_a_scale_may_be_a_number(torch):
    q, k, v = normals(F32, *SHAPES)
    k, v = (20 * k).astype(INT8), (20 * v).astype(INT8)
    expected, _ = reference.attention(q, k, v, k_scale=0.05, v_scale=0.25)
    for first in (q, torch.from_numpy(q)):
        out = foveal.attention(first, k, v, k_scale=0.05, v_scale=np.float32(0.25))
        reference.assert_close(np.asarray(out), expected, F32)


def test_a_tensor_that_requires_grad_is_read_only_without_grad_mode(torch):
    q, k, v = (torch.from_numpy(x) for x in normals(F32, *SHAPES))
    expected, k = foveal.attention(q, k, v), torch.nn.Parameter(k)
    with pytest.raises(ValueError, match="k requires grad"):
        foveal.attention(q, k, v)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(foveal.attention(q, k, v), expected)
            assert np.array_equal(foveal.attention(q.numpy(), k, v), expected)


def test_tensors_without_plain_memory_are_refused(torch):
    eye = torch.eye(4)
    for bad in (eye.to("meta"), eye.to_sparse(), torch.complex(eye, eye).conj().imag):
        with pytest.raises((TypeError, ValueError), match="matmul: b "):
            foveal.matmul(eye, bad)


def test_the_buffer_protocol():
    a = memoryview(array.array("f", range(6))).cast("B").cast("f", (2, 3))
    out = foveal.matmul(a, array.array("f", [1, 1, 1]))
    assert isinstance(out, memoryview) and out.tolist() == [3, 12]


def test_read_only_and_misaligned_numpy_arrays():
    a, b = normals(F32, (5, 7), (7, 3))
    odd = np.frombuffer(b"." + a.tobytes(), F32, offset=1).reshape(a.shape)
    b.flags.writeable = False
    reference.assert_close(foveal.matmul(odd, b), reference.matmul(a, b), F32)
    with pytest.raises(ValueError, match="out cannot be used"):
        foveal.matmul(a, b, out=np.frombuffer(bytearray(61), F32, offset=1).reshape(5, 3))


def test_jax():
    jax = pytest.importorskip("jax")
    arrays = normals(BF16, *SHAPES)
    q, k, v = (jax.device_put(x, jax.devices("cpu")[0]) for x in arrays)
    first, second = foveal.attention(q, k, v), foveal.attention(q, k, -v)
    assert type(first) is type(q)
    reference.assert_close(np.asarray(first), reference.attention(*arrays)[0], BF16)
    assert (second == -first).all()
    with pytest.raises(ValueError, match="out is read-only"):
        foveal.attention(q, k, v, out=first)


@pytest.mark.backends("cuda")
def test_jax_on_a_gpu(backend, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plug-in")
    arrays = normals(BF16, *SHAPES)
    q, k, v = map(jax.numpy.asarray, arrays)
    options = {"return_lse": True, "schedule": "split_k", "splits": 2}
    first, second = (foveal.attention(q, k, values, **options) for values in (v, -v))
    assert first[0].device == q.device
    reference.assert_attention_close([*map(np.asarray, first)], reference.attention(*arrays), BF16)
    assert (second[0] == -first[0]).all()


@pytest.mark.backends("hopper", "cuda")
def test_cupy(backend):
    cupy = pytest.importorskip("cupy")
    arrays = normals(F16, *SHAPES)
    with cupy.cuda.Stream(non_blocking=True):
        out = foveal.attention(*map(cupy.asarray, arrays), backend=backend.name)
        reference.assert_close(out.get(), reference.attention(*arrays)[0], F16)


@pytest.mark.backends("cuda")
def test_arrays_on_two_devices_are_refused(torch, backend):
    q = torch.zeros(SHAPES[0], device=backend.device)
    with pytest.raises(ValueError, match="k is on cpu; expected cuda:0, where q is"):
        foveal.attention(q, q.cpu(), q)


def test_no_array_outlives_a_call():
    arrays = normals(BF16, *SHAPES)
    arrays += foveal.attention(*arrays, return_lse=True)
    plan = foveal.plan_attention(*arrays[:3], out=arrays[3])
    with pytest.raises(ValueError, match="softcap"):
        foveal.attention(*arrays[:3], softcap=0)
    references = [weakref.ref(x) for x in arrays]
    del arrays
    gc.collect()
    assert plan.workspace_bytes >= 0 and not any(ref() is not None for ref in references)


def test_importing_foveal_imports_no_framework():
    code = "import foveal, sys; assert not {'torch', 'jax', 'cupy', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

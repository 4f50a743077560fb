"""Runs a call on one back end, with NumPy arrays in and out."""

import functools
import importlib.util
import types

import ml_dtypes
import numpy as np
import pytest

import foveal
from foveal._tracer import trace
from support.memory import CudaMemory, HipMemory, HostMemory, Mirror, SyclMemory
from support.refusals import is_expected

_ARRAYS = (np.ndarray, foveal.PreparedMask)
NAMES = ("cpu", "hopper", "cuda", "sycl", "hip")
_DEVICES = {"cpu": "cpu", "hopper": "cuda:0", "cuda": "cuda:0", "sycl": "sycl:0", "hip": "hip:0"}
_MEMORY = {"cpu": HostMemory, "hopper": CudaMemory, "cuda": CudaMemory, "sycl": SyclMemory}
_MEMORY["hip"] = HipMemory


@functools.cache
def missing(name):
    """Why the back end cannot run here; None if it can."""
    try:
        model = foveal.device_model(_DEVICES[name])
    except (RuntimeError, ValueError) as error:
        return f"{name}: {error}"
    if name == "hopper" and model.backend != "hopper":
        return f"hopper: {model.name} is not a Hopper GPU"
    if name == "cuda" and model.backend == "hip":
        return f"cuda: {model.name} is not an NVIDIA GPU"
    if name == "sycl" and importlib.util.find_spec("dpctl") is None:
        return "sycl: its tests take device memory from dpctl, which is not installed"
    return None


def case(name, *marks):
    """A test's parameter for that back end, which `-m gpu` selects if it runs on an NVIDIA GPU."""
    return pytest.param(name, marks=[*marks, *[pytest.mark.gpu] * (_MEMORY[name] is CudaMemory)])


def unwritten(shape, dtype):
    """An array with every bit set: NaN, in each floating-point dtype."""
    array = np.empty(shape, dtype)
    array.view(f"u{array.itemsize}")[...] = np.iinfo(f"u{array.itemsize}").max
    return array


def placed_functions(options, mirror):
    """A call's functions, traced, with the arrays that they capture in the mirror's memory."""
    names = [name for name in ("score_mod", "mask_mod") if options.get(name) is not None]
    traced = {name: trace(name, options[name], None) for name in names}
    return {name: x._replace(arrays=list(map(mirror.put, x.arrays))) for name, x in traced.items()}


class Backend:
    """Results and workspace start as NaN, and a call may change no byte but theirs."""

    def __init__(self, name, test=""):
        self.name = name
        self.test = test
        self.device = _DEVICES[name]
        self.torch_device = "cuda:0" if name == "hip" else self.device
        self.is_cpu = name == "cpu"
        self.memory = _MEMORY[name]
        # The widest dtype that the back end's own kernels take.
        self.wide = np.float16 if name == "hopper" else np.float32

    def attention(self, q, k, v, *, out=None, out_dtype=None, **options):
        """(out, lse)"""
        if out is None:
            own = ml_dtypes.bfloat16 if q.dtype == ml_dtypes.float8_e4m3fn else q.dtype
            out = unwritten((*q.shape[:-1], v.shape[-1]), out_dtype or own)
        rows = q.shape[:-1]
        if q.ndim == 3 or options.get("layout", "bshd") == "bshd":
            rows = (*rows[:-2], rows[-1], rows[-2])
        results = {"out": out, "lse": unwritten(rows, np.float32)}
        self._run(foveal.plan_attention, (q, k, v), results, options)
        return results["out"], results["lse"]

    def matmul(self, a, b, *, out=None, out_dtype=None, **options):
        if out is None:
            own = ml_dtypes.bfloat16 if a.itemsize == 1 else a.dtype
            rows = a.shape[-2:-1]
            halves = 2 if options.get("activation") == "swiglu" else 1
            columns = (b.shape[-1] // halves,) if len(b.shape) > 1 else ()
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            out = unwritten((*batch, *rows, *columns), out_dtype or own)
        self._run(foveal.plan_matmul, (a, b), {"out": out}, options)
        return out

    def grouped_matmul(self, a, b, offsets, *, out, **options):
        self._run(foveal.plan_grouped_matmul, (a, b, offsets), {"out": out}, options)
        return out

    def explain(self, *arrays, **options):
        """The planner's report: on attention for three arrays, on matmul for two."""
        explain = foveal.explain_attention if len(arrays) == 3 else foveal.explain_matmul
        return self._own_kernels(explain, *arrays, device=self.device, **options)

    def _own_kernels(self, plan, *arrays, **options):
        """Only Hopper's kernels may leave a call to the general path, and only if it is listed."""
        try:
            return plan(*arrays, backend=self.name, **options)
        except ValueError as error:
            if self.name != "hopper" or "no kernel can run" not in str(error):
                raise
            message = " ".join(str(error).split())
            if not is_expected(self.test, message):
                pytest.fail(f"not in support/refusals.py: {message}")
            pytest.skip(message)

    def _run(self, make_plan, inputs, results, options):
        mirror = Mirror(self.memory)
        inputs = [mirror.put(array) for array in inputs]
        named = {**options, **results}
        arrays = {name: mirror.put(x) for name, x in named.items() if isinstance(x, _ARRAYS)}
        arrays |= placed_functions(options, mirror)
        plan = self._own_kernels(make_plan, *inputs, **{**named, **arrays})
        workspace = unwritten(plan.workspace_bytes, np.uint8)
        try:
            plan(*inputs, **arrays, workspace=mirror.put(workspace))
        except (TypeError, ValueError):
            mirror.fetch()
            raise
        mirror.fetch(workspace, *results.values())
        self.last_plan = plan

    def describe_last_plan(self):
        report = self.last_plan.report
        if not report.candidates:
            return report.reason
        chosen = report.candidates[report.chosen]
        return (
            f"{chosen.kernel} ({chosen.variant}), tile {chosen.tile}, {chosen.schedule}, "
            f"{chosen.splits} splits, {chosen.workers} workers, copies {report.copies}"
        )


class PlannedHopper(Backend):
    """Asks an H100's model whether its kernels take each call, and then makes it on the CPU."""

    def __init__(self, test):
        super().__init__("hopper", test)
        self.device, self.memory = "h100", HostMemory

    def _run(self, make_plan, inputs, results, options):
        mirror = Mirror(self.memory)  # It gives the arrays the alignment that they have on a GPU.
        named = {name: mirror.put(x) for name, x in {**options, **results}.items()}
        report = self.explain(*map(mirror.put, inputs), **named)
        forced = ("schedule", "splits", "tile", "candidate", "compute_units")
        free = {name: value for name, value in options.items() if name not in forced}
        Backend("cpu")._run(make_plan, inputs, results, free)
        self.last_plan = types.SimpleNamespace(report=report)

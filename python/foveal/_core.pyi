from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from foveal._keywords import (
    AttentionArrays,
    AttentionOptions,
    GroupedMatmulArrays,
    GroupedMatmulOptions,
    MatmulArrays,
    MatmulOptions,
)

__version__: str
MAX_HEAD_DIM: int
MAX_VALUE_DIM: int
MAX_FUNCTION_NODES: int
# For each operation of a function: its result where its widest operand is a boolean (0), an
# integer (1) and a real (2), or -1 if it takes none such.
FUNCTION_RESULTS: dict[str, tuple[int, int, int]]
# For each operation: the name and type of each parameter, and whether it is an option.
PARAMETERS: dict[str, list[tuple[str, str, bool]]]

_Array = TypeVar("_Array")
_Schedule: TypeAlias = Literal["auto", "data_parallel", "split_k", "stream_k"]
_Backend: TypeAlias = Literal["auto", "cpu", "hopper", "cuda", "sycl", "hip"]

# Operations

@overload
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[AttentionOptions],
) -> _Array: ...
@overload
def attention(
    q: _Array, k: Any, v: Any, *, return_lse: Literal[True], **options: Unpack[AttentionOptions]
) -> tuple[_Array, _Array]: ...
@overload
def attention(
    q: Any, k: Any, v: Any, *, return_lse: bool, **options: Unpack[AttentionOptions]
) -> Any: ...
def attention_backward(
    arrays: tuple[Any, ...], options: dict[str, Any], given: dict[str, Any], mask_gradient: bool, /
) -> dict[str, Any]: ...
def matmul(a: _Array, b: Any, **options: Unpack[MatmulOptions]) -> _Array: ...
def grouped_matmul(
    a: _Array, b: Any, offsets: Any, **options: Unpack[GroupedMatmulOptions]
) -> _Array: ...
def pack_weights(codes: Any, scales: Any, zeros: Any, /) -> tuple[Any, Any, Any, int]: ...

# The shape and dtype of each result.
def attention_results(
    arrays: tuple[Any, ...], options: dict[str, Any], /
) -> list[tuple[list[int], str]]: ...
def matmul_results(
    arrays: tuple[Any, ...], options: dict[str, Any], /
) -> list[tuple[list[int], str]]: ...
def grouped_matmul_results(
    arrays: tuple[Any, ...], options: dict[str, Any], /
) -> list[tuple[list[int], str]]: ...
def prepare_mask(mask: Any, blocks: Any, /) -> Any: ...

class AttentionPlan:
    def __call__(self, q: Any, k: Any, v: Any, **arrays: Unpack[AttentionArrays]) -> Any: ...
    @property
    def report(self) -> PlanReport: ...
    @property
    def workspace_bytes(self) -> int: ...

class MatmulPlan:
    def __call__(self, a: _Array, b: Any, **arrays: Unpack[MatmulArrays]) -> _Array: ...
    @property
    def report(self) -> PlanReport: ...
    @property
    def workspace_bytes(self) -> int: ...

class GroupedMatmulPlan:
    def __call__(
        self, a: _Array, b: Any, offsets: Any, **arrays: Unpack[GroupedMatmulArrays]
    ) -> _Array: ...
    @property
    def report(self) -> PlanReport: ...
    @property
    def workspace_bytes(self) -> int: ...

def plan_attention(
    q: Any, k: Any, v: Any, *, return_lse: bool = False, **options: Unpack[AttentionOptions]
) -> AttentionPlan: ...
def plan_matmul(a: Any, b: Any, **options: Unpack[MatmulOptions]) -> MatmulPlan: ...
def plan_grouped_matmul(
    a: Any, b: Any, offsets: Any, **options: Unpack[GroupedMatmulOptions]
) -> GroupedMatmulPlan: ...
def explain_grouped_matmul(
    device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], /
) -> PlanReport: ...
def explain_attention(
    device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], /
) -> PlanReport: ...
def explain_matmul(
    device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], /
) -> PlanReport: ...

# Reports

class DeviceModel:
    name: str
    @property
    def backend(self) -> _Backend: ...
    architecture: int
    compute_units: int
    shared_memory_bytes: int
    registers: int
    l2_bytes: int
    clock_ghz: float
    matrix_tflops: float
    vector_tflops: float
    memory_gbps: float
    launch_us: float
    fitted: bool
    @property
    def costs(self) -> dict[str, float]: ...
    def with_costs(self, constants: dict[str, float]) -> DeviceModel: ...
    def costs_file(self) -> str: ...

def device_model(device: object) -> DeviceModel: ...
def device_model_names() -> list[str]: ...
def cpu_peak_gflops() -> float: ...

class Candidate:
    kernel: str
    variant: str
    tile: tuple[int, int]
    stages: int
    schedule: _Schedule
    splits: int
    workers: int
    capacity: int
    tiles: int
    shared_tiles: int
    predicted_us: float

class WorkSpan:
    worker: int
    tile: int
    partial: bool
    begin_us: float
    end_us: float

class PlanReport:
    device: DeviceModel
    candidates: list[Candidate]
    chosen: int
    reason: str
    copies: list[str]
    workspace_bytes: int
    timeline: list[WorkSpan]

# Runtime

class _BackendStatus(TypedDict):
    backend: _Backend
    devices: list[str]
    missing: str

def check_faults(device: object) -> None: ...
def backend_status() -> list[_BackendStatus]: ...
def kernel_cache_status() -> dict[str, Any]: ...
def compilations() -> int: ...

class KernelSet:
    def __len__(self) -> int: ...
    def add_attention(
        self, device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], every: bool, /
    ) -> None: ...
    def add_matmul(
        self, device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], every: bool, /
    ) -> None: ...
    def add_cache_kernels(self, device: DeviceModel, dtype: Any, cache_dtype: Any, /) -> None: ...
    def add_append_kernels(self, device: DeviceModel, dtype: Any, cache_dtype: Any, /) -> None: ...
    def add_norm_kernels(self, device: DeviceModel, dtype: Any, /) -> None: ...
    def add_attention_of_every_length(
        self, device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], /
    ) -> None: ...
    def add_matmul_of_every_length(
        self, device: DeviceModel, arrays: tuple[Any, ...], options: dict[str, Any], /
    ) -> None: ...
    def load(self, gpu: str, threads: int, progress: Callable[[int, int], object], /) -> None: ...
    def compile(self, threads: int, progress: Callable[[int, int], object], /) -> None: ...
    def write_bundle(
        self, path: str, threads: int, progress: Callable[[int, int], object], /
    ) -> None: ...

# Caches

def apply_rope(x: _Array, positions: Any, rope: object, layout: str, out: Any, /) -> _Array: ...
def move_keys(
    keys: Any, old: Any, new: Any, rope: object, slots: Any, k_scale: Any, layout: str, /
) -> None: ...
def rotary_embedding_k_fused(
    old: Any, new: Any, key: Any, head_size: int, cos_sin_cache: Any, is_neox: bool, /
) -> None: ...
def append(
    k: Any,
    v: Any,
    k_cache: Any,
    v_cache: Any,
    slots: Any,
    k_scale: Any,
    v_scale: Any,
    rope: object,
    positions: Any,
    q: Any,
    layout: str,
    /,
) -> None: ...
def rms_norm(x: Any, weight: Any, eps: float, residual: Any, out: Any, total: Any, /) -> Any: ...
def merge(
    outs: list[_Array], lses: list[Any], layout: str, out: Any, lse: Any, out_dtype: Any, /
) -> tuple[_Array, _Array]: ...
def linear_rope(rotary_dim: int, base: float, factor: float, /) -> list[float]: ...
def llama3_rope(
    rotary_dim: int, base: float, factor: float, low: float, high: float, length: int, /
) -> list[float]: ...
def yarn_rope(
    rotary_dim: int,
    base: float,
    factor: float,
    length: int,
    fast: float,
    slow: float,
    truncate: bool,
    magnitude: float | None,
    /,
) -> tuple[list[float], float]: ...

class KVCache:
    def __init__(self, like: Any, dtype: Any, sizes: dict[str, int | None], /) -> None: ...
    @property
    def arrays(self) -> dict[str, Any]: ...
    def free_pages(self) -> int: ...
    def length(self, sequence: int, /) -> int: ...
    def next_position(self, sequence: int, /) -> int: ...
    # Of the last step: whether it has a table of its own, its sequences, tokens and largest count.
    def step(self) -> tuple[bool, int, int, int]: ...
    def append(
        self, k: Any, v: Any, counts: Any, sequences: Any, positions: Any, rope: object, /
    ) -> None: ...
    def extend(self, counts: Any, sequences: Any, positions: Any, /) -> None: ...
    def accept(self, paths: Any, /) -> None: ...
    def trim(self, window: int, /) -> None: ...
    def write(self, layer: int, k: Any, v: Any, rope: object, /) -> None: ...
    def fork(self, source: int, target: int, /) -> None: ...
    def reorder(self, parents: Any, /) -> None: ...
    def crop(self, sequence: int, length: int, /) -> None: ...
    def move(
        self, sequence: int, shift: int, rope: object, begin: int, end: int | None, /
    ) -> None: ...

# Layout algebra

class Extent:
    def __init__(self, coefficient: int, symbols: list[int], /) -> None: ...
    coefficient: int
    symbols: list[int]

class Mode:
    size: Extent
    stride: Extent

class Recipe:
    split: list[Extent]
    order: list[int]

class IndexMap:
    def __init__(self, shape: list[Extent], /) -> None: ...
    axes: list[list[Mode]]
    shape: list[Extent]
    def transposed(self, order: list[int], /) -> IndexMap: ...
    def reshaped(self, shape: list[Extent], /) -> IndexMap | None: ...
    def broadcast(self, shape: list[Extent], /) -> IndexMap | None: ...
    def sliced(self, axis: int, start: int, count: int, /) -> IndexMap | None: ...
    def unrepeated(self, axis: int, /) -> IndexMap: ...
    def recipe(self) -> Recipe | None: ...

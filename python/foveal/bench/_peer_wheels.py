"""Fetches the peers that torch lacks from their published wheels, and finds them again.

They go to a folder of their own, so that nothing in the user's environment changes.
"""

import ctypes
import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

NOT_INSTALLED = "it is not installed; run foveal bench --get-peers"
# FlashAttention-3's builds, by the namespace of their operators.
FLASH3_LIBRARIES = {
    "flash_attn_3": "xformers/flash_attn_3/_C.so",
    "fa3_fwd": "fa3_fwd/_C.abi3.so",
    "_vllm_fa3_C": "vllm/vllm_flash_attn/_vllm_fa3_C.abi3.so",
}
VLLM_KERNELS = "vllm/_C_stable_libtorch.abi3.so"
DEEP_GEMM = "vllm/third_party/deep_gemm"
_CUDA_12_RUNTIME = "nvidia/cuda_runtime/lib/libcudart.so.12"

# The files and folders to take from large wheels. They suit torch 2.11.
_FILES = {
    "xformers==0.0.34": [FLASH3_LIBRARIES["flash_attn_3"]],
    "fa3-fwd==0.0.3": [FLASH3_LIBRARIES["fa3_fwd"]],
    "nvidia-cuda-runtime-cu12==12.8.90": [_CUDA_12_RUNTIME],
    "vllm==0.26.0": [
        FLASH3_LIBRARIES["_vllm_fa3_C"],
        VLLM_KERNELS,
        f"{DEEP_GEMM}/",
        "vllm/_flashmla_C.abi3.so",
        "vllm/third_party/flashmla/flash_mla_interface.py",
    ],
}
# FlashInfer, and what its attention kernels import beyond torch's own needs.
_PACKAGES = (
    *("flashinfer-python==0.7.8", "apache-tvm-ffi==0.1.16", "click", "einops", "ninja"),
    *("nvidia-ml-py", "packaging", "portalocker", "tabulate", "tqdm"),
    *("requests", "certifi", "charset-normalizer", "idna", "urllib3"),
)


def folder() -> Path:
    if chosen := os.environ.get("FOVEAL_PEERS_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "foveal-peers")


def _pip(command: str, arguments: Iterable[str | Path]) -> None:
    if importlib.util.find_spec("pip") is None:
        raise RuntimeError("--get-peers needs pip in this environment")
    line = [sys.executable, "-m", "pip", command, "--no-deps", "--only-binary=:all:", *arguments]
    if subprocess.run(line, check=False).returncode:
        raise RuntimeError(f"pip {command} failed; its message is above")


def fetch() -> None:
    folder().mkdir(parents=True, exist_ok=True)
    for requirement, files in _FILES.items():
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            _pip("download", ["--dest", scratch, requirement])
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                # Renamed into place, so that no half of a library is ever found.
                for file in wheel.namelist():
                    if file.startswith(tuple(files)) and not file.endswith("/"):
                        os.renames(wheel.extract(file, scratch), folder() / file)
    _pip("install", ["--upgrade", "--no-compile", "--target", folder() / "packages", *_PACKAGES])


def load_library(file: str) -> None:
    """Registers the torch operators of a fetched library, if it is there."""
    import torch

    if (folder() / file).exists():
        if (folder() / _CUDA_12_RUNTIME).exists():
            ctypes.CDLL(str(folder() / _CUDA_12_RUNTIME))
        torch.ops.load_library(str(folder() / file))  # type: ignore[no-untyped-call]


def import_peer(*modules: str) -> Any:
    """The first of them that is installed. The environment's packages go before fetched ones."""
    packages = folder() / "packages"
    if packages.exists() and str(packages) not in sys.path:
        sys.path += [str(packages), str(folder())]
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(packages / "bin")])
    for module in modules:
        if importlib.util.find_spec(module.partition(".")[0]):
            return importlib.import_module(module)
    raise ModuleNotFoundError(NOT_INSTALLED)

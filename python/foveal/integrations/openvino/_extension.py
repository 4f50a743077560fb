"""Compiles the extension for the OpenVINO that is installed, whose C++ ABI no other release has."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import openvino as ov

from foveal import __version__, _core

_SOURCE = Path(__file__).with_name("_source")
_PACKAGE = Path(_core.__file__).parent


@functools.cache
def library_path() -> str:
    """The extension, for `openvino.Core.add_extension`.

    The first call for a release of OpenVINO compiles it, into foveal's disk cache.
    """
    arguments = _compiler_arguments(Path(ov.__file__).parent)
    digest = hashlib.sha256(repr([ov.get_version(), __version__, arguments]).encode())
    for source in sorted(path for path in _SOURCE.rglob("*") if path.is_file()):
        digest.update(source.read_bytes())
    name = f"openvino-{digest.hexdigest()[:32]}.so"

    cache = _core.kernel_cache_status()["folder"]
    if cache and os.access(Path(cache, name), os.R_OK):
        return str(Path(cache, name))
    library = _writable_folder(cache) / name
    with tempfile.TemporaryDirectory(dir=library.parent) as drafts:
        draft = Path(drafts, name)
        _compile([*arguments, "-o", str(draft)])
        draft.chmod(0o755)
        draft.replace(library)
    return str(library)


def _compiler_arguments(openvino: Path) -> list[str]:
    runtime, threads = (sorted(openvino.glob(f"libs/lib{x}.so.*")) for x in ("openvino", "tbb"))
    if not (runtime and threads and (openvino / "include/openvino").is_dir()):
        raise RuntimeError(
            f"foveal needs the headers and libraries of OpenVINO's wheel, which {openvino} lacks: "
            "pip install openvino"
        )
    return [
        *("-std=c++20", "-O1", "-DNDEBUG", "-w", "-fPIC", "-fvisibility=hidden", "-shared"),
        *("-I", str(_SOURCE), "-isystem", str(openvino / "include")),
        *map(str, (_SOURCE / "extension.cpp", runtime[0], threads[0])),
        *(str(_PACKAGE / name) for name in ("libfoveal_openvino.so", "libfoveal.so")),
        # A model's nodes may outlive the Core that loaded their code.
        "-Wl,-z,nodelete,-z,defs",
        # No path leads to OpenVINO's libraries, so under another release the extension fails to
        # load, and cannot bring a second runtime into the process.
        *("-Xlinker", "-rpath", "-Xlinker", str(_PACKAGE)),
    ]


def _writable_folder(cache: str | None) -> Path:
    """The disk cache, or else a folder that lasts as long as the process."""
    if cache:
        with contextlib.suppress(OSError):
            Path(cache).mkdir(0o700, parents=True, exist_ok=True)
        if os.access(cache, os.W_OK):
            return Path(cache)
    folder, owner = tempfile.mkdtemp(prefix="foveal-"), os.getpid()
    atexit.register(
        lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None
    )
    return Path(folder)


def _compile(arguments: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    task = f"foveal compiles its extension for OpenVINO {ov.get_version()} at first use"
    if shutil.which(compiler[0]) is None:
        raise RuntimeError(
            f"{task}, but there is no {compiler[0]}: install a C++20 compiler, or name one in CXX"
        )
    done = subprocess.run([*compiler, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise RuntimeError(f"{task}, and {compiler[0]} failed:\n{done.stderr[:4000]}")

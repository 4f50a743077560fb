"""Checks that each part of the C++ tree includes only the parts below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

ROOT = Path(__file__).resolve().parent.parent

# Each may include itself and those before it.
LAYERS = ("base", "ops", "schedule", "tile", "runtime", "kernels", "api")
# The CPU's tile products ask which instruction set the processor has.
EXCEPTIONS = {("src/tile/simd/product.cpp", "src/runtime/cpu/device.h")}
BACK_ENDS = ("cpu", "cuda", "hip", "sycl")
# All that one kernel may know of another.
HOST_HEADERS = ("plan.h", "launch.h", "config.h")

_INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')


def includes_of(name: PurePath) -> Iterator[tuple[str, bool, PurePath | None]]:
    """Where each include stands, whether it is quoted, and the project's file that it names."""
    path = ROOT / name
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := _INCLUDE.match(line):
            bracket, header = match.groups()
            places = [folder / header for folder in (path.parent, ROOT / "src", ROOT / "include")]
            found = (place.resolve().relative_to(ROOT) for place in places if place.is_file())
            yield f"{name}:{number}: {header}", bracket == '"', next(found, None)


def may_include(source: PurePath, header: PurePath) -> bool:
    if header.parts[0] == "include" or (str(source), str(header)) in EXCEPTIONS:
        return True
    if source.parts[0] == "bindings" and header.parts[:2] == ("bindings", "shared"):
        return True
    if source.parts[0] != "src" or header.parts[0] != "src":
        return source.parts[:2] == header.parts[:2]
    own, other = source.parts[1], header.parts[1]
    if own != other:
        return LAYERS.index(other) < LAYERS.index(own)
    if own == "runtime":
        return len({source.parts[2], header.parts[2]} & set(BACK_ENDS)) < 2
    if own == "kernels" and len(header.parts) > 4 and source.parts[:4] != header.parts[:4]:
        return header.name in HOST_HEADERS
    return True


def faults_in(name: PurePath) -> Iterator[str]:
    if name.parts[0] == "src" and name.parts[1] not in LAYERS:
        yield f"{name}: belongs to no layer that tools/check_includes.py knows"
        return
    for place, quoted, header in includes_of(name):
        if header is None and quoted:
            yield f"{place} is not one of the project's headers"
        elif header is not None and not may_include(name, header):
            yield f"{place} lies above or beside this file"


def standard_headers_in(kernels: list[PurePath]) -> Iterator[str]:
    """NVRTC has none."""
    reached = list(kernels)
    for name in reached:
        for place, _, header in includes_of(name):
            if header is None or header.parts[0] != "src":
                yield f"{place} is not freestanding, but a CUDA kernel includes this file"
            elif header not in reached:
                reached.append(header)


def main() -> int:
    names: list[PurePath] = [
        path.relative_to(ROOT)
        for folder in ("include", "src", "bindings", "examples")
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".cpp")
    ]
    cuda_kernels = [
        name for name in names if "device" in name.parts and not {"sycl", "xe"} & {*name.parts}
    ]
    faults = [fault for name in names for fault in faults_in(name)]
    faults += standard_headers_in(cuda_kernels)
    print("\n".join(faults) or "Every include points down.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

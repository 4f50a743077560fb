"""Checks that each part of the C++ tree includes only the parts below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

_PLANNER = ("include", "src/portable", "src/core", "src/plan")
_BACK_ENDS = ("src/cpu", "src/cuda/host", "src/sycl/host")

# A part may include itself and these. A file belongs to the longest part that holds it.
USES: dict[str, tuple[str, ...]] = {
    "include": (),
    "src/portable": (),
    "src/core": ("include", "src/portable"),
    "src/plan": _PLANNER,
    "src/reference": ("include",),
    "src/cuda/device/ptx": ("src/portable",),
    "src/cuda/device/tile": ("src/portable", "src/cuda/device/ptx"),
    "src/cuda/device/kernels": ("src/portable", "src/cuda/device/ptx", "src/cuda/device/tile"),
    "src/cpu": _PLANNER,
    "src/cuda/host": _PLANNER,
    "src/sycl": ("src/portable",),
    "src/sycl/host": (*_PLANNER, "src/sycl"),
    "src/sycl/device": ("include", "src/portable", "src/sycl"),
    "src/api": _PLANNER + _BACK_ENDS,
    "bindings/python": ("include",),
    "bindings/onnxruntime": ("include",),
    "examples": ("include",),
}
# NVRTC has no standard headers.
FREESTANDING = ("src/portable", "src/cuda/device")

_INCLUDE = re.compile(r'\s*#\s*include\s*([<"])(.+?)[>"]')


def part_of(path: Path) -> str | None:
    parts = [part for part in USES if path.is_relative_to(ROOT / part)]
    return max(parts, key=len, default=None)


def faults_in(path: Path) -> Iterator[str]:
    name = path.relative_to(ROOT)
    part = part_of(path)
    if part is None:
        yield f"{name}: belongs to no part that tools/check_includes.py knows"
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not (match := _INCLUDE.match(line)):
            continue
        bracket, header = match.groups()
        places = [folder / header for folder in (path.parent, ROOT / "src", ROOT / "include")]
        found = next((place.resolve() for place in places if place.is_file()), None)
        if found is None:
            if part.startswith(FREESTANDING) or bracket == '"':
                yield f"{name}:{number}: {header} is not one of the project's headers"
        elif part_of(found) not in (part, *USES[part]):
            yield f"{name}:{number}: {part} may not include {header}"


def main() -> int:
    folders = ("include", "src", "bindings", "examples")
    sources = [path for folder in folders for path in sorted((ROOT / folder).rglob("*"))]
    faults = [
        fault for path in sources if path.suffix in (".h", ".cpp") for fault in faults_in(path)
    ]
    print("\n".join(faults) or "Every include points down.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

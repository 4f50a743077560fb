"""Runs clang-tidy once on each source that it can parse, the tests included."""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("src", "bindings", "examples", "tests")
# The Makefile builds these itself. Its other sources need the headers of SYCL or HIP.
OUTSIDE_CMAKE = ("cuda_shim/*.cpp", "fuzz/*.cpp", "hip/compiler.cpp", "hip/machine.cpp")
FLAGS = ("-std=c++20", "-Iinclude", "-Isrc", "-Ibindings/onnxruntime", '-DCLANG=""', '-DSOURCES=""')


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that holds compile_commands.json")
    parser.add_argument("only", nargs="*", default=FOLDERS, help="files or folders to check")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    # A source that is built for several instruction sets is checked for the first.
    commands: dict[str, dict[str, object]] = {}
    others = [
        {"directory": str(ROOT), "file": str(path), "arguments": ["c++", *FLAGS, str(path)]}
        for pattern in OUTSIDE_CMAKE
        for path in (ROOT / "tests").glob(pattern)
    ]
    for command in json.loads((args.build / "compile_commands.json").read_text()) + others:
        if any(Path(command["file"]).is_relative_to(ROOT / name) for name in args.only):
            commands.setdefault(command["file"], command)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(list(commands.values())))

        def fails(source: str) -> bool:
            tidy = ["clang-tidy-14", "--quiet", "-p", folder, "--extra-arg=-w", source]
            result = subprocess.run(tidy, capture_output=True, text=True)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode != 0

        with ThreadPoolExecutor(args.jobs) as pool:
            failed = sum(pool.map(fails, commands))
    print(f"clang-tidy found faults in {failed} of {len(commands)} sources.")
    return 1 if failed or not commands else 0


if __name__ == "__main__":
    sys.exit(main())

"""Run the conformance suite, tune and the benchmark on a device, and write one file to send us.

The suite is not in the wheel, so this needs pytest and foveal's sources. A step that fails or
crashes is recorded, and the next one still runs. Nothing is sent anywhere.

  foveal report --device hip -o report.zip
  foveal report --device sycl:0 -o report.zip --steps conformance --source ~/foveal
"""

import argparse
import importlib.util
import io
import json
import platform
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import foveal
from foveal._cli._devices import first_gpu
from foveal._cli._outputs import file_path, write_whole
from foveal.bench._explainer import model_figures

_VERSION = 1
_KINDS = ("hip", "sycl", "cuda", "cpu")
_STEPS = ("conformance", "tune", "bench")
_SUITE = Path("tests/python/conformance")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=file_path, required=True, metavar="FILE.zip")
    add("--device", help="hip, sycl, cuda or cpu (default: the first GPU of NVIDIA's or AMD's)")
    add("--steps", nargs="+", choices=_STEPS, help="default: all that suit the device")
    add("--source", type=Path, metavar="FOLDER", help="foveal's sources (default: here)")
    add("--tests", metavar="EXPRESSION", help="only the conformance tests that match, as pytest -k")
    add("--suite", nargs="+", metavar="NAME", help="only these suites of the benchmark")


def _suite_in(source: Path | None) -> Path:
    folders = [source] if source else [Path(foveal.__file__).parents[2], Path.cwd()]
    for folder in folders:
        if (folder / _SUITE).is_dir():
            return (folder / _SUITE).resolve()
    raise ValueError(
        f"{folders[-1]} has no {_SUITE}; give --source the sources of foveal {foveal.__version__}"
    )


def _commands(args: argparse.Namespace, device: str, backend: str) -> dict[str, list[str]]:
    """Each step's arguments to `python -m`. It leaves its files in the current folder."""
    steps = args.steps or [step for step in _STEPS if step != "tune" or backend != "cpu"]
    for flag, step in (("source", "conformance"), ("tests", "conformance"), ("suite", "bench")):
        if getattr(args, flag) and step not in steps:
            raise ValueError(f"--{flag} is for the step {step}, which --steps leaves out")

    commands = {"info": ["foveal", "info"]}
    if "conformance" in steps:
        if importlib.util.find_spec("pytest") is None:
            raise RuntimeError("the conformance suite needs pytest: pip install pytest")
        if int(device.partition(":")[2] or 0) != 0:
            raise ValueError(
                f"--device is {device!r}, but the conformance suite uses the first of its kind; "
                "hide the others, as HIP_VISIBLE_DEVICES does"
            )
        backends = ["hopper", "cuda"] if backend == "hopper" else [backend]
        chosen = " or ".join(backends)
        commands["conformance"] = [
            *("pytest", str(_suite_in(args.source)), "-q", "-p", "no:cacheprovider"),
            *("--backend", ",".join(backends), "--junitxml", "conformance.xml"),
            *("-k", f"({chosen}) and ({args.tests})" if args.tests else chosen),
        ]
    if "tune" in steps:
        files = ["-o", "tuned.costs", "--save-timings", "timings.json"]
        commands["tune"] = ["foveal", "tune", "--device", device, *files]
    if "bench" in steps:
        suites = ["--suite", *args.suite] if args.suite else []
        commands["bench"] = ["foveal", "bench", "--device", device, "--json", "bench.json", *suites]
    return commands


def _run_step(name: str, command: list[str], folder: Path) -> dict[str, Any]:
    print(f"{name}: ", end="", flush=True)
    start = time.monotonic()
    with (folder / f"{name}.log").open("w") as log:
        status = subprocess.call(
            [sys.executable, "-m", *command], cwd=folder, stdout=log, stderr=subprocess.STDOUT
        )
    seconds = round(time.monotonic() - start)
    print("passed" if status == 0 else f"FAILED; see {name}.log in the report", f"({seconds} s)")
    return {"command": command, "status": status, "seconds": seconds}


def _zipped(summary: dict[str, Any], folder: Path) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("report.json", json.dumps(summary, indent=1))
        for path in sorted(folder.iterdir()):
            archive.write(path, path.name)
    return data.getvalue()


def run(args: argparse.Namespace) -> int:
    device = args.device or first_gpu()
    if device is None:
        raise ValueError("this machine has no NVIDIA or AMD GPU, so name a device: --device sycl")
    if device.partition(":")[0] not in _KINDS:
        raise ValueError(f"--device is {device!r}; expected one of {', '.join(_KINDS)}")
    model = foveal.device_model(device)
    if model.backend == "auto":
        raise ValueError(f"--device is {model.name}, which foveal has no kernels for")
    commands = _commands(args, device, model.backend)

    steps: dict[str, Any] = dict.fromkeys(commands)  # None until it has ended.
    summary = {
        "format": "foveal-report",
        "version": _VERSION,
        "foveal": foveal.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": device,
        "model": model_figures(model),
        "steps": steps,
    }
    with tempfile.TemporaryDirectory() as folder:
        try:
            for name, command in commands.items():
                steps[name] = _run_step(name, command, Path(folder))
        except KeyboardInterrupt:  # What has run is worth keeping, but not over a whole report.
            if not args.output.exists():
                write_whole(args.output, _zipped(summary, Path(folder)))
            raise
        write_whole(args.output, _zipped(summary, Path(folder)))
    print(f"The report is {args.output}. Its logs name this machine's paths and devices.")
    return int(any(step["status"] != 0 for step in steps.values()))

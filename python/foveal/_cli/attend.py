"""Run attention on the arrays of a safetensors file.

The file holds q, k and v, and may hold any other array argument of foveal.attention under its
name, such as mask, draft_mask, kv_lens or page_table. The result is written as `out`, and with
--lse as `lse`.

  foveal attend layer.safetensors -o out.safetensors --causal --layout bhsd
"""

import argparse
import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

import foveal
from foveal._cli._arguments import add_plan_arguments, one_dtype_of
from foveal._cli._devices import BACKENDS, add_device_argument, pick_device, to_device, to_host
from foveal._cli._outputs import output_path, require_apart, write_whole
from foveal._cli._terminal import warn
from foveal._core import PARAMETERS
from foveal._dtypes import DTYPES, FLOATS

_REQUIRED = ("q", "k", "v")
_INPUTS = {name for name, kind, _ in PARAMETERS["attention"] if kind in ("Input", "Scale", "Mask")}
_ALIASES = {"query": "q", "key": "k", "value": "v", "attn_mask": "mask"}
_OPTIONS = {name for name, _, is_option in PARAMETERS["attention"] if is_option}
_STORED_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "I8": np.int8,
    "I32": np.int32,
    "I64": np.int64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
}


def _window_side(text: str) -> int | None:
    if text.lower() == "none":
        return None
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected 0 or more keys, or none, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="IN.safetensors")
    add("-o", "--output", type=output_path, required=True, metavar="OUT.safetensors")
    add_device_argument(parser)
    add("--layout", choices=("bshd", "bhsd"), help="the order of the axes (default: bshd)")
    add("--scale", type=float, help="default: 1/sqrt(head_dim)")
    causal = parser.add_mutually_exclusive_group()
    aligned: dict[str, Any] = {"dest": "causal", "action": "store_const"}
    causal.add_argument(
        "--causal", **aligned, const="bottom_right", help="the last query sits at the last key"
    )
    causal.add_argument(
        "--causal-top-left", **aligned, const="top_left", help="the first sits at the first key"
    )
    add(
        "--window",
        nargs=2,
        type=_window_side,
        metavar=("LEFT", "RIGHT"),
        help="inclusive distances; `none` leaves a side open",
    )
    add("--chunk", type=int, metavar="N", help="a query sees only its own chunk of N positions")
    add("--shared-prefix", type=int, metavar="N", help="all sequences' first N keys share pages")
    add("--q-offset", type=int, metavar="N", help="the position of query 0")
    add("--softcap", type=float, metavar="C", help="scores become C * tanh(score / C)")
    add("--max-seqlen-q", type=int, metavar="N", help="a bound on each sequence's queries")
    add("--max-seqlen-k", type=int, metavar="N", help="a bound on each sequence's keys")
    add("--batch-invariant", action="store_true", help="the same bits in any batch")
    add("--lse", action="store_true", help="also write each row's log-sum-exp")
    add("--dtype", **one_dtype_of(*FLOATS), help="convert q, k and v to this first")
    add("--out-dtype", **one_dtype_of(*FLOATS), help="default: that of q")
    add_plan_arguments(parser, BACKENDS)


@contextlib.contextmanager
def _as_file(path: Path) -> Iterator[Path]:
    """A pipe cannot be read out of order, so it goes to a temporary file first."""
    with path.open("rb") as source:
        if source.seekable():
            yield path
            return
        with tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            yield Path(copy.name)


def _read(path: Path) -> dict[str, NDArray[Any]]:
    with _as_file(path) as file:
        try:
            safetensors.safe_open(file, "numpy")
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
        with file.open("rb") as source:
            return _read_checked(path, source)


def _read_checked(path: Path, source: BinaryIO) -> dict[str, NDArray[Any]]:
    """Reads each array straight into its place. The library's readers hold the bytes twice."""
    header = json.loads(source.read(int.from_bytes(source.read(8), "little")))
    header.pop("__metadata__", None)
    start = source.tell()
    arrays: dict[str, NDArray[Any]] = {}
    unused = []
    for title, entry in sorted(header.items()):
        name = _ALIASES.get(title.lower(), title.lower())
        if name not in _INPUTS:
            unused.append(title)
        elif name in arrays:
            raise ValueError(f"{path} holds two arrays for {name}")
        elif entry["dtype"] not in _STORED_DTYPES:
            raise TypeError(f"{title} is {entry['dtype']}; expected {', '.join(_STORED_DTYPES)}")
        else:
            begin, end = entry["data_offsets"]
            source.seek(start + begin)
            data = np.fromfile(source, np.uint8, end - begin)
            arrays[name] = data.view(_STORED_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    if missing := [name for name in _REQUIRED if name not in arrays]:
        held = ", ".join([*arrays, *unused][:12]) or "nothing"
        raise ValueError(f"{path} has no {' or '.join(missing)}; it holds {held}")
    if unused:
        warn(f"not used: {', '.join(unused)}")
    return arrays


def _converted(name: str, array: NDArray[Any], dtype: str) -> NDArray[Any]:
    if array.itemsize == 1 or array.dtype == DTYPES[dtype]:  # A quantised array stays as it is.
        return array
    with np.errstate(over="ignore"):
        result = array.astype(DTYPES[dtype])
    if (np.isinf(result) & np.isfinite(array)).any():
        raise ValueError(f"{name} holds values that are too large for --dtype {dtype}")
    return result


def run(args: argparse.Namespace) -> int:
    arrays = _read(args.input)
    require_apart("--output", args.output, "the input", args.input)
    if args.q_offset is not None and "q_offset" in arrays:
        raise ValueError(f"--q-offset is given, but {args.input} holds q_offset too")
    for name in _REQUIRED if args.dtype else ():
        arrays[name] = _converted(name, arrays[name], args.dtype)

    device = pick_device(args.device, args.backend)
    if device != "cpu":
        os.environ.setdefault("FOVEAL_CHECK", "1")  # A file's bad index is an error anywhere.
    inputs = {name: to_device(arrays.pop(name), device) for name in list(arrays)}
    options = {name: x for name, x in vars(args).items() if name in _OPTIONS and x is not None}
    options["out_dtype"] = DTYPES.get(args.out_dtype)
    plan = foveal.plan_attention(**inputs, **options, return_lse=args.lse)
    results = plan(**inputs) if args.lse else [plan(**inputs)]
    written = {name: to_host(result) for name, result in zip(("out", "lse"), results, strict=False)}
    del inputs
    write_whole(args.output, safetensors.numpy.save(written))

    report = plan.report
    held = ", ".join(f"{name} {array.dtype} {list(array.shape)}" for name, array in written.items())
    kernel = report.candidates[report.chosen].kernel if report.candidates else "no kernel"
    print(f"{args.output}: {held}, by {kernel} on {foveal.device_model(device).name}")
    return 0

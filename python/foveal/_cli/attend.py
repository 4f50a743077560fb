"""Run attention on the arrays of a safetensors file.

The file holds q, k and v, and may hold any other array argument of foveal.attention under its
name: mask, alibi, sinks, q_offset, cu_seqlens_q, cu_seqlens_k, kv_lens, kv_starts, page_table,
beam_table, q_scale, k_scale, v_scale. The result is written as `out`, and with --lse as `lse`.

  foveal attend layer.safetensors -o out.safetensors --causal --layout bhsd
"""

import argparse
import os
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

import foveal
from foveal._cli import _common
from foveal._cli._arrays import DTYPES, to_device, to_host

_REQUIRED = ("q", "k", "v")
_OPTIONAL = (
    *("mask", "alibi", "sinks", "q_offset", "cu_seqlens_q", "cu_seqlens_k", "kv_lens"),
    *("kv_starts", "page_table", "beam_table", "q_scale", "k_scale", "v_scale"),
)
_ALIASES = {"query": "q", "key": "k", "value": "v", "attn_mask": "mask"}
_OPTIONS = (
    *("layout", "scale", "causal", "window", "q_offset", "softcap"),
    *("max_seqlen_q", "max_seqlen_k", "batch_invariant"),
)
_STORED_DTYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "I8": np.int8,
    "I32": np.int32,
    "I64": np.int64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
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
    parser.add_argument("input", type=Path, metavar="IN.safetensors")
    parser.add_argument(
        "-o", "--output", type=_common.output_path, required=True, metavar="OUT.safetensors"
    )
    _common.add_device_argument(parser)
    parser.add_argument("--layout", choices=("bshd", "bhsd"), help="the order of the axes")
    parser.add_argument("--scale", type=float, help="default: 1/sqrt(head_dim)")
    causal = parser.add_mutually_exclusive_group()
    causal.add_argument(
        "--causal", action="store_const", const="bottom_right", help="aligned bottom-right"
    )
    causal.add_argument("--causal-top-left", dest="causal", action="store_const", const="top_left")
    parser.add_argument(
        "--window",
        nargs=2,
        type=_window_side,
        metavar=("LEFT", "RIGHT"),
        help="inclusive distances; `none` leaves a side open",
    )
    parser.add_argument("--q-offset", type=int, metavar="N", help="the position of query 0")
    parser.add_argument("--softcap", type=float)
    parser.add_argument("--max-seqlen-q", type=int, metavar="N")
    parser.add_argument("--max-seqlen-k", type=int, metavar="N")
    parser.add_argument("--batch-invariant", action="store_true")
    parser.add_argument("--lse", action="store_true", help="also write each row's log-sum-exp")
    parser.add_argument("--dtype", choices=DTYPES, help="convert q, k and v to this first")
    parser.add_argument("--out-dtype", choices=DTYPES)
    _common.add_plan_arguments(parser)


def _read(path: Path) -> dict[str, NDArray[Any]]:
    try:
        stored = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole safetensors file: {error}") from None
    arrays: dict[str, NDArray[Any]] = {}
    unused = []
    for title, entry in sorted(stored, key=lambda item: item[0]):
        name = _ALIASES.get(title.lower(), title.lower())
        if name not in _REQUIRED + _OPTIONAL:
            unused.append(title)
        elif name in arrays:
            raise ValueError(f"{path} holds two arrays for {name}")
        elif entry["dtype"] not in _STORED_DTYPES:
            raise TypeError(f"{title} is {entry['dtype']}; expected {', '.join(_STORED_DTYPES)}")
        else:
            values = np.frombuffer(entry["data"], _STORED_DTYPES[entry["dtype"]])
            arrays[name] = values.reshape(entry["shape"])
    if missing := [name for name in _REQUIRED if name not in arrays]:
        held = ", ".join([*arrays, *unused][:12]) or "nothing"
        raise ValueError(f"{path} has no {' or '.join(missing)}; it holds {held}")
    if unused:
        _common.warn(f"not used: {', '.join(unused)}")
    return arrays


def _write(arrays: dict[str, NDArray[Any]], path: Path) -> None:
    """An earlier file stays whole if this fails."""
    data = safetensors.numpy.save({n: np.ascontiguousarray(a) for n, a in arrays.items()})
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def run(args: argparse.Namespace) -> int:
    arrays = _read(args.input)
    if args.output.exists() and args.output.samefile(args.input):
        raise ValueError("--output is the input file, whose arrays would be lost")
    if args.q_offset is not None and "q_offset" in arrays:
        raise ValueError(f"--q-offset is given, but {args.input} holds q_offset too")
    for name in _REQUIRED if args.dtype else ():
        if arrays[name].itemsize > 1:  # A quantised array stays as it is.
            arrays[name] = arrays[name].astype(DTYPES[args.dtype])

    device = _common.pick_device(args.device, args.backend)
    if device != "cpu":
        os.environ.setdefault("FOVEAL_CHECK", "1")  # A file's bad index is an error anywhere.
    inputs = {name: to_device(array, device) for name, array in arrays.items()}
    options = {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}
    options |= _common.plan_options(args) | {"out_dtype": DTYPES.get(args.out_dtype)}
    plan = foveal.plan_attention(**inputs, **options, return_lse=args.lse)
    results = plan(**inputs) if args.lse else [plan(**inputs)]
    written = {name: to_host(result) for name, result in zip(("out", "lse"), results, strict=False)}
    _write(written, args.output)

    report = plan.report
    held = ", ".join(f"{name} {array.dtype} {list(array.shape)}" for name, array in written.items())
    kernel = report.candidates[report.chosen].kernel if report.candidates else "no kernel"
    print(f"{args.output}: {held}, by {kernel} on {foveal.device_model(device).name}")
    return 0

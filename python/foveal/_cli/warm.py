"""Compile CUDA kernels ahead of time, into the disk cache or a bundle. Needs no GPU.

  foveal warm --config config.json --device h100 -o kernels.bundle
  foveal warm --heads 32 --kv-heads 8 --head-dim 64 128 --dtype bf16 f16

A server started with FOVEAL_BUNDLE=kernels.bundle needs no NVRTC.
"""

import argparse
import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import MofNCompleteColumn, Progress

from foveal import _core, _warm
from foveal._cli import _common

_FLOATS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
_FLOATS |= {name: name for name in _FLOATS.values()}
_DTYPES = _FLOATS | {"fp8": "float8_e4m3fn", "int8": "int8", "bool": "bool"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    size: dict[str, Any] = {"type": _common.positive, "metavar": "N"}
    model = parser.add_argument_group("the model; flags override its config")
    model.add_argument("--config", type=Path, help="a transformers config.json, or its folder")
    model.add_argument("--head-dim", nargs="+", **size)
    model.add_argument("--v-dim", help="default: the head size", **size)
    model.add_argument("--heads", help="default: 32", **size)
    model.add_argument("--kv-heads", help="default: as many as --heads", **size)
    model.add_argument("--dtype", nargs="+", choices=_FLOATS, metavar="bf16|f16|f32")
    model.add_argument("--kv-dtype", choices=("fp8", "int8"), help="for a quantised cache")
    model.add_argument("--window", help="the keys in a sliding window", **size)
    model.add_argument("--mask", choices=("bool", *_FLOATS), metavar="bool|bf16|f16|f32")
    for feature in ("softcap", "alibi", "sinks", "prepared-mask"):
        model.add_argument(f"--{feature}", action="store_true")

    calls = parser.add_argument_group("the calls")
    calls.add_argument(
        "--calls",
        nargs="+",
        choices=_warm.CALL_FORMS,
        default=_warm.USUAL_CALL_FORMS,
        metavar="FORM",
        help="dense, cached (kv_lens), packed, paged, and rope (with appends and merges), which "
        "are the default; left-padded (kv_starts), beams",
    )
    calls.add_argument("--page-size", default=16, help="default: 16", **size)

    parser.add_argument(
        "--device", nargs="+", help="models such as h100 or sm89, or cuda:N (default: cuda:0)"
    )
    parser.add_argument("-o", "--output", type=_common.output_path, metavar="BUNDLE")
    parser.add_argument("-j", "--jobs", default=0, help="default: one for each core", **size)
    parser.add_argument("--dry-run", action="store_true", help="only count the kernels")


def _config_layers(path: Path) -> list[_warm.Layer]:
    path = path / "config.json" if path.is_dir() else path
    try:
        config = json.loads(path.read_bytes())
        if not isinstance(config, dict) or not isinstance(config.get("text_config") or {}, dict):
            raise ValueError("expected a JSON object")
        return _warm.layers_of(config)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _layers(args: argparse.Namespace) -> set[_warm.Layer]:
    if args.prepared_mask and not args.mask:
        raise ValueError("--prepared-mask needs --mask")
    if args.config:
        bases = _config_layers(args.config)
    elif args.head_dim:
        heads = args.heads or 32
        bases = [_warm.Layer(heads, heads, args.head_dim[0], args.head_dim[0])]
    else:
        raise ValueError("expected --config or --head-dim")

    layers = set()
    for base, size, dtype in itertools.product(bases, args.head_dim or [0], args.dtype or [""]):
        given = {
            "heads": args.heads,
            "kv_heads": args.kv_heads,
            "head_dim": size,
            "v_dim": args.v_dim or size,
            "dtype": _DTYPES.get(dtype),
            "kv_dtype": _DTYPES.get(args.kv_dtype),
            "mask": _DTYPES.get(args.mask),
            **{name: getattr(args, name) for name in ("window", "softcap", "alibi", "sinks")},
            "prepared_mask": args.prepared_mask,
        }
        layers.add(replace(base, **{name: value for name, value in given.items() if value}))
    return layers


def _devices(names: list[str] | None) -> list[_core.DeviceModel]:
    if names:
        return [_core.device_model(name) for name in names]
    try:
        return [_core.device_model("cuda:0")]
    except RuntimeError:
        raise ValueError("this machine has no GPU, so name one: --device h100") from None


def run(args: argparse.Namespace) -> int:
    kernels = _core.KernelSet()
    for layer, device in itertools.product(_layers(args), _devices(args.device)):
        _warm.add_layer(kernels, layer, device, tuple(args.calls), args.page_size)
    if args.dry_run:
        print(f"{len(kernels)} kernels")
        return 0

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("compiling", total=len(kernels))

        def advance(done: int, _total: int) -> None:
            progress.update(task, completed=done)

        if args.output:
            kernels.write_bundle(str(args.output), args.jobs, advance)
        else:
            kernels.compile(args.jobs, advance)

    if args.output:
        print(f"{len(kernels)} kernels, {decimal(args.output.stat().st_size)}, in {args.output}")
    else:
        print(f"{len(kernels)} kernels in {_core.kernel_cache_status()['folder']}")
    return 0

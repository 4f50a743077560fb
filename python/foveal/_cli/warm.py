"""Compile GPU kernels ahead of time, into the disk cache or a bundle. Needs no GPU.

  foveal warm --config config.json --device h100 -o kernels.bundle
  foveal warm --heads 32 --kv-heads 8 --head-dim 64 128 --dtype bf16 f16

A server started with FOVEAL_BUNDLE=kernels.bundle needs no NVRTC.
"""

import argparse
import itertools
import sys
from dataclasses import replace
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import MofNCompleteColumn, Progress

from foveal import _core, _warm
from foveal._cli._arguments import SIZE, one_dtype_of
from foveal._cli._config import add_config_argument, from_config
from foveal._cli._devices import first_gpu
from foveal._cli._outputs import file_path, require_apart
from foveal._dtypes import FLOATS, QUANTISED

# The fields of a layer that are set by a flag of their name.
_SAME_AS_FLAGS = (
    *("heads", "kv_heads", "kv_dtype", "window", "softcap", "alibi", "sinks"),
    *("mask", "prepared_mask"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = parser.add_argument_group("the model; flags override its config")
    add_config_argument(model)
    model.add_argument("--head-dim", nargs="+", help="one size or several", **SIZE)
    model.add_argument("--v-dim", help="default: the head size", **SIZE)
    model.add_argument("--heads", help="default: 32", **SIZE)
    model.add_argument("--kv-heads", help="default: as many as --heads", **SIZE)
    model.add_argument("--dtype", nargs="+", **one_dtype_of(*FLOATS), help="default: bf16")
    model.add_argument("--kv-dtype", **one_dtype_of(*QUANTISED), help="for a quantised cache")
    model.add_argument("--window", help="the keys in a sliding window", **SIZE)
    model.add_argument("--mask", **one_dtype_of("bool", *FLOATS), help="if calls pass a mask")
    model.add_argument("--prepared-mask", action="store_true", help="if that mask is prepared")
    for feature in ("softcap", "alibi", "sinks"):
        model.add_argument(f"--{feature}", action="store_true", help=f"if calls pass {feature}")

    calls = parser.add_argument_group("the calls")
    calls.add_argument(
        "--calls",
        nargs="+",
        choices=_warm.CALL_FORMS,
        default=_warm.USUAL_CALL_FORMS,
        metavar="FORM",
        help="dense, cached (kv_lens), packed, paged, and rope (with appends and merges), which "
        "are the default; left-padded (kv_starts), beams, append (without RoPE), and linear "
        "(the config's matmuls)",
    )
    calls.add_argument("--page-size", default=16, help="default: 16", **SIZE)

    parser.add_argument(
        "--device", nargs="+", help="models such as h100 or gfx942, or cuda:N (default: this GPU)"
    )
    parser.add_argument(
        "-o", "--output", type=file_path, metavar="BUNDLE", help="default: the disk cache"
    )
    parser.add_argument("-j", "--jobs", default=0, help="default: one for each core", **SIZE)
    parser.add_argument("--dry-run", action="store_true", help="only count the kernels")


def _layers(args: argparse.Namespace) -> set[_warm.Layer]:
    if args.prepared_mask and not args.mask:
        raise ValueError("--prepared-mask needs --mask")
    if args.config:
        bases = from_config(args.config, _warm.layers_to_warm)
    elif args.head_dim:
        heads = args.heads or 32
        bases = [_warm.Layer(heads, heads, args.head_dim[0], args.head_dim[0])]
    else:
        raise ValueError("expected --config or --head-dim")

    layers = set()
    for base, size, dtype in itertools.product(bases, args.head_dim or [0], args.dtype or [""]):
        given = {
            "head_dim": size,
            "v_dim": args.v_dim or size,
            "dtype": dtype,
            **{name: getattr(args, name) for name in _SAME_AS_FLAGS},
        }
        layers.add(replace(base, **{name: value for name, value in given.items() if value}))
    return layers


def _devices(names: list[str] | None) -> list[_core.DeviceModel]:
    if names:
        return [_core.device_model(name) for name in names]
    if gpu := first_gpu():
        return [_core.device_model(gpu)]
    raise ValueError("this machine has no GPU, so name one: --device h100")


def run(args: argparse.Namespace) -> int:
    require_apart("--output", args.output, "--config", args.config)
    kernels = _core.KernelSet()
    entries: list[Any] = list(_layers(args))
    if "linear" in args.calls:
        if not args.config or args.dtype:
            raise ValueError("--calls linear needs --config, and takes its dtype from there")
        entries += from_config(args.config, _warm.linear_calls_of)
    for entry, device in itertools.product(entries, _devices(args.device)):
        _warm.add(kernels, entry, device, args.calls, args.page_size)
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

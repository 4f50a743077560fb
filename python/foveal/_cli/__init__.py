"""The `foveal` command.

Each module here without a leading underscore is a subcommand. Its docstring is its help, and it
defines `add_arguments(parser)` and `run(args)`, which returns the exit status. All are imported
at start-up, so they import frameworks inside `run`.
"""

import argparse
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

import foveal

_USAGE_ERROR = 2
_INTERRUPTED = 130
_EXTRAS = {"torch": "torch", "matplotlib": "bench"}
_EXTRAS |= dict.fromkeys(("onnx", "onnx_ir", "onnxruntime"), "onnx")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The program's, and each subcommand's."""
    parser = argparse.ArgumentParser(
        prog="foveal", description="Fused attention and matrix products."
    )
    parser.add_argument("--version", action="version", version=f"foveal {foveal.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            found.name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser, commands.choices


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
        return f"needs {error.name}: pip install 'foveal[{_EXTRAS[error.name]}]'"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _is_the_callers_mistake(error: Exception) -> bool:
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return error.filename is not None
    return isinstance(error, ValueError | TypeError)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parsers()[0].parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        return int(args.run(args) or 0)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python must not try to flush to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError) as error:
        print(f"foveal {args.command}: {_explain(error)}", file=sys.stderr)
        return _USAGE_ERROR if _is_the_callers_mistake(error) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED

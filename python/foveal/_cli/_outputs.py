"""The files that subcommands write. Each is checked before the work, so that none of it is lost."""

import argparse
import contextlib
import importlib.util
import os
import secrets
import shutil
from pathlib import Path


def _is_stream(path: Path) -> bool:
    """A pipe or a device can be written to, but must not be replaced."""
    return path.exists() and not path.is_file()


def output_path(text: str) -> Path:
    """A file, a pipe or a device."""
    path = Path(text)
    if path.is_dir() or text.endswith(os.sep):
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; expected a file's name")
    if path.exists() and not os.access(path, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text} cannot be written")
    if not _is_stream(path):
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise argparse.ArgumentTypeError(f"the folder {folder} does not exist")
        if not os.access(folder, os.W_OK):
            raise argparse.ArgumentTypeError(f"the folder {folder} cannot be written")
    return path


def file_path(text: str) -> Path:
    """For what is always written under another name first, and then renamed."""
    path = output_path(text)
    if _is_stream(path):
        raise argparse.ArgumentTypeError(f"{text} is a pipe or a device; expected a file's name")
    return path


def picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg"):
        raise argparse.ArgumentTypeError(f"expected a name that ends in .png or .svg, not {text!r}")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("needs matplotlib: pip install 'foveal[bench]'")
    return output_path(text)


def require_apart(flag: str, output: Path | None, other_name: str, other: Path | None) -> None:
    if output is None or other is None or _is_stream(output):
        return
    linked = output.exists() and other.exists() and output.samefile(other)
    if linked or os.path.realpath(output) == os.path.realpath(other):
        raise ValueError(f"{flag} would overwrite {other_name}, {other}")


def write_whole(path: Path, data: bytes) -> None:
    """An earlier file stays as it was if this fails."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".foveal-{secrets.token_hex(4)}.tmp")
    try:
        if _is_stream(path):
            path.write_bytes(data)
            return
        draft.write_bytes(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()

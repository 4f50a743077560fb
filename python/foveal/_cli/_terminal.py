"""Where the subcommands print: results to standard output, and all else to standard error."""

import sys

from rich.console import Console

_UNWRAPPED_WIDTH = 240


def console() -> Console:
    """Output to a file or a pipe is not wrapped."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)


def warn(text: str) -> None:
    print(f"foveal: {text}", file=sys.stderr)

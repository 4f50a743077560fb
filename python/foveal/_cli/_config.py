"""The flag --config, which names a model's config.json."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

_Found = TypeVar("_Found")


def _config_path(text: str) -> Path:
    return Path(text, "config.json") if Path(text).is_dir() else Path(text)


def add_config_argument(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--config", type=_config_path, help="a transformers config.json, or its folder"
    )


def from_config(path: Path, read: Callable[[Any], _Found]) -> _Found:
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    try:
        return read(config)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None

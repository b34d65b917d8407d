"""Take the user's folders out of what an export says, because figures get shared."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from napari_brickpool.model.results import Record

_PATH_KEYS, _TEXT_KEYS = ("source", "file", "cells"), ("layer", "section")
_PATH_START = re.compile(r"""(?<![^\s'"(=])(/|[A-Za-z]:[\\/]+|\\\\)""")
_FOLDER = re.compile(r"[^\\/]+[\\/]+")


def shareable(record: Record) -> Record:
    """Copy a record, with each local path shortened to its name. Addresses stay whole."""
    copy = dict(record)
    for key, value in record.items():
        if isinstance(value, dict):
            copy[key] = shareable(value)
        elif key in _PATH_KEYS:
            copy[key] = short_names([value])[0]
        elif key in _TEXT_KEYS:
            copy[key] = without_folders(value)
    if runs := record.get("compared"):  # two runs often differ only in their folders
        names = short_names([run["source"] for run in runs.values()])
        for run, name in zip(copy["compared"].values(), names, strict=True):
            run["source"] = name
    return copy


def short_names(names: Collection[str]) -> list[str]:
    """Shorten each absolute path to its name, with as many folders as keep the names apart."""
    paths = {name: Path(os.path.normpath(name)) for name in names if Path(name).is_absolute()}
    tails: dict[str, str] = {}
    for depth in range(1, max((len(path.parts) for path in paths.values()), default=0) + 1):
        tails = {name: _tail(path, depth) for name, path in paths.items()}
        if len(set(tails.values())) == len(set(paths.values())):
            break
    return [tails.get(name, name) for name in names]


def _tail(path: Path, depth: int) -> str:
    """A level of a store keeps the store's name, since its own is only a number."""
    parts = path.parts[1:]
    if path.name.isdigit() and path.parent.suffix == ".zarr":
        depth += 1
    return "/".join(parts[-depth:])


def without_folders(text: str) -> str:
    """Shorten each absolute path in a message to its last name."""
    position = 0
    while start := _PATH_START.search(text, position):
        end = start.end()
        # Only the file system can tell a folder with a space in its name from further words.
        while (folder := _FOLDER.match(text, end)) and (
            " " not in folder[0] or os.path.lexists(text[start.start() : folder.end()])
        ):
            end = folder.end()
        if end == start.end():
            position = end
        else:
            text, position = text[: start.start()] + text[end:], start.start() + 1
    return text

"""Paths as users give them, and reads that end in a clear error."""

import json
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any, TypeVar
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.sizes import MIB, format_size

PathLike = str | os.PathLike[str]

Model = TypeVar("Model", bound=BaseModel)

MAX_JSON_BYTES = 16 * MIB
MAX_ENTRIES = 10_000
"""How much of one folder's listing is searched."""
FETCH_AGAIN = "Copy or download it again, or make it anew."


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0)]
Sides = tuple[Count, Count, Count]
Finite = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]


def user_path(path: PathLike) -> Path:
    """An absolute path from typed or pasted text, which may carry quotes, spaces or `~`."""
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise BrickpoolError(f"Expected a path, and got a {type(path).__name__}.") from None
    if not os.path.lexists(text):
        text = text.strip()
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            text = text[1:-1]
        if text.startswith("file://"):
            text = url2pathname(urlparse(text).path)
    if not text or "\0" in text:
        raise BrickpoolError(f"{text!r} is not a path. Give a file or a folder.")
    if "://" in text:
        raise BrickpoolError(f"{text} is a remote address. Download it and open the copy.")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's own can raise)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's errors about `path` into ours."""
    try:
        yield
    except FileNotFoundError:
        raise BrickpoolError(f"{path} is missing. {FETCH_AGAIN}") from None
    except OSError as error:
        raise BrickpoolError(
            f"Cannot read {path}: {error.strerror or error}. Check the drive and the permissions."
        ) from None


def folder_names(folder: Path) -> list[str]:
    with reading(folder), os.scandir(folder) as entries:
        return sorted(entry.name for entry in islice(entries, MAX_ENTRIES))


def file_status(path: Path) -> os.stat_result:
    """The status of an ordinary file. Opening anything else, such as a pipe, could hang."""
    with reading(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BrickpoolError(f"{path} is not an ordinary file. {FETCH_AGAIN}")
    return status


def read_at(file: FileIO, offset: int, out: memoryview) -> int:
    """Safe from several threads. Not mmap: a file rewritten in place would kill the reader."""
    if hasattr(os, "preadv"):
        return os.preadv(file.fileno(), [out], offset)
    with Path(str(file.name)).open("rb", buffering=0) as own:  # Windows has no positional read
        own.seek(offset)
        return own.readinto(out)


def read_json_object(path: Path) -> dict[str, Any]:
    """A JSON object in UTF-8, -16 or -32, with or without a byte-order mark."""
    size = file_status(path).st_size
    if size > MAX_JSON_BYTES:
        raise BrickpoolError(
            f"{path} is {format_size(size)}, and the limit is {format_size(MAX_JSON_BYTES)}. "
            f"It cannot be the right file. {FETCH_AGAIN}"
        )
    with reading(path):
        raw = path.read_bytes()
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")  # Notepad's "ANSI"
    text = text.strip("\ufeff\x1a \t\r\n")
    if not text:
        raise BrickpoolError(f"{path} is empty. {FETCH_AGAIN}")
    if text.startswith("<"):
        raise BrickpoolError(
            f"{path} is an HTML or XML page, not JSON: a server's error or login page was saved "
            "in its place. Download the raw file again."
        )

    def without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for key, value in pairs:
            if key in merged and merged[key] != value:
                raise BrickpoolError(f"{path} gives {key!r} twice, with two values. Remove one.")
            merged[key] = value
        return merged

    try:
        content = json.loads(text, object_pairs_hook=without_conflicts)
    except (ValueError, RecursionError) as error:
        raise BrickpoolError(
            f"{path} is not valid JSON: {error}. Correct it, or copy it again."
        ) from None
    if not isinstance(content, dict):
        raise BrickpoolError(f"{path} does not hold a JSON object. {FETCH_AGAIN}")
    return content


def validated(model: type[Model], content: object, subject: object, remedy: str) -> Model:
    """`content` as a `model`, or an error that names the first key at fault."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
    keys: list[str] = []
    value = content
    for key in first["loc"]:
        if isinstance(value, dict) and key not in value:
            raise BrickpoolError(f"{subject} lacks the key {'.'.join([*keys, str(key)])}. {remedy}")
        if isinstance(value, dict):
            keys, value = [*keys, str(key)], value[key]
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            keys, value = [*keys, str(key)], value[int(key)]
        else:
            break
    cause = f"has a bad {'.'.join(keys) or 'content'} {value!r:.80} ({first['msg']})"
    raise BrickpoolError(f"{subject} {cause}. {remedy}")


def read_integer_array(path: Path, max_elements: int) -> NDArray[np.integer]:
    """A `.npy` file of integers. The header is checked first, and nothing is ever unpickled."""
    size = file_status(path).st_size
    npy = np.lib.format
    with reading(path), path.open("rb") as file:
        try:
            is_first_version = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = header(file)
        except (ValueError, SyntaxError, TypeError, TokenError):
            raise BrickpoolError(f"{path} is not a NumPy array file. {FETCH_AGAIN}") from None
        if dtype.kind not in "iu":
            raise BrickpoolError(f"{path} holds {dtype} values, not integers. {FETCH_AGAIN}")
        if any(not 0 <= side <= max_elements for side in (*shape, math.prod(shape))):
            raise BrickpoolError(
                f"{path} has the shape {shape}, which the sidecar's brick grid cannot have. "
                f"{FETCH_AGAIN}"
            )
        expected = file.tell() + math.prod(shape) * dtype.itemsize
        if size < expected:
            raise BrickpoolError(
                f"{path} is truncated: {size:,} bytes of {expected:,}. {FETCH_AGAIN}"
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

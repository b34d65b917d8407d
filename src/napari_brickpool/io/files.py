"""Read small local or remote files, and turn each failure into a clear error."""

import json
import math
import os
from io import BytesIO, FileIO
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any, TypeVar

import chardet
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB, format_size
from napari_brickpool.io.paths import FETCH_AGAIN, Place, file_stamp, reading
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.remote.ranges import RemoteFile
from napari_brickpool.io.remote.web import Stamp

Model = TypeVar("Model", bound=BaseModel)

MAX_JSON_BYTES = 16 * MIB

_LONGEST_NPY_HEADER = 2**16
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252"


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0)]
Sides = tuple[Count, Count, Count]
Finite = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]


def read_at(file: FileIO, offset: int, out: memoryview) -> int:
    """Read at `offset`, from any thread. mmap would crash if the file were rewritten in place."""
    if hasattr(os, "preadv"):
        return os.preadv(file.fileno(), [out], offset)
    with Path(str(file.name)).open("rb", buffering=0) as own:  # Windows has no positional read
        own.seek(offset)
        return own.readinto(out)


def read_start(path: Place, stamp: Stamp, most_bytes: int) -> bytes:
    size = min(stamp.size, most_bytes)
    if isinstance(path, Address):
        return RemoteFile(path, stamp, path.parent).read(range(size))
    with reading(path), path.open("rb") as file:
        return file.read(size)


def read_small_file(path: Place, most_bytes: int = MAX_JSON_BYTES) -> bytes:
    with reading(path):
        if isinstance(path, Address):
            return path.read_small(most_bytes)
        if (size := file_stamp(path).size) > most_bytes:
            raise BrickpoolError(
                f"{path} is {format_size(size)}, and the limit is {format_size(most_bytes)}. "
                f"It cannot be the right file. {FETCH_AGAIN}"
            )
        return path.read_bytes()


def read_text(path: Place, most_bytes: int = MAX_JSON_BYTES) -> str:
    """Read UTF-8, -16 or -32, with or without a byte-order mark, or Windows-1252."""
    raw = read_small_file(path, most_bytes)
    plain = raw.replace(b"\x1a", b" ")  # Windows's end-of-file mark would count as binary data
    found = chardet.detect(plain, max_bytes=most_bytes, include_encodings=_ENCODINGS.split())
    try:
        return raw.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise BrickpoolError(
            f"{path} is not a text file. Save it as UTF-8, or copy it again."
        ) from None


def read_json_object(path: Place) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise BrickpoolError(f"{path} does not hold a JSON object. {FETCH_AGAIN}")
    return content


def read_json(path: Place, most_bytes: int = MAX_JSON_BYTES) -> Any:
    return parse_json(read_text(path, most_bytes), path)


def parse_json(text: str, path: Place) -> Any:
    """Parse the text that was read from `path`, or raise an error that names that file."""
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
        return json.loads(text, object_pairs_hook=without_conflicts)
    except (ValueError, RecursionError) as error:
        raise BrickpoolError(
            f"{path} is not valid JSON: {error}. Correct it, or copy it again."
        ) from None


def validated(model: type[Model], content: object, subject: object, remedy: str) -> Model:
    """Parse `content` as a `model`, or raise an error that names the first bad key."""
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


def read_integer_array(path: Place, max_elements: int) -> NDArray[np.integer]:
    """Read a `.npy` file of integers. The header is checked first, and nothing is unpickled."""
    npy = np.lib.format
    content = read_start(path, file_stamp(path), 8 * max_elements + _LONGEST_NPY_HEADER)
    with BytesIO(content) as file:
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
        if (size := len(content)) < expected:
            raise BrickpoolError(
                f"{path} is truncated: {size:,} bytes of {expected:,}. {FETCH_AGAIN}"
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

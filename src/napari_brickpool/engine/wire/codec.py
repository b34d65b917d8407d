"""Turn plain data into bytes, and back. Nothing but our own models can come out of the bytes.

A message is the length of its header, that header as JSON, and the buffers of its arrays. In the
JSON, each value that JSON itself lacks is a list whose first item names its type.
"""

import dataclasses
import json
import math
import pkgutil
import struct
from collections.abc import Callable, Container, MutableMapping
from enum import Enum
from functools import cache
from importlib import import_module
from types import GenericAlias
from typing import Any, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter, ValidationError

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB, format_size
from napari_brickpool.engine.wire.compression import compressed, expanded
from napari_brickpool.engine.wire.messages import UnknownArray
from napari_brickpool.model import queries

Array = NDArray[Any]

_MOST_HEADER_BYTES, _MOST_AXES = 16 * MIB, 8
_LENGTH, _ALIGNMENT = struct.Struct("<I"), 16
_MODULES = (
    *("core.region", "core.sizes", "engine.wire.messages", "model.arrays", "model.casting"),
    *("model.kinds", "model.patch_report", "model.positions", "model.results", "model.sections"),
    *("model.solving", "model.statistics", "model.units", "model.voxel_format", "model.world"),
    "model.queries",
    *(f"model.queries.{each.name}" for each in pkgutil.iter_modules(queries.__path__)),
)


class Malformed(BrickpoolError):
    """The bytes are no message."""


def encode(
    value: object,
    most_bytes: int,
    *,
    compresses: bool = False,
    name_of: Callable[[Array], str | None] = lambda array: None,
    known: Container[str] = (),
) -> bytes:
    """Make a message. An array whose name the receiver has `known` travels as that name alone."""
    buffers: list[Any] = []
    room = most_bytes

    def of_array(array: Array) -> list[Any]:
        nonlocal room
        if array.dtype.kind in "OU":
            if not all(isinstance(each, str) for each in array.flat):
                raise TypeError("An array of objects may hold only text.")
            return ["texts", array.dtype.kind == "O", array.shape, list(map(str, array.flat))]
        if (name := name_of(array)) in known:
            return ["known", name]
        if (room := room - array.nbytes) < 0:
            raise too_large(most_bytes)
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        method, data = compressed(raw, array.itemsize) if compresses else (0, raw)
        buffers.extend((data, bytes(-len(data) % _ALIGNMENT)))
        return ["array", array.dtype.str, array.shape, method, len(data), name]

    def plain(value: Any) -> Any:
        kind: Any = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return plain(value.item())
        if isinstance(value, np.ndarray):
            return of_array(value)
        if kind is bytes:
            return ["bytes", of_array(np.frombuffer(value, np.uint8))]
        if kind in (list, tuple, dict):
            parts = (part for pair in value.items() for part in pair) if kind is dict else value
            return [kind.__name__, *map(plain, parts)]
        if _models().get(tag := kind.__name__) is not kind:
            raise TypeError(f"A {tag} is no plain data.")
        if isinstance(value, Enum):
            return [tag, value.name]
        return [tag, *(plain(getattr(value, name)) for name in _fields(kind)[0])]

    header = json.dumps(plain(value), separators=(",", ":")).encode()
    header += b" " * (-(len(header) + _LENGTH.size) % _ALIGNMENT)
    if len(header) > _MOST_HEADER_BYTES:
        raise too_large(_MOST_HEADER_BYTES)
    if len(message := b"".join((_LENGTH.pack(len(header)), header, *buffers))) > most_bytes:
        raise too_large(most_bytes)
    return message


def too_large(most_bytes: int) -> BrickpoolError:
    return BrickpoolError(
        f"That is more than the {format_size(most_bytes)} that may pass to or from a server at "
        "once. Take a smaller region, or fewer surfaces."
    )


def decode(data: Array, most_bytes: int, named: MutableMapping[str, Array]) -> Any:
    """Read a message from its bytes, with which its arrays may share memory.

    Arrays that come with a name are put into `named`, and those that come as one are taken from it.
    """
    try:
        (length,) = _LENGTH.unpack_from(data.data)
        if length > _MOST_HEADER_BYTES:
            raise too_large(_MOST_HEADER_BYTES)
        header, rest = np.split(data, [_LENGTH.size, _LENGTH.size + length])[1:]
        return _Reader(rest, most_bytes, named).value(json.loads(header.tobytes()))
    except BrickpoolError:
        raise
    except Exception as error:  # json, NumPy, zstd and the models' own checks raise many types
        raise Malformed(f"A message cannot be read: {error!s:.300}") from None


class _Reader:
    def __init__(self, buffers: Array, most_bytes: int, named: MutableMapping[str, Array]) -> None:
        self._buffers, self._named = buffers, named
        self._most_bytes = self._room = most_bytes

    def value(self, given: Any) -> Any:
        match given:
            case None | bool() | int() | float() | str():
                return given
            case ["list", *parts]:
                return list(map(self.value, parts))
            case ["tuple", *parts]:
                return tuple(map(self.value, parts))
            case ["dict", *parts]:
                values = list(map(self.value, parts))
                return dict(zip(values[::2], values[1::2], strict=True))
            case ["bytes", ["array", *about]]:
                return self._array(*about).tobytes()
            case ["array", *about]:
                return self._array(*about)
            case ["known", str(name)]:
                if name not in self._named:
                    raise UnknownArray("An array was named, but never sent.")
                self._named[name] = array = self._named[name]
                return array
            case ["texts", is_object, shape, list(texts)] if all(type(t) is str for t in texts):
                # NumPy's own text pads each item to the longest.
                self._take(0 if is_object else 4 * len(texts) * max(map(len, texts), default=0))
                return np.array(texts, object if is_object else str).reshape(shape)
            case [str(name), *parts] if name in _models():
                return self._model(_models()[name], list(map(self.value, parts)))
        raise ValueError(f"{given!r:.60} is of no known type")

    def _model(self, kind: Any, parts: list[Any]) -> Any:
        if issubclass(kind, Enum):
            return kind[parts[0]]
        names, checker = _fields(kind)
        try:
            checker.validate_python(tuple(parts), strict=True)
        except ValidationError as error:
            first = error.errors()[0]
            name = "".join(names[int(index)] for index in first["loc"][:1])
            raise ValueError(f"{kind.__name__}.{name}: {first['msg']}") from None
        return kind(**dict(zip(names, parts, strict=True)))

    def _array(
        self, code: str, shape: list[int], method: int, size: int, name: str | None
    ) -> Array:
        dtype = np.dtype(code)
        are_counts = all(type(n) is int and 0 <= n < 2**40 for n in (*shape, size))
        if dtype.kind not in "biuf" or len(shape) > _MOST_AXES or not are_counts:
            raise ValueError("an array has a bad type or shape")
        self._take(nbytes := math.prod(shape) * dtype.itemsize)
        data, self._buffers = self._buffers[:size], self._buffers[size + -size % _ALIGNMENT :]
        array = (expanded(data, method, nbytes) if method else data).view(dtype).reshape(shape)
        if name is not None:
            self._named[str(name)] = array
        return array

    def _take(self, nbytes: int) -> None:
        """Count what a message holds once it is expanded, before that memory is taken."""
        self._room -= nbytes
        if self._room < 0:
            raise too_large(self._most_bytes)


@cache
def _models() -> dict[str, type]:
    """List the types that may travel, by their names."""
    modules = [import_module(f"napari_brickpool.{name}") for name in _MODULES]
    return {
        name: kind
        for module in modules
        for name, kind in vars(module).items()
        if isinstance(kind, type) and kind.__module__ == module.__name__
        if dataclasses.is_dataclass(kind) or issubclass(kind, Enum | tuple)
    }


@cache
def _fields(kind: Any) -> tuple[list[str], TypeAdapter[Any]]:
    """Give the names of a model's fields, and what checks a tuple of their values."""
    hints = get_type_hints(kind)
    row: Any = GenericAlias(tuple, tuple(hints.values()))
    return list(hints), TypeAdapter(row, config=ConfigDict(arbitrary_types_allowed=True))

"""Check that a Zarr array's codecs are safe, and decode single chunks."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import tensorstore as ts
import zarr
from numpy.typing import NDArray
from zarr.buffer import cpu
from zarr.storage import MemoryStore, StorePath

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place

Metadata = dict[str, Any]
"""An array's header, as zarr-python writes it."""
Decode = Callable[[bytes], NDArray[Any]]

SHARDING = "sharding_indexed"
DELTA3D = ("vc-delta3d", "vcz1")
SELF_DESCRIBING = ("blosc", "zlib", "gzip", "bz2", "zstd")
"""Codecs whose chunks state their own settings, so that the header's are not needed."""

# Allow only known codecs, because numcodecs has one that unpickles a store's bytes.
_SAFE = (
    *("lz4", "lzma", "delta", "shuffle", "astype", "bitround", "quantize", "fixedscaleoffset"),
    *("packbits", "crc32", "crc32c", "adler32", "fletcher32", "bytes", "transpose", SHARDING),
    *SELF_DESCRIBING,
    *DELTA3D,
)
_BLOSC_SIZE = slice(12, 16)
"""Where a Blosc chunk states its own length."""


class UnknownCodec(BrickpoolError):
    """A codec that is not known to be safe."""


def check_codec(name: object, array: Place) -> None:
    if str(name).removeprefix("numcodecs.") not in _SAFE:
        raise UnknownCodec(
            f"{array} uses the codec {name!r:.80}, which cannot be read. Convert it to Blosc first."
        )


def zarr_array(metadata: Metadata, files: dict[str, Any] | None = None) -> Any:
    """Open a header as an in-memory zarr-python array. An invalid header raises."""
    return zarr.Array.from_dict(StorePath(MemoryStore(files)), metadata)


def open_tensorstore(metadata: Metadata, files: dict[str, str], **spec: Any) -> Any:
    """Open an array with tensorstore, or return None if tensorstore lacks one of its codecs."""
    driver = "zarr" if metadata["zarr_format"] == 2 else "zarr3"
    spec |= {"driver": driver, "kvstore": files, "metadata": metadata}
    try:
        return ts.open(spec, open=True, assume_metadata=True, read=True).result()
    except ValueError:
        return None


def chunk_decoder(metadata: Metadata) -> Decode:
    """Make a thread-safe function that decodes the bytes of an array of one chunk."""
    key = zarr_array(metadata).metadata.encode_chunk_key((0,) * len(metadata["shape"]))
    last = metadata["codecs"][-1] if "codecs" in metadata else metadata["compressor"] or {}
    is_blosc = last.get("name", last.get("id", "")).endswith("blosc")
    idle: list[Decode] = []

    def decode(data: bytes) -> NDArray[Any]:
        try:
            own = idle.pop()
        except IndexError:
            own = _through_memory(metadata, key)
        values = own(_blosc_frame(data) if is_blosc else data)
        idle.append(own)
        return values

    return decode


def delta3d_decoder(name: str, metadata: Metadata, array: Place) -> Callable[[bytes], bytes]:
    """Decompress the scrolls' own codec, which neither tensorstore nor zarr-python knows."""
    try:
        delta3d = import_module("vc_delta3d")
    except ImportError:
        raise BrickpoolError(
            f"{array} uses the codec {name}. Install the package vc-delta3d, which needs "
            "Python 3.12 or newer: pip install vc-delta3d"
        ) from None
    nbytes = math.prod(metadata["chunks"]) * np.dtype(metadata["dtype"]).itemsize
    if name == "vcz1":
        return lambda data: bytes(delta3d.decompress_with_magic(data, nbytes, b"VCZ1"))
    return lambda data: bytes(delta3d.Delta3D().decode(data))  # its frames describe themselves


def _through_memory(metadata: Metadata, key: str) -> Decode:
    """Make a decoder on an in-memory store: tensorstore for speed, or else zarr-python."""
    store = open_tensorstore(metadata, {"driver": "memory"})
    files: dict[str, Any] = {}
    array = zarr_array(metadata, files) if store is None else None

    def decode(data: bytes) -> NDArray[Any]:
        if array is not None:
            files[key] = cpu.Buffer.from_bytes(data)
            return np.asarray(array[...])
        store.kvstore[key] = data
        return np.asarray(store.read().result())

    return decode


def _blosc_frame(data: bytes) -> bytes:
    """Trim spare bytes after a Blosc frame. A short frame raises: numcodecs would read past it."""
    size = int.from_bytes(data[_BLOSC_SIZE], "little")
    if not _BLOSC_SIZE.stop <= size <= len(data):
        raise ValueError("it is cut short, or not compressed with Blosc")
    return data[:size]

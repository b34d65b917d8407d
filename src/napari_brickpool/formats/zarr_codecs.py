"""Zarr 2 codecs that tensorstore lacks, through numcodecs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.places import Place

_BUILT_IN = ("blosc", "zlib", "gzip", "bz2", "zstd")
_DELTA3D = ("vc-delta3d", "vcz1")
# Only these: numcodecs would also unpickle whatever a store asks it to.
_ALLOWED = (
    *("lz4", "lzma", "delta", "shuffle", "astype", "bitround", "quantize", "fixedscaleoffset"),
    *("packbits", "crc32", "crc32c", "adler32", "fletcher32", *_BUILT_IN, *_DELTA3D),
)


class UnknownCodec(BrickpoolError):
    @classmethod
    def of(cls, array: Place, name: object) -> "UnknownCodec":
        return cls(
            f"{array} uses the codec {name!r:.80}, which cannot be read. Convert it to Blosc first."
        )


def chunk_decoder(metadata: dict[str, Any], array: Place) -> Callable[[bytes], NDArray[Any]] | None:
    """From a file's bytes to its chunk. None where tensorstore can do it."""
    compressor, filters = metadata.get("compressor"), metadata.get("filters") or []
    if not filters and (not compressor or compressor.get("id") in _BUILT_IN):
        return None
    dtype, shape = np.dtype(metadata["dtype"]), metadata["chunks"]
    nbytes = int(np.prod(shape)) * dtype.itemsize
    steps = [_step(each, nbytes, array) for each in (compressor, *reversed(filters)) if each]

    def decode(data: Any) -> NDArray[Any]:
        for step in steps:
            data = step(data)
        return np.frombuffer(data, dtype).reshape(shape, order=metadata.get("order", "C"))

    return decode


def _step(config: dict[str, Any], nbytes: int, array: Place) -> Callable[[Any], Any]:
    if (name := config.get("id")) not in _ALLOWED:
        raise UnknownCodec.of(array, name)
    if name in _DELTA3D:
        try:
            delta3d = import_module("vc_delta3d")
        except ImportError:
            raise BrickpoolError(
                f"{array} uses the codec {name}. Install the package vc-delta3d, which needs "
                "Python 3.12 or newer: pip install vc-delta3d"
            ) from None
        if name == "vcz1":
            return lambda data: delta3d.decompress_with_magic(data, nbytes, b"VCZ1")
        return lambda data: delta3d.Delta3D().decode(data)  # its frames describe themselves
    decode: Callable[[Any], Any] = import_module("numcodecs").get_codec(config).decode
    return decode

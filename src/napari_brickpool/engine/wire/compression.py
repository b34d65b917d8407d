"""Compress the bytes of an array without loss, and quickly enough for a drag."""

import numpy as np
from numcodecs import zstd
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_LEAST_BYTES, _SAMPLES, _SAMPLE_BYTES = 1024, 16, 4096
_END = b"end"
"""It follows the bytes, since the decoder does not say how many it has written."""


def compressed(raw: Bytes, itemsize: int) -> tuple[int, bytes | Bytes]:
    """Give a method and the bytes. The method is the width of the items that were split, or 0.

    Putting the first bytes of all items together, then the second, and so on, suits values that
    vary smoothly. Values that repeat may be better left whole, so a sample decides.
    """
    if len(raw) < _LEAST_BYTES:
        return 0, raw
    width = 4 if itemsize == 1 and len(raw) % 4 == 0 else itemsize  # bytes are mostly RGBA
    blocks = raw[: len(raw) - len(raw) % _SAMPLE_BYTES].reshape(-1, _SAMPLE_BYTES)
    sample = blocks[:: max(len(blocks) // _SAMPLES, 1)].ravel()
    width = min((1, width), key=lambda each: len(_packed(sample, each)))
    return width, _packed(raw, width)


def expanded(data: Bytes, width: int, nbytes: int) -> Bytes:
    """Undo `compressed`. It never makes more than `nbytes`, whatever the data claims."""
    split = np.zeros(nbytes + len(_END), np.uint8)
    if width not in (1, 2, 4, 8) or zstd.decompress(data, split)[nbytes:].tobytes() != _END:
        raise ValueError("an array's bytes do not suit its shape")
    split = split[:nbytes]
    return np.stack(list(split.reshape(width, -1)), 1).ravel() if width > 1 else split


def _packed(raw: Bytes, width: int) -> bytes:
    return bytes(zstd.compress(raw.reshape(-1, width).T.tobytes() + _END, 1))

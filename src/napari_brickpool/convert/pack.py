"""`pack`: dense arrays to a sidecar."""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.files import PathLike, user_path
from napari_brickpool.formats.sidecar_meta import check_limits, grid_shape
from napari_brickpool.formats.sidecar_writer import Batch, write_sidecar
from napari_brickpool.progress import Pace, Progress, silent
from napari_brickpool.region import Shape, format_shape, triple
from napari_brickpool.sizes import MIB

DEFAULT_BRICK = (32, 32, 32)
_BATCH_BYTES = 64 * MIB


def pack(
    sources: Sequence[Any],
    out: PathLike,
    *,
    brick: int | Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write a version 2 sidecar and return its path. It appears whole or not at all.

    Args:
        sources: One z, y, x uint8 array for each channel: NumPy, a memory map or torch.
        out: A folder that does not exist yet, or is empty.
        brick: The brick's side, or its z, y, x shape. None is 32.
        names: One for each channel. "nx" and "ny", "grad_mag" or "surf_sdt" mark the field's kind.
        progress: Called with grid cells scanned, cells in all and a line of detail.
    """
    is_listing = np.iterable(sources) and not isinstance(sources, str)
    is_one_array = getattr(sources, "ndim", 4) != 4
    arrays = [sources] if is_one_array or not is_listing else list(sources)
    if not arrays:
        raise BrickpoolError("There is nothing to pack. Give a list with one array per channel.")
    shape, brick_shape = _common_shape(arrays), _brick_shape(brick)
    check_limits(shape, brick_shape, len(arrays), "The array to pack")
    if names is None:
        names = [f"channel_{index}" for index in range(len(arrays))]
    if isinstance(names, str) or len(names) != len(arrays):
        raise BrickpoolError(f"names={names!r} does not suit. Give a list of {len(arrays)}.")
    folder = user_path(out)
    if folder.exists() and not (folder.is_dir() and next(folder.iterdir(), None) is None):
        raise BrickpoolError(f"{folder} already exists. Choose another name, or remove it first.")
    batches = _stored_bricks(arrays, shape, brick_shape, progress or silent)
    write_sidecar(folder, shape, brick_shape, [str(name) for name in names], batches)
    return folder


def _common_shape(arrays: Sequence[Any]) -> Shape:
    for index, array in enumerate(arrays):
        if not (hasattr(array, "shape") and hasattr(array, "dtype")):
            problem = f"is a {type(array).__name__}. Give a NumPy or torch array"
        elif str(array.dtype).removeprefix("torch.") != "uint8":
            problem = f"is {array.dtype}. Convert it to uint8, keeping 0 for no data"
        elif len(array.shape) != 3 or 0 in array.shape:
            problem = f"has the shape {tuple(array.shape)}. Give z, y and x, none of them empty"
        elif tuple(array.shape) != tuple(arrays[0].shape):
            problem = (
                f"is {format_shape(array.shape)}, and channel 0 is "
                f"{format_shape(arrays[0].shape)}. Give arrays of one shape"
            )
        else:
            continue
        raise BrickpoolError(f"Channel {index} {problem}.")
    return triple(arrays[0].shape)


def _brick_shape(brick: Any) -> Shape:
    if brick is None:
        return DEFAULT_BRICK
    sides = list(brick) if np.iterable(brick) else [brick] * 3
    if len(sides) != 3 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise BrickpoolError(f"{brick!r} is no brick shape. Give one or three positive integers.")
    return triple(sides)


def _stored_bricks(
    arrays: Sequence[Any], shape: Shape, brick: Shape, progress: Progress
) -> Iterator[Batch]:
    """The bricks that hold data, in grid order, a few rows of the grid at a time."""
    (layers, rows, columns), (bz, by, bx) = grid_shape(shape, brick), brick
    brick_bytes = len(arrays) * math.prod(brick)
    rows_at_once = max(_BATCH_BYTES // (columns * brick_bytes), 1)
    cells = layers * rows * columns
    pace = Pace(cells * brick_bytes)
    for layer in range(layers):
        for first in range(0, rows, rows_at_once):
            count = min(rows_at_once, rows - first)
            padded = np.zeros((len(arrays), bz, count * by, columns * bx), np.uint8)
            for channel, array in enumerate(arrays):
                block = array[layer * bz : (layer + 1) * bz, first * by : (first + count) * by]
                block = np.asarray(block.cpu() if hasattr(block, "cpu") else block)
                padded[channel, : block.shape[0], : block.shape[1], : block.shape[2]] = block
            bricks = padded.reshape(-1, bz, count, by, columns, bx).transpose(0, 2, 4, 1, 3, 5)
            bricks = bricks.reshape(len(arrays), count * columns, -1)
            stored = np.flatnonzero(bricks.max(axis=(0, 2)))
            at = np.stack(
                (np.full_like(stored, layer), first + stored // columns, stored % columns)
            )
            yield at.T, bricks[:, stored]
            done = (layer * rows + first + count) * columns
            progress(done, cells, pace.describe(done * brick_bytes))

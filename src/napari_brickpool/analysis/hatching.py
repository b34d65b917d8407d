"""Mark the pixels whose bricks are not loaded, or are damaged. It imports no torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_VALUES = np.array([-np.inf, np.inf], np.float32)
"""The two ends of any colormap. They also spoil whatever is computed from them."""
_COLOURS = np.array([(70, 70, 70, 200), (150, 150, 150, 200)], np.uint8)
"""Data is opaque, and no data transparent."""
_DAMAGE_COLOURS = np.array([(60, 0, 0, 200), (255, 30, 30, 200)], np.uint8)
_CROSSES_ACROSS, _CROSS_PERIODS = 64, (8, 32)
_DOTS_ACROSS = 24
_LINES_ACROSS, _LEAST_PERIOD, _LINE_SHARE = 24, 6, 6


def hatch(pixels: NDArray[Any], lacking: NDArray[np.bool_]) -> None:
    """Draw diagonal lines over a plane where it is `lacking`. A volume gets a lattice of dots."""
    marks = _COLOURS.view(np.uint32)[:, 0] if pixels.ndim == 4 else _VALUES
    target = pixels.view(np.uint32)[..., 0] if pixels.ndim == 4 else pixels
    if min(lacking.shape) > 1:  # lines would hide all that lies behind them
        target[lacking] = marks[0]
        dots = (slice(None, None, max(max(lacking.shape) // _DOTS_ACROSS, 2)),) * 3
        target[dots][lacking[dots]] = marks[1]
        return
    rows, columns = lacking.shape[1:] if lacking.shape[0] == 1 else (lacking.shape[0], -1)
    lacking, target = lacking.reshape(rows, columns), target.reshape(rows, columns)
    period = max(max(lacking.shape) // _LINES_ACROSS, _LEAST_PERIOD)
    is_line = np.arange(sum(lacking.shape) - 1) % period < period // _LINE_SHARE
    diagonals = np.lib.stride_tricks.sliding_window_view(marks[is_line * 1], lacking.shape[1])
    np.copyto(target, diagonals, where=lacking)


def hatch_over(rgba: NDArray[np.uint8], lacking: NDArray[np.bool_]) -> None:
    """Draw diagonal lines where a picture is `lacking`, and leave it to be seen between them."""
    (rows, columns), period = map(np.arange, lacking.shape), max(lacking.shape) // 48 + 6
    rgba[lacking & ((rows[:, None] + columns) % period < period // _LINE_SHARE)] = _COLOURS[1]


def cross_hatch(pixels: NDArray[Any], damaged: NDArray[np.bool_]) -> None:
    """Draw a net over the `damaged` voxels. It is red where the layer has colours."""
    marks = _DAMAGE_COLOURS.view(np.uint32)[:, 0] if pixels.ndim == 4 else _VALUES
    target = pixels.view(np.uint32)[..., 0] if pixels.ndim == 4 else pixels
    indices = np.nonzero(damaged)
    rows, columns = (indices[axis] for axis in np.argsort(damaged.shape)[1:])
    period = np.clip(max(damaged.shape) // _CROSSES_ACROSS, *_CROSS_PERIODS)
    is_line = np.minimum((rows + columns) % period, (rows - columns) % period) < period // 4
    target[indices] = marks[is_line * 1]

"""Lazy layers that show something other than a field's values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Slices
from napari_brickpool.fields.field import Field
from napari_brickpool.pool.devices import to_host
from napari_brickpool.ui.layers.field_pixels import FieldPixels
from napari_brickpool.ui.layers.lazy_view import Purpose

ABSENT, STORED, STORED_TOO, AT_FAULT = range(4)
BRICK_COLOURS = np.array(
    [(0, 0, 0, 0), (0, 220, 255, 45), (0, 220, 255, 95), (255, 30, 30, 190)], np.uint8
)
"""Neighbours differ like a chessboard: outlines would vanish when zoomed out."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SpacingPixels(FieldPixels):
    field: Field
    """As it was calibrated when the layer was made."""

    def _drawn(self, stored: Tensor) -> NDArray[Any]:
        return to_host(self.field.spacing_um(self.field.codec.decode(stored)))


@dataclass(frozen=True, eq=False, kw_only=True)
class BrickPixels(FieldPixels):
    marks: NDArray[np.uint8]
    """For each cell of the brick grid, its row of BRICK_COLOURS."""

    @property
    def is_rgba(self) -> bool:
        return True

    def pixels(self, roi: Slices, purpose: Purpose) -> NDArray[Any]:
        marks, sides = self.marks, self.loaded.placement.source.brick_shape
        cells = [np.arange(s.start, s.stop, s.step) // n for s, n in zip(roi, sides, strict=True)]
        for axis in np.argsort(list(map(len, cells))):
            marks = marks.take(cells[axis], axis)
        return BRICK_COLOURS.view(np.uint32)[:, 0].take(marks)[..., None].view(np.uint8)


def brick_marks(table: NDArray[np.int32], faults: NDArray[np.integer]) -> NDArray[np.uint8]:
    is_odd = sum(np.indices(table.shape, sparse=True)) % 2
    marks = np.where(table, STORED + is_odd, ABSENT).astype(np.uint8)
    marks[*faults.T] = AT_FAULT
    return marks

"""A CT scan of the synthetic scroll: bright sheets with fibres, in noisy air, under a mask."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.convert.sample import synthetic_scroll as scroll
from napari_brickpool.convert.sample.synthetic_scroll import Reals

_AIR, _SHEET, _NOISE = 70, 100, 9
_THICKNESS = 0.2
"""A sheet's half width, in windings."""
_FIBRES = 0.14
"""How much the fibres change a sheet's brightness."""
_UPRIGHT_FIBRES, _LEVEL_FIBRES = 0.45, 0.8
"""Radians per voxel of arc, and per voxel of z."""


def plane(z: int, y: Reals, x: Reals) -> NDArray[np.uint8]:
    """Scan one plane. Outside the scroll it is masked with 0."""
    truth = scroll.truth(np.array([z], np.float32), y, x)
    depth = (truth.winding % 1 - 0.5) / _THICKNESS
    # As in papyrus, the fibres of one side run along z, and those of the other around the scroll.
    arc = np.pi * scroll.PITCH * truth.turns * truth.turns
    along = np.where(depth < 0, _UPRIGHT_FIBRES * arc, _LEVEL_FIBRES * z + 3 * np.sin(arc / 90))
    fibres = 1 + _FIBRES * (np.sin(along) + np.sin(0.37 * along + 1))
    is_sheet = (truth.turns > scroll.FIRST_TURN) & (truth.turns < scroll.LAST_TURN)
    values = _AIR + _SHEET * np.exp(-0.5 * depth * depth) * fibres * is_sheet
    values += _NOISE * np.random.default_rng(z).standard_normal(values.shape, np.float32)
    stored: NDArray[np.uint8] = values.round().clip(1, 255).astype(np.uint8)
    return stored * (truth.turns < scroll.LAST_TURN + 0.5)

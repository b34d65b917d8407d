"""`sure_reach`: how far a click can be trusted where two sheets touch.

Sheets that touch are one bright band in a scan. A click inside that band may be meant for either,
and a patch from it would follow whichever it drifts to. So two small patches are grown from just
either side of the click. If a gap opens between them, the click holds only up to that gap.
"""

import math

import numpy as np

from napari_brickpool.core.progress import Progress
from napari_brickpool.solvers.patch import Patch
from napari_brickpool.solvers.snapping import Numbers

_COMPARED, _THIN = 100, 0.15
"""The band's thickness is measured at some vertices, and a low quantile stands for one sheet."""
_THICKER = 1.2
"""Sheets may touch at a click where the band is this many times as thick as one sheet."""
_BESIDE, _INSIDE = 2, 3
"""A trial starts `_BESIDE` voxels from the click, on each side where the band is `_INSIDE` deep."""
_RINGS, _STEP = 7, 4
_MOST_PARTED = 0.25
"""A single sheet has cracks too, which part the trials at up to this share of their vertices."""


def sure_reach(patch: Patch, click: Numbers, axes: Numbers, progress: Progress) -> float:
    """Give the voxels around a click of `patch` within which it is on the sheet that was meant.

    That is infinite unless sheets touch at the click.
    """
    if not (ridge := patch.ridge):
        return math.inf
    (depths,) = ridge.depths(click[None] * patch.sides, axes[None, 2])
    usual = np.quantile(ridge.depths(*patch.some_vertices(_COMPARED)).sum(1), _THIN)
    if depths.max() < _INSIDE or depths.sum() < _THICKER * usual:
        return math.inf
    trials = []
    for shift in np.multiply((-_BESIDE, _BESIDE), depths >= _INSIDE):
        trial = Patch(patch.normals, ridge, 2 * _RINGS + 1, _STEP)
        if not trial.seed(click + shift * axes[2] / patch.sides, np.full(2, _RINGS), axes):
            return math.inf
        trial.grow(progress)
        trials.append(trial.grid * patch.sides)
    in_both = np.isfinite(trials).all((0, 3))
    is_parted = ridge.are_parted(*(each[in_both] for each in trials))
    if is_parted.sum() <= _MOST_PARTED * in_both.sum():
        return math.inf
    return float(_STEP * np.hypot(*(np.argwhere(in_both)[is_parted] - _RINGS).T).min())

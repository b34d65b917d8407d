"""`Ridge`: where the middle of a sheet lies, by a scan or by a signed distance."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.sections import Points
from napari_brickpool.model.solving import FARTHEST_SNAP
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets.sampler import Sampler, precise

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

_SEEN, _FINE = 16, 0.5
"""At a click, the profile across the sheet reaches this far to both sides, in such steps."""
_NEAR_SNAP = 1
_ACROSS = np.linspace(-2.5, 2.5, 9)
"""Where a vertex samples its sheet. A wider look would draw it towards a sheet that touches."""
_SLOPE = _ACROSS * np.exp(-0.5 * (_ACROSS / 1.25) ** 2)
_MIDDLE, _MOST_PULL = len(_ACROSS) // 2, 1.25
_EDGE, _ON_THE_WAY = 0.5, 12
"""A sheet ends at the brightness `_EDGE`. A search for a gap takes `_ON_THE_WAY` samples."""
_EVEN = 2e-7
"""Samples of equal voxels differ by up to this share, through rounding."""
_AIR, _DIM, _HOLE, _CREST = 0.1, 0.3, 0.68, 0.1


class Ridge:
    """It learns the sheet's brightness at the first click.

    Points are in the patch's own space, in which a voxel of the normals has the given `sides`.
    """

    def __init__(self, scan: Sampler, sides: Numbers) -> None:
        if scan.is_normals or scan.field.pool.channels > 1:
            raise BrickpoolError(
                f"A patch snaps to a scan or a signed distance, and {scan.field.found.name} is "
                f"{scan.field.kind.label} with {scan.field.pool.channels} channels."
            )
        self._scan, self._sides = scan, sides
        self._sign = -1 if scan.field.kind is Kind.SIGNED_DISTANCE else 1
        self._air, self._contrast = 0.0, np.nan

    def settle(self, point: Numbers, axes: Numbers) -> Numbers:
        """Move a click uphill onto its sheet. `axes` are down, across and the normal."""
        depths = np.arange(-_SEEN, _SEEN + _FINE, _FINE)
        around = (np.argwhere(np.ones((5, 5))) - 2) @ axes[:2]
        values = np.ma.masked_invalid(self._at(point + around[:, None] + depths[:, None] * axes[2]))
        profile, at = values.mean(0).filled(np.nan), len(depths) // 2
        if np.isnan(profile[at]):
            raise BrickpoolError(f"{self._scan.field.found.name} has no data there to snap to.")
        gap, top = np.nanpercentile(profile, (10, 95))
        # A click that is on a sheet stays near, since a brighter one may touch it.
        reach = FARTHEST_SNAP if profile[at] < (gap + top) / 2 else _NEAR_SNAP
        while abs(depths[at]) < reach and (step := np.nanargmax(profile[[at, at - 1, at + 1]])):
            at += (-1, 1)[step - 1]
        if np.isnan(self._contrast):
            self._air, self._contrast = float(gap), float(profile[at] - gap)
        if self._contrast <= _EVEN * abs(self._air):
            raise BrickpoolError(
                f"{self._scan.field.found.name} shows no sheet there to snap to. Choose a point on "
                "a bright sheet, or trace without snapping."
            )
        return np.asarray(point + depths[at] * axes[2])

    def pull(self, points: Points, normals: Points) -> tuple[Numbers, Flags]:
        """Give how far along its normal the sheet's middle lies from each point, or NaN.

        Also mark the points that have left the sheet.
        """
        values = self._across(points, normals)
        slope = 2 * values @ _SLOPE / np.abs(_SLOPE).sum()
        return _MOST_PULL * slope.clip(-1, 1), values[:, _MIDDLE] < _AIR

    def holes(self, points: Points, normals: Points) -> tuple[Flags, Flags]:
        """Mark the points that are darker than most, unless the sheet there is only dim.

        Also mark the points where the scan has no data.
        """
        values = self._across(points, normals)
        own = values[:, _MIDDLE]
        usual = np.median(np.append(own[np.isfinite(own)], 1))
        is_crest = own > values[:, [0, -1]].max(1) + _CREST * usual
        return own < usual * np.where(is_crest, _DIM, _HOLE), np.isnan(own)

    def are_parted(self, points: Points, others: Points) -> Flags:
        """Mark the points that a gap parts from their others."""
        shares = np.linspace(0, 1, _ON_THE_WAY)[:, None, None]
        return np.asarray((self._brightness(points + shares * (others - points)) < _EDGE).any(0))

    def depths(self, points: Points, normals: Points) -> Numbers:
        """Give `(N, 2)`: how far the sheet goes on behind each point, and before it."""
        steps = np.outer((-1, 1), np.arange(_FINE, _SEEN, _FINE))[..., None]
        values = self._brightness(points[:, None, None] + steps * normals[:, None, None])
        return np.asarray(_FINE * (values >= _EDGE).cumprod(-1).sum(-1))

    def _across(self, points: Points, normals: Points) -> Numbers:
        return self._brightness(points[:, None] + _ACROSS[:, None] * normals[:, None])

    def _brightness(self, points: Points) -> Numbers:
        """Sample in units in which the air is 0 and the first click is 1."""
        return np.asarray((self._at(points) - self._air) / self._contrast)

    def _at(self, points: Points) -> Numbers:
        values = self._scan(precise(points / self._sides, self._scan.device))
        return np.asarray(self._sign * to_host(values)[..., 0], float)

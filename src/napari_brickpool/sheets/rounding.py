"""`Rounding`: the shape of a crushed scroll's cross-sections, by which it is unrolled round."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.region import Region
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets.ellipses import Ellipses
from napari_brickpool.sheets.sampler import Sampler, precise

_MOST_FITS, _LEAST_APART = 64, 16
_RAYS, _RINGS, _JOINED = 512, 128, 8
"""Directions are averaged over `_JOINED` rays and rings, in which noise cancels."""
_NEIGHBOURS = np.array([(0, 0, 1), (0, 0, -1), (0, 1, 0), (0, -1, 0)])[:, None, None]


class Rounding:
    """It fits ellipses at fixed heights, as they are needed."""

    def __init__(
        self, sampler: Sampler, axis: Callable[[float], NDArray[np.float64]], region: Region
    ) -> None:
        self._sampler, self._axis, self._region = sampler, axis, region
        low, high = region.ends[0]
        count = min(math.ceil((high - 1 - low) / _LEAST_APART) + 1, _MOST_FITS)
        self.heights = np.linspace(low, high - 1, count)
        self._logarithms: dict[int, NDArray[np.float64]] = {}

    def at(self, z: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give `(..., 2, 2)` matrices that turn the y, x of circles into those of the sheets.

        Their logarithms are interpolated, so that every plane between two fits keeps its area.
        """
        places = np.interp(z, self.heights, np.arange(len(self.heights)))
        known = np.unique([np.floor(places), np.ceil(places)]).astype(int)
        for index in set(known.tolist()) - set(self._logarithms):
            self._logarithms[index] = self._fitted(index)
        entries = np.reshape([self._logarithms[index] for index in known], (-1, 4)).T
        between = np.stack([np.interp(places, known, each) for each in entries], -1)
        return np.asarray(expm(between.reshape(*np.shape(z), 2, 2)))

    def _fitted(self, index: int) -> NDArray[np.float64]:
        check_stop()
        sampler, centre = self._sampler, self._axis(float(self.heights[index]))
        reach = np.abs(np.array(self._region.ends[1:]) - centre[1:, None]).max()
        radii = np.linspace(0, reach, _RINGS + 1)[1:, None]
        places = radii * np.exp(2j * np.pi * np.arange(_RAYS) / _RAYS)
        points = centre + np.stack((0 * places.real, places.imag, places.real), -1)
        if sampler.is_normals:
            _, y, x = (to_host(sampler(precise(points, sampler.device))) * sampler.sides).T
            across = (x + 1j * y).T[..., None]
        else:
            around = to_host(sampler(precise(points + _NEIGHBOURS, sampler.device))).astype(float)
            across = (around[0] - around[1]) + 1j * (around[2] - around[3])
        squares = np.square(np.where(np.isfinite(across), across, 0)).sum(-1)
        doubled = _joined(squares) / (_joined(np.abs(squares)) + 1e-300)
        sureness = np.abs(doubled) * _joined(squares != 0)
        return Ellipses.fit(_joined(places), doubled * sureness, moves=False).logarithm


def _joined(values: NDArray[np.generic]) -> NDArray[np.complex128]:
    blocks = values.reshape(_RINGS // _JOINED, _JOINED, _RAYS // _JOINED, _JOINED)
    return np.asarray(blocks.mean((1, 3))).ravel()

"""`find_umbilicus`: the line around which the normals turn.

A normal is an axis, so its direction within a plane is taken as a complex number at twice its
angle. Around the umbilicus that number turns twice, as it does for normals that point straight
outwards. An FFT correlates the two at every place of a plane. Nested ellipses are then fitted
around the best places, because the correlation alone is drawn towards the nearest sheets.
"""

import math
import threading
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from scipy.linalg import solve
from scipy.ndimage import gaussian_filter1d, map_coordinates, maximum_filter, uniform_filter1d

from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Region, Roi
from napari_brickpool.fields.field import Field, Mask, pool_of
from napari_brickpool.model.sections import Points
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets.ellipses import Ellipses
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.sources.occupancy import data_bounds

_MOST_POINTS, _LEAST_APART = 128, 8
_PLANES_AT_A_POINT = 3
_MOST_CELLS = 512
"""A wider plane is averaged in square cells."""
_VOXELS_AT_ONCE = 2**21
_CANDIDATES, _REFITS = 3, 4
_RAYS, _RINGS, _FIRST_RING = 128, 40, 3
_OCTAVES = 1.5
"""For full confidence, the rings that wind span this many doublings of the radius."""
_WIDEST_GAP = 6
"""A ring counts if none of its gaps spans a sixth of it."""
_LEAST_CONFIDENCE, _LEAST_SHARE = 0.25, 0.2
"""There is an axis if this share of the planes with data has a point of that confidence."""
_COST_OF_A_SLOPE = 0.05
"""What a path loses in confidence at each point where it leans by 45°."""
_STIFFNESS = 1.0


class _Candidates(NamedTuple):
    z: float
    places: NDArray[np.float64]
    """`(n, 2)` y and x."""
    confidence: NDArray[np.float64]


def find_umbilicus(
    normals: Field,
    *,
    roi: Roi = None,
    with_confidence: bool = False,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Any:
    """Find the scroll's axis, which must run roughly along z, from its normals.

    Args:
        normals: Predicted or estimated normals.
        roi: The region to search. None is all that is loaded.
        with_confidence: Also return a number from 0 to 1 for each point. It is 1 if the sheets
            are ellipses around the point, and 0 unless they close around it on all sides.
        where, progress, cancel: As for `Field.preview`.

    Returns:
        `(N, 3)` z, y, x in NumPy, at up to 128 heights. Heights with no clear axis are left out.
        If the sheets wind around no axis, it raises `BrickpoolError`.

    Example:
        >>> import napari_brickpool as bp
        >>> normals = bp.Field(bp.load(bp.demo_folder(), field="normals"))
        >>> bp.find_umbilicus(normals).shape
        (25, 3)
    """
    sampler = Sampler(normals, where)
    report = cancellable(progress, cancel, "Finding the umbilicus")
    points, confidence = umbilicus_in(sampler, normals.pool.storage.select(roi), report)
    return (points, confidence) if with_confidence else points


def umbilicus_in(
    normals: Sampler, region: Region, progress: Progress
) -> tuple[Points, NDArray[np.float64]]:
    """Give the points and their confidence, in the field's own voxels."""
    normals.check_normals("Finding the umbilicus")
    field = MaskedField(normals.field, pool_of(normals.where))
    field.check(region)
    source = normals.field.pool.storage.source
    for box in filter(None, (source.packed_region, data_bounds(source))):
        region = region.meet(box) or region  # or the heights might all miss a thin band of data
    (low, high), cell = region.ends[0], math.ceil(max(region.shape[1:]) / _MOST_CELLS)
    count = min(math.ceil((high - 1 - low) / _LEAST_APART) + 1, _MOST_POINTS)
    heights, sides = np.linspace(low, high - 1, count).round().astype(int), normals.sides
    sides = sides / normals.ratio
    scale = sides[1:] / sides[1:].min()
    search, found = _Search([-(-side // cell) for side in region.shape[1:]], scale), []
    for done, z in enumerate(heights.tolist()):
        progress(done, count, "")
        reach = _PLANES_AT_A_POINT // 2
        slab = region.along(0, z - reach, z + reach + 1).clip(region)
        if (doubled := _doubled_angles(field, slab, cell)).any():
            fits = [_fitted(doubled, place, scale) for place in search.peaks(doubled)]
            cells, confidence = map(np.array, zip(*fits, strict=True))
            places = cells * cell + (cell - 1) / 2 + region.start[1:]
            found.append(_Candidates(z, places, confidence))
    if not found:
        raise BrickpoolError(f"There is no axis in {region}: no sheet there runs along z.")
    points, confidence = _best_path(found, sides)
    if (is_clear := confidence >= _LEAST_CONFIDENCE).mean() < _LEAST_SHARE:
        raise BrickpoolError(
            f"There is no axis in {region}: the sheets do not wind around any point in it. If "
            "this is a scroll, include its centre, and check that it stands along z."
        )
    return _smoothed(points[is_clear], confidence[is_clear]), confidence[is_clear]


def _doubled_angles(normals: MaskedField, slab: Region, cell: int) -> NDArray[np.complex64]:
    """Average (nx + i ny)² over the slab's planes, and over cells. No data counts as 0."""
    rows = max(_VOXELS_AT_ONCE // (slab.shape[0] * slab.shape[2] * cell), 1) * cell
    bands = []
    for top in range(slab.start[1], slab.stop[1], rows):
        _, y, x = normals.values(slab.along(1, top, min(top + rows, slab.stop[1]))).nan_to_num_(0)
        parts = torch.stack(((x * x - y * y).mean(0), 2 * (x * y).mean(0)))
        bands.append(to_host(torch.nn.functional.avg_pool2d(parts, cell, ceil_mode=True)))
    real, imaginary = np.concatenate(bands, 1)
    return np.asarray(real + 1j * imaginary, np.complex64)


class _Search:
    """Scores every cell of a plane as a centre. Cells count by 1 / their distance from it."""

    def __init__(self, shape: list[int], sides: NDArray[np.float64]) -> None:
        self._shape, self._padded = shape, [fft.next_fast_len(2 * side) for side in shape]
        y, x = (fft.fftfreq(n, 1 / n) * side for n, side in zip(self._padded, sides, strict=True))
        distance = np.hypot(y[:, None], x).clip(sides.min())
        outwards = (x + 1j * y[:, None]) / distance
        weight = 1 / (distance + 2 * sides.max())
        self._spectra = [
            fft.fft2((weight * outwards**turns).astype(np.complex64)).conj() for turns in (0, 2)
        ]

    def peaks(self, doubled: NDArray[np.complex64]) -> NDArray[np.intp]:
        """Give the y and x of the best cells."""
        of_angles, of_sizes = (fft.fft2(each, self._padded) for each in (doubled, np.abs(doubled)))
        (near, radial), (rows, columns) = self._spectra, self._shape
        mean, score, total, of_flat = (
            fft.ifft2(spectrum * weights)[:rows, :columns]
            for spectrum in (of_angles, of_sizes)
            for weights in (near, radial)
        )
        # Flat sheets would score wherever the data lies in a strip, so their share is taken off.
        score = (score - mean * of_flat / total.real).real
        peaks = np.argwhere(score == maximum_filter(score, 9))
        return peaks[np.argsort(-score[*peaks.T])[:_CANDIDATES]]


def _fitted(
    doubled: NDArray[np.complex64], place: NDArray[Any], scale: NDArray[np.float64]
) -> tuple[NDArray[np.float64], float]:
    """Move a place to the centre of the ellipses around it, and give the confidence in it."""
    # Rings lie further apart outwards, so that the inner sheets count most.
    radii = np.geomspace(_FIRST_RING, max(np.max(doubled.shape * scale) / 2, _FIRST_RING), _RINGS)
    offsets: Any = np.outer(radii, np.exp(2j * np.pi * np.arange(_RAYS) / _RAYS)).ravel()
    for _ in range(_REFITS):
        cells = place[:, None] + np.stack((offsets.imag, offsets.real)) / scale[:, None]
        around = map_coordinates(doubled, cells, order=1)
        ellipses = Ellipses.fit(offsets, around, moves=True)
        place = place + np.array((ellipses.centre.imag, ellipses.centre.real)) / scale
    agreement = (around * np.exp(-2j * np.angle(ellipses.normals(offsets)))).real
    # The empty core and a crumpled rim have no say, if enough rings between them wind around it.
    counts = np.repeat(rings := _wind_once(around.reshape(_RINGS, _RAYS)), _RAYS)
    octaves = rings.mean() * math.log2(radii[-1] / radii[0])
    share = agreement[counts].sum() / max(np.abs(around[counts]).sum(), 1)
    return place, max(float(share), 0) * min(octaves / _OCTAVES, 1)


def _wind_once(rings: NDArray[np.complex64]) -> NDArray[np.bool_]:
    """Mark the rings on which the normals turn once. At a fold it is half a turn."""
    has_data = uniform_filter1d(np.abs(rings), _RAYS // _WIDEST_GAP, mode="wrap").min(1) > 0.01
    # The second term bridges the gaps.
    smooth = sum(gaussian_filter1d(rings, n, mode="wrap") / n**4 for n in (1, _RAYS / 16))
    turns = np.angle(np.roll(smooth, -1, 1) * np.conj(smooth)).sum(1) / (4 * np.pi)
    return np.asarray(has_data & (np.abs(turns - 1) < 0.1))


def _best_path(
    found: list[_Candidates], sides: NDArray[np.float64]
) -> tuple[Points, NDArray[np.float64]]:
    """Choose one candidate at each height, so that the path is both sure and steep (Viterbi)."""
    totals, choices = found[0].confidence, []
    for below, above in pairwise(found):
        moves = np.linalg.norm((above.places[:, None] - below.places) * sides[1:], axis=-1)
        gains = totals - _COST_OF_A_SLOPE * moves / ((above.z - below.z) * sides[0])
        choices.append(gains.argmax(1))
        totals = gains.max(1) + above.confidence
    path = [int(totals.argmax())]
    for choice in reversed(choices):
        path.insert(0, int(choice[path[0]]))
    chosen = list(zip(found, path, strict=True))
    points = np.array([(each.z, *each.places[n]) for each, n in chosen], float)
    return points, np.array([each.confidence[n] for each, n in chosen])


def _smoothed(points: Points, confidence: NDArray[np.float64]) -> Points:
    """Balance the distance from the sure points against the bends of the line."""
    if len(points) < 3:
        return points
    gaps = np.diff(points[:, 0])
    bends = np.diff(np.diff(np.eye(len(points)), axis=0) * (gaps.min() / gaps)[:, None], axis=0)
    weights = confidence / confidence.max()
    balance = np.diag(weights) + _STIFFNESS * bends.T @ bends
    return np.column_stack((points[:, 0], solve(balance, weights[:, None] * points[:, 1:])))

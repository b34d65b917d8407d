"""Count how a region's values are distributed, and summarise them exactly."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.kernels.totals import Accumulators
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.masking import dense_values
from napari_brickpool.pool.reduction import Reduction
from napari_brickpool.pool.sweep import Sweep

FLOAT_BINS = 256

_NAMES = "min", "median", "max", "mean", "stdev"
_HALF = 2**16
_IN_ORDER = np.append(np.arange(_HALF - 1, _HALF // 2 - 1, -1), np.arange(_HALF // 2))
"""The upper 16 bits of float32, from the lowest value to the highest."""
_MOMENTS = (
    Accumulators.MAXIMUM | Accumulators.INVERTED_MIN | Accumulators.TOTAL | Accumulators.SQUARES
)

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Distribution:
    stored: NDArray[Any]
    """The stored value of each bin, or for floats its middle. They are evenly spaced."""
    counts: Counts
    """The valid voxels of each channel in each bin, shaped `(C, bins)`."""
    statistics: list[dict[str, float]]
    """Of each channel's stored values: the min, median, max, mean and stdev."""


def of_counts(counts: Counts, dtype: str) -> Distribution:
    """Describe integers from the count of each value that their type can hold."""
    stored = np.arange(counts.shape[1]) + np.iinfo(dtype).min
    statistics = []
    for own in counts:
        figures = [math.nan] * len(_NAMES)
        if count := int(own.sum()):
            low, *middles, high = stored[own.cumsum().searchsorted([1, *_middle(count), count])]
            mean = stored @ (own / count)
            figures = [
                low,
                np.mean(middles),
                high,
                mean,
                math.sqrt((stored - mean) ** 2 @ own / count),
            ]
        named = dict(zip(_NAMES, map(float, figures), strict=True))
        statistics.append(named | {"saturated": int(own[-1])})
    if dtype != "uint8":  # most of a 16-bit range is usually empty
        used = np.flatnonzero(counts.any(0)) if counts.any() else [0]
        first = min(used[0], len(stored) - 2)
        kept = slice(first, max(used[-1] + 1, first + 2))
        stored, counts = stored[kept], counts[:, kept]
    return Distribution(stored, counts, statistics)


def of_wide(sweep: Sweep) -> Distribution:
    voxels, channels = sweep.data.bricks.format, sweep.data.bricks.channels
    if voxels.is_float:
        return _of_floats(sweep)
    lowest, counts = (
        np.iinfo(voxels.dtype).min,
        np.zeros((channels, 256**voxels.itemsize), np.int64),
    )
    with closing(dense_values(sweep)) as boxes:
        for _, values in boxes:
            for own, channel in zip(counts, values, strict=True):
                own += _tally(channel.sub_(lowest), len(own))
    return of_counts(counts, voxels.dtype)


def _of_floats(sweep: Sweep) -> Distribution:
    """One pass finds the upper 16 bits of the median, and another the rest. Nothing is sorted."""
    totals = Reduction(sweep, 0, _MOMENTS).totals()
    count, total, scatter = (
        to_host(p.flatten(1)) for p in (totals.count, totals.total, totals.squares)
    )
    lows, highs = to_host(totals.minimum.amin((1, 2))), to_host(totals.maximum.amax((1, 2)))
    uppers = np.zeros((len(count), _HALF), np.int64)
    with closing(dense_values(sweep)) as boxes:
        for _, values in boxes:
            for own, channel in zip(uppers, values, strict=True):
                own += _tally(_upper_bits(channel).masked_fill_(channel.isnan(), _HALF), _HALF)
    uppers = uppers[:, _IN_ORDER]
    ranks = np.array([_middle(int(own.sum())) for own in uppers])
    places = np.array(
        [own.cumsum().searchsorted(rank) for own, rank in zip(uppers, ranks, strict=True)]
    )

    low, high = _finite_range(float(lows.min()), float(highs.max()), uppers.max(0) > 0)
    width = (high - low) / FLOAT_BINS
    counts, lowers = (
        np.zeros((len(count), FLOAT_BINS), np.int64),
        np.zeros((*ranks.shape, _HALF), int),
    )
    with closing(dense_values(sweep)) as boxes:
        for _, values in boxes:
            for n, channel in enumerate(values):
                bins = channel.double().sub_(low).div_(width).clamp_(0, FLOAT_BINS - 1)
                counts[n] += _tally(bins, FLOAT_BINS)
                upper = _upper_bits(channel)
                for lower, place in zip(lowers[n], places[n], strict=True):
                    chosen = channel[upper == _IN_ORDER[place]]
                    lower += _tally(chosen[~chosen.isnan()].view(torch.int32) & _HALF - 1, _HALF)

    statistics = []
    for n, voxels in enumerate(count.sum(1)):
        figures = [math.nan] * len(_NAMES)
        with np.errstate(invalid="ignore"):  # an infinite value has no finite stdev
            if voxels:
                middles = map(_ranked, [uppers[n]] * 2, places[n], lowers[n], ranks[n])
                mean = total[n].sum() / voxels
                between = count[n] * np.square(total[n] / np.maximum(count[n], 1) - mean)
                stdev = np.sqrt((scatter[n] + between).sum() / voxels)
                figures = [lows[n], sum(middles) / 2, highs[n], mean, stdev]
        statistics.append(dict(zip(_NAMES, map(float, figures), strict=True)))
    return Distribution(low + width * (np.arange(FLOAT_BINS) + 0.5), counts, statistics)


def _middle(count: int) -> tuple[int, int]:
    """Give the ranks, from 1, of the two values whose mean is the median."""
    return (count + 1) // 2, min(count // 2 + 1, count)


def _upper_bits(values: Tensor) -> Tensor:
    return (values.view(torch.int32) >> 16).bitwise_and_(_HALF - 1)


def _tally(bins: Tensor, count: int) -> Counts:
    """Count how often each bin from 0 to `count` - 1 occurs. NaN and `count` are left out."""
    whole = bins.nan_to_num_(count).int() if bins.is_floating_point() else bins
    return to_host(torch.bincount(whole.flatten(), minlength=count + 1)[:count])


def _ranked(uppers: Counts, place: int, lowers: Counts, rank: int) -> float:
    """Give the value of that rank, from the counts of the lower bits under its upper bits."""
    order = np.arange(_HALF)[:: -1 if place < _HALF // 2 else 1]  # negative values run backwards
    lower = order[lowers[order].cumsum().searchsorted(rank - uppers[:place].sum())]
    return float(np.uint32(_IN_ORDER[place] * _HALF + lower).view(np.float32))


def _finite_range(low: float, high: float, has_upper: NDArray[np.bool_]) -> tuple[float, float]:
    """Give a range with some width for the bins. Infinite values count in the outer bins."""
    if not math.isfinite(high - low):
        ends = (
            (_IN_ORDER[has_upper, None] * _HALF + (0, _HALF - 1)).astype(np.uint32).view(np.float32)
        )
        finite = ends[np.isfinite(ends)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0, 0)
    margin = 0 if low < high else max(abs(low) / 100, 0.5)
    return low - margin, high + margin

"""Open the finer levels of a multiscale CT scan, and find memory for them."""

from collections.abc import Sequence

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import GIB, Budget
from napari_brickpool.io.volume import channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.budgets import pool_bytes, slots_bytes
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.volume_source import VolumeSource

_MOST_BYTES_EACH = 2 * GIB
"""This holds a screenful of one level, and what is read ahead."""
_LEAST_SHARE = 8
"""The levels get at least an eighth of the budget, even if the fields must then be paged."""


def finer_levels(ct: FoundField) -> list[tuple[FoundField, Placement]]:
    """Open the levels that are finer than a CT's own, coarsest first, in that one's frame.

    Their chunks are not listed, because a scan's finest level has millions.
    """
    if ct.levels_in is None:
        return []
    from napari_brickpool.io.zarr.volume import ZarrVolume  # zarr starts slowly

    own, levels = ct.source, []
    for array, shape in sorted(ome.level_shapes(ct.levels_in).items(), key=lambda each: each[1]):
        if (ratio := _ratio(shape, own.shape)) is None:
            continue
        volume = ZarrVolume(array, lists=False).at(None)
        source = VolumeSource(own.path, channels_of(volume), rounds=ct.options.rounds)
        if source.channels != own.channels:
            raise BrickpoolError(f"The levels of {own.path} differ in their channels. Give one.")
        levels.append((ct.reading(source), Placement(source, own.shape, ratio)))
    return levels


def _ratio(fine: Shape, coarse: Shape) -> Shape | None:
    ratio = triple(max(round(many / few), 1) for many, few in zip(fine, coarse, strict=True))
    # A thin axis admits several ratios. The longest axis has the surest one.
    for each in ((ratio[coarse.index(max(coarse))],) * 3, ratio):
        if max(each) > 1 and (np.abs(np.multiply(coarse, each) - fine) <= each).all():
            return triple(each)
    return None


def share_of_levels(
    levels: Sequence[Placement], region: Region, budget: Budget, others_need: int
) -> tuple[int, int]:
    """Say how many of the levels fit, and how many bytes of the budget they get together."""
    wish = sum(min(pool_bytes(f.source, f.own_region(region)), _MOST_BYTES_EACH) for f in levels)
    share = min(wish, max(budget.nbytes - others_need, budget.nbytes // _LEAST_SHARE))
    least = np.cumsum([slots_bytes(each.source, 1) for each in levels])
    count = int((least <= share).sum())
    return count, share * (count > 0)

"""Tell whether the store beside a sidecar has changed since the sidecar was packed."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from napari_brickpool.errors import BrickpoolError, Cancelled
from napari_brickpool.formats import ome
from napari_brickpool.formats.damage import Damaged
from napari_brickpool.formats.places import Place
from napari_brickpool.formats.sidecar import Sidecar
from napari_brickpool.formats.sidecar_volume import SidecarVolume
from napari_brickpool.formats.window import Window
from napari_brickpool.interruption import side_by_side
from napari_brickpool.options import option
from napari_brickpool.region import Region, format_shape
from napari_brickpool.sizes import MIB
from napari_brickpool.sources.occupancy import scattered_bricks
from napari_brickpool.sources.provenance import locate_beside, packed_from

if TYPE_CHECKING:
    from napari_brickpool.formats.zarr_volume import ZarrVolume

_STORED_BRICKS, _OTHER_BRICKS = 12, 4
_SAMPLE_BYTES = 32 * MIB
"""Fewer bricks are compared where they, or the chunks that hold them, are large."""


def check_is_current(sidecar: Sidecar) -> None:
    """Raise if a sample of it differs from its store. A store that cannot be read shows nothing."""
    sources = packed_from(sidecar.path, sidecar.meta)
    if len(sources) != sidecar.channels:
        return
    for channel, (recorded, index) in enumerate(sources):
        array = locate_beside(recorded, sidecar)
        try:
            is_zarr = array is not None and ome.is_array(array)
            difference = _compare(sidecar, channel, array, index) if array and is_zarr else None
        except Cancelled:
            raise
        except BrickpoolError:  # the sidecar may well be the only whole copy
            continue
        if difference:
            raise BrickpoolError(
                f"{sidecar.path} is out of date: {array} {difference}. Pack it again with "
                f"{option('force', True)}, or open the store itself. To keep the older values, "
                "move the sidecar to another folder."
            )


def _compare(sidecar: Sidecar, channel: int, array: Place, index: int) -> str | None:
    from napari_brickpool.formats.zarr_volume import ZarrVolume  # zarr and tensorstore start slowly

    store = ZarrVolume(array, lists=False)
    if store.shape != sidecar.shape:
        return f"is now {format_shape(store.shape)} voxels, not {format_shape(sidecar.shape)}"
    if index >= store.channels or (store.dtype != np.uint8 and not sidecar.meta.extras.window):
        return None
    boxes = _sample(sidecar, int(np.prod(store.chunk)) * store.dtype.itemsize)
    differs = partial(_differs, SidecarVolume(sidecar), channel, store, index)
    differing = [box for box, does in zip(boxes, side_by_side(differs, boxes), strict=True) if does]
    return f"now holds other values at {differing[0]}" if differing else None


def _sample(sidecar: Sidecar, chunk_bytes: int) -> list[Region]:
    """Stored bricks, and a few places anywhere, in case the store has data that it lacked."""
    region, brick = sidecar.packed_region, sidecar.brick_shape
    most = max(_SAMPLE_BYTES // max(chunk_bytes, sidecar.brick_voxels), 1)
    stored = np.unravel_index(
        scattered_bricks(sidecar, region, _STORED_BRICKS), sidecar.table.shape
    )
    grid = region.in_bricks(brick)
    others = np.random.default_rng(0).integers(grid.start, grid.stop, (_OTHER_BRICKS, 3))
    cells = dict.fromkeys(map(Region.cell, (*np.transpose(stored), *others)))
    return [cell.in_voxels(brick).clip(region) for cell in cells][:most]


def _differs(
    packed: SidecarVolume, channel: int, store: "ZarrVolume", index: int, box: Region
) -> bool:
    meta = packed.sidecar.meta
    try:
        ours = packed.read(box, slice(None))
    except Damaged:  # loading it says so
        return False
    theirs = store.read(box, slice(index, index + 1))[0]
    differs = ours[channel] != (
        Window(*meta.extras.window).apply(theirs) if meta.extras.window else theirs
    )
    if meta.ct_mask:  # what the mask dropped cannot be compared
        differs &= ours.any(axis=0)
    if not differs.any():
        return False
    # People delete chunks once they are packed, and download stores in part.
    chunks = box.in_bricks(store.chunk)
    for cell in np.argwhere(store.absent_chunks(index, chunks)) + chunks.start:
        differs[Region.cell(cell).in_voxels(store.chunk).clip(box).inside(box)] = False
    return bool(differs.any())

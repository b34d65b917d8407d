"""Tell whether the store beside a sidecar has changed since the sidecar was packed."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats import ome
from napari_brickpool.formats.manifest import manifests_in, read_manifest
from napari_brickpool.formats.places import Place
from napari_brickpool.formats.sidecar import Sidecar
from napari_brickpool.formats.sidecar_volume import SidecarVolume
from napari_brickpool.formats.window import Window
from napari_brickpool.interruption import side_by_side
from napari_brickpool.options import option
from napari_brickpool.region import Region, format_shape
from napari_brickpool.sizes import MIB
from napari_brickpool.sources.kinds import Kind, guess_kind
from napari_brickpool.sources.occupancy import scattered_bricks
from napari_brickpool.sources.provenance import Source, locate, locate_beside, packed_from
from napari_brickpool.sources.sidecar_search import CACHE_FOLDER

if TYPE_CHECKING:
    from napari_brickpool.formats.zarr_volume import ZarrVolume

Result = TypeVar("Result")

_STORED_BRICKS, _OTHER_BRICKS = 12, 4
_SAMPLE_BYTES = 32 * MIB
"""Fewer bricks are compared where they, or the chunks that hold them, are large."""


def check_is_current(sidecar: Sidecar) -> None:
    """Raise if a sample of it differs from its store. A store that cannot be read shows nothing."""
    recorded = _stores(sidecar, packed_from(sidecar.path, sidecar.meta))
    stores = recorded or _stores(sidecar, packed_from(sidecar.path, None))
    # A pack of another sidecar does not say whether that one was masked. A fetch does.
    is_repacked = sidecar.meta.extras.sources and not (recorded or sidecar.meta.extras.fetched)
    is_masked = bool(sidecar.meta.ct_mask or is_repacked)
    for channel, (array, index) in stores.items():
        if difference := _if_readable(partial(_compare, sidecar, channel, array, index, is_masked)):
            raise BrickpoolError(
                f"{sidecar.path} is out of date: {array} {difference}. Pack that field again with "
                f"{option('force', True)} and any mask or window that it had, or open the store "
                "itself. To keep the older values, move the sidecar to another folder."
            )


def _stores(sidecar: Sidecar, sources: list[Source]) -> dict[int, tuple[Place, int]]:
    """For each channel that stands in for a Zarr array: that array, and its place there."""

    def own_array(recorded: str) -> Place | None:
        if (array := locate(recorded, sidecar)) is None or not ome.is_array(array):
            return None
        is_own = array == locate_beside(recorded, sidecar) or _is_cache_of(sidecar, array)
        return array if is_own else None

    return {
        channel: (array, index)
        for channel, (recorded, index) in enumerate(sources)
        if len(sources) == sidecar.channels
        and (array := _if_readable(partial(own_array, recorded)))
    }


def _is_cache_of(sidecar: Sidecar, array: Place) -> bool:
    """Whether the fitter would take it for that array. The caches of earlier runs stay valid."""
    if (run := sidecar.path.parent).parent.name != CACHE_FOLDER:
        return False
    manifests = (path for folder in array.parents[:3] for path in manifests_in(folder))
    return any(read_manifest(path).identity() == run.name for path in manifests)


def _if_readable(look: Callable[[], Result]) -> Result | None:
    """The sidecar may well be the only whole copy, and its own damage shows when it is loaded."""
    try:
        return look()
    except BrickpoolError:
        return None


def _compare(
    sidecar: Sidecar, channel: int, array: Place, index: int, is_masked: bool
) -> str | None:
    from napari_brickpool.formats.zarr_volume import ZarrVolume  # zarr and tensorstore start slowly

    store, extras = ZarrVolume(array, lists=False), sidecar.meta.extras
    if store.shape != sidecar.shape:
        return f"is now {format_shape(store.shape)} voxels, not {format_shape(sidecar.shape)}"
    if extras.is_rescaled and not extras.window:  # an earlier pack's window is not known
        return None
    if index >= store.channels or (store.dtype != np.uint8 and not extras.window):
        return f"now holds {store.channels} channel(s) of {store.dtype}"
    boxes = _sample(sidecar, int(np.prod(store.chunk)) * store.dtype.itemsize)
    packed = SidecarVolume(sidecar, is_normals=guess_kind(sidecar) is Kind.NORMALS)
    differs = partial(_differs, packed, channel, store, index, is_masked)
    verdicts = side_by_side(_if_readable, [partial(differs, box) for box in boxes])
    return next((f"now holds other values at {box}" for box in compress(boxes, verdicts)), None)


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
    packed: SidecarVolume,
    channel: int,
    store: "ZarrVolume",
    index: int,
    is_masked: bool,
    box: Region,
) -> bool:
    ours, theirs = packed.read(box, slice(None)), store.read(box, slice(index, index + 1))[0]
    window = packed.sidecar.meta.extras.window
    differs = ours[channel] != (Window(*window).apply(theirs) if window else theirs)
    if is_masked:  # what the mask dropped cannot be compared
        differs &= ours.any(axis=0)
    if not differs.any():
        return False
    # People delete chunks once they are packed, and download stores in part.
    chunks = box.in_bricks(store.chunk)
    for cell in np.argwhere(store.absent_chunks(index, chunks)) + chunks.start:
        differs[Region.cell(cell).in_voxels(store.chunk).clip(box).inside(box)] = False
    return bool(differs.any())

"""Compare a few bricks of a sidecar with what packing its source would give now."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import unless_unreadable
from napari_brickpool.core.region import Region, Shape, format_shape
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.encoding import Encoding
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.io.sidecar.volume import SidecarVolume
from napari_brickpool.io.volume import Volume
from napari_brickpool.model.voxel_format import held_as
from napari_brickpool.sources.mask import Mask
from napari_brickpool.sources.occupancy import scattered_bricks
from napari_brickpool.sources.open_volume import open_volume, sidecar_volume
from napari_brickpool.sources.provenance import locate

_STORED_BRICKS, _OTHER_BRICKS = 12, 4
_SAMPLE_BYTES = 32 * MIB
"""The most to decode. With large chunks, fewer planes and then fewer bricks are compared."""


def difference(
    sidecar: Sidecar, channel: int, place: Place, index: int, has_unknown_mask: bool
) -> str | None:
    """Say how channel `index` of the source at `place` differs from the sidecar's `channel`."""
    extras = sidecar.meta.extras
    source = open_volume(place, str(place), t=extras.t, quickly=True)
    if source.shape != sidecar.shape:
        shapes = format_shape(source.shape), format_shape(sidecar.shape)
        return f"{place} is now {shapes[0]} voxels, not {shapes[1]}"
    if extras.is_rescaled and not extras.window and source.sidecar is None:
        return None  # an earlier pack applied a window that is not recorded here
    is_wider = not np.can_cast(held_as(source.dtype), sidecar.own_dtype)
    if index >= source.channels or (is_wider and not extras.window):
        return f"{place} now holds {source.channels} channel(s) of {source.dtype}"
    mask, scan = None, unless_unreadable(partial(_recorded_mask, sidecar))
    if scan and not (mask := unless_unreadable(partial(Mask.open, scan, sidecar.shape))):
        return f"its mask {scan.label} no longer fits it"
    has_unknown_mask |= sidecar.meta.ct_mask is not None and mask is None
    check = _Check(sidecar_volume(sidecar), channel, source, index, mask, has_unknown_mask)
    boxes = _affordable(_sample(sidecar), source, source.chunk)
    boxes = _affordable(boxes, mask.volume, mask.chunk) if mask else boxes
    verdicts = side_by_side(unless_unreadable, [partial(check.differs, box) for box in boxes])
    subject = f"{place}, masked by {mask.volume.label}," if mask else place
    return next(
        (f"{subject} now holds other values at {b}" for b in compress(boxes, verdicts)), None
    )


@dataclass(frozen=True)
class _Check:
    packed: SidecarVolume
    channel: int
    source: Volume
    index: int
    mask: Mask | None
    has_unknown_mask: bool

    def differs(self, box: Region) -> bool:
        """Compare one box. Missing source chunks do not count: people delete them after packing."""
        ours = self.packed.read(box, slice(None))
        theirs = self.source.read(box, slice(self.index, self.index + 1))[0]
        encoding = replace(Encoding.of_sidecar(self.packed.sidecar.meta), rounds=True)
        own, theirs = ours[self.channel], encoding.apply(theirs, self.source.label)
        differs = (own != theirs) & ~(np.isnan(own) & np.isnan(theirs))
        has_data = ~encoding.voxels.are_fill(ours).all(axis=0)
        if self.has_unknown_mask:
            differs &= has_data
        if self.mask is not None:
            drops = np.True_ if (keeps := self.mask.keeps(box)) is None else ~keeps
            differs &= has_data | ~drops
            if (should_be_gone := has_data & drops).any():
                lacks = self.mask.lacks(box)
                differs |= should_be_gone if lacks is None else should_be_gone & ~lacks
        return bool(differs.any() and (differs & ~self.source.lacks(self.index, box)).any())


def _recorded_mask(sidecar: Sidecar) -> Volume | None:
    recorded = sidecar.meta.ct_mask
    place = locate(recorded.place, sidecar) if recorded else None
    return None if place is None else open_volume(place, str(place), quickly=True)


def _sample(sidecar: Sidecar) -> list[Region]:
    """Pick stored bricks to compare, and a few anywhere, in case the source has gained data."""
    region, brick = sidecar.packed_region, sidecar.brick_shape
    stored = np.unravel_index(
        scattered_bricks(sidecar, region, _STORED_BRICKS), sidecar.table.shape
    )
    grid = region.in_bricks(brick)
    others = np.random.default_rng(0).integers(grid.start, grid.stop, (_OTHER_BRICKS, 3))
    cells = dict.fromkeys(map(Region.cell, (*np.transpose(stored), *others)))
    most = max(_SAMPLE_BYTES // sidecar.row_bytes, 1)
    return [cell.in_voxels(brick).clip(region) for cell in cells][:most]


def _affordable(boxes: list[Region], volume: Volume, chunk: Shape | None) -> list[Region]:
    """Trim the sample to what `volume` can decode quickly. `chunk` counts the field's voxels."""
    if chunk is None or volume.chunk is None:
        return boxes
    across = max(math.prod(box.in_bricks(chunk).shape[1:]) for box in boxes)
    layer_bytes = across * math.prod(volume.chunk) * volume.dtype.itemsize
    boxes = boxes[: max(_SAMPLE_BYTES // layer_bytes, 1)]
    depth = chunk[0] * max(_SAMPLE_BYTES // (len(boxes) * layer_bytes), 1)
    return [box.along(0, box.start[0], min(box.start[0] + depth, box.stop[0])) for box in boxes]

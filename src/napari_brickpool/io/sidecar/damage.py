"""Detect damaged bricks: those that fail their checksums or, without any, hold only zeros.

No packer stores a brick of zeros, but a download that reserved its files leaves them.
"""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, triple
from napari_brickpool.io.paths import FETCH_AGAIN
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.model.kinds import Kind

_ZERO = np.uint8(0)
_SCATTERED = np.arange(1, 18) * 0.618034 % 1
"""Probe positions spread over a brick of any shape, as fractions of its length."""


class Damaged(BrickpoolError):
    @classmethod
    def of(cls, sidecar: Sidecar, cells: NDArray[np.integer]) -> "Damaged":
        """Make the error for the damaged `cells`, which are flat indices into the brick grid."""
        first = triple(np.unravel_index(cells.min(), sidecar.table.shape))
        voxels = Region.cell(first).in_voxels(sidecar.brick_shape).clip(Region.whole(sidecar.shape))
        cause = (
            "is stored as zeros, as an unfinished download leaves it"
            if sidecar.checksums is None
            else "fails its checksum: it has changed since it was packed"
        )
        more = f" At least {len(cells) - 1:,} more are damaged too." if len(cells) > 1 else ""
        return cls(
            f"{sidecar.path} is damaged. The brick {first}, at {voxels}, {cause}.{more} "
            f"{FETCH_AGAIN} `brickpool verify` lists all damaged bricks."
        )


def are_blank(
    bricks: NDArray[np.uint8], chosen: NDArray[np.integer] | None = None, fill: np.generic = _ZERO
) -> NDArray[np.bool_]:
    """Mark the rows of `(n, bytes)` that hold only the bits `fill`. One probe rules out most."""
    bricks = bricks.view(fill.dtype)
    probes = (_SCATTERED * bricks.shape[1]).astype(np.intp)
    chosen = np.arange(len(bricks)) if chosen is None else chosen
    blank = np.asarray(bricks[chosen, probes[0]] == fill)
    blank[blank] = (bricks[np.ix_(chosen[blank], probes)] == fill).all(axis=1)
    blank[blank] = [not np.count_nonzero(bricks[index] != fill) for index in chosen[blank]]
    return blank


def lacks_data(is_blank: NDArray[np.bool_], kind: Kind) -> NDArray[np.bool_]:
    """Reduce `(channels, n)` blank flags to `(n,)`: all channels blank, or for normals any."""
    return np.asarray(is_blank.any(axis=0) if kind.fills_every_channel else is_blank.all(axis=0))


def are_wholly_blank(bricks: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Mark the bricks of `(channels, n, brick voxels)` that are zeros in every channel."""
    return np.asarray(np.all([are_blank(channel) for channel in bricks], axis=0))

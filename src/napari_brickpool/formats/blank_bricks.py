"""Stored bricks of zeros. No packer writes them, but a download that reserved its files does."""

import numpy as np
from numpy.typing import NDArray

_SCATTERED = np.arange(1, 18) * 0.618034 % 1
"""Places all over a brick of any shape, as shares of its voxels."""


def are_blank(
    bricks: NDArray[np.uint8], chosen: NDArray[np.integer] | None = None
) -> NDArray[np.bool_]:
    """Of `(n, brick voxels)`. One byte clears most bricks, so this costs a load next to nothing."""
    probes = (_SCATTERED * bricks.shape[1]).astype(np.intp)
    chosen = np.arange(len(bricks)) if chosen is None else chosen
    blank = np.asarray(bricks[chosen, probes[0]] == 0)
    blank[blank] = ~bricks[np.ix_(chosen[blank], probes)].any(axis=1)
    blank[blank] = [not np.count_nonzero(bricks[index]) for index in chosen[blank]]
    return blank


def are_wholly_blank(bricks: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """In every channel of `(channels, n, brick voxels)`."""
    return np.asarray(np.all([are_blank(channel) for channel in bricks], axis=0))

"""The settings of the solvers, with their defaults and limits."""

import math
from dataclasses import dataclass

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region

SIGMAS, RHOS = (0.5, 8.0), (0.5, 16.0)
MAX_PATCH_SIDE = 1025
"""The most vertices along one side of a traced patch."""
MAX_CORRECTIONS = 32
FARTHEST_SNAP = 6
"""A click moves by at most this many voxels onto its sheet."""
BETA, MAX_LABELS = 130, 255
_MAX_LABELLED_VOXELS = 2**30


def check_size_to_label(region: Region) -> None:
    if math.prod(region.shape) > _MAX_LABELLED_VOXELS:
        raise BrickpoolError(
            f"The region has over {_MAX_LABELLED_VOXELS:,} voxels, which is too many to label. "
            "Narrow it with roi, or under Region in the Brick pool dock."
        )


@dataclass(frozen=True)
class Scales:
    """How the structure tensor looks at a scan. Lengths count the voxel's shortest side."""

    sigma: float = 1
    """The blur under which gradients are taken."""
    rho: float = 3
    """The radius over which their directions are averaged."""
    least_coherence: float = 0.35
    """Directions that are less clear than this are no data."""

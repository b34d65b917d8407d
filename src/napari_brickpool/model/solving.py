"""The settings of the solvers, with their defaults and limits."""

from dataclasses import dataclass

SIGMAS, RHOS = (0.5, 8.0), (0.5, 16.0)
MAX_PATCH_SIDE = 1025
"""The most vertices along one side of a traced patch."""
MAX_CORRECTIONS = 32
FARTHEST_SNAP = 6
"""A click moves by at most this many voxels onto its sheet."""
BETA, MAX_LABELS = 130, 255


@dataclass(frozen=True)
class Scales:
    """How the structure tensor looks at a scan. Lengths count the voxel's shortest side."""

    sigma: float = 1
    """The blur under which gradients are taken."""
    rho: float = 3
    """The radius over which their directions are averaged."""
    least_coherence: float = 0.35
    """Directions that are less clear than this are no data."""

"""What bricks of zeros say about a source."""

from napari_brickpool.formats.sidecar import Sidecar
from napari_brickpool.sources.brick_source import BrickSource


def why_suspect(source: BrickSource, blank: int, loaded: int) -> str:
    """Not an error: a hand-made sidecar may store empty bricks, and Zarr often does."""
    if not blank:
        return ""
    if isinstance(source, Sidecar):
        return (
            f"{blank:,} of the {loaded:,} bricks loaded from {source.path} are stored as zeros, "
            "as an unfinished download leaves them. Run `brickpool verify` on it."
        )
    if blank < loaded:
        return ""
    return (
        f"Each of the {loaded:,} chunks read from {source.path} so far is missing or all zeros. "
        "Check the region, and that this level's chunks are there."
    )

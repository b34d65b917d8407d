"""Warnings about bricks of zeros that may be right. Those that cannot be are errors."""

import inspect
import warnings

from napari_brickpool.sources.brick_source import BrickSource


def why_suspect(source: BrickSource, blank: int, loaded: int) -> str:
    """Empty unless `blank` of the `loaded` bricks being zeros is worth a warning."""
    if not blank:
        return ""
    if not source.may_store_zeros:  # their checksums hold, so they were packed like this
        return (
            f"{blank:,} of the {loaded:,} bricks loaded from {source.path} were packed with one "
            "component of the normals missing. Run `brickpool verify` on it."
        )
    if blank < loaded:
        return ""
    return (
        f"Each of the {loaded:,} chunks read from {source.path} so far is missing or all zeros. "
        "Check the region, and that this level's chunks are there."
    )


def warn_the_caller(message: str) -> None:
    """At the line that called this package, however deep the damage was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("napari_brickpool", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)

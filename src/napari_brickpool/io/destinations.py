"""Refuse an output path that lies inside a source, a sidecar, a Zarr store or a surface."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.reader import COORDS
from napari_brickpool.io.tifxyz import belongs_to_surface
from napari_brickpool.io.zarr import ome


def check_outside_data(target: Path, sources: Iterable[Place] = ()) -> None:
    real = Path(os.path.realpath(target))
    places = {real, *real.parents}
    with suppress(OSError):
        if target.is_symlink():  # writing replaces the link itself, so check its folders too
            places |= {*Path(os.path.realpath(target.parent), target.name).parents}
    identities = {identity for place in places for identity in _identities(place)}
    for source in sources:
        if isinstance(source, Path) and not identities.isdisjoint(_identities(source)):
            raise BrickpoolError(
                f"{target} is, or is inside, the source {source}, which is never written to. "
                "Choose another place."
            )
    if belongs_to_surface(real):
        raise BrickpoolError(
            f"{target} is inside the tifxyz surface {real.parent}, which is never written to. "
            "Choose another folder."
        )
    for folder in real.parents:
        if (is_sidecar := os.path.lexists(folder / COORDS)) or ome.is_node(folder):
            raise BrickpoolError(
                f"{target} is inside the {'sidecar' if is_sidecar else 'Zarr store'} {folder}, "
                "which is never written to. Choose another folder."
            )


def _identities(path: Path) -> list[object]:
    """Give the real path, and the inode too, since a drive may ignore case or be mounted twice."""
    found: list[object] = [os.path.realpath(path)]
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            found.append((status.st_dev, status.st_ino))
    return found

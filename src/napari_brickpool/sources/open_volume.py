"""Open a path or an array that a user gives as a `Volume`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.array_files import open_npy, open_tiff
from napari_brickpool.io.paths import (
    TIFF_SUFFIXES,
    Place,
    no_such_place,
    reading,
    tidied,
    tiff_files,
    user_place,
)
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.reader import Sidecar, open_sidecar
from napari_brickpool.io.sidecar.volume import SidecarVolume, guess_kind
from napari_brickpool.io.volume import ArrayVolume, Channel, Volume
from napari_brickpool.io.zarr import ome
from napari_brickpool.io.zarr.codecs import UnknownCodec
from napari_brickpool.io.zarr.volume import ZarrVolume
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.sidecar_search import is_sidecar


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Address)


def stored_channels(source: BrickSource) -> list[SidecarVolume] | list[Channel]:
    """Give the sources from which `pack` copies the opened version of `source`."""
    return [sidecar_volume(source.sidecar)] if source.sidecar else list(source.members)


def sidecar_volume(sidecar: Sidecar) -> SidecarVolume:
    return SidecarVolume(sidecar, guess_kind(sidecar))


def source_path(source: Any) -> Place:
    """Turn a user's path into a place. A Zarr metadata file stands for its folder."""
    path = tidied(user_place(source))
    return path.parent if path.name in ome.METADATA_FILES else path


def open_volume(
    source: Any,
    label: str,
    level: str | None = None,
    *,
    t: int | None = None,
    quickly: bool = False,
) -> Volume:
    """Open an array or a path. `label` names a source that has no path in messages.

    Use `quickly` to read only a few voxels: the files are then not listed or checked in advance.
    """
    return open_series(source, label, level, quickly=quickly).at(t)


def open_series(
    source: Any, label: str, level: str | None = None, *, quickly: bool = False
) -> Volume:
    """Do as `open_volume` does, but leave any time point still to be chosen."""
    if isinstance(source, Volume):
        return source
    if folder := _folder_of_zarr_array(source):
        with suppress(UnknownCodec):  # then read it through zarr-python, which has more codecs
            return open_series(folder, label, level)
    if not is_path(source):
        if not (hasattr(source, "shape") and hasattr(source, "dtype")):
            raise BrickpoolError(f"{label} is a {type(source).__name__}. Give an array or a path.")
        return ArrayVolume(label, None, lambda: source)
    path = source_path(source)
    with reading(path):
        if ome.is_node(path) or (ome.is_node(path.parent) and not path.is_file()):
            return ZarrVolume(ome.find_array(path, level), lists=not quickly)
        if not (path.is_dir() or path.exists()):
            raise no_such_place(path)
        if level is not None and (path / level).is_dir():
            return open_series(path / level, label, quickly=quickly)
        if level is not None:
            raise BrickpoolError(f"{path} has no level {level}. Leave that out, or check the path.")
        if path.is_dir() and is_sidecar(path):
            return sidecar_volume(open_sidecar(path))
        if isinstance(path, Address):
            raise BrickpoolError(
                f"{path} is no Zarr store and no sidecar. Other sources must be downloaded first."
            )
        if path.suffix.lower() == ".npy":
            return open_npy(path)
        if tiff_files(path) if path.is_dir() else path.suffix.lower() in TIFF_SUFFIXES:
            return open_tiff(path, quickly=quickly)
        if path.is_dir() and ome.present_levels(path):  # levels downloaded without their root
            raise BrickpoolError(f"{path} has no Zarr attributes. {ome.other_levels(path)}")
        ome.check_has_header(path)
    raise BrickpoolError(
        f"{path} is nothing that can be read. Give a Zarr array or store, a .npy file, a TIFF "
        "stack or a folder of TIFF planes, a dataset folder or a *.lasagna.json."
    )


def _folder_of_zarr_array(source: Any) -> Path | None:
    """Find a zarr-python array's local folder, so that its chunks can be listed and named."""
    if type(source).__module__.startswith("zarr.") and hasattr(source, "shape"):
        root = getattr(source.store, "root", None)
        if isinstance(root, Path) and ome.is_array(root / source.path):
            return Path(root / source.path)
    return None

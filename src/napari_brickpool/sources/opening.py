"""From what a user gives as a source to its channels."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats import ome
from napari_brickpool.formats.array_files import TIFF_SUFFIXES, open_npy, open_tiff, tiff_files
from napari_brickpool.formats.files import reading, user_path
from napari_brickpool.formats.sidecar import open_sidecar
from napari_brickpool.formats.sidecar_volume import SidecarVolume
from napari_brickpool.formats.volume import ArrayVolume, Channel, Volume
from napari_brickpool.formats.zarr_codecs import UnknownCodec
from napari_brickpool.formats.zarr_volume import ZarrVolume
from napari_brickpool.sources.discovery import is_sidecar


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def source_path(source: Any) -> Path:
    """A file dialog can pick only a file of a Zarr store."""
    path = Path(os.path.normpath(user_path(source)))
    return path.parent if path.name in ome.METADATA_FILES else path


def open_volume(source: Any, label: str, level: str | None = None) -> Volume:
    """`label` is what messages call a source that has no path."""
    if isinstance(source, Volume):
        return source
    if folder := _folder_of_zarr_array(source):
        with suppress(UnknownCodec):  # zarr itself knows more of them
            return open_volume(folder, label, level)
    if not is_path(source):
        if not (hasattr(source, "shape") and hasattr(source, "dtype")):
            raise BrickpoolError(f"{label} is a {type(source).__name__}. Give an array or a path.")
        return ArrayVolume(label, None, lambda: source)
    path = source_path(source)
    with reading(path):
        if ome.is_node(path) or (ome.is_node(path.parent) and not path.is_file()):
            return ZarrVolume(ome.find_array(path, level))
        if not path.exists():
            raise BrickpoolError(f"{path} does not exist. Check the path.")
        if level is not None and (path / level).is_dir():
            return open_volume(path / level, label)
        if level is not None:
            raise BrickpoolError(f"{path} has no level {level}. Leave that out, or check the path.")
        if path.is_dir() and is_sidecar(path):
            return SidecarVolume(open_sidecar(path))
        if path.suffix.lower() == ".npy":
            return open_npy(path)
        if tiff_files(path) if path.is_dir() else path.suffix.lower() in TIFF_SUFFIXES:
            return open_tiff(path)
        if path.is_dir() and ome.present_levels(path):  # levels downloaded without their root
            raise BrickpoolError(f"{path} has no Zarr attributes. {ome.other_levels(path)}")
    raise BrickpoolError(
        f"{path} is nothing that can be packed. Give a Zarr array or store, a .npy file, a TIFF "
        "stack or a folder of TIFF planes, a dataset folder or a *.lasagna.json."
    )


def _folder_of_zarr_array(source: Any) -> Path | None:
    """By its path, its chunks can be listed and named."""
    if type(source).__module__.startswith("zarr.") and hasattr(source, "shape"):
        root = getattr(source.store, "root", None)
        if isinstance(root, Path) and ome.is_array(root / source.path):
            return Path(root / source.path)
    return None


def channels_of(volume: Volume, first: int = 0) -> list[Channel]:
    """`first` is the number of channels that come before these in the sidecar."""
    own = None
    if volume.channels == 1 and (path := volume.path) is not None:
        is_level = isinstance(volume, ZarrVolume) and (
            path.name.isdecimal() or ome.is_node(path.parent)
        )
        own = f"{path.parent.name}/{path.name}" if is_level else path.name
    # A store's own name often says more than its label, as in scroll_nx.ome.zarr.
    is_telling = own is not None and re.search(r"n[xyz]|grad|sdt", own, re.IGNORECASE)
    return [
        Channel(volume, index, (own if is_telling else name or own) or f"channel_{first + index}")
        for index, name in enumerate(volume.names)
    ]

"""Read tifxyz surfaces: folders whose `x.tif`, `y.tif` and `z.tif` hold a vertex per pixel.

A surface's `meta.json` is not used, because its `scale` and `bbox` are often wrong.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.io.files import read_small_file
from napari_brickpool.io.maps import check_complete
from napari_brickpool.io.paths import (
    FETCH_AGAIN,
    PathLike,
    file_stamp,
    no_such_place,
    reading,
    user_place,
)
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.results import RECORD
from napari_brickpool.model.sections import Grid

MAX_VERTICES = 2**25
MAX_DEPTH = 3

_MAX_MASK_PIXELS = 2**30
_MASK_KEEPS = 255
_PART = re.compile(r"(x|y|z|mask)\.tiff?", re.IGNORECASE)


def find_surfaces(given: PathLike) -> dict[str, Path]:
    """Map names to surface folders. `given` is a surface, a file in one, or a folder of them."""
    if not isinstance(path := user_place(given), Path):
        raise BrickpoolError(f"{path} is remote. Download it, and give its path.")
    with reading(path):
        if not path.exists():
            raise no_such_place(path)
        is_part = is_own_file(path.name) and path.is_file()
        root = Path(os.path.normpath(path.parent if is_part else path))
        found = sorted(_surfaces_under(root, MAX_DEPTH)) if root.is_dir() else []
    if not found:
        raise BrickpoolError(
            f"{path} is no tifxyz surface, and none lies up to {MAX_DEPTH} folders below it. Give "
            "a folder with x.tif, y.tif and z.tif, or a folder of those."
        )
    return {f.name if f == root else f.relative_to(root).as_posix(): f for f in found}


def belongs_to_surface(path: Path) -> bool:
    """Whether `path` is in a surface. Without a `meta.json`, only x, y, z and mask files count."""
    if _calls_itself_tifxyz(folder := path.parent):
        return True
    if os.path.lexists(folder / "meta.json") or _PART.fullmatch(path.name):
        with suppress(OSError):
            axes = _axes_among(file.name for file in folder.iterdir())
            return len(axes) == 3 and not _is_our_export(path)
    return False


def is_surface(folder: Path) -> bool:
    """Whether `folder` is a surface: it has all three axes, or some and says that it is one."""
    with suppress(OSError):
        return _is_surface(folder, _axes_among(file.name for file in folder.iterdir()))
    return False


def is_own_file(name: str) -> bool:
    """Whether a file of that name is one of those that make up a surface."""
    return bool(_PART.fullmatch(name)) or name == "meta.json"


def read_tifxyz(folder: Path) -> Grid:
    """Read the vertices, with NaN for holes: as in VC3D, where z <= 0 or the mask is under 255."""
    parts: dict[str, Path] = {}
    with reading(folder):
        for file in sorted(folder.iterdir()):
            if (match := _PART.fullmatch(file.name)) is None:
                continue
            if (other := parts.setdefault(match[1].lower(), file)) != file:
                raise BrickpoolError(f"{folder} has {other.name} and {file.name}. Remove one.")
    if missing := [f"{name}.tif" for name in "xyz" if name not in parts]:
        raise BrickpoolError(f"{folder} lacks {' and '.join(missing)}. {FETCH_AGAIN}")
    z, y, x = (_read_image(parts[name], is_mask=False) for name in "zyx")
    if not x.shape == y.shape == z.shape:
        shapes = ", ".join(format_shape(each.shape) for each in (x, y, z))
        raise BrickpoolError(f"{folder}: x, y and z differ in size ({shapes}). {FETCH_AGAIN}")
    with np.errstate(over="ignore"):
        grid: Grid = np.stack((z, y, x), -1, dtype=np.float32)
    is_given = np.isfinite(grid).all(-1) & (grid != -1).any(-1)
    is_valid = is_given & (grid[..., 0] > 0)
    if is_given.any() and not is_valid.any():
        raise BrickpoolError(
            f"{folder} has no vertex with a z above 0, and all others count as holes. Check "
            f"{parts['z'].name}, or save the surface again."
        )
    if "mask" in parts and is_valid.any():
        is_valid &= _kept(parts["mask"], z.shape)
        if not is_valid.any():
            raise BrickpoolError(
                f"{parts['mask']} hides the whole surface, because every value under "
                f"{_MASK_KEEPS} is a hole. Save it with {_MASK_KEEPS} where the surface is valid, "
                "or remove it."
            )
    grid[~is_valid] = np.nan
    return grid


def _surfaces_under(folder: Path, depth: int) -> list[Path]:
    """List the surfaces below `folder`. Damaged ones count, so that reading reports them."""
    check_stop()
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return [folder]
    axes = _axes_among(entry.name for entry in entries)
    if _is_surface(folder, axes):
        return [folder]
    below = [
        surface
        for entry in (entries if depth and not ome.is_node(folder) else ())
        if not entry.name.startswith((".", "__MACOSX")) and entry.is_dir()
        for surface in _surfaces_under(Path(entry.path), depth - 1)
    ]
    return below or ([folder] if axes or _calls_itself_tifxyz(folder) else [])


def _is_surface(folder: Path, axes: set[str]) -> bool:
    return len(axes) == 3 or (bool(axes) and _calls_itself_tifxyz(folder))


def _axes_among(names: Iterable[str]) -> set[str]:
    return {match[1].lower() for name in names if (match := _PART.fullmatch(name))} - {"mask"}


def _calls_itself_tifxyz(folder: Path) -> bool:
    with suppress(BrickpoolError):
        return b'"tifxyz"' in read_small_file(folder / "meta.json")
    return False


def _is_our_export(path: Path) -> bool:
    import tifffile

    with suppress(Exception):  # the libraries raise many types
        file_stamp(path)
        with tifffile.TiffFile(path) as tiff:
            return any(RECORD in notes for notes in tiff.shaped_metadata or ())
    return False


def _kept(path: Path, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Mark the vertices that a mask keeps. In a finer mask, all their pixels must keep them."""
    mask = _read_image(path, is_mask=True)
    if any(side % own for side, own in zip(mask.shape, shape, strict=True)):
        raise BrickpoolError(
            f"{path} is {format_shape(mask.shape)}, which is no multiple of the surface's "
            f"{format_shape(shape)}. Make it anew, or remove it."
        )
    if mask.dtype == np.uint16 and mask.max() > _MASK_KEEPS:  # the mask spans 16 bits
        mask = mask >> 8
    blocks = mask.reshape(shape[0], len(mask) // shape[0], shape[1], -1)
    return np.asarray((blocks if blocks.dtype == bool else blocks >= _MASK_KEEPS).all((1, 3)))


def _read_image(path: Path, *, is_mask: bool) -> NDArray[Any]:
    """Read one coordinate image, or the first page and channel of a mask."""
    import tifffile

    file_stamp(path)  # a pipe would hang
    try:
        with tifffile.TiffFile(path) as tiff:
            page, most = tiff.pages.first, _MAX_MASK_PIXELS if is_mask else MAX_VERTICES
            if not 0 < page.size <= most:
                raise BrickpoolError(
                    f"{path} is {format_shape(page.shape)}, and the limit is {most:,} pixels. "
                    "Split the surface, or save it more coarsely."
                )
            if not is_mask and (page.ndim != 2 or page.dtype is None or page.bitspersample < 16):
                raise ValueError("it is a picture, not coordinates")
            if not is_mask and len(tiff.series[0]) > 1:
                raise ValueError("it has several pages")
            check_complete(tiff)
            if not is_mask and not (all(page.dataoffsets) and all(page.databytecounts)):
                raise ValueError("some of its strips or tiles were never written")
            values = page.asarray()
            return np.asarray(values.take(0, page.axes.index("S")) if "S" in page.axes else values)
    except BrickpoolError:
        raise
    except Exception as error:  # the libraries raise many types
        raise BrickpoolError(f"Cannot read {path}: {error}. {FETCH_AGAIN}") from None

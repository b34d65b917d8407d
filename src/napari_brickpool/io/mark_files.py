"""Put a file of points, or a tifxyz folder, in its place: whole, and only where it may go."""

import json
import os
import shutil
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.io.atomic_write import published, set_aside, writing
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.manifest import MANIFEST_SUFFIX, SCROLL_FILE
from napari_brickpool.io.paths import Place
from napari_brickpool.io.tifxyz import is_own_file, is_surface
from napari_brickpool.model.sections import Grid


def write_text(path: Path, text: str, force: bool, sources: Sequence[Place]) -> None:
    try:
        content = text.encode()
    except UnicodeEncodeError as error:
        raise BrickpoolError(
            f"Cannot write {path}: a name or note holds {text[error.start]!r}, which is no "
            "character. Remove it."
        ) from None
    _check_file(path, force, sources)
    with published(path) as draft:
        _check_file(path, force, sources)  # again, since another writer may have had its turn
        draft.write_bytes(content)


def write_tifxyz(
    folder: Path, grid: Grid, steps: tuple[float, float], force: bool, sources: Sequence[Place]
) -> None:
    """Write vertices that lie `steps` apart from row to row and from column to column.

    Whatever else the folder of an old surface holds is kept, but not its mask.
    """
    import tifffile

    check_surface_folder(folder, force, sources)
    folder, xyz = Path(os.path.realpath(folder)), grid[..., ::-1]
    meta = {
        "type": "seg",
        "format": "tifxyz",
        "uuid": folder.name,
        "scale": [float(f"{1 / step:.6g}") for step in steps[::-1]],
        "bbox": [np.nanmin(xyz, (0, 1)).tolist(), np.nanmax(xyz, (0, 1)).tolist()],
    }
    previous = set_aside(folder)
    try:
        with published(folder) as draft:
            check_surface_folder(folder, force, sources)
            draft.mkdir()
            for old in folder.iterdir() if folder.exists() else ():
                if old.is_dir() and not old.is_symlink():
                    shutil.copytree(old, draft / old.name, symlinks=True)
                elif not is_own_file(old.name):
                    shutil.copy2(old, draft, follow_symlinks=False)
            for name, values in zip("xyz", np.moveaxis(xyz, -1, 0), strict=True):
                # On a file, tifffile would overlook a full disk at its last flush.
                tifffile.imwrite(image := BytesIO(), np.nan_to_num(values, nan=-1), metadata=None)
                (draft / f"{name}.tif").write_bytes(image.getbuffer())
            (draft / "meta.json").write_text(json.dumps(meta, indent=2) + "\n")
            if folder.exists():
                shutil.rmtree(previous, ignore_errors=True)
                folder.rename(previous)
    except BaseException:
        if previous.exists() and not folder.exists():
            previous.rename(folder)
        raise
    shutil.rmtree(previous, ignore_errors=True)


def check_surface_folder(folder: Path, force: bool, sources: Sequence[Place]) -> None:
    with writing(folder):
        check_outside_data(folder, sources)
        if not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir())):
            return
    if not is_surface(folder):
        raise BrickpoolError(
            f"{folder} already exists and is no tifxyz surface, so it is never replaced. Choose a "
            "new or empty folder."
        )
    for source in (Path(os.path.realpath(each)) for each in sources if isinstance(each, Path)):
        if source.is_relative_to(os.path.realpath(folder)):
            raise BrickpoolError(
                f"{folder} holds the source {source}, which is never written to. Choose another "
                "folder."
            )
    _check_force(folder, force)


def _check_file(path: Path, force: bool, sources: Sequence[Place]) -> None:
    with writing(path):
        if path.is_dir():
            raise BrickpoolError(f"{path} is a folder. Give a file name.")
        check_outside_data(path, sources)
    if (name := path.name.lower()) == SCROLL_FILE or name.endswith(MANIFEST_SUFFIX):
        raise BrickpoolError(f"{path} has the name of a dataset's own file. Choose another name.")
    _check_force(path, force)


def _check_force(path: Path, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise BrickpoolError(
            f"{path} already exists. Choose another name, or replace it with "
            f"{option('force', True)}."
        )

"""Write a preview to a file, whole or not at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.picture import Picture
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.destinations import check_outside_data
from napari_brickpool.formats.places import reading
from napari_brickpool.formats.publishing import published

ARRAY_SUFFIXES, PICTURE_SUFFIXES = (".npy", ".tif", ".tiff"), (".png",)


def check_destination(path: Path) -> None:
    """Refuse, before any work is done, what could not or must not be written."""
    if path.suffix.lower() not in ARRAY_SUFFIXES + PICTURE_SUFFIXES:
        raise BrickpoolError(f"Cannot tell the format of {path}. End it in .npy, .tif or .png.")
    with reading(path):
        if path.is_dir():
            raise BrickpoolError(f"{path} is a folder. Give a file name.")
    check_outside_data(path)


def save_array(path: Path, values: NDArray[Any]) -> None:
    """Exact values, as `.npy` or as a TIFF with one page for each channel."""
    import tifffile

    with published(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, values)
        else:
            tifffile.imwrite(file, values, photometric="minisblack")


def save_png(path: Path, pictures: Sequence[Picture]) -> None:
    """The pictures side by side. Values are grey, and no data is transparent."""
    from PIL import Image

    with published(path) as draft:
        Image.fromarray(np.hstack([_rgba(picture) for picture in pictures])).save(draft, "PNG")


def _rgba(picture: Picture) -> NDArray[np.uint8]:
    if picture.colormap is None:
        return picture.pixels
    grey = np.interp(picture.pixels, picture.contrast.limits, (0, 255)).round()
    alpha = np.where(np.isnan(grey), 0, 255)
    return np.asarray(np.nan_to_num(np.stack((grey, grey, grey, alpha), axis=-1)), np.uint8)

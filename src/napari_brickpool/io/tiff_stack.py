"""Work out which pages of an open TIFF are which planes, from what the file declares."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.io.volume import RGB
from napari_brickpool.model.units import MICROMETRES_IN, Triple

Plane = tuple[Path, int | None]
"""A file, and the offset of a page's header in it. None means the file's first page."""

_RGB_PHOTOMETRIC = 2
_OF_ANY_CHANNEL = {"ID", "SamplesPerPixel"}
_AXIS_NAMES = {"T": "t", "Z": "z", "C": "c", "S": "sample", "Y": "y", "X": "x"}
"""By tifffile's letters. Any other axis, such as a plain sequence of pages, has no meaning."""


@dataclass(frozen=True)
class Stack:
    """What a TIFF declares about its image."""

    axes: list[str]
    shape: tuple[int, ...]
    channels: list[tuple[str | None, str | None]]
    """The name and the colour of each, if the file gives them."""
    voxel_um: Triple | None = None


def description_file(description: str | None) -> str | None:
    """Return the name of the file that holds the OME description, if this only points to it."""
    pointers = _elements(description, "BinaryOnly")
    return pointers[0].get("MetadataFile") if pointers else None


def files_named(description: str | None) -> set[str]:
    """List the files in which an OME description says that planes lie."""
    return {each.get("FileName", "") for each in _elements(description, "TiffData/{*}UUID")} - {""}


def borrowed(description: str) -> str:
    """Drop the UUID of another file's description, or tifffile takes this file for that one."""
    root = ElementTree.fromstring(description)
    root.attrib.pop("UUID", None)
    return ElementTree.tostring(root, "unicode")


def spans_files(tiff: Any) -> bool:
    """Whether the OME description puts planes in more than one file."""
    return len({each.text for each in _elements(tiff.ome_metadata, "TiffData/{*}UUID")}) > 1


def of_pages(tiff: Any, count: int, path: Path) -> Stack:
    """Describe a stack of `count` z planes, each like the file's first page."""
    page = tiff.pages.first
    if page.axes.replace("S", "") != "YX":
        raise BrickpoolError(f"{path} is not a plane. Give a file for each plane, or one stack.")
    axes = ["z", *map(_AXIS_NAMES.__getitem__, page.axes)]
    return Stack(axes, (count, *page.shape), _channels(tiff))


def describe(tiff: Any, path: Path) -> Stack:
    """Refuse a file that is not one whole stack."""
    series = tiff.series[0]
    declared = sum(
        each.find("{*}TiffData") is not None for each in _elements(tiff.ome_metadata, "Pixels")
    )
    # tifffile skips an image whose description it cannot follow, or takes the file's order.
    followed = sum(each.kind in ("ome", "mmstack") for each in tiff.series)
    if followed < declared:
        raise BrickpoolError(
            f"The pages of {path} do not match its OME description. Copy all files of the stack "
            "under their own names, or save it anew."
        )
    if len(tiff.series) > 1 and all(each.shape == series.shape[-2:] for each in tiff.series):
        return of_pages(tiff, len(tiff.series), path)  # written a page at a time
    letters = series.axes[:-2] + series.axes[-2:].replace("QQ", "YX")
    if letters == "CYX" and not _has_true_channels(tiff):
        letters = "ZYX"
    form = f"{path} has the axes {series.axes} ({format_shape(series.shape)})"
    if not letters.replace("S", "").endswith("YX") or series.ndim < 3:
        raise BrickpoolError(f"{form}. Give a stack with the axes ZYX, or a folder of planes.")
    if not set(letters) - set("CSYX"):
        raise BrickpoolError(
            f"{form}, and so describes colours or channels of one plane. If they are z planes, "
            "save them with the axes ZYX."
        )
    if len(tiff.series) > 1:
        raise _not_one_stack(path)
    axes = [_AXIS_NAMES.get(letter, "") for letter in letters]
    return Stack(axes, series.shape, _channels(tiff), _voxel_um(tiff))


def _channels(tiff: Any) -> list[tuple[str | None, str | None]]:
    if tiff.pages.first.photometric == _RGB_PHOTOMETRIC:
        return [*RGB.items(), *[(None, None)] * (tiff.pages.first.samplesperpixel - len(RGB))]
    if channels := _elements(tiff.ome_metadata, "Channel"):
        codes = (each.get("Color", "") for each in channels)  # signed 32-bit RGBA
        colours = (
            f"#{int(n) >> 8 & 0xFFFFFF:06x}" if n.lstrip("-").isdecimal() else None for n in codes
        )
        return [(each.get("Name"), own) for each, own in zip(channels, colours, strict=True)]
    tables = np.reshape((tiff.imagej_metadata or {}).get("LUTs", ()), (-1, 3, 256))
    return [(None, f"#{bytes(table[:, -1]).hex()}") for table in tables]


def _voxel_um(tiff: Any) -> Triple | None:
    """Give the voxel's size, if OME or ImageJ metadata state all three sides in a known unit."""
    sizes: list[tuple[Any, Any]] = []
    if pixels := _elements(tiff.ome_metadata, "Pixels"):
        keys = (f"PhysicalSize{axis}" for axis in "ZYX")
        sizes = [(pixels[0].get(key), pixels[0].get(f"{key}Unit", "µm")) for key in keys]
    elif (notes := tiff.imagej_metadata) and all(across := tiff.pages.first.resolution):
        unit = str(notes.get("unit")).replace("\\u00B5", "µ")
        sizes = [(notes.get("spacing"), notes.get("zunit", unit))]
        sizes += [(1 / across[1], notes.get("yunit", unit)), (1 / across[0], unit)]
    with suppress(KeyError, TypeError, ValueError):
        z, y, x = (float(size) * MICROMETRES_IN[unit] for size, unit in sizes)
        return z, y, x
    return None


def planes(tiff: Any, stack: Stack, path: Path) -> list[Plane]:
    """List the pages of a file in the order of its stack's axes."""
    pages = [page for series in tiff.series for page in series]
    if missing := [z for z, page in enumerate(pages) if page is None]:
        raise BrickpoolError(
            f"{path} declares {len(pages):,} planes, and lacks {len(missing):,} of them, first "
            f"z {missing[0]}. Copy all files of the stack under their own names, or save it anew."
        )
    if len(pages) * math.prod(pages[0].shape) != math.prod(stack.shape) or not _is_plane(pages[0]):
        raise _not_one_stack(path)
    return [(Path(page.parent.filehandle.path), page.offset) for page in pages]


def _is_plane(page: Any) -> bool:
    return bool(page.keyframe.imagedepth == 1)


def _has_true_channels(tiff: Any) -> bool:
    """Tell real channels, which have names or colours, from planes labelled so by default."""
    series = tiff.series[0]
    if series.kind == "ome":
        channels = _elements(tiff.ome_metadata, "Channel")
        return any(each.attrib.keys() - _OF_ANY_CHANNEL for each in channels)
    if series.kind == "imagej":
        return bool(tiff.imagej_metadata.get("mode") in ("composite", "color"))
    return True


def _elements(description: str | None, tag: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(description).findall(f".//{{*}}{tag}") if description else []


def _not_one_stack(path: Path) -> BrickpoolError:
    return BrickpoolError(
        f"{path} does not hold one stack with a page for each plane. Save it as one."
    )

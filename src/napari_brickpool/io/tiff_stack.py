"""Work out which pages of an open TIFF are the z planes, from what the file declares."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape

Plane = tuple[Path, int | None]
"""A file, and the offset of a page's header in it. None means the file's first page."""

_OF_ANY_CHANNEL = {"ID", "SamplesPerPixel"}


def description_file(description: str | None) -> str | None:
    """Return the name of the file that holds the OME description, if this only points to it."""
    pointers = _elements(description, "BinaryOnly")
    return pointers[0].get("MetadataFile") if pointers else None


def borrowed(description: str) -> str:
    """Drop the UUID of another file's description, or tifffile takes this file for that one."""
    root = ElementTree.fromstring(description)
    root.attrib.pop("UUID", None)
    return ElementTree.tostring(root, "unicode")


def spans_files(tiff: Any) -> bool:
    """Whether the OME description puts planes in more than one file."""
    return len({each.text for each in _elements(tiff.ome_metadata, "TiffData/{*}UUID")}) > 1


def check(tiff: Any, path: Path) -> None:
    """Refuse a file that is not one whole stack of greyscale planes."""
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
        return  # written a page at a time
    form = f"{path} has the axes {series.axes} ({format_shape(series.shape)})"
    if "S" in series.axes or ("C" in series.axes and _has_true_channels(tiff)):
        raise BrickpoolError(
            f"{form}, and describes colours or channels. Save each as a greyscale stack of its "
            "own, or if they are z planes, save them with the axes ZYX."
        )
    if series.ndim != 3 or series.axes[1:] not in ("YX", "QQ"):
        raise BrickpoolError(
            f"{form}. Give a greyscale stack with the axes ZYX, or a folder of planes."
        )
    if len(tiff.series) > 1:
        raise _not_one_stack(path)


def planes(tiff: Any, path: Path) -> list[Plane]:
    """List the planes of a checked file in the order of z."""
    pages = [page for series in tiff.series for page in series]
    if missing := [z for z, page in enumerate(pages) if page is None]:
        raise BrickpoolError(
            f"{path} declares {len(pages):,} planes, and lacks {len(missing):,} of them, first "
            f"z {missing[0]}. Copy all files of the stack under their own names, or save it anew."
        )
    if len(pages) != (tiff.series[0].shape[0] if len(tiff.series) == 1 else len(tiff.series)):
        raise _not_one_stack(path)
    return [(Path(page.parent.filehandle.path), page.offset) for page in pages]


def _has_true_channels(tiff: Any) -> bool:
    """Tell real channels, which have names or colours, from planes labelled so by default."""
    series = tiff.series[0]
    if series.ndim > 3:
        return True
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

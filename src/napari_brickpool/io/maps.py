"""Read pictures of numbers that users have saved: `.npy`, TIFF, or SciPy's CSR in an `.npz`."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import GIB, format_size
from napari_brickpool.io.paths import PathLike, file_stamp, no_such_place, reading, user_place
from napari_brickpool.model.results import RECORD

MAX_MAP_BYTES = 16 * GIB


def local_file(given: PathLike) -> Path:
    if not isinstance(path := user_place(given), Path):
        raise BrickpoolError(f"{path} is remote. Download it, and give its path.")
    with reading(path):
        if not path.exists():
            raise no_such_place(path)
    if not file_stamp(path).size:
        raise BrickpoolError(f"{path} is empty. Save it again.")
    return path


def read_map(given: PathLike) -> NDArray[Any]:
    """Read a map, telling its format by its content and not its name. Nothing is unpickled."""
    path = local_file(given)
    with reading(path), path.open("rb") as file:
        magic = file.read(4)
    readers = {b"\x93N": _read_npy, b"II": _read_tiff, b"MM": _read_tiff, b"PK": _read_npz}
    if (read := readers.get(magic[:2])) is None:
        raise BrickpoolError(f"{path} is no .npy, TIFF or .npz file. Save it as one of those.")
    try:
        return read(path)
    except BrickpoolError:
        raise
    except Exception as error:  # the libraries raise many types
        raise BrickpoolError(f"Cannot read {path}: {error}. Save it again.") from None


def check_complete(tiff: Any) -> None:
    """Raise if a TIFF is cut short, because tifffile would fill the missing part with zeros."""
    for page in tiff.pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > tiff.filehandle.size:
            raise ValueError("it is cut short")


def _read_npy(path: Path) -> NDArray[Any]:
    mapped = np.lib.format.open_memmap(path, "r")
    _check_size(path, mapped.nbytes)
    return np.array(mapped)


def _read_tiff(path: Path) -> NDArray[Any]:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        first = tiff.series[0]
        _check_size(path, sum(series.nbytes for series in tiff.series))
        if first.axes.endswith("S") and first.dtype == np.uint8:
            raise BrickpoolError(f"{path} is a colour picture. Give a TIFF of the values.")
        check_complete(tiff)
        arrays = [series.asarray() for series in tiff.series]  # several, if pages were appended
        values = arrays[0] if len(arrays) == 1 else np.stack(arrays)
        return np.moveaxis(values, -1, -3) if first.axes.endswith("S") else values


def _read_npz(path: Path) -> NDArray[Any]:
    from scipy import sparse

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(entry.file_size for entry in archive.infolist()))
    with np.load(path, allow_pickle=False) as content:
        if len(content.files) == 1:
            return np.asarray(content[content.files[0]])
        if "format" not in content:
            raise BrickpoolError(
                f"{path} holds {len(content.files)} arrays. Save one of them alone."
            )
        record = json.loads(str(content[RECORD])) if RECORD in content else {}
    matrix = sparse.load_npz(path)
    _check_size(path, math.prod(matrix.shape) * matrix.dtype.itemsize)
    entries = matrix.tocoo()
    entries.sum_duplicates()
    values = np.full(matrix.shape, math.nan if matrix.dtype.kind == "f" else 0, matrix.dtype)
    values[entries.coords] = entries.data
    return values.reshape(record.get("shape", values.shape))


def _check_size(path: Path, nbytes: int) -> None:
    if nbytes > MAX_MAP_BYTES:
        raise BrickpoolError(
            f"{path} holds {format_size(nbytes)}, and the limit is {format_size(MAX_MAP_BYTES)}. "
            "Use a smaller region, or fewer maps."
        )

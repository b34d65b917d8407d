"""Pictures as SciPy's CSR, which stores the pixels that have data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.pool.devices import check_result_fits, resolve_device, to_host


def to_csr(values: Tensor | ArrayLike) -> Any:
    """Make a `scipy.sparse.csr_array`, leaving out no data: NaN in floats, and 0 in integers.

    It is compacted on the device of `values`. Leading axes are stacked as rows.

    >>> matrix = bp.to_csr([[0, 5], [0, 0]])
    """
    values = values.detach() if isinstance(values, Tensor) else torch.tensor(_native(values))
    values = values.int() if values.dtype == torch.uint16 else values
    if values.ndim < 2 or values.is_complex() or values.dtype in (torch.half, torch.bfloat16):
        raise BrickpoolError(
            f"Cannot store {values.ndim}-D {values.dtype} values as CSR. Give a picture of "
            "integers, float32 or float64."
        )
    rows = values.flatten(0, -2)
    kept = ~rows.isnan() if rows.is_floating_point() else rows != 0
    index = torch.int32 if rows.numel() < 2**31 else torch.int64
    ends = torch.nn.functional.pad(kept.sum(1).cumsum(0), (1, 0))
    parts = rows[kept], kept.nonzero()[:, 1].to(index), ends.to(index)
    return sparse.csr_array(tuple(map(to_host, parts)), shape=tuple(rows.shape))


def from_csr(
    matrix: Any, *, shape: Sequence[int] | None = None, device: str | torch.device = "auto"
) -> Tensor:
    """Turn a matrix from `to_csr` into a dense tensor on `device`. `shape` unstacks its rows.

    >>> values = bp.from_csr(bp.to_csr([[0, 5], [0, 0]]))
    """
    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise BrickpoolError(
            f"Cannot use a {type(matrix).__name__} as CSR. Give a 2-D sparse array, such as "
            "`scipy.sparse.load_npz` returns."
        )
    size, target = math.prod(matrix.shape), resolve_device(device)
    if shape is not None and (math.prod(shape) != size or shape[-1] != matrix.shape[1]):
        raise BrickpoolError(
            f"A matrix of {format_shape(matrix.shape)} is no stack of {format_shape(shape)}."
        )
    check_result_fits(size * matrix.dtype.itemsize, target, "That matrix")
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    data = torch.tensor(_native(entries.data), device=target)
    values = data.new_full(matrix.shape, math.nan if data.is_floating_point() else 0)
    values[tuple(torch.tensor(each, device=target).long() for each in entries.coords)] = data
    return values.view(tuple(matrix.shape if shape is None else shape))


def _native(values: ArrayLike) -> Any:
    """torch takes no other byte order or negative stride, and indexes no wide unsigned type."""
    array = np.asarray(values)
    array = array.astype(np.int32) if array.dtype.newbyteorder("=") == np.uint16 else array
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "u" and array.dtype.itemsize > 1):
        raise BrickpoolError(
            f"Cannot use {array.dtype} values. Give uint8, uint16, signed integers or floats."
        )
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)

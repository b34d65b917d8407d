"""Apply the Laplacian of a graph whose nodes lie on a grid, or whose edges are listed."""

from typing import Any

from numpy import uint64
from numpy.typing import NDArray

from napari_brickpool.kernels.numba.voxelwise import Int64s, kernel

_RUN = 1024
"""The nodes that take all offsets in turn, so that their sums stay in the cache."""


@kernel
def flow_out(
    first: int,
    last: int,
    values: NDArray[Any],
    weights: NDArray[Any],
    offsets: Int64s,
    out: NDArray[Any],
) -> None:
    for start in range(first, last, _RUN):
        end, ground = min(start + _RUN, last), weights[-1]
        for n in range(uint64(start), uint64(end)):
            out[n] = values[n] * ground[n]
        for index, offset in enumerate(offsets):
            own, step = weights[index], uint64(offset)
            for n in range(uint64(start), uint64(max(min(end, len(out) - offset), 0))):
                out[n] += own[n] * (values[n] - values[n + step])
            for n in range(uint64(max(start, offset)), uint64(end)):
                out[n] += own[n - step] * (values[n] - values[n - step])


@kernel
def flow_along(
    values: NDArray[Any],
    first: NDArray[Any],
    second: NDArray[Any],
    weights: NDArray[Any],
    out: NDArray[Any],
) -> None:
    for n in range(uint64(len(weights))):
        here, there = uint64(first[n]), uint64(second[n])
        flow = weights[n] * (values[here] - values[there])
        out[here] += flow
        out[there] -= flow

"""An oblique plane, against `grid_sample` on CUDA and SciPy on the CPU."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.plain import PlainPool
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms
from benchmarks.volumes import BRICK
from napari_brickpool.core.sizes import MIB
from napari_brickpool.pool.devices import free_memory, release_cached

_GENTLE_TILT, _TILTS, _TURN = 12, (12, 45, 80), 25
"""In degrees. A gentle one keeps the rivals' dense copy within memory."""


def oblique_planes(bench: Bench, pool: bp.BrickPool, plain: PlainPool, report: Report) -> None:
    side = -(-bench.side // BRICK) * BRICK
    work = f"Sample a {side} x {side} oblique plane"
    planes = {tilt: _plane(pool, side, tilt) for tilt in _TILTS}
    for what, sample in (("bytes", pool.sample), ("normals", bp.Field(pool).sample)):
        sample(planes[_GENTLE_TILT])
        ms, tilt = max((median_ms(partial(sample, points)), t) for t, points in planes.items())
        worst = f"the worst of three: a tilt of {tilt}°"
        report.at_most(f"{work}, {what}", ms, "ms", bench.target(cuda=1), worst)

    points = planes[_GENTLE_TILT]
    low, high = (int(end) // BRICK for end in points[..., 0].clamp(0, bench.depth - 1).aminmax())
    layers = slice(low, high + 2)
    nbytes = len(plain.table[layers]) * BRICK * bench.side**2 * 3 * (4 if bench.is_cuda else 1)
    release_cached(bench.device)
    if 2 * nbytes > free_memory(bench.device):
        return report.note("A dense copy for that plane does not fit", nbytes / MIB, "MiB")
    dense = plain.dense(layers)
    dense = torch.cat((dense, (dense.amax(0, keepdim=True) != 0).byte()))
    shifted = points - points.new_tensor((low * BRICK, 0, 0))
    name, rival = _grid_sample(dense, shifted) if bench.is_cuda else _scipy(dense, shifted)
    *sums, weight = rival()
    # grid_sample's float32 coordinates are off by up to a ten-thousandth of a voxel.
    is_clear = (weight - 0.5).abs() > 1e-3
    answer = (torch.stack(sums, -1) / weight[..., None]).where(weight[..., None] > 0.5, math.nan)
    check_equal(work, pool.sample(points)[is_clear], answer[is_clear], atol=0.3)
    ms = median_ms(partial(pool.sample, points))
    name = f"{name} on a dense {amount(nbytes / MIB, 'MiB')},"
    report.faster(f"{work}, bytes, a tilt of {_GENTLE_TILT}°", ms, name, median_ms(rival), None)


def _plane(pool: bp.BrickPool, side: int, tilt: float) -> Tensor:
    """float32 `(side, side, 3)`, through the middle."""
    (up, flat), (sine, cosine) = ((np.sin(a), np.cos(a)) for a in np.radians((tilt, _TURN)))
    axes = np.array([(up, flat * cosine, -flat * sine), (0, sine, cosine)])
    steps = np.moveaxis(np.indices((side, side)), 0, -1) - side / 2
    return torch.from_numpy(steps @ axes + np.divide(pool.shape, 2)).float().to(pool.device)


def _grid_sample(dense: Tensor, points: Tensor) -> tuple[str, Callable[[], Tensor]]:
    grid = (2 * points / (points.new_tensor(dense.shape[1:]) - 1) - 1).flip(-1)[None, None]
    volume = dense[None].float()
    sample = partial(torch.nn.functional.grid_sample, volume, grid, align_corners=True)
    return "grid_sample", lambda: sample()[0, :, 0]


def _scipy(dense: Tensor, points: Tensor) -> tuple[str, Callable[[], Tensor]]:
    coordinates, channels = points.cpu().movedim(-1, 0).double().numpy(), dense.cpu().numpy()
    sample = partial(ndimage.map_coordinates, output=np.float32, order=1, mode="grid-constant")
    return "SciPy", lambda: torch.from_numpy(np.stack([sample(c, coordinates) for c in channels]))

"""Normals, a patch and labels on a synthetic scan, beside the libraries that do the same."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.segmentation import random_walker
from structure_tensor import eig_special_3d, structure_tensor_3d
from torch import Tensor

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms, once_ms

_PITCH, _NOISE = 16, 8
_SIGMA, _RHO, _HALO = 1, 3, 16


def measure(bench: Bench, report: Report) -> None:
    with bp.load(scan := _scan(bench.cube), device=bench.device) as pool:
        field = bp.Field(pool)
        normals = bp.estimate_normals(field)
        _normals_against_the_package(bench, field, normals, scan, report)
        _patch(bench, normals, report)
        _labels(bench, field, scan, report)
    _normals_against_conv3d(bench, np.tile(scan, (1 + bench.is_cuda,) * 3), report)


def _turns(side: int, z: NDArray[Any], y: NDArray[Any], x: NDArray[Any]) -> NDArray[Any]:
    """The sheets are swaying tubes. Their middles lie where this is a whole number."""
    return np.asarray(np.hypot(y - side / 2 + 4 * np.sin(z / 23), x - side / 2) / _PITCH)


def _scan(side: int) -> NDArray[np.uint8]:
    sheets = np.cos(2 * np.pi * _turns(side, *np.ogrid[:side, :side, :side]))
    values = np.random.default_rng(0).normal(120 + 50 * np.sign(sheets), _NOISE)
    return np.asarray(values.round(), np.uint8)


def _estimate_ms(field: bp.Field) -> float:
    (work := partial(bp.estimate_normals, field, sigma=_SIGMA, rho=_RHO))()
    return median_ms(work, patience_ms=5000)


def _normals_against_the_package(
    bench: Bench, field: bp.Field, normals: bp.Field, scan: NDArray[np.uint8], report: Report
) -> None:
    answers, values = [], scan.astype(np.float32)
    tensor = partial(structure_tensor_3d, values, _SIGMA, _RHO)
    # Only with `full` does the package give the eigenvector that is the normal.
    package_ms = once_ms(lambda: answers.append(eig_special_3d(tensor(), full=True)[1][0]))
    work = f"Normals of a {bench.cube}³ scan"
    # The package pads the volume's faces, and the middle of the tubes has no direction.
    inside = np.s_[:, _HALO:-_HALO, _HALO : bench.cube // 2 - _PITCH // 2, _HALO:-_HALO]
    theirs = torch.from_numpy(answers[0][::-1][inside].copy())
    cosines = (normals.read().cpu()[inside] * theirs).sum(0).abs()
    check_equal(work, cosines, torch.ones_like(cosines), atol=0.01)  # bytes are up to 7° off
    report.faster(work, _estimate_ms(field), "structure-tensor", package_ms, bench.target(cpu=10))


def _normals_against_conv3d(bench: Bench, scan: NDArray[np.uint8], report: Report) -> None:
    with bp.load(scan, device=bench.device) as pool:
        ms = _estimate_ms(bp.Field(pool))
    rival = partial(_tensor_by_conv3d, torch.from_numpy(scan).to(bench.device))
    rival()
    work = f"Normals of a {len(scan)}³ scan"
    report.faster(work, ms, "conv3d without eigenvectors", median_ms(rival), None)
    rate = amount(scan.size / ms / 1000, "million voxels a second")
    report.at_most(work, ms, "ms", bench.target(cuda=scan.size / 2e6), rate)


def _tensor_by_conv3d(scan: Tensor) -> list[Tensor]:
    def gaussian(deviation: int, is_slope: bool = False) -> Tensor:
        steps = torch.arange(-4 * deviation, 4 * deviation + 1, device=scan.device) / deviation
        return (-steps.square() / 2).softmax(0) * (steps / deviation if is_slope else 1)

    def filtered(block: Tensor, taps: list[Tensor]) -> Tensor:
        for axis, own in enumerate(taps):
            shape = [-1 if n == axis else 1 for n in range(3)]
            block = torch.nn.functional.conv3d(block, own.view(1, 1, *shape), padding="same")
        return block

    values = scan[None, None].float()
    slopes = [filtered(values, [gaussian(_SIGMA, n == a) for n in range(3)]) for a in range(3)]
    window = [gaussian(_RHO)] * 3
    return [filtered(slopes[a] * slopes[b], window) for a in range(3) for b in range(a + 1)]


def _patch(bench: Bench, normals: bp.Field, report: Report) -> None:
    side, turns = bench.cube, bench.cube // (3 * _PITCH)
    point = side / 2, side / 2 - 4 * np.sin(side / 46), side / 2 + turns * _PITCH
    trace = partial(bp.trace_sheet, normals, point, size=side)
    work, grid = f"Trace a patch of {side} voxels", trace()
    is_kept = np.isfinite(grid[..., 0])
    strays = torch.from_numpy(_turns(side, *grid[is_kept].T) - turns) * _PITCH
    check_equal(work, strays, torch.zeros_like(strays), atol=2)
    kept = f"{is_kept.mean():.0%} of its vertices are kept"
    report.at_most(work, median_ms(trace), "ms", bench.target(cuda=300, cpu=3000), kept)


def _seeds(side: int) -> NDArray[np.uint8]:
    """Paint a cross on the middle plane: 1 in the air, and 2 and 3 on alternate sheets."""
    turns = _turns(side, np.array(side // 2), *np.ogrid[:side, :side])
    depth, seeds = np.abs(turns - turns.round()), np.zeros((side,) * 3, np.uint8)
    labels = np.select((depth < 0.1, depth > 0.4), (2 + turns.round() % 2, 1))
    y, x = np.ogrid[:side, :side]
    seeds[side // 2] = labels * ((np.abs(y - x) < 2) | (np.abs(y + x - side) < 2))
    return seeds


def _labels(bench: Bench, field: bp.Field, scan: NDArray[np.uint8], report: Report) -> None:
    # On a host with many cores, scikit-image takes minutes for the larger cube.
    seeds, side = _seeds(bench.cube), bench.cube // 8 * (1 if bench.is_cuda else 3)
    middle = (slice((bench.cube - side) // 2, (bench.cube + side) // 2),) * 3
    ours = partial(bp.random_walker, field, seeds[middle], roi=middle)
    rival = partial(random_walker, scan[middle], seeds[middle])
    work = f"Three labels from scribbles, {side}³"
    # scikit-image numbers the labels anew, and by default stops before it has converged.
    agreement = torch.tensor((ours() == np.unique(seeds[middle])[rival(tol=1e-7)]).mean())
    check_equal(work, agreement, torch.ones(()), atol=0.001)
    if not bench.is_cuda:
        report.faster(work, median_ms(ours), "scikit-image", once_ms(rival), bench.target(cpu=5))
    ms = median_ms(partial(bp.random_walker, field, seeds))
    report.at_most(f"Three labels from scribbles, {bench.cube}³", ms, "ms", bench.target(cuda=2000))

"""Gathers and planes against plain indexing."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import count

import torch
from torch import Tensor

import napari_brickpool as bp
from benchmarks.bench import Bench, check_equal
from benchmarks.plain import PlainPool
from benchmarks.report import Report
from benchmarks.timing import median_ms
from benchmarks.volumes import BRICK

_FEW_POINTS, _CALLS_IN_A_ROW = 10_000, 100


def gathers(bench: Bench, pool: bp.BrickPool, plain: PlainPool, report: Report) -> None:
    torch.manual_seed(0)
    noise = torch.randint(2**31, (bench.points, 3), device=bench.device)
    shape = torch.tensor(pool.shape, device=bench.device)
    cells = plain.table.nonzero()
    picks = cells[torch.randint(len(cells), (bench.points,), device=bench.device)] * BRICK
    uniform, stored = noise % shape, picks + noise % (shape - picks).clamp(max=BRICK)
    for points, where, goal in (
        (uniform, "uniform points", 5),
        (stored, "points in stored bricks", 2),
        (uniform[:_FEW_POINTS], "uniform points", 3),
    ):
        work = f"Gather {len(points):,} {where}"
        ours, theirs = partial(pool.gather, points, check=False), partial(plain.gather, points)
        check_equal(work, ours(), theirs().T)
        calls = _CALLS_IN_A_ROW if len(points) <= _FEW_POINTS else 1
        ms, plain_ms = (_each_ms(gather, calls) for gather in (ours, theirs))
        report.faster(work, ms, "plain indexing", plain_ms, bench.target(cuda=goal))
    if bench.is_cuda:
        extra = _bytes_beside_result(partial(pool.gather, uniform, check=False))
        report.at_most("Gather's temporaries, with synchronisation forbidden", extra, "bytes", 0)


def planes(bench: Bench, pool: bp.BrickPool, plain: PlainPool, report: Report) -> None:
    for axis, across in enumerate("zyx"):
        theirs = partial(plain.plane, plain.plane_points(axis), axis)
        ours = partial(_read_plane, pool, axis)
        side, work = pool.shape[axis], f"Read a plane across {across}"
        check_equal(work, ours(side // 2), theirs(side // 2))
        ms, plain_ms = (plane_ms(read, side) for read in (ours, theirs))
        report.faster(work, ms, "plain indexing", plain_ms, bench.target(cpu=50))


def plane_ms(read: Callable[[int], object], side: int) -> float:
    """Through the middle third, where the data is, and on to another brick each time."""
    indices = (side // 3 + step % (side // 3) for step in count(0, BRICK + 1))
    return median_ms(lambda: read(next(indices)))


def _read_plane(pool: bp.BrickPool, axis: int, index: int) -> Tensor:
    return pool.read((*[slice(None)] * axis, index)).squeeze(axis + 1)


def _each_ms(work: Callable[[], object], calls: int) -> float:
    def in_a_row() -> None:
        for _ in range(calls):
            work()

    return median_ms(in_a_row) / calls


def _bytes_beside_result(work: Callable[[], Tensor]) -> int:
    torch.cuda.reset_peak_memory_stats()
    with warnings.catch_warnings(action="ignore"):  # it calls itself a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        _result = work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

"""Previews of the whole volume against the memory's bandwidth, and against the baselines."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

import napari_brickpool as bp
from benchmarks import ceilings, volumes
from benchmarks.bench import Bench, check_equal
from benchmarks.plain import PlainPool, along_z
from benchmarks.report import Report, amount
from benchmarks.timing import median_ms, once_ms
from benchmarks.volumes import BRICK
from napari_brickpool.core.sizes import MIB
from napari_brickpool.pool.devices import free_memory

STATISTICS = ("max", "sum", "mean", "stdev")
_CPU_TARGETS = {"max": 0.5, "sum": 0.5, "mean": 0.6, "stdev": 0.6}
_COLUMNS_CHECKED = 500


def against_bandwidth(bench: Bench, pool: bp.BrickPool, plain: PlainPool, report: Report) -> None:
    ceiling = "memory", ceilings.read_bandwidth(bench.device, bench.stored_bytes)
    for axis, along in enumerate("zyx"):
        pixels, stored = _random_columns(plain, axis)
        no_data = np.broadcast_to(~stored.any(0), stored.shape)
        values = np.ma.array(stored.astype(np.int64), mask=no_data)
        for name in STATISTICS:
            work, preview = f"{name} along {along}", partial(pool.preview, name, axis=axis)
            answer = getattr(values, name.replace("stdev", "std"))(-1)
            answer = answer.filled(0 if name in ("max", "sum") else np.nan)
            check_equal(work, preview()[:, *pixels], torch.from_numpy(answer))
            goal = bench.target(cuda=0.5 if axis else 0.75, cpu=_CPU_TARGETS[name])
            report.share(work, ms := median_ms(preview), bench.stored_bytes, ceiling, goal)

        mean, spread = (partial(bp.Field(pool).preview, n, axis=axis) for n in ("mean", "stdev"))
        _check_normals(mean()[:, *pixels].cpu(), spread()[*pixels], stored)
        work, slower = (
            f"Mean axis or spread of normals along {along}",
            max(map(median_ms, (mean, spread))),
        )
        if bench.is_cuda:
            report.at_most(work, slower, "ms", None if axis else 10)
        else:
            report.times(work, slower, "stdev of their bytes", ms, 2.5)


def with_a_mask(bench: Bench, pool: bp.BrickPool, report: Report) -> None:
    """The mask has one channel in the same bricks, as a gradient magnitude has for its normals."""
    path = volumes.volume(bench.folder, bench.depth, bench.side, names=("grad_mag",))
    previews = {name: partial(pool.preview, name) for name in STATISTICS}
    previews["mean axis"] = partial(bp.Field(pool).preview, "mean")
    with bp.load(path, device=bench.device) as mask:
        count = ((pool.read(5) != 0).any(0) & (mask.read(5)[0] != 0))[0].int()
        check_equal("A masked count", pool.preview("count", roi=5, where=mask)[0], count)
        for axis, along in enumerate("zyx"):
            times = {}
            for name, preview in previews.items():
                preview(axis=axis, where=mask)
                times[name] = [
                    median_ms(partial(preview, axis=axis, where=w)) for w in (mask, None)
                ]
            name = max(times, key=lambda each: times[each][0] / times[each][1])
            work = f"With a mask along {along}, the worst of five: {name}"
            report.times(work, times[name][0], "without", times[name][1], bench.target(cpu=1.5))


def against_plain(bench: Bench, pool: bp.BrickPool, plain: PlainPool, report: Report) -> None:
    """On the CPU all planes would take minutes."""
    depth = bench.depth if bench.is_cuda else min(BRICK, bench.depth)
    points, answers = plain.plane_points(0), []
    planes = (plain.plane(points, 0, z)[:, None] for z in range(depth))
    plain_ms = once_ms(lambda: answers.append(along_z("stdev", planes)))
    work, preview = f"stdev along z 0:{depth}", partial(pool.preview, "stdev", roi=np.s_[:depth])
    check_equal(work, preview(), answers[0], atol=1e-5)
    report.faster(work, median_ms(preview), "plain indexing", plain_ms, None)


def against_dense(bench: Bench, pool: bp.BrickPool, plain: PlainPool, report: Report) -> None:
    nbytes = pool.channels * np.prod(pool.shape)
    if nbytes > 0.8 * free_memory(bench.device):
        return report.note("Dense torch does not fit", nbytes / MIB, "MiB")
    dense = plain.dense()
    report.note("Memory held", pool.nbytes / MIB, "MiB", f"dense {amount(nbytes / MIB, 'MiB')}")
    # torch widens all of its input before it sums, so it gets slabs of the depth that suits it.
    slabs = dense.split(BRICK if bench.is_cuda else 1, 1)
    rivals = {name: partial(along_z, name, slabs) for name in STATISTICS}
    for name, rival in (rivals | {"max": partial(dense.amax, 1)}).items():
        work, preview = f"{name} along z", partial(pool.preview, name)
        check_equal(work, preview(), rival(), atol=1e-5 * (name == "stdev"))
        report.faster(work, median_ms(preview), "dense torch", median_ms(rival), None)


def _random_columns(plain: PlainPool, axis: int) -> tuple[list[torch.Tensor], NDArray[np.uint8]]:
    """Some pixels of a preview, and the `(C, pixels, depth)` bytes behind them."""
    generator = torch.manual_seed(axis)
    zyx = [torch.randint(side, (_COLUMNS_CHECKED, 1), generator=generator) for side in plain.shape]
    zyx[axis] = torch.arange(plain.shape[axis])[None]
    points = torch.stack(torch.broadcast_tensors(*zyx), -1).to(plain.slots.device)
    pixels = [points[:, 0, other] for other in range(3) if other != axis]
    return pixels, plain.gather(points).cpu().numpy()


def _check_normals(mean: torch.Tensor, spread: torch.Tensor, stored: NDArray[np.uint8]) -> None:
    valid = stored.any(0)
    x, y = (stored - 128.0) / 127
    vectors = np.stack((np.sqrt(np.maximum(1 - x * x - y * y, 0)), y, x))
    vectors *= valid / np.linalg.norm(vectors, axis=0)
    sums = np.einsum("ipk,jpk->pij", vectors, vectors)
    count = np.where(valid.any(-1), valid.sum(-1), np.nan)
    largest = np.linalg.eigvalsh(sums)[:, -1] / count
    true_spread = np.degrees(np.arcsin(np.sqrt(np.clip(1 - largest, 0, 1))))
    check_equal("The spread", spread, torch.from_numpy(true_spread), atol=0.1)
    # Random normals have no distinct axis, so compare how well ours does with the best.
    reached = np.einsum("ip,pij,jp->p", mean.numpy(), sums, mean.numpy()) / count
    check_equal("The mean axis", torch.from_numpy(reached), torch.from_numpy(largest), atol=1e-4)

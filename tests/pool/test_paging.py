"""A paged pool gives the answers of dense NumPy, within its budget, whatever else goes on."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import Budget
from napari_brickpool.pool import devices, pager
from napari_brickpool.pool.prefetch import FORERUNNER
from napari_brickpool.sources.budgets import plan_pools, planned_bytes, pool_bytes
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.partition import View

import reference
from reference import STATISTICS, random_roi, whole, write_sidecar


def paged(path, slots, **options):
    """With room for about so many bricks."""
    source = find_one_field(path).source
    memory = source.table.nbytes + (slots + 1) * source.channels * source.brick_voxels
    pool = bp.load(path, memory=memory, paged=True, **options)
    assert pool.nbytes <= memory
    return pool


def settle(pool):
    for thread in threading.enumerate():
        if thread.name == "brickpool-read-ahead":
            thread.join(60)
    assert not pool.storage.prefetcher.busy


def layers_on_device(pool):
    return np.flatnonzero((pool.storage.bricks.table > 0).flatten(1).any(1).cpu()).tolist()


@pytest.mark.parametrize("slots", [1, 5, 19])
def test_reads_gathers_and_previews_equal_numpy(sidecar, dense, target, slots):
    rng = np.random.default_rng(slots)
    loaded = np.s_[1:37, 0:21, 3:29]
    with paged(sidecar, slots, roi=loaded, **target) as pool:
        assert not pool.resident
        assert "paged" in repr(pool)
        for turn in range(6):
            roi = random_roi(rng, loaded) if turn else loaded
            strided = tuple(slice(s.start, s.stop, rng.choice([1, 1, 3, 11])) for s in roi)
            assert_array_equal(pool.read(strided).cpu(), dense[:, *strided])
            points = rng.integers(-2, 39, (3, 4**turn, 3))
            inside = ((points >= (1, 0, 3)) & (points < (37, 21, 29))).all(-1)
            expected = np.zeros((*points.shape[:2], 2), np.uint8)
            expected[inside] = dense[:, *points[inside].T].T
            assert_array_equal(pool.gather(points, check=False).cpu(), expected)
            name, axis, skips = STATISTICS[turn % 5], turn % 3, turn != 4
            result = pool.preview(name, axis=axis, roi=roi, skip_no_data=skips).cpu()
            answer = reference.statistic(name, dense[:, *roi], axis, skip_no_data=skips)
            assert_allclose(result, answer, rtol=1e-6 if result.is_floating_point() else 0)
        with pytest.raises(bp.BrickpoolError, match="outside the loaded region"):
            pool.gather([[0, 0, 0]])


@pytest.mark.parametrize(("own_slots", "mask_slots"), [(6, 999), (999, 2), (9, 13)])
def test_either_pool_of_a_masked_preview_may_be_paged(
    tmp_path, sidecar, dense, target, own_slots, mask_slots
):
    mask = reference.sparse_bytes(np.random.default_rng(2), 1, dense.shape[1:], (5, 16, 6))
    path = write_sidecar(tmp_path / "mask", mask, (5, 16, 6))
    with paged(sidecar, own_slots, **target) as pool, paged(path, mask_slots, **target) as where:
        assert (pool.resident, where.resident) == (own_slots == 999, mask_slots == 999)
        for axis, skips in ((0, True), (1, False), (2, True)):
            result = pool.preview("mean", axis=axis, where=where, skip_no_data=skips).cpu()
            answer = reference.statistic("mean", dense, axis, where=mask, skip_no_data=skips)
            assert_allclose(result, answer, rtol=1e-6)
        assert_array_equal(pool.preview("sum", where=pool).cpu(), dense.sum(1))


@pytest.mark.parametrize("slots", [2, 24])
def test_paged_normals(tmp_path, dense, target, slots):
    vectors = np.random.default_rng(1).normal(size=(3, *dense.shape[1:]))
    pairs = reference.encode_normals(vectors) * dense.any(0)
    path = write_sidecar(tmp_path / "n", pairs, (8, 8, 8), names=["nx", "ny"])
    spread = bp.Field(paged(path, slots, **target)).preview("stdev").cpu()
    assert_allclose(spread, reference.mean_axis(pairs, 0)[1], atol=0.1)


def test_slabs_along_the_previews_own_axis_merge(tmp_path, target):
    """A card takes this way for a small picture of a deep region."""
    dense = reference.sparse_bytes(np.random.default_rng(0), 2, (3000, 7, 9), (16, 4, 4))
    pool = paged(write_sidecar(tmp_path / "a", dense, (16, 4, 4)), 160, **target)
    for name in STATISTICS:
        assert_allclose(pool.preview(name).cpu(), reference.statistic(name, dense, 0), rtol=1e-6)


def test_what_fits_is_resident_even_if_it_may_be_paged(sidecar):
    pool = bp.load(sidecar, paged=True)
    (sidecar / "channel_0.u8").unlink()
    assert pool.resident
    assert pool.read().any()


def test_a_streamed_preview_reports_and_can_be_cancelled(sidecar, dense, target):
    pool, reports, cancel = paged(sidecar, 9, **target), [], threading.Event()
    with pytest.raises(bp.Cancelled):
        bp.Field(pool).preview("max", cancel=cancel, progress=lambda n, *_: n > 5 and cancel.set())
    result = pool.preview("max", progress=lambda *report: reports.append(report[:2]))
    assert_array_equal(result.cpu(), dense.max(1))
    stored = np.count_nonzero(np.load(sidecar / "table.npy"))
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == ((0, stored), (stored, stored))
    assert len(set(reports)) > stored // 3


def test_a_scan_spares_what_is_being_looked_at_and_what_it_can_reuse(sidecar):
    pool, stored = paged(sidecar, 30), np.count_nonzero(np.load(sidecar / "table.npy"))
    pool.read(np.s_[20:21])
    pool.preview("max")
    assert pool.storage.read_available(np.s_[20:21], None)[1] is None
    before = pool.storage.pager.arrivals
    pool.preview("sum")
    assert 0 < pool.storage.pager.arrivals - before < stored / 2


@pytest.mark.parametrize("damage", ["cut short", "rewritten", "removed"])
def test_a_channel_that_changes_while_open_is_an_error(sidecar, dense, target, damage):
    pool, channel = paged(sidecar, 12, **target), sidecar / "channel_1.u8"
    corner = np.s_[8:9, :8, :16]
    assert pool.read(corner).any()
    if damage == "cut short":
        os.truncate(channel, 2000)
    elif damage == "rewritten":
        channel.write_bytes(bytes(channel.stat().st_size))
        os.utime(channel, ns=(1, 1))
    else:
        channel.unlink()
    everywhere = np.argwhere(dense[0])
    for work in (pool.read, lambda: pool.preview("sum"), lambda: pool.gather(everywhere)) * 2:
        with pytest.raises(bp.BrickpoolError, match=r"channel_1\.u8 (changed|is missing)"):
            work()
    assert pool.storage.read_available(np.s_[30:31], 1)[1].any()
    settle(pool)
    assert "channel_1.u8" in pool.storage.prefetcher.problem
    assert pool.storage.read_available(np.s_[30:31], None)[1].any()


def test_a_glance_marks_exactly_the_bricks_that_are_not_there(sidecar, dense, target):
    pool, table = paged(sidecar, 30, **target), np.load(sidecar / "table.npy")
    pool.read(np.s_[8:16, :, 8:24])
    is_lacking = table > 0
    is_lacking[1, :, 1:3] = False
    voxels = np.kron(is_lacking, np.ones((8, 8, 8), bool))[:37, :21, :30]
    for roi in (np.s_[:, :, :], np.s_[3:37:9, 5:21:2, 1:30:17], np.s_[:, 9:10, 7:]):
        stored, lacking = pool.storage.read_available(roi, None)
        assert_array_equal(lacking, voxels[roi])
        assert_array_equal(stored.cpu().numpy()[:, ~lacking], dense[:, *roi][:, ~lacking])
    assert not pool.storage.prefetcher.busy
    assert layers_on_device(pool) == [1]


@pytest.mark.parametrize(("second", "layers"), [(49, [6, 7, 8]), (48, [6]), (47, [3, 4, 5, 6])])
def test_read_ahead_follows_the_direction_of_scrolling(tmp_path, second, layers):
    path = write_sidecar(tmp_path / "a", np.ones((1, 96, 16, 16), np.uint8), (8, 8, 8))
    pool = paged(path, 30)
    for z in (48, second):
        pool.storage.read_available(np.s_[z : z + 1], 1)
        settle(pool)
    assert layers_on_device(pool) == layers


def test_the_first_plane_gives_way_to_a_layers_own(tmp_path, monkeypatch):
    monkeypatch.setattr(pager, "LOCAL_BATCH_BYTES", 1)
    pool = paged(write_sidecar(tmp_path / "a", np.ones((1, 96, 16, 16), np.uint8), (8, 8, 8)), 30)
    upload = pager.upload

    def scroll_meanwhile(*arguments):
        monkeypatch.setattr(pager, "upload", upload)
        pool.storage.read_available(np.s_[80:81], 1)
        return upload(*arguments)

    monkeypatch.setattr(pager, "upload", scroll_meanwhile)
    pool.storage.prefetcher.look_at(FORERUNNER, View(Region((0, 0, 0), (1, 16, 16))))
    settle(pool)
    assert (pool.storage.bricks.table > 0).sum((1, 2))[[0, 10]].tolist() == [1, 4]


def test_pools_of_one_slot_can_mask_each_other(tmp_path):
    ones = np.ones((1, 8, 8, 400), np.uint8)
    first, second = (paged(write_sidecar(tmp_path / name, ones, (8, 8, 8)), 1) for name in "ab")
    with ThreadPoolExecutor(2) as threads, first, second:  # closing would end a deadlock
        pairs = (first, second), (second, first)
        results = [threads.submit(pool.preview, "sum", where=mask) for pool, mask in pairs]
        assert all((result.result(120) == 8).all() for result in results)


def test_a_view_larger_than_the_pool_settles_and_says_so(sidecar):
    pool = paged(sidecar, 4)
    for _ in range(3):
        lacking = pool.storage.read_available(np.s_[:, 9:10], 1)[1]
        settle(pool)
    assert lacking.any()
    assert pool.storage.pager.arrivals == 3
    assert "Zoom in" in pool.storage.prefetcher.problem


def test_the_largest_tensor_is_one_more_budget(sidecar, dense, monkeypatch):
    monkeypatch.setitem(devices.LARGEST_TENSOR, "cpu", 9000)
    with pytest.raises(bp.DoesNotFit, match="largest safe tensor"):
        bp.load(sidecar, device="cpu")
    pool = bp.load(sidecar, device="cpu", paged=True)
    assert pool.storage.bricks.slots.numel() <= 9000
    assert_array_equal(pool.preview("sum"), dense.sum(1))


def test_slots_not_yet_written_do_not_count_as_free(tmp_path, monkeypatch):
    reference.write_real_shape(tmp_path / "a", [(0, 0, x) for x in range(60)], ["a"])
    monkeypatch.setattr(devices, "_cgroup_headrooms", lambda: [10**8])
    before = devices.free_memory(torch.device("cpu"))
    with paged(tmp_path / "a", 32, device="cpu") as pool:
        taken = before - devices.free_memory(pool.device)
        assert taken == pool.storage.bricks.slots[:, 1:].nbytes
    assert devices.free_memory(pool.device) == before


def test_pools_share_one_budget(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [(1, 8, 8, 16), (2, 40, 40, 40), (1, 64, 40, 40)]
    paths = [
        write_sidecar(tmp_path / str(n), np.ones(shape, np.uint8), (8, 8, 8))
        for n, shape in enumerate(shapes)
    ]
    sources = [find_one_field(path).source for path in paths]
    regions = [Region.whole(source.shape) for source in sources]
    need = sum(map(pool_bytes, sources, regions))
    for nbytes in (need, need - 1, *rng.integers(8000, need, 20).tolist()):
        plans = plan_pools(sources, regions, Budget(nbytes, ""))
        used = sum(map(planned_bytes, sources, plans)) + sum(plan.working_bytes for plan in plans)
        assert nbytes - 1536 <= used <= nbytes
        assert any(plan.is_paged for plan in plans) == (nbytes < need)
        assert not plans[0].is_paged
    with pytest.raises(bp.DoesNotFit, match="even paged"):
        plan_pools(sources, regions, Budget(3000, ""))


@pytest.mark.parametrize("seed", range(2))
def test_slicing_previews_eviction_cancel_and_close_at_once(
    tmp_path, sidecar, dense, target, seed, monkeypatch
):
    monkeypatch.setattr(pager, "LOCAL_BATCH_BYTES", 2048)
    other = np.roll(dense, 5, 2)
    pools = (
        paged(sidecar, 11, **target),
        paged(write_sidecar(tmp_path / "b", other, (8, 4, 8)), 9, **target),
    )
    arrays, shape = (dense, other), whole(dense.shape[1:])

    def read(rng, pool, array, roi):
        assert_array_equal(pool.read(roi).cpu(), array[:, *roi])

    def glance(rng, pool, array, roi):
        plane = (slice(roi[0].start, roi[0].start + 1), *roi[1:])
        stored, lacking = pool.storage.read_available(plane, threading.get_ident())
        there = np.ones(stored.shape[1:], bool) if lacking is None else ~lacking
        assert_array_equal(stored.cpu().numpy()[:, there], array[:, *plane][:, there])

    def gather(rng, pool, array, roi):
        points = rng.integers(0, array.shape[1:], (40, 3))
        assert_array_equal(pool.gather(points).cpu(), array[:, *points.T].T)

    def masked(rng, pool, array, roi):
        which = int(pool is pools[0])
        result = pool.preview("sum", axis=(axis := rng.integers(3)), roi=roi, where=pools[which])
        assert_array_equal(result.cpu(), (array * arrays[which].any(0))[:, *roi].sum(axis + 1))

    def cancelled(rng, pool, array, roi):
        cancel, after = threading.Event(), rng.integers(20)
        with pytest.raises(bp.BrickpoolError, match=r"cancelled|closed"):
            pool.preview("max", cancel=cancel, progress=lambda n, *_: n > after and cancel.set())

    works = [read, glance, gather, masked, masked, cancelled]
    warmed = [threading.Event() for _ in works]

    def repeat(index):
        rng, rounds = np.random.default_rng([seed, index]), 0
        stream = torch.cuda.Stream() if target["device"] == "cuda" else None
        try:
            while not all(pool.closed for pool in pools):
                which = rng.integers(2)
                with torch.cuda.stream(stream):
                    works[index](rng, pools[which], arrays[which], random_roi(rng, shape))
                if (rounds := rounds + 1) == 6:
                    warmed[index].set()
        except bp.BrickpoolError as error:
            if "is closed" not in str(error):
                raise
        finally:
            warmed[index].set()
        return rounds

    with ThreadPoolExecutor(len(works)) as threads:
        results = [threads.submit(repeat, index) for index in range(len(works))]
        is_alive = all(event.wait(200) for event in warmed)
        for pool in pools:
            pool.close()
        assert min(result.result(60) for result in results) >= 6
    assert is_alive
    for pool in pools:
        settle(pool)
        assert pool.storage.pager.arrivals > 10 * pool.storage.pager.capacity
        assert not pool.storage.pager._pins[1:].any()
        assert "Unexpected" not in pool.storage.prefetcher.problem

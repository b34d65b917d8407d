import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.pool import devices

import reference

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture
def pool(sidecar, target):
    with bp.load(sidecar, roi=np.s_[3:30, 2:20, :], **target) as loaded:
        yield loaded


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.gather([[5, 5, 5], [2, 5, 5]]), r"1 of 2 points.*z 3:30.*\(2, 5, 5\)"),
        (lambda p: p.gather([[5, 5, 30]]), "outside the loaded region"),
        (lambda p: p.gather(np.full((1, 3), 2**64 - 1, np.uint64)), "outside the loaded region"),
        (lambda p: p.gather([[5.0, 5, 5]]), "must be integers"),
        (lambda p: p.gather(torch.ones(1, 3)), "must be integers"),
        (lambda p: p.gather([[5, 5]]), r"shape \(1, 2\)"),
        (lambda p: p.read(np.s_[2:10]), "z range 2:10 reaches outside the loaded region"),
        (lambda p: p.read(np.s_[::-1]), "z step is -1"),
        (lambda p: p.preview("max", roi=np.s_[:, 0:5]), "y range 0:5 reaches outside"),
        (lambda p: p.preview("median"), "no statistic 'median'"),
        (lambda p: p.preview("max", axis=3), "no axis 3"),
        (lambda p: p.preview("max", where=np.ones(3)), "`where` is a ndarray"),
    ],
)
def test_misuse(pool, call, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        call(pool)


def test_where_must_cover_the_preview(pool, sidecar, tmp_path, target):
    with pytest.raises(bp.BrickpoolError, match="holds only z 0:10"):
        pool.preview("max", where=bp.load(sidecar, roi=np.s_[:10], **target))
    other = bp.pack([np.ones((4, 4, 4), np.uint8)], tmp_path / "other")
    with pytest.raises(bp.BrickpoolError, match="`where` is 4 x 4 x 4"):
        pool.preview("max", where=bp.load(other, **target))


def test_points_in_any_integer_form(pool, dense):
    points = np.array([[4, 5, 6], [29, 19, 29], [3, 2, 0]])
    expected = dense[:, *points.T].T
    forms = [points.tolist(), points.astype(">u2"), torch.tensor(points, dtype=torch.uint8)]
    for form in (*forms, points[:, ::-1].copy()[:, ::-1], np.broadcast_to(points, (3, 3))):
        np.testing.assert_array_equal(pool.gather(form).cpu(), expected, strict=True)
    np.testing.assert_array_equal(pool.gather((4, 5, 6)).cpu(), expected[0], strict=True)
    assert pool.gather(np.empty((4, 0, 3), int)).shape == (4, 0, 2)


def test_results_belong_to_the_caller(pool, dense):
    part = dense[:, *pool.roi]
    for _ in range(2):
        for name in reference.STATISTICS:
            result = pool.preview(name)
            assert result.device == pool.device
            np.testing.assert_allclose(result.cpu(), reference.statistic(name, part, 0), rtol=1e-6)
            result.fill_(9)
        pool.read().fill_(9)
    kept = pool.read()
    pool.close()
    pool.close()
    np.testing.assert_array_equal(kept.cpu(), part)
    assert (pool.closed, pool.nbytes) == (True, 0)
    for call in (pool.read, lambda: pool.preview("max"), lambda: pool.gather([[5, 5, 5]])):
        with pytest.raises(bp.BrickpoolError, match="closed"):
            call()


def test_threads_get_right_answers_or_an_error_across_a_close(pool, dense):
    expected = reference.statistic("sum", dense[:, *pool.roi], 1)

    def ask(turn):
        if turn == 60:
            pool.close()
        try:
            return np.array_equal(pool.preview("sum", axis=1).cpu(), expected)
        except bp.BrickpoolError:
            return "closed"

    with ThreadPoolExecutor(4) as executor:
        assert set(executor.map(ask, range(80))) == {True, "closed"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_shared_work_is_exact_in_threads_and_after_a_fork(sidecar, dense, monkeypatch):
    monkeypatch.setattr("napari_brickpool.kernels.numba.backend._VOXELS_WORTH_A_SHARE", 8)
    pool = bp.load(sidecar, device="cpu")
    values, means = np.where(dense.any(0), dense, np.nan), reference.statistic("mean", dense, 2)

    def check(turn=0):
        np.testing.assert_array_equal(bp.Field(pool).read(), values)
        np.testing.assert_array_equal(pool.read(np.s_[9, ::2]), dense[:, 9:10, ::2])
        np.testing.assert_allclose(pool.preview("mean", axis=2), means, rtol=2e-7)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check, range(20)))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: pool.gather([[1, 1, 1]] * 99)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_thread_that_cannot_start_is_an_error(sidecar, monkeypatch):
    """Its task is queued by then, so another thread could take a share that nobody waits for."""

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    pool = bp.load(sidecar, device="cpu")
    assert pool.backend == "numba"
    backend = "napari_brickpool.kernels.numba.backend"
    monkeypatch.setattr(f"{backend}._VOXELS_WORTH_A_SHARE", 8)
    monkeypatch.setattr(f"{backend}._helpers", lambda process: ThreadPoolExecutor(1))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr("threading.Thread.start", refuse)
    with pytest.raises(RuntimeError, match="can't start new thread"):
        pool.read()


def test_a_result_too_large_is_refused_before_it_is_allocated(tmp_path):
    reference.write_real_shape(tmp_path / "vast", [(0, 0, 0)], ["ct"], (32, 2**19, 2**15))
    with bp.load(tmp_path / "vast", device="cpu") as pool:
        for call in (pool.read, lambda: pool.preview("mean")):
            with pytest.raises(bp.DoesNotFit, match="smaller region"):
                call()


@needs_cuda
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_an_unchecked_gather_never_waits_for_the_card(sidecar, dense, backend):
    points = torch.tensor([[4, 5, 6], [-1, 0, 0]], device="cuda")
    with bp.load(sidecar, backend=backend) as pool:
        pool.gather(points, check=False)
        torch.cuda.set_sync_debug_mode("error")
        try:
            values = pool.gather(points, check=False)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert values.tolist() == [dense[:, 4, 5, 6].tolist(), [0, 0]]


@needs_cuda
def test_a_download_waits_for_a_busy_card():
    values = torch.zeros(1000, device="cuda")
    devices.to_host(values.add_(1))
    torch.cuda._sleep(10**9)
    download = devices.Download(values.add_(6))
    assert not torch.cuda.current_stream().query()
    assert (download.array() == 7).all()


@needs_cuda
def test_closing_gives_the_memory_back_to_the_driver(tmp_path):
    path = bp.pack([np.ones((256, 512, 512), np.uint8)], tmp_path / "full")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with bp.load(path):
        assert torch.cuda.memory_reserved() >= before + 2**26
    assert torch.cuda.memory_reserved() <= before


def test_new_regions_compile_nothing(sidecar):
    tuned = bp.load(sidecar).backend
    voxelwise, reduction = (
        import_module(f"napari_brickpool.kernels.{tuned}.{part}")
        for part in ("voxelwise", "reduction")
    )

    def compiled():
        kernels = (voxelwise.read, voxelwise.decode, reduction.reduce)
        return [len(k.signatures if tuned == "numba" else k.device_caches[0][0]) for k in kernels]

    counts = []
    for roi in (np.s_[3:30, 2:20, 5:29], np.s_[0:16, 0:16, 0:16], np.s_[1:18, 1:2, 1:18]):
        if tuned == "triton":  # let Triton itself say whether its kernel still suits
            import_module("napari_brickpool.kernels.triton.backend")._compiled.clear()
        with bp.load(sidecar, roi=roi) as pool:
            pool.read(), pool.preview("stdev")
        counts.append(compiled())
    assert all(counts[0])
    assert counts[0] == counts[1] == counts[2]

import os
import re
import threading
import weakref

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.core.sizes import format_size, parse_size
from napari_brickpool.io.sidecar import reader as sidecar_format
from napari_brickpool.kernels import dispatch
from napari_brickpool.pool import devices, pager, upload

from reference import write_sidecar

BRICK_BYTES = 2 * 8**3


@pytest.fixture(autouse=True)
def _many_chunks(monkeypatch):
    monkeypatch.setattr(upload, "CHUNK_BYTES", 8**3)
    monkeypatch.setattr(upload, "LEAST_READ_BYTES", 1)


@pytest.fixture
def slots(monkeypatch):
    """Weak references to the slots of each load."""
    seen = []

    def spy(source, rows, target, *more):
        seen.append(weakref.ref(target))
        return upload.upload(source, rows, target, *more)

    monkeypatch.setattr(pager, "upload", spy)
    return seen


def test_only_bricks_that_meet_the_region_are_read(sidecar, dense, target, monkeypatch):
    read, read_at = [], sidecar_format.read_at

    def spy(file, offset, out):
        read.extend((int(file.name[-4]), at / 8**3) for at in range(offset, offset + len(out), 512))
        return read_at(file, offset, out)

    monkeypatch.setattr(sidecar_format, "read_at", spy)
    reports = []
    roi = np.s_[7:17, 8:21, 0:9]
    with bp.load(
        sidecar, roi=roi, progress=lambda *report: reports.append(report), **target
    ) as pool:
        table = np.load(sidecar / "table.npy")
        rows = np.setdiff1d(table[0:3, 1:3, 0:2], 0)
        assert sorted(read) == [(channel, row) for channel in range(2) for row in rows]
        assert pool.nbytes == (len(rows) + 1) * BRICK_BYTES + table.nbytes
        assert (pool.shape, pool.roi, pool.channels) == (dense.shape[1:], roi, 2)
        np.testing.assert_array_equal(pool.read().cpu(), dense[:, *roi])
        page_table = pool.storage.bricks.table.cpu().numpy()
        np.testing.assert_array_equal(page_table == 0, table == 0)
        np.testing.assert_array_equal(page_table > 0, np.isin(table, rows))
    assert [report[:2] for report in reports] == [
        (n // 2, len(rows)) for n in range(2 * len(rows) + 1)
    ]
    assert re.fullmatch(r"[\d.]+ [GM]iB/s, 0 s left", reports[-1][2])


@pytest.mark.parametrize("bricks", [3, 19, 1000])
@pytest.mark.parametrize("reads", ["positional", "short", "as on Windows"])
def test_chunks_of_any_size_fill_the_slots(sidecar, dense, target, monkeypatch, bricks, reads):
    monkeypatch.setattr(upload, "CHUNK_BYTES", bricks * 8**3)
    read_at = sidecar_format.read_at
    if reads == "short":
        monkeypatch.setattr(sidecar_format, "read_at", lambda f, at, out: read_at(f, at, out[:99]))
    elif reads == "as on Windows":
        monkeypatch.delattr(os, "preadv", raising=False)
    for roi in (np.s_[:, :, :], np.s_[9:, :, 9:]):
        with bp.load(sidecar, roi=roi, **target) as pool:
            np.testing.assert_array_equal(pool.read().cpu(), dense[:, *roi])


def test_cancel_frees_the_slots_while_the_error_is_still_held(sidecar, target, slots):
    cancel = threading.Event()
    with pytest.raises(bp.Cancelled) as held:
        bp.load(sidecar, cancel=cancel, progress=lambda done, *_: done and cancel.set(), **target)
    assert held.value.__traceback__ is not None
    assert slots[0]() is None


@pytest.mark.parametrize("damage", ["cut short", "rewritten"])
def test_a_channel_that_changes_during_the_load_is_an_error(sidecar, target, slots, damage):
    channel = sidecar / "channel_1.u8"

    def interfere(done, total, detail):
        if done == 0 and damage == "cut short":
            os.truncate(channel, 2000)
        elif done == 0:
            channel.write_bytes(bytes(channel.stat().st_size))
            os.utime(channel, ns=(1, 1))

    with pytest.raises(bp.BrickpoolError, match=r"channel_1\.u8 changed") as held:
        bp.load(sidecar, progress=interfere, **target)
    assert held.value.__traceback__ is not None
    assert slots[0]() is None


def test_a_region_that_does_not_fit_names_one_that_does(tmp_path, dense, slots):
    dense[:, :16] = 0
    path = write_sidecar(tmp_path / "late", dense, (8, 8, 8))
    table = np.load(path / "table.npy")
    need = (np.count_nonzero(table) + 1) * BRICK_BYTES + table.nbytes
    with pytest.raises(bp.DoesNotFit, match=f"needs {format_size(need)}.* free on cpu") as caught:
        bp.load(path, device="cpu", memory=need - 1)
    assert not slots
    assert str(caught.value).endswith("z 16:32 would fit.")
    assert bp.load(path, roi=np.s_[16:32], device="cpu", memory=need - 1).nbytes < need
    assert bp.load(path, device="cpu", memory=need).nbytes == need
    with pytest.raises(bp.DoesNotFit, match="narrow y and x"):
        bp.load(path, device="cpu", memory="1KiB")


def test_the_default_budget_is_a_share_of_free_memory(sidecar, monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda device: 10 * 1024)
    with pytest.raises(bp.DoesNotFit, match=r"only 8\.0 KiB .*80% of 10\.0 KiB free"):
        bp.load(sidecar)


def test_mps_tensors_stay_under_two_to_the_31(monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda device: 2**36)
    assert devices.memory_budget(torch.device("mps"), None).for_one == 2**31 - 1


def test_an_empty_region_says_where_the_data_is(tmp_path):
    dense = np.zeros((1, 40, 16, 16), np.uint8)
    dense[0, 27, 9, 3] = 5
    path = write_sidecar(tmp_path / "speck", dense, (8, 8, 8))
    with pytest.warns(UserWarning, match="data lies within z 24:32, y 8:16, x 0:8"):
        pool = bp.load(path, roi=np.s_[:8])
    assert pool.preview("mean").isnan().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"roi": np.s_[5:5]}, "z range 5:5 is empty"),
        ({"roi": np.s_[:, 9:2]}, "y range 9:2 is reversed"),
        ({"roi": np.s_[..., 0:31]}, "x range 0:31 reaches outside.*x 0:30"),
        ({"roi": np.s_[-4:]}, "z range -4:37 reaches outside"),
        ({"roi": np.s_[::2]}, "no steps"),
        ({"roi": np.s_[1.5:4]}, "1.5 is not a voxel index"),
        ({"roi": np.s_[:, :, :, :]}, "more than three"),
        ({"roi": "1,000:2,000"}, "separators of thousands"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"device": "cpu", "backend": "triton"}, "no back end 'triton' on cpu"),
        ({"memory": "lots"}, "'lots' is not an amount of memory"),
        ({"memory": -1}, "-1 is not an amount of memory"),
    ],
)
def test_bad_options(sidecar, options, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.load(sidecar, **options)


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("512MiB", 2**29), (" 1.5 gib", 3 * 2**29), ("2GB", 2 * 10**9), ("8G", 2**33), ("77", 77)],
)
def test_sizes(text, nbytes):
    assert parse_size(text) == nbytes


def test_a_broken_compiler_falls_back_to_torch_and_says_so(sidecar, dense, monkeypatch):
    def refuse(kernels, device):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(dispatch, "_try_out", refuse)
    dispatch.choose_backend.cache_clear()
    try:
        with pytest.warns(UserWarning, match="slower torch kernels.*no C compiler"):
            assert bp.load(sidecar).backend == "torch"
        np.testing.assert_array_equal(bp.load(sidecar).read().cpu(), dense)
    finally:
        dispatch.choose_backend.cache_clear()


def test_the_tuned_back_end_is_the_default(sidecar):
    assert bp.load(sidecar, device="cpu").backend == "numba"
    assert bp.load(sidecar).backend == ("triton" if torch.cuda.is_available() else "numba")


def test_loading_in_inference_mode(sidecar, dense, target):
    with torch.inference_mode(), bp.load(sidecar, **target) as pool:
        np.testing.assert_array_equal(pool.read().cpu(), dense)

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from napari_brickpool.compat import ResidentBrickPool, SparseLasagnaStore
from napari_brickpool.kernels.dispatch import choose_backend

import reference


@pytest.fixture
def device(target, monkeypatch):
    def chosen(name, device):
        return choose_backend(target["backend"], device)

    monkeypatch.setattr("napari_brickpool.pool.storage.choose_backend", chosen)
    return target["device"]


@pytest.mark.parametrize(
    ("z_roi", "kept"),
    [
        (None, (0, 37)),
        ((9, 17), (8, 24)),
        ((8, 16), (8, 16)),
        ((-5, 99), (0, 37)),
        ((9, 9), (0, 0)),
        pytest.param((50, 60), (0, 0), marks=pytest.mark.filterwarnings("ignore:z_roi")),
    ],
)
def test_whole_bricks_are_resident_and_others_read_as_zero(sidecar, dense, device, z_roi, kept):
    origin, reports = (9, -2, 3), []
    pool = ResidentBrickPool(
        str(sidecar),
        origin_zyx=origin,
        z_roi=z_roi,
        device=device,
        label="normals",
        expected_channels=2,
        expected_shape_zyx=np.array([37, 21, 30]),
        progress_callback=lambda *report: reports.append(report),
    )
    expected = np.zeros_like(dense)
    expected[:, slice(*kept)] = dense[:, slice(*kept)]
    everywhere = np.moveaxis(np.indices(dense.shape[1:]), 0, -1)
    for dtype in (torch.int64, torch.int32, torch.int16, torch.float32):
        values = pool.gather(torch.from_numpy(everywhere - origin).to(dtype))
        assert (values.dtype, values.device.type) == (torch.uint8, device)
        assert_array_equal(values.movedim(-1, 0).cpu(), expected)

    # Fitting code also indexes the attributes itself.
    cell, within = np.divmod(everywhere, 8)
    rows = pool.table.cpu().numpy()[*np.moveaxis(cell, -1, 0)]
    assert_array_equal(pool.pool.cpu().numpy()[:, rows, within @ (64, 8, 1)], expected)

    table = np.load(sidecar / "table.npy")
    resident = 1 + np.count_nonzero(table[kept[0] // 8 : -(-kept[1] // 8)])
    assert pool.gather(torch.empty((4, 0, 3), dtype=torch.int64)).shape == (4, 0, 2)
    stats = pool.stats()
    assert stats.pop("gather_seconds") >= pool.last_timings.pop("gather_seconds") > 0
    assert stats.pop("load_seconds") == pool.load_seconds > 0
    counts = {
        "resident_bricks": resident,
        "total_bricks": 1 + table.max(),
        "pool_bytes": 1024 * resident,
    }
    assert stats == counts | {"gathers": 4}
    assert counts == {name: getattr(pool, name) for name in counts}
    assert pool.last_timings == {"resident_bricks": resident, "resident_mib": resident / 1024}
    assert reports == sorted(reports)
    assert reports[-1] == (2 * resident, 2 * resident, "channel 2/2")
    assert resident == 1 or reports[1][2] == "channel 1/2"
    assert (pool.sidecar_dir, pool.label, pool.device) == (
        str(sidecar),
        "normals",
        torch.device(device),
    )
    assert (pool.shape_zyx, pool.channels, pool.origin_zyx) == ((37, 21, 30), 2, origin)
    assert pool.meta["channel_names"] == ["c0", "c1"]
    pool.close()
    assert pool.pool is pool.table is None


def test_the_bounds_check_is_about_the_array(sidecar, device, monkeypatch):
    pool = ResidentBrickPool(sidecar, origin_zyx=(8, 0, 0), z_roi=(8, 16), device=device, label="a")
    assert pool.gather(torch.tensor([29, 0, 0])).tolist() == [0, 0]
    monkeypatch.setenv("FIT_SPIRAL_RESIDENT_BOUNDS_CHECK", "1")
    assert not pool.gather(torch.tensor([[-8, 0, 0], [28, 20, 29]])).any()
    for point in ([29, 0, 0], [-9, 0, 0], [0, 21, 0]):
        with pytest.raises(IndexError):
            pool.gather(torch.tensor([point]))


def test_errors_have_the_types_that_fitting_code_expects(sidecar, monkeypatch):
    options = {"device": "cpu", "label": "normals"}
    for wrong in ({"expected_channels": 1}, {"expected_shape_zyx": (37, 21, 31)}):
        with pytest.raises(ValueError, match=r"normals: .* expected"):
            ResidentBrickPool(sidecar, **options, **wrong)
    monkeypatch.setattr("napari_brickpool.pool.devices.free_memory", lambda device: 100)
    with pytest.raises(RuntimeError, match=r"normals: .* needs [\d.]+ KiB"):
        ResidentBrickPool(sidecar, **options)


def test_a_band_that_must_be_a_mistake_loads_with_a_warning(sidecar):
    for z_roi in ((50, 60), (20, 10), (-30, -5)):
        with pytest.warns(UserWarning, match="none of the 37 planes"):
            assert (
                ResidentBrickPool(sidecar, z_roi=z_roi, device="cpu", label="a").resident_bricks
                == 1
            )


def test_a_band_with_no_brick_says_where_the_data_is(tmp_path, dense):
    dense[:, 16:] = 0
    path = reference.write_sidecar(tmp_path / "low", dense, (8, 8, 8))
    with pytest.warns(UserWarning, match="no stored brick in z 20:30"):
        ResidentBrickPool(path, z_roi=(20, 30), device="cpu", label="a")


def test_the_store(tmp_path, sidecar, dense, device):
    gradient = reference.write_sidecar(tmp_path / "gradient", dense[1:], (4, 4, 4))
    pools = [ResidentBrickPool(path, device=device, label="a") for path in (sidecar, gradient)]
    points, none = torch.randint(21, (5, 7, 3)), torch.empty((2, 0, 3), dtype=torch.int64)
    store = SparseLasagnaStore(normal_cache=pools[0], grad_cache=pools[1])
    normals, values = store.gather_pair(points, points[0], "cpu")
    assert_array_equal(normals.movedim(-1, 0), dense[:, *points.movedim(-1, 0).numpy()])
    assert_array_equal(values, dense[1, *points[0].T.numpy()])
    names = ("gather_seconds", "resident_bricks", "resident_mib")
    assert set(store.last_timings) == {f"{a}_{b}" for a in ("normal", "grad") for b in names}

    with pytest.raises(ValueError, match="swapped"):
        SparseLasagnaStore(normal_cache=pools[1], grad_cache=pools[0]).gather_pair(
            points, none, device
        )

    empty = SparseLasagnaStore(normal_cache=None, grad_cache=None)
    assert [part.shape for part in empty.gather_pair(none, none, device)] == [(2, 0, 2), (2, 0)]
    for indices in ((points, none), (none, points)):
        with pytest.raises(RuntimeError, match="not configured"):
            empty.gather_pair(*indices, device)
    empty.close()
    store.close()
    assert store.normal_cache.pool is store.grad_cache.pool is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_on_cuda_a_gather_never_waits_and_closing_frees(tmp_path):
    path = reference.write_sidecar(tmp_path / "a", np.ones((1, 256, 512, 512), np.uint8), (32,) * 3)
    points = torch.zeros((9, 3), dtype=torch.int64, device="cuda")
    pool = ResidentBrickPool(path, origin_zyx=(5, 0, 0), label="a")
    torch.cuda.set_sync_debug_mode("error")
    try:
        values = pool.gather(points)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert values.all()
    held = torch.cuda.memory_reserved()
    pool.close()
    assert torch.cuda.memory_reserved() <= held - 2**26

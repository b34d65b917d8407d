"""A pack says what its window clips, and drops no data under a chunk lost from its mask."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_brickpool as bp

import stores
from reference import read_sidecar


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_the_clipped_share_counts_voxels_with_data_under_the_mask(tmp_path, brickpool, dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 60, (20, 40, 70)).astype(dtype)
    mask = rng.random(values.shape) < 0.5
    np.save(tmp_path / "a.npy", values)
    np.save(tmp_path / "mask.npy", mask)
    kept = values[mask & (values != 0)]
    share = np.mean((kept < 9.5) | (kept > 50))
    said = brickpool("pack", "a.npy", "--window", "9.5:50", "--mask", "mask.npy", "-o", "a")[1]
    for text in (said, brickpool("info", "a")[1]):
        assert f"{share:.2%} of the values clipped" in text
    assert "none of the values" in brickpool("pack", "a.npy", "--window", "1:59", "-o", "b")[1]


@pytest.mark.parametrize("window", ["2:40", "50000:60000", "3001:39999"])
def test_a_window_that_clips_everything_is_refused(tmp_path, window):
    values = np.random.default_rng(0).choice(np.array([0, 3000, 40000], np.uint16), (8, 8, 8))
    with pytest.raises(bp.BrickpoolError, match=f"window {window} clips every value"):
        bp.pack(values, tmp_path / "a", window=window)
    assert not (tmp_path / "a").exists()
    assert set(read_sidecar(bp.pack(values, tmp_path / "a", window="3000:40000")).flat) == {
        0,
        1,
        255,
    }


@pytest.fixture
def scan(tmp_path):
    np.save(tmp_path / "scan.npy", np.full((64, 64, 64), 7, np.uint8))
    return tmp_path / "scan.npy"


@pytest.mark.parametrize("lost", [["1/2/1"], ["1/1/1", "1/1/2"]])
@pytest.mark.parametrize("scheme", [None, "url", "s3"])
def test_a_chunk_lost_from_inside_a_mask_stops_the_pack(scan, tmp_path, server, scheme, lost):
    store = stores.write_array(tmp_path / "mask.zarr", np.ones((32, 32, 32), np.uint8))
    for name in lost:
        (store / name).unlink()
    mask = f"{getattr(server, scheme)}/mask.zarr" if scheme else store
    with pytest.raises(bp.BrickpoolError, match=f"The mask lacks .*{lost[-1]}, although"):
        bp.pack(scan, tmp_path / "a", mask=mask)
    assert read_sidecar(bp.pack(scan, tmp_path / "a", mask=mask, roi="32:"))[:, 32:].all()


@pytest.mark.parametrize("cavity", [np.s_[8:17, 8:16, 8:16], np.s_[:8, 8:16, 8:16]])
def test_a_real_cavity_or_an_open_edge_is_no_lost_chunk(scan, tmp_path, cavity):
    mask = np.ones((32, 32, 32), np.uint8)
    mask[cavity] = 0
    out = bp.pack(scan, tmp_path / "a", mask=stores.write_array(tmp_path / "mask.zarr", mask))
    assert_array_equal(read_sidecar(out)[0], 7 * np.kron(mask, np.ones((2, 2, 2), np.uint8)))


def test_a_lost_chunk_over_no_data_drops_nothing(scan, tmp_path):
    values = np.load(scan)
    values[16:32, 16:32, 16:32] = 0
    mask = stores.write_array(tmp_path / "mask.zarr", values[::2, ::2, ::2])
    assert_array_equal(read_sidecar(bp.pack(values, tmp_path / "a", mask=mask))[0], values)


def test_verify_names_the_lost_chunk(scan, tmp_path, brickpool):
    mask = np.ones((32, 32, 32), np.uint8)
    mask[8:16, 16:24, 8:16] = 0
    store = stores.write_array(tmp_path / "mask.zarr", mask, config={"write_empty_chunks": True})
    bp.pack(scan, tmp_path / "a", mask=store, brick=16)
    assert brickpool("verify", "a", "--strict")[0] == 0
    (store / "1/2/1").unlink()
    code, report = brickpool("verify", "a", "--json")
    (fault,) = (each for each in json.loads(report)["checks"] if each["verdict"] != "ok")
    assert (code, fault["check"], fault["bricks"]) == (1, "mask", [[1, 2, 1]])
    assert str(store / "1/2/1") in fault["message"]

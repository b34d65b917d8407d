"""The umbilicus is found where a formula put it, and nowhere else."""

import threading

import numpy as np
import pytest

import napari_brickpool as bp
from napari_brickpool.convert.sample.synthetic_scroll import axis_at

from scans import field_of, normals_of

SHAPE = 33, 150, 170


def centre_at(z, centre):
    return centre[0] + 0.2 * z, centre[1] + 3 * np.sin(z / 12)


def rings(centre, squash=1, turn=0, noise=0, shape=SHAPE, sides=(1, 1)):
    z, y, x = np.indices(shape)
    y0, x0 = centre_at(z, centre)
    offsets = ((x - x0) * sides[1] + 1j * (y - y0) * sides[0]) * np.exp(-1j * turn)
    across = (offsets.real + 1j * squash**2 * offsets.imag) * np.exp(1j * turn)
    angles = np.angle(across) + noise * np.random.default_rng(0).normal(size=shape)
    return np.where(abs(offsets) > 8, [0 * angles, np.sin(angles), np.cos(angles)], np.nan)


def error(points, centre):
    return np.hypot(*(points[:, 1:].T - centre_at(points[:, 0], centre))).max()


@pytest.mark.parametrize("source", ["predicted", "estimated"])
def test_the_samples_axis(source, tmp_path):
    if source == "predicted":
        normals = bp.Field(bp.load(bp.demo_folder(), field="normals"))
    else:
        normals = bp.estimate_normals(bp.Field(bp.load(bp.demo_scan())))
    points, confidence = bp.find_umbilicus(normals, with_confidence=True)
    assert points[[0, -1], 0].tolist() == [0, 191]
    assert np.linalg.norm(points - axis_at(points[:, 0]), axis=1).max() < 3
    assert (confidence > 0.9).all()
    written = bp.write_umbilicus(tmp_path / "umbilicus.json", points, normals)
    np.testing.assert_allclose(bp.read_umbilicus(written, normals), points, atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_crushed_turned_noisy_and_off_centre(target, seed):
    rng = np.random.default_rng(seed)
    centre = rng.uniform(35, 110, 2)
    vectors = rings(centre, rng.uniform(1, 2), rng.uniform(0, 3), noise=0.3)
    assert error(bp.find_umbilicus(normals_of(vectors, **target)), centre) < 1.5


def test_a_region_and_a_paged_pool():
    normals = normals_of(rings((70, 90)), memory="600KiB", paged=True)
    points = bp.find_umbilicus(normals, roi="5:30,30:150,50:140")
    assert not normals.pool.resident
    assert points[[0, -1], 0].tolist() == [5, 29]
    assert error(points, (70, 90)) < 1


def test_a_wide_plane_is_searched_in_cells():
    vectors = rings((201.3, 777.7), 1.3, shape=(2, 500, 1100))
    assert error(bp.find_umbilicus(normals_of(vectors)), (201.3, 777.7)) < 1


def test_voxels_need_not_be_cubes():
    normals = normals_of(rings((60, 100), sides=(2, 1)), sides=(1, 2, 1))
    assert error(bp.find_umbilicus(normals), (60, 100)) < 1


def test_a_damaged_band_is_left_out_and_leads_nothing_astray():
    vectors = rings((70, 90), shape=(65, 150, 170))
    vectors[:, 20:36] = np.random.default_rng(0).normal(size=(3, 16, 150, 170))
    points = bp.find_umbilicus(normals_of(vectors))
    assert points[:, 0].tolist() == [0, 8, 16, 40, 48, 56, 64]
    assert error(points, (70, 90)) < 1.5


def no_axis(name):
    _, y, x = np.indices(SHAPE, float)
    return {
        "flat": [0 * y, 0 * y + 1, 0 * y + 0.4],
        "level": [0 * y + 1, 0 * y, 0 * y],
        "wavy": [0 * y, 0 * y + 1, np.cos(x / 12)],
        "a fold": [0 * y, y - 75.5, np.maximum(x - 80, 0)],
        "outside": rings((-25, 80)),
        "noise": np.random.default_rng(0).normal(size=(3, *SHAPE)),
        "empty": np.full((3, *SHAPE), np.nan),
    }[name]


@pytest.mark.parametrize("name", ["flat", "level", "wavy", "a fold", "outside", "noise", "empty"])
def test_sheets_that_wind_around_nothing(name):
    with pytest.raises(bp.BrickpoolError, match="There is no axis"):
        bp.find_umbilicus(normals_of(np.array(no_axis(name))))


def test_cancel_and_the_wrong_kind():
    (cancel := threading.Event()).set()
    with pytest.raises(bp.Cancelled):
        bp.find_umbilicus(normals_of(rings((70, 90))), cancel=cancel)
    with pytest.raises(bp.BrickpoolError, match="needs normals"):
        bp.find_umbilicus(bp.Field(bp.load(bp.demo_scan(), roi=0)))


def test_a_thin_band_of_a_deep_sidecar_is_not_missed(tmp_path):
    _, y, x = np.indices((40, 110, 120))
    scan = field_of(np.cos(np.hypot(y - 52, x - 61) * 2 * np.pi / 10))
    path = bp.pack(bp.estimate_normals(scan, roi=np.s_[10:15]), tmp_path / "band")
    points = bp.find_umbilicus(bp.Field(bp.load(path)))
    np.testing.assert_allclose(points, [(10, 52, 61), (14, 52, 61)], atol=0.5)

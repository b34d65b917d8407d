"""Patches stay on sheets that a formula gives."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import napari_brickpool as bp
from napari_brickpool.convert.sample import synthetic_scroll as scroll

from scans import field_of, heights, normals_of, touching_sheets, waves

SHAPE, NORMAL = (90, 100, 110), np.array((0.3, 0.8, 0.5)) / np.linalg.norm((0.3, 0.8, 0.5))
POINT = np.array((45, 50, 55)) + NORMAL * (80 - NORMAL @ (45, 50, 55))
"""It lies on a crest of `waves`."""


def everywhere(normal, shape=SHAPE):
    return np.broadcast_to(np.reshape(normal, (3, 1, 1, 1)), (3, *shape)).copy()


def kept(grid):
    return np.isfinite(grid[..., 0])


@pytest.mark.parametrize(("size", "step"), [(64, 4), (30, 1.5), (60, 10)])
def test_a_flat_sheet_gives_an_even_grid_through_the_point(target, size, step):
    grid = bp.trace_sheet(normals_of(everywhere(NORMAL), **target), POINT, size=size, step=step)
    side = round(size / step) + 1
    assert grid.shape == (side, side, 3)
    assert_allclose(grid[side // 2, side // 2], POINT, atol=1e-4)
    assert np.abs(grid @ NORMAL - 80).max() < 0.6
    for axis in (0, 1):
        assert_allclose(np.linalg.norm(np.diff(grid, axis=axis), axis=-1), step, rtol=0.01)


def test_it_goes_all_the_way_round_a_bend(target):
    _, y, x = np.indices(shape := (170, 70, 70)) - 34.5
    normals = normals_of(np.array([0 * y, y, x]), **target)
    grid = bp.trace_sheet(normals, (shape[0] / 2, 34.5, 59.5), size=152)
    assert kept(grid).all()
    offsets = (grid[..., 1:] - 34.5) @ (1j, 1)
    assert np.abs(np.abs(offsets[19]) - 25).max() < 0.3
    assert np.abs(np.abs(offsets) - 25).max() < 2.5  # two bytes tilt a level normal by about 1.5°
    assert np.ptp(np.unwrap(np.angle(offsets[19]))) == pytest.approx(152 / 25, rel=0.02)


@pytest.mark.parametrize("turns", [1.6, 7.1])
def test_from_the_samples_scan_to_a_saved_patch(turns, tmp_path):
    scan = bp.Field(bp.load(bp.demo_scan(), roi="z 48:144"))
    point = scroll.on_sheet(np.float64(96), np.float64(turns))
    grid = bp.trace_sheet(bp.estimate_normals(scan), point, size=88)
    assert kept(grid).mean() > 0.97
    truth = scroll.truth(*grid[kept(grid)].T.astype(float))
    assert (np.abs(truth.winding % 1 - 0.5) / np.linalg.norm(truth.gradient, axis=0)).max() < 1.2
    assert np.abs(truth.turns - turns).max() < 0.3
    assert bp.sample_surface(scan, grid).nanmean() > 160
    (again,) = bp.read_surfaces(bp.write_surface(tmp_path / "patch", grid, scan), scan).values()
    assert_allclose(again, grid, atol=1e-3)


@pytest.mark.parametrize("kind", ["scan", "finer scan", "signed distance"])
def test_snapping_holds_it_on_the_sheet_when_the_normals_lean(target, kind):
    normals = normals_of(everywhere(NORMAL + np.array((0, 0.05, -0.08))), **target)
    if kind == "signed distance":
        distance = np.abs((heights(SHAPE, NORMAL) + 5) % 10 - 5) - 1
        scan = field_of((128 + 8 * distance).astype(np.uint8), kind="surf_sdt", **target)
    else:
        fine = 1 + (kind == "finer scan")
        scan = field_of(waves(np.multiply(SHAPE, fine), NORMAL, pitch=10 * fine), **target)
    loose, snapped = (
        bp.trace_sheet(normals, POINT + 0.8 * NORMAL, size=72, scan=s) for s in (None, scan)
    )
    assert np.nanmax(np.abs(loose @ NORMAL - 80)) > 3
    assert kept(snapped).mean() > 0.95
    assert np.nanmax(np.abs(snapped @ NORMAL - 80)) < 1.4


def test_it_stops_at_missing_normals_and_goes_round_a_hole():
    vectors = everywhere((0, 1.0, 0))
    vectors[..., 70:] = vectors[:, 24:36, :, 34:46] = np.nan
    grid = bp.trace_sheet(normals_of(vectors), (45, 50, 55), size=80)
    z, _, x = grid[kept(grid)].T
    assert 65 < x.max() < 70
    assert not ((z > 24) & (z < 35) & (x > 34) & (x < 45)).any()
    assert ((z < 20) & (x < 30)).any()


def test_it_stops_where_no_surface_fits_the_normals():
    vectors = everywhere((0, 1.0, 0))
    vectors[..., 70:] = np.random.default_rng(0).normal(size=vectors[..., 70:].shape)
    grid = bp.trace_sheet(normals_of(vectors), (45, 50, 55), size=80)
    assert kept(grid).mean() > 0.6
    assert np.nanmax(grid[..., 2]) < 78
    assert np.nanmax(np.abs(grid[..., 1] - 50)) < 2


def test_it_ends_with_its_sheet():
    scan = waves(SHAPE, (0, 1, 0))
    scan[:, 45:55, 72:] = -1
    grid = bp.trace_sheet(
        normals_of(everywhere((0, 1.0, 0))), (45, 50, 55), size=80, scan=field_of(scan)
    )
    assert 66 < np.nanmax(grid[..., 2]) < 73


def test_a_click_between_sheets_that_touch_reaches_only_to_where_they_part():
    normals, click = bp.estimate_normals(field_of(touching_sheets(SHAPE))), (45, 50.8, 55)
    grid = bp.trace_sheet(normals, click, size=88)
    assert kept(grid).sum() > 20
    assert np.nanmax(np.linalg.norm(grid - click, axis=-1)) < 22
    grid = bp.trace_sheet(normals, click, size=88, corrections=[(45, 44, 90)])
    assert kept(grid).mean() > 0.95
    assert np.nanmax(grid[..., 1]) < 49


def test_a_click_at_a_fork_reaches_only_to_it():
    _, y, x = np.indices(SHAPE)
    depth = np.abs(y - 50) - (0.2 * (x - 62)).clip(0, 3)
    normals = bp.estimate_normals(field_of(gaussian_filter(1.0 * (abs(depth - 2.9) < 3), 0.7)))
    assert np.nanmax(bp.trace_sheet(normals, (45, 50.8, 57), size=88)[..., 2]) < 72


def test_a_click_that_is_clearly_in_one_of_them_traces_it_all():
    grid = bp.trace_sheet(
        bp.estimate_normals(field_of(touching_sheets(SHAPE))), (45, 46, 55), size=88
    )
    assert kept(grid).mean() > 0.95
    assert np.nanmax(grid[..., 1]) < 49


def test_no_vertex_lies_beyond_the_scan():
    normals = bp.estimate_normals(field_of(waves(SHAPE, NORMAL)))
    grid = bp.trace_sheet(normals, POINT, size=200)
    assert kept(grid).sum() > 500
    assert (grid[kept(grid)] > -1).all()
    assert (grid[kept(grid)] < SHAPE).all()


def test_a_correction_brings_back_the_part_that_strayed():
    vectors = everywhere((0, 1.0, 0))
    vectors[2, ..., 66:80] = -0.7  # these lead to the next sheet
    normals, options = normals_of(vectors), {"size": 88}
    strayed = bp.trace_sheet(normals, (45, 50, 55), **options)
    assert (strayed[strayed[..., 2] > 84][:, 1] > 57).all()
    grid = bp.trace_sheet(normals, (45, 50, 55), corrections=[(45, 50, 90)], **options)
    sides = grid[(grid[..., 2] < 64) | (grid[..., 2] > 82)]
    assert (sides[:, 2] > 82).sum() > 40
    assert np.abs(sides[:, 1] - 50).max() < 1.5
    with pytest.raises(bp.BrickpoolError, match="beyond the edge of the patch"):
        bp.trace_sheet(normals, (45, 50, 55), corrections=[(45, 50, 2)], **options)


def test_voxels_need_not_be_cubes():
    sides = np.array((2, 1, 1))
    grid = bp.trace_sheet(normals_of(everywhere(NORMAL), sides=sides), POINT, size=64) * sides
    assert np.ptp(grid @ NORMAL) < 1
    assert_allclose(np.linalg.norm(np.diff(grid, axis=0), axis=-1), 4, rtol=0.01)


def test_a_paged_pool_gives_the_same_patch():
    pools = {}, {"memory": "900KiB", "paged": True}
    grids = (
        bp.trace_sheet(normals_of(everywhere(NORMAL), **each), POINT, size=48) for each in pools
    )
    assert_array_equal(*grids)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"point": (45, 50, 500)}, "no normal at x, y, z = 500.*outside what is loaded"),
        ({"point": (45, 50)}, "Cannot use that as a point"),
        ({"size": 1e6}, "at most 4096"),
        ({"size": 3}, "The size is 3"),
        ({"step": 0}, "The step is 0"),
        ({"corrections": [(45, 50, 55)] * 33}, "at most 32 corrections"),
        ({"corrections": [(45, np.nan, 55)]}, "not finite"),
        ({"corrections": [(45, 50, 55), (1, 2)]}, "Cannot use that as corrections"),
        ({"scan": "ct.zarr"}, "Expected a field"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(bp.BrickpoolError, match=words):
        bp.trace_sheet(normals_of(everywhere(NORMAL)), **{"point": POINT} | options)


@pytest.mark.parametrize("value", [0, 77])
def test_an_even_scan_is_nothing_to_snap_to(value):
    scan = field_of(np.full(SHAPE, value, np.uint8))
    with pytest.raises(bp.BrickpoolError, match="shows no sheet there"):
        bp.trace_sheet(normals_of(everywhere(NORMAL)), POINT, scan=scan)


def test_cancel():
    (cancel := threading.Event()).set()
    with pytest.raises(bp.Cancelled):
        bp.trace_sheet(normals_of(everywhere(NORMAL)), POINT, cancel=cancel)

"""Planes, unrolled views and flattened surfaces equal SciPy at points worked out here."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, ndimage

import napari_brickpool as bp
from napari_brickpool.model.sections import plane_axes, tilt_and_turn
from napari_brickpool.sheets import sections

import reference
from reference import trilinear, with_gaps
from traces import flat_patch

SHAPE = (20, 27, 31)
UMBILICUS = np.array([(15.0, 12.1, 17.3), (4, 13.3, 14.1), (9, 11.2, 15.7)])


@pytest.fixture
def gradient():
    return reference.sparse_bytes(np.random.default_rng(4), 1, SHAPE, (8, 8, 8))


@pytest.fixture
def field(tmp_path, gradient):
    return bp.Field(bp.load(reference.write_sidecar(tmp_path / "g", gradient, (8, 8, 8))))


@pytest.fixture(autouse=True)
def _several_bands(monkeypatch):
    monkeypatch.setattr(sections, "_POINTS_AT_ONCE", {"other": 1500})


def thick(points, normals, thickness):
    return points + (np.arange(thickness) - (thickness - 1) / 2).reshape(-1, 1, 1, 1) * normals


def expected(dense, points, statistic="mean"):
    """Of `(depth, H, W, 3)` points."""
    values = np.moveaxis(trilinear(with_gaps(dense), points), -1, 0)
    return reference.of_values(statistic, values, 0).squeeze()


def plane_points(point, normal, size, step):
    """Across is level and runs towards +x."""
    normal = np.divide(normal, np.linalg.norm(normal))
    across = np.cross((1, 0, 0), normal)
    across *= np.sign(across[2]) / np.linalg.norm(across)
    down = np.cross(across, normal)
    down *= np.sign(down[0])
    corner = point - (size // 2) * step * (down + across)
    return flat_patch(corner, step * down, step * across, (size, size)), normal


def test_a_thick_plane(load, gradient):
    field, point, normal = bp.Field(load(gradient, ["c"])), (9.2, 13, 15.6), (0.7, 1.1, -0.6)
    points, unit = plane_points(point, normal, 23, 1.3)
    for statistic, thickness in (("mean", 1), ("mean", 4), ("max", 3), ("sum", 2), ("stdev", 5)):
        options = {"size": 23, "step": 1.3, "thickness": thickness, "statistic": statistic}
        picture = bp.sample_plane(field, point, normal, **options).cpu()
        answer = expected(gradient, thick(points, unit, thickness), statistic)
        assert_allclose(picture, answer, atol=5e-4)
        assert picture.isfinite().any()


def test_a_thick_plane_of_normals(load):
    rng = np.random.default_rng(5)
    vectors = np.reshape((0.1, 1, 0.5), (3, 1, 1, 1)) + 0.3 * rng.normal(size=(3, *SHAPE))
    pairs = reference.encode_normals(vectors) * (rng.random(SHAPE) > 0.3)
    field, (points, unit) = bp.Field(load(pairs, ["nx", "ny"])), plane_points(10, (1, 2, 3), 9, 2)
    points = thick(points, unit, 4)
    axes = np.nan_to_num(reference.trilinear_axes(reference.unit_normals(pairs), points)[0])
    count = axes.any(-1).sum(0)
    sizes, means = np.linalg.eigh(np.einsum("thwi,thwj->hwij", axes, axes))

    def picture(statistic):
        options = {"size": 9, "step": 2, "thickness": 4, "statistic": statistic}
        return bp.sample_plane(field, (10, 10, 10), (1, 2, 3), **options).cpu().numpy()

    off = reference.degrees_between(picture("mean"), np.moveaxis(means[..., 2], -1, 0))
    assert_array_equal(np.isnan(off), count == 0)
    assert np.nanmax(off) < 0.01
    rest = 1 - sizes[..., 2] / np.where(count, count, np.nan)
    assert_allclose(picture("stdev"), np.degrees(np.arcsin(np.sqrt(rest.clip(0)))), atol=0.05)
    assert_allclose(picture("max"), expected(pairs, points, "max"), atol=2e-4)


@pytest.mark.parametrize("axis", range(3))
def test_a_plane_across_an_axis_is_that_slice(field, gradient, axis):
    for sign in (1, -1):
        picture = bp.sample_plane(field, (8, 8, 8), sign * np.eye(3)[axis], size=17).cpu()
        assert_array_equal(picture, with_gaps(gradient)[0, :17, :17, :17].take(8, axis))


def test_tilt_and_turn_give_the_normal_back():
    for normal in np.random.default_rng(0).normal(size=(50, 3)):
        axes = plane_axes(*tilt_and_turn(normal))
        assert_allclose(axes @ axes.T, np.eye(3), atol=1e-12)
        assert reference.degrees_between(axes[2], normal) < 1e-9


def test_unrolled_views(load, gradient):
    field = bp.Field(load(gradient, ["c"]))
    between = interpolate.interp1d(UMBILICUS[:, 0], UMBILICUS, axis=0)

    def centre(z):
        """It holds still below z = 4 and above z = 15."""
        return np.concatenate((np.asarray(z)[..., None], between(np.clip(z, 4, 15))[..., 1:]), -1)

    def outwards(count):
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return np.stack((0 * angles, np.sin(angles), np.cos(angles)), -1)

    disc = bp.unroll(field, UMBILICUS, z=17.3, radius=12, step=0.8, thickness=2).cpu()
    points = centre(17.3) + 0.8 * np.arange(16)[:, None, None] * outwards(95)
    assert_allclose(disc, expected(gradient, thick(points, np.eye(3)[0], 2)), atol=2e-4)
    wall = bp.unroll(field, UMBILICUS, radius=7.7, thickness=3, statistic="max").cpu()
    points = centre(np.arange(20))[:, None] + 7.7 * outwards(49)
    assert_allclose(wall, expected(gradient, thick(points, outwards(49), 3), "max"), atol=2e-4)


def test_an_unrolled_view_reaches_the_corners_and_one_point_is_a_straight_axis(field, gradient):
    picture = bp.unroll(field, [(99, 6, 15)], z=4).cpu()
    assert picture.shape == (26, 158)
    assert_array_equal(picture[:16, 0], with_gaps(gradient)[0, 4, 6, 15:])


def test_a_curved_surface(load, gradient):
    field = bp.Field(load(gradient, ["c"]))
    z, angle = np.meshgrid(np.linspace(1.1, 17.1, 5), np.linspace(0.1, 3, 9), indexing="ij")
    grid = np.stack((z, 10.2 + 12 * np.sin(angle), 15.3 + 12 * np.cos(angle)), -1).astype("f4")
    picture = bp.sample_surface(field, grid, step=0.7).cpu()
    assert picture.shape == (round(16 / 0.7) + 1, round(8 * 24 * np.sin(2.9 / 16) / 0.7) + 1)
    at = np.meshgrid(*map(np.linspace, (0, 0), (4, 8), picture.shape), indexing="ij")
    points = np.stack([ndimage.map_coordinates(grid[..., n], at, float, 1) for n in range(3)], -1)
    assert_allclose(picture, expected(gradient, points[None]), atol=2e-4)


def test_an_offset_follows_the_normal_and_a_mask_applies(load, gradient):
    mask = reference.sparse_bytes(np.random.default_rng(9), 1, SHAPE, (8, 8, 8))
    field, where = bp.Field(load(gradient, ["c"])), load(mask, ["m"])
    grid = flat_patch((3.125, 2.25, 1.375), (3, 4, 0), (0, 0, 5), (4, 6))
    picture = bp.sample_surface(field, grid, offset=2.3, thickness=2, where=where).cpu()
    normal = np.array((0.8, -0.6, 0))  # across x down, in a right-handed x, y, z
    points = flat_patch(grid[0, 0] + 2.3 * normal, (0.6, 0.8, 0), (0, 0, 1), (16, 26))
    assert_allclose(picture, expected(gradient * (mask != 0), thick(points, normal, 2)), atol=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_flat_picture_fills_the_valid_quads_and_no_more(tmp_path, seed):
    ramp = (1 + np.indices(SHAPE)[1:].sum(0, keepdims=True)).astype(np.uint8)
    field = bp.Field(bp.load(reference.write_sidecar(tmp_path / "r", ramp, (8, 8, 8))))
    grid = flat_patch((5, 1, 2), (0, 3, 0), (0, 0, 3), (8, 9))
    grid[np.random.default_rng(seed).random((8, 9)) < 0.06 * seed] = np.nan
    answer = np.full((22, 25), np.nan)
    for row, column in np.ndindex(7, 8):
        if not np.isnan(grid[row : row + 2, column : column + 2]).any():
            box = np.s_[3 * row : 3 * row + 4, 3 * column : 3 * column + 4]
            answer[box] = ramp[0, 5, 1:, 2:][box]
    assert_allclose(bp.sample_surface(field, grid).cpu(), answer, atol=1e-4)


PATCH = flat_patch((5, 1, 2), (0, 3, 0), (0, 0, 3), (3, 3))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: bp.sample_plane(f, (1, 2, 3), (0, 0, 0)), "normal is 0"),
        (lambda f: bp.sample_plane(f, (1, 2, 3), (np.nan,) * 3), "not finite"),
        (lambda f: bp.sample_plane(f, (1, 2), (1, 0, 0)), "as a point"),
        (lambda f: bp.sample_plane(f, (1, 2, 3), (1, 0, 0), size=10**5), "limits are"),
        (lambda f: bp.sample_plane(f, (1, 2, 3), (1, 0, 0), size=10**400), "Give a number"),
        (lambda f: bp.sample_plane(f, (1, 2, 3), (1, 0, 0), thickness=2.5), "whole number"),
        (lambda f: bp.sample_plane(f, (1, 2, 3), (1, 0, 0), statistic="min"), "no statistic"),
        (lambda f: bp.sample_plane(f.pool, (1, 2, 3), (1, 0, 0)), "Expected a field"),
        (lambda f: bp.unroll(f, UMBILICUS), "Give z"),
        (lambda f: bp.unroll(f, UMBILICUS, radius=-1), "radius is -1"),
        (lambda f: bp.unroll(f, [(1, 2, 3), (1, 2, 4)], z=1), "two different points at z = 1"),
        (lambda f: bp.sample_surface(f, PATCH, step=0), "step is 0"),
        (lambda f: bp.sample_surface(f, PATCH[:1]), "no quad"),
        (lambda f: bp.sample_surface(f, PATCH * 1e6), "limits are"),
        (lambda f: bp.sample_surface(f, PATCH, statistic="angle"), "needs normals"),
    ],
)
def test_mistakes_are_named(field, call, cause):
    with pytest.raises(bp.BrickpoolError, match=cause):
        call(field)


def test_a_place_in_another_frame_warns(field):
    with pytest.warns(UserWarning, match="The point lies outside the loaded region"):
        assert bp.sample_plane(field, (4, 8, 400), (1, 0, 0), size=8).isnan().all()
    with pytest.warns(UserWarning, match="z lies outside the loaded region"):
        assert bp.unroll(field, UMBILICUS, z=400, radius=3).isnan().all()


def test_cancel(field):
    cancel = threading.Event()
    with pytest.raises(bp.Cancelled):
        bp.unroll(field, UMBILICUS, z=3, progress=lambda *_: cancel.set(), cancel=cancel)

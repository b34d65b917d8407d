"""3-D pictures, against rays that NumPy follows through the dense volume."""

import json
import threading
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import napari_brickpool as bp
from napari_brickpool.model.sections import plane_axes, tilt_and_turn

import reference
from scans import field_of, normals_of, waves

SHAPE = (37, 21, 30)
pytestmark = pytest.mark.filterwarnings("ignore:(All-NaN|Mean of empty)")


def rays_of(direction, size, step=1, roi=None):
    """Give the region's ends, and the `(H, W, 3)` point of each pixel."""
    start, stop = np.array([(s.start, s.stop) for s in roi or reference.whole(SHAPE)]).T
    down, across, _ = plane_axes(*tilt_and_turn(np.array(direction, float))) * step
    rows, columns = (np.indices(size) - np.reshape(size, (2, 1, 1)) // 2)[..., None]
    return start, stop, start + (stop - start) // 2 + rows * down + columns * across


def values_at(values, points, start, stop, cut):
    voxels = np.floor(points + 0.5).astype(int)
    is_kept = ((voxels >= start) & (voxels < stop)).all(-1)
    if cut is not None:
        is_kept &= (points - cut[0]) @ cut[1] <= 0
    return np.where(is_kept, values[..., *np.moveaxis(voxels.clip(start, stop - 1), -1, 0)], np.nan)


def on_planes(values, direction, cut=None, **view):
    """Give `(..., planes, H, W)` samples, and the pixels that graze no voxel."""
    (start, stop, pixels), axis = rays_of(direction, **view), abs(direction).argmax()
    planes = np.arange(start[axis], stop[axis])[:, None, None]
    points = pixels + ((planes - pixels[..., axis]) / direction[axis])[..., None] * direction
    return values_at(values, points, start, stop, cut), (abs(points % 1 - 0.5) > 2e-4).all((0, -1))


def crossed(values, direction, cut=None, **view):
    """Give the voxels between the faces that a ray meets: all of them, and those not grazed."""
    start, stop, pixels = rays_of(direction, **view)
    faces = [
        (np.arange(low, high + 1)[:, None, None] - 0.5 - pixels[..., axis]) / direction[axis]
        for axis, (low, high) in enumerate(zip(start, stop, strict=True))
    ]
    if cut is not None:
        faces.append([(cut[0] - pixels) @ cut[1] / (direction @ cut[1])])
    faces = np.sort(np.concatenate(faces), 0)
    points = pixels + (faces[1:] + faces[:-1])[..., None] / 2 * direction
    samples = values_at(values, points, start, stop, cut)
    return samples, np.where(
        np.diff(faces, axis=0) * np.linalg.norm(direction) > 0.04, samples, np.nan
    )


def random_views(seed, count):
    rng = np.random.default_rng(seed)
    yield np.array((0.55, -0.4, 1)), {"size": (33, 40)}  # a maximum walks this one along z
    for index in range(count - 1):
        view = {"size": tuple(rng.integers(20, 50, 2).tolist()), "step": rng.uniform(0.5, 1.5)}
        if index % 2:
            view["cut"] = rng.uniform(0.3, 0.7, 3) * SHAPE, rng.normal(size=3)
        if index % 3 == 2:
            view["roi"] = np.s_[5:33, 2:19, 9:30]
        yield rng.normal(size=3), view


def check_statistics(field, values, seed, count=6, where=None):
    for direction, view in random_views(seed, count):
        render = partial(bp.render, field, direction, where=where, **view)
        samples, is_clear = on_planes(values, direction, **view)
        assert is_clear.mean() > 0.9
        length = np.linalg.norm(direction) / abs(direction).max()
        sums = np.where(np.isnan(samples).all(-3), np.nan, np.nansum(samples, -3)) * length
        for options, expected in (
            ({"mode": "mean"}, np.nanmean(samples, -3)),
            ({"mode": "radiograph", "mu": 1e-5}, np.exp(-1e-5 * sums)),
        ):
            ours = render(**options).cpu().numpy()
            assert_allclose(ours[..., is_clear], expected.squeeze()[..., is_clear], 1e-5)
        most, least = (
            np.nan_to_num(np.nanmax(each, -3), nan=-np.inf).reshape(-1, *view["size"])
            for each in crossed(values, direction, **view)
        )
        assert (most == least).mean() > 0.9
        ours = np.nan_to_num(render(mode="max").cpu().numpy(), nan=-np.inf)
        assert ((least <= ours) & (ours <= most)).all()
        level = float(np.nanquantile(values, 0.97, method="nearest"))
        alpha = render(mode="lit", threshold=level).cpu()[..., 3]
        assert_array_equal(alpha, 255 * (ours.reshape(most.shape)[0] >= level))


@pytest.mark.parametrize("channels", [1, 3])
def test_bytes_from_any_direction(load, channels):
    dense = reference.sparse_bytes(np.random.default_rng(1), channels, SHAPE, (8, 8, 8))
    field = bp.Field(load(dense, list("abc"[:channels])), kind="scalar")
    check_statistics(field, np.where(dense.any(0), dense, np.nan), channels)


@pytest.mark.parametrize("brick", [(32, 32, 32), (5, 7, 3), (1, 16, 64), (4, 2, 1), (8, 8, 2)])
def test_any_brick_and_a_mask_in_another(tmp_path, target, brick):
    dense, mask = reference.sparse_bytes(np.random.default_rng(2), 2, SHAPE, brick)[:, None]
    field = bp.Field(bp.load(reference.write_sidecar(tmp_path / "a", dense, brick), **target))
    where = bp.load(reference.write_sidecar(tmp_path / "b", mask, (4, 8, 16)), **target)
    check_statistics(field, np.where((dense > 0) & (mask > 0), dense, np.nan), 2, 4, where)


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("uint8", None), ("uint16", 0), ("int16", None), ("float32", None)]
)
def test_other_types_and_absent_bricks_that_are_data(target, dtype, no_data):
    dense = reference.sparse_bytes(np.random.default_rng(3), 1, SHAPE, (8, 8, 8))[0]
    dense[32:] = 0
    dense = (dense * {"uint16": 257.0, "int16": -100.0, "float32": 0.37}.get(dtype, 1.0)).astype(
        dtype
    )
    if dtype == "float32":
        dense[::3, ::2] = np.nan
    values = np.where(dense == no_data, np.nan, dense.astype(float))
    field = bp.Field(bp.load(dense, no_data=no_data, **target))
    check_statistics(field, values, 3, 4)
    is_kept = np.random.default_rng(0).random(SHAPE) > 0.5
    where = bp.load(is_kept.astype(np.float32), **target)
    check_statistics(field, np.where(is_kept, values, np.nan), 4, 2, where)


@pytest.mark.parametrize("names", [["nx", "ny"], ["nx", "ny", "nz"], ["surf_sdt"], ["grad_mag"]])
@pytest.mark.parametrize("direction", [(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, 0, -1)])
def test_along_an_axis_it_equals_the_previews(load, names, direction):
    dense = reference.sparse_bytes(np.random.default_rng(4), len(names), SHAPE, (8, 8, 8))
    field, axis = bp.Field(load(dense, names)), int(np.flatnonzero(direction)[0])
    # Where `sample_plane` puts each voxel of the plane.
    indices = bp.Field(bp.load(np.indices(SHAPE, np.float32), device="cpu"))
    places = bp.sample_plane(indices, np.floor_divide(SHAPE, 2), direction, size=41).numpy()
    is_inside = ~np.isnan(places[0])
    rows, columns = np.delete(places, axis, 0)[:, is_inside].astype(int)
    for mode in ("max", "mean", *["radiograph"] * (len(names) == 1)):
        ours = bp.render(field, direction, size=41, mode=mode).cpu().numpy()
        preview = field.preview(mode, axis=axis).cpu().numpy()[..., rows, columns]
        assert ours.dtype == preview.dtype
        if mode == "mean" and len(names) > 1:
            assert_array_equal(np.isnan(ours[:, is_inside]), np.isnan(preview))
            is_distinct = reference.mean_axis(dense, axis)[2][rows, columns] > 0.02
            assert_allclose(abs((ours[:, is_inside] * preview).sum(0))[is_distinct], 1, 1e-5)
        else:
            assert_array_equal(ours[..., is_inside], preview)
        assert not np.nan_to_num(ours[..., ~is_inside]).any()


@pytest.mark.parametrize("no_data", [0, None])
def test_a_lone_voxel_shows_from_any_direction(target, no_data):
    rng = np.random.default_rng(5)
    for _ in range(30):
        (dense := np.zeros(SHAPE, np.uint8))[*rng.integers(0, SHAPE)] = 200
        field, direction = bp.Field(bp.load(dense, no_data=no_data, **target)), rng.normal(size=3)
        assert bp.render(field, direction, size=56).nan_to_num().max() == 200
        assert bp.render(field, direction, size=56, mode="lit", threshold=9)[..., 3].any()


def test_a_region_far_from_the_origin_looks_the_same():
    block = np.random.default_rng(6).integers(1, 255, (6, 4, 4), np.uint8)
    (long := np.zeros((2**19, 4, 4), np.uint8))[-6:] = block
    pools = bp.load(block, device="cpu"), bp.load(long, roi=np.s_[2**19 - 6 :], device="cpu")
    near, far = (
        bp.render(bp.Field(each), (1, 0.4137, 0.2291), size=40, step=0.17) for each in pools
    )
    assert (near.nan_to_num() == far.nan_to_num()).float().mean() > 0.998


def test_no_ray_slips_through_a_thin_slanting_wall(target):
    """Its voxels meet only at their edges and corners."""
    wall = 200 * (np.indices((40, 40, 40)).sum(0) == 60).astype(np.uint8)
    field = bp.Field(bp.load(wall, **target))
    for direction in ((1, 0.8, 0.6), (-0.5, -1, -0.3)):
        assert (bp.render(field, direction, size=64, step=0.31) == 200).float().mean() > 0.98


def test_a_ray_stops_at_the_nearer_surface_and_the_cut_removes_it(load):
    """The colours of the normals tell two walls apart."""
    pairs = np.zeros((2, *SHAPE), np.uint8)
    pairs[:, 3], pairs[:, 30] = np.reshape([(255, 128), (128, 255)], (2, 2, 1, 1))
    field = bp.Field(load(pairs, ["nx", "ny"]))

    def is_red(direction, **options):
        red, green, _, alpha = bp.render(field, direction, size=3, mode="lit", **options)[1, 1]
        assert alpha == 255
        return bool(red > green)

    assert is_red((1, 0.1, 0.2))
    assert not is_red((-1, 0.1, 0.2))
    assert not is_red((1, 0.1, 0.2), cut=((4, 0, 0), (-1, 0, 0)))
    assert is_red((1, 0.1, 0.2), cut=((3, 0, 0), (-1, 0, 0)))
    assert not is_red((1, 0.1, 0.2), roi="z 4:37")


def test_a_paged_pool_is_lit_as_a_resident_one_and_loads_only_its_front(tmp_path, target):
    scan = (128 + 100 * waves((64, 64, 64), (0.3, 0.5, 0.8))).astype(np.uint8)[None]
    path, view = reference.write_sidecar(tmp_path / "a", scan, (8, 8, 8)), (1, 0.2, -0.1)
    whole, paged = (bp.load(path, memory=m, paged=True, **target) for m in (None, "100KiB"))
    options = {"size": 30, "mode": "lit", "threshold": 150}
    expected = bp.render(bp.Field(whole), view, **options).cpu()
    assert_array_equal(bp.render(bp.Field(paged), view, **options).cpu(), expected)
    seen = []
    bp.render(bp.Field(paged), view, progress=lambda done, *_: seen.append(done), **options)
    assert 0 < max(seen) < 8**3 / 2


@pytest.mark.parametrize("kind", ["scalar", "signed_distance"])
def test_a_ball_is_brightest_towards_the_lamp(target, kind):
    radius = np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0)
    ball = 128 + (radius - 18).clip(-4, 4) * (20 if kind == "signed_distance" else -20)
    field = field_of(ball.round().astype(np.uint8), kind=kind, **target)
    picture = bp.render(field, (1, 0, 0), size=49, mode="lit").cpu().numpy()
    assert_allclose((picture[..., 3] > 0).sum(), np.pi * 18**2, 0.03)
    light = picture[..., :3].sum(-1)
    assert light[18, 20] > 1.3 * light[34, 34]


def test_normals_colour_the_sheets_of_a_finer_scan(target):
    scan = field_of(waves((40, 40, 40), (0, 0.6, 0.8)), **target)
    vectors = np.broadcast_to(np.reshape((0, 0, 1.0), (3, 1, 1, 1)), (3, 20, 20, 20)).copy()
    vectors[:, :, 10:] = np.nan
    options = {"size": 40, "mode": "lit", "normals": normals_of(vectors, **target)}
    red, green, _, alpha = bp.render(scan, (1, 0, 0), **options).cpu().int().unbind(-1)
    assert 0.3 < (alpha > 0).float().mean() < 0.6
    assert (red > 2 * green)[:18][alpha[:18] > 0].all()
    assert (red == green)[21:].all()


def test_a_difference_shows_changes_in_both_directions_and_no_noise(target):
    first = np.full((32, 32, 32), 100, np.uint8)
    second = first + np.random.default_rng(0).integers(0, 2, first.shape, np.uint8)
    second[8:11, 4:7, 4:7], second[20:23, 20:24, 20:24] = 90, 110
    change = bp.compare(*(field_of(each, **target) for each in (first, second)))
    picture = bp.render(change, (1, 0, 0), size=32, mode="lit").cpu().int()
    assert_array_equal(picture[..., 3] > 0, (abs(second - 100.0) > 5).any(0))
    assert (picture[5, 5, 0] > picture[5, 5, 1], picture[21, 21, 0] > picture[21, 21, 1]) == (1, 0)


def test_voxels_need_not_be_cubes():
    """In space, the bright line runs along the direction, so it shows as one dot."""
    line = np.zeros((16, 32, 8), np.uint8)
    line[np.arange(16), 2 * np.arange(16), 4] = 100
    picture = bp.render(field_of(line, sides=(2, 1, 1)), (1, 1, 0), size=9, mode="mean").cpu()
    assert picture.nan_to_num().max() == picture[4, 4] == pytest.approx(50, abs=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"direction": (0, 0, 0)}, "0, 0, 0 as a direction"),
        ({"direction": (1, np.nan, 0)}, "not finite"),
        ({"mode": "iso"}, "Use one of: lit"),
        ({"size": 10**6}, "The size"),
        ({"size": (1, 2, 3)}, "The size"),
        ({"step": 0}, "The step"),
        ({"cut": (1, 2, 3)}, "a point and a normal"),
        ({"cut": ((1, 2, 3), (0, 0, 0))}, "the cut's normal"),
        ({"threshold": 3}, 'for the mode "lit"'),
        ({"mode": "lit", "threshold": np.nan}, "The threshold"),
        ({"mode": "radiograph", "mu": -1}, "mu is"),
        ({"roi": "z 0:99"}, "outside the loaded region"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(bp.BrickpoolError, match=words):
        bp.render(field_of(np.ones(SHAPE)), **{"direction": (1, 0, 0)} | options)


def test_damage_and_cancel_raise(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((64, 64, 64), np.uint8))
    path = bp.pack(tmp_path / "a.npy", tmp_path / "a", brick=8)
    field, cancel = bp.Field(bp.load(path, memory="100KiB", paged=True)), threading.Event()
    with pytest.raises(bp.Cancelled):
        bp.render(field, (1, 1, 0), progress=lambda *_: cancel.set(), cancel=cancel)
    with (path / "channel_0.u8").open("r+b") as file:
        file.seek(-100, 2)
        file.write(b"damage")
    with pytest.raises(bp.BrickpoolError, match="damaged"):
        bp.render(bp.Field(bp.load(path, memory="100KiB", paged=True)), (1, 1, 0))


def test_a_turntable_goes_round_the_upright_axis(tmp_path):
    """A rod beside the middle swings from side to side."""
    rod = np.zeros((21, 41, 41), np.uint8)
    rod[:, 20, 35] = 200
    np.save(source := tmp_path / "rod.npy", rod)
    field, options = bp.Field(bp.load(source)), {"size": 41, "views": 8, "mode": "lit"}
    for _ in range(2):  # an earlier export is replaced
        bp.save_turntable(field, path := tmp_path / "a.gif", (0, 1, 0), threshold=9, **options)
    with Image.open(path) as gif:
        assert json.loads(gif.info["comment"])["brickpool"]["threshold"] == 9
        columns = [
            gif.seek(n) or np.flatnonzero(np.array(gif.convert("L"))[20]).mean() for n in range(8)
        ]
    assert_allclose(columns, 20 + 15 * np.cos(np.arange(8) * np.pi / 4), atol=1)
    bp.save_turntable(field, path := tmp_path / "a.png", (0, 1, 0), size=41)
    with Image.open(path) as figure:
        panels = json.loads(figure.info["brickpool"])["panels"]
    assert [each["section"][-4:] for each in panels[2:]] == ["120°", "180°", "240°", "300°"]
    assert [len({each["corner"][axis] for each in panels}) for axis in range(2)] == [2, 3]
    (tmp_path / "own.gif").write_text("mine")
    for name, words in (("own.gif", "already exists"), ("a.mp4", "End the name in")):
        with pytest.raises(bp.BrickpoolError, match=words):
            bp.save_turntable(field, tmp_path / name, (0, 1, 0))
    assert (tmp_path / "own.gif").read_text() == "mine"

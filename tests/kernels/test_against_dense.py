"""Every back end equals dense NumPy."""

import numpy as np
import pytest
import torch

import napari_brickpool as bp

import reference

pytestmark = pytest.mark.filterwarnings("ignore:.*no stored brick")

DTYPES = {
    "max": torch.uint8,
    "sum": torch.int64,
    "count": torch.int32,
    "mean": torch.float32,
    "stdev": torch.float32,
}
LAYOUTS = [
    pytest.param(2, (70, 45, 99), (32, 32, 32), id="usual"),
    pytest.param(1, (23, 31, 17), (5, 3, 7), id="odd"),
    pytest.param(2, (50, 23, 70), (20, 6, 36), id="whole-words"),
    pytest.param(3, (19, 9, 85), (4, 1, 40), id="three-channels"),
    pytest.param(1, (5, 300, 130), (2, 160, 64), id="long-and-wide"),
    pytest.param(5, (3, 50, 6), (16, 48, 1), id="brick-larger-than-array"),
]


def make(tmp_path, rng, channels, shape, brick, name="volume"):
    dense = reference.sparse_bytes(rng, channels, shape, brick)
    return dense, reference.write_sidecar(tmp_path / name, dense, brick)


def assert_preview(result, name, expected):
    assert result.dtype == DTYPES[name]
    if result.is_floating_point():
        np.testing.assert_allclose(result.cpu(), expected, rtol=2e-7, strict=False)
        assert result.shape == expected.shape
    else:
        np.testing.assert_array_equal(result.cpu().long(), expected, strict=True)


@pytest.mark.parametrize(("channels", "shape", "brick"), LAYOUTS)
@pytest.mark.parametrize("axis", range(3))
def test_previews(tmp_path, target, channels, shape, brick, axis):
    rng = np.random.default_rng([channels, axis])
    dense, path = make(tmp_path, rng, channels, shape, brick)
    for loaded in (reference.whole(shape), reference.random_roi(rng, reference.whole(shape))):
        with bp.load(path, roi=loaded, **target) as pool:
            assert pool.backend == target["backend"]
            for roi in (None, *(reference.random_roi(rng, loaded) for _ in range(3))):
                for name in reference.STATISTICS:
                    for skip in (True, False):
                        result = pool.preview(name, axis=axis, roi=roi, skip_no_data=skip)
                        part = dense[:, *(roi or loaded)]
                        expected = reference.statistic(name, part, axis, skip_no_data=skip)
                        assert_preview(result, name, expected)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(
    ("channels", "brick", "where_channels", "where_brick"),
    [(2, (16, 16, 16), 1, (16, 16, 16)), (3, (8, 4, 16), 2, (3, 7, 5))],
)
def test_where(tmp_path, target, axis, channels, brick, where_channels, where_brick):
    rng = np.random.default_rng([channels, axis])
    shape = (35, 41, 50)
    dense, path = make(tmp_path, rng, channels, shape, brick)
    mask, mask_path = make(tmp_path, rng, where_channels, shape, where_brick, "mask")
    for roi in (reference.whole(shape), np.s_[3:30, 9:40, 17:45]):
        with bp.load(path, **target) as pool, bp.load(mask_path, roi=roi, **target) as where:
            for name in reference.STATISTICS:
                for skip in (True, False):
                    result = pool.preview(name, axis=axis, roi=roi, skip_no_data=skip, where=where)
                    expected = reference.statistic(
                        name, dense[:, *roi], axis, skip_no_data=skip, where=mask[:, *roi]
                    )
                    assert_preview(result, name, expected)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("sides", [(96, 2, 2), (272, 4, 4)], ids=["narrow", "deep"])
def test_an_axis_70000_long_neither_overflows_nor_drifts(tmp_path, target, axis, sides):
    rng = np.random.default_rng(axis)
    dense = rng.integers(0, 256, (2, 70_000, 2, 3), dtype=np.uint8)
    dense[:, :, 0, 0] = 255
    dense[:, :, 0, 1] = np.array([[201], [77]])
    dense[:, 1:, 0, 2] = 255
    dense = np.moveaxis(dense, 1, axis + 1)
    brick = np.roll(sides, axis).tolist()
    with bp.load(reference.write_sidecar(tmp_path / "long", dense, brick), **target) as pool:
        for name in reference.STATISTICS:
            assert_preview(
                pool.preview(name, axis=axis), name, reference.statistic(name, dense, axis)
            )
        spread = bp.Field(pool, kind="normals").preview("stdev", axis=axis)
    np.testing.assert_allclose(spread.cpu(), reference.mean_axis(dense, axis)[1], atol=0.1)


@pytest.mark.parametrize(("channels", "shape", "brick"), LAYOUTS)
def test_read_and_gather(tmp_path, target, channels, shape, brick):
    rng = np.random.default_rng(channels)
    dense, path = make(tmp_path, rng, channels, shape, brick)
    for loaded in (reference.whole(shape), reference.random_roi(rng, reference.whole(shape))):
        with bp.load(path, roi=loaded, **target) as pool:
            np.testing.assert_array_equal(pool.read().cpu(), dense[:, *loaded], strict=True)
            for _ in range(10):
                box = reference.random_roi(rng, loaded)
                roi = tuple(slice(s.start, s.stop, rng.choice([1, 1, 2, 7, 40])) for s in box)
                np.testing.assert_array_equal(pool.read(roi).cpu(), dense[:, *roi], strict=True)

            points = rng.integers(-3, np.add(shape, 40), (50, 400, 3)) // rng.integers(1, 4)
            points[0, :4] = [[2**32, 0, 0], [0, -(2**32), 0], [0, 0, 2**63 - 1], [-(2**63), 0, 0]]
            points[1, :2] = [[s.start for s in loaded], [s.stop - 1 for s in loaded]]
            low, high = np.array([(s.start, s.stop) for s in loaded]).T
            inside = ((points >= low) & (points < high)).all(-1)
            expected = np.zeros((*inside.shape, channels), np.uint8)
            expected[inside] = dense[:, *points[inside].T].T
            np.testing.assert_array_equal(pool.gather(points, check=False).cpu(), expected)
            strided = torch.tensor(points[inside].T.copy(), dtype=torch.int32, device=pool.device).T
            np.testing.assert_array_equal(pool.gather(strided).cpu(), expected[inside])
            np.testing.assert_array_equal(pool.gather(strided[1:]).cpu(), expected[inside][1:])


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("brick", [(32, 32, 32), (5, 3, 7)], ids=["usual", "odd"])
def test_mean_axis_and_spread_of_normals(tmp_path, target, axis, brick):
    rng = np.random.default_rng(axis)
    shape = (40, 37, 45)
    lean = np.expand_dims(rng.normal(size=(3, *np.delete(shape, axis))), axis + 1)
    pairs = reference.encode_normals(lean + 0.5 * rng.normal(size=(3, *shape)))
    pairs *= reference.sparse_bytes(rng, 1, shape, brick) > 0
    mask, mask_path = make(tmp_path, rng, 1, shape, brick, "mask")
    path = reference.write_sidecar(tmp_path / "pair", pairs, brick, names=["nx", "ny"])
    roi = np.s_[1:39, 2:36, 3:44]
    with bp.load(path, **target) as pool, bp.load(mask_path, **target) as mask_pool:
        for where, kept in ((None, pairs), (mask_pool, pairs * (mask > 0))):
            mean, spread = (
                bp.Field(pool).preview(name, axis=axis, roi=roi, where=where).cpu().numpy()
                for name in ("mean", "stdev")
            )
            true_mean, true_spread, gap = reference.mean_axis(kept[:, *roi], axis)
            np.testing.assert_allclose(spread, true_spread, atol=0.1)
            np.testing.assert_array_equal(np.isnan(mean), np.isnan(true_mean))
            distinct = mean[:, gap > 1e-3]
            assert reference.degrees_between(distinct, true_mean[:, gap > 1e-3]).max() < 0.1
            np.testing.assert_allclose(np.linalg.norm(distinct, axis=0), 1, atol=1e-5)
            assert (distinct.max(0) >= -distinct.min(0) - 1e-6).all()


@pytest.mark.parametrize("axis", range(3))
def test_every_constant_normal_has_no_spread(tmp_path, target, axis):
    every_pair = np.indices((256, 256), dtype=np.uint8)
    pairs = np.repeat(np.expand_dims(every_pair, axis + 1), 63, axis + 1)
    with bp.load(bp.pack(pairs, tmp_path / "pair", names=["nx", "ny"]), **target) as pool:
        mean, spread = (bp.Field(pool).preview(name, axis=axis).cpu() for name in ("mean", "stdev"))
    assert spread.flatten()[1:].max() < 0.1
    assert reference.degrees_between(mean, reference.unit_normals(every_pair)).flat[1:].max() < 0.01


def test_normals_with_no_leading_direction(tmp_path, target):
    along_x, along_y, along_z, none = (255, 128), (128, 255), (128, 128), (0, 0)
    columns = [[along_x, along_y, along_z], [along_x, along_y, none], [along_x, (1, 128), none]]
    pairs = np.array(columns, np.uint8).transpose(2, 1, 0)[:, :, None, :]
    with bp.load(bp.pack(pairs, tmp_path / "pair", names=["nx", "ny"]), **target) as pool:
        mean, spread = (bp.Field(pool).preview(name).cpu() for name in ("mean", "stdev"))
    np.testing.assert_allclose(spread[0], [54.7356, 45, 0], atol=0.05)
    np.testing.assert_allclose(mean.norm(dim=0), 1, atol=1e-5)
    np.testing.assert_allclose(mean[0, 0, 1], 0, atol=1e-5)
    np.testing.assert_allclose(mean[:, 0, 2], [0, 0, 1], atol=1e-5)

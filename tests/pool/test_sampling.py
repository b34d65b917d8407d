"""Samples equal SciPy's, on every back end, resident or paged."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.kernels.torch import sampling as torch_sampling

import reference
from reference import trilinear, with_gaps, write_sidecar

SHAPE = (19, 21, 26)


def load(path, slots, **options):
    """Paged through about so many bricks, unless that is None."""
    if slots is None:
        return bp.load(path, **options)
    table = np.load(path / "table.npy")
    brick = sum(file.stat().st_size for file in path.glob("*.u8")) // (table.max() + 1)
    pool = bp.load(path, memory=table.nbytes + (slots + 1) * int(brick), paged=True, **options)
    assert not pool.resident
    return pool


def awkward_points(rng, dtype, count=3000):
    """A third lie on voxels or half-way between them, where exactly half the weight occurs."""
    points = rng.uniform(-1.5, np.add(SHAPE, 0.5), (count, 3))
    snapped = rng.random(points.shape) < np.linspace(0, 1.5, count)[:, None]
    points[snapped] = np.round(2 * points[snapped]) / 2
    points[:6, 1] = np.nan, np.inf, -np.inf, 1e30, -1e30, 2**32 + 3
    return points.astype(dtype)


@pytest.mark.parametrize("slots", [None, 11])
@pytest.mark.parametrize(
    ("channels", "brick", "dtype"),
    [(2, (8, 8, 8), np.float32), (1, (4, 8, 2), np.float64), (3, (5, 1, 7), np.float64)],
)
def test_bytes_equal_scipy(tmp_path, target, slots, channels, brick, dtype):
    rng = np.random.default_rng(channels)
    dense = reference.sparse_bytes(rng, channels, SHAPE, brick)
    points = awkward_points(rng, dtype).reshape(5, -1, 3)
    with load(write_sidecar(tmp_path / "v", dense, brick), slots, **target) as pool:
        samples = pool.sample(points)
        assert (samples.dtype, samples.device) == (torch.float32, pool.device)
        assert_allclose(samples.cpu(), trilinear(with_gaps(dense), points), atol=2e-4)
        assert 0.1 < samples.isnan().float().mean() < 0.9
        voxels = np.moveaxis(np.indices(SHAPE), 0, -1)
        assert_array_equal(pool.sample(voxels).cpu(), np.moveaxis(with_gaps(dense), 0, -1))


@pytest.mark.parametrize("slots", [None, 9])
def test_a_region_gives_the_whole_arrays_answer_or_none(tmp_path, target, slots):
    rng = np.random.default_rng(1)
    dense = rng.integers(1, 256, (2, *SHAPE), dtype=np.uint8)
    points = awkward_points(rng, np.float32)
    path = write_sidecar(tmp_path / "v", dense, (8, 8, 8))
    with load(path, slots, roi=np.s_[3:19, 0:17, 8:21], **target) as pool:
        expected = trilinear(with_gaps(dense), points)
        expected[(points < (3, -1, 8)).any(-1) | (points > (99, 16, 20)).any(-1)] = np.nan
        assert_allclose(pool.sample(points).cpu(), expected, atol=2e-4)


@pytest.mark.parametrize("slots", [None, 11])
@pytest.mark.parametrize("encode", [reference.encode_normals, reference.encode_signed])
def test_normals_go_through_their_outer_product(tmp_path, target, slots, encode):
    rng = np.random.default_rng(2)
    noise = np.geomspace(0.02, 5, SHAPE[0])[:, None, None] * rng.normal(size=(3, *SHAPE))
    vectors = (noise + np.reshape((0, 0.6, 0.8), (3, 1, 1, 1))) * rng.choice((-1, 1), SHAPE)
    stored = encode(vectors) * (reference.sparse_bytes(rng, 2, SHAPE, (8, 8, 8)).any(0))
    stored[:, 5, ::3, ::2] = 128  # along z as a pair, and no direction if it is signed
    names = ["nx", "ny", "nz"][: len(stored)]
    path = write_sidecar(tmp_path / "v", stored, (8, 8, 8), names=names)
    points = awkward_points(rng, np.float32)
    with np.errstate(invalid="ignore"):
        unit = reference.unit_normals(stored)
    expected, gap = reference.trilinear_axes(unit, points)
    with load(path, slots, **target) as pool:
        field = bp.Field(pool)
        axes = field.sample(points).cpu().numpy()
        assert_array_equal(np.isnan(axes), np.isnan(expected))
        assert reference.degrees_between(axes.T, expected.T)[gap > 0.01].max() < 0.01
        assert_allclose(np.linalg.norm(axes[gap > 0], axis=1), 1, atol=1e-6)
        on_voxels = field.sample(np.moveaxis(np.indices(SHAPE), 0, -1))
        assert_allclose(on_voxels.cpu().movedim(-1, 0), unit, atol=1e-6)


def test_values_are_decoded_and_masked(tmp_path, target):
    rng = np.random.default_rng(3)
    dense, mask = (reference.sparse_bytes(rng, 1, SHAPE, (4, 8, 2)) for _ in range(2))
    path = write_sidecar(tmp_path / "v", dense, (4, 8, 2), names=["surf_sdt"])
    where = bp.load(write_sidecar(tmp_path / "m", mask, (4, 8, 2)), **target)
    field = bp.Field(bp.load(path, **target), calibration=bp.Calibration(scale=0.25, unit="mm"))
    points = awkward_points(rng, np.float64)
    expected = (trilinear(with_gaps(dense), points)[:, 0] - 128) / 4
    assert_allclose(field.sample(points).cpu(), expected, atol=1e-4)
    expected = (trilinear(with_gaps(dense * (mask != 0)), points)[:, 0] - 128) / 4
    assert_allclose(field.sample(points, where=where).cpu(), expected, atol=1e-4)
    assert field.sample(np.empty((0, 3)), where=where).shape == (0,)


@pytest.mark.parametrize("slots", [None, 9])
def test_a_masked_normal_has_no_say(tmp_path, target, slots, monkeypatch):
    monkeypatch.setattr(torch_sampling, "_POINTS_AT_ONCE", 700)
    rng, roi = np.random.default_rng(4), np.s_[2:16, :, 1:]
    pairs = reference.encode_normals(rng.normal(size=(3, *SHAPE)))
    mask = reference.sparse_bytes(rng, 2, SHAPE, (4, 8, 2))
    paths = (
        write_sidecar(tmp_path / name, dense, (8, 8, 8), names=["nx", "ny"])
        for name, dense in (("n", pairs), ("m", mask), ("both", pairs * mask.any(0)))
    )
    normals, where, both = (bp.Field(load(path, slots, roi=roi, **target)) for path in paths)
    points = awkward_points(rng, np.float32)
    axes, expected = normals.sample(points, where=where).cpu(), both.sample(points).cpu()
    assert 0.05 < expected.isfinite().float().mean() < 0.9
    assert_array_equal(axes.isnan(), expected.isnan())
    assert_allclose((axes * expected).sum(1).abs().nan_to_num(1), 1, atol=1e-5)


def test_points_as_callers_hold_them(sidecar, dense, target):
    pool = bp.load(sidecar, **target)
    points = np.argwhere(dense.any(0))[::7]
    expected = dense[:, *points.T].T
    columns = torch.tensor(points.T.copy(), dtype=torch.float32, device=pool.device)
    for given in (points.tolist(), points.astype(">f8"), columns.T, columns.T.half()):
        assert_array_equal(pool.sample(given).cpu(), expected)
    assert_array_equal(pool.sample(columns.requires_grad_().T[1:]).detach().cpu(), expected[1:])
    assert_array_equal(pool.sample(points[3]).cpu(), expected[3])
    record = np.array([(points[3], 0)], [("zyx", "i8", 3), ("flag", "u1")])
    for one in (points[3:4][::-1], record["zyx"]):
        assert_array_equal(pool.gather(one).cpu(), expected[3:4])
    assert_array_equal(pool.sample(points[3:4].astype(float)[::-1]).cpu(), expected[3:4])
    assert pool.sample(np.empty((4, 0, 3))).shape == (4, 0, 2)
    for given, cause in (
        ([[1, 2]], "shape"),
        ([[1, 2, 3], [1]], "ragged"),
        (["1", "2", "3"], "real numbers"),
        (torch.ones(3, dtype=torch.bool), "real numbers"),
    ):
        with pytest.raises(bp.BrickpoolError, match=cause):
            pool.sample(given)


def test_a_pool_too_small_for_a_samples_corners_says_so(tmp_path):
    path = write_sidecar(tmp_path / "v", np.full((1, *SHAPE), 9, np.uint8), (8, 8, 8))
    with load(path, 3) as pool:
        assert pool.sample([[7.5, 1, 1], [17, 17, 17.5]]).tolist() == [[9], [9]]
        with pytest.raises(bp.DoesNotFit, match="up to 8 bricks"):
            pool.sample([7.5, 7.5, 7.5])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_a_resident_pool_never_waits_for_the_card(sidecar, backend):
    field = bp.Field(bp.load(sidecar, device="cuda", backend=backend), kind="normals")
    points = 20 * torch.rand((500, 3), device="cuda")
    expected = field.sample(points), field.pool.sample(points)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = field.sample(points), field.pool.sample(points)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(results, expected, equal_nan=True)

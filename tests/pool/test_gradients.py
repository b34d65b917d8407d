"""`sample` passes gradients to its positions."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.functional import grid_sample

import napari_brickpool as bp

import reference


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_equal_those_of_grid_sample(load, dtype):
    rng, shape = np.random.default_rng(0), np.array((17, 33, 17))
    dense = rng.integers(1, 256, (2, *shape), np.uint8)
    places = rng.uniform(0, shape - 1, (20, 15, 3))
    places[0] = places[0].astype(int)  # on a voxel, the slope is that towards the next one
    weights, points = torch.tensor(rng.normal(size=(20, 15, 2))), torch.tensor(places, dtype=dtype)
    pool, ours, theirs = load(dense, ["a", "b"]), *(points.clone().requires_grad_() for _ in "ab")
    values = pool.sample(ours)
    (values.cpu() * weights).sum().backward()
    grid = (theirs.double() / torch.tensor(shape - 1) * 2 - 1).flip(-1)[None, None]
    expected = grid_sample(torch.tensor(dense[None]).double(), grid, align_corners=True)
    (expected[0, :, 0].movedim(0, -1) * weights).sum().backward()
    assert_allclose(ours.grad, theirs.grad, atol=2e-3)
    assert_array_equal(values.detach().cpu(), pool.sample(points).cpu())


@pytest.mark.parametrize("kind", ["scalar", "masked", "normals"])
def test_gradients_beside_gaps_equal_finite_differences(load, kind):
    rng, shape = np.random.default_rng(1), (17, 20, 23)
    has_data, is_kept = rng.random((2, 1, *shape)) > 0.15
    if kind == "normals":
        pairs = reference.encode_normals(rng.normal(size=(3, *shape)) + 3) * has_data
        field, where = bp.Field(load(pairs, ["nx", "ny"])), None
        exact = lambda p: reference.trilinear_axes(reference.unit_normals(pairs), p)[0]  # noqa: E731
    else:
        dense = rng.integers(1, 256, (1, *shape), np.uint8) * has_data
        field = bp.Field(load(dense, ["a"]), calibration=bp.Calibration(scale=0.01, unit="m"))
        where = load(is_kept.astype(np.uint8), ["mask"]) if kind == "masked" else None
        values = reference.with_gaps(dense * is_kept if where else dense) / 100
        exact = lambda p: reference.trilinear(values, p)  # noqa: E731
    places = rng.integers(-2, 20, (400, 3)) + rng.uniform(0.01, 0.99, (400, 3))
    points = torch.tensor(places, requires_grad=True)
    samples = field.sample(points, where=where)
    (samples[:, 1].abs() if kind == "normals" else samples.square()).nansum().backward()

    def loss(moved):
        own = exact(moved).reshape(len(moved), -1)
        return np.abs(own[:, 1]) if kind == "normals" else own[:, 0] ** 2

    slopes = np.transpose([(loss(places + d) - loss(places - d)) / 2e-6 for d in 1e-6 * np.eye(3)])
    assert 0.2 < np.isnan(slopes).mean() < 0.8
    assert_allclose(points.grad, np.nan_to_num(slopes), atol=2e-3, rtol=1e-3)


def test_an_optimiser_finds_a_peak(target):
    bump = np.exp(-np.square(np.indices((20, 20, 20)).T - (12, 7, 9)).sum(-1).T / 50)
    field = bp.Field(bp.load(bump.astype(np.float32), **target))
    point = torch.tensor([9.3, 10.2, 6.6], device=target["device"], requires_grad=True)
    optimiser = torch.optim.SGD([point], lr=3, maximize=True)
    for _ in range(60):
        optimiser.zero_grad()
        field.sample(point).backward()
        optimiser.step()
    assert_allclose(point.detach().cpu(), (12, 7, 9), atol=0.15)
    with torch.no_grad():
        assert not field.sample(point).requires_grad

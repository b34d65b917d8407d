"""The random walker against scikit-image's direct solve."""

import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from skimage.segmentation import random_walker

import napari_brickpool as bp
from napari_brickpool.solvers.conjugate_gradients import NotConverged, conjugate_gradients

from scans import field_of, heights, normals_of


def problem(shape, seed=0, labels=3):
    rng = np.random.default_rng(seed)
    smooth = gaussian_filter(rng.normal(size=shape), 2)
    image = (0.5 + 0.1 * smooth / smooth.std() + 0.03 * rng.normal(size=shape)).clip(0, 1)
    seeds = np.zeros(shape, np.int32)
    seeds.flat[rng.choice(seeds.size, 4 * labels, replace=False)] = (
        np.arange(4 * labels) % labels + 1
    )
    return image, seeds


@pytest.mark.parametrize(
    ("shape", "dtype", "top", "beta"),
    [
        ((17, 20, 23), "uint8", 255, 130),
        ((16, 16, 16), "uint16", 65535, 500),
        ((9, 33, 14), "int16", 32767, 130),
        ((1, 61, 70), "float32", 1, 130),
        ((3, 4, 5), "float32", 2, 10),
    ],
)
def test_labels_and_probabilities_equal_scikit_images(target, shape, dtype, top, beta):
    image, seeds = problem(shape)
    image = (image * top).astype(dtype)
    labels, shares = bp.random_walker(
        field_of(image, **target), seeds, beta=beta, with_probabilities=True
    )
    exact = image.astype(float) if dtype == "float32" else image
    expected = random_walker(exact, seeds, beta, mode="bf", return_full_prob=True)
    assert_allclose(shares, expected, atol=2e-3)
    assert (labels == expected.argmax(0) + 1).mean() >= 0.999
    assert labels.dtype == seeds.dtype


def test_a_region_channels_and_voxels_that_are_no_cubes(target):
    image, roi = np.stack([problem((20, 24, 28), n)[0] for n in (0, 1)]), np.s_[3:18, 5:20, 9:28]
    seeds = problem((15, 15, 19))[1]
    field = field_of(image, sides=(2, 1, 1), **target)
    _, shares = bp.random_walker(field, seeds, roi=roi, with_probabilities=True)
    options = {"spacing": (2, 1, 1), "channel_axis": -1, "return_full_prob": True, "mode": "bf"}
    part = np.moveaxis(image[:, *roi], 0, -1)
    assert_allclose(shares, random_walker(part, seeds, **options), atol=2e-3)


def test_labels_keep_their_numbers_and_walls_and_gaps_stay_unlabelled(target):
    image, seeds = np.ones((6, 10, 40), np.float32), np.zeros((6, 10, 40), np.int16)
    seeds[..., 0], seeds[..., 19], seeds[..., 20], seeds[..., 25] = 700, 5, -1, 5
    image[..., 30] = np.nan
    labels, shares = bp.random_walker(field_of(image, **target), seeds, with_probabilities=True)
    expected = np.repeat((700, 5, -1, 5, 0), (10, 10, 1, 9, 10))
    assert_array_equal(labels, np.broadcast_to(expected, labels.shape))
    assert_allclose(shares[0, 3, 4, :20], np.arange(20) / 19, atol=1e-3)
    assert not shares[..., 30:].any()


@pytest.mark.parametrize(
    ("normal", "least"), [((0, 1, 0), 0.9), ((0, 1, 1), 0.9), ((0.3, 0.5, 0.8), 0.65)]
)
def test_normals_part_sheets_that_touch(target, normal, least):
    """They touch everywhere. In the last case no step of the grid lies within them."""
    height = heights(shape := (31, 40, 41), normal)
    height -= np.median(height)
    sheets, seeds = np.where(np.abs(height) < 8, 1 + (height > 0), 0), np.zeros(shape, np.uint8)
    along = np.tensordot(np.cross(normal, (1, 0, 0)), np.indices(shape), 1)
    ends = np.quantile(along[sheets > 0], (0.25, 0.75))
    seeds[(sheets == 1) & (along < ends[0])], seeds[(sheets == 2) & (along > ends[1])] = 1, 2
    field = field_of((sheets > 0).astype(np.uint8), no_data=0, **target)
    normals = normals_of(np.multiply.outer(normal, np.ones(shape)), **target)
    plain, parted = (
        (bp.random_walker(field, seeds, normals=each) == sheets)[sheets > 0].mean()
        for each in (None, normals)
    )
    assert parted > max(plain + 0.08, least)


@pytest.mark.parametrize("is_wall", [True, False])
@pytest.mark.parametrize("normal", [(1, 1, 0), (1, 0, -1), (0, 1, 1), (1, -1, 1)])
def test_no_step_along_the_sheets_slips_through_a_slanted_wall_or_edge(target, normal, is_wall):
    level = np.tensordot(normal, np.indices(shape := (11, 12, 13)) - 6, 1)
    seeds = (level == 0) * -int(is_wall)
    seeds.flat[level.argmin()], seeds.flat[level.argmax()] = 1, 2
    normals = normals_of(np.multiply.outer(np.cross(normal, (1, 2, 3)), np.ones(shape)), **target)
    field = field_of((level == 0) * float(not is_wall), **target)
    _, shares = bp.random_walker(field, seeds, normals=normals, with_probabilities=True)
    assert_allclose(
        shares[:, level != 0], np.array([level < 0, level > 0])[:, level != 0], atol=0.01
    )


def test_a_label_whose_seeds_all_lie_on_no_data_is_named():
    image, seeds = problem((10, 10, 10))
    with pytest.raises(bp.BrickpoolError, match="seeds of the label 2 lie where there is no data"):
        bp.random_walker(field_of(np.where(seeds == 2, np.nan, image)), seeds)


@pytest.mark.parametrize("gain", [10, 30, 100, 4000, 10**37])
def test_specks_behind_strong_edges_get_scikit_images_labels(target, gain):
    """The range of floats multiplies beta, so many edges here have the least weight."""
    image, seeds = problem((17, 20, 23), seed=gain)
    image = (gain * image).astype(np.float32)
    labels, shares = bp.random_walker(field_of(image, **target), seeds, with_probabilities=True)
    expected = random_walker(image.astype(float), seeds, mode="bf", return_full_prob=True)
    assert_allclose(shares, expected, atol=2e-4)
    assert (labels == expected.argmax(0) + 1).mean() >= 0.999


def test_a_bright_speck_takes_the_label_around_it(target):
    image, seeds = np.zeros((20, 20, 40), np.uint8), np.zeros((20, 20, 40), np.uint8)
    image[5:8, 5:8, 5:8] = image[11:13, 9:11, 31:33] = 255
    seeds[..., 0], seeds[..., -1] = 1, 2
    labels = bp.random_walker(field_of(image, **target), seeds)
    assert_array_equal(labels[..., :19], 1)
    assert_array_equal(labels[..., 21:], 2)


def test_a_long_winding_path_is_solved_as_a_line(target):
    seeds = np.zeros((1, 81, 80), np.int8)
    seeds[0, 1::4, :-1] = seeds[0, 3::4, 1:] = -1
    seeds[0, 0, 0], seeds[0, -1, -1] = 1, 2
    field = field_of(np.ones(seeds.shape), **target)
    _, shares = bp.random_walker(field, seeds, with_probabilities=True)
    along = np.sort(shares[1][seeds >= 0])
    assert_allclose(along, np.linspace(0, 1, len(along)), atol=2e-3)


def test_seeds_that_leave_nothing_to_solve(target):
    seeds = np.arange(60).reshape(3, 4, 5) % 2 + 1
    assert_array_equal(bp.random_walker(field_of(np.ones(seeds.shape), **target), seeds), seeds)


def test_a_solve_that_does_not_converge_has_no_answer(monkeypatch):
    monkeypatch.setattr("napari_brickpool.solvers.random_walker._MOST_STEPS", 2)
    image, seeds = problem((17, 20, 23))
    with pytest.raises(bp.BrickpoolError, match=r"did not converge: after 2 steps.*Lower beta"):
        bp.random_walker(field_of(image), seeds)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_conjugate_gradients_solve_as_numpy_does(kind):
    root, target = np.random.default_rng(0).normal(size=(2, 30, 30))
    matrix = root @ root.T + np.eye(30)
    own, diagonal = kind(matrix), kind(matrix.diagonal().copy())
    found = conjugate_gradients(
        lambda x: own @ x, lambda r: r / diagonal, kind(target[0]), 1e-10, 99
    )
    assert_allclose(found, np.linalg.solve(matrix, target[0]), atol=1e-7)
    with pytest.raises(NotConverged):
        conjugate_gradients(lambda x: x * np.nan, lambda r: r, kind(target[0]), 1e-10, 99)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda seeds: seeds[1:], {}, "in the region's shape"),
        (lambda seeds: seeds * 0, {}, "hold 0 label"),
        (lambda seeds: seeds.clip(0, 1), {}, "hold 1 label"),
        (lambda seeds: seeds / 2, {}, "whole numbers"),
        (lambda seeds: np.arange(seeds.size).reshape(seeds.shape), {}, "from 2 to 255"),
        (np.copy, {"beta": -1}, "beta is -1"),
        (np.copy, {"memory": "10KiB"}, "smaller region"),
    ],
)
def test_bad_input(change, options, words):
    image, seeds = problem((10, 10, 10))
    with pytest.raises(bp.BrickpoolError, match=words):
        bp.random_walker(field_of(image), change(seeds), **options)


def test_cancel_ends_a_solve():
    (image, seeds), cancel = problem((17, 20, 23)), threading.Event()
    with pytest.raises(bp.Cancelled):
        bp.random_walker(
            field_of(image), seeds, cancel=cancel, progress=lambda *a: a[1] and cancel.set()
        )

"""Histograms and colours of every back end equal NumPy's."""

import numpy as np
import pytest

import napari_brickpool as bp
from napari_brickpool.core.progress import silent
from napari_brickpool.pool.tallies import pair_counts

from driving import direction_colours
from reference import random_roi, sparse_bytes, whole, write_sidecar


@pytest.mark.parametrize(
    ("channels", "brick", "mask_brick"),
    [(1, (32, 32, 32), None), (2, (16, 16, 16), (16, 16, 16)), (3, (2, 40, 33), (5, 3, 7))],
)
def test_pairs_of_channels_are_counted(tmp_path, target, channels, brick, mask_brick):
    rng, shape = np.random.default_rng(channels), (35, 41, 50)
    dense, mask = sparse_bytes(rng, channels, shape, brick), sparse_bytes(rng, 2, shape, (8, 8, 8))
    pool = bp.load(write_sidecar(tmp_path / "a", dense, brick), **target)
    where = mask_brick and bp.load(write_sidecar(tmp_path / "b", mask, mask_brick), **target)
    valid = dense.any(0) & (mask.any(0) if where else True)
    for roi in (whole(shape), *(random_roi(rng, whole(shape)) for _ in range(3))):
        voxels = dense[:, *roi][:, valid[roi]].astype(int)
        with pool.storage.sweeping(roi, where and where.storage, silent) as sweep:
            for first, counts in zip(range(0, channels, 2), pair_counts(sweep), strict=True):
                pair = voxels[first : first + 2][::-1]
                expected = np.histogramdd(pair.T, [range(257)] * len(pair))[0]
                np.testing.assert_array_equal(counts.cpu().squeeze(0), expected)


def test_directions_are_coloured_by_twice_their_angle(sidecar, dense, target):
    pool = bp.load(sidecar, **target)
    vectors = bp.Field(pool, kind="normals").read()
    rgba = pool.storage.kernels.colour_directions(vectors)
    np.testing.assert_allclose(rgba.cpu(), direction_colours(dense), atol=0.501)

"""A rounded unroll straightens the sheets of a crushed scroll."""

import numpy as np
import pytest
from scipy.linalg import expm

import napari_brickpool as bp
from napari_brickpool.convert.sample import synthetic_scroll as scroll

from scans import field_of, normals_of


def true_radii(shape, centre):
    """Crush circles by a matrix whose logarithm changes evenly along z."""
    z, offsets = np.linspace(0, 1, shape[0]), np.indices(shape[1:]).T.swapaxes(0, 1) - centre
    crushing = expm(np.array([[0.3 - 0.5 * z, 0.25 * z], [0.25 * z, 0.5 * z - 0.3]]).T)
    return np.linalg.norm(np.einsum("zab,yxb->zyxa", np.linalg.inv(crushing), offsets), axis=-1)


def test_radii_are_those_before_the_crushing(target):
    field = field_of(true_radii((40, 130, 140), (64, 71)), **target)
    axis = [(0, 64, 71)]
    disc = bp.unroll(field, axis, z=21, radius=40, rounded=True).cpu().numpy()
    assert np.abs(disc - np.arange(41)[:, None])[3:].max() < 0.3
    cylinder = bp.unroll(field, axis, radius=35, rounded=True, thickness=3).cpu().numpy()
    assert np.abs(cylinder - 35).max() < 0.3
    assert (bp.unroll(field, axis, radius=35) - 35).abs().max() > 8


def test_normals_give_the_shape_too(target):
    radii = true_radii((3, 130, 140), (64, 71))
    normals = normals_of(np.array([0 * radii, *np.gradient(radii, axis=(1, 2))]) + 1e-9, **target)
    _, y, x = bp.unroll(normals, [(0, 64, 71)], z=0, radius=40, rounded=True)[:, -1].cpu().numpy()
    angles = np.linspace(0, 2 * np.pi, len(y), endpoint=False)
    expected = np.arctan2(np.sin(angles) * np.exp(-0.3), np.cos(angles) * np.exp(0.3))
    assert np.abs(np.sin(np.arctan2(y, x) - expected)).max() < 0.03


@pytest.mark.parametrize("source", ["grad_mag", "scan"])
def test_a_sheet_of_the_sample_swings_half_as_far(source):
    pool = bp.load(bp.demo_scan()) if source == "scan" else bp.load(bp.demo_folder(), field=source)
    axis, swings = scroll.axis_at(np.arange(0, 192.0, 8)), []
    for rounded in (False, True):
        picture = bp.unroll(bp.Field(pool), axis, z=100, rounded=rounded, step=0.5).cpu().numpy()
        picture, path = np.nan_to_num(picture), [2 * 130]
        for column in picture.T:  # follow one crest
            near = slice(path[-1] - (reach := 20 if len(path) == 1 else 6), path[-1] + reach)
            path.append(
                near.start
                + round(np.average(np.arange(2 * reach), weights=column[near] ** 6 + 1e-30))
            )
        radii = np.array(path[1:]) / 2
        swings.append(np.ptp(radii - np.linspace(radii[0], radii[-1], len(radii))))
    assert swings[0] > 30
    assert swings[1] < swings[0] / 2


def test_a_field_without_sheets_stays_as_it_is():
    field = field_of(np.ones((4, 50, 60)))
    plain, rounded = (bp.unroll(field, [(0, 20, 30)], z=1, rounded=each) for each in (False, True))
    np.testing.assert_array_equal(plain.cpu(), rounded.cpu())

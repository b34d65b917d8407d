import numpy as np

import napari_brickpool as bp
from napari_brickpool.convert.sample.dataset import demo_folder
from napari_brickpool.convert.sample.synthetic_scroll import DENSITY_SCALE, SHAPE, truth
from napari_brickpool.sources.discovery import find_fields

from reference import degrees_between


def test_the_gradient_is_that_of_the_winding_number():
    points = np.random.default_rng(0).uniform(0, SHAPE, (5000, 3)).T
    scroll = truth(*points)
    steps = np.eye(3)[:, :, None] * 1e-5
    slopes = [(truth(*points + h).winding - truth(*points - h).winding) / 2e-5 for h in steps]
    inside = scroll.has_data
    np.testing.assert_allclose(scroll.gradient[:, inside], np.array(slopes)[:, inside], atol=1e-7)


def test_the_sample_decodes_to_its_formula():
    found = find_fields(demo_folder()).fields
    assert all("synthetic" in field.name for field in found)
    normals, density = (
        bp.Field(bp.load(field.sidecar.path, device="cpu")).read(np.s_[77:78]).numpy()
        for field in found
    )
    scroll = truth(*np.mgrid[77:78, : SHAPE[1], : SHAPE[2]].astype(float))
    stored = ~np.isnan(density)
    assert 0.3 < stored.mean() < 0.7
    assert not stored[0, [0, -1]].any()
    assert not stored[0, :, [0, -1]].any()
    assert (stored != scroll.has_data).mean() < 1e-4  # float32 rounding at the edges
    errors = degrees_between(normals, scroll.gradient)[stored]
    assert np.median(errors) < 3  # bytes hold nz coarsely where a sheet stands upright
    assert errors.max() < 7
    true_density = np.linalg.norm(scroll.gradient, axis=0) / 4  # per base voxel
    np.testing.assert_allclose(density[stored], true_density[stored], atol=0.51 / 4 / DENSITY_SCALE)

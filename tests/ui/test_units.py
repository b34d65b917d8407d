import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import napari_brickpool as bp
from napari_brickpool.model.units import Name

import stores
from driving import draw, on_screen

LANDMARK = np.array([17, 6, 21])
"""In the voxels of the normals."""


def scroll_with_landmark(root, frames):
    data = stores.fields()
    data.gradient[0, 8:], data.distance[:] = 1, 128
    data.gradient[0, *LANDMARK], data.distance[0, *(2 * LANDMARK)] = 255, 255
    data = stores.write_dataset(root, frames, data)
    bp.pack(root, brick=8)
    return data


def ct_around_landmark(viewer, frames, unit):
    """A crop of the scan at full resolution, in which one voxel is bright."""
    ct, size = np.zeros((41,) * 3, np.uint8), frames["base_um"] if unit == "um" else 1
    ct[20, 20, 20] = 255
    corner = (LANDMARK * 2 ** frames["group"] - 20) * size
    return viewer.add_image(ct, scale=[size] * 3, translate=corner, units=[unit] * 3, name="CT")


def brightest_point(layer):
    values = np.nan_to_num(np.asarray(layer.data[0] if layer.multiscale else layer.data))
    return layer.data_to_world(np.unravel_index(values.argmax(), values.shape))


def load_all(user, root, *ranges, problem=""):
    user.open(root)
    user.loading.fields.ticks[2].setChecked(True)
    for control, ends in zip(user.loading.region.ranges, ranges, strict=False):
        user.type_range(control, *ends)
    user.click(user.loading.load_button)
    assert re.fullmatch(problem, user.problem)


@pytest.mark.parametrize("frames", [stores.SCROLL_1, stores.PHERC_0191])
@pytest.mark.parametrize("unit", ["um", "pixel"])
def test_a_ct_layer_and_the_pools_agree_on_a_landmark(user, tmp_path, frames, unit):
    ct = ct_around_landmark(user.viewer, frames, unit)
    root = scroll_with_landmark(tmp_path, frames).root
    caution = "Some layers have units and others none.*" if unit == "pixel" else ""
    load_all(user, root, (9, 24), (3, 20), (5, 27), problem=caution)
    previews = user.preview("max")[2:]
    assert ("may not line up" in user.problem) == (unit == "pixel")
    if unit == "pixel":
        user.loading.units.unit.textActivated.emit("base voxels")
        user.settle()
    for layer in (*user.viewer.layers[2:4], *previews):
        assert_allclose(brightest_point(layer), brightest_point(ct)[-layer.ndim :], rtol=1e-6)
    assert (user.viewer.layers.units, user.problem) == (ct.units, "")
    assert user.viewer.layers[1].opacity == 0.5
    assert user.viewer.canvas.overlays.scale_bar.visible == (unit == "um")


@pytest.mark.parametrize("frames", [stores.SCROLL_1, stores.PHERC_0191])
def test_the_landmark_is_drawn_at_one_place_under_a_scale_bar_in_micrometres(
    window, tmp_path, frames
):
    viewer, ct = window.viewer, ct_around_landmark(window.viewer, frames, "um")
    window.load(scroll_with_landmark(tmp_path, frames).paths[1])
    point, pool = brightest_point(ct), viewer.layers[1]
    viewer.dims.set_point(0, point[0])
    viewer.scene.camera.center, viewer.scene.camera.zoom = np.add(point, (0, 50, -90)), 1.5
    pool.colormap, pool.contrast_limits, pool.opacity = "gray", (0, 255 / 4000), 1
    for shown, hidden in ((ct, pool), (pool, ct)):
        shown.visible, hidden.visible = True, False
        pixels = draw(window)[:-80]  # without the scale bar
        centre = np.argwhere(pixels.min(-1) > 250).mean(0)
        assert_allclose(centre, on_screen(window, point[1:]), atol=1.5)
    (bar,) = viewer.window._qt_viewer.canvas._viewer_overlay_to_visual[
        viewer.canvas.overlays.scale_bar
    ]
    assert bar.node.text.text.replace("μ", "µ").endswith(" µm")


def test_the_slider_reaches_every_plane_whatever_the_voxel_size(user, dataset):
    user.load(dataset.root, (9, 40))
    for size in np.random.default_rng(0).uniform(0.1, 50, 12):
        user.type_constant(Name.VOXEL, f"{size:.3f}")
        assert user.viewer.dims.nsteps == (31, 48, 56)


def test_with_nothing_known_it_says_voxels_and_typing_calibrates_what_is_shown(user, dataset):
    user.load(dataset.root, (9, 40))
    (*_, preview), gradient, units = user.preview("max"), user.viewer.layers[1], user.loading.units
    user.click(user.loading.units_button)
    assert units.summary.text() == "Positions in voxels"
    assert units.boxes[Name.FIT_SCALE].placeholderText() == "usually 4"
    assert "Gradient magnitude is in stored values" in units.remarks.text()
    assert list(user.loading.region.frame.entries) == ["pool voxels"]
    step, limits, largest = user.viewer.dims.current_step, gradient.contrast_limits, preview.data

    user.type_constant(Name.FIT_VOXEL, "9,6")
    assert "decimal point" in units.origins[Name.FIT_VOXEL].text()
    user.type_constant(Name.FIT_VOXEL, "9.6")
    assert units.summary.text() == "Positions in voxels"
    user.type_constant(Name.FIT_SCALE, "4")
    assert units.summary.text() == "Positions in µm; a voxel is 38.4 µm"
    assert units.origins[Name.VOXEL].text() == "9.6 µm x 4, from typed in"
    assert_allclose([*gradient.scale, *preview.scale, gradient.translate[0] / 9], 38.4)
    assert user.viewer.dims.current_step == step

    user.type_constant(Name.FACTOR, "0.25")
    user.type_constant(Name.ENCODE_SCALE, "1000")
    assert_allclose(np.nan_to_num(gradient.data[0]), dataset.gradient[0, 9:] / 4000, 1e-6)
    assert_allclose(gradient.contrast_limits, np.divide(limits, 4000))
    assert_allclose(preview.data, largest / 4000, 1e-6)
    assert preview.contrast_limits[1] < 0.1

    for name in (Name.FIT_SCALE, Name.FACTOR):
        user.type_constant(name, "")
    assert_allclose([*gradient.scale, *gradient.contrast_limits], [1, 1, 1, *limits])
    assert not user.viewer.canvas.overlays.scale_bar.visible


def test_each_constant_has_its_origin_and_z_can_be_typed_in_fit_voxels(user, tmp_path):
    data = stores.write_dataset(tmp_path)
    with pytest.warns(UserWarning, match="only a region"):
        band = bp.pack(tmp_path, tmp_path / "band", brick=8, roi=":22")
    for path in data.paths:
        (band / path.name).rename(path)
    user.open(tmp_path)
    units, region = user.loading.units, user.loading.region
    shown = {name: (units.boxes[name].text(), units.origins[name].text()) for name in Name}
    assert shown[Name.FIT_SCALE] == ("4", "spiral-scroll.json")
    assert shown[Name.BASE_SCALE] == ("16", "las.lasagna.json")
    assert shown[Name.ENCODE_SCALE] == ("1000", "the default of las.lasagna.json")
    assert "was packed over z 0:22" in user.problem

    user.pick(region.frame, "fit voxels")
    assert user.ranges[0] == (0, 96)
    user.type_range(region.ranges[0], 41, 79)
    assert (user.ranges[0], user.dock.workspace.draft.ranges[0]) == ((41, 79), (10, 20))
    user.pick(region.frame, "pool voxels")
    user.type_range(region.ranges[0], 9, 21)
    user.pick(region.frame, "fit voxels")
    assert (user.ranges[0], user.problem) == ((36, 84), "")
    user.pick(region.frame, "pool voxels")

    user.click(region.draw)
    shapes = region.rectangle.shapes
    assert_allclose(shapes.extent.world, np.multiply([[-0.5, -0.5], [19.5, 27.5]], 38.4), 1e-6)
    shapes.add_rectangles(np.array([(3.5, 1.5), (9.5, 20.5)]))
    assert user.ranges[1:] == [(4, 10), (2, 21)]
    user.click(user.loading.load_button)
    user.viewer.dims.set_current_step(0, 1)
    assert user.viewer.canvas.overlays.text.text == "z = 10 (384 µm)"
    assert_allclose(
        np.nan_to_num(user.viewer.layers[1].data[0]),
        data.gradient[0, 9:21, 4:10, 2:21] / 4000,
        1e-6,
    )

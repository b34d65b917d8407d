"""The viewer's own image layers as sources, and files with channels and time."""

import numpy as np
import pytest
import tifffile
from napari._app_model.constants import MenuId
from napari._qt._qapp_model import build_qmodel_menu
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.ui.layers.packing import packing_of
from napari_brickpool.ui.scene import lazy_view

import stores
from driving import SHAPE, draw, drop


def stack(shape=(40, 30, 50), seed=0):
    values = np.random.default_rng(seed).integers(0, 60_000, shape, np.uint16)
    return values * (values > 9000)


def choose(user, layer, statistic="mean"):
    user.pick(user.loading.layers.choice, layer.name)
    (preview,) = user.preview(statistic)
    assert not user.problem
    return preview


@pytest.mark.parametrize("axis", range(3))
def test_a_preview_lies_exactly_over_its_layer(user, axis):
    assert user.loading.layers.isHidden()
    place = {"scale": (2.5, 0.26, -0.3), "translate": (7, -3.1, 100), "units": ("nm",) * 3}
    layer = user.viewer.add_image(values := stack(), colormap="green", **place)
    user.pick(user.loading.layers.choice, layer.name)
    assert list(user.viewer.layers) == [layer]
    user.type_range(user.loading.region.ranges[1], 4, 20)
    user.click(user.loading.load_button)
    user.previewing.axis.setCurrentIndex(axis)
    (preview,) = user.preview("stdev")
    assert_allclose(preview.data, values[:, 4:20].std(axis), 1e-6)

    def check_place():
        for z, y, x in ((0, 0, 0), (9, 5, 7)):
            theirs = np.delete(layer.data_to_world((z, y + 4, x)), axis)
            ours = np.multiply(np.delete((z, y, x), axis), preview.scale) + preview.translate
            assert_allclose(ours, theirs)
        assert preview.units == layer.units[1:]

    check_place()
    layer.scale, layer.translate = (1, 2, 3), (0, 5, 9)
    check_place()
    user.click(user.loading.unload_button)
    assert list(user.viewer.layers) == [layer]


def test_live_follows_the_slider_in_place_of_naparis_projection(user):
    layer = user.viewer.add_image(values := stack((70, 30, 50)), scale=(0.29, 1, 1))
    own_mode, preview = layer.projection_mode, choose(user, layer, "stdev")
    user.click(user.previewing.live)
    for z in (20, 21, 19, 60, 69):
        user.viewer.dims.set_current_step(0, z)
        user.settle()
        assert_allclose(preview.data, values[z - 16 : z + 16].std(0), 1e-6)
    assert layer.projection_mode == "none"
    user.click(user.previewing.live)
    assert (layer.projection_mode, user.viewer.dims.thickness) == (own_mode, (0, 0, 0))


def test_a_layer_whose_data_changes_is_loaded_again(user):
    layer = user.viewer.add_image(stack())
    choose(user, layer)

    def check():
        user.settle()
        assert_allclose(user.previews[0].data, layer.data.mean(0), 1e-6)

    layer.data = stack(seed=1).astype(np.float32)
    check()
    layer.data[33, 5:9] = 1e6  # not in the plane on screen
    layer.refresh()
    check()
    layer.visible = False
    layer.data[2] = 5
    layer.refresh()
    check()
    user.click(user.loading.load_button)
    check()
    layer.data = stack((12, 33, 20))
    check()
    user.viewer.layers.remove(layer)
    user.viewer.layers.clear()
    user.settle()
    assert not user.dock.scene.fields


def test_new_data_that_cannot_be_loaded_takes_the_old_preview_away(user):
    layer = user.viewer.add_image(stack())
    choose(user, layer)
    layer.data = stack() / 7
    user.settle()
    assert "float32 cannot hold" in user.problem
    assert not any(np.isfinite(each.data).any() for each in user.previews)
    assert user.problem.count("cannot hold") == 1
    assert not user.loading.reading.rounds.isHidden()
    user.click(user.loading.reading.rounds)
    assert_allclose(user.previews[0].data, layer.data.mean(0), 1e-6)
    layer.data = layer.data[0]
    user.settle()
    assert ("not a stack" in user.problem, user.previews) == (True, [])
    assert_allclose(choose(user, user.viewer.add_image(stack())).data, stack().mean(0), 1e-6)


def test_only_new_data_loads_a_layer_again(user):
    layer = user.viewer.add_image(stack())
    choose(user, layer)
    held = user.dock.scene.engine.held(user.dock.scene.fields[0].id)
    pool = held.pool
    layer.visible, layer.contrast_limits, layer.scale = False, (5, 9), (2, 2, 2)
    layer.visible, layer.projection_mode = True, "max"
    user.viewer.dims.set_current_step(0, 3)
    user.settle()
    assert not pool.closed


def test_live_leaves_the_other_images_as_they_look(user):
    values = stack((2, 70, 30, 50))
    green, red = user.viewer.add_image(values, channel_axis=0)
    for source, other in ((green, red), (red, green)):
        user.viewer.layers.selection.active = source
        user.click(user.loading.layers.buttons["max"])
        user.settle()
        user.viewer.dims.set_current_step(0, 30)
        user.settle()
        assert_array_equal(user.previews[0].data, source.data[14:46].max(0))
        assert_array_equal(other._slice.image.raw, other.data[30])
    user.click(user.previewing.live)
    assert (green.projection_mode, red.projection_mode) == ("mean", "mean")


@pytest.mark.parametrize(("shape", "labels"), [((30, 1, 8, 9), "tzyx"), ((30, 2, 8, 9), "tcyx")])
def test_a_layer_whose_last_axes_are_no_stack_is_refused(user, shape, labels):
    layer = user.viewer.add_image(stack(shape), axis_labels=tuple(labels))
    user.pick(user.loading.layers.choice, layer.name)
    assert "are not a stack of planes" in user.problem


def test_a_series_is_not_saved_as_one_time_point_unasked(user, tmp_path):
    values = stack((3, 10, 30, 50))
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "TZYX"})
    user.load(tmp_path / "a.tif")
    data, attributes, _ = user.viewer.layers[0].as_layer_data_tuple()
    with pytest.raises(bp.BrickpoolError, match="3 time points"):
        packing_of(data, attributes, {"out": str(tmp_path / "one")})
    packing_of(data, attributes, {"out": str(tmp_path / "one"), "t": 2})(lambda *_: None)
    assert_array_equal(bp.load(tmp_path / "one").read()[0].cpu(), values[2])


def test_rolling_the_axes_of_a_series_leaves_time_on_its_slider(user, tmp_path):
    values = stack((3, 10, 30, 50))
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "TZYX"})
    user.load(tmp_path / "a.tif")
    for order in ((0, 3, 1, 2), (0, 2, 3, 1), (0, 1, 2, 3)):
        user.viewer.dims.roll()
        user.settle()
        assert (user.viewer.dims.order, user.problem) == (order, "")
    user.viewer.add_image(values)
    user.viewer.layers.pop(0)
    user.settle()
    assert all(user.viewer.dims.rollable)


def test_tick_boxes_choose_no_data_and_rounding(user):
    layer, boxes = user.viewer.add_image(values := stack() / 7), user.loading.reading
    user.pick(user.loading.layers.choice, layer.name)
    assert "Round to float32" in user.problem
    user.click(boxes.rounds)
    assert not user.problem
    assert_allclose(user.preview("mean")[0].data, values.mean(0), 1e-6)
    user.click(boxes.zero)
    assert_allclose(user.previews[0].data, np.ma.masked_equal(values, 0).mean(0), 1e-6)


def test_a_rotated_layer_is_refused(user):
    layer = user.viewer.add_image(stack())
    choose(user, layer)
    layer.rotate = 30
    user.settle()
    assert "rotated or sheared" in user.problem
    assert list(user.viewer.layers) == [layer]


@pytest.mark.parametrize("is_layer", [True, False], ids=["layer", "file"])
def test_a_series_previews_the_time_on_the_slider(user, tmp_path, is_layer):
    values = stack((4, 10, 30, 50))
    if is_layer:
        preview = choose(user, user.viewer.add_image(values))
    else:
        tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "TZYX"})
        user.load(tmp_path / "a.tif")
        (preview,) = user.preview("mean")
        assert user.viewer.dims.axis_labels == tuple("tzyx")
    for steps in ([3], [0], [1, 2, 3, 2], [3, 2]):
        for t in steps:
            user.viewer.dims.set_current_step(0, t)
            user.qtbot.wait(6)
        user.settle()
        assert not user.problem
        assert_allclose(preview.data, values[t].mean(0), 1e-6)
        assert f"t = {t}" in preview.name
        shown = user.viewer.layers[0].data
        assert_array_equal((shown if is_layer else shown[0])[t, 4], values[t, 4])


def test_channels_become_layers_with_their_names_and_colours(user, tmp_path):
    values, red, green = stack((2, 10, 30, 50)), -16776961, 16711935
    channels = {"Name": ["actin", "DNA"], "Color": [red, green]}
    sizes = {"PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    metadata = {"axes": "CZYX", "Channel": channels, **sizes}
    tifffile.imwrite(tmp_path / "cells.ome.tif", values, metadata=metadata)
    user.load(tmp_path / "cells.ome.tif")
    slices, previews = list(user.viewer.layers), user.preview("max")
    for index, (name, colour) in enumerate((("actin", (1, 0, 0, 1)), ("DNA", (0, 1, 0, 1)))):
        for layer in (slices[index], previews[index]):
            assert name in layer.name
            assert tuple(layer.colormap.colors[-1]) == colour
        assert tuple(slices[index].scale) == (2, 0.5, 0.5)
        assert_array_equal(slices[index].data[0][3], values[index, 3])
        assert_array_equal(previews[index].data, values[index].max(0))


def test_a_movies_axis_is_called_t(user):
    preview = choose(user, user.viewer.add_image(stack(), axis_labels=tuple("tyx")))
    assert user.previewing.axis.currentText() == "along t"
    assert user.loading.region.ranges[0].caption.value == "t"
    assert "t 0:40" in preview.name


def test_a_workspace_keeps_how_a_file_is_read(user, tmp_path):
    values = stack((4, 10, 30, 50))
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "TZYX"})
    user.dock.open(tmp_path / "a.tif", no_data=0, t=1)
    user.settle()
    user.preview("mean")
    user.viewer.dims.set_current_step(0, 2)
    user.settle()
    saved = bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json")
    user.preview("none")
    user.click(user.loading.unload_button)
    user.dock.open(saved)
    user.settle()
    assert (user.viewer.dims.current_step[0], user.loading.reading.zero.isChecked()) == (2, True)
    assert_allclose(user.previews[0].data, np.ma.masked_equal(values[2], 0).mean(0), 1e-6)


def test_a_workspace_names_the_layer_that_it_needs(user, tmp_path):
    choose(user, layer := user.viewer.add_image(values := stack()), "sum")
    layer.name = "cells"
    user.settle()
    saved = bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json")
    user.viewer.layers.clear()
    user.settle()
    user.dock.open(saved)
    user.settle()
    assert "no layer called cells" in user.problem
    user.viewer.add_image(values, name="cells")
    user.dock.open(saved)
    user.settle()
    assert_array_equal(user.previews[0].data, values.sum(0))


def test_a_layer_is_inspected_and_its_code_runs(inspector, dataset, qapp):
    user = inspector(dataset.root)
    layer = user.viewer.add_image(values := stack(), name="it's mine")
    choose(user, layer, "stdev")
    user.inspect.export.python_button.click()
    exec(qapp.clipboard().text(), names := {"viewer": user.viewer})
    assert_allclose(names["previews"][0]["stdev"].cpu(), values.std(0), 1e-6)


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_a_ct_shows_finer_levels_as_the_user_zooms_in(window, dataset, server, is_remote):
    levels = {str(n): stack(np.multiply(SHAPE, 4 >> n), n) for n in (1, 2)}
    store = stores.write_ome(dataset.root.parent / "ct.zarr", levels, size=1)
    ct = f"{server.url}/ct.zarr" if is_remote else store
    window.dock.open(dataset.paths[1], ct=ct, memory="1MiB")
    window.settle()
    scan, viewer = window.viewer.layers[0], window.viewer
    assert scan.level_shapes[0].tolist() == list(levels["1"].shape)
    viewer.dims.set_point(0, 20.5)
    viewer.scene.camera.zoom = 200
    for _ in range(2):
        draw(window)
        window.settle()
    assert (scan.data_level, window.problem) == (0, "")
    for y, x in ((23.5, 27), (24, 27.5)):
        assert scan.get_value((20.5, y, x), world=True) == (
            0,
            levels["1"][41, int(2 * y), int(2 * x)],
        )
    engine = window.dock.scene.engine
    assert sum(engine.held(each.id).nbytes for each in window.dock.scene.fields) <= 2**20
    if is_remote:
        assert len(server.sent(r"ct.zarr/1/\d")) < levels["1"].size / 8**3 / 2


def test_a_coarse_level_stands_in_until_the_view_fits_its_pool(window, dataset, monkeypatch):
    monkeypatch.setattr(lazy_view, "_CHUNK_SIDE", 8)
    levels = {str(n): stack(np.multiply(SHAPE, 4 >> n), n) + 1 for n in (0, 2)}
    store = stores.write_ome(dataset.root.parent / "ct.zarr", levels, size=1)
    window.dock.open(dataset.paths[1], ct=store, memory="600KiB")
    window.settle()
    scan, viewer = window.viewer.layers[0], window.viewer
    viewer.dims.set_point(0, 20)

    def shown():
        for _ in range(2):
            draw(window)
            window.settle()
        (_, top, left), (_, bottom, right) = scan.corner_pixels
        fine, coarse = levels["0"][80], levels["2"][20].repeat(4, 0).repeat(4, 1)
        box = np.s_[top : bottom + 1, left : right + 1]
        return (scan._slice.image.raw == each[box] for each in (fine, coarse))

    is_fine, is_coarse = shown()
    assert "Zoom in" in window.problem
    assert (is_fine | is_coarse).all()
    assert 0 < is_fine.mean() < 1
    viewer.scene.camera.zoom *= 12
    is_fine, _ = shown()
    assert (is_fine.all(), window.problem) == (True, "")


def test_a_finer_level_that_cannot_be_read_is_hatched(window, dataset):
    levels = {str(n): stack(np.multiply(SHAPE, 4 >> n), n) + 1 for n in (1, 2)}
    store = stores.write_ome(dataset.root.parent / "ct.zarr", levels, size=1)
    for chunk in (store / "1").rglob("[0-9]*"):
        if chunk.is_file():
            chunk.write_bytes(b"broken")
    window.dock.open(dataset.paths[1], ct=store)
    for _ in range(2):
        window.settle()
        draw(window)
    window.settle()
    scan = window.viewer.layers[0]
    assert (scan.data_level, "ct.zarr" in window.problem) == (0, True)
    assert np.isinf(scan._slice.image.raw).all()


def test_the_context_menu_leads_to_a_live_stdev(window, qtbot):
    layer = window.viewer.add_image(values := stack())
    layers = window.viewer.window._qt_viewer.layers

    menu = build_qmodel_menu(MenuId.LAYERLIST_CONTEXT, parent=layers)
    (submenu,) = (each.menu() for each in menu.actions() if each.text() == "Live preview")
    next(each for each in submenu.actions() if each.text() == "stdev").trigger()
    window.settle()
    z = window.viewer.dims.current_step[0]
    assert list(window.viewer.layers) == [layer, *window.previews]
    assert_allclose(window.previews[0].data, values[z - 16 : z + 16].std(0), 1e-6)


def test_a_tiff_that_is_dropped_on_the_dock_loads(window, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values := stack())
    drop(window, tmp_path / "a.tif", window.dock)
    assert_array_equal(window.preview("max")[0].data, values.max(0))

"""The Inspect dock's read-out, measurements and layers, through its controls."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QApplication, QLabel

from napari_brickpool import BrickpoolError
from napari_brickpool.analysis import reading
from napari_brickpool.model.queries.finding import Discover
from napari_brickpool.model.queries.loading import Load
from napari_brickpool.model.units import Name
from napari_brickpool.ui.docks.inspect.read_out import _described
from napari_brickpool.ui.plugin.writer import write_layer
from napari_brickpool.ui.scene.loaded_field import LoadedField

import reference
import stores
from driving import as_values, captions, direction_colours, draw, on_screen


def point_at(user, zyx):
    user.viewer.dims.set_point(0, zyx[0])
    user.viewer.cursor.position = zyx
    user.settle()
    return user.inspect.read_out.label.text()


def test_the_read_out(inspector, scroll):
    user = inspector(scroll.root, (0, 20))
    text = point_at(user, np.array([9, 2.4, 2.6]) * 38.4)
    x, y, z = (round(n, 3) for n in reference.unit_normals(scroll.pairs)[::-1, 9, 2, 3])
    byte = scroll.gradient[0, 9, 2, 3]
    for expected in (
        "x, y, z = 3, 2, 9 pool voxels\n",
        "stored {}, {}\n".format(*scroll.pairs[:, 9, 2, 3]),
        f"normal x, y, z = {x:g}, {y:g}, {z:g}\n",
        f"{byte / 4000:.4g} windings per base voxel; spacing {9600 / byte:.0f} µm",
    ):
        assert expected in text
    for frame, position in (("fit voxels", "12, 8, 36"), ("µm", "115.2, 76.8, 345.6")):
        user.pick(user.bar.frame, frame)
        assert f"x, y, z = {position} {frame}\n" in user.inspect.read_out.label.text()
    hole = np.argwhere(scroll.gradient[0, 9, :8, :8] == 0)[0]
    for voxel, state in (
        ((9, *hole), "no data"),
        ((2, 2, 2), "absent brick"),
        ((9, 2, 99), "outside the region"),
    ):
        assert point_at(user, np.array(voxel) * 38.4).count(state) == 2


def test_go_to_and_copy_position(inspector, scroll):
    user = inspector(scroll.root)
    panel, viewer = user.bar, user.viewer

    def copied():
        user.click(panel.copy_button)
        return QApplication.clipboard().text()

    assert panel.frame.currentText() == "pool voxels"
    user.pick(panel.frame, "fit voxels")
    user.type(panel.box, "[101, 30.5, 61]")
    assert_allclose(viewer.dims.point[0], 15 * 38.4, rtol=1e-6)
    assert_allclose(viewer.scene.camera.center[1:], np.array([30.5, 101]) * 9.6, rtol=1e-6)
    assert "x, y, z = 100, 32, 60 fit voxels" in user.inspect.read_out.label.text()
    assert (user.dock.scene.position, copied()) == ((15, 8, 25), "100, 32, 60")
    user.pick(panel.frame, "base voxels")
    viewer.dims.set_point(0, 20 * 38.4)
    assert copied() == "400, 128, 320"
    user.pick(panel.frame, "pool voxels")
    user.type(panel.box, "101 30 61")
    assert "outside the loaded region" in user.inspect.problems.text
    assert "fit voxels it would lie inside" in user.inspect.problems.text
    assert user.dock.scene.position[0] == 20


def test_a_clicked_point_outlasts_a_roll_of_the_axes(inspector, dataset):
    user = inspector(dataset.root)
    panel, scene = user.bar, user.dock.scene
    scene.viewport.go_to((20, 40, 50))
    user.dock.controllers.navigator.place((20, 11, 7))
    for _ in range(4):
        user.viewer.dims.roll()
        user.settle()
        user.click(panel.copy_button)
        assert panel.box.text() == QApplication.clipboard().text() == "7, 11, 20"
    user.qtbot.keyClick(panel.box, Qt.Key.Key_Return)
    assert (scene.axis, scene.position) == (2, (20, 11, 7))
    scene.viewport.slide(2, 9)
    user.settle()
    assert panel.box.text() == "9, 11, 20"


def test_the_plots_follow_a_roll_of_the_axes(inspector, dataset):
    user = inspector(dataset.root)
    tab, z = user.inspect.measure, user.loading.region.ranges[0]
    for low, high in ((4, 30), (10, 20)):
        user.type_range(z, low, high)
        user.click(tab.measure_button)
        first, has_data = tab.measured, dataset.gradient[0, low:high] > 0
        user.type_range(z, 0, 40)  # the plots are still of what was measured
        for others in ((0, 1), (0, 2), (1, 2)):
            user.viewer.dims.roll()
            assert tab.results.isVisible()
            user.settle()
            (coverage,) = tab.profile.coverage.listDataItems()
            assert_allclose(coverage.yData, 100 * has_data.mean(others))
        assert tab.measured is first
    user.click(tab.measure_button, settle=False)
    user.viewer.dims.roll()
    user.settle()
    (coverage,) = tab.profile.coverage.listDataItems()
    assert_allclose(coverage.yData, 100 * (dataset.gradient[0] > 0).mean((0, 1)))


def test_the_region_is_measured_and_plotted(inspector, dataset):
    user = inspector(dataset.root)
    tab, layer = user.inspect.measure, user.viewer.layers[1]
    user.type_range(user.loading.region.ranges[0], 4, 30)
    user.click(tab.measure_button)
    values = dataset.gradient[0, 4:30]
    valid = values[values > 0]
    cells = [label.text() for label in tab.table.findChildren(QLabel)]
    table = dict(zip(cells[::2], cells[1::2], strict=True))
    assert (table["valid voxels"], table["mean"]) == (f"{len(valid):,}", f"{valid.mean():.5g}")
    (bars,), (coverage,) = (p.listDataItems() for p in (tab.histogram.widget, tab.profile.coverage))
    assert_allclose(bars.yData, 100 * np.bincount(valid, minlength=256) / len(valid))
    assert_allclose(coverage.getData(), (range(4, 30), 100 * (values > 0).mean((1, 2))))
    layer.contrast_limits = 30, 40
    tab.histogram.band.lines[1].setValue(70)
    assert list(layer.contrast_limits) == [30, 70]
    user.click(tab.fit_button)
    assert_array_equal(layer.contrast_limits, np.percentile(valid, (0.5, 99.5), method="nearest"))
    for plot, z in ((tab.profile.coverage, 11), (tab.profile.mean, 27)):
        view = plot.getViewBox()
        place = plot.mapFromScene(view.mapViewToScene(QPointF(z, view.viewRect().center().y())))
        user.qtbot.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=place)
        assert user.viewer.dims.point[0] == z

    user.click(user.loading.region.whole)
    user.pick(user.inspect.field, "normals (s)")
    user.click(tab.measure_button)
    assert tab.title.text() == "normals (s): z 0:40, y 0:48, x 0:56"
    assert (tab.rose.widget.isVisible(), tab.fit_button.isVisible()) == (True, False)
    x, y = tab.rose.widget.listDataItems()[1].getData()
    voxels = tab.measured.distribution["voxels"]
    assert_allclose((x * x + y * y)[:72:2], voxels / voxels.max())
    assert_allclose(np.degrees(np.arctan2(y, x))[:4], [-2.5, 2.5, 2.5, 7.5])
    user.click(user.loading.unload_button)
    assert not tab.results.isVisible()


def test_a_mask_that_is_not_loaded_is_not_read_out_as_masking(inspector, dataset):
    voxel = tuple(np.argwhere(dataset.pairs.any(0))[-1].tolist())
    dataset.gradient[0][voxel] = 0
    shutil.rmtree(dataset.paths[1])
    reference.write_sidecar(dataset.paths[1], dataset.gradient, (8, 8, 8), names=["grad_mag"])
    user = inspector(dataset.root)
    user.click(user.inspect.layers.mask_switch)
    normals, gradient = user.dock.scene.fields
    assert _described(normals, voxel)[1].endswith("(masked)")
    engine = gradient.engine
    selection = engine.run(Discover((str(dataset.paths[1]),))).first_choice
    (unread,) = engine.run(Load(selection, gradient.region))
    normals.mask = LoadedField(engine, unread)
    assert _described(normals, voxel)[1].endswith("(its mask is not loaded yet)")
    normals.mask = gradient


@pytest.mark.parametrize("memory", ["", "120KiB"])
def test_the_mask(inspector, dataset, memory):
    dataset.gradient[:, :, 10:30, 20:] = 0
    shutil.rmtree(dataset.paths[1])
    reference.write_sidecar(dataset.paths[1], dataset.gradient, (4, 8, 8), names=["grad_mag"])
    user = inspector(dataset.root, memory=memory)
    assert user.pools[0].resident == (not memory)
    layer, switch, masked = (
        user.viewer.layers[0],
        user.inspect.layers.mask_switch,
        dataset.pairs * (dataset.gradient > 0),
    )
    layer.locked_data_level = 0
    user.preview("stdev")
    for pairs, name in (
        (masked, "normals (s), masked by gradient magnitude"),
        (dataset.pairs, "normals (s)"),
    ):
        user.click(switch)
        user.viewer.dims.set_point(0, 20)
        user.settle()
        assert (layer.name, user.previews[0].name.partition(" | ")[2]) == (name, name)
        assert_allclose(layer._slice.image.raw, direction_colours(pairs[:, 20]), atol=0.51)
        assert_allclose(user.previews[0].data, reference.mean_axis(pairs, 0)[1], atol=0.1)
    user.preview("none")
    user.click(switch)
    user.click(user.loading.load_button)
    assert (switch.isChecked(), user.viewer.layers[0].name) == (
        True,
        "normals (s), masked by gradient magnitude",
    )
    gradient = user.pools[1]
    del user.viewer.layers[1]
    user.settle()
    assert not gradient.closed
    user.click(switch)
    assert gradient.closed
    user.click(switch)
    assert "takes one gradient magnitude" in user.inspect.problems.text
    assert not switch.isChecked()


def test_the_spacing_layer_follows_the_units(inspector, scroll):
    user = inspector(scroll.root)
    switch = user.inspect.layers.switches["spacing"]
    user.click(switch)
    assert_allclose(user.viewer.layers[-1].data[0], 9600 / as_values(scroll.gradient[0]), rtol=1e-6)
    user.type_constant(Name.FACTOR, "0.5")
    assert user.viewer.layers[-1].name.startswith("sheet spacing in µm")
    assert_allclose(user.viewer.layers[-1].data[0], 4800 / as_values(scroll.gradient[0]), rtol=1e-6)
    with pytest.raises(BrickpoolError, match="would get that field's own values"):
        write_layer(str(scroll.root / "a"), *user.viewer.layers[-1].as_layer_data_tuple()[:2])
    del user.viewer.layers[-1]
    user.settle()
    assert not switch.isChecked()


def test_stored_and_faulty_bricks(inspector, dataset):
    reference.blank_last_bricks(dataset.paths[1], 2, [0])
    blanked = np.load(dataset.paths[1] / "brick_coords.npy")[-2:]
    user = inspector(dataset.root, (3, 40), problem="stored as zeros")
    tab = user.inspect.layers
    user.click(tab.switches["spacing"])
    assert "Sheet spacing needs" in user.inspect.problems.text
    user.click(tab.switches["bricks"])
    bricks = np.load(dataset.paths[1] / "table.npy") > 0
    voxels = np.ones((8, 8, 8), bool)
    assert_array_equal(
        np.asarray(user.viewer.layers[-1].data[0])[..., 3] > 0, np.kron(bricks, voxels)[3:]
    )
    overlay = user.viewer.layers[-1]
    assert user.viewer.canvas.grid.enabled
    assert user.dock.scene.grid.contents == [[each, overlay] for each in user.viewer.layers[:2]]
    user.click(tab.faults_button)
    bricks[:], bricks[*blanked.T] = False, True
    assert_array_equal(
        np.asarray(user.viewer.layers[-1].data[0])[..., 0] == 255, np.kron(bricks, voxels)[3:]
    )
    assert tab.faults.status.text().startswith("2 bricks at fault, in red")
    assert bricks[*np.floor_divide(user.dock.scene.position, 8)]
    user.click(tab.switches["bricks"])
    assert (len(user.viewer.layers), user.viewer.canvas.grid.enabled) == (2, True)


def test_glyphs_follow_the_plane_and_the_zoom(inspector, dataset):
    user = inspector(dataset.root, (9, 39), (5, 48))
    viewer, normals = user.viewer, reference.unit_normals(dataset.pairs)
    user.click(user.inspect.layers.switches["glyphs"])
    layer, counts = viewer.layers[-1], []
    for axis, zoom, step in ((0, 2, 7), (0, 7, 2), (2, 7, 2)):
        user.dock.scene.look_along(axis)
        viewer.dims.set_point(axis, 21)
        viewer.scene.camera.zoom = zoom
        user.settle()
        voxels = np.round(layer.data[:, 0] + layer.data[:, 1] / 2 + layer.translate).astype(int)
        assert (voxels[:, axis] == 21).all()
        assert not (np.delete(voxels, axis, 1) % step).any()
        expected = normals[:, *voxels.T].T * (np.arange(3) != axis)
        assert_allclose(layer.data[:, 1] / (0.85 * step), expected, atol=1e-5)
        assert [ends[:2] for ends in viewer.dims.range] == [(9, 38), (5, 47), (0, 55)]
        counts.append(len(voxels))
    assert 0 < 5 * counts[0] < counts[1]
    user.preview("max")
    assert viewer.layers[-1] is layer
    images = list(viewer.layers[:-1])
    assert user.dock.scene.grid.contents == [[each, layer] for each in images]
    assert captions(user) == [[each.name] for each in images]
    user.click(user.inspect.layers.switches["glyphs"])
    assert captions(user) == [[each.name] for each in images]
    assert {(each.name_overlay.visible, each.opacity) for each in images} == {(False, 1)}
    user.click(user.loading.unload_button)
    assert not viewer.layers


def test_the_region_in_3d(inspector, dataset, monkeypatch):
    monkeypatch.setattr(reading, "VOLUME_BYTES", 4 * 10 * 16 * 19)
    monkeypatch.setattr("napari_brickpool.engine.answers.viewing._PLANES_AT_ONCE", 3)
    user = inspector(dataset.root)
    user.type_range(user.loading.region.ranges[0], 9, 39)
    user.click(user.inspect.layers.volume_button)
    layer = user.viewer.layers[-1]
    assert_array_equal(layer.data, as_values(dataset.gradient[0, 9:39:3, ::3, ::3]))
    assert_array_equal(layer.data_to_world((1, 1, 1)), (12, 3, 3))
    assert (user.viewer.dims.ndisplay, layer.name[:14]) == (3, "3-D at step 3,")
    user.type_constant(Name.VOXEL, "5")
    assert layer not in user.viewer.layers


def test_chunks_that_cannot_be_listed_are_not_called_stored(inspector, tmp_path, dense, server):
    stores.write_array(tmp_path / "a.zarr", dense[0])
    user = inspector(f"{server.url}/a.zarr")
    user.click(user.inspect.layers.switches["bricks"])
    assert "cannot be listed" in user.inspect.problems.text
    user.click(user.inspect.measure.measure_button)
    assert "stored_bricks" not in user.inspect.measure.measured.summary


def test_the_mouse_in_a_real_window(window, dataset):
    window.load(dataset.root)
    window.click(window.dock.tools["Inspect"])
    window.inspect = window.viewer.window.dock_widgets["Inspect (Brick pool)"]
    canvas = window.viewer.window._qt_viewer.canvas.native
    draw(window)
    assert window.viewer.window.geometry()[2:] == (1280, 800)
    row, column = on_screen(window, (30, 17), 1)
    window.qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=QPointF(column, row).toPoint())
    window.settle()
    expected = f"17, 30, {window.dock.scene.position[0]}"
    assert window.bar.box.text() == expected
    assert f"{expected} pool voxels\n" in window.inspect.read_out.label.text()
    camera = window.viewer.scene.camera
    width = window.viewer.canvas.viewbox_size(window.viewer.layers)[1]
    camera.center, camera.zoom = (20, 30), width / 10.6
    window.click(window.loading.region.in_view)
    assert window.dock.scene.region.ends[::2] == [(0, 40), (25, 36)]

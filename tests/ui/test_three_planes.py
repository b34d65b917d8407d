"""The two side panes show what NumPy gives for their planes, and all panes share one position."""

import json
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_brickpool.ui.docks.sheets.dock import SheetsDock

import reference
import stores
from driving import (
    SHAPE,
    as_values,
    canvas_of,
    direction_colours,
    drag,
    draw,
    on_screen,
    picture_of,
    press,
)
from traces import flat_patch, write_tifxyz

POINT = (21, 11, 33)
SHIFT = Qt.KeyboardModifier.ShiftModifier


def turn_on(user, layer=-1, point=POINT, zoom=3):
    """At this zoom the panes show the whole of the small dataset."""
    user.viewer.layers.selection.active = user.viewer.layers[layer]
    user.click(user.bar.three_planes)
    user.dock.controllers.navigator.go_to(point)
    user.dock.scene.viewport.aim(point, zoom)
    user.settle()
    return user.dock.area.sides.panes


def shown(pane, layer):
    """The layer's pixels, and the rows and columns of the frame that they cover."""
    part = pane.plane.parts[layer]
    assert part.problem == ""
    return part.patch.pixels, (part.patch.corners[:, pane.view.axes] + 0.5).T.tolist()


def check_planes(user, layer, dense, **options):
    position, panes = user.dock.scene.position, user.dock.area.sides.panes
    assert {user.dock.scene.axis, *(pane.view.axis for pane in panes)} == {0, 1, 2}
    for pane in panes:
        axis = pane.view.axis
        assert_allclose(shown(pane, layer)[0], dense.take(position[axis], axis), **options)


@pytest.mark.parametrize("memory", ["", "30KiB"], ids=["resident", "paged"])
def test_the_planes_follow_the_position_and_the_axis(user, dataset, memory):
    user.type(user.loading.memory, memory)
    user.load(dataset.paths[1])
    assert user.pools[0].resident == (not memory)
    turn_on(user)
    rng, (layer,) = np.random.default_rng(0), user.viewer.layers
    for axis in (0, 1, 2, 0):
        user.dock.scene.look_along(axis)
        user.dock.scene.viewport.aim((20, 24, 28), 3)
        user.dock.controllers.navigator.place(point := rng.integers((8, 0, 0), SHAPE))
        user.settle()
        assert user.dock.scene.position == tuple(point)
        check_planes(user, layer, as_values(dataset.gradient[0]))
    user.click(user.bar.three_planes)
    assert user.dock.area.sides.isHidden()


def test_planes_that_overfill_a_paged_pool_together_all_arrive(user, dataset):
    user.type(user.loading.memory, "18KiB")  # room for 24 bricks, and the z plane takes 23
    user.load(dataset.paths[1])
    turn_on(user)
    (layer,), values = user.viewer.layers, as_values(dataset.gradient[0])
    check_planes(user, layer, values)
    assert_array_equal(layer._slice.image.raw, values[21])


def test_bricks_that_arrive_before_the_thumbnail_is_read_reach_the_canvas(
    user, dataset, monkeypatch
):
    user.type(user.loading.memory, "24KiB")
    user.load(dataset.paths[1])
    engine, (layer,) = user.dock.scene.engine, user.viewer.layers

    def tile_and_wait(request, tile=engine.tile):
        answer = tile(request)
        while engine.status(request.field.id).is_prefetching:
            time.sleep(0.001)
        return answer

    monkeypatch.setattr(engine, "tile", tile_and_wait)
    for z in (1, 38, 12):
        user.dock.scene.viewport.slide(0, z)
        user.settle()
        assert_array_equal(layer._slice.image.raw, as_values(dataset.gradient[0, z]))


def test_the_selected_layer_is_shown_with_its_mask(user, dataset):
    dataset.gradient[0, 15:25] = 0
    reference.write_sidecar(
        path := dataset.root / "masked/s_grad_mag.ome.zarr.respool_g4",
        dataset.gradient,
        (8, 8, 8),
        names=["grad_mag"],
    )
    dataset.paths[0].rename(path.with_name(dataset.paths[0].name))
    user.load(path.parent)
    normals, gradient = user.viewer.layers
    panes = turn_on(user, 0)
    assert [list(pane.plane.parts) for pane in panes] == [[normals]] * 2
    assert user.dock.scene.grid.contents == [[normals]]
    check_planes(user, normals, direction_colours(dataset.pairs), atol=1)
    user.dock.workspace.edit("display", masks_normals=True)
    user.settle()
    check_planes(user, normals, direction_colours(dataset.pairs * (dataset.gradient > 0)), atol=1)
    user.viewer.layers.selection.active = gradient
    user.settle()
    check_planes(user, gradient, as_values(dataset.gradient[0]))


def test_a_region_and_a_finer_field_keep_their_places(user, dataset):
    user.open(dataset.root)
    user.loading.fields.ticks[2].click()
    user.type_range(user.loading.region.ranges[1], 5, 40)
    user.click(user.loading.load_button)
    across_y, across_x = turn_on(user, 2, zoom=4)
    layer, values = user.viewer.layers[2], as_values(dataset.distance[0]) - 128
    assert_array_equal(shown(across_y, layer)[0], values[:, 22])
    pixels, (_, columns) = shown(across_x, layer)
    assert_array_equal(pixels, values[:, 10:80, 66])
    assert columns == [5.25, 40.25]


@pytest.mark.parametrize("statistic", ["mean", "max", "stdev"])
def test_a_live_slab_shows_in_all_three(user, dataset, statistic):
    user.load(dataset.paths[1])
    user.previewing.depth.setValue(6)
    user.preview(statistic)
    user.click(user.previewing.live)
    panes, (layer,) = turn_on(user), user.previews
    for point in (POINT, (30, 1, 54)):
        user.dock.controllers.navigator.place(point)
        user.settle()
        for axis, values in enumerate((layer.data, *(shown(pane, layer)[0] for pane in panes))):
            planes = range(max(point[axis] - 3, 0), min(point[axis] + 3, SHAPE[axis]))
            slab = as_values(dataset.gradient).take(planes, axis + 1)
            assert_allclose(values, reference.of_values(statistic, slab, axis)[0], 1e-5, 1e-5)


def test_surfaces_are_cut_in_all_three(user, dataset, tmp_path):
    user.load(dataset.paths[1])
    sheets = user.add_dock(SheetsDock)
    sheets.tabs.setCurrentWidget(sheets.surfaces)
    slope = flat_patch((10, 4, 6), (2, 4, 0), (1, 0, 4), (9, 11))
    user.type(sheets.surfaces.source.path, str(write_tifxyz(tmp_path / "s", slope)))
    user.pick(sheets.surfaces.file.frame, "pool voxels")
    for pane in turn_on(user, 0):
        vectors, _ = pane.plane.parts[user.viewer.layers["surfaces"]].lines
        z, y, x = zyx = vectors.cumsum(1).reshape(-1, 3).T
        assert_allclose(zyx[pane.view.axis], POINT[pane.view.axis])
        assert_allclose(z, 10 + (y - 4) / 2 + (x - 6) / 4, atol=1e-4)
        assert np.ptp(zyx[3 - pane.view.axis]) == pytest.approx((40, 32)[pane.view.axis - 1])


def test_a_users_own_series(user):
    values = np.random.default_rng(0).integers(0, 4000, (3, *SHAPE), np.uint16)
    layer = user.viewer.add_image(values, scale=(1, 2, 1, 1), translate=(0, 5, 6, 7))
    user.dock.open(layer)
    user.settle()
    turn_on(user, zoom=2)
    for t in (0, 2):
        user.viewer.dims.set_point(0, t)
        user.settle()
        check_planes(user, layer, values[t])
    assert user.viewer.dims.point == (2, 47, 17, 40)


def test_a_ct_gets_finer_with_the_zoom(user, dataset):
    rng = np.random.default_rng(0)
    levels = {str(n): rng.integers(1, 999, np.multiply(SHAPE, 4 >> n), np.uint16) for n in (1, 2)}
    user.dock.open(dataset.paths[1], ct=stores.write_ome(dataset.root / "ct.zarr", levels, size=1))
    user.settle()
    (pane, _), scan = turn_on(user, 0, zoom=1), user.viewer.layers[0]
    assert_array_equal(shown(pane, scan)[0], levels["2"][:, 11])
    user.viewer.scene.camera.zoom *= 3
    user.settle()
    assert_array_equal(shown(pane, scan)[0], levels["1"][:, 22])


def test_the_panes_paint_values_the_crosshair_and_marks(window, dataset):
    window.load(dataset.paths[1])
    (layer,), values = window.viewer.layers, as_values(dataset.gradient[0])
    layer.colormap, layer.contrast_limits = "gray", (0, 100)
    panes = turn_on(window, zoom=5)
    window.dock.controllers.marker.mark()
    window.dock.controllers.navigator.place((12, 11, 33))
    window.settle()
    for pane in panes:
        picture, axis = picture_of(pane), pane.view.axis
        # Both panes have z downwards, and the canvas's zoom.
        centre = np.array(picture.shape[:2]) / 2
        top, left = centre - 5 * np.array((pane.view.centre[0], POINT[3 - axis]))
        plane = values.take(POINT[axis], axis)
        for z, column in np.add(np.argwhere(np.isfinite(plane[26:32, :8])), (26, 0)):
            grey = picture[round(top + 5 * z), round(left + 5 * column)]
            assert_allclose(grey, plane[z, column] * 2.55, atol=2)
        row, column = round(top + 5 * 21), round(centre[1])
        ring = picture[row - 8 : row + 8, column - 8 : column + 8].reshape(-1, 3)
        assert (np.abs(ring - np.array((0, 230, 230))).max(1) < 30).sum() > 10
        line = picture[round(top + 5 * 12) - 1 : round(top + 5 * 12) + 2, 3:60]
        assert (line == (0x5A, 0xA9, 0xFF)).all(-1).any(0).all()


def test_the_mouse_in_each_pane_moves_the_others(window, dataset):
    window.load(dataset.root)
    across_y, across_x = turn_on(window, zoom=5)
    scene, camera = window.dock.scene, window.viewer.scene.camera
    draw(window)
    centre = camera.center
    drag(window, canvas_of(window), *on_screen(window, [(5, 20), (9, 25), (14, 40)], 1))
    assert (scene.position, camera.center) == ((21, 14, 40), centre)
    drag(window, across_y, *across_y.view.to_pixels([(20, 0, 30), (30, 0, 22)]))
    assert scene.position == (30, 14, 22)
    drag(window, across_x, across_x.view.to_pixels((12, 3, 0)))
    assert (scene.position, window.bar.box.text()) == ((12, 3, 22), "22, 3, 12")
    pixels, _ = shown(across_y, window.viewer.layers[1])
    assert_array_equal(pixels[:, -40:], as_values(dataset.gradient[0, :, 3, -40:]))

    z = across_y.view.centre[0] - 2
    drag(window, across_y, (100, 100), (110, 150), button=Qt.MouseButton.RightButton)
    assert_allclose((camera.center[1:], across_y.view.centre), [(11, 23), (z, 23)])
    drag(window, canvas_of(window), (100, 100), (120, 110), button=Qt.MouseButton.RightButton)
    assert_allclose((camera.center[1:], across_x.view.centre), [(7, 21), (z, 7)])
    assert scene.position == (12, 3, 22)

    place, still = QPointF(40, 60), Qt.KeyboardModifier.NoModifier
    pointed = across_x.view.to_voxel((60, 40), POINT)
    turn = QPoint(), QPoint(0, 240), Qt.MouseButton.NoButton, still, Qt.ScrollPhase.NoScrollPhase
    QApplication.sendEvent(across_x, QWheelEvent(place, place, *turn, False))
    window.settle()
    assert_allclose([camera.zoom, *across_y.view.scale, *across_x.view.scale], 5 * 1.1**2)
    assert_allclose(across_x.view.to_voxel((60, 40), POINT), pointed)


def test_with_one_plane_a_click_places_and_a_drag_pans(window, dataset):
    window.load(dataset.root)
    draw(window)
    drag(window, canvas_of(window), *on_screen(window, [(14, 40)], 1))
    position, centre = window.dock.scene.position, window.viewer.scene.camera.center
    assert position[1:] == (14, 40)
    drag(window, canvas_of(window), (100, 100), (120, 110), (150, 150))
    assert window.dock.scene.position == position
    assert window.viewer.scene.camera.center != centre


def test_the_keys(window, dataset):
    window.load(dataset.root)
    canvas_of(window).setFocus()
    press(window, Qt.Key.Key_T, SHIFT)
    assert window.dock.area.sides.isVisible()
    press(window, Qt.Key.Key_G)
    window.qtbot.keyClicks(window.dock.window().focusWidget(), "33 11 21\r")
    assert window.dock.scene.position == POINT
    press(window, Qt.Key.Key_C, SHIFT)
    assert QApplication.clipboard().text() == "33, 11, 21"
    press(window, Qt.Key.Key_L, SHIFT)
    assert (window.span, len(window.previews)) == ((5, 37), 2)
    window.viewer.dims.ndisplay = 3
    window.settle()
    assert not window.dock.area.sides.isVisible()
    window.viewer.dims.ndisplay = 2
    window.settle()
    assert window.dock.area.sides.isVisible()
    window.click(window.loading.unload_button)
    assert (window.dock.area.sides.isVisible(), window.problem) == (False, "")


@pytest.mark.parametrize("statistic", ["none", "max", "brightest"])
def test_a_figure_is_what_the_canvas_shows(window, dataset, monkeypatch, tmp_path, statistic):
    window.load(dataset.paths[1])
    window.preview(statistic)
    layer, scene = window.viewer.layers[-1], window.dock.scene
    layer.colormap, layer.contrast_limits = "gray", (0, 255)
    scene.viewport.aim((0, 24, 28), 30)
    path = tmp_path / "figure.png"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: (str(path), given[-1]))
    window.click(window.bar.exporter.button)
    with Image.open(path) as figure:
        record, pixels = json.loads(figure.text["brickpool"]), np.asarray(figure)[..., 0]
    times, (panel,) = record.get("magnification", [1])[-1], record["panels"]
    _, *part = (slice(*map(int, span.split(":"))) for span in record["region"].split(","))
    plane = np.asarray(layer.data[0][scene.position[0]] if layer.multiscale else layer.data)
    expected = plane[*part].repeat(times, 0).repeat(times, 1)
    (top, left), (height, width) = panel["corner"], expected.shape
    has_data = np.isfinite(expected)
    assert_array_equal(pixels[top:, left:][:height, :width][has_data], expected[has_data])
    assert (times, part[0] == slice(0, 48)) == (
        (1, True) if statistic == "brightest" else (30, False)
    )


def test_planes_larger_than_the_whole_pool_arrive_too(user, tmp_path):
    values = np.random.default_rng(0).integers(1, 256, (1, 96, 16, 16), np.uint8)
    user.type(user.loading.memory, "6KiB")
    user.load(reference.write_sidecar(tmp_path / "tall", values, (8, 8, 8)))
    for pane in turn_on(user, point=(48, 3, 12), zoom=2):
        (part,), axis = pane.plane.parts.values(), pane.view.axis
        assert_array_equal(part.patch.pixels, values[0].take((48, 3, 12)[axis], axis))
        assert part.problem == ""


def test_a_figure_keeps_the_proportions_of_voxels(window, monkeypatch, tmp_path):
    layer = window.viewer.add_image(np.zeros((9, 30, 30), np.uint16), scale=(3, 1, 1))
    window.dock.open(layer)
    window.settle()
    other = window.viewer.add_image(np.ones((9, 30, 30)), name="other")
    pane, _ = turn_on(window, 0, (4, 15, 15), 2)
    assert "other is no loaded field" in pane.plane.parts[other].problem
    path = tmp_path / "figure.png"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: (str(path), given[-1]))
    window.click(window.bar.exporter.button)
    with Image.open(path) as figure:
        assert json.loads(figure.text["brickpool"])["magnification"] == [6, 2, 2]

"""In a real window: levels, crops and pixels are decided only as napari draws."""

import itertools
import time

import numpy as np
import pytest
from napari.layers._layer_actions import _duplicate_layer
from npe2 import PluginManager
from numpy.testing import assert_array_equal
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QOpenGLContext
from vispy.gloo.glir import GlirParser

import napari_brickpool as bp
from napari_brickpool.pool.storage import Storage

import reference
import stores
from driving import as_values, direction_colours, draw, drop, on_screen


def test_no_frame_is_drawn_magnified(window, dataset, monkeypatch):
    canvas, zooms = window.viewer.window._qt_viewer.canvas, []
    draw_visual = canvas._scene_canvas.draw_visual

    def note_zoom(*arguments):
        draw_visual(*arguments)
        zooms.extend(each.zoom / window.viewer.scene.camera.zoom for each in canvas.grid_cameras)

    monkeypatch.setattr(canvas._scene_canvas, "draw_visual", note_zoom)
    window.load(dataset.root)
    window.preview("max")
    draw(window)
    assert zooms == pytest.approx([1] * max(len(zooms), 1), rel=0.05)


def test_the_first_screen_shows_both_fields_in_their_colours(window, dataset):
    window.viewer.canvas.background_color_override = (0, 0.25, 0)
    window.viewer.open(dataset.root, plugin="napari-brickpool")
    window.settle()
    for layer in window.viewer.layers:
        layer.name_overlay.visible = layer.colorbar.visible = False
    pixels = draw(window)
    z = window.viewer.dims.current_step[0]
    points = np.moveaxis(np.indices(dataset.pairs.shape[2:]), 0, -1)
    left, right = (pixels[*on_screen(window, points, cell).T].swapaxes(0, 1) for cell in (0, 1))

    has_data = dataset.gradient[0, z] > 0
    assert 0.2 < has_data.mean() < 0.8
    expected = direction_colours(dataset.pairs[:, z])[..., :3]
    np.testing.assert_allclose(left[has_data], expected[has_data], atol=2)
    gradient = window.viewer.layers[1]
    shades = np.interp(dataset.gradient[0, z][has_data], gradient.contrast_limits, (0, 1))
    np.testing.assert_allclose(right[has_data], gradient.colormap.map(shades)[:, :3] * 255, atol=4)
    for cell in (left, right):
        assert np.abs(cell[~has_data] - np.array((0, 64, 0))).max() <= 1


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_preview_covers_its_slice_however_the_axes_are_turned(window, tmp_path, order):
    block = np.zeros((1, 40, 60, 90), np.uint8)
    block[0, 12:20, 30:55, 50:85] = 7
    window.load(bp.pack(block, tmp_path / "block", brick=4), (5, 40), (10, 60), (20, 90))
    window.viewer.canvas.grid.enabled = False
    window.viewer.dims.order = order
    window.preview("max")
    masks = []
    for shown in window.viewer.layers:
        for layer in window.viewer.layers:
            layer.visible = layer is shown
            layer.name_overlay.visible = layer.colorbar.visible = False
        masks.append(draw(window).any(-1))
    assert masks[0].sum() > 1000
    assert (masks[0] != masks[1]).sum() < masks[0].sum() / 50


def test_the_dock_fits_a_small_screen_when_full(window, dataset):
    for index in range(9):
        bp.pack(dataset.gradient, dataset.paths[0].parent / f"a very long name {'.' * 80} {index}")
    (dataset.paths[0].parent / "unfinished.respool_g4").mkdir()
    window.open(dataset.root)
    for tick in window.loading.fields.ticks[2:]:
        tick.setChecked(False)
    window.click(window.loading.load_button)
    window.preview("mean")
    window.loading.bar.job.start(lambda progress: time.sleep(2), activity="Loading")
    window.qtbot.waitUntil(window.loading.bar.bar.isVisible)
    draw(window)
    assert "unfinished" in window.problem
    assert window.viewer.window.geometry()[2:] == (1280, 800)
    assert window.dock.width() < 400
    assert window.dock.layout().minimumHeightForWidth(window.dock.width()) < 700


def test_a_rectangle_dragged_with_the_mouse_sets_the_ranges(window, dataset):
    window.open(dataset.root)
    window.click(window.loading.region.draw)
    draw(window)
    canvas = window.viewer.window._qt_viewer.canvas.native
    corners = on_screen(window, [(9.5, 4.5), (20, 20), (29.5, 44.5)])
    first, middle, last = (QPoint(x, y) for y, x in corners.tolist())
    window.qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=first)
    for point in (middle, last):
        window.qtbot.mouseMove(canvas, point)
        window.qtbot.wait(60)
    window.qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=last)
    window.qtbot.waitUntil(lambda: len(window.viewer.layers["region"].data) == 1)
    assert window.ranges[1:] == [(10, 30), (5, 45)]


def test_a_dropped_manifest_loads_or_says_why_not(window, tmp_path):
    data = stores.write_dataset(tmp_path)
    (manifest,) = tmp_path.rglob("*.lasagna.json")
    readers = PluginManager.instance().iter_compatible_readers(str(manifest))
    assert "napari-brickpool" in [reader.plugin_name for reader in readers]
    for target in (window.viewer.window._qt_viewer, window.dock):
        window.dock.scene.unload()
        drop(window, manifest, target)
        assert_array_equal(window.pools[0].read().cpu(), data.pairs)
    manifest.write_text("{")
    window.viewer.open(manifest, plugin="napari-brickpool")
    window.settle()
    assert "is not valid JSON" in window.problem


def test_a_dropped_folder_loads_with_no_click(window, dataset):
    window.dock.parent().hide()
    drop(window, dataset.root, window.viewer.window._qt_viewer)
    assert len(window.viewer.layers) == 2
    assert window.dock.isVisible()


def test_removing_layers_runs_opengl_only_in_the_canvas_context(window, dataset, monkeypatch):
    window.load(dataset.root)
    window.preview("max")
    draw(window)
    canvas, contexts, parse = window.viewer.window._qt_viewer.canvas.native, [], GlirParser.parse

    def spy(self, commands):
        contexts.append(QOpenGLContext.currentContext())
        parse(self, commands)

    monkeypatch.setattr(GlirParser, "parse", spy)
    for remove in (window.viewer.layers.pop, window.dock.scene.unload):
        canvas.doneCurrent()
        remove()
    assert set(contexts) == {canvas.context()}


def test_the_grid_follows_the_shape_of_the_window(window, dataset):
    window.load(dataset.root)
    for size, columns in (((1900, 700), 2), ((1150, 1150), 1)):
        window.viewer.window.resize(*size)
        draw(window)
        assert window.viewer.canvas.grid.shape == (-1, columns)


def test_the_sample(window):
    window.viewer.open_sample("napari-brickpool", "synthetic_scroll")
    window.settle()
    assert ["synthetic" in layer.name for layer in window.viewer.layers] == [True, True]
    assert 0.05 < draw(window).any(-1).mean() < 0.6


@pytest.fixture
def reads(monkeypatch):
    """The size in bytes of each read from any pool."""
    sizes, read = [], Storage.read

    def spy(self, roi=None):
        result = read(self, roi)
        sizes.append(result.nbytes)
        return result

    monkeypatch.setattr(Storage, "read", spy)
    return sizes


def test_at_the_real_shape_a_step_reads_one_exact_plane(window, tmp_path, reads):
    cell = np.array((100, 20, 50))
    pairs = reference.write_real_shape(tmp_path / "pair", [cell], ["nx", "ny"])[:, 0]
    window.load(tmp_path / "pair")
    viewer, (layer,) = window.viewer, window.viewer.layers
    for axis in range(3):
        window.previewing.axis.value = axis
        viewer.fit_to_view()
        draw(window)
        reads.clear()
        viewer.dims.set_point(axis, cell[axis] * 32 + 7)
        draw(window)
        plane = np.prod(np.delete(reference.REAL_SHAPE, axis))
        thumbnail = np.prod(np.delete((474, 205, 205), axis))
        assert reads == [2 * plane, 2 * thumbnail]
        top, left = np.delete(cell, axis) * 32
        shown = layer._slice.image.raw[top : top + 32, left : left + 32]
        np.testing.assert_allclose(shown, direction_colours(pairs.take(7, axis + 1)), atol=0.51)

    for zoom in (0.01, 8):  # napari crops anew only when the level changes or the view leaves
        viewer.scene.camera.zoom = zoom
        viewer.scene.camera.center = (0, top + 16, left + 16)
        draw(window)
    reads.clear()
    viewer.dims.set_point(2, cell[2] * 32 + 9)
    assert reads[0] <= 2 * 512 * 512


def test_at_the_real_shape_3d_and_duplicate_stay_small(window, tmp_path, reads):
    cells = [(z, y, x) for z in range(70, 78) for y in range(28, 36) for x in range(28, 36)]
    reference.write_real_shape(tmp_path / "nx.respool_g4_pair", cells, ["nx", "ny"])
    reference.write_real_shape(tmp_path / "grad_mag.respool_g4", cells, ["grad_mag"])
    window.load(tmp_path)
    _duplicate_layer(window.viewer.layers)
    for ndisplay in (3, 2):
        window.viewer.dims.ndisplay = ndisplay
        window.settle()
        assert draw(window).any()
    assert [layer.data_level for layer in window.viewer.layers] == [0, 0, 0]
    assert max(reads) == 2 * 474 * 205 * 205


def test_a_thin_band_in_a_small_cell_still_shows_the_sliders_plane(window, tmp_path):
    planes = np.broadcast_to(np.arange(1, 65, dtype=np.uint8)[:, None, None], (64, 1100, 1100))
    window.load(bp.pack([planes], tmp_path / "band"), (3, 64))
    window.viewer.scene.camera.zoom = 0.1
    (layer,) = window.viewer.layers
    draw(window)
    assert layer.data_level == 1
    for z in range(3, 64):
        window.viewer.dims.set_point(0, z)
        np.testing.assert_array_equal(layer._slice.image.raw, as_values(z + 1))

    _duplicate_layer(window.viewer.layers)
    moved = window.viewer.layers[1]
    moved.scale, moved.translate = (2, 1, 1), (7, 0, 0)
    draw(window)
    assert moved.data_level == 1
    for z in range(9, 41, 2):
        window.viewer.dims.set_point(0, z)
        shown = [each._slice.image.raw.max() for each in (layer, moved)]
        assert shown == [z + 1, (z - 7) // 2 + 4]

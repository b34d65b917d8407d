"""The first picture, paging, remote data and the CT, through the real controls."""

import itertools
import os
import re
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from napari.layers._layer_actions import _project
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QApplication, QLabel, QPushButton

import napari_brickpool as bp
from napari_brickpool.core.sizes import parse_size
from napari_brickpool.io.remote import web
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.pool import pager
from napari_brickpool.ui.plugin.reader import get_reader
from napari_brickpool.ui.plugin.writer import write_layer
from napari_brickpool.ui.scene.scene import Scene

import reference
import stores
from driving import SHAPE, as_values, direction_colours, draw, on_screen, pool_of


@pytest.fixture
def disk(monkeypatch):
    """Reads from workers wait while `is_open` is clear. One from the main thread fails the test."""
    opened = Sidecar.opened

    class Disk:
        is_open, readers = threading.Event(), []

    @contextmanager
    def gated(self):
        Disk.readers.append(thread := threading.current_thread())
        assert thread is not threading.main_thread()
        assert Disk.admits(thread) or Disk.is_open.wait(60)
        with opened(self) as read_rows:
            yield read_rows

    Disk.admits = staticmethod(lambda thread: False)
    Disk.is_open.set()
    monkeypatch.setattr(Sidecar, "opened", gated)
    monkeypatch.setattr(pager, "LOCAL_BATCH_BYTES", 32_000)
    yield Disk
    Disk.is_open.set()


def shown(layer):
    return np.asarray(layer._slice.image.raw)


def stored_voxels(path, z):
    return np.kron(np.load(path / "table.npy")[z // 8] > 0, np.ones((8, 8), bool))


def lacking_voxels(user, z):
    """By the page table on the device."""
    return np.kron(user.pools[0].storage.bricks.table[z // 8].cpu() < 0, np.ones((8, 8), bool))


def type_memory(user, text):
    box = user.loading.memory
    box.setText(text)
    box.editingFinished.emit()
    user.settle()


def load_paged(user, path, memory="60KiB"):
    user.open(path)
    type_memory(user, memory)
    user.click(user.loading.load_button)
    show_whole_planes(user)
    user.settle()


def show_whole_planes(user):
    """With no canvas, nothing else picks the level and the crop."""
    for layer, level in itertools.product(user.viewer.layers, (None, 0)):
        layer.locked_data_level = level


def start_filling(user, dataset, disk):
    """The layers are there, and only what they ask for is read."""
    user.open(dataset.paths[0])
    disk.admits = staticmethod(lambda thread: thread.name == "brickpool-read-ahead")
    disk.is_open.clear()
    user.click(user.loading.load_button, settle=False)
    user.qtbot.waitUntil(lambda: len(user.viewer.layers) == 1, timeout=60_000)
    user.viewer.layers[0].locked_data_level = 0
    user.qtbot.waitUntil(lambda: not user.dock.controllers.redrawer.busy)
    return user.viewer.layers[0]


def test_the_plane_on_screen_comes_first_and_the_rest_behind_the_bar(user, dataset, disk):
    layer = start_filling(user, dataset, disk)
    z = user.viewer.dims.current_step[0]
    assert_allclose(shown(layer), direction_colours(dataset.pairs[:, z]), atol=0.51)
    assert not user.pools[0].resident
    total = np.count_nonzero(table := np.load(dataset.paths[0] / "table.npy"))
    behind = rf"{np.count_nonzero(table[z // 8])} of {total} bricks, .*"
    user.qtbot.waitUntil(lambda: bool(re.fullmatch(behind, user.status)))
    assert user.loading.bar.bar.isVisible()

    user.previewing.statistic.value = "count"
    user.qtbot.wait(50)
    assert not user.previews
    disk.is_open.set()
    user.settle()
    assert_array_equal(user.previews[0].data, as_values(dataset.pairs.any(0).sum(0)))
    assert user.pools[0].resident
    assert re.match(r"Loaded .* resident; ", user.status)


def test_cancel_keeps_the_layers_and_unload_ends_the_fill(user, dataset, disk):
    layer = start_filling(user, dataset, disk)
    user.qtbot.waitUntil(user.loading.bar.cancel_button.isVisible)
    user.click(user.loading.bar.cancel_button, settle=False)
    disk.is_open.set()
    user.settle()
    assert (user.status, user.problem) == ("Stopped. The rest loads as you look at it.", "")
    assert not user.pools[0].resident
    user.viewer.dims.set_point(0, 39)
    user.settle()
    assert_allclose(shown(layer), direction_colours(dataset.pairs[:, 39]), atol=0.51)

    user.click(user.loading.unload_button)
    start_filling(user, dataset, disk)
    pools = user.pools
    user.click(user.loading.unload_button, settle=False)
    disk.is_open.set()
    user.settle()
    assert (user.status, user.problem, pools[0].closed) == ("Unloaded.", "", True)


def test_cancel_before_the_first_picture_leaves_nothing(user, dataset, disk):
    user.open(dataset.root)
    disk.is_open.clear()
    user.click(user.loading.load_button, settle=False)
    user.qtbot.waitUntil(lambda: bool(disk.readers), timeout=60_000)
    user.click(user.loading.bar.cancel_button, settle=False)
    disk.is_open.set()
    user.settle()
    assert (user.status, user.problem, len(user.viewer.layers)) == ("Cancelled.", "", 0)


def test_what_does_not_fit_is_paged_within_one_budget(user, dataset):
    user.open(dataset.root)
    type_memory(user, "60KiB")
    assert user.loading.estimate.text().endswith("so it is paged")
    load_paged(user, dataset.root)
    assert re.match(r"Paged: 156\.\d KiB through 5\d\.\d KiB on ", user.status)
    assert not any(pool.resident for pool in user.pools)
    assert sum(pool.nbytes for pool in user.pools) <= parse_size("60KiB")


def test_paged_layers_and_previews_are_exact(user, dataset, disk):
    load_paged(user, dataset.root, "100KiB")
    normals, gradient = user.viewer.layers
    for axis, index in ((0, 9), (0, 33), (1, 40), (2, 3), (2, 55), (0, 20)):
        user.dock.scene.look_along(axis)
        user.viewer.dims.set_point(axis, index)
        show_whole_planes(user)
        user.settle()
        assert_allclose(
            shown(normals), direction_colours(dataset.pairs.take(index, axis + 1)), atol=0.51
        )
        assert_array_equal(shown(gradient), as_values(dataset.gradient[0].take(index, axis)))
    expected = reference.statistic("stdev", dataset.gradient, 0)[0]
    assert_allclose(user.preview("stdev")[-1].data, expected, rtol=1e-6)
    assert not user.pools[0].resident
    assert not user.problem


def test_not_loaded_is_neither_no_data_nor_a_value(user, dataset, disk):
    load_paged(user, dataset.paths[1], "25KiB")
    (layer,), exact = user.viewer.layers, as_values(dataset.gradient[0, 9])
    disk.is_open.clear()
    user.viewer.dims.set_point(0, 9)
    is_marked = np.isinf(shown(layer))
    assert_array_equal(is_marked, lacking_voxels(user, 9))
    assert set(shown(layer)[is_marked]) == {-np.inf, np.inf}
    assert_array_equal(shown(layer)[~is_marked], exact[~is_marked])
    with pytest.raises(bp.BrickpoolError, match="Not all of these planes"):
        np.asarray(layer.data[0][5:15])
    disk.is_open.set()
    user.settle()
    assert_array_equal(shown(layer), exact)


def test_the_first_picture_of_an_overview_is_the_sliders_own_plane(user, tmp_path, monkeypatch):
    """The overview has every twelfth plane. No late brick may be needed to put it right."""
    dense = np.random.default_rng(0).integers(1, 256, (1, 203, 16, 16), dtype=np.uint8)
    show = Scene.show

    def show_when_loaded(scene, fields, data):
        pool_of(fields[0]).read(np.s_[:])
        return show(scene, fields, data)

    monkeypatch.setattr(Scene, "show", show_when_loaded)
    monkeypatch.setattr("napari_brickpool.ui.scene.lazy_view._OVERVIEW_SHAPE", (16, 16, 16))
    user.load(reference.write_sidecar(tmp_path / "tall", dense, (8, 8, 8)))
    (layer,), z = user.viewer.layers, user.dock.scene.position[0]
    assert layer.data_level == 1
    assert z % 12
    assert_array_equal(shown(layer), dense[0, z])


def test_3d_says_that_it_is_unfinished_until_its_bricks_have_come(user, dataset, disk, monkeypatch):
    monkeypatch.setattr("napari_brickpool.ui.controllers.ray_caster._LOADING_SECONDS", 1e-9)
    load_paged(user, dataset.paths[0])
    (layer,), screens = user.viewer.layers, user.dock.controllers.caster.volumes.screens
    layer.locked_data_level = None
    user.settle()
    disk.is_open.clear()
    user.viewer.dims.ndisplay = 3
    user.qtbot.waitUntil(lambda: layer in screens, timeout=60_000)
    assert "hatched where unfinished" in user.dock.scene.remarks[layer]
    assert set(np.unique(screens[layer].pixels[..., 3])) == {0, 200, 255}
    disk.is_open.set()
    user.settle()
    assert user.dock.scene.remarks[layer] == "lit"
    assert set(np.unique(screens[layer].pixels[..., 3])) == {0, 255}


def test_overviews_queue_nothing(user, dataset, disk):
    load_paged(user, dataset.paths[0])
    user.viewer.layers[0].locked_data_level, user.viewer.layers[0].depiction = None, "plane"
    user.settle()
    disk.readers.clear()
    user.viewer.dims.ndisplay = 3
    user.settle()
    assert set(np.unique(shown(user.viewer.layers[0])[..., 3])) == {0, 200, 255}
    user.qtbot.waitUntil(lambda: "Not all is loaded" in user.viewer.canvas.overlays.text.text)
    assert not disk.readers
    user.viewer.dims.ndisplay = 2
    assert not user.viewer.canvas.overlays.text.visible


def test_a_streamed_preview_can_be_cancelled(user, dataset, disk):
    load_paged(user, dataset.paths[0])
    disk.is_open.clear()
    user.previewing.statistic.value = "mean"
    user.qtbot.waitUntil(lambda: " bricks, " in user.previewing.bar.status.text(), timeout=60_000)
    user.click(user.previewing.bar.cancel_button, settle=False)
    disk.is_open.set()
    user.settle()
    assert (user.previewing.bar.status.text(), user.problem, user.previews) == (
        "Cancelled.",
        "",
        [],
    )
    assert not user.previewing.bar.cancel_button.isVisible()


def test_a_file_cut_short_while_open_is_reported_and_stays_hatched(user, dataset):
    load_paged(user, dataset.paths[0])
    os.truncate(dataset.paths[0] / "channel_1.u8", 600)
    user.viewer.dims.set_point(0, 39)
    user.qtbot.waitUntil(lambda: "channel_1.u8 changed" in user.problem)
    assert_array_equal(
        shown(user.viewer.layers[0])[..., 3], 200 * stored_voxels(dataset.paths[0], 39)
    )
    user.preview("max")
    assert not user.previews
    user.click(user.loading.unload_button)
    assert not user.problem


def test_a_bad_memory_limit(user, dataset):
    user.open(dataset.root)
    for text, message in (("lots", "not an amount of memory"), ("1KiB", "even paged")):
        type_memory(user, text)
        assert message in user.problem
        assert not user.loading.load_button.isEnabled()


def test_the_window_never_waits_for_a_server(user, dataset, server, monkeypatch, tmp_path):
    get = web.get

    def off_the_main_thread(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread()
        return get(*arguments, **options)

    monkeypatch.setattr(web, "get", off_the_main_thread)
    url = f"{server.url}/scroll"
    assert get_reader(url)
    user.open(url)
    user.loading.fields.kinds[0].setCurrentText("scalar")
    load_paged(user, url, "100KiB")
    server.fail("u8", "stall")
    user.viewer.dims.set_point(0, 39)
    user.qtbot.waitUntil(lambda: server.held > 0)
    assert (shown(user.viewer.layers[0])[..., 3] == 200).any()
    server.gate.set()
    user.settle()
    data, attributes, _ = user.viewer.layers[0].as_layer_data_tuple()
    write_layer(str(tmp_path / "a.respool"), data, attributes)
    assert_array_equal(shown(user.viewer.layers[1]), as_values(dataset.gradient[0, 39]))


@pytest.mark.parametrize("mode", ["mean", "median"])
def test_a_slow_projection_shows_progress_and_can_be_cancelled(
    user, dataset, server, brickpool, mode
):
    load_paged(user, f"{server.url}/{dataset.paths[1].relative_to(dataset.root.parent)}", "30KiB")
    layers, texts = user.viewer.layers, []

    def project_and(answer):
        def on_dialog():
            if dialog := QApplication.activeModalWidget():
                texts.append(" ".join(label.text() for label in dialog.findChildren(QLabel)))
                if re.search(r"\d+ of \d+ (bricks|rows)", texts[-1]):
                    timer.stop()
                    answer(dialog)

        timer = QTimer(timeout=on_dialog)
        timer.start(10)
        _project(layers, mode=mode)

    brickpool("cache", "--clear")
    server.fail("u8", "stall")
    for cancel in (
        lambda dialog: user.click(dialog.findChild(QPushButton), settle=False),
        lambda dialog: user.qtbot.keyClick(dialog, Qt.Key_Escape),
        lambda dialog: dialog.close(),
    ):
        with pytest.raises(bp.BrickpoolError, match="projection was cancelled"):
            project_and(cancel)
    assert (len(layers), server.gate.is_set()) == (1, False)
    project_and(lambda dialog: server.gate.set())
    user.settle()
    expected = getattr(np.ma, mode)(np.ma.masked_equal(dataset.gradient[0], 0).astype(float), 0)
    assert_allclose(layers[-1].data, expected.filled(np.nan), rtol=1e-6)


def test_a_projection_that_fails_behind_its_dialog_adds_no_layer(user, dataset, server, brickpool):
    load_paged(user, f"{server.url}/{dataset.paths[1].relative_to(dataset.root.parent)}", "30KiB")

    def lose_the_file():
        if QApplication.activeModalWidget():
            timer.stop()
            next(dataset.paths[1].glob("*.u8")).unlink()
            server.gate.set()

    brickpool("cache", "--clear")
    server.fail("u8", "stall")
    timer = QTimer(timeout=lose_the_file)
    timer.start(10)
    with pytest.raises(bp.BrickpoolError, match=r"\.u8"):
        _project(user.viewer.layers, mode="max")
    assert (len(user.viewer.layers), QApplication.activeModalWidget()) == (1, None)


def test_opening_a_silent_server_can_be_cancelled(user, dataset, server):
    server.fail("", "stall")
    user.loading.path.setText(f"{server.url}/scroll")
    user.click(user.loading.open_button, settle=False)
    user.qtbot.waitUntil(lambda: server.held > 0)
    user.click(user.loading.bar.cancel_button)
    assert (user.status, user.problem, server.gate.is_set()) == ("Cancelled.", "", False)


def test_a_dataset_of_stores_opens_and_saves_as_a_sidecar(user, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    user.load(data.root)
    normals, gradient = user.viewer.layers
    assert (normals.name, gradient.name) == ("normals (las)", "gradient magnitude (las)")
    assert_allclose(normals.data[0], direction_colours(data.pairs), atol=0.51)
    assert not user.loading.verify_button.isEnabled()
    write_layer(str(tmp_path / "a.respool"), *normals.as_layer_data_tuple()[:2])
    assert_array_equal(reference.read_sidecar(tmp_path / "a.respool"), data.pairs)


def add_ct(user, path):
    user.click(user.loading.ct_button)
    hint = user.loading.ct_dialog.findChild(QLabel)
    assert hint.height() >= hint.heightForWidth(hint.width())
    user.qtbot.keyClicks(user.loading.ct_dialog.path, str(path))
    user.loading.ct_dialog.buttons.accepted.emit()
    user.settle()
    user.loading.ct_dialog.path.clear()


def test_add_ct_lays_the_scan_under_the_fields(user, dataset, server, tmp_path):
    scan = np.random.default_rng(0).integers(1, 256, np.multiply(SHAPE, 2), np.uint8)
    zarr = {"chunks": (32, 32, 32)}
    stores.write_array(tmp_path / "ct.zarr", scan, **zarr)
    user.load(dataset.root, (10, 30), (4, 48))
    user.viewer.dims.set_point(0, 13)
    add_ct(user, f"{server.url}/ct.zarr")
    ct, normals, _ = user.viewer.layers
    assert (ct.name, ct.opacity, normals.opacity) == ("CT (ct)", 1, 0.5)
    assert not user.viewer.canvas.grid.enabled
    assert user.viewer.dims.point[0] == 13
    assert ct.data_to_world((2, 4, 6)) == normals.data_to_world((1, 2, 3)) == (11, 6, 3)
    assert_array_equal(ct.data[0], scan[20:60, 8:])
    assert len(user.preview("count")) == 2

    stores.write_array(tmp_path / "other.zarr", scan[:, :70], **zarr)
    add_ct(user, tmp_path / "other.zarr")
    assert "cannot be aligned" in user.problem
    assert user.viewer.layers[0] is ct


@pytest.mark.parametrize(("field", "memory"), [(0, "60KiB"), (1, "25KiB")])
def test_hatching_shows_on_screen_and_goes(window, dataset, disk, field, memory):
    def is_covered():
        points = np.moveaxis(np.indices(SHAPE[1:]), 0, -1)
        colours = draw(window)[*on_screen(window, points).T].swapaxes(0, 1)
        return np.abs(colours - np.array((0, 64, 0))).max(-1) > 20

    window.viewer.canvas.background_color_override = (0, 0.25, 0)
    window.dock.open(dataset.paths[field], memory=memory)
    window.settle()
    (layer,), has_data = window.viewer.layers, dataset.gradient[0, 9] > 0
    layer.name_overlay.visible = layer.colorbar.visible = False
    draw(window)
    window.settle()
    disk.is_open.clear()
    window.viewer.dims.set_point(0, 9)
    assert (lacking_voxels(window, 9) & ~has_data).any()
    assert_array_equal(is_covered(), has_data | lacking_voxels(window, 9))
    disk.is_open.set()
    window.settle()
    assert_array_equal(is_covered(), has_data)

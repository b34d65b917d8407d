"""The Trace dock, from a scan to a saved patch."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtWidgets import QFileDialog, QMessageBox

import napari_brickpool as bp
from napari_brickpool.ui.docks.trace.dock import TraceDock
from napari_brickpool.ui.docks.trace.normals_step import LIVE

from driving import direction_colours, pool_of
from scans import degrees_from

SHAPE = 40, 110, 120


@pytest.fixture
def rings():
    _, y, x = np.indices(SHAPE)
    return (120 + 60 * np.cos(np.hypot(y - 52, x - 61) * 2 * np.pi / 10)).astype(np.uint8)


@pytest.fixture
def dock(user, rings, tmp_path):
    np.save(tmp_path / "scan.npy", rings)
    user.load(tmp_path / "scan.npy")
    return user.add_dock(TraceDock)


def answer_dialog(monkeypatch, path):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))


def trace_at(user, dock, text):
    dock.patch.armed.setChecked(True)
    user.type(user.bar.box, text)
    user.settle()


def test_the_plane_follows_the_sliders(user, dock, rings):
    noisy = np.random.default_rng(0).integers(0, 60, SHAPE, np.uint8) + rings
    user.dock.open(user.viewer.add_image(noisy, name="own", scale=(2, 2, 2), translate=(6, 8, 10)))
    user.settle()
    user.viewer.reset_view()
    for rho, z in ((1.5, 7), (4, 7), (4, 30)):
        dock.scene.viewport.slide(0, z)
        dock.normals.rho.slider.setValue(rho)
        user.settle()
        layer = user.viewer.layers[LIVE]
        pairs = bp.estimate_normals(bp.Field(bp.load(noisy)), rho=rho, roi=z).pool.read()
        assert_allclose(layer.data, direction_colours(pairs.cpu().numpy()), atol=1.01)
        assert_allclose(layer.data_to_world((0, 0, 0)), (6 + 2 * z, 8, 10))
    user.click(dock.normals.estimate_button)
    assert LIVE not in user.viewer.layers
    assert_allclose(user.viewer.layers["normals (own)"].data_to_world((1, 1, 1)), (8, 10, 12))


def test_from_the_scan_to_saved_normals_an_axis_and_a_patch(
    user, dock, rings, tmp_path, monkeypatch
):
    assert not dock.umbilicus.find_button.isEnabled()
    user.click(dock.normals.estimate_button)
    own = bp.estimate_normals(bp.Field(bp.load(rings)))
    answer_dialog(monkeypatch, tmp_path / "normals")
    user.click(dock.normals.save_button)
    assert_array_equal(bp.load(tmp_path / "normals").read().cpu(), own.pool.read().cpu())

    for name in ("umbilicus", "umbilicus (2)"):  # the first may have been edited
        user.click(dock.umbilicus.find_button)
        assert np.abs(user.viewer.layers[name].data[:, 1:] - (52, 61)).max() < 0.5

    trace_at(user, dock, "91, 52, 20")
    assert_array_equal(dock.controllers.tracer.grid, expected := bp.trace_sheet(own, (20, 52, 91)))
    assert len(user.viewer.layers["patch"].data)
    assert np.nanmean(dock.patch.panel._shown[1].values) > 170
    dock.patch.panel._go_to((128, 100))  # a click on the flat picture is no correction
    user.settle()
    assert len(dock.workspace.patch.clicks) == 1
    answer_dialog(monkeypatch, tmp_path / "patch")
    user.click(dock.patch.save_button)
    assert_allclose(bp.read_surfaces(tmp_path / "patch", own, frame="pool")["patch"], expected)
    assert re.search(r"spans 128 x 3. voxels, and covers (9.|100)%", dock.patch.bar.status.text())

    assert "Wrote" in dock.patch.saving.status.text()
    dock.patch.side.setValue(16)
    user.settle()
    assert not dock.patch.saving.status.text()
    for answer, side in ((QMessageBox.StandardButton.No, 33), (QMessageBox.StandardButton.Yes, 5)):
        monkeypatch.setattr(QMessageBox, "exec", lambda box, answer=answer: answer)
        user.click(dock.patch.save_button)
        assert len(bp.read_surfaces(tmp_path / "patch", own, frame="pool")["patch"]) == side
    assert not dock.problems.text


def test_a_click_that_fails_is_forgotten_and_the_patch_stays(user, dock):
    user.click(dock.normals.estimate_button)
    dock.patch.side.setValue(32)
    for text in ("91, 52, 20", "89, 62, 24"):
        trace_at(user, dock, text)
    assert dock.patch.bar.status.text().endswith("with 1 correction.")
    trace_at(user, dock, "100, 42, 12")  # on the next sheet
    assert "Check that they lie on the same sheet" in dock.patch.bar.status.text()
    user.click(dock.patch.undo_button)
    grid = dock.controllers.tracer.grid
    trace_at(user, dock, "85, 100, 20")
    assert "beyond the edge" in dock.problems.text
    assert (len(dock.workspace.patch.clicks), dock.controllers.tracer.grid is grid) == (2, True)
    user.click(dock.patch.undo_button)
    assert (len(dock.workspace.patch.clicks), dock.problems.text) == (1, "")
    user.click(dock.patch.new_button)
    assert "patch" not in user.viewer.layers
    assert dock.patch.panel.isHidden()


def test_a_workspace_brings_back_the_normals_and_the_patch(user, dock, restarted, tmp_path):
    dock.normals.rho.box.setValue(2.5)
    user.click(dock.normals.estimate_button)
    trace_at(user, dock, "91, 52, 20")
    path = dock.controllers.keeper.save(tmp_path / "a.brickpool.json")
    again = restarted(path)
    assert_array_equal(again.dock.controllers.tracer.grid, dock.controllers.tracer.grid)
    assert {each.name for each in again.viewer.layers} == {each.name for each in user.viewer.layers}


def test_the_work_outlives_a_new_load_of_the_same_data_only(user, dock, rings):
    user.click(dock.normals.estimate_button)
    trace_at(user, dock, "91, 52, 20")
    grid, tracer = dock.controllers.tracer.grid, dock.controllers.tracer
    user.click(user.loading.load_button)
    assert_array_equal(tracer.grid, grid)
    user.dock.open(layer := user.viewer.add_image(rings))
    user.settle()
    assert (tracer.grid, dock.workspace.estimate) == (None, None)
    user.click(dock.normals.estimate_button)
    trace_at(user, dock, "91, 52, 20")
    layer.name = "renamed"
    user.settle()
    assert_array_equal(tracer.grid, grid)
    assert "normals (renamed)" in user.viewer.layers


def test_the_normals_follow_the_scale_of_their_layer(user, dock, rings):
    user.dock.open(layer := user.viewer.add_image(rings[:, ::2], name="own", scale=(1, 3, 1)))
    user.settle()
    user.click(dock.normals.estimate_button)
    for scale, outwards in (
        ((1, 2, 1), (0, 22, 21)),
        ((1, -2, 1), (0, 22, 21)),
        ((1, 1, 1), (0, 44, 21)),
    ):
        layer.scale = scale
        user.settle()
        normal = bp.Field(pool_of(dock.controllers.estimator.normals)).sample((20, 37, 82))
        assert degrees_from(normal.cpu(), outwards) < 5
        assert_allclose(user.viewer.layers["normals (own)"].data_to_world((1, 1, 1)), scale)


@pytest.mark.parametrize("way", ["delete", "unload", "cancel"])
def test_the_normals_free_their_memory(user, dock, way):
    user.click(dock.normals.estimate_button)
    estimator = dock.controllers.estimator
    pools = list(map(pool_of, estimator.fields))
    trace_at(user, dock, "91, 52, 20")
    if way == "delete":
        user.viewer.layers.remove("normals (scan)")
    else:
        dock.scene.unload() if way == "unload" else estimator.job.cancelled.emit()
    user.settle()
    assert all(pool.closed for pool in pools)
    assert [each.name for each in user.viewer.layers] == ([] if way == "unload" else ["scan"])
    assert (dock.workspace.estimate, dock.problems.text) == (None, "")


def test_strokes_spread_and_more_strokes_refine_them(user, dock, rings):
    roi = np.s_[10:20, 40:70, 60:100]
    dock.workspace.edit("draft", ranges=tuple((each.start, each.stop) for each in roi))
    dock.labelling.switch.click()
    user.click(dock.labels.paint_button)
    seeds, field = user.viewer.layers["seeds"], bp.Field(bp.load(rings))
    user.click(dock.labels.label_button)
    assert "The seeds hold 0 label" in dock.problems.text
    seeds.data[5, 12, 11] = 1
    for label, x in ((2, 31), (3, 21)):
        seeds.data[5, 12, x] = label
        user.click(dock.labels.label_button)
        labels = user.viewer.layers["labels (seeds)"]
        assert_array_equal(labels.data, bp.random_walker(field, seeds.data, roi=roi))
        assert labels.data_to_world((0, 0, 0)) == (10, 40, 60)
    labels.name = "a good one"
    user.click(dock.labels.label_button)
    assert (labels in user.viewer.layers, labels.editable) == (True, True)
    seeds.scale = 2, 2, 2
    user.click(dock.labels.label_button)
    assert "are not those of scan" in dock.problems.text
    dock.scene.unload()
    assert {"seeds", "labels (seeds)"} < {each.name for each in user.viewer.layers}

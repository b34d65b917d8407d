"""Marks are made, edited, undone, kept and saved, from the dock, the layer and the keys."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from npe2 import PluginManager, PluginManifest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

import napari_brickpool as bp
from napari_brickpool.model.marks import Mark, MarkSet
from napari_brickpool.ui.docking import SHEETS, open_dock
from napari_brickpool.ui.docks.marks import MarksDock

from driving import canvas_of, click_row, drag, draw, on_screen, press, write_dataset
from traces import flat_patch, rows_of, write_points, write_tifxyz, write_umbilicus

CONTROL = Qt.KeyboardModifier.ControlModifier
FIT = 4
"""Fit voxels to a pool voxel."""


@pytest.fixture
def marks(user, scroll):
    user.load(scroll.inputs, (8, 24))
    return user.add_dock(MarksDock)


@pytest.fixture
def save(user, marks, monkeypatch):
    def save_as(path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: (str(path), given[-1]))
        user.click(marks.save_button)
        return path

    return save_as


def mark(user, zyx, note=""):
    user.dock.controllers.navigator.go_to(zyx)
    user.click(user.bar.mark_button)
    user.type(user.bar.note, note)


def points(user, name="marks"):
    return user.viewer.layers[name].data.tolist()


def edit_cell(user, marks, row, column, text):
    marks.table.model().setData(marks.table.model().index(row, column), text)
    user.settle()


def collections(path):
    """Each collection's points as x, y, z, winding and note, read without the product."""
    return {
        each["name"]: [(*p["p"], p.get("wind_a"), p.get("note")) for p in each["points"].values()]
        for each in json.loads(path.read_text(encoding="utf-8"))["collections"].values()
    }


def test_marks_with_notes_collections_and_windings_are_saved(user, marks, save, tmp_path):
    mark(user, (9, 2, 3), "=torn, here")
    user.type(marks.collection, "spiral", enter=False)
    user.type(marks.winding, "12.5", enter=False)
    mark(user, (20, 5, 6))
    layer = user.viewer.layers["marks"]
    assert layer.text.values.tolist() == ["=torn, here", "w12.5"]
    assert_allclose(layer.data_to_world(layer.data[1]), 38.4 * np.array((20, 5, 6)), 1e-6)
    assert collections(save(tmp_path / "a.json")) == {
        "marks": [(12, 8, 36, None, "=torn, here")],
        "spiral": [(24, 20, 80, 12.5, None)],
    }
    first, second = rows_of(save(tmp_path / "b.csv"))
    assert (first["note"], second["collection"], second["z"]) == ("'=torn, here", "spiral", "80")
    user.type(marks.openers["points"].path, str(tmp_path / "b.csv"))
    assert points(user, "b") == points(user) == [[9, 2, 3], [20, 5, 6]]
    assert user.viewer.layers["b"].text.values.tolist() == layer.text.values.tolist()


def test_edits_of_the_layer_and_the_table_are_undone_in_order(user, marks):
    mark(user, (9, 2, 3), "a")
    mark(user, (10, 4, 5), "b")
    layer, states = user.viewer.layers["marks"], []

    def state():
        user.settle()
        return list(zip(points(user), layer.text.values.tolist(), strict=False))

    def move():
        layer.data = np.add(layer.data, [(0, 0, 0), (0, 1.5, 0)])

    for step in (
        lambda: layer.add([(11, 6, 7)]),
        lambda: layer.remove([0]),
        move,
        lambda: edit_cell(user, marks, 0, 3, "c"),
        lambda: edit_cell(user, marks, 0, 2, "3"),
        lambda: edit_cell(user, marks, 0, 0, "1, 2, 12"),
    ):
        states.append(state())
        step()
    assert (last := state()) == [([12, 2, 1], "w3 c"), ([11, 7.5, 7], "")]
    for earlier in reversed(states):
        user.click(marks.undo_button)
        assert state() == earlier
    for _ in states:
        user.click(marks.redo_button)
    assert (state(), marks.redo_button.isEnabled()) == (last, False)
    click_row(user, marks.table, 0)
    assert user.dock.scene.position == (12, 2, 1)
    user.click(marks.delete_button)
    assert state() == last[1:]


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [(0, "1, 2", "1, 2"), (1, " ", "needs a name"), (2, "3,5", "'3,5' as a winding")],
)
def test_a_bad_cell_changes_nothing(user, marks, column, text, message):
    mark(user, (9, 2, 3))
    before = user.dock.workspace.marks
    edit_cell(user, marks, 0, column, text)
    assert (message in marks.problems.text, user.dock.workspace.marks) == (True, before)


def test_saving_a_file_keeps_far_points_and_unknown_keys(user, marks, save, tmp_path):
    zyx = np.array([(9.0, 1, 2), (2, 3, 4), (12, 5, 6), (13, 7, 7)])
    content = json.loads(write_points(path := tmp_path / "p.json", a=FIT * zyx).read_text())
    content["mine"] = content["collections"]["0"]["points"]["2"]["sure"] = [1, {"b": None}]
    path.write_text(json.dumps(content))
    user.type(marks.openers["points"].path, str(path))
    assert json.loads(save(tmp_path / "same.json").read_text()) == content

    layer = user.viewer.layers["p"]
    layer.data = np.add(layer.data, [(0, 0, 0), (1, 0, 0), (0, 0, 0)])
    user.settle()
    layer.remove([2])
    user.settle()
    assert ("does not have your edits" in marks.summary.text(), path.read_text()) == (
        True,
        json.dumps(content),
    )
    for _ in range(2):  # a second save must not apply the edits again
        saved = json.loads(save(path).read_text())
        assert [p[:3] for p in collections(path)["a"]] == [(8, 4, 36), (16, 12, 8), (24, 20, 52)]
        assert saved["mine"] == saved["collections"]["0"]["points"]["2"]["sure"] == content["mine"]
        assert (points(user, "p"), marks.problems.text) == ([[9, 1, 2], [13, 5, 6]], "")


def test_a_file_that_has_changed_meanwhile_is_not_written_over(user, marks, save, tmp_path):
    path = write_points(tmp_path / "p.json", a=np.array([(36.0, 4, 8)]))
    user.type(marks.openers["points"].path, str(path))
    mark(user, (10, 3, 3))
    theirs = write_points(path, a=np.array([(36.0, 4, 8), (80, 4, 4)])).read_text()
    assert (save(path).read_text(), "has changed since" in marks.problems.text) == (theirs, True)
    user.type(marks.openers["points"].path, str(path))
    assert sum(map(len, collections(save(path)).values())) == 3


def test_an_umbilicus_is_edited_and_saved(user, marks, save, tmp_path):
    path = write_umbilicus(
        tmp_path / "u.json", FIT * np.array([(2.0, 1, 1), (9.75, 2, 2)]), by="me"
    )
    user.type(marks.openers["umbilicus"].path, str(path))
    mark(user, (20, 4, 5))
    mark(user, (10, 3, 3))
    saved = json.loads(save(tmp_path / "umbilicus.json").read_text())
    zyx = [[each[axis] / FIT for axis in "zyx"] for each in saved["control_points"]]
    assert (zyx, saved["metadata"]["by"]) == ([[2, 1, 1], [10, 3, 3], [20, 4, 5]], "me")


def test_marks_outlast_their_layer_an_unload_and_another_region(user, marks, scroll, tmp_path):
    mark(user, (9, 2, 3), "a")
    mark(user, (20, 5, 6))
    user.viewer.layers.remove("marks")
    user.click(marks.next_button)
    assert points(user) == [[9, 2, 3], [20, 5, 6]]
    user.click(user.loading.unload_button)
    assert not user.viewer.layers
    user.load(write_dataset(tmp_path / "other").root)
    assert user.dock.workspace.marks == ()
    user.load(scroll.inputs, (16, 24))
    assert (points(user), "1 outside" in marks.summary.text()) == ([[20, 5, 6]], True)
    user.type_range(user.range, 0, 24)
    user.click(user.loading.load_button)
    assert user.viewer.layers["marks"].text.values.tolist() == ["a", ""]


CRASH = """
import os, sys
from napari.components import ViewerModel
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

application = QApplication(["crash", "-platform", "offscreen"])
dock = BrickPoolDock(ViewerModel())
dock.open(sys.argv[1])
while dock.busy:
    QTest.qWait(10)
dock.controllers.navigator.go_to((9, 2, 3))
dock.area.bar.mark_button.click()
os._exit(9)
"""


def test_a_mark_outlasts_a_crash_right_after_it(user, scroll):
    assert subprocess.run([sys.executable, "-c", CRASH, scroll.inputs], check=False).returncode == 9
    user.load(scroll.inputs)
    assert points(user) == [[9, 2, 3]]


def test_two_viewers_on_one_dataset_lose_no_marks(user, marks, scroll, restarted):
    (other := restarted()).load(scroll.inputs)
    for each, z in ((user, 9), (other, 10), (user, 11), (other, 12)):
        each.dock.controllers.navigator.go_to((z, 2, 3))
        each.dock.controllers.marker.mark()
    (third := restarted()).load(scroll.inputs)
    found = [mark.zyx[0] for each in third.dock.workspace.marks for mark in each.marks]
    assert sorted(found) == [9, 10, 11, 12]


def test_a_damaged_file_of_marks_is_named_and_left_alone(user, marks, scroll, restarted):
    mark(user, (9, 2, 3))
    (path,) = Path(user.dock.controllers.marker._store.path).parent.iterdir()
    path.write_text(damaged := path.read_text()[:-9])
    (again := restarted()).load(scroll.inputs, problem=str(path))
    again.dock.controllers.marker.mark()
    assert path.read_text() == damaged


def test_a_workspace_brings_its_marks_and_keeps_later_ones(user, marks, tmp_path):
    mark(user, (9, 2, 3), "a")
    saved = bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json")
    mark(user, (10, 4, 5), "later")
    user.open(saved)
    assert (points(user), points(user, "marks, kept")) == ([[9, 2, 3]], [[10, 4, 5]])


def test_the_keys_and_the_mouse_in_a_real_window(window, dataset):
    window.load(dataset.root)
    draw(window)
    drag(window, canvas_of(window), *on_screen(window, [(14, 40)]))
    z = window.dock.scene.position[0]
    press(window, Qt.Key.Key_M)
    window.qtbot.keyClicks(window.dock.window().focusWidget(), "gm torn\r")
    window.dock.controllers.navigator.go_to((30, 5, 6))
    press(window, Qt.Key.Key_M)
    press(window, Qt.Key.Key_Return)
    layer = window.viewer.layers["marks"]
    assert layer.text.values.tolist() == ["gm torn", ""]
    for place in ((z, 14, 40), (30, 5, 6), (z, 14, 40)):
        press(window, Qt.Key.Key_N)
        assert window.dock.scene.position == place

    # The point is drawn in both cells, and can be dragged in the second.
    picture = draw(window)
    for cell in range(2):
        row, column = on_screen(window, (14, 40), cell)
        near = picture[row - 10 : row + 10, column - 10 : column + 10].reshape(-1, 3)
        assert (np.abs(near - np.array((0, 230, 230))).max(1) < 30).sum() > 10
    window.dock.scene.viewport.slide(0, 2)  # it has neither data nor marks
    row, column = on_screen(window, (0, 0))
    assert not draw(window)[row - 3 : row + 3, column : column + 4].any()
    window.dock.scene.viewport.slide(0, z)
    window.viewer.layers.selection.active, layer.mode = layer, "select"
    path = on_screen(window, [(14, 40), (17, 36), (20, 30)], 1)
    drag(window, canvas_of(window), *path)
    assert_allclose(window.dock.workspace.marks[0].marks[0].zyx, (z, 20, 30), atol=0.5)
    press(window, Qt.Key.Key_Z, CONTROL)
    assert_array_equal(layer.data, [(z, 14, 40), (30, 5, 6)])
    press(window, Qt.Key.Key_Z, CONTROL)
    assert len(layer.data) == 1
    press(window, Qt.Key.Key_Z, CONTROL | Qt.KeyboardModifier.ShiftModifier)
    assert len(layer.data) == 2


def test_naparis_save_writes_points_and_surfaces(window, scroll, tmp_path):
    window.load(scroll.inputs)
    viewer = window.viewer
    mark(window, (9, 2, 3), "a")
    own = viewer.add_points([(384, 38.4, 76.8)], name="mine", units="um")
    for layer, expected in (
        (viewer.layers["marks"], {"marks": [(12, 8, 36, None, "a")]}),
        (own, {"mine": [(8, 4, 40, None, None)]}),
    ):
        viewer.layers.selection.active = layer
        viewer.layers.save(str(path := tmp_path / f"{layer.name}.json"), selected=True)
        assert collections(path) == expected

    sheets, patch = open_dock(viewer, SHEETS), flat_patch((20, 4, 6), (0, 4, 0), (0, 0, 4), (3, 4))
    sheets.tabs.setCurrentWidget(sheets.surfaces)
    window.type(sheets.surfaces.source.path, str(write_tifxyz(tmp_path / "s", patch)))
    viewer.layers.selection.active = viewer.layers["surfaces"]
    viewer.layers.save(str(folder := tmp_path / "copy.tifxyz"), selected=True)
    assert_array_equal(np.stack([tifffile.imread(folder / f"{n}.tif") for n in "zyx"], -1), patch)
    assert json.loads((folder / "meta.json").read_text())["scale"] == [0.25, 0.25]


def test_the_usual_writers_stay_the_default():
    manager = PluginManager()
    for name in ("napari", "napari-svg", "napari-brickpool"):
        manager.register(PluginManifest.from_distribution(name))
    paths = [manager.get_writer("a", [kind])[1] for kind in ("points", "vectors")]
    assert paths == ["a.csv", "a.svg"]


THREE = FIT * np.array([(9.0, 1, 2), (12, 5, 6), (13, 7, 7)])


def test_a_point_whose_note_was_edited_follows_its_files_frame(user, marks, save, tmp_path):
    user.type(marks.openers["points"].path, str(path := write_points(tmp_path / "p.json", a=THREE)))
    edit_cell(user, marks, 1, 3, "b")
    edit_cell(user, marks, 1, 2, "4")
    user.pick(marks.file.frame, "base voxels")
    assert_allclose(user.dock.controllers.marker.tables["p"]["zyx"], THREE / 16)
    assert [p[:3] for p in collections(save(path))["a"]] == list(map(tuple, THREE[:, ::-1]))


def test_an_older_workspace_applies_no_edit_twice(user, marks, save, tmp_path):
    user.type(marks.openers["points"].path, str(path := write_points(tmp_path / "p.json", a=THREE)))
    mark(user, (20, 3, 3), "new")
    edit_cell(user, marks, 0, 0, "4.3, 4, 10")
    edit_cell(user, marks, 1, 3, "noted")
    user.viewer.layers["p"].remove([2])
    workspace = bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json")
    saved = collections(save(path))
    user.open(workspace)
    assert [(each.name, each.is_edited) for each in user.dock.workspace.marks] == [("p", False)]
    assert (collections(save(path)), len(points(user, "p"))) == (saved, 3)


def test_an_older_workspace_loses_no_later_deletion(user, marks, tmp_path):
    user.type(marks.openers["points"].path, str(write_points(tmp_path / "p.json", a=THREE)))
    workspace = bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json")
    user.viewer.layers["p"].remove([0, 2])
    user.open(workspace)
    assert (len(points(user, "p")), points(user, "p, kept")) == (3, [[12, 5, 6]])
    user.click(marks.undo_button)
    assert (points(user, "p"), "p, kept" in user.viewer.layers) == ([[12, 5, 6]], False)


def test_marks_replace_no_workspace_and_no_other_open_file(user, marks, save, tmp_path):
    mark(user, (9, 2, 3))
    workspace = bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json")
    user.type(marks.openers["points"].path, str(path := write_points(tmp_path / "p.json", a=THREE)))
    user.pick(marks.layer, "marks")
    for file, message in ((workspace, "holds no points"), (path, "is open as the layer p")):
        before = file.read_bytes()
        assert (save(file).read_bytes(), message in marks.problems.text) == (before, True)


def test_a_missing_file_takes_neither_the_choice_nor_the_edits(user, marks, save, tmp_path):
    user.type(marks.openers["points"].path, str(path := write_points(tmp_path / "p.json", a=THREE)))
    user.type(marks.openers["points"].path, str(tmp_path / "nope.json"))
    mark(user, (20, 3, 3))
    assert [(each.name, len(each.marks)) for each in user.dock.workspace.marks] == [("p", 1)]
    path.unlink()
    user.type(marks.openers["points"].path, str(path))
    assert "does not exist" in marks.problems.text
    assert collections(save(tmp_path / "mine.json")) == {"marks": [(12, 12, 80, None, None)]}


def test_a_new_dock_shows_the_winding_and_the_name_in_force(user, marks):
    user.type(marks.winding, "7", enter=False)
    mark(user, (9, 2, 3))
    user.viewer.layers["marks"].name = "tears"
    again = user.add_dock(MarksDock)
    assert (again.winding.text(), again.layer.currentText()) == ("7", "tears")
    assert points(user, "tears") == [[9, 2, 3]]


def test_the_note_box_closes_at_escape_and_at_a_click(user, marks):
    navigator = user.dock.controllers.navigator
    for close in (
        lambda: user.qtbot.keyClick(user.bar.note, Qt.Key.Key_Escape),
        lambda: navigator.place((9, 1, 1)),
    ):
        user.click(user.bar.mark_button)
        close()
        assert (user.bar.note.isVisible(), user.bar.box.isVisible()) == (False, True)


def test_the_marks_of_an_array_go_with_its_values(user):
    first, second = np.random.default_rng(0).integers(0, 999, (2, 9, 20, 20), np.uint16)
    for values, name, count in ((first, "a", 0), (second, "a", 0), (first.copy(), "b", 1)):
        user.viewer.layers.clear()
        user.settle()
        user.dock.open(user.viewer.add_image(values, name=name))
        user.settle()
        assert sum(len(each.marks) for each in user.dock.workspace.marks) == count
        mark(user, (1, 2, 3))


@pytest.mark.parametrize("count", [0, 500])
def test_only_the_edits_that_a_file_has_are_dropped(count):
    zyx = np.random.default_rng(0).random((count, 3)) * 999
    keys, texts = np.arange(count).astype(str).astype(object), np.full(count, "", object)
    table = {"zyx": zyx, "key": keys, "collection": texts, "note": texts}
    table["winding"] = np.full(count, np.nan)
    shifts = np.resize([(0.009, -0.009, 0.009), (0, 0.011, 0)], (count, 3))
    marks = tuple(Mark(tuple(at), "", key=key) for at, key in zip(zyx + shifts, keys, strict=True))
    for own in (marks, ()):
        left = MarkSet("p", marks=own, removed=("gone",)).without_saved(table)
        assert (left.marks, left.removed) == (own[1::2], ())

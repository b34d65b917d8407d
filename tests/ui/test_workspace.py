"""Saving a workspace, and opening it again."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from napari.layers._layer_actions import _split_rgb
from napari.utils.colormaps import Colormap
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from qtpy.QtWidgets import QAbstractButton, QComboBox, QFileDialog, QInputDialog

import napari_brickpool as bp
from napari_brickpool.engine.user_files.workspace import RECENT_COUNT, recent_workspaces
from napari_brickpool.model.marks import Import
from napari_brickpool.model.units import Name
from napari_brickpool.ui.docks.sheets.dock import SheetsDock

import reference
import stores
from driving import as_values, drop, write_dataset
from traces import flat_patch, write_points, write_tifxyz, write_umbilicus

NAME = "a.brickpool.json"


def recent_text(user, part="data"):
    """Waits until the newest of the workspaces that are saved by themselves has that text."""
    user.qtbot.waitUntil(lambda: any(part in each.read_text() for each in recent_workspaces()[:1]))
    return recent_workspaces()[0].read_text()


def looks(user):
    """All that decides the picture, read from napari itself."""
    dims, camera = user.viewer.dims, user.viewer.scene.camera
    names = "name", "visible", "opacity", "gamma", "contrast_limits", "scale", "translate"
    names += "interpolation2d", "rendering"
    layers = [
        {name: np.asarray(getattr(layer, name, 0)).tolist() for name in names}
        | {"colours": hasattr(layer, "gamma") and layer.colormap.map([0, 0.3, 0.8]).tolist()}
        for layer in user.viewer.layers
    ]
    view = np.round(
        [*dims.point, *dims.thickness, *camera.center[-dims.ndisplay :], camera.zoom], 3
    )
    turned = dims.order, dims.ndisplay, camera.orientation
    return layers, *turned, view.tolist(), user.viewer.canvas.grid.enabled


def check_same(first, second):
    assert not second.problem
    assert looks(second) == looks(first)
    for one, other in zip(first.viewer.layers, second.viewer.layers, strict=True):
        data = (
            np.asarray(each.data[0] if getattr(each, "multiscale", 0) else each.data)
            for each in (one, other)
        )
        assert_allclose(*data, atol=1e-5)


def test_all_that_was_chosen_comes_back(inspector, dataset, restarted, tmp_path):
    user = inspector(dataset.root, (9, 39), (5, 48))
    user.loading.fields.ticks[2].click()
    user.loading.fields.kinds[2].setCurrentText("scalar")
    user.click(user.loading.load_button)
    for name, text in ((Name.VOXEL, "7 5 5"), (Name.FACTOR, "3"), (Name.ENCODE_SCALE, "2")):
        user.type_constant(name, text)
    user.click(user.inspect.layers.mask_switch)
    user.dock.legend.colouring.setCurrentIndex(1)
    user.previewing.axis.value = 2
    for name in ("max", "stdev"):
        user.click(user.dock.options.ticks[name])
    user.type_range(user.range, 10, 40)
    user.type(user.dock.options.slices, "::3")
    user.type_range(user.loading.region.ranges[1], 7, 9)
    user.pick(user.inspect.field, "normals (s)")
    layers = user.viewer.layers
    layers[1].colormap, layers[1].contrast_limits, layers[1].gamma = "magma", (40, 90), 0.5
    layers[-1].contrast_limits, layers[-2].visible, layers[0].opacity = (1, 2), False, 0.8
    layers.move(1, 0)
    user.dock.scene.viewport.go_to((20, 11, 33))
    user.viewer.scene.camera.zoom = 3
    user.type_range(user.loading.region.ranges[0], 2, 39)  # typed, but never loaded
    user.settle()

    again = restarted(bp.save_workspace(user.viewer, tmp_path / NAME))
    check_same(user, again)
    assert again.pools[0].roi == np.s_[9:39, 5:48, 0:56]
    assert again.ranges == [(2, 39), (7, 9), (10, 40)]
    assert again.loading.units.boxes[Name.VOXEL].text() == "7 x 5 x 5"
    assert again.dock.workspace.inspecting == user.dock.workspace.inspecting
    expected = reference.of_values(
        "max", 1.5 * as_values(dataset.gradient[:, 9:39, 7:9, 12:40:3]), 2
    )
    assert_allclose(
        again.viewer.layers["max, 10 slices of x 10:40 | gradient magnitude (s)"].data, expected[0]
    )
    saved_again = bp.save_workspace(again.viewer, tmp_path / f"again{NAME}")
    assert json.loads(saved_again.read_text()) == json.loads((tmp_path / NAME).read_text())


@pytest.mark.parametrize(
    "state",
    [
        "live",
        "3-D",
        "flipped and smooth",
        "own colours",
        "extras",
        "removed",
        "mask only",
        "ct",
        "ct alone",
        "a preview removed",
        "previews alone",
    ],
)
def test_other_states_come_back(inspector, scroll, restarted, tmp_path, state):
    user = inspector(scroll.root)
    viewer, switches = user.viewer, user.inspect.layers
    if state == "live":
        user.preview("mean")
        viewer.dims.thickness = (5 * 38.4, 0, 0)
        viewer.dims.set_current_step(0, 17)
    elif state == "3-D":
        viewer.dims.ndisplay, viewer.scene.camera.angles = 3, (10, 20, 30)
        viewer.layers[1].rendering = "average"
    elif state == "flipped and smooth":
        viewer.scene.camera.orientation2d = "up", "left"
        viewer.layers[1].interpolation2d = "cubic"
    elif state == "own colours":
        user.preview("max")
        viewer.layers[1].colormap = Colormap(["red", "teal", "blue"], controls=[0, 0.2, 1])
        viewer.layers[-1].colormap = Colormap(["red", "lime"], interpolation="zero", name="two")
    elif state == "extras":
        for switch in switches.switches.values():
            user.click(switch)
    elif state in ("a preview removed", "previews alone"):
        user.preview("max")
        if state == "previews alone":
            del viewer.layers[:2]
            user.settle()
            viewer.layers[-1].colormap, viewer.scene.camera.center = "magma", (300, 500)
            viewer.scene.camera.zoom *= 3
        else:
            del viewer.layers[2]
    elif state in ("removed", "mask only"):
        if state == "mask only":
            user.click(switches.mask_switch)
        del viewer.layers[1]
    else:
        scan = np.ones(np.multiply(scroll.pairs.shape[1:], 2), "u1")
        user.dock.controllers.loader.add_ct(
            str(stores.write_ome(tmp_path / "ct.zarr", {"0": scan}))
        )
        user.settle()
        if state == "ct alone":
            del viewer.layers[1:]
    user.settle()
    path = bp.save_workspace(viewer, tmp_path / NAME)
    text = path.read_text().replace('"two"', '"unknown"')  # as it is to another process
    path.write_text(json.dumps(json.loads(text), sort_keys=True))  # as some formatters do
    again = restarted(path)
    check_same(user, again)
    assert_allclose(again.viewer.scene.camera.angles, viewer.scene.camera.angles)


def test_split_normals_come_back_as_one_layer(user, dataset, restarted, tmp_path):
    user.load(dataset.root)
    names = [layer.name for layer in user.viewer.layers]
    user.viewer.layers.selection = {user.viewer.layers[0]}
    _split_rgb(user.viewer.layers)
    user.settle()
    assert not any(layer.rgb for layer in user.viewer.layers)
    again = restarted(bp.save_workspace(user.viewer, tmp_path / NAME))
    assert [layer.name for layer in again.viewer.layers] == names


def test_a_reopened_live_slab_takes_its_thickness_with_it(user, dataset, restarted, tmp_path):
    user.load(dataset.root)
    user.dock.workspace.edit("preview", statistics=("mean",), is_live=True)
    user.settle()
    again = restarted(bp.save_workspace(user.viewer, tmp_path / NAME))
    assert again.viewer.dims.thickness[0] == 31
    again.dock.workspace.edit("preview", is_live=False)
    assert again.viewer.dims.thickness[0] == 0


def test_renamed_data_keeps_its_looks(inspector, dataset, restarted, tmp_path, monkeypatch):
    user = inspector(old := dataset.paths[1])
    user.preview("mean")
    (menu := user.dock.options.offset.menu()).aboutToShow.emit()
    menu.actions()[-1].trigger()
    user.settle()
    user.viewer.layers[0].colormap, user.viewer.layers[-1].gamma = "magma", 2
    path = bp.save_workspace(user.viewer, tmp_path / NAME)
    new = shutil.move(old, old.with_name(old.name.replace("s_", "other_", 1)))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(new))
    again = restarted(path)
    assert not again.dock.keeping.skip_button.isEnabled()
    again.click(again.dock.keeping.locate_button)
    assert all("(other)" in layer.name for layer in again.viewer.layers)
    for ours, theirs in zip(user.viewer.layers, again.viewer.layers, strict=True):
        theirs.name = ours.name
    check_same(user, again)
    assert again.dock.workspace.preview.offset.field == "gradient magnitude (other)"


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_missing_ct_does_not_keep_the_fields_closed(
    user, scroll, restarted, tmp_path, is_removed
):
    user.load(scroll.root)
    scan = np.ones(np.multiply(scroll.pairs.shape[1:], 2), "u1")
    user.dock.controllers.loader.add_ct(
        str(ct := stores.write_ome(tmp_path / "ct.zarr", {"0": scan}))
    )
    user.settle()
    if is_removed:
        del user.viewer.layers[0]
        user.settle()
    path = bp.save_workspace(user.viewer, tmp_path / NAME)
    shutil.rmtree(ct)
    again = restarted(path)
    if not is_removed:
        assert "ct.zarr" in again.problem
        again.click(again.dock.keeping.skip_button)
    assert (again.problem, [each.visible for each in again.viewer.layers]) == ("", [True, True])


def test_an_offset_from_a_layer_is_kept_beside_the_workspace(
    inspector, dataset, restarted, tmp_path
):
    user = inspector(dataset.paths[1])
    user.preview("mean")
    user.type_range(user.range, 8, 20)
    user.settle()
    (menu := user.dock.options.offset.menu()).aboutToShow.emit()
    menu.actions()[-1].trigger()
    user.type_range(user.range, 20, 32)
    user.settle()
    again = restarted(bp.save_workspace(user.viewer, tmp_path / "out" / NAME))
    check_same(user, again)
    bp.save_workspace(user.viewer, tmp_path / "out" / NAME)
    assert len(list((tmp_path / "out").iterdir())) == 2
    (kept,) = (tmp_path / "out").glob("*.tif")
    with pytest.raises(bp.BrickpoolError, match="shows y 0:48"):
        bp.load(dataset.paths[1], roi="y 0:24").preview("mean", offset=kept)
    elsewhere = bp.save_workspace(again.viewer, tmp_path / "elsewhere" / NAME)
    shutil.rmtree(tmp_path / "out")
    check_same(user, restarted(elsewhere))


@pytest.fixture
def project(user, tmp_path):
    """A folder with data, traces and a workspace that uses each tool of the Sheets dock."""
    folder, workspace = tmp_path / "project", user.dock.workspace
    user.load(write_dataset(folder / "scroll").root)
    sheets, zyx = user.add_dock(SheetsDock), np.array([(20.0, 11, 12), (30, 30, 30)])
    patch = flat_patch((10, 21, 6), (4, 0, 0), (0, 0, 4), (7, 11))
    for name in ("a", "b"):
        write_tifxyz(folder / "patches" / name, 2 * patch + (name == "b"))
    workspace.edit("surfaces", file=Import(str(folder / "patches"), "2"), chosen="b", offset=2)
    user.type(sheets.unroll.source.path, str(write_umbilicus(folder / "u.json", zyx)))
    workspace.edit("unroll", rows="z")
    user.dock.controllers.marker.start("points", str(write_points(folder / "p.json", a=zyx)))
    user.click(sheets.line.draw_button)
    user.viewer.layers["lines"].add_lines([zyx])
    user.type(user.bar.box, "30, 24, 20")
    sheets.plane.tilt.slider.setValue(40)
    workspace.edit("plane", thickness=3, statistic="max")
    user.settle()
    bp.save_workspace(user.viewer, folder / NAME)
    return folder, sheets


def test_a_moved_folder_opens_with_its_sections_and_imports(user, project, restarted, tmp_path):
    folder, sheets = project
    assert str(tmp_path) not in (folder / NAME).read_text()
    theirs = (again := restarted()).add_dock(SheetsDock)
    again.open(shutil.copytree(folder, tmp_path / "sent" / "über 巻物") / NAME)
    check_same(user, again)
    assert "über 巻物" in theirs.surfaces.source.path.text()
    for index, name in enumerate(("plane", "unroll", "surfaces")):
        for dock, driver in ((sheets, user), (theirs, again)):
            dock.tabs.setCurrentIndex(index)
            driver.settle()
        ours, other = (getattr(dock, name).panel.view.image.image for dock in (sheets, theirs))
        assert np.isfinite(ours).any()
        assert_array_equal(ours, other)
    theirs.tabs.setCurrentIndex(3)
    again.settle()
    assert (theirs.line.result.text(), theirs.problems.text) == (sheets.line.result.text(), "")


def test_missing_data_is_named_and_can_be_located(user, project, restarted, tmp_path, monkeypatch):
    (folder, _), before = project, looks(user)
    (folder / NAME).rename(tmp_path / NAME)
    (folder / "u.json").unlink()
    moved = folder.rename(tmp_path / "moved")
    user.open(tmp_path / NAME)
    panel = user.dock.keeping
    assert f"needs {tmp_path / 'scroll'}, which is missing" in user.problem
    user.click(panel.cancel_button)
    assert (user.problem, looks(user)) == ("", before)

    sheets = (again := restarted()).add_dock(SheetsDock)
    again.open(tmp_path / NAME)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(moved / "patches"))
    again.click(again.dock.keeping.locate_button)
    while again.dock.keeping.skip_button.isEnabled():
        again.click(again.dock.keeping.skip_button)
    assert str(moved / "patches") in again.problem  # the wrong folder, so it asks again
    assert f"needs {tmp_path / 'scroll'}, which is missing" in again.problem
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(moved / "scroll"))
    again.click(again.dock.keeping.locate_button)
    assert f"needs {tmp_path / 'u.json'}, which" in again.problem
    again.click(again.dock.keeping.skip_button)
    assert again.problem == sheets.problems.text
    assert re.fullmatch(r".*u\.json does not exist.*", again.problem)
    assert looks(again) == ([each for each in before[0] if each["name"] != "u"], *before[1:])


def test_a_layer_that_never_comes_leaves_the_view_to_the_user(project, restarted):
    (project[0] / "p.json").unlink()
    (again := restarted()).add_dock(SheetsDock)
    again.open(project[0] / NAME)
    again.click(again.dock.keeping.skip_button)
    layers, camera = again.viewer.layers, again.viewer.scene.camera
    layers.move(1, 0)
    camera.zoom, order = 24, list(layers)
    again.viewer.add_points(ndim=3)
    again.settle()
    assert (camera.zoom, [each for each in layers if each in order]) == (24, order)


def test_one_workspace_opens_over_another_and_unsaved_lines_stay_recent(window, dataset, tmp_path):
    window.load(dataset.root)
    before, plain = looks(window), bp.save_workspace(window.viewer, tmp_path / NAME)
    window.dock.controllers.overlays.draw_lines().add_lines([[(9, 1, 2), (9, 30, 30)]])
    window.open(plain)
    assert looks(window) == before
    window.qtbot.waitUntil(lambda: len(recent_workspaces()) == 2)
    (menu := window.dock.keeping.recent).aboutToShow.emit()
    menu.actions()[1].trigger()
    window.settle()
    assert_array_equal(window.viewer.layers["lines"].data, [[(9, 1, 2), (9, 30, 30)]])


def test_files_of_a_closed_sheets_dock_do_not_follow_to_other_data(window, dataset, tmp_path):
    window.load(dataset.paths[0])
    window.dock.workspace.edit("surfaces", file=Import(str(tmp_path / "private")))
    points = write_points(tmp_path / "private.json", a=np.array([(20.0, 11, 12)]))
    window.dock.controllers.marker.start("points", str(points))
    window.settle()
    window.load(write_dataset(tmp_path / "other").paths[1])
    assert "private" not in bp.save_workspace(window.viewer, tmp_path / NAME).read_text()


STUB = {"kind": "line", "points": [[1, 2, 3]]}


def edited(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is not valid JSON"),
        (lambda text: "", "is empty"),
        (lambda text: "[]", "does not hold a JSON object"),
        (edited(version=99, later=[]), "version 99.*Upgrade"),
        (edited(version=None), "is no workspace"),
        (edited(data={}), "has no loaded field"),
        (edited(veiw=None), "veiw"),
        (edited(preview={"statistics": ["mode"]}), "preview.statistics"),
        (edited(plane={"tilt": 1e9}), "plane.tilt"),
        (edited(plane={"tlit": 3}), "plane.tlit"),
        (
            edited(drawings=[{"shape": [40, 48, 56], "strokes": [STUB]}]),
            "drawings",
        ),
        (lambda text: text.replace('"positions_in": null', '"positions_in": "ell"'), "positions"),
        (lambda text: re.sub(r'"shape": \[[^]]*]', '"shape": null', text), "data.shape"),
        (edited(view={"position": [1, 2, float("nan")]}), "view.position"),
        (lambda text: text.replace('"typed": {}', '"typed": {"pool_voxel_um": [0]}'), "typed"),
        (lambda text: text.replace("s_grad_mag", "gone"), "no longer holds .*gone"),
        (lambda text: text.replace('"gradient_magnitude"', '"normals"'), "1 channel"),
        (lambda text: text.replace("   48,", "   96,", 1), "saved on data of 40 x 96 x 56"),
    ],
)
def test_a_bad_file_is_explained_and_changes_nothing(user, dataset, tmp_path, damage, message):
    user.load(dataset.root, (1, 39))
    path = bp.save_workspace(user.viewer, tmp_path / NAME)
    user.load(dataset.paths[1], (9, 30))
    user.preview("max")
    before, pools = (looks(user), user.ranges), user.pools
    path.write_text(damage(path.read_text()))
    user.open(path)
    assert re.search(message, user.problem), user.problem
    assert ((looks(user), user.ranges), user.pools, pools[0].closed) == (before, pools, False)


def test_a_workspace_holds_no_login(user, dataset, server, restarted, tmp_path):
    user.load(f"{server.url}/scroll?signature=hush".replace("//", "//me:hush@"))
    text = bp.save_workspace(user.viewer, tmp_path / NAME).read_text()
    assert "hush" not in text + recent_text(user)
    check_same(user, restarted(tmp_path / NAME))


def test_a_login_can_be_given_again(user, dataset, server, restarted, tmp_path, monkeypatch):
    server.login, address = "me:hush", f"{server.url}/scroll".replace("//", "//me:hush@")
    user.load(address)
    again = restarted(bp.save_workspace(user.viewer, tmp_path / NAME))
    assert "401" in again.problem
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, text: (address, True))
    again.click(again.dock.keeping.locate_button)
    check_same(user, again)
    assert "hush" not in bp.save_workspace(again.viewer, tmp_path / NAME).read_text()


def test_stores_that_were_packed_since_still_open(user, restarted, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    user.load(data.root)
    bp.save_workspace(user.viewer, tmp_path / NAME)
    bp.pack(data.root, brick=8)
    check_same(user, restarted(tmp_path / NAME))


def test_saving_refuses_what_it_must(user, dataset, tmp_path, monkeypatch):
    with pytest.raises(bp.BrickpoolError, match="no loaded field"):
        bp.save_workspace(user.viewer, tmp_path / NAME)
    user.dock.open(dataset.root)  # saving waits for it
    for path, message in (
        (dataset.paths[0] / NAME, "never written to"),
        (dataset.paths[0] / "meta.json", "ends in .brickpool.json"),
    ):
        with pytest.raises(bp.BrickpoolError, match=message):
            bp.save_workspace(user.viewer, path)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "a.json"), ""))
    user.click(user.dock.keeping.save_button)
    assert (user.dock.keeping.said.text(), (tmp_path / NAME).exists()) == (f"Saved {NAME}", True)


def test_the_last_workspace_is_offered_after_a_crash_and_after_closing(user, dataset, restarted):
    assert not user.dock.keeping.recent_buttons[0].isVisible()
    user.load(dataset.root, (9, 30))
    user.preview("stdev")
    recent_text(user, "stdev")
    again = restarted()  # the first viewer has had no chance to tidy up
    again.click(again.dock.keeping.recent_buttons[0])
    check_same(user, again)
    assert not again.dock.keeping.recent_buttons[0].isVisible()

    again.viewer.dims.set_point(0, 11)
    before = looks(again)
    again.viewer.layers.clear()  # as a window does when it closes
    again.settle()
    again.click(again.dock.keeping.recent_buttons[0])
    assert looks(again) == before


@pytest.mark.parametrize("is_saved_by_then", [False, True])
def test_later_loads_leave_a_recent_workspace_as_it_was(inspector, dataset, is_saved_by_then):
    user = inspector(dataset.root)
    user.preview("mean")
    user.click(user.inspect.layers.switches["glyphs"])
    user.previews[-1].colormap = "turbo"
    user.viewer.scene.camera.zoom *= 3
    before = looks(user)
    if is_saved_by_then:
        recent_text(user, "turbo")
    user.click(user.loading.unload_button)
    (kept,) = recent_workspaces()
    user.load(dataset.root)
    user.qtbot.waitUntil(lambda: len(recent_workspaces()) == 2)
    user.open(kept)
    assert looks(user) == before


def test_a_closed_window_frees_its_fields_without_touching_its_canvas(window, scroll):
    """Qt may have deleted the canvas by then, and napari's overlays raise if it has."""
    window.load(scroll.root)
    pools, scale_bar = window.pools, window.viewer.canvas.overlays.scale_bar
    window.dock.scene._tidying._timer.setInterval(500)
    window.viewer.close()
    window.qtbot.waitUntil(lambda: all(pool.closed for pool in pools))
    assert scale_bar.visible


def test_a_new_start_keeps_what_a_crashed_viewer_had(user, dataset, restarted):
    user.load(dataset.root)
    user.preview("stdev")
    text, (crashed,) = recent_text(user, "stdev"), recent_workspaces()
    older = [crashed.with_name(f"s.{n:08}.brickpool.json") for n in range(RECENT_COUNT)]
    own, maps = crashed.with_name(NAME), crashed.with_name("s.00000000.offset-1.tif")
    for age, path in enumerate((own, maps, *older)):
        path.write_text(text)
        os.utime(path, (age, age))
    (again := restarted()).load(dataset.root)
    again.qtbot.waitUntil(lambda: recent_workspaces()[0] != crashed)
    assert (recent_workspaces()[1:], crashed.read_text()) == ([crashed, *older[:1:-1]], text)
    assert (own.exists(), maps.exists()) == (True, False)


@pytest.mark.parametrize("width", [360, 500])
def test_every_control_lies_within_the_dock(user, dataset, width):
    user.load(dataset.root)
    user.dock.resize(width, 900)
    user.settle()
    controls = [c for c in user.dock.findChildren((QAbstractButton, QComboBox)) if c.isVisible()]
    assert {*user.loading.fields.kinds} < {*controls}
    assert [c for c in controls if c.mapTo(user.dock, c.rect().topRight()).x() > width] == []
    for box in (user.previewing.axis, *user.loading.fields.kinds):
        assert box.width() >= box.sizeHint().width()


def test_the_commands_say_what_a_workspace_is_for(user, dataset, tmp_path, brickpool):
    user.load(dataset.root)
    path = bp.save_workspace(user.viewer, tmp_path / NAME)
    assert "has its own region" in brickpool("view", path, "--roi", "z 0:8")[0]
    assert "is a workspace" in brickpool("info", path)[0]


def test_widgets_and_layers_follow_the_workspace(user, dataset):
    user.load(dataset.root)
    workspace = user.dock.workspace
    workspace.edit("preview", statistics=("max",))
    workspace.edit("draft", ranges=((10, 20), (0, 45), (0, 36)))
    user.settle()
    assert (user.previewing.statistic.value, user.ranges[2]) == ("max", (0, 36))
    assert_array_equal(
        user.previews[-1].data, as_values(dataset.gradient[0, 10:20, :45, :36].max(0))
    )
    user.qtbot.waitUntil(lambda: workspace.view is not None)
    workspace.view = replace(workspace.view, position=(33, 1, 1))
    assert user.viewer.dims.point[0] == 33


def test_a_file_of_the_first_version_opens_whole(project, restarted):
    """Never change that file: it stands for the workspaces that users have saved."""
    stored = Path(__file__).with_name("version-1.brickpool.json")
    again = restarted(shutil.copy(stored, path := project[0] / NAME))
    sheets = again.add_dock(SheetsDock)
    assert (again.problem, sheets.problems.text, len(again.previews)) == ("", "", 3)
    assert again.viewer.layers["gradient magnitude (s)"].contrast_limits == [20, 90]
    old, new = (
        json.loads(each.read_text()) for each in (stored, bp.save_workspace(again.viewer, path))
    )
    assert old.pop("view")["position"] == new.pop("view")["position"]
    old["data"] |= {"no_data": "auto", "t": None, "rounds": False}
    for field in old["data"]["fields"]:
        field["run"] = 0
    old["display"] |= {"frame": "pool voxels", "has_three_planes": False}
    assert (old["inspecting"].pop("ranges"), old["drawings"][0].pop("name")) == (None, "lines")
    region = [old["preview"].pop("span"), [0, 48], [0, 56]]
    files = ("p", "points", *old["points"].pop("files"))
    axis = "umbilicus", "umbilicus", old["unroll"].pop("file")
    marks = [
        {"name": name, "kind": kind, "file": file, "marks": [], "removed": []}
        for name, kind, file in (files, axis)
    ]
    old["unroll"]["is_rounded"] = False
    assert (new.pop("estimate"), new.pop("patch")["clicks"]) == (None, [])
    assert not new.pop("tracing")["is_live"]
    assert new.pop("cutting")["normal"] is None
    assert old | {"version": 4, "region": region, "comparison": None, "marks": marks} == new


def test_a_file_of_the_second_version_opens_whole(project, restarted):
    first = shutil.copy(Path(__file__).with_name("version-1.brickpool.json"), project[0] / NAME)
    path = bp.save_workspace(restarted(first).viewer, first)
    newest, second = (json.loads(path.read_text()) for _ in range(2))
    del second["tracing"], second["estimate"], second["patch"], second["unroll"]["is_rounded"]
    path.write_text(json.dumps(second | {"version": 2}))
    again = json.loads(bp.save_workspace(restarted(path).viewer, path).read_text())
    assert again.pop("view")["position"] == newest.pop("view")["position"]
    assert again == newest


def test_point_files_of_one_name_all_outlive_the_first_version(project, restarted):
    old = json.loads(Path(__file__).with_name("version-1.brickpool.json").read_text())
    (project[0] / "more").mkdir()
    shutil.copy(project[0] / "p.json", project[0] / "more")
    old["points"]["files"].append({"path": "more/p.json", "frame": ""})
    (path := project[0] / NAME).write_text(json.dumps(old))
    assert [each.name for each in restarted(path).dock.workspace.marks] == ["p", "p 2", "umbilicus"]


def test_drawings_outlast_the_removal_of_all_layers_but_not_their_own(user, project):
    layers, workspace = user.viewer.layers, user.dock.workspace
    user.click(project[1].unroll.place_button)
    layers["u"].add([(25, 3, 4)])
    layers.clear()
    user.settle()
    assert not layers
    user.click(user.loading.load_button)
    assert_array_equal(layers["u"].data, [(20, 11, 12), (30, 30, 30), (25, 3, 4)])
    assert_array_equal(layers["lines"].data, [[(20, 11, 12), (30, 30, 30)]])
    marks = workspace.marks
    for name in ("lines", "u"):
        layers.remove(name)
    user.settle()
    assert (workspace.drawings, "u" in layers) == ((), False)
    assert workspace.marks == marks  # only Remove in the Marks dock takes them away


def test_a_drop_opens_it(window, dataset, tmp_path):
    window.load(dataset.root, (9, 30))
    before, path = looks(window), bp.save_workspace(window.viewer, tmp_path / NAME)
    window.click(window.loading.unload_button)
    drop(window, path, window.viewer.window._qt_viewer)
    assert looks(window) == before


_STAGE = """
import sys, napari, napari_brickpool as bp
from PIL import Image
from qtpy.QtTest import QTest

def settle():
    for _ in range(3):
        QTest.qWait(200)
        while dock.busy:
            QTest.qWait(20)
    assert not dock.problems.text, dock.problems.text

source, picture, *saved = sys.argv[1:]
viewer = napari.Viewer()
viewer.window.resize(1280, 800)
viewer.open(source, plugin="napari-brickpool")
dock = next(iter(viewer.window.dock_widgets.values()))
settle()
if saved:
    dock.previewing.axis.value = 1
    dock.workspace.edit("display", masks_normals=True)
    dock.workspace.edit("preview", statistics=("stdev",))
    dock.workspace.edit("draft", ranges=((0, 40), (10, 30), (0, 56)))
    settle()
    viewer.layers[1].colormap, viewer.layers[-1].contrast_limits = "turbo", (5, 30)
    dock.scene.viewport.go_to((25, 13, 20))
    viewer.scene.camera.zoom *= 1.7
    settle()
    bp.save_workspace(viewer, *saved)
Image.fromarray(viewer.screenshot(flash=False)).save(picture)
viewer.close()
"""


def test_another_process_draws_the_same_picture(window, dataset, tmp_path):
    first, second, path = tmp_path / "1.png", tmp_path / "2.png", tmp_path / NAME
    for arguments in ((dataset.root, first, path), (path, second)):
        subprocess.run([sys.executable, "-c", _STAGE, *arguments], check=True, timeout=600)
    pixels = np.asarray(Image.open(first))
    assert len(np.unique(pixels.reshape(-1, 4), axis=0)) > 500
    assert_array_equal(np.asarray(Image.open(second)), pixels)

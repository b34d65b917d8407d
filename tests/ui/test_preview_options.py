"""Live slabs, the further statistics, offsets, exports and settings, through their controls."""

import json
import shlex

import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from napari.layers._layer_actions import _project
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox

import napari_brickpool as bp
from napari_brickpool.model.units import Name
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

import reference
import stores
from driving import as_values
from reference import of_values

pytestmark = pytest.mark.filterwarnings("ignore:.*(slice|freedom):RuntimeWarning")


@pytest.fixture
def values(dataset):
    return as_values(dataset.gradient)


def choose_offset(user, text):
    menu = user.dock.options.offset.menu()
    menu.aboutToShow.emit()
    next(action for action in menu.actions() if action.text().startswith(text)).trigger()
    user.settle()


@pytest.mark.parametrize("axis", range(3))
def test_a_live_slab_takes_the_planes_that_napari_would(user, scroll, axis):
    user.load(scroll.paths[1], (2, 24), (2, 20), (2, 28))
    user.previewing.axis.value = axis
    dims, loaded = user.viewer.dims, as_values(scroll.gradient[:, 2:, 2:, 2:]) / 4000
    own = ViewerModel().add_image(
        np.arange(2.0, 2 + loaded.shape[axis + 1])[:, None, None] * np.ones((2, 2))
    )
    for name, plane, thickness in (
        ("mean", 12, 5),
        ("max", 13, 6),
        ("sum", 3, 7),
        ("stdev", 19, 12),
    ):
        dims.thickness = np.eye(3)[axis] * thickness * dims.range[axis].step
        if name != "mean":
            user.preview(name)
        dims.set_current_step(axis, plane - 2)
        user.settle()
        ends = []
        for own.projection_mode in ("min", "max"):
            own._slice_dims(
                type(dims)(
                    ndim=3,
                    point=(plane - 2, 0, 0),
                    range=((0, 99, 1),) * 3,
                    margin_left=(thickness / 2, 0, 0),
                    margin_right=(thickness / 2, 0, 0),
                )
            )
            ends.append(int(own._slice.image.raw[0, 0]))
        (layer,), (low, last) = user.previews, ends
        assert layer.name.startswith(f"{name}, {'zyx'[axis]} {low}:{last + 1} ")
        slab = loaded.take(range(low - 2, last - 1), axis + 1)
        assert_allclose(layer.data, of_values(name, slab, axis)[0], rtol=1e-6, atol=1e-12)
    user.type_constant(Name.FIT_VOXEL, "5")
    assert (user.previewing.live.isChecked(), user.span) == (
        True,
        (low, last + 1),
    )
    user.range.slider.setValue((9, 15))
    dims.set_current_step(axis, 0)
    assert (user.previewing.live.isChecked(), user.span) == (False, (9, 15))


def test_the_live_switch_and_a_projection_mode(user, dataset, values):
    user.load(dataset.paths[1])
    user.viewer.dims.set_point(0, 20)
    user.preview("max")
    user.click(user.previewing.live)
    assert user.span == (4, 36)
    user.click(user.previewing.live)
    user.viewer.dims.set_point(0, 30)
    assert (user.span, user.viewer.dims.thickness) == ((0, 40), (0, 0, 0))
    user.viewer.layers[0].projection_mode = "min"
    user.settle()
    assert (user.viewer.layers[0].projection_mode, user.previewing.statistic.value) == (
        "none",
        "min",
    )
    assert_array_equal(user.previews[0].data, of_values("min", values[:, 14:], 0)[0])


@pytest.mark.parametrize("memory", ["", "120KiB"])
def test_the_context_menu_projects_on_the_device(inspector, dataset, values, monkeypatch, memory):
    monkeypatch.setattr("napari_brickpool.ui.scene.lazy_view._OVERVIEW_SHAPE", (16, 16, 16))
    user = inspector(dataset.root, (9, 39), (5, 48), memory=memory)
    layers = user.viewer.layers
    monkeypatch.setattr("napari_brickpool.ui.scene.lazy_view.MAX_READ_BYTES", 30_000)
    for mode in ("max", "min", "mean", "sum", "std", "median"):
        layers.selection.active = layers[1]
        _project(layers, mode=mode)
        overview = layers[-1].data[1]
        user.settle()
        expected = getattr(np.ma, mode)(np.ma.masked_invalid(values[0, 9:39, 5:]), axis=0).filled(
            np.nan
        )
        assert_allclose(layers[-1].data, expected, rtol=1e-6)
        assert layers[-1].name == f"{mode} projection | gradient magnitude (s)"
        assert_allclose(overview, expected[::2, ::3], rtol=1e-6)
    user.type_constant(Name.VOXEL, "2")
    user.type_constant(Name.ENCODE_SCALE, "1")
    user.type_constant(Name.FACTOR, "3")
    assert_allclose(layers[-1].data, 3 * expected)
    assert_array_equal(layers[-1].data_to_world((1, 1)), (12, 2))
    for axis in (1, 0):
        user.previewing.axis.value = axis
        assert [layer.visible for layer in layers] == [True] * 2 + [axis == 0] * 6
    layers.selection.active = layers[0]
    with pytest.raises(bp.BrickpoolError, match="have no max"):
        _project(layers, mode="max")
    _project(layers, mode="std")
    assert_allclose(
        layers[-1].data[0], reference.mean_axis(dataset.pairs[:, 9:39, 5:], 0)[1], atol=0.1
    )
    layers.selection.active = layers[0]
    _project(layers, mode="mean")
    user.settle()
    assert layers[-1].rgb
    if not memory:
        alpha = np.max(layers[0].data[0][:2, ..., 3], axis=0)
        assert_array_equal(alpha, 255 * dataset.pairs[:, 9:11, 5:].any((0, 1)))


def test_several_statistics_slices_and_mu(inspector, dataset, values):
    user = inspector(dataset.root)
    tab, picks = user.dock.options, [9, *range(12, 21), 30, 34, 38]
    for name in ("min", "brightest", "radiograph"):
        user.click(tab.ticks[name])
    user.type(tab.slices, "9, 12-20, 30::4")
    user.type(tab.mu, "2e-3")
    user.click(tab.halve)
    user.click(tab.halve)
    user.click(tab.double)
    assert (user.previewing.statistic.value, tab.mu.text()) == ("several", "0.001")
    assert len(user.previews) == 2 + 3
    for layer, name in zip(user.previews[2:], ("min", "brightest", "radiograph"), strict=True):
        assert_allclose(layer.data, of_values(name, values[:, picks], 0, 1e-3)[0], rtol=2e-6)
    best = picks[reference.brightest(values[:, picks], 0)]
    assert user.previews[3].name.startswith(f"brightest at z = {best}, 13 slices of z 0:40")
    user.viewer.dims.set_point(0, 0)
    user.click(user.previewing.brightest_button)
    assert user.viewer.dims.point[0] == best
    for box, text, message in ((tab.mu, "0,5", "'0,5' as mu"), (tab.slices, "40", "40 is outside")):
        user.type(box, text)
        assert message in user.problem


def test_an_earlier_mean_as_the_offset(inspector, dataset, values, brickpool, monkeypatch):
    user = inspector(dataset.root)
    user.viewer.canvas.grid.enabled = False
    user.type_constant(Name.FACTOR, "3")
    user.type_constant(Name.ENCODE_SCALE, "1")
    user.preview("mean")
    user.type_range(user.range, 8, 20)
    user.settle()
    choose_offset(user, "mean, z 8:20")
    user.type_range(user.range, 20, 32)
    raw, corrected = user.preview("brightest")
    shifted = 3 * (values[:, 20:32] - np.nanmean(values[:, 8:20], 1))
    best = reference.brightest(shifted, 0)
    assert best != reference.brightest(values[:, 20:32], 0)
    assert_array_equal(raw.data, 3 * values[0, 20 + best])
    assert_allclose(corrected.data, shifted[0, best], atol=1e-4)
    grid, layers = user.viewer.canvas.grid, user.viewer.layers
    (row, column), beside = (grid.position(layers.index(each), layers) for each in (raw, corrected))
    assert (grid.enabled, beside) == (True, (row, column + 1))

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: ("dock.tif", ""))
    user.pick(user.inspect.export.what, "The preview")
    user.click(user.inspect.export.exporter.button)
    with tifffile.TiffFile("dock.tif") as tiff:
        made_by = tiff.shaped_metadata[0]["brickpool"]["offset"]["made_by"]
    assert made_by["source"] == dataset.paths[1].name

    user.click(user.inspect.export.python_button)
    exec(QApplication.clipboard().text(), names := {})
    assert_array_equal(names["previews"][0]["brightest"].cpu(), corrected.data)
    user.click(user.inspect.export.command_button)
    for command in QApplication.clipboard().text().split("&&"):
        assert brickpool(*shlex.split(command)[1:])[0] == 0
    assert_array_equal(tifffile.imread("preview.tif"), corrected.data)
    user.previewing.axis.value = 1
    user.settle()
    assert ("was chosen along z" in user.problem, user.previews) == (True, [])
    user.previewing.axis.value = 0
    user.settle()
    assert len(user.previews) == 2
    user.type_constant(Name.FACTOR, "4")
    assert ("unit has changed" in user.problem, user.previews) == (True, [])
    choose_offset(user, "none")
    assert len(user.previews) == 1


def test_offsets_from_a_file_and_from_a_layer(inspector, dataset, values, tmp_path, monkeypatch):
    maps, cells = np.random.default_rng(0).normal(size=(2, 48, 56)).astype("f4"), np.arange(40) % 2
    np.save(path := tmp_path / "maps.npy", maps)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    user = inspector(dataset.root, (7, 40))
    choose_offset(user, "From a file")
    assert "Give cells too" in user.problem
    user.type(user.dock.options.cells, " ".join(map(str, cells[7:])))
    user.type_range(user.range, 12, 40)
    user.settle()
    values = values[:, 12:]
    expected = of_values("mean", values - maps[cells[12:]], 0)[0]
    assert_allclose(user.previews[1].data, expected, rtol=1e-6)
    user.viewer.add_image([maps[1], maps[1, ::2, ::2]], name="own 'map'")
    choose_offset(user, "own")
    assert_allclose(user.previews[1].data, of_values("mean", values - maps[1], 0)[0], rtol=1e-6)
    user.click(user.inspect.export.python_button)
    exec(QApplication.clipboard().text(), names := {"viewer": user.viewer})
    assert_array_equal(names["previews"][0]["mean"].cpu(), user.previews[1].data)
    user.click(user.inspect.export.command_button)
    assert "cannot reach the layer own 'map'" in user.inspect.problems.text


def test_copies_of_masked_previews_of_stores(inspector, tmp_path, brickpool):
    data = stores.fields()
    data.gradient[:, :, 5:9] = 0
    data = stores.write_dataset(tmp_path / "it's $(a) 巻物", data=data)
    user = inspector(data.root, (8, 22))
    user.click(user.inspect.layers.mask_switch)
    user.type(user.dock.options.slices, "::3")
    layers = user.preview("stdev")
    user.click(user.inspect.export.python_button)
    exec(QApplication.clipboard().text(), names := {})
    user.click(user.inspect.export.command_button)
    commands = QApplication.clipboard().text().split("&&")
    for index, (layer, command) in enumerate(zip(layers, commands, strict=True)):
        assert brickpool(*shlex.split(command)[1:])[0] == 0
        assert_array_equal(tifffile.imread(f"preview{index + 1}.tif"), layer.data)
        assert_array_equal(names["previews"][index]["stdev"].cpu(), layer.data)
    assert np.isnan(layers[0].data[5:9]).all()


def test_exports(inspector, dataset, values, tmp_path, monkeypatch):
    user, starts = inspector(dataset.root), []
    tab = user.inspect.export

    def export(what, name):
        def ask(parent, title, start, kinds, kind):
            starts.append(start)
            return str(tmp_path / name), kind

        monkeypatch.setattr(QFileDialog, "getSaveFileName", ask)
        user.pick(tab.what, what)
        user.click(tab.exporter.button)
        return tmp_path / name

    export("The preview", "a.npy")
    assert "There is no preview" in user.inspect.problems.text
    user.viewer.dims.set_point(0, 17)
    assert_array_equal(np.load(export("The slice on screen", "a.npy")), values[0, 17])
    layer = user.preview("max")[-1]
    layer.colormap, layer.contrast_limits = "gray", (0, 255)
    (picture,) = reference.png_panels(export("The preview", "a.png"), (48, 56))
    assert_array_equal(picture[..., 0], dataset.gradient[0].max(0))
    assert starts[-1] == str(tmp_path / "max.npy")
    export("The region's histogram", "table")
    counts = np.loadtxt(tmp_path / "table.csv", delimiter=",", skiprows=1, usecols=3)
    assert_array_equal(counts[1:], np.bincount(dataset.gradient.ravel(), minlength=256)[1:])
    assert (tab.exporter.bar.status.text(), user.inspect.problems.text) == ("Wrote table.csv", "")
    user.click(user.dock.options.ticks["min"])
    (tmp_path / "a_max.npy").write_text("mine")
    monkeypatch.setattr(QMessageBox, "exec", lambda box: QMessageBox.StandardButton.No)
    export("The preview", "a.npy")
    assert [path.read_text() for path in tmp_path.glob("a_m*")] == ["mine"]


def test_the_docks_ask_before_they_replace_another_file(inspector, tmp_path, monkeypatch):
    np.save(scan := tmp_path / "scan.npy", np.full((8, 8, 8), 3, np.uint8))
    user, questions = inspector(bp.pack(scan, tmp_path / "s")), []
    answers, mine = QMessageBox.StandardButton, tmp_path / "a.npy.json"

    def export(name, answer):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / name), ""))
        monkeypatch.setattr(QMessageBox, "exec", lambda box: questions.append(box.text()) or answer)
        user.click(user.inspect.export.exporter.button)

    export("scan.npy", answers.Yes)
    assert "never written to" in user.inspect.problems.text
    assert (questions, np.load(scan).ndim) == ([], 3)
    mine.write_text("mine")
    export("a.npy", answers.No)
    assert (mine.read_text(), (tmp_path / "a.npy").exists()) == ("mine", False)
    export("a.npy", answers.Yes)
    assert json.loads(mine.read_text())["source"] == "s"
    export("a.npy", answers.No)
    assert [text.splitlines()[0] for text in questions] == ["Replace a.npy.json?"] * 2


def test_an_offset_of_another_place_or_unit(inspector, dataset, tmp_path, monkeypatch):
    field = bp.Field(bp.load(dataset.paths[1]))
    (path,) = bp.export(field, tmp_path / "a.tif", "mean", roi=np.s_[:, :24])
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    user = inspector(dataset.paths[1], (0, 40), (24, 48))
    choose_offset(user, "From a file")
    assert ("a.tif shows y 0:24" in user.problem, user.previews) == (True, [])
    choose_offset(user, "none")
    user.preview("count")
    choose_offset(user, "count")
    assert 'is in "valid voxels"' in user.problem


def test_a_finer_signed_field(inspector, dataset):
    user = inspector(dataset.paths[2].parent)
    for tick in user.loading.fields.ticks[1:]:
        tick.click()
    user.click(user.loading.load_button)
    for name in ("brightest", "radiograph"):
        user.click(user.dock.options.ticks[name])
    user.type(user.dock.options.slices, "20-39")
    user.type(user.dock.options.mu, "0.5")
    best = 40 + reference.brightest(as_values(dataset.distance)[:, 40:] - 128, 0)
    assert user.previews[0].name.startswith(f"brightest at z = {best / 2:g}, 20 slices")
    assert np.isfinite(user.previews[1].contrast_limits_range).all()


def test_settings_are_remembered_without_a_login(inspector, dataset, server, settings_file, qtbot):
    settings_file.write_text('{"version": 1, "later": [1], "colouring": 5}')
    address = f"{server.url}/scroll"
    user = inspector(address.replace("//", "//me:secret@"), memory="1GiB")
    user.dock.legend.colouring.setCurrentIndex(2)
    user.loading.device.value = "cpu"
    user.settle()
    assert json.loads(settings_file.read_text())["later"] == [1]
    qtbot.addWidget(dock := BrickPoolDock(ViewerModel()))
    panel = dock.loading
    assert (panel.path.text(), panel.device.value, panel.memory.text()) == (address, "cpu", "1GiB")
    assert dock.workspace.display.colouring.value == "raw channels"
    settings_file.write_text("{half")
    user.open(dataset.root)
    assert "Settings are not remembered" in user.problem
    assert settings_file.read_text() == "{half"

"""Each tool of the Sheets dock, driven as a user does."""

import json
import threading

import numpy as np
import pytest
import tifffile
from napari.utils._proxies import PublicOnlyProxy
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QFileDialog, QLineEdit

import napari_brickpool as bp
from napari_brickpool.model.units import Name
from napari_brickpool.sheets import importing, ranking
from napari_brickpool.ui.docks.marks import MarksDock
from napari_brickpool.ui.docks.sheets.dock import SheetsDock

import reference
from reference import trilinear, with_gaps
from traces import flat_patch, rows_of, write_points, write_tifxyz, write_umbilicus

LEFT = Qt.MouseButton.LeftButton
LEVEL = flat_patch((20, 4, 6), (0, 4, 0), (0, 0, 4), (9, 11))
UPRIGHT = flat_patch((10, 21, 6), (4, 0, 0), (0, 0, 4), (7, 11))


@pytest.fixture
def sheets(user, qtbot):
    """Opens the dock on a tab, and loads a path."""

    def load(tab, path, *ranges, memory=""):
        user.inspect = dock = SheetsDock(PublicOnlyProxy(user.viewer))
        qtbot.addWidget(dock)
        dock.resize(480, 900)
        dock.show()
        user.type(user.loading.memory, memory)
        user.load(path, *ranges)
        turn_to(user, tab)
        return dock.tabs.currentWidget()

    return load


def turn_to(user, tab):
    tabs = user.inspect.tabs
    tabs.setCurrentIndex([tabs.tabText(n).lower() for n in range(tabs.count())].index(tab))
    user.settle()


def choose_field(user, start):
    box = user.inspect.field
    user.pick(box, box.itemText(box.findText(start, Qt.MatchFlag.MatchStartsWith)))


def set_number(user, box, value):
    user.type(box.findChild(QLineEdit), str(value))


def picture(tab):
    return tab.panel.view.image.image


def shown_ends(layer):
    """Of the vectors on screen."""
    return layer._view_data.cumsum(1).reshape(-1, 2)


def click_plot(user, plot, x, y):
    place = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(x, y)))
    user.qtbot.mouseClick(plot.viewport(), LEFT, pos=place)
    user.settle()


def export(user, monkeypatch, exporter, path):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: (str(path), given[-1]))
    user.click(exporter.button)
    return path


@pytest.mark.parametrize("memory", ["", "100KiB"])
def test_a_plane(user, sheets, dataset, memory):
    tab = sheets("plane", dataset.root, memory=memory)
    assert any(pool.resident for pool in user.pools) == (not memory)
    user.click(tab.along)
    for box, value in ((tab.side, 16), (tab.panel.step, 1)):
        set_number(user, box, value)
    user.type(user.bar.box, "30, 24, 20")
    gradient = with_gaps(dataset.gradient)
    assert_array_equal(picture(tab), gradient[0, 20, 16:33, 22:39])
    assert user.dock.scene.position[0] == 20

    tab.tilt.slider.setValue(90)
    user.settle()
    assert_array_equal(picture(tab), gradient[0, 12:29, 24, 22:39])
    assert_allclose(np.sort(shown_ends(user.viewer.layers["section"]), 0), [(24, 22), (24, 38)])
    set_number(user, tab.turn.box, 90)
    set_number(user, tab.panel.thickness, 3)
    for statistic in ("max", "sum", "stdev", "mean"):
        user.pick(tab.panel.statistic, statistic)
        answer = reference.of_values(statistic, gradient[:, 12:29, 16:33, 29:32], 2)[0]
        assert_allclose(picture(tab), answer, atol=1e-4)

    click_plot(user, tab.panel.view.widget, -3, 5)
    assert user.dock.scene.viewport.centre == user.dock.workspace.plane.point == (25, 21, 30)
    answer = reference.of_values("mean", gradient[:, 17:34, 13:30, 29:32], 2)[0]
    assert_allclose(picture(tab), answer, atol=1e-4)
    user.type(user.bar.box, "30, 24, 20")
    view = tab.panel.view.widget
    view.scene().sigMouseMoved.emit(view.getViewBox().mapViewToScene(QPointF(-3, 5)))
    user.settle()
    assert tab.panel.read_out.text().startswith("x, y, z = 30, 21, 25 pool voxels\n")

    choose_field(user, "normals")
    assert picture(tab).shape == (17, 17, 4)
    user.pick(tab.panel.statistic, "max")
    user.pick(tab.panel.channel, "max of stored ny")
    answer = reference.of_values("max", with_gaps(dataset.pairs)[:, 12:29, 16:33, 29:32], 2)
    assert_array_equal(picture(tab), answer[1])
    assert not user.inspect.problems.text


def test_a_dragged_plane_is_coarse_and_cannot_be_exported_until_it_rests(sheets, user, dataset):
    tab = sheets("plane", dataset.root)
    user.click(tab.along)
    user.type(user.bar.box, "30, 24, 20")
    exact, seen = picture(tab), {}
    for tilt in (10, 20, 0):
        tab.panel._pacer.pixels = 2000
        tab.tilt.slider.setValue(tilt)

    def note():
        seen[len(picture(tab))] = tab.panel.exporter.button.isEnabled()
        return not user.dock.busy

    user.qtbot.waitUntil(note, timeout=60_000)
    assert seen == {43: False, 257: True}
    assert_array_equal(picture(tab), exact)


def test_a_plane_along_the_sheet_and_its_exports(user, sheets, scroll, monkeypatch, tmp_path):
    tab = sheets("plane", scroll.inputs)
    user.type(user.bar.box, "2, 2, 12")
    around = scroll.pairs[:, 11:14, 1:4, 1:4].reshape(2, 27, 1, 1)
    normal = reference.mean_axis(around, 0)[0].ravel()
    field = bp.Field(user.pools[1])
    answer = bp.sample_plane(field, (12, 2, 2), normal, size=257, step=0.5).cpu()
    assert np.nanmedian(np.abs(picture(tab) - answer.numpy())) < 0.01 * np.nanmax(answer)
    assert np.cos(np.radians(tab.tilt.box.value())) ** 2 == pytest.approx(normal[0] ** 2, abs=0.002)

    with tifffile.TiffFile(
        export(user, monkeypatch, tab.panel.exporter, tmp_path / "a.tif")
    ) as tif:
        assert_array_equal(tif.asarray(), picture(tab))
        assert_allclose(tif.pages[0].resolution, 10_000 / 19.2, 1e-6)
        assert tif.shaped_metadata[0]["brickpool"]["section"].startswith(
            "plane at x, y, z = 2, 2, 12"
        )
    png = export(user, monkeypatch, tab.panel.exporter, tmp_path / "a.png")
    assert_array_equal(
        reference.png_panels(png, (257, 257))[0][..., 3] > 0, np.isfinite(picture(tab))
    )

    user.type(user.bar.box, "2, 2, 3")
    assert "There is no normal at x, y, z = 2, 2, 3" in user.inspect.problems.text
    tab.turn.slider.setValue(5)
    user.settle()
    assert (tab.along.isChecked(), user.inspect.problems.text) == (False, "")


def test_a_finer_field_lies_at_the_same_place(user, sheets, dataset):
    tab = sheets("plane", dataset.paths[0])
    user.dock.open(dataset.paths[0], dataset.paths[2])
    user.settle()
    choose_field(user, "signed")
    user.click(tab.along)
    set_number(user, tab.side, 8)
    user.type(user.bar.box, "30, 24, 20")
    assert_array_equal(picture(tab), with_gaps(dataset.distance)[0, 40, 40:57, 52:69] - 128)


def test_unrolling_around_a_file_and_around_placed_points(user, sheets, dataset, tmp_path):
    tab = sheets("unroll", dataset.root, (8, 38))
    set_number(user, tab.panel.step, 1)
    path = write_umbilicus(tmp_path / "u.json", 16 * np.array([(0, 20, 10), (39, 20, 49)]))
    user.type(tab.source.path, str(path))
    assert "taken as pool voxels. The dataset gives no fit scale." in tab.file.status.text()
    assert "As units, 16 to a pool voxel" in tab.file.misfit.text()
    user.click(tab.file.better_button)
    assert not tab.file.misfit.isVisible()
    gradient = with_gaps(dataset.gradient)[0]
    for z in (12, 25):
        user.dock.scene.viewport.slide(0, z)
        user.settle()
        assert_array_equal(picture(tab)[: 46 - z, 0], gradient[z, 20, 10 + z :])
        ring = shown_ends(user.viewer.layers["section"])
        assert_allclose(ring.mean(0), (20, 10 + z), atol=1e-3)

    user.pick(tab.view, "Angle against z, at a radius")
    set_number(user, tab.radius.box, 5)
    heights = np.arange(8, 38)
    assert_allclose(picture(tab)[:, 0], gradient[heights, 20, 15 + heights], 1e-5)
    user.type(tab.file.frame.lineEdit(), "4,5")
    assert "There is no frame '4,5'" in user.inspect.problems.text

    user.click((marks := user.add_dock(MarksDock)).close_button)
    user.click(tab.place_button)
    placed = user.viewer.layers["umbilicus"]
    assert (placed.mode, picture(tab), user.inspect.problems.text) == ("add", None, "")
    placed.add([(10, 30, 20)])
    user.settle()
    assert_array_equal(picture(tab)[:, 0], gradient[8:38, 30, 25])
    placed.add([(10, 31, 20)])
    user.settle()
    assert_array_equal(picture(tab)[:, 0], gradient[8:38, 31, 25])
    user.type(tab.source.path, str(tmp_path / "none.json"))
    assert "none.json does not exist" in user.inspect.problems.text
    assert [each.name for each in marks.workspace.marks] == ["umbilicus"]
    assert_array_equal(picture(tab)[:, 0], gradient[8:38, 31, 25])
    turn_to(user, "plane")
    assert placed.mode == "pan_zoom"
    turn_to(user, "unroll")

    user.click(user.loading.unload_button)
    assert (list(user.viewer.layers), user.inspect.no_field.isVisible()) == ([], True)
    user.load(reference.write_sidecar(tmp_path / "other", np.ones((1, 9, 9, 9), "u1"), (8, 8, 8)))
    assert (len(user.viewer.layers), picture(tab)) == (1, None)
    user.load(dataset.root, (20, 30))
    choose_field(user, "gradient")
    assert_array_equal(picture(tab)[:, 0], gradient[20:30, 31, 25])
    placed = user.viewer.layers["umbilicus"]
    assert user.viewer.layers.index(placed) > 1
    assert [layer.opacity for layer in user.viewer.layers[:2]] == [1, 1]
    placed.add([(10, 29, 20)])
    user.settle()
    assert_array_equal(picture(tab)[:, 0], gradient[20:30, 29, 25])


def test_the_unrolled_slice_follows_a_new_load_and_a_hidden_dock(user, sheets, dataset, tmp_path):
    tab, gradient = sheets("unroll", dataset.root, (8, 38)), with_gaps(dataset.gradient)[0]
    set_number(user, tab.panel.step, 1)
    user.type(tab.source.path, str(write_umbilicus(tmp_path / "u.json", [(20, 20, 30)])))
    user.load(dataset.root, (2, 12))
    assert_array_equal(picture(tab)[:20, 0], gradient[user.dock.scene.position[0], 20, 30:50])
    user.inspect.hide()
    user.dock.scene.viewport.slide(0, 3)
    user.inspect.show()
    user.settle()
    assert_array_equal(picture(tab)[:20, 0], gradient[3, 20, 30:50])


def test_a_chosen_frame_holds_for_one_file(user, sheets, scroll, tmp_path):
    sheets("surfaces", scroll.inputs)
    dock, marks, zyx = user.inspect, user.add_dock(MarksDock), np.array([(9.0, 3, 3), (20, 1, 2)])
    for tab, source, file, write in (
        ("surfaces", dock.surfaces.source, dock.surfaces.file, lambda p: write_tifxyz(p, LEVEL)),
        ("unroll", dock.unroll.source, dock.unroll.file, lambda p: write_umbilicus(p, zyx)),
        ("density", marks.openers["points"], marks.file, lambda p: write_points(p, a=zyx)),
    ):
        turn_to(user, tab)
        first, second = (str(write(tmp_path / f"{tab}-{n}")) for n in range(2))
        user.type(source.path, first)
        user.pick(file.frame, "pool voxels")
        user.type(source.path, first)
        assert "taken as pool voxels" in file.status.text()
        user.type(source.path, second)
        assert "taken as fit voxels" in file.status.text()


def test_the_frame_that_an_umbilicus_states(user, sheets, dataset, tmp_path):
    tab, gradient = sheets("unroll", dataset.root), with_gaps(dataset.gradient)[0]
    set_number(user, tab.panel.step, 1)
    user.dock.scene.viewport.slide(0, 12)
    source, path = tab.file, write_umbilicus(tmp_path / "u", [(40, 40, 60)], voxelsize_um=5)

    def check_centre(y, x):
        assert not user.inspect.problems.text
        assert_array_equal(picture(tab)[:9, 0], gradient[12, y, x : x + 9])

    user.type(tab.source.path, str(path))
    assert "their voxel size is not known" in user.inspect.problems.text
    assert (picture(tab), source.frame.isVisible(), source.frame.currentText()) == (None, True, "")
    user.type_constant(Name.VOXEL, "10")
    assert "units, 2 to a pool voxel. The file states this frame." in source.status.text()
    check_centre(20, 30)
    user.type_constant(Name.VOXEL, "")
    assert picture(tab) is None
    user.type(source.frame.lineEdit(), "4")
    assert "states" not in source.status.text()
    check_centre(10, 15)


def test_an_import_follows_the_units_even_while_it_reads(
    user, sheets, dataset, tmp_path, monkeypatch
):
    tab, may_read = sheets("surfaces", dataset.root), threading.Event()
    source, read = tab.source, importing.read_tifxyz
    monkeypatch.setattr(importing, "read_tifxyz", lambda path: may_read.wait(60) and read(path))
    source.path.setText(str(write_tifxyz(tmp_path / "s", 4 * LEVEL)))
    source.path.returnPressed.emit()
    with monkeypatch.context() as unhurried:
        unhurried.setattr(user, "settle", lambda: None)
        user.type_constant(Name.FIT_SCALE, "4")
    may_read.set()
    user.settle()
    assert_array_equal(tab.importer.imported[1].grids["s"], LEVEL)

    user.pick(tab.file.frame, "fit voxels")
    user.type_constant(Name.FIT_SCALE, "")
    assert "taken as pool voxels. The dataset does not say how many fit" in tab.file.status.text()
    user.type_constant(Name.FIT_SCALE, "8")
    assert_array_equal(tab.importer.imported[1].grids["s"], LEVEL / 2)

    user.type(source.path, str(tmp_path / "none"))
    user.type_constant(Name.FIT_SCALE, "4")
    assert "none" in user.inspect.problems.text
    assert (tab.importer.imported, picture(tab), "surfaces" in user.viewer.layers) == (
        None,
        None,
        False,
    )


def test_surfaces(user, sheets, dataset, tmp_path, monkeypatch, brickpool):
    for name, grid in (("<b>level", LEVEL), ("upright", UPRIGHT), ("damaged", LEVEL)):
        write_tifxyz(tmp_path / "all" / name, 4 * grid)
    (tmp_path / "all/damaged/x.tif").unlink()
    tab = sheets("surfaces", dataset.root)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "all"))
    user.click(tab.source.browse_button)
    assert "fall outside the data" in tab.file.misfit.text()
    user.type_constant(Name.FIT_SCALE, "4")
    assert tab.file.status.text() == (
        "2 surface(s) and 1 unreadable, taken as fit voxels, 4 to a pool voxel."
    )
    assert "lacks x.tif" in user.inspect.problems.text

    brickpool("check-surfaces", dataset.root, "all", "--frame=4", "-o", "command.csv")
    ours = rows_of(export(user, monkeypatch, tab.exporter, tmp_path / "dock.csv"))
    for row, theirs in zip(ours, rows_of(tmp_path / "command.csv"), strict=True):
        assert {key: row[key] for key in theirs} | {"frame": theirs["frame"]} == theirs

    def click_row(name):
        view, model = tab.table.widget, tab.table.model
        row = [model.index(n, 0).data() for n in range(3)].index(name)
        user.qtbot.mouseClick(
            view.viewport(), LEFT, pos=view.visualRect(model.index(row, 1)).center()
        )
        user.settle()
        return model.index(row, 1).data(), next(each for each in ours if each["surface"] == name)

    set_number(user, tab.panel.step, 1)
    median, row = click_row("upright")
    assert median == f"{float(row['median_degrees']):.1f}°"
    assert user.dock.scene.viewport.centre == (round(float(row["z"])), 21, float(row["x"]))
    normals = reference.unit_normals(dataset.pairs)[:, 10:35, 21, 6:47]
    assert_allclose(picture(tab), np.degrees(np.arccos(np.abs(normals[1]))), atol=0.03)
    cuts = user.viewer.layers["surfaces"]
    user.dock.scene.viewport.slide(0, 13)
    user.viewer.fit_to_view()
    user.settle()
    assert_allclose(np.percentile(shown_ends(cuts), (0, 100), axis=0), [(21, 6), (21, 46)])
    user.dock.scene.look_along(2)
    user.dock.scene.viewport.slide(2, 9)
    user.viewer.fit_to_view()
    user.settle()
    is_chosen = cuts.edge_color[:, 2] < 0.5  # green, where the others are cyan
    assert (len(cuts._view_data), is_chosen.sum()) == (8 + 6, 6)
    assert_allclose(cuts.data[is_chosen, 0, 1], 21)

    click_row("<b>level")
    user.click(tab.by_angle)
    tab.offset.slider.setValue(-3)
    user.settle()
    assert_array_equal(picture(tab), with_gaps(dataset.gradient)[0, 17, 4:37, 6:47])
    export(user, monkeypatch, tab.panel.exporter, tmp_path / "all/upright/z.tif")
    assert "never written to" in user.inspect.problems.text
    tab.table.widget.horizontalHeader().sectionClicked.emit(0)
    assert tab.table.model.table["surface"].tolist() == ["<b>level", "damaged", "upright"]
    assert click_row("damaged")[0] == "none"
    assert picture(tab) is None

    user.click(user.loading.unload_button)
    assert not user.viewer.layers
    user.load(dataset.paths[1])
    user.type(tab.file.frame.lineEdit(), "4")
    assert not tab.rank_button.isEnabled()
    assert click_row("upright")[0] == ""
    assert_array_equal(picture(tab), with_gaps(dataset.gradient)[0, 10:35, 24, 6:47])
    user.type(tab.source.path, "")
    assert (len(user.viewer.layers), user.inspect.problems.text) == (1, "")


def test_a_slow_ranking_can_be_cancelled(user, sheets, dataset, tmp_path, monkeypatch):
    tab, batches, is_quick = sheets("surfaces", dataset.root), ranking._batches, threading.Event()

    def slowly(surfaces, progress):
        while not is_quick.wait(0.01):
            progress(0, 1, "")
        return batches(surfaces, progress)

    monkeypatch.setattr(ranking, "_batches", slowly)
    tab.source.path.setText(str(write_tifxyz(tmp_path / "s", LEVEL)))
    user.qtbot.keyClick(tab.source.path, Qt.Key.Key_Return)
    user.qtbot.waitUntil(tab.ranking.cancel_button.isVisible, timeout=60_000)
    user.click(tab.ranking.cancel_button)
    assert user.inspect.problems.text == "Ranking was cancelled."
    assert picture(tab) is not None
    assert not tab.exporter.button.isEnabled()
    is_quick.set()
    user.click(tab.rank_button)
    assert tab.table.model.index(0, 1).data().endswith("°")
    assert not user.inspect.problems.text


def test_a_line(user, sheets, scroll, monkeypatch, tmp_path):
    tab = sheets("line", scroll.inputs)
    user.click(tab.draw_button)
    layer = user.viewer.layers["lines"]
    ends = np.array([(12, 1, 0), (12, 16, 20.0)])
    layer.add_lines([ends[::-1] / 2, ends])
    user.settle()
    points = np.linspace(*ends, 201)[1::2]
    density = trilinear(with_gaps(scroll.gradient), points)[:, 0] * 0.25 / 1000
    normals = reference.trilinear_axes(reference.unit_normals(scroll.pairs), points)[0]
    crossed = density * np.abs(normals @ (0, 0.6, 0.8)) * 0.25 * 16
    assert tab.result.text().splitlines() == [
        f"About {np.nansum(crossed):.2f} windings crossed: an unsigned estimate.",
        f"{np.isnan(crossed).mean():.0%} of the line has no data, and is left out.",
        "Length: 25.0 voxels.",
    ]
    assert_allclose(tab.plot.listDataItems()[0].yData, density, 1e-5)
    rows = rows_of(export(user, monkeypatch, tab.exporter, tmp_path / "line.csv"))
    assert_allclose([float(row["value"] or "nan") for row in rows], density, 1e-5)
    assert float(rows[0]["line_windings"]) == pytest.approx(np.nansum(crossed), 1e-4)
    click_plot(user, tab.plot, 10, np.nanmean(density))
    assert_allclose(user.dock.scene.viewport.centre, (12, 7, 8), atol=0.2)

    user.click(user.loading.unload_button)
    user.load(scroll.paths[0])
    assert "needs both the normals and the gradient magnitude" in tab.result.text()
    user.viewer.layers.remove("lines")
    user.settle()
    assert not tab.plot.isVisible()


def test_points_and_their_density(user, sheets, scroll, tmp_path):
    tab, marks = sheets("density", scroll.inputs, (8, 24)), user.add_dock(MarksDock)
    opener = marks.openers["points"].path
    user.click(tab.map_button)
    assert "There are no points or surfaces" in user.inspect.problems.text
    zyx = np.random.default_rng(0).uniform((8, 0, 0), (23, 3, 3), (30, 3))
    path = write_points(tmp_path / "p.json", inside=4 * zyx, below=np.array([(10.0, 4, 4)]))
    user.type(opener, str(path))
    layer, source = user.viewer.layers["p"], marks.file
    assert source.status.text() == (
        "31 point(s) in 2 collection(s), taken as fit voxels, 4 to a pool voxel."
    )
    assert "1 outside the loaded region are not shown" in marks.summary.text()
    assert_allclose([layer.data_to_world(point) for point in layer.data], 38.4 * zyx, 1e-6)
    assert_allclose(layer.border_color[0], (1, 0, 0.2, 1), 1e-6)
    density = trilinear(with_gaps(scroll.gradient), zyx)[:, 0] / 4000
    assert_allclose(layer.features["gradient magnitude (las)"], density, 1e-5)
    normals = layer.features[[f"normals (las) {axis}" for axis in "zyx"]].to_numpy()
    answer, gap = reference.trilinear_axes(reference.unit_normals(scroll.pairs), zyx)
    assert reference.degrees_between(normals.T, answer.T)[gap > 0.01].max() < 0.01
    user.dock.scene.viewport.slide(0, plane := round(zyx[0, 0]))
    assert len(layer._view_data) == (zyx[:, 0].round() == plane).sum()
    user.viewer.dims.ndisplay = 3
    user.viewer.dims.ndisplay = 2
    assert layer.editable

    user.type(opener, str(write_points(tmp_path / "q.json", more=16 * zyx[:5])))
    user.pick(source.frame, "base voxels")
    assert_allclose(user.viewer.layers["q"].data, zyx[:5])
    write_tifxyz(tmp_path / "s", 4 * LEVEL[:3, :4])
    user.type(user.inspect.surfaces.source.path, str(tmp_path / "s"))
    set_number(user, tab.cell, 4)
    # A point below the first loaded centre, at z = 10, shares itself with the one at 6.
    own = np.interp([*zyx[:, 0], *zyx[:5, 0]], (6, 10), (0, 1)).sum()
    for choice, count in (("Points", own), ("Surfaces", 12), ("Points and surfaces", own + 12)):
        user.pick(tab.splatted, choice)
        user.click(tab.map_button)
        assert not user.inspect.problems.text
        assert np.nansum(user.viewer.layers["annotation density"].data) == pytest.approx(count)
    user.pick(tab.splatted, "Surfaces")
    user.click(tab.map_button)
    counts = user.viewer.layers["annotation density"]
    middle = np.average(np.argwhere(counts.data > 0), 0, counts.data[counts.data > 0])
    assert_allclose(counts.data_to_world(middle), 38.4 * LEVEL[:3, :4].mean((0, 1)), 1e-6)
    assert f"Red: {(counts.data == 0).sum():,} of" in tab.summary.text()

    user.pick(marks.layer, "p")
    user.pick(source.frame, "µm")
    assert "annotation density" not in user.viewer.layers
    assert "As fit voxels, 4 to a pool voxel" in source.misfit.text()
    path.write_text(json.dumps({"control_points": []}))
    user.type(opener, str(path))
    assert 'has no "collections"' in user.inspect.problems.text


def test_a_points_layer_is_found_kept_and_never_doubled(user, sheets, scroll, tmp_path):
    path = write_points(tmp_path / "p.json", a=4 * np.array([(20.0, 1, 2), (9, 3, 3), (9.2, 0, 0)]))
    sheets("density", scroll.inputs)
    marks, layers = user.add_dock(MarksDock), user.viewer.layers
    user.type(marks.openers["points"].path, str(path))
    user.dock.scene.viewport.slide(0, 4)
    for z in (20, 9, 9, 20):
        user.click(marks.next_button)
        assert user.dock.scene.position[0] == z
    layers["p"].size, layers["p"].visible = 7, False
    user.dock.workspace.edit("display", masks_normals=True)
    user.settle()
    assert (layers["p"].size.tolist(), layers["p"].visible) == ([7] * 3, False)
    layers.remove("p")
    turn_to(user, "line")
    turn_to(user, "density")
    user.click(marks.next_button)
    names = [layer.name for layer in layers]
    user.type((again := user.add_dock(MarksDock)).openers["points"].path, str(path))
    assert [layer.name for layer in layers] == names == [*names[:-1], "p"]
    user.click(again.close_button)
    assert ([layer.name for layer in layers], again.workspace.marks) == (names[:-1], ())


def test_overlays_stay_on_their_slice_when_the_units_change(user, sheets, dataset, tmp_path):
    tab, scene = sheets("surfaces", dataset.root), user.dock.scene
    user.type(tab.source.path, str(write_tifxyz(tmp_path / "s", UPRIGHT)))
    user.pick(tab.file.frame, "pool voxels")
    user.dock.controllers.extras.switch("glyphs", scene.fields[0].name)
    scene.viewport.slide(0, 13)
    for name, text in ((Name.FIT_VOXEL, "9.6"), (Name.FIT_SCALE, "4"), (Name.FIT_VOXEL, "")):
        user.type_constant(name, text)
        assert_allclose([layer._data_slice.point[0] for layer in user.viewer.layers], [13] * 4)
        assert len(user.viewer.layers["surfaces"]._view_data) == 10

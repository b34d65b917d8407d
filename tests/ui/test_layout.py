"""The window as a whole: its size, its tabs, the captions, tooltips, and the one region."""

import numpy as np
import pytest
from napari._app_model import get_app_model
from numpy.testing import assert_allclose
from qtpy.QtCore import Qt
from qtpy.QtGui import QFontMetrics
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSlider,
    QAbstractSpinBox,
    QComboBox,
    QDialogButtonBox,
    QLineEdit,
    QScrollBar,
    QTabBar,
    QWidget,
)

from napari_brickpool.model.ticks import round_ticks
from napari_brickpool.ui.docking import COMPARE, DOCK, INSPECT, MARKS, SHEETS, TRACE, open_dock
from napari_brickpool.ui.docks.commands import COMMANDS
from napari_brickpool.ui.docks.inspect.dock import InspectDock
from napari_brickpool.ui.docks.sheets.dock import SheetsDock

import reference
from driving import as_values, canvas_of, captions, drag, draw, on_screen, write_dataset

DOCKS = (INSPECT, COMPARE, MARKS, SHEETS, TRACE, "Pack", DOCK)
CONTROLS = QAbstractButton, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit
PARTS_OF_CONTROLS = QAbstractItemView, QDialogButtonBox, QScrollBar, QTabBar


def lineage(widget):
    while widget is not None:
        yield widget
        widget = widget.parentWidget()


def test_the_fullest_window_fits_and_its_docks_are_tabs(window, dataset, tmp_path):
    viewer, main = window.viewer, window.dock.window()
    viewer.window.resize(1440, 900)
    docks = {
        name: viewer.window.add_plugin_dock_widget("napari-brickpool", name)[1] for name in DOCKS
    }
    window.load(dataset.root)
    window.dock.controllers.loader.add_run(str(write_dataset(tmp_path / ("long " * 30)).root))
    window.settle()
    for control in (docks[COMPARE].compare_button, docks[INSPECT].measure.measure_button):
        control.click()
    for fold in (window.dock.more, window.loading.settings):
        fold.switch.click()
    window.bar.three_planes.click()
    open_dock(viewer, SHEETS)
    for x in range(30):
        window.dock.controllers.navigator.place((20, 20, x))
        window.bar.mark_button.click()
    window.dock.scene.report("test", "A long problem. " * 200)
    window.preview("mean")
    assert docks[SHEETS].plane.panel.isVisible()
    for name, dock in docks.items():
        open_dock(viewer, name)
        draw(window)
        assert viewer.window.geometry()[2:] == (1440, 900), name
        assert len(main.tabifiedDockWidgets(dock.parent())) == len(DOCKS) - 1
        assert dock.scroller.widget().width() <= dock.scroller.viewport().width() < 420, name
    assert canvas_of(window).height() > 150

    ours = *docks.values(), window.bar, window.dock.area.sides, docks[SHEETS].plane.panel
    bare = [
        (type(control).__name__, getattr(control, "text", str)())
        for part in ours
        for control in part.findChildren(QWidget)
        if isinstance(control, CONTROLS)
        and not any(w.toolTip() or isinstance(w, PARTS_OF_CONTROLS) for w in lineage(control))
    ]
    assert bare == []


def test_the_empty_dock_offers_ways_in_and_the_loaded_one_three_steps(window, dataset):
    dock, loading = window.dock, window.loading
    later = loading.region, window.previewing, window.bar, loading.settings
    offers = dock.start.sample_button, dock.start.folder_button
    window.settle()
    assert [each.isVisible() for each in (*offers, *later)] == [True] * 2 + [False] * 4
    window.load(dataset.root)
    assert [each.isVisible() for each in (*offers, *later)] == [False] * 2 + [True] * 4
    assert not loading.device.isVisible()


def test_every_command_is_in_the_palette(window, dataset):
    window.load(dataset.root)
    app = get_app_model()
    items = [each.command for each in app.menus.get_menu(app.menus.COMMAND_PALETTE_ID)]
    ours = {each.title: each.id for each in items if each.title.startswith("Brick pool: ")}
    assert len(ours) == len(COMMANDS)
    app.commands.execute_command(ours["Brick pool: Three planes on or off (Shift+T)"]).result()
    assert window.dock.workspace.display.has_three_planes


def test_captions_are_whole_and_lie_beside_the_pictures(window, scroll):
    window.load(scroll.inputs)
    window.viewer.layers[0].name = "a long name " * 12
    window.preview("stdev")
    draw(window)
    overlay, layers = window.dock.area.overlay, window.viewer.layers
    assert captions(window) == [[layer.name] for layer in layers]
    metrics = QFontMetrics(overlay._font)
    for box, (caption,) in overlay.cells:
        room = overlay.strip.height() if box.top() == 0 else window.dock.scene.grid.gaps[0]
        assert caption.height(metrics) <= room
        assert caption.layer.rgb or (caption.unit and len(caption.ticks(metrics, 150)) >= 3)
        sides = np.multiply(layers[0].data.shape[1:3], layers[0].scale[1:])
        fill = sides * window.viewer.scene.camera.zoom / (box.height(), box.width())
        assert 0.95 < fill.max() <= 1
    assert not any(each.name_overlay.visible or each.colorbar.visible for each in layers)


def test_ticks_are_round_and_at_least_three():
    rng = np.random.default_rng(0)
    for low, width in zip(rng.normal(0, 30, 500), 10 ** rng.uniform(-3, 2, 500), strict=True):
        scale = 10.0 ** rng.integers(-6, 7)
        ticks = round_ticks(low * scale, (low + width) * scale)
        values, step = np.array(list(ticks)), np.diff(list(ticks)).mean()
        assert 3 <= len(ticks) == len(set(ticks.values())) <= 8
        assert_allclose([float(text.replace(",", "")) for text in ticks.values()], values, 1e-9)
        assert low - 1e-9 <= values[0] / scale < values[-1] / scale <= low + width + 1e-9
        assert round(step / 10 ** np.floor(np.log10(step) + 1e-6), 3) in (1, 2, 2.5, 5)


@pytest.mark.parametrize("kind", ["points", "shapes"])
def test_a_new_layer_lies_over_the_data_in_every_cell(window, dataset, kind):
    window.load(dataset.root)
    buttons = window.viewer.window._qt_viewer.layerButtons
    window.qtbot.mouseClick(getattr(buttons, f"new{kind.title()}Button"), Qt.MouseButton.LeftButton)
    layer, z = window.viewer.layers[-1], window.dock.scene.position[0]
    layer.current_face_color, layer.opacity = "red", 1
    square = [(z, 16, 26), (z, 16, 34), (z, 24, 34), (z, 24, 26)]
    layer.add(np.array([(z, 20, 30)] if kind == "points" else [square]))
    assert len(captions(window)) == 2
    picture = draw(window)
    for cell in range(2):
        assert_allclose(picture[*on_screen(window, (20, 30), cell)], (255, 0, 0), atol=2)


def test_one_region_serves_every_tab_and_applies_at_once(user, dataset):
    user.load(dataset.paths[1], (8, 32))
    pool, inspect = user.pools[0], user.add_dock(InspectDock)
    (preview,) = user.preview("max")
    for control, ends in zip(user.loading.region.ranges, ((10, 20), (5, 30)), strict=False):
        user.type_range(control, *ends)
    user.click(inspect.measure.measure_button)
    part = dataset.gradient[:, 10:20, 5:30]
    assert (user.pools, "applies at once" in user.loading.estimate.text()) == ([pool], True)
    assert_allclose(preview.data, reference.of_values("max", as_values(part), 0)[0])
    assert_allclose(preview.translate, (5, 0))
    assert inspect.measure.measured.distribution["voxels"].sum() == np.count_nonzero(part)


def test_a_region_that_needs_loading_says_so_and_keeps_the_view(window, dataset):
    window.load(dataset.root, (8, 32))
    window.dock.controllers.navigator.go_to((20, 11, 33), 30)
    window.type_range(window.range, 2, 40)
    assert "Only z 8:32, y 0:48, x 0:56 is loaded" in window.loading.estimate.text()
    window.click(window.loading.load_button)
    draw(window)
    camera = window.viewer.scene.camera
    assert (window.pools[0].roi[0], window.dock.scene.position) == (slice(2, 40), (20, 11, 33))
    assert_allclose((*camera.center[1:], camera.zoom), (11, 33, 30))


def test_one_frame_counts_the_position_and_the_region(user, scroll):
    user.load(scroll.inputs, (8, 24))
    sheets = user.add_dock(SheetsDock)
    user.pick(user.bar.frame, "fit voxels")
    assert (user.loading.region.frame.currentText(), user.range.value) == ("fit voxels", (32, 96))
    user.type(user.bar.box, "12, 8, 36")
    assert (sheets.workspace.plane.point, sheets.problems.text) == ((9, 2, 3), "")


def test_a_section_gets_a_pane_and_can_be_kept(window, dataset):
    window.load(dataset.root)
    sheets = open_dock(window.viewer, SHEETS)
    window.type(window.bar.box, "30, 24, 20")
    draw(window)
    panel = sheets.plane.panel
    assert (panel.width(), panel.height() > 250) == (window.dock.area.splitter.width(), True)
    assert len(captions(window)) == 2
    window.click(panel.keep_button)
    window.click(panel.close_button)
    kept = next(each for each in window.viewer.layers if each.name.startswith("plane at"))
    assert (panel.isVisible(), captions(window)[-1]) == (False, [kept.name])
    assert 20 <= np.nanmin(kept.data) < np.nanmax(kept.data) <= 90

    # It is no plane of the volume, so it gets neither marks nor clicks.
    window.dock.controllers.marker.mark()
    draw(window)
    marks, scene = window.viewer.layers["marks"], window.dock.scene
    assert [marks in cell for cell in scene.grid.contents] == [True, True, False]
    drag(window, canvas_of(window), on_screen(window, (20, 20), window.viewer.layers.index(kept)))
    assert scene.position == (20, 24, 30)
    window.click(window.bar.three_planes)
    assert scene.grid.contents == [[window.viewer.layers[1], marks]]


def test_a_kept_section_disturbs_neither_sliders_nor_units_nor_the_next_load(window, scroll):
    window.load(scroll.inputs)
    viewer, sheets = window.viewer, open_dock(window.viewer, SHEETS)
    ranges = viewer.dims.range
    window.type(window.bar.box, "3, 2, 9")
    window.click(sheets.plane.panel.keep_button)
    window.click(sheets.plane.panel.close_button)
    kept = viewer.layers[-1]
    assert_allclose(viewer.dims.range, ranges)
    assert_allclose(kept.scale, 38.4 * kept.metadata["brickpool"]["rows"]["step"], 1e-6)
    window.pick(window.loading.units.unit, "base voxels")
    assert_allclose(kept.scale, 16 * kept.metadata["brickpool"]["rows"]["step"], 1e-6)
    assert kept.units == viewer.layers[0].units[1:]
    window.click(window.loading.load_button)
    assert (len(captions(window)), {each.opacity for each in viewer.layers}) == (3, {1})
    window.click(window.loading.unload_button)
    draw(window)
    assert list(viewer.layers) == [kept]

"""The Sheets dock in a real window, and its page of the manual."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from qtpy.QtCore import QPoint, Qt

import napari_brickpool as bp
from napari_brickpool.convert.sample import synthetic_scroll as scroll
from napari_brickpool.model.queries.sheets import Locate
from napari_brickpool.model.sections import plane_axes

import reference
from driving import drag, draw, on_screen

TEXT = (Path(__file__).parents[2] / "docs/sheets.md").read_text(encoding="utf-8")
LEFT = Qt.MouseButton.LeftButton


def test_the_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)), found := {})
    assert found["table"]["surface"][0] == "cuts-across"
    assert found["angles"].nanmedian() < 3
    assert found["counted"]["windings"] == pytest.approx(6, rel=0.02)


def test_clicks_and_drags_on_the_canvas(window):
    window.load(bp.demo_folder())
    window.click(window.dock.tools["Sheets"])
    window.inspect = sheets = window.viewer.window.dock_widgets["Sheets (Brick pool)"]
    canvas = window.viewer.window._qt_viewer.canvas.native
    sheets.scene.viewport.slide(0, 96)

    def pixels(*points):
        draw(window)
        return [QPoint(x, y) for y, x in on_screen(window, 38.4 * np.array(points)[:, 1:]).tolist()]

    def colours_near(point):
        (place,) = pixels(point)
        return draw(window)[place.y() - 2 : place.y() + 3, place.x() - 2 : place.x() + 3]

    point = scroll.on_sheet(np.array(96.0), np.array(5.1))
    window.qtbot.mouseClick(canvas, LEFT, pos=pixels(point)[0])
    window.settle()
    normal = plane_axes(sheets.plane.tilt.box.value(), sheets.plane.turn.box.value())[2]
    assert reference.degrees_between(normal, scroll.truth(*point).gradient) < 5
    clicked = np.array(window.bar.box.text().split(",")[::-1], float)
    assert_allclose(clicked, point, atol=3)
    assert_allclose(sheets.workspace.plane.point, clicked)
    assert (np.abs(colours_near(clicked) - np.array((26, 230, 26))) < 2).all(-1).any()  # the cut

    sheets.tabs.setCurrentIndex(1)
    window.click(sheets.unroll.place_button)
    window.qtbot.mouseClick(canvas, LEFT, pos=pixels(centre := scroll.axis_at(np.array(96.0)))[0])
    window.settle()
    assert_allclose(
        sheets.scene.engine.run(Locate(sheets.unroll.panel._shown[0], (0, 0))), centre, atol=3
    )

    sheets.tabs.setCurrentIndex(3)
    window.click(sheets.line.draw_button)
    ends = scroll.on_sheet(np.full(3, 96.0), np.full(3, 0.25), np.array((1.5, 3, 4.5)))
    drag(window, canvas, *((each.y(), each.x()) for each in pixels(*ends)))
    assert sheets.line.measured.windings["windings"] == pytest.approx(3, abs=0.3)
    assert not sheets.problems.text

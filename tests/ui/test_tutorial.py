"""The tutorials' code and their steps in the window find what was planted."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import napari_brickpool as bp
from napari_brickpool.convert.sample.synthetic_scroll import GAP, PATCH, SEAM, SEAM_STEP, truth
from napari_brickpool.engine.user_files.settings import settings_file
from napari_brickpool.ui.docking import COMPARE
from scripts import draw_faults, draw_tracing, draw_tutorial
from scripts.studio import Studio

import hosts
from driving import draw

DOCS = Path(__file__).parents[2] / "docs"
STORY, TEXT = ((DOCS / name).read_text(encoding="utf-8") for name in ("tutorial.md", "faults.md"))
HEIGHT = SEAM_STEP / 4000


def test_the_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)), found := {})
    assert slice(found["first"], found["end"]) == GAP[0]
    assert GAP[1].start <= found["y"] < GAP[1].stop
    assert GAP[2].start <= found["x"] < GAP[2].stop
    assert (found["state"], found["seam"], found["edge"]) == (
        "absent brick",
        SEAM[0].start,
        SEAM[2].start,
    )
    assert found["height"] == pytest.approx(HEIGHT, rel=0.02)
    assert (tmp_path / "seam.png").exists()


def test_the_steps_in_the_window(window, tmp_path):
    draw_faults.follow(window.viewer, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == re.findall(r"\((\S+\.png)\)", TEXT)
    change, edge = window.viewer.layers[-1].data, SEAM[2].start
    sides = np.nanmean(change[:, :edge]), np.nanmean(change[:, edge:])
    np.testing.assert_allclose(sides, (0, HEIGHT), atol=HEIGHT / 50)


def test_the_steps_from_a_scan_to_a_patch(window, tmp_path):
    text = (DOCS / "tracing.md").read_text(encoding="utf-8")
    draw_tracing.follow(window.viewer, tmp_path, tmp_path)
    assert draw_tracing.POINT in text
    assert {path.name for path in tmp_path.glob("*.png")} == {*re.findall(r"\((\S+\.png)\)", text)}
    (patch,) = bp.read_surfaces(tmp_path / "patch", bp.Field(bp.load(bp.demo_scan()))).values()
    assert np.abs(truth(*patch.reshape(-1, 3).T).winding - 5.5).max() < 0.15


def test_the_story_of_two_runs(window, tmp_path):
    """Open two runs, go to the worst difference, mark it, save, reopen, and export."""
    (pictures := tmp_path / "pictures").mkdir()
    draw_tutorial.follow(window.viewer, pictures, tmp_path)
    assert {path.name for path in pictures.iterdir()} == {*re.findall(r"\((\S+\.png)\)", STORY)}
    check_the_story(window, tmp_path)


def test_the_story_against_a_server_that_is_killed_halfway(
    window, start_host, tmp_path, monkeypatch
):
    hosts.without_shared_memory(monkeypatch)
    host = start_host(*(bp.demo_folder(run=n) for n in (1, 2)))
    studio = Studio(window.viewer, tmp_path, "served", address=host.lines[0])
    compare = studio.open(COMPARE)
    compare.dialog.path.setText(host.at(bp.demo_folder(run=2)).partition("?")[0])
    compare.dialog.accept()
    studio.settle()
    draw_tutorial.mark_the_worst(studio, compare)
    before, position = draw(window), window.dock.scene.position

    host.kill()
    window.qtbot.waitUntil(lambda: "is lost" in window.problem, timeout=30_000)
    window.dock.scene.viewport.slide(0, 20)
    window.qtbot.wait(100)
    assert np.isinf(window.viewer.layers[1]._slice.image.raw).all()  # hatched, and not empty
    window.dock.window().grab().save(str(tmp_path / "served-lost.png"))
    window.dock.scene.viewport.slide(0, position[0])
    host.start()
    window.qtbot.waitUntil(lambda: not window.problem, timeout=120_000)
    studio.save("back")
    assert np.array_equal(draw(window), before)

    draw_tutorial.hand_over(studio, tmp_path)
    check_the_story(window, tmp_path)
    saved = (*tmp_path.iterdir(), *settings_file().parent.rglob("*"))
    assert not [f for f in saved if f.is_file() and host.address.token.encode() in f.read_bytes()]


def check_the_story(window, tmp_path):
    z, y, x = position = window.dock.scene.position
    assert all(side.start <= n < side.stop for n, side in zip(position, PATCH, strict=True))
    assert f"{x}, {y}, {z}" in STORY
    assert window.dock.area.sides.isVisible()
    assert window.viewer.layers["marks"].data.tolist() == [[z, y, x]]

    (collection,) = json.loads((tmp_path / "faults.json").read_text())["collections"].values()
    (point,) = collection["points"].values()
    assert (point["p"], point["note"]) == ([4 * x, 4 * y, 4 * z], "too dense in run 2")

    with Image.open(tmp_path / "figure.png") as figure:
        record, pixels = json.loads(figure.text["brickpool"]), np.asarray(figure)[..., :3]
    assert (record["position"], record["magnification"]) == ([z, y, x], [2, 2, 2])
    assert [panel["axis"] for panel in record["panels"]] == ["z", "y", "x"]
    a, b = (bp.load(bp.demo_folder(run=n), field="grad_mag", roi=np.s_[z]) for n in (1, 2))
    is_raised = (b.read()[0, 0].int() - a.read()[0, 0]).cpu().numpy() > 8
    panel = record["panels"][0]
    _, rows, columns = (slice(*map(int, span.split(":"))) for span in panel["region"].split(","))
    (top, left), (height, width) = panel["corner"], panel["shape"]
    red, green, blue = np.moveaxis(pixels[top:, left:][: 2 * height : 2, : 2 * width : 2], -1, 0)
    is_dark_green = (green > red + 40.0) & (green > blue + 40.0) & (green < 120)
    assert width < 400
    assert not (is_dark_green & ~is_raised[rows, columns]).any()
    assert is_dark_green.sum() > 16 * 16 / 2  # the mark's ring covers the rest

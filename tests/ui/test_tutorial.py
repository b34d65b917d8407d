"""The tutorial's code and its steps in the window find what was planted."""

import re
from pathlib import Path

import numpy as np
import pytest

from napari_brickpool.convert.sample.synthetic_scroll import GAP, SEAM, SEAM_STEP
from scripts.draw_tutorial import follow

TEXT = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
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
    follow(window.viewer, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == re.findall(r"\((\S+\.png)\)", TEXT)
    change, edge = window.viewer.layers[-1].data, SEAM[2].start
    sides = np.nanmean(change[:, :edge]), np.nanmean(change[:, edge:])
    np.testing.assert_allclose(sides, (0, HEIGHT), atol=HEIGHT / 50)

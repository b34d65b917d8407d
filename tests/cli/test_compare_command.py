"""`brickpool compare`, and the manual's page about it."""

import csv

import numpy as np
import pytest
from test_manual import follow

import napari_brickpool as bp
from napari_brickpool.cli import comparing


@pytest.fixture
def runs(tmp_path):
    a = np.full((40, 64, 64), 100, np.uint16)
    b = a.copy()
    b[20:36, 9:25, 27:43] += 12
    a[0, 0, :3] = b[1, 1, :5] = 0
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    return "compare", "a.npy", "b.npy", "--no-data", "0"


@pytest.mark.parametrize("memory", ["auto", "500KiB"])
def test_it_prints_and_writes_the_table(brickpool, runs, tmp_path, memory):
    for _ in range(2):  # an earlier export is replaced without --force
        status, output = brickpool(*runs, "--memory", memory, "-o", "out.csv")
        assert status == 0
    assert f"{40 * 64 * 64 - 8:,} in both runs, 5 only in a, 3 only in b" in output
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (float(row["value"]), row["source"]) == (12, "difference (b - a)")
    assert np.load("b.npy")[*(int(row[axis]) for axis in "zyx")] == 112
    assert "The runs are equal" in brickpool(*runs, "--roi", "z 0:20")[1]


def test_it_refuses_before_any_work(brickpool, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(comparing, "loaded_together", None)
    (tmp_path / "notes.csv").write_text("mine")
    np.save(tmp_path / "small.npy", np.ones((4, 4, 4), np.uint8))
    assert "already exists" in brickpool(*runs, "-o", "notes.csv")[0]
    assert "End the name in .csv" in brickpool(*runs, "-o", "b.npy", "--force")[0]
    assert "4 x 4 x 4" in brickpool("compare", "a.npy", "small.npy")[0]
    several = brickpool("compare", bp.demo_folder(), bp.demo_folder())[0]
    assert all(word in several for word in ("--field", "normals", "gradient magnitude"))


def test_the_manuals_examples_run(brickpool, tmp_path):
    names = follow("docs/comparing.md", brickpool)
    assert names["state"] == "only in b"
    assert names["change"] == bp.probe(names["difference"], names["worst"])["value"] > 0
    assert (tmp_path / "differences.csv").exists()

"""Marks pass through any engine as plain data, and are checked against plain JSON."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.model.queries import Destination, files, finding, loading, marks

import stores
from traces import flat_patch, write_points, write_umbilicus

ZYX = np.array([(12.0, 3, 4), (20, 9, 9), (22, 9, 10)])


@pytest.fixture
def loaded(engine, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    selection = engine.run(finding.Discover((str(data.root),))).first_choice
    return engine.run(loading.Load(selection, Region((8, 0, 2), (24, 20, 28)), "cpu"))[0]


@pytest.fixture
def opened(engine, loaded, tmp_path):
    """Gives the query that writes a file again as it is, to a name with the same ending."""

    def opened(kind, path, frame=""):
        content = engine.run(files.ReadFile(kind, (str(path),)))
        placed = engine.run(files.Place(content, loaded.id, loaded.constants, frame))
        table = {"zyx": placed.points} | {k: v.copy() for k, v in content.features.items()}
        out = Destination(str(path.with_stem("out")), force=True)
        where = loaded.id, loaded.constants, out
        return marks.WriteMarks(kind, table, *where, frame or "fit", content, placed.frame)

    return opened


def read(path):
    return json.loads(path.read_text())


def test_points_are_edited(engine, opened, tmp_path):
    given = write_points(tmp_path / "p.json", a=3 * ZYX, b=3 * ZYX[[0, 0]])
    query = opened("points", given, "3")
    assert (query.original.document, len(set(query.table["key"]))) == (given.read_text(), 5)
    engine.run(query)
    assert read(tmp_path / "out.json") == read(given)

    table = {name: column[[1, 1, 2, 3]] for name, column in query.table.items()}
    table["zyx"][0] += 1  # a copy that took its source's key along
    table["note"][2], table["colour"][3] = "odd", (0, 1, 0)
    text = engine.run(replace(query, table=table, frame="fit", original_frame=query.original_frame))
    assert text == "Wrote 4 points in 2 collections to out.json, in fit voxels."
    a, b = read(tmp_path / "out.json")["collections"].values()
    assert (a["color"], b["color"]) == ([255, 0, 51], [0, 1, 0])
    assert_allclose([point["p"][::-1] for point in a["points"].values()], 4 * table["zyx"][:3])
    assert [point.get("note") for point in a["points"].values()] == [None, None, "odd"]
    table["winding"][0] = np.nan
    assert "The fitter drops" in engine.run(replace(query, table=table, original_frame=None))


def test_keys_outlast_a_renumbering(opened, tmp_path):
    first = opened("points", write_points(tmp_path / "p.json", a=ZYX, b=ZYX[:1]))
    second = opened("points", write_points(tmp_path / "p.json", b=ZYX[:1], a=ZYX[::-1]))
    assert first.table["key"].tolist() == second.table["key"].tolist()[::-1]


def test_a_csv_is_placed_in_its_own_frame(engine, opened, tmp_path):
    (path := tmp_path / "p.csv").write_text("x,y,z,frame,note\n4,3,12,pool,hm\n")
    query = opened("points", path)
    assert_array_equal(query.table["zyx"], ZYX[:1])
    assert_array_equal(opened("points", path, "fit").table["zyx"], ZYX[:1] / 4)
    engine.run(query)
    assert "16,12,48,points,,hm,fit" in (tmp_path / "out.csv").read_text(encoding="utf-8-sig")


def test_an_umbilicus_is_edited(engine, opened, tmp_path):
    (folder := tmp_path / "other").mkdir()
    (folder / "spiral-scroll.json").write_text('{"umbilicus": {"coordinate_scale": 2}}')
    query = opened("umbilicus", given := write_umbilicus(folder / "u.json", 2 * ZYX, by="me"))
    assert set(query.table["collection"]) == {"umbilicus"}
    engine.run(query)
    assert read(folder / "out.json") == read(given)
    query.table["zyx"][0] += 1
    query.table["note"][1] = "odd"
    assert "coordinate_scale of 2" in engine.run(query)
    assert read(folder / "out.json")["points"][:2] == [
        {"x": 10, "y": 8, "z": 26, "score": 100},
        {"x": 18, "y": 18, "z": 40, "score": 100, "note": "odd"},
    ]


def test_a_surface_is_written_outside_the_sources(engine, loaded, tmp_path):
    grid = flat_patch((12, 2, 4), (0, 2, 0), (0, 0, 2), (4, 5)).astype(np.float32)
    query = marks.WriteSurface(grid, loaded.id, loaded.constants, Destination(str(tmp_path / "s")))
    assert engine.run(query) == "Wrote 1 surface with 20 vertices to s, in fit voxels."
    with Image.open(tmp_path / "s/x.tif") as image:
        assert_array_equal(np.asarray(image), 4 * grid[..., 2])
    guarded = Destination(str(tmp_path / "s"), True, folders=(str(tmp_path),))
    with pytest.raises(BrickpoolError, match="never written to"):
        engine.run(replace(query, destination=guarded))

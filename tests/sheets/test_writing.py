"""What is written is what VC3D and the fitter ask for, and what was not edited stays."""

import csv
import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import napari_brickpool as bp

import reference
from traces import flat_patch, rows_of, write_tifxyz, write_umbilicus

pytestmark = pytest.mark.filterwarnings("ignore:.*points fall outside")

GRID = flat_patch((90, 130, 300), (5, 0, 0), (0, 1.5, 2), (6, 7))
AXIS = np.array([(10.5, 224, 290), (60, 224.25, 291), (100, 225, 295)])
ODD_SCALE = 38.4 / 7.91
FILE = {
    "author": {"tool": "x"},
    "collections": {
        "4": {
            "name": "line",
            "color": [255, 0, 51],
            "tags": ["a"],
            "points": {
                "10": {"p": [1201, 523, 367], "creation_time": 30, "score": 3},
                "2": {"p": [1200.1, 520, 360], "creation_time": 10, "score": 1},
                "3": {"p": [1207, 521, 363], "creation_time": 20, "score": 2, "note": "n"},
            },
        },
        "5": {"name": "empty", "points": {}, "metadata": {"winding_is_absolute": False, "k": 1}},
        "6": {"name": "wound", "points": {"2": {"p": [1300, 600, 400], "wind_a": 7}}},
    },
}


@pytest.fixture(scope="module")
def field():
    """4 fit voxels and 38.4 µm to a voxel."""
    return bp.Field(bp.load(bp.demo_folder(), field="grad_mag", device="cpu"))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="in.json"):
    Path(name).write_text(json.dumps(content))
    return name


def loaded(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def masked(points, mask):
    return {name: column[mask] for name, column in points.items()}


def lines_of(path):
    """Check all that VC3D and the fitter ask for, and give each collection's points in order."""
    content, ids, lines = loaded(path), [], {}
    assert content["vc_pointcollections_json_version"] == "1"
    for key, each in content["collections"].items():
        assert (key.isdecimal(), type(each["name"]), len(each["color"])) == (True, str, 3)
        assert type(each["metadata"]["winding_is_absolute"]) is bool
        ids += (own := sorted(map(int, each["points"])))
        lines[each["name"]] = line = [each["points"][str(n)] for n in own]
        assert all(len(point["p"]) == 3 and "wind_a" in point for point in line)
        assert (np.diff([point["creation_time"] for point in line]) >= 0).all()
    assert len(set(ids)) == len(ids)
    return lines


def test_new_points(field):
    points = {"zyx": AXIS, "collection": ["a", "b", "a"], "winding": [1, np.nan, 2.5]}
    path = bp.write_points("p.json", points | {"note": ["é", "", None]}, field)
    lines = lines_of(path)
    assert [(p["p"], p["wind_a"], p.get("note")) for p in lines["a"] + lines["b"]] == [
        ([1160, 896, 42], 1, "é"),
        ([1180, 900, 400], 2.5, None),
        ([1164, 897, 240], None, None),
    ]
    (line,) = lines_of(bp.write_points("bare.json", AXIS, field, frame="um")).values()
    assert_allclose([point["p"] for point in line], AXIS[:, ::-1] * 38.4)
    assert lines_of(bp.write_points("none.json", AXIS[:0], field)) == {}


@pytest.mark.parametrize("frame", ["fit", ODD_SCALE])
@pytest.mark.parametrize("content", [FILE, {"collections": {"1": {"name": "e"}}, "k": 2}])
def test_points_that_were_not_edited_come_back_as_they_were(field, frame, content):
    points = bp.read_points(saved(content), field, frame=frame)
    points = pickle.loads(pickle.dumps(masked(points, np.s_[::-1])))
    path = bp.write_points("out.json", points, field, frame=frame)
    assert json.dumps(loaded(path)) == json.dumps(content)


def test_an_edit_keeps_all_else(field):
    points = masked(bp.read_points(saved(FILE), field, frame=ODD_SCALE), [0, 1, 3])
    points["zyx"][0, 2] += 1
    points["collection"][2] = "renamed"
    content = loaded(path := bp.write_points("out.json", points, field, frame=ODD_SCALE))
    assert [*lines_of(path)] == ["line", "empty", "renamed"]
    line, empty, wound = (content["collections"][key] for key in "456")
    assert (content["author"], line["tags"], line["color"]) == ({"tool": "x"}, ["a"], [255, 0, 51])
    assert empty["metadata"] == {"winding_is_absolute": False, "k": 1}
    assert wound["metadata"] == {"winding_is_absolute": True}
    assert line["points"]["2"] == FILE["collections"]["4"]["points"]["2"] | {"wind_a": None}
    assert line["points"]["10"]["p"][0] == pytest.approx(1201 + ODD_SCALE)
    assert str(line["points"]["10"]["p"][1:]) == "[523, 367]"
    nothing = loaded(bp.write_points("none.json", masked(points, np.zeros(3, bool)), field))
    assert (nothing["author"], [*nothing["collections"]]) == ({"tool": "x"}, ["4", "5", "6"])


@pytest.mark.parametrize("seed", range(25))
def test_random_edits_give_a_valid_file_with_those_edits(field, seed):
    rng, collections, tag = np.random.default_rng(seed), {}, 0
    for key in rng.permutation(4).tolist():
        collections[key] = {"name": f"c{key}", "points": (points := {})}
        for own in rng.permutation(14)[: rng.integers(6)].tolist():
            xyz, tag = rng.integers(500, 503, 3).tolist(), tag + 1
            points[own] = {"p": xyz, "creation_time": own // 2, "tag": tag, "rank": own}
    old = [point for each in collections.values() for point in each["points"].values()]
    scale = rng.uniform(1, 9)
    points = bp.read_points(saved({"collections": collections}), field, frame=scale)
    kept = rng.permutation(np.flatnonzero(rng.random(len(old)) < 0.8))
    new = {"zyx": AXIS, "collection": ["c0", "c1", "new"], "origin": [None] * 3}
    points = {name: np.concatenate([points[name][kept], new[name]]) for name in new}
    is_moved, is_given_away = rng.random((2, len(kept) + 3)) < 0.2
    points["zyx"][is_moved] += 0.01
    points["collection"][is_given_away] = "c2"
    points["note"] = np.arange(len(kept) + 3)
    path = bp.write_points(
        "out.json", masked(points, rng.permutation(len(kept) + 3)), field, frame=scale
    )
    lines = lines_of(path)
    assert sum(map(len, lines.values())) == len(kept) + 3
    for name, line in lines.items():
        ranks = []
        for point in line:
            row = int(point["note"])
            assert points["collection"][row] == name
            assert_allclose(point["p"][::-1], points["zyx"][row] * scale, 1e-12)
            before = old[kept[row]] if row < len(kept) else {}
            assert point.get("tag") == before.get("tag")
            if before and not is_moved[row]:
                assert str(point["p"]) == str(before["p"])
            if before and not is_given_away[row]:
                assert point["creation_time"] == before["creation_time"]
                ranks.append(point["rank"])
        assert ranks == sorted(ranks)


@pytest.mark.parametrize(
    ("name", "windings", "caution", "is_absolute"),
    [
        ("abs_winding.json", [1, 2, 3], None, True),
        ("abs_winding.json", [0, 2, 3], "above 0", True),
        ("relative_windings.json", [-1, 0, 3], None, False),
        ("relative_windings.json", np.nan, "two winding numbers", False),
        ("same_windings.json", np.nan, None, False),
        ("same_windings.json", 3, "expects no winding", False),
        ("any.json", [1, np.nan, 3], "drops the points without .* collection 'points'", False),
    ],
)
def test_the_fitters_roles(field, name, windings, caution, is_absolute):
    with pytest.warns(match=caution) if caution else warnings.catch_warnings(action="error"):
        bp.write_points(name, {"zyx": AXIS, "winding": windings}, field)
    (collection,) = loaded(name)["collections"].values()
    assert collection["metadata"] == {"winding_is_absolute": is_absolute}


def test_a_role_or_frame_that_does_not_suit_is_told(field):
    with pytest.warns(match=r"expects no winding.*'wound'"):
        bp.write_points("same_windings.json", bp.read_points(saved(FILE), field), field)
    with pytest.warns(match="as fit voxels, and this one is in pool voxels"):
        bp.write_points("same_windings.json", AXIS, field, frame="pool", force=True)


@pytest.mark.parametrize("frame", ["fit", "pool", "um", ODD_SCALE])
def test_a_csv_gives_text_back_exactly_and_holds_no_formula(field, frame):
    notes = ["=1+1", "'=x", "''-", " @a", "'plain", 'a,"b";\tc\r\nd', " é ", "\tx", "007", ""]
    zyx = np.random.default_rng(0).uniform(90, 180, (len(notes), 3))
    points = {"zyx": zyx, "note": notes, "collection": "+c", "winding": [-1.5, np.nan] * 5}
    rows = rows_of(path := bp.write_points("p.csv", points, field, frame=frame))
    assert [*rows[0]] == ["x", "y", "z", "collection", "winding", "note", "frame"]
    scale = {"fit": 4, "pool": 1, "um": 38.4}.get(frame, frame)
    assert_allclose([[float(row[axis]) for axis in "zyx"] for row in rows], zyx * scale, 1e-12)
    assert not any(
        row[n].lstrip(" ")[:1] in [*"=+-@\t"] for row in rows for n in ("note", "collection")
    )
    back = bp.read_points(path, field)
    assert (back["note"].tolist(), set(back["collection"])) == (notes, {"+c"})
    assert_allclose(back["zyx"], zyx, 1e-12)
    assert_array_equal(back["winding"], points["winding"])
    assert bp.write_points("q.csv", back, field, frame=frame).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n1160,896,42\n",
        "Marks of Zoë\r\n\r\nFrame;Z;Y;X;;\r\nPool;10,5;224;290;;\r\n;;;;;\r\n",
        'sep=\t\n"z"\t"note"\t"x"\t"y"\n42\ta, b\t1160\t896\n',
        "x, y, z, frame\n580, 448, 21, 2\n",
        "index,axis-0,axis-1,axis-2\n0.0,10.5,224.0,290.0\n",
    ],
)
def test_a_csv_as_spreadsheets_and_napari_save_it(field, text, encoding):
    Path("p.csv").write_bytes(text.encode(encoding))
    assert_array_equal(bp.read_points("p.csv", field)["zyx"], AXIS[:1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n", "no header line"),
        ("x;y;z\n1,234;2;3\n", "'1,234' as x on line 2"),
        ("x;y;z\n1.234;2,5;3\n", "'1.234' as x"),
        ("x;y;z\n1.234;2;3\n", "'1.234' as x"),
        ("x,y,z\n1,2\n", "'' as z"),
        ("x,y,z\n1,5,2,3\n", "more cells on line 2"),
        ("x,y,z,X\n1,2,3,4\n", "two columns for 'x'"),
        ("x,y,z,frame\n1,2,3,fit\n1,2,3,um\n", "both 'fit' and 'um'"),
        ("x,y,z,frame\n1,2,3,mm\n", "no frame 'mm'"),
        ('x,y,z,note\n1,2,3,"a\n4,5,6,b\n', "not valid CSV"),
        ("axis-0,axis-1,axis-2,axis-3\n1,2,3,4\n", "more than three axes"),
    ],
)
def test_a_doubtful_csv_is_refused(field, text, cause):
    Path("p.csv").write_text(text)
    with pytest.raises(bp.BrickpoolError, match=rf"p\.csv.*{cause}"):
        bp.read_points("p.csv", field)


def test_a_csv_keeps_further_columns_and_becomes_json(field):
    Path("p.csv").write_text("Who;x;y;z;dz\nme;1160;896;42;-1\nyou;1;2;3;4\n")
    points = masked(bp.read_points("p.csv", field), [0])
    with bp.write_points("p.csv", points, field, force=True).open(encoding="utf-8-sig") as file:
        assert [row[-3:] for row in csv.reader(file)] == [
            ["frame", "Who", "dz"],
            ["fit", "me", "-1"],
        ]
    assert lines_of(bp.write_points("p.json", points, field))["points"][0]["p"] == [1160, 896, 42]


def zyx_of(path):
    content = loaded(path)
    assert content["points"] == content["control_points"]
    return np.array([[point[axis] for axis in "zyx"] for point in content["points"]])


def test_a_new_umbilicus(field):
    path = bp.write_umbilicus("u.json", AXIS[::-1], field)
    assert_array_equal(zyx_of(path), 4 * AXIS)
    assert loaded(path)["metadata"] == {"voxelsize_um": 9.6}


@pytest.mark.parametrize("frame", ["fit", ODD_SCALE])
def test_an_umbilicus_keeps_what_was_not_edited(field, frame):
    given = write_umbilicus(Path("in.json"), (4 * AXIS[::-1]).astype(int), by="me")
    zyx = bp.read_umbilicus(given, field, frame=frame)
    assert (type(zyx.max()), zyx.mean(0).shape) == (np.float64, (3,))
    same = bp.write_umbilicus("same.json", zyx, field, frame=frame)
    assert json.dumps(loaded(same)) == given.read_text()
    zyx[1, 1:] += 1
    content = loaded(
        bp.write_umbilicus("u.json", np.vstack([zyx[1:], (150, 1, 1)]), field, frame=frame)
    )
    moved, untouched, new = content["control_points"]
    assert json.dumps(untouched) == '{"x": 1180, "y": 900, "z": 400, "score": 100}'
    assert (moved["score"], repr(moved["z"]), "score" in new) == (100, "240", False)
    assert content["metadata"]["by"] == "me"
    assert_allclose(bp.read_umbilicus("u.json", field)[:2], zyx[1:], 1e-11)


@pytest.mark.filterwarnings("ignore:.*The fitter would misplace")
@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("frame", ["fit", "pool", 2.5])
@pytest.mark.parametrize(("here", "there"), [(1, 1), (2, 2), (1, 2), (2, 1), (0.3, 7)])
@pytest.mark.parametrize(
    ("scale", "stated"), [(None, {}), (2, {"voxelsize_um": 19.2}), (8, {"volume_width": 4608})]
)
def test_an_umbilicus_reads_back_in_any_dataset(field, scale, stated, here, there, frame, shift):
    for name, factor in (("a", here), ("b", there)):
        Path(name).mkdir()
        saved({"umbilicus": {"coordinate_scale": factor}}, f"{name}/spiral-scroll.json")
    given = write_umbilicus(Path("a/u.json"), AXIS * (scale or 4 / here), **stated)
    path = bp.write_umbilicus(
        "b/u.json", bp.read_umbilicus(given, field) + shift, field, frame=frame
    )
    assert_allclose(bp.read_umbilicus(path, field), AXIS + shift, 1e-11)
    if frame == "fit" and shift:
        assert_allclose(zyx_of(path) * there, 4 * (AXIS + shift))  # as the fitter takes it
    elif frame == "fit" and (stated or here == there):
        assert loaded(path) == loaded(given)


def test_an_umbilicus_that_the_fitter_would_misplace_is_told(field):
    given = write_umbilicus(Path("in.json"), 2 * AXIS, voxelsize_um=19.2)
    with pytest.warns(match="fitter would misplace"):
        bp.write_umbilicus("u.json", bp.read_umbilicus(given, field), field)


def test_a_field_without_units_needs_a_scale():
    dense = np.ones((1, 40, 40, 40), np.uint8)
    bare = bp.Field(bp.load(reference.write_sidecar(Path("v").absolute(), dense, (8, 8, 8))))
    with pytest.raises(bp.BrickpoolError, match=r"how many fit voxels.*Give that number"):
        bp.write_points("p.json", AXIS, bare)
    path = bp.write_umbilicus("u.json", AXIS / 10, bare, frame=4)
    assert_allclose(bp.read_umbilicus(path, bare), AXIS / 10)
    for write, data in (
        (bp.write_points, AXIS),
        (bp.write_umbilicus, AXIS),
        (bp.write_surface, GRID),
    ):
        with pytest.raises(bp.BrickpoolError, match="never written to"):
            write("v/meta.json", data, bare, frame=4, force=True)


def test_a_surface(field):
    grid = GRID.copy()
    grid[0, 0] = grid[2, 3, 1] = np.nan
    folder = bp.write_surface("s", grid, field)
    expected = np.where(np.isnan(grid).any(-1, keepdims=True), -1, 4 * grid)
    for axis, name in enumerate("zyx"):
        with Image.open(folder / f"{name}.tif") as image:
            assert image.mode == "F"
            assert_array_equal(np.asarray(image), expected[..., axis])
    assert loaded(folder / "meta.json") == {
        "type": "seg",
        "format": "tifxyz",
        "uuid": "s",
        "scale": [1 / 10, 1 / 20],
        "bbox": [[1200, 520, 360], [1248, 556, 460]],
    }


def test_several_surfaces_get_safe_folders(field):
    names = ["a/b", "A_B", "../up", "..", "", "NUL", "é" * 300]
    folder = bp.write_surface("all", {name: GRID + n for n, name in enumerate(names)}, field)
    assert [path.name for path in Path().iterdir()] == ["all"]
    back = bp.read_surfaces(folder, field)
    assert sorted(grid[0, 0, 0] for grid in back.values()) == [90 + n for n in range(len(names))]
    assert (bp.write_surface("one", {"a": GRID}, field) / "x.tif").exists()


def test_only_force_replaces_and_only_a_surface(field):
    folder = write_tifxyz(Path("s"), GRID)
    Image.new("L", (7, 6)).save(folder / "mask.tif")
    (folder / "layers").mkdir()
    (folder / "layers/mine.txt").write_text("mine")
    with pytest.raises(bp.BrickpoolError, match="force=True"):
        bp.write_surface(folder, GRID, field)
    bp.write_surface(folder, GRID, field, force=True)
    assert_array_equal(bp.read_surfaces(folder, field)["s"], GRID)
    assert (folder / "layers/mine.txt").read_text() == "mine"
    assert [path.name for path in Path().iterdir()] == ["s"]
    shutil.move(folder / "layers", "other")
    with pytest.raises(bp.BrickpoolError, match="no tifxyz surface"):
        bp.write_surface("other", GRID, field, force=True)
    with pytest.raises(bp.BrickpoolError, match="inside the tifxyz surface"):
        bp.write_points("s/meta.json", AXIS, field, force=True)
    with pytest.raises(bp.BrickpoolError, match="force=True"):
        bp.write_points(saved(FILE), AXIS, field)
    assert loaded("in.json") == FILE


def test_a_failed_write_leaves_the_old_surface(field, monkeypatch):
    def fail(*_):
        raise OSError("No space left")

    bp.write_surface("s", GRID, field)
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(bp.BrickpoolError, match="No space left"):
        bp.write_surface("s", GRID + 1, field, force=True)
    assert_array_equal(bp.read_surfaces("s", field)["s"], GRID)


@pytest.mark.parametrize(
    ("write", "name", "data", "frame", "cause"),
    [
        ("points", "p.json", AXIS * np.nan, "fit", "not finite"),
        ("points", "p.json", AXIS[:, :2], "fit", r"shaped \(N, 3\)"),
        ("points", "p.json", {"xyz": AXIS}, "fit", 'lack "zyx"'),
        ("points", "p.json", {"zyx": AXIS, "note": ["a"]}, "fit", '"note".*each of the 3'),
        ("points", "p.json", {"zyx": AXIS, "origin": [None]}, "fit", '"origin"'),
        ("points", "p.json", {"zyx": AXIS, "winding": np.inf}, "fit", '"winding"'),
        ("points", "p.csv", {"zyx": AXIS, "note": "\ud800"}, "fit", "no character"),
        ("points", "p.csv", AXIS, "mm", "no frame"),
        ("points", "p.txt", AXIS, "fit", r"\.json or \.csv"),
        ("points", "spiral-scroll.json", AXIS, "fit", "dataset's own file"),
        ("umbilicus", "u.json", AXIS[[0, 0]], "fit", "two or more z"),
        ("umbilicus", "u.json", [(1, 2, 3), (1, 2, 4)], "fit", "two different points at z"),
        ("umbilicus", "u.csv", AXIS, "fit", r"End the name in \.json"),
        ("surface", "s", {"a": GRID, "b": GRID - (90, 0, 0)}, "fit", "'b': 7 of its vertices"),
        ("surface", "s", GRID * np.inf, "fit", "infinite"),
        ("surface", "s", GRID * np.nan, "fit", "no quad"),
        ("surface", "s", np.ones((3, 3, 3)), "fit", "coincide"),
        ("surface", "s", AXIS, "fit", "rows, columns, 3"),
        ("surface", "s", {}, "fit", "no surface"),
    ],
)
def test_bad_input_writes_nothing(field, write, name, data, frame, cause):
    with pytest.raises(bp.BrickpoolError, match=cause):
        getattr(bp, f"write_{write}")(f"out/{name}", data, field, frame=frame)
    assert not any(Path().iterdir())


def test_the_manuals_example_runs(field):
    page = (Path(__file__).parents[2] / "docs/writing.md").read_text(encoding="utf-8")
    exec(page.split("```python\n")[1].split("```")[0], {})
    assert len(lines_of("checked.json")["winding 4"]) > 0
    assert rows_of(Path("faults.csv"))[0]["note"] == "two sheets merge"

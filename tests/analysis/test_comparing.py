"""`compare` and `hotspots` against dense NumPy in float64."""

import json
import threading
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.analysis import hotspots as searching
from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.convert.sample import synthetic_scroll as scroll
from napari_brickpool.core.progress import silent
from napari_brickpool.model.codegen import as_command, as_python
from napari_brickpool.model.comparison import ONLY_A, ONLY_B, only_in
from napari_brickpool.model.units import Constant, Constants, Name
from napari_brickpool.sources.run_names import distinct_names

import reference
from reference import sparse_bytes, with_gaps, write_sidecar

SHAPE, BRICK = (37, 21, 30), (8, 8, 8)
FEW_BRICKS = 12 * 4 * 8**3


def host(tensor):
    return tensor.cpu().numpy()


def field_of(array, **options):
    return bp.Field(bp.load(array, **options))


def marks(a, b):
    return ONLY_A * (~np.isnan(a) & np.isnan(b)) + ONLY_B * (np.isnan(a) & ~np.isnan(b))


def rows(table):
    return np.stack([table[axis] for axis in "zyx"], 1)


def check_table(table, values, start=(0, 0, 0), apart=16):
    voxels, sizes = rows(table) - start, np.abs(table["value"])
    assert_array_equal(table["value"], values[*voxels.T])
    assert (sizes > 0).all()
    assert (np.diff(sizes) <= 0).all()
    assert sizes.max(initial=0) == np.abs(np.nan_to_num(values)).max()
    assert all(np.abs(p - q).max() > apart for p, q in combinations(voxels, 2))


@pytest.mark.parametrize("is_paged", [False, True], ids=["resident", "paged"])
@pytest.mark.parametrize("seed", range(6))
def test_random_runs_give_numpys_difference(seed, is_paged, target, tmp_path):
    rng, is_normals = np.random.default_rng(seed), seed % 3 == 2
    names = ["nx", "ny"] if is_normals else ["grad_mag"]
    fields, dense = [], []
    for name, brick in ("a", BRICK), ("b", [BRICK, (4, 16, 6)][seed % 2]):
        stored = sparse_bytes(rng, len(names), SHAPE, brick)
        if is_normals:
            stored = np.maximum(stored, 1) * stored.any(0)
        path = write_sidecar(tmp_path / name, stored, brick, names=names)
        memory = 6000 * len(names) if is_paged else None
        roi = "z 3:37" if name == "a" else "y 0:19, x 5:30"
        pool = bp.load(path, roi=roi, memory=memory, paged=True, **target)
        scale = 0.3 if name == "a" or seed % 3 else 0.7
        calibration = None if is_normals else bp.Calibration(scale=scale, unit="m")
        fields.append(bp.Field(pool, calibration=calibration))
        values = reference.unit_normals(stored) if is_normals else with_gaps(stored) * scale
        dense.append(values[:, 3:, :19, 5:])
    a, b = dense
    expected = reference.degrees_between(a, b) if is_normals else (b - a)[0]

    result = bp.compare(*fields, memory=FEW_BRICKS if is_paged else None)
    assert (result.pool.resident, result.pool.roi) == (not is_paged, np.s_[3:37, 0:19, 5:30])
    assert (result.unit, result.pool.backend) == (
        "degrees" if is_normals else "m",
        target["backend"],
    )
    values, lone = host(result.read()), marks(a[0], b[0])
    assert_allclose(values, expected, 1e-6, 3e-5 * is_normals + 1e-12)
    assert_array_equal(only_in(values), lone)
    scaled = bp.Field(result.pool, calibration=bp.Calibration(scale=2, unit="halves"))
    assert_array_equal(only_in(host(scaled.read())), lone)
    valid = (~np.isnan(expected)).sum(1)
    mean = np.nansum(expected, 1) / np.where(valid, valid, np.nan)
    assert_allclose(host(result.preview("mean", axis=1)), mean, 1e-5, 1e-4)
    for mark, state in (ONLY_A, "only in a"), (ONLY_B, "only in b"):
        assert bp.probe(result, np.argwhere(lone == mark)[0] + (3, 0, 5))["state"] == state

    table, counts = searching.search(MaskedField(result), result.pool.storage.region, 9, 4, silent)
    check_table(table, values, (3, 0, 5), 4)
    assert counts == [valid.sum(), (lone == ONLY_A).sum(), (lone == ONLY_B).sum()]


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("no_data", [(None, None), (None, 0), (0, None), (7, 0)])
def test_absent_bricks_may_be_data(no_data, is_masked, target):
    arrays = [np.zeros((32, 64, 288), dtype) for dtype in (np.uint16, np.float32)]
    arrays[0][:, 32:] = 7 * (no_data[0] == 7)
    arrays[0][3, 4, 5], arrays[1][3, 4, 5], arrays[1][9, 40, 40] = 60000, 59999.5, -2
    mask = np.zeros(arrays[0].shape, np.uint8)
    mask[:, :10, :10] = mask[:, 50:, 280:] = 1
    fields = [field_of(x, no_data=n, **target) for x, n in zip(arrays, no_data, strict=True)]
    result = bp.compare(*fields, where_a=bp.load(mask, **target) if is_masked else None)
    a, b = (np.where(x == n, np.nan, x) for x, n in zip(arrays, no_data, strict=True))
    a[(mask == 0) & is_masked] = np.nan
    values, lone = host(result.read()), marks(a, b)
    assert_array_equal(values, b - a)
    assert_array_equal(only_in(values), lone)
    if no_data[0] != 7:
        assert result.pool.nbytes < 5 * 4 * 32**3
    states = {ONLY_A: "only in a", ONLY_B: "only in b", 0: "data"}
    if lone[0, 0, 200] or not np.isnan(values[0, 0, 200]):
        assert bp.probe(result, (0, 0, 200))["state"] == states[lone[0, 0, 200]]
    table, counts = searching.search(MaskedField(result), result.pool.storage.region, 5, 16, silent)
    check_table(table, values)
    assert counts == [np.isfinite(b - a).sum(), (lone == ONLY_A).sum(), (lone == ONLY_B).sum()]


def test_equal_voxels_and_equal_changes_are_exact(load):
    stored = sparse_bytes(np.random.default_rng(0), 2, SHAPE, BRICK)
    normals = bp.Field(load(np.maximum(stored, 1) * stored.any(0), ["nx", "ny"]))
    assert np.nanmax(host((same := bp.compare(normals, normals)).read())) == 0
    assert [len(column) for column in bp.hotspots(same).values()] == [0] * 4
    low, unit = stored[:1] // 2, bp.Calibration(scale=0.1, unit="m")
    high = low + (low > 0) * np.uint8(12)
    a, b = (bp.Field(load(x, [n]), calibration=unit) for x, n in ((low, "a"), (high, "b")))
    values = host(bp.compare(a, b).read())
    assert len(np.unique(values[~np.isnan(values)])) == 1


def test_channels_are_compared_one_by_one(target):
    a, b = np.ones((2, 2, 16, 16, 64), np.float32)
    a[:, 0, 0, 0] = b[:, 0, 0, 0] = np.inf
    b[1, 5, 6, 7], b[0, 9, 9, 50], b[0, 1, 1, 1], b[:, 2, 2, 2] = -4, 3, np.nan, np.nan
    result = bp.compare(field_of(a, **target), field_of(b, **target))
    a[:, 0, 0, 0] = b[:, 0, 0, 0] = 0
    assert_array_equal(host(result.read()), b - a)
    table, counts = searching.search(MaskedField(result), result.pool.storage.region, 5, 16, silent)
    assert (table["value"].tolist(), table["channel"].tolist()) == ([-5, 2], [1, 0])
    assert counts == [a[0].size - 1, 1, 0]


def test_only_a_paged_difference_needs_its_runs(tmp_path):
    stored = sparse_bytes(np.random.default_rng(1), 1, SHAPE, BRICK)
    a, b = (field_of(write_sidecar(tmp_path / name, stored, BRICK)) for name in "ab")
    resident, paged = bp.compare(a, b), bp.compare(a, b, memory=FEW_BRICKS)
    assert paged.pool.nbytes <= FEW_BRICKS
    b.pool.close()
    assert_array_equal(host(resident.read()), 0 * with_gaps(stored)[0])
    for work in paged.read, lambda: paged.preview("max"), lambda: bp.hotspots(paged):
        with pytest.raises(bp.BrickpoolError, match="compare them again"):
            work()
    with pytest.raises(bp.BrickpoolError, match="is closed"):
        bp.compare(a, b)


def test_what_cannot_be_compared_is_refused():
    ones = np.ones((8, 8, 8), np.uint8)

    def placed(name, value):
        field = field_of(ones)
        field.constants = Constants({name: Constant((value,), "a test")})
        return field

    a = bp.Field(bp.load(ones, roi="z 0:4"))
    a.constants = placed(Name.VOXEL, 2).constants
    others = {
        "shapes": field_of(ones[1:]),
        "kinds": bp.Field(bp.load(ones), kind="grad_mag"),
        "channels": field_of(np.stack([ones, ones])),
        "units": bp.Field(bp.load(ones), calibration=bp.Calibration(scale=1, unit="m")),
        "voxel sizes": placed(Name.VOXEL, 3),
        "offsets": placed(Name.OFFSET, 1),
        "regions": field_of(ones, roi="z 4:8"),
        "Expected a field": bp.load(ones),
    }
    for words, b in others.items():
        with pytest.raises(bp.BrickpoolError, match=words):
            bp.compare(a, b)
    assert bp.compare(a, field_of(ones)).voxel_size_um == (2, 2, 2)
    distances = bp.Field(bp.load(ones), kind="signed_distance")
    assert bp.compare(distances, distances).unit == "stored value"
    with pytest.raises(bp.DoesNotFit):
        bp.compare(a, a, memory=100)
    (cancel := threading.Event()).set()
    for work in lambda: bp.compare(a, a, cancel=cancel), lambda: bp.hotspots(a, cancel=cancel):
        with pytest.raises(bp.Cancelled):
            work()
    for bad in {"count": 0}, {"count": 2.5}, {"apart": -1}:
        with pytest.raises(bp.BrickpoolError, match="whole number"):
            bp.hotspots(a, **bad)
    with pytest.raises(bp.BrickpoolError, match="scalar field"):
        bp.hotspots(bp.Field(bp.load(np.stack([ones, ones])), kind="normals"))


def test_an_export_names_and_spares_both_runs(tmp_path):
    arrays = np.random.default_rng(2).integers(0, 4, (3, 8, 9, 10), np.uint8)
    paths = [tmp_path / folder / "volume.npy" for folder in ("old", "new", "mask")]
    for path, array in zip(paths, arrays, strict=True):
        path.parent.mkdir()
        np.save(path, array)
    unit = bp.Calibration(scale=0.5, unit="m")
    a, b = (bp.Field(bp.load(path), calibration=unit) for path in paths[:2])
    result = bp.compare(a, b, where_b=bp.load(paths[2]))
    for path in paths:
        with pytest.raises(bp.BrickpoolError, match="never written to"):
            bp.export(result, path, "max", force=True)
    bp.export(result, tmp_path / "max.npy", "max")
    text = (tmp_path / "max.npy.json").read_text()
    record = json.loads(text)
    assert (record["source"], record["unit"]) == ("difference (new - old)", "m")
    assert [run["source"] for run in record["compared"].values()] == [
        "old/volume.npy",
        "new/volume.npy",
    ]
    assert str(tmp_path) not in text

    whole = record | result.found.derivation.record
    exec(as_python([whole]), names := {})
    assert_array_equal(host(names["previews"][0]["max"]), np.load(tmp_path / "max.npy"))
    with pytest.raises(bp.BrickpoolError, match="Copy the Python"):
        as_command([whole])


@pytest.mark.parametrize("noise", [0, 1, 2.5])
@pytest.mark.parametrize("corner", [(16, 32, 48), (23, 25, 27), (47, 0, 41), (31, 17, 57)])
def test_a_raised_patch_is_the_first_row_and_only_one(corner, noise, target):
    rng = np.random.default_rng(3)
    a = rng.integers(50, 200, (64, 70, 75)).astype(np.float32)
    b = a + noise * rng.uniform(-1, 1, a.shape).astype(np.float32)
    b[*(slice(low, low + 16) for low in corner)] += 12
    result = bp.compare(field_of(a, **target), field_of(b, **target), memory="600KiB")
    table = bp.hotspots(result)
    check_table(table, b - a)
    inside = ((rows(table) >= corner) & (rows(table) < np.add(corner, 16))).all(1)
    assert np.flatnonzero(inside).tolist() == [0]
    if not noise:
        assert len(inside) == 1
        assert np.abs(rows(table)[0] - corner - 7.5).max() <= 4.5


@pytest.mark.parametrize("most_cells", [2**26, 400])
def test_a_seam_is_one_row_and_hides_no_smaller_fault(most_cells, monkeypatch):
    monkeypatch.setattr(searching, "_MOST_CELLS", most_cells)
    values = np.zeros((96, 97, 160), np.int16)
    values[:, :, 96:], values[10, 10, 10], values[80:83, 80, 20] = -10, 3, 2
    field = field_of(values)
    table = bp.hotspots(field)
    assert table["value"].tolist() == [-10, 3, 2]
    assert np.abs(rows(table)[0] - (47.5, 48, 127.5)).max() <= 6
    assert bp.hotspots(field, 1, roi="x 0:90")["value"].tolist() == [3]
    assert bp.hotspots(field, apart=75)["value"].tolist() == [-10, 3]
    assert bp.hotspots(field, where=bp.load(values < 3))["value"].tolist() == [-10, 2]


def test_the_slopes_of_a_hill_are_no_places():
    terraces = 5 - np.abs(np.arange(400) - 200) // 40
    table = bp.hotspots(field_of(np.tile(terraces.astype(np.uint8), (8, 8, 1))))
    assert (table["value"].tolist(), abs(table["x"][0] - 200) <= 1) == ([5], True)


def test_a_fill_that_is_a_value_is_listed():
    a = np.zeros((32, 32, 600), np.uint8)
    b = np.full(a.shape, 9, np.uint8)
    assert bp.hotspots(bp.compare(field_of(a), field_of(b, no_data=None)))["value"].tolist() == [9]


@pytest.mark.parametrize(
    ("names", "paths", "expected"),
    [
        (["n (las)"] * 2, ["/a/in/x", "/b/in/x"], ["n (a)", "n (b)"]),
        (["x", "x", "y"], ["/d/x.tif", "/d/x.npy", "/d/y"], ["x (x.tif)", "x (x.npy)", "y"]),
        (["x"] * 3, ["/a/1/x", "/a/2/x", "/b/1/x"], ["x (a/1)", "x (a/2)", "x (b/1)"]),
        (["x"] * 2, ["/a/x", "/a/x"], ["x", "x [1]"]),
        (
            ["n (p)", "n (q)"] * 2,
            ["/a/p", "/a/q", "/b/p", "/b/q"],
            ["n (p, a)", "n (q, a)", "n (p, b)", "n (q, b)"],
        ),
    ],
)
def test_shared_names_are_told_apart_by_their_paths(names, paths, expected):
    assert distinct_names(names, paths) == expected


def test_the_samples_second_run_has_its_planted_changes():
    folders = bp.demo_folder(), bp.demo_folder(run=2)
    planted = {"grad_mag": [scroll.PATCH, scroll.DIP], "normals": [scroll.TILT]}
    for name, boxes in planted.items():
        a, b = (field_of(folder, field=name) for folder in folders)
        assert b.found.name == f"{b.kind.label} (second_run)"
        result = bp.compare(a, b)
        for voxel, box in zip(rows(bp.hotspots(result, len(boxes))), boxes, strict=True):
            assert all(own.start <= at < own.stop for at, own in zip(voxel, box, strict=True))
        assert (only_in(host(result.read(scroll.HOLE))) == ONLY_A).all()
        assert (only_in(host(result.read(scroll.GAP))) == ONLY_B).mean() > 0.5
        assert result.voxel_size_um == a.voxel_size_um == b.voxel_size_um
    with pytest.raises(bp.BrickpoolError, match="1 or 2"):
        bp.demo_folder(run=3)

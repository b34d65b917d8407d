"""Angles, rankings, cuts, windings and density maps, against formulas."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.convert.sample import synthetic_scroll as scroll
from napari_brickpool.core.region import Region
from napari_brickpool.model.sections import Cutter, tilt_and_turn
from napari_brickpool.model.units import TYPED, Constant, Name
from napari_brickpool.sheets import ranking
from napari_brickpool.sheets.density import splat
from napari_brickpool.sheets.plane import sheet_normal
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.sources.alignment import Placement

import reference
from reference import trilinear, with_gaps
from traces import flat_patch, rows_of, write_tifxyz

SHAPE = (20, 27, 31)


@pytest.fixture
def pairs():
    rng = np.random.default_rng(5)
    vectors = np.reshape((1, 0.2, 0.1), (3, 1, 1, 1)) + 0.2 * rng.normal(size=(3, *SHAPE))
    return reference.encode_normals(vectors) * (rng.random(SHAPE) > 0.3)


def degrees_off(pairs, points, normal):
    axes, _ = reference.trilinear_axes(reference.unit_normals(pairs), points)
    return reference.degrees_between(axes.T, np.reshape(normal, (3,) + (1,) * (axes.ndim - 1))).T


@pytest.mark.parametrize("batch", [2**22, 70])
def test_the_ranking_equals_numpy(load, pairs, monkeypatch, batch):
    monkeypatch.setattr(ranking, "_BATCH", batch)
    normals, corner = bp.Field(load(pairs, ["nx", "ny"])), np.array((1.125, 2.25, 1.375))
    steps = {  # and the samples that a quad's side takes
        "level": ((0, 3, 0), (0, 0, 3), 1),
        "steep": ((6, 1, 0), (0, 1, 7), 2),
        "leaning": ((1, 3, 0), (0, 0, 2), 1),
    }
    grids = {name: flat_patch(corner, a, b, (4, 6)) for name, (a, b, _) in steps.items()}
    grids["level"][-1, -1] = np.nan
    others = {"away": grids["level"] + 500, "a line": grids["level"][:1]}
    table = bp.check_surfaces(normals, {"away": others["away"], **grids, **others})
    assert table["surface"].tolist() == ["steep", "leaning", "level", "away", "a line"]
    assert table["quads"].tolist() == [15, 15, 14, 14, 0]
    assert_array_equal(table["median_degrees"][3:], np.nan)
    assert_array_equal(table["coverage"][3:], (0, np.nan))
    for row, name in enumerate(table["surface"][:3]):
        down, across, per_side = map(np.array, steps[name])
        first, shape = corner + (down + across) / per_side / 2, (3 * per_side, 5 * per_side)
        points = flat_patch(first, down / per_side, across / per_side, shape).reshape(-1, 3)
        normal = np.cross(down, across)
        angles = degrees_off(pairs, points[: table["quads"][row] * per_side**2], normal)
        scores = [table[each][row] for each in ("median_degrees", "p90_degrees", "coverage")]
        answer = *np.nanpercentile(angles, (50, 90)), np.isfinite(angles).mean()
        assert_allclose(scores, answer, atol=1e-3)
        there = degrees_off(pairs, np.array([[table[axis][row] for axis in "zyx"]]), normal)
        assert_allclose(there, np.nanpercentile(angles, 90, method="higher"), atol=1e-3)


def test_a_malformed_surface_is_named(load, pairs):
    with pytest.raises(bp.BrickpoolError, match="the surface flat"):
        bp.check_surfaces(bp.Field(load(pairs, ["nx", "ny"])), {"flat": np.ones((4, 3))})


def test_angles_are_those_in_space_where_voxels_are_not_cubes(tmp_path):
    """Sheets at 45 degrees, in voxels that are twice as long in z."""
    pairs = reference.encode_normals(np.ones((3, *SHAPE)) * np.reshape((1, 0, 1), (3, 1, 1, 1)))
    z, _, x = np.indices(SHAPE)
    normals, height = (
        bp.Field(bp.load(reference.write_sidecar(tmp_path / own[0], dense, (8, 8, 8), names=own)))
        for dense, own in ((pairs, ["nx", "ny"]), ((1 + 2 * z + x)[None].astype("u1"), ["c"]))
    )
    for field in (normals, height):
        field.constants = field.constants.edited({Name.VOXEL: Constant((8, 4, 4), TYPED)})
    sheet = flat_patch((12, 4, 4), (0, 3, 0), (-1, 0, 2), (4, 4))
    assert bp.check_surfaces(normals, {"": sheet})["p90_degrees"][0] < 0.5
    assert bp.sample_line(normals, [(3, 5, 3), (8, 5, 13)])["degrees_to_line"].max() < 0.5
    plane = bp.sample_plane(height, point := (10, 13, 15), normals.sample(point), size=9)
    assert_allclose(plane.cpu(), 36, atol=0.1)
    assert_allclose(tilt_and_turn(sheet_normal(Sampler(normals), point)), (26.6, 90), atol=0.3)


def test_the_picture_of_angles(load, pairs):
    grid = flat_patch((3.125, 2.25, 1.375), (3, 4, 0), (0, 0, 5), (4, 6))
    picture = bp.sample_surface(bp.Field(load(pairs, ["nx", "ny"])), grid, statistic="angle")
    points = flat_patch(grid[0, 0], (0.6, 0.8, 0), (0, 0, 1), (16, 26))
    assert_allclose(picture.cpu(), degrees_off(pairs, points, (0.8, -0.6, 0)), atol=1e-3)


@pytest.fixture
def sample(target):
    pools = (bp.load(bp.demo_folder(), field=name, **target) for name in ("grad_mag", "normals"))
    return tuple(map(bp.Field, pools))


def test_true_sheets_score_well_and_one_across_them_worst(sample):
    surfaces = bp.read_surfaces(bp.demo_folder() / "traces/patches", sample[1])
    for name, spread in (("inner-sheet", 0), ("outer-sheet", 0), ("cuts-across", 1)):
        turns = scroll.truth(*surfaces[name].T.astype(float)).winding % 1
        assert np.nanmax(turns) - np.nanmin(turns) == pytest.approx(spread, abs=0.02)
    table = bp.check_surfaces(sample[1], surfaces)
    assert table["surface"][:2].tolist() == ["cuts-across", "jumps-sheets"]
    assert table["median_degrees"][0] > 60
    assert table["p90_degrees"][1] > 10
    assert table["median_degrees"][2:].max() < 3
    assert table["coverage"][2:].min() > 0.95
    noise = np.random.default_rng(0).normal(0, 0.15, surfaces["inner-sheet"].shape)
    table = bp.check_surfaces(sample[1], surfaces | {"noisy": surfaces["inner-sheet"] + noise})
    assert table["surface"][1:3].tolist() == ["jumps-sheets", "noisy"]
    assert table["median_degrees"][1] < table["median_degrees"][2]


def test_radial_lines_count_their_windings(sample):
    """The truth is the formula's, over the parts of each line where it has data."""
    whole_lines = 0
    for z, turn in np.random.default_rng(0).uniform((70, -0.45), (140, 0.45), (40, 2)):
        ends = scroll.on_sheet(np.full(2, z), np.full(2, turn), np.array((2.0, 8.0)))
        counted = bp.count_windings(*sample, ends)
        truth = scroll.truth(*np.linspace(*ends, 20_000).T)
        crossed = np.abs(np.diff(truth.winding))[truth.has_data[1:]].sum()
        assert counted["windings"] == pytest.approx(crossed, rel=0.02)
        assert counted["gap_share"] == pytest.approx(1 - truth.has_data.mean(), abs=0.02)
        assert bp.count_windings(*sample, ends[::-1]) == pytest.approx(counted, abs=1e-6)
        if truth.has_data.all():
            whole_lines += 1
            assert counted["windings"] == pytest.approx(6, rel=0.02)
    assert whole_lines


def test_windings_count_base_voxels_and_the_angle(scroll_1, tmp_path):
    """Byte 40 is 0.01 windings to a base voxel, and 16 of those make a voxel."""
    bent = [(3, 2, 1), (3, 2, 11), (3, 8, 19), (9, 8, 19)]
    assert bp.count_windings(*scroll_1, bent) == pytest.approx(
        {"windings": 18 * 0.16, "gap_share": 0, "length": 26}
    )
    assert bp.count_windings(*scroll_1, [(3, 3, 19.5), (3, 3, 29.5)]) == pytest.approx(
        {"windings": 4 * 0.16, "gap_share": 0.6, "length": 10}
    )
    mask = np.ones((1, *SHAPE), np.uint8) * (np.arange(31) < 7)
    where = bp.load(reference.write_sidecar(tmp_path / "mask", mask, (8, 8, 8)))
    assert bp.count_windings(*scroll_1, bent[:2], where=where) == pytest.approx(
        {"windings": 5.5 * 0.16, "gap_share": 0.45, "length": 10}
    )
    nowhere = bp.count_windings(*scroll_1, [(3, 3, 25), (3, 3, 29)])
    assert (np.isnan(nowhere["windings"]), nowhere["gap_share"]) == (True, 1)
    density, normals = scroll_1
    uncalibrated = bp.Field(density.pool, calibration=bp.Calibration(scale=1, unit="bytes"))
    for fields, line, cause in (
        ((normals, density), bent, "needs normals"),
        ((uncalibrated, normals), bent, "grad_mag_factor"),
        (scroll_1, bent[:1], "no length"),
        (scroll_1, [(0, 0, 0), (0, 0, 1e8)], "the limit is"),
    ):
        with pytest.raises(bp.BrickpoolError, match=cause):
            bp.count_windings(*fields, line)


@pytest.fixture
def scroll_1(tmp_path):
    """Even sheets across x in Scroll 1's units, with no data from x = 24."""
    inputs, groups = tmp_path / "lasagna_inputs", {}
    for name, values, suffix in (("grad_mag", [40], ""), ("nx", [255, 128], "_pair")):
        dense = np.zeros((len(values), *SHAPE), np.uint8)
        dense[..., :24] = np.reshape(values, (-1, 1, 1, 1))
        names = [f"s_{each}.ome.zarr/4" for each in (name, "ny")][: len(values)]
        path = inputs / f"s_{name}.ome.zarr.respool_g4{suffix}"
        reference.write_sidecar(path, dense, (8, 8, 8), names=names)
        groups |= {each[2:-11]: {"zarr": each, "scaledown": 4} for each in names}
    manifest = {"groups": groups, "grad_mag_factor": 0.25, "grad_mag_encode_scale": 1000}
    (inputs / "s.lasagna.json").write_text(json.dumps(manifest))
    return tuple(bp.Field(bp.load(inputs, field=name)) for name in ("grad_mag", "normals"))


def test_a_profile(load, pairs):
    line = np.array([(2, 3.1, 4), (2, 9.1, 12), (2, 9.1, 12), (7, 9.1, 12)])
    points = np.concatenate((np.linspace(*line[:2], 41)[1::2], np.linspace(*line[2:], 21)[1::2]))
    table = bp.sample_line(bp.Field(load(pairs[:1], ["c"])), line, step=0.5)
    assert_allclose(table["distance"], np.arange(0.25, 15, 0.5))
    assert_allclose(np.transpose([table[axis] for axis in "zyx"]), points)
    assert_allclose(table["value"], trilinear(with_gaps(pairs[:1]), points)[:, 0], atol=2e-4)
    table = bp.sample_line(bp.Field(load(pairs, ["nx", "ny"])), line[:2], step=0.5)
    assert_allclose(table["degrees_to_line"], degrees_off(pairs, points[:20], (0, 3, 4)), atol=1e-3)


def test_a_density_map(tmp_path, target):
    dense = np.ones((1, *SHAPE), np.uint8)
    dense[..., 16:] = 0
    field = bp.Field(bp.load(reference.write_sidecar(tmp_path / "v", dense, (8, 8, 8)), **target))
    points = np.random.default_rng(1).uniform(0, (19, 9, 19), (300, 3))
    strays = [(np.nan,) * 3, (-3, 5, 5), (5, 5, 1e30)]
    counts = bp.point_density(field, np.concatenate((points, strays)), cell=4).cpu().numpy()
    tents = [
        np.maximum(0, 1 - np.abs(np.clip(at, 2, 4 * n - 2)[:, None] - 4 * np.arange(n) - 2) / 4)
        for at, n in zip(points.T, (5, 7, 8), strict=True)
    ]
    answer = np.einsum("pi,pj,pk->ijk", *tents)
    answer[(answer == 0) & (np.arange(8) >= 4)] = np.nan
    assert_allclose(counts, answer, atol=1e-5)
    assert np.nansum(counts) == pytest.approx(300)
    assert (counts[:, 3:, :4] == 0).all()
    placement, region = Placement.alone(field.pool.storage.source), Region((9, 0, 5), (10, 7, 31))
    part = splat(points, placement, region, 4, field.pool.device).cpu()
    assert_allclose(part, answer[2:3, :2, 1:], atol=1e-5)


def test_cuts_lie_on_the_surface_and_in_valid_quads():
    leaning = flat_patch((0, 0, 0), (2, 1, 0), (0, 0, 3), (5, 6)).astype("f4")
    leaning[2, 2] = np.nan
    level = flat_patch((3, 10, 0), (0, 1, 0), (0, 0, 1), (2, 3)).astype("f4")
    cutter = Cutter([leaning + 100, leaning, level, np.full((2, 2, 3), np.nan, "f4")])
    for z, lefts in ((3, [0, 9, 12]), (0, [0, 3, 6, 9, 12]), (8, [0, 3, 6, 9, 12]), (8.1, [])):
        segments, owners = cutter.cut(0, z)
        answer = np.reshape([[(z, z / 2, x), (z, z / 2, x + 3)] for x in lefts], (-1, 2, 3))
        assert_allclose(np.sort(segments[owners == 1], 1), answer)
        assert (owners != 1).sum() == (2 if z == 3 else 0)
    assert_allclose(cutter.cut(2, 13.5)[0][..., 0], 2 * cutter.cut(2, 13.5)[0][..., 1])


def test_the_command_writes_the_same_table(brickpool, tmp_path):
    folder = bp.demo_folder()
    code, said = brickpool("check-surfaces", folder, folder / "traces/patches", "-o", "r.csv")
    normals = bp.Field(bp.load(folder, field="normals"))
    table = bp.check_surfaces(normals, bp.read_surfaces(folder / "traces/patches", normals))
    rows = rows_of(tmp_path / "r.csv")
    assert (code, said.splitlines()[2].split()[-1]) == (0, "cuts-across")
    assert "fit voxels, 4 to a pool voxel" in said
    for name, column in table.items():
        assert [row[name] for row in rows] == list(map(str, column))
    assert_allclose([float(row["file_x"]) for row in rows], 4 * table["x"])


def test_the_command_names_what_it_could_not_check(brickpool, tmp_path, pairs):
    path = reference.write_sidecar(tmp_path / "n", pairs, (8, 8, 8), names=["nx", "ny"])
    mask = np.ones((1, *SHAPE), np.uint8) * (np.arange(31) < 12)
    reference.write_sidecar(tmp_path / "mask", mask, (8, 8, 8))
    grid = 2 * flat_patch((5, 1, 2), (0, 3, 0), (0, 0, 3), (8, 8))
    for name, zyx in (("=1+1", grid), ("damaged", grid), ("empty", grid * np.nan)):
        write_tifxyz(tmp_path / "all" / name, zyx)
    (tmp_path / "all/damaged/y.tif").write_bytes(b"")
    assert "With 2, 100%" in brickpool("check-surfaces", path, "all")[0]
    command = "check-surfaces", path, "all", "--frame", "2", "--memory", "12KiB", "-o"
    assert "never written to" in brickpool(*command, "all/empty/r.csv")[0]
    reference.write_sidecar(tmp_path / "short", mask[:, 1:], (8, 8, 8))
    assert "Give one of the same shape" in brickpool(*command, "s.csv", "--where=short")[0]
    assert brickpool(*command, "r.csv")[0] == brickpool(*command, "m.csv", "--where=mask")[0] == 1
    good, *others = rows_of(tmp_path / "r.csv")
    assert (good["surface"], good["problem"]) == ("'=1+1", "")
    assert [(row["median_degrees"], row["problem"][:11]) for row in others] == [
        ("", "It has no q"),
        ("", "Cannot read"),
    ]
    assert float(rows_of(tmp_path / "m.csv")[0]["coverage"]) < 0.6 * float(good["coverage"])

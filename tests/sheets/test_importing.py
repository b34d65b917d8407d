"""Files land at their coordinates, or say why not."""

import json
import warnings

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import napari_brickpool as bp
from napari_brickpool.io import tifxyz
from napari_brickpool.sheets import importing

import reference
from traces import flat_patch, write_points, write_tifxyz, write_umbilicus

GRID = flat_patch((90, 130, 300), (4, 1, 0), (0, 2, 5), (6, 7))


@pytest.fixture(scope="module")
def field():
    """4 fit voxels, 4 base voxels and 38.4 µm to a voxel."""
    return bp.Field(bp.load(bp.demo_folder(), field="grad_mag", device="cpu"))


def read(folder, field, frame="pool"):
    (grid,) = bp.read_surfaces(folder, field, frame=frame).values()
    return grid


@pytest.mark.parametrize(
    ("frame", "scale"),
    [("fit", 4), (" Base Voxels", 4), ("pool", 1), ("µm", 38.4), (16, 16), ("0.5", 0.5)],
)
def test_frames(tmp_path, field, frame, scale):
    assert_allclose(read(write_tifxyz(tmp_path / "s", GRID * scale), field, frame), GRID, 1e-6)


@pytest.mark.parametrize(
    ("scale", "frame", "advice"),
    [
        (4, "pool", "100% of the points fall outside the data, taken as pool voxels. As fit v"),
        (16, "fit", "As units, 16 to a pool voxel, 100% lie on it"),
        (1, "fit", "As pool voxels, 100%"),
        (32, "fit", "As µm, 38.4 to a pool voxel, .* A scale of 32 (or 64 )?fits too"),
        (1e5, "fit", "No other scale fits"),
    ],
)
def test_a_misfit_is_told_with_a_better_scale(tmp_path, field, scale, frame, advice):
    with pytest.warns(UserWarning, match=advice):
        read(write_tifxyz(tmp_path / "s", GRID * scale), field, frame)


def test_a_frame_is_never_guessed(tmp_path):
    dense = np.ones((1, 40, 40, 40), np.uint8)
    path = reference.write_sidecar(tmp_path / "v", dense, (8, 8, 8))
    bare, folder = bp.Field(bp.load(path, roi=np.s_[:5])), write_tifxyz(tmp_path / "s", GRID)
    with pytest.raises(bp.BrickpoolError, match=r"how many fit voxels.*With 16, 100%"):
        read(folder, bare, "fit")
    with pytest.warns(UserWarning, match="outside the loaded region"):
        read(folder, bare, 16)
    for frame in ("4,5", 0, "nan", None, "-4"):
        with pytest.raises(bp.BrickpoolError, match="There is no frame"):
            read(folder, bare, frame)


def test_invalid_vertices_and_masks(tmp_path, field):
    grid = GRID.copy()
    grid[0, 0], grid[1, 1, 2], grid[2, 2, 0], grid[4, 1, 1] = np.nan, 1e39, -1, 3e38
    with np.errstate(over="ignore"):
        folder = write_tifxyz(tmp_path / "s", grid)
    mask = np.full((12, 21, 3), 255, np.uint8)
    mask[7, 13, 0] = mask[0, 20, 1] = 0
    Image.fromarray(mask).save(folder / "mask.tif", compression="tiff_lzw")
    grid[1, 1] = grid[2, 2] = grid[3, 4] = grid[4, 1] = np.nan
    assert_array_equal(read(folder, field), grid)
    tifffile.imwrite(folder / "mask.tif", mask[1:, :, 0])
    with pytest.raises(bp.BrickpoolError, match="no multiple"):
        read(folder, field)


@pytest.mark.parametrize(
    ("dtype", "kept", "hole"),
    [
        ("u1", 255, 254),
        ("?", True, False),
        ("u2", 65535, 254 * 257),
        ("u2", 255, 1),
        ("f4", 255, np.nan),
    ],
)
def test_a_mask_under_255_is_a_hole(tmp_path, field, dtype, kept, hole):
    folder, mask, grid = write_tifxyz(tmp_path / "s", GRID), np.full((6, 7), kept, dtype), GRID + 0
    mask[2, 3], grid[2, 3] = hole, np.nan
    tifffile.imwrite(folder / "mask.tif", mask)
    assert_array_equal(read(folder, field), grid)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("mask", np.eye(6, 7, dtype="u1"), r"mask\.tif hides the whole surface.*255"),
        ("mask", np.ones((6, 7), "f4"), "hides the whole surface"),
        ("mask", np.zeros((6, 7), bool), "hides the whole surface"),
        ("z", np.zeros((6, 7), "f4"), "no vertex with a z above 0"),
    ],
)
def test_a_surface_is_never_emptied_silently(tmp_path, field, name, values, cause):
    tifffile.imwrite(write_tifxyz(tmp_path / "s", GRID) / f"{name}.tif", values)
    with pytest.raises(bp.BrickpoolError, match=cause):
        read(tmp_path / "s", field)


def test_a_hole_of_zeros_does_not_spoil_a_perfect_sheet(tmp_path):
    pairs = reference.encode_normals(np.ones((3, 40, 40, 40)) * np.eye(3)[0, :, None, None, None])
    path = reference.write_sidecar(tmp_path / "v", pairs, (8, 8, 8), names=["nx", "ny"])
    normals, sheet = bp.Field(bp.load(path)), flat_patch((20, 2, 2), (0, 4, 0), (0, 0, 4), (9, 9))
    write_tifxyz(tmp_path / "s/whole", sheet)
    sheet[3:6, 3:6] = 0
    write_tifxyz(tmp_path / "s/holed", sheet)
    table = bp.check_surfaces(normals, bp.read_surfaces(tmp_path / "s", normals, frame="pool"))
    assert dict(zip(table["surface"], table["quads"], strict=True)) == {"whole": 64, "holed": 48}
    assert_allclose([table["median_degrees"], table["p90_degrees"]], 0, atol=0.01)


def test_tiffs_as_programs_write_them(tmp_path, field):
    folder = write_tifxyz(
        tmp_path / "s", GRID, {"scale": "none"}, tile=(16, 16), compression="zlib"
    )
    lzw = {"compression": "tiff_lzw", "tiffinfo": {317: 3}}
    Image.fromarray(GRID[..., 2].astype("f4")).save(folder / "x.tif", **lzw)
    (folder / "y.tif").unlink()
    tifffile.imwrite(folder / "z.tif", GRID[..., 0].astype(">f4"), compression="lzw", predictor=3)
    tifffile.imwrite(folder / "Y.TIFF", GRID[..., 1].astype(">u2"))
    for given in (folder, folder / "meta.json", f'"{folder}/x.tif" ', tmp_path):
        assert_array_equal(read(given, field), GRID)


def with_a_missing_tile(path):
    tiles = iter([np.ones((16, 16), "f4"), None])
    tifffile.imwrite(path, tiles, shape=(16, 32), dtype="f4", tile=(16, 16))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "lacks x.tif"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        (lambda path: path.write_text("<html>"), "not a TIFF"),
        (lambda path: tifffile.imwrite(path, np.ones((7, 6), "f4")), "differ in size"),
        (lambda path: tifffile.imwrite(path, np.ones((6, 7), "u1")), "not coordinates"),
        (lambda path: tifffile.imwrite(path, np.ones((2, 6, 7), "f4")), "several pages"),
        (lambda path: tifffile.imwrite(path, shape=(6000, 6000), dtype="f4"), "the limit is"),
        (
            with_a_missing_tile,
            "never",
        ),
        (lambda path: path.with_suffix(".tiff").touch(), "Remove one"),
    ],
)
def test_a_damaged_surface_is_named(tmp_path, field, damage, cause):
    write_tifxyz(tmp_path / "good", GRID)
    damage(write_tifxyz(tmp_path / "bad", GRID) / "x.tif")
    with pytest.raises(bp.BrickpoolError, match=rf"bad.*{cause}"):
        bp.read_surfaces(tmp_path, field, frame="pool")


def test_a_folder_of_surfaces(tmp_path, field, monkeypatch):
    for name in ("b", "a/1", "a/2", ".hidden", "__MACOSX/b"):
        write_tifxyz(tmp_path / name, GRID)
    (tmp_path / "a/z.tif").touch()
    assert list(bp.read_surfaces(tmp_path, field, frame="pool")) == ["a/1", "a/2", "b"]
    for file in (tmp_path / "b").glob("*.tif"):
        file.unlink()
    assert list(importing.open_surfaces([tmp_path]).problems) == ["b"]
    monkeypatch.setattr(importing, "MAX_TOTAL_VERTICES", 50)
    with pytest.raises(bp.BrickpoolError, match="Open fewer"):
        bp.read_surfaces(tmp_path, field)
    monkeypatch.setattr(tifxyz, "MAX_DEPTH", 0)
    with pytest.raises(bp.BrickpoolError, match="is no tifxyz"):
        bp.read_surfaces(tmp_path, field)


@pytest.mark.parametrize("has_meta", [False, True])
def test_no_export_overwrites_a_surface(tmp_path, field, has_meta):
    folder = write_tifxyz(tmp_path / "s", GRID)
    (folder / "x.tif").rename(folder / "X.TIFF")
    if not has_meta:
        (folder / "meta.json").unlink()
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for name in ("z.tif", "X.TIFF", "mask.tif"):
        with pytest.raises(bp.BrickpoolError, match="never written to"):
            bp.export(field, folder / name, "max")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_exports_named_after_their_axes_are_no_surface(tmp_path, field):
    for axis, statistic in zip("zyxz", ("max", "max", "max", "count"), strict=True):
        bp.export(field, tmp_path / f"{axis}.tif", statistic, axis=axis)
    assert_array_equal(tifffile.imread(tmp_path / "z.tif"), field.preview("count"))


AXIS = np.array([(10.0, 224, 290), (100, 225, 295), (180, 223, 288)])


def test_an_umbilicus_in_each_layout(tmp_path, field):
    path, given = tmp_path / "u.json", 4 * AXIS[[2, 0, 1, 0]]
    objects = json.loads(write_umbilicus(path, given).read_text())["control_points"]
    for content in ({"control_points": objects}, objects, given.tolist(), {"points": objects}):
        path.write_text(json.dumps(content), encoding="utf-16")
        assert_array_equal(bp.read_umbilicus(path, field), AXIS)
    (tmp_path / "spiral-scroll.json").write_text('{"umbilicus": {"coordinate_scale": 2}}')
    assert_array_equal(bp.read_umbilicus(write_umbilicus(path, 2 * AXIS), field), AXIS)
    with pytest.warns(UserWarning, match="As units, 16 to a pool voxel"):
        bp.read_umbilicus(write_umbilicus(path, 8 * AXIS), field)


def test_an_umbilicus_may_run_far_past_the_data(tmp_path, field):
    long = np.array([(z, 224, 290) for z in (-900, -500, 800, 5000)])
    with warnings.catch_warnings(action="error"):
        assert_array_equal(
            bp.read_umbilicus(write_umbilicus(tmp_path / "u", 4 * long), field), long
        )
    with pytest.warns(UserWarning, match="fall outside the data"):
        bp.read_umbilicus(write_umbilicus(tmp_path / "u", 4 * long[2:]), field)


def test_point_collections(tmp_path, field):
    path = write_points(tmp_path / "p.json", first=4 * GRID[0], none=GRID[0, :0], last=4 * GRID[1])
    points = bp.read_points(path, field)
    assert_array_equal(points["zyx"], GRID[:2].reshape(-1, 3))
    assert points["collection"].tolist() == ["first"] * 7 + ["last"] * 7
    assert points["winding"].tolist() == [0] * 7 + [2] * 7
    one = {"name": "same", "points": {"0": {"p": [1200, 520, 360], "wind_a": None}}}
    path.write_text(json.dumps({"collections": {"3": one, "7": one}}))
    points = bp.read_points(path, field)
    assert points["collection"].tolist() == ["same (3)", "same (7)"]
    assert_array_equal(points["winding"], np.nan)
    assert bp.read_points(write_points(path), field)["zyx"].shape == (0, 3)


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (bp.read_umbilicus, '{"collections": {}}', "no umbilicus"),
        (bp.read_umbilicus, '[{"x": 1, "y": 2}]', r"lacks the key points\.0\.z"),
        (bp.read_umbilicus, "[[1, 2, NaN]]", "bad points"),
        (bp.read_umbilicus, "[[1, 2, 3], [1, 2]]", "bad points"),
        (bp.read_umbilicus, "[[1, 2, 3], [1, 5, 3]]", "two different points at z = 1"),
        (bp.read_points, "[[1, 2, 3]]", 'no "collections"'),
        (bp.read_points, '{"collections": {"0": {"points": {"4": {"p": [1, 2]}}}}}', r"points\.4"),
        (bp.read_points, '{"vc_pointcollections_json_version": "2", "collections": {}}', "only 1"),
        (bp.read_points, '{"collections": {"0": ', "not valid JSON"),
    ],
)
def test_a_bad_file_is_named(tmp_path, field, reader, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(bp.BrickpoolError, match=rf"a\.json.*{cause}"):
        reader(tmp_path / "a.json", field)

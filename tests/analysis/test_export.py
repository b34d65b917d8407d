"""Exports read back as the exact result, say what they show, and are whole or absent."""

import csv
import json

import google_crc32c
import matplotlib
import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.io.maps import read_map
from napari_brickpool.model.index_lists import format_slices, pick_slices

import reference
import stores


def read_back(path):
    """By each format's own library."""
    if path.suffix == ".npy":
        return np.load(path), json.loads(path.with_suffix(".npy.json").read_text())
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as tiff:
            return tiff.asarray(), tiff.shaped_metadata[0]["brickpool"]
    entries, record = sparse.load_npz(path).tocoo(), json.loads(str(np.load(path)["brickpool"]))
    values = np.full(entries.shape, np.nan)
    values[entries.coords] = entries.data
    return values.reshape(record["shape"]), record


@pytest.fixture
def scroll(tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    data.density = bp.Field(bp.load(data.root, field="grad_mag"))
    data.normals = bp.Field(bp.load(data.root, field="normals"))
    data.values = np.where(data.gradient, data.gradient / 4000, np.nan)
    return data


@pytest.mark.parametrize("suffix", [".npy", ".tif", ".npz"])
def test_arrays(scroll, tmp_path, suffix):
    options = {"axis": "y", "roi": np.s_[:, 2:9], "slices": [8, 2, 4, 6]}
    paths = bp.export(scroll.density, tmp_path / f"a{suffix}", ["stdev", "min"], **options)
    assert [path.name for path in paths] == [f"a_stdev{suffix}", f"a_min{suffix}"]
    for path, name in zip(paths, ("stdev", "min"), strict=True):
        values, record = read_back(path)
        expected = reference.of_values(name, scroll.values[:, :, 2:9:2], 1)[0]
        assert_allclose(values, expected, rtol=1e-6, atol=1e-12)
        assert_array_equal(read_map(path), values)
        if suffix == ".npy":
            assert record.pop("crc32c") == google_crc32c.value(path.read_bytes())
        assert record == {
            "version": 1,
            "source": "scroll",
            "field": "gradient_magnitude",
            "kind": "gradient_magnitude",
            "region": "0:24,2:9,0:28",
            "statistic": name,
            "axis": "y",
            "slices": "8, 2:7:2",
            "voxel_size_um": [38.4] * 3,
            "unit": "windings per base voxel",
            "shape": [24, 28],
        }
    (path,) = bp.export(scroll.density, tmp_path / f"s{suffix}", "spacing", roi=9)
    assert_allclose(read_back(path)[0], 2.4 / scroll.values[0, 9], rtol=1e-6)
    mask = bp.load(bp.pack([scroll.gradient[0] // 50], tmp_path / "mask"))
    (path,) = bp.export(
        scroll.normals, tmp_path / f"n{suffix}", "slice", axis=2, roi=np.s_[..., 3], where=mask
    )
    values, record = read_back(path)
    expected = reference.unit_normals(scroll.pairs * (scroll.gradient >= 50))[..., 3]
    assert_allclose(values, expected, atol=1e-6)
    assert (record["statistic"], record["where"]) == ("slice", {"source": "mask"})


def test_a_tiff_knows_its_pixels(tmp_path):
    store = stores.write_ome(
        tmp_path / "a.zarr", {"0": np.ones((4, 5, 6), "u1")}, unit="micrometer", size=[8, 4, 2]
    )
    with Image.open(
        bp.export(bp.Field(bp.load(store)), tmp_path / "a.tif", "max", axis=1)[0]
    ) as tiff:
        assert_allclose(25400 / np.array(tiff.info["dpi"], float), (2, 8))


def test_a_png_has_each_pixel_and_a_colour_bar(scroll, tmp_path):
    offset = np.full((20, 28), 0.01)
    (path,) = bp.export(scroll.density, tmp_path / "a.png", ["max"], offset=offset, roi=np.s_[8:10])
    record, highest = (
        json.loads(Image.open(path).text["brickpool"]),
        np.fmax(*scroll.values[0, 8:10]),
    )
    assert (record["region"], record["offset"]) == ("8:10,0:20,0:28", {"array": [20, 28]})
    assert [panel["title"] for panel in record["panels"]] == ["max", "corrected max"]
    figure, pictures = np.asarray(Image.open(path)), reference.png_panels(path, (20, 28))
    cases = zip(
        record["panels"], pictures, ("plasma", "PiYG"), (highest, highest - 0.01), strict=True
    )
    for panel, picture, name, values in cases:
        colormap, (low, high), (y, x) = matplotlib.colormaps[name], panel["limits"], panel["corner"]
        assert_allclose(picture, 255 * colormap((values - low) / (high - low)), atol=5)
        bar = 255 * colormap(np.linspace(1, 0, 168))
        assert (np.abs(figure[y : y + 168, x:] - bar[:, None]).max((0, 2)) <= 8).sum() == 14


def test_tables_keep_text_as_text(tmp_path, dense):
    path = reference.write_sidecar(tmp_path / '=1+1, "巻物"', dense[:1], (8, 8, 8))
    field = bp.Field(
        bp.load(path), kind="signed_distance", calibration=bp.Calibration(scale=1, unit="=cmd|x")
    )
    for name in ("histogram", "profile", "summary"):
        (out,) = bp.export(field, tmp_path / "a.csv", name, roi="0:30")
        with out.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        expected = getattr(bp, name)(field, roi="0:30")
        for column in expected.keys() - {"unit"}:
            assert_array_equal([float(row[column] or "nan") for row in rows], expected[column])
        noted = [rows[-1][column] for column in ("source", "region", "statistic", "unit")]
        assert noted == [f"'{path.name}", "0:30,0:21,0:30", name, "'=cmd|x"]


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.png", "a.npz", "a.csv"])
def test_a_failed_export_leaves_the_old_file(scroll, tmp_path, monkeypatch, name):
    resource = pytest.importorskip("resource")
    (folder := tmp_path / "out").mkdir()
    statistic, limits = (
        "histogram" if name == "a.csv" else "mean",
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    bp.export(scroll.density, folder / name, statistic, roi="9:10")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(bp.BrickpoolError, match=f"Cannot write .*{name}"):
            bp.export(scroll.density, folder / name, statistic)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_exports_that_are_refused(scroll, tmp_path):
    np.save(offset := tmp_path / "map.npy", np.zeros((20, 28)))
    for name, statistic, options, message in (
        ("a.csv", "max", {}, "in .tif"),
        ("a.npy", "rose", {}, "in .csv"),
        ("a.npy", "slice", {}, "region has 24 along z"),
        ("a.csv", "summary", {"slices": "3"}, "takes only"),
        ("a.csv", ["summary", "rose"], {}, "one at a time"),
        ("map.npy", "max", {"offset": offset}, "never written to"),
        ("scroll/lasagna_inputs/las_nx.ome.zarr/a.npy", "max", {}, "never written to"),
    ):
        with pytest.raises(bp.BrickpoolError, match=message):
            bp.export(scroll.density, tmp_path / name, statistic, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["map.npy", "scroll"]


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8", "f4", "f8"])
def test_csr_round_trips(target, dtype):
    rng = np.random.default_rng(0)
    for shape in ((7, 9), (3, 7, 9), (1, 1)):
        values = (rng.integers(0, 3, shape) * rng.integers(0, 2**62, shape)).astype(dtype)
        if is_float := dtype[0] == "f":
            values[rng.random(shape) < 0.4] = np.nan
            values.flat[0] = -0.0
        matrix = bp.to_csr(torch.tensor(values, device=target["device"]))
        matrix.check_format()
        assert matrix.nnz == np.count_nonzero(~np.isnan(values) if is_float else values)
        assert_array_equal(matrix.toarray(), np.nan_to_num(values).reshape(-1, shape[-1]))
        back = bp.from_csr(matrix, shape=shape, device=target["device"])
        assert (back.device.type, back.shape) == (target["device"], shape)
        assert back.cpu().numpy().tobytes() == values.tobytes()
    assert bp.from_csr(bp.to_csr(np.zeros((2, 3), ">i4")[::-1])).tolist() == [[0] * 3] * 2


def test_slices_are_recorded_in_their_order():
    rng, region = np.random.default_rng(0), Region.whole((12, 1, 1))
    for _ in range(200):
        picks = rng.permutation(12)[: rng.integers(1, 13)]
        picks[rng.integers(4) :].sort()
        assert_array_equal(pick_slices(format_slices(picks), region, 0), picks)

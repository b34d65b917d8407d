import subprocess
import sys

import numpy as np
import pytest
import yaozarrs
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp

import reference
import stores


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    for module in ("convert.unpack", "io.zarr.ome_writer"):
        monkeypatch.setattr(f"napari_brickpool.{module}.CHUNK", 4)


def in_cubes(values, level):
    """`(C, z, y, x)` as `(C, coarse z, coarse y * coarse x, voxels of each)`."""
    side = 2**level
    padded = np.pad(values, [(0, 0), *((0, -n % side) for n in values.shape[1:])])
    z, y, x = (n // side for n in padded.shape[1:])
    cubes = padded.reshape(-1, z, side, y, side, x, side).transpose(0, 1, 3, 5, 2, 4, 6)
    return cubes.reshape(len(values), z, y * x, -1)


def unpacked(brickpool, sidecar, *options):
    assert brickpool("unpack", sidecar, "-o", "out.zarr", *options)[0] == 0
    yaozarrs.validate_zarr_store("out.zarr")
    group = zarr.open_group("out.zarr", mode="r")
    paths = [each["path"] for each in group.attrs["multiscales"][0]["datasets"]]
    return [group[path][...].reshape(-1, *group[path].shape[-3:]) for path in paths]


@pytest.mark.parametrize(("channels", "levels"), [(1, 5), (2, 1), (3, 4)])
def test_levels_are_means_of_the_valid_voxels(brickpool, tmp_path, channels, levels):
    dense = reference.sparse_bytes(np.random.default_rng(0), channels, (37, 21, 30), (8, 8, 8))
    if channels == 3:
        dense[:, 3:5, 2:4, 1:3] = np.eye(3, 8, dtype=np.uint8).reshape(3, 2, 2, 2)
    sidecar = reference.write_sidecar(tmp_path / "a", dense, (8, 8, 8))
    found = unpacked(brickpool, sidecar, "--roi", "3:36,2:,1:28", "--levels", levels)
    assert len(found) == levels
    assert_array_equal(found[0], dense[:, 3:36, 2:, 1:28])
    for level, values in enumerate(found):
        mean = reference.statistic("mean", in_cubes(found[0], level), 2).reshape(values.shape)
        assert_array_equal(values.any(0), ~np.isnan(mean[0]))
        is_clear = np.nan_to_num(mean).max(0) >= 0.5
        assert_array_equal(values[:, is_clear], np.floor(mean[:, is_clear] + 0.5))


@pytest.mark.parametrize("is_signed", [False, True])
def test_normals_are_averaged_as_axes(brickpool, tmp_path, dense, is_signed):
    """Upright sheets, whose stored sign flips from voxel to voxel."""
    rng, truth = np.random.default_rng(0), np.reshape([0, -0.6, 0.8], (3, 1, 1, 1))
    encode = reference.encode_signed if is_signed else reference.encode_normals
    stored = encode(rng.normal(truth, 0.1, (3, *dense.shape[1:]))) * dense.any(0)
    names = ["nx", "ny", "nz"][: len(stored)]
    found = unpacked(
        brickpool, reference.write_sidecar(tmp_path / "a", stored, (8,) * 3, names=names)
    )
    assert_array_equal(found[0], stored)
    for level, values in enumerate(found[1:], 1):
        axes = reference.mean_axis(in_cubes(stored, level), 2)[0].reshape(3, *values.shape[1:])
        valid = values.any(0)
        assert_array_equal(valid, ~np.isnan(axes[0]))
        sign = np.sign((axes * truth).sum(0) if is_signed else axes[0] + 1e-9)
        is_clear = valid & (is_signed | (np.abs(axes[0]) > 1e-4))
        expected = 128 + 127 * (axes * sign)[::-1][: len(stored)]
        assert_allclose(values[:, is_clear], expected[:, is_clear], atol=0.51)


def test_a_band_keeps_its_place_and_units_through_a_round_trip(brickpool, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    bp.pack(data.root)
    unpacked(brickpool, data.paths[1], "--fit-z", "41:79")
    multiscale = zarr.open_group("out.zarr").attrs["multiscales"][0]
    scale, shift = multiscale["datasets"][1]["coordinateTransformations"]
    assert multiscale["axes"][0]["unit"] == "micrometer"
    assert_allclose([scale["scale"], shift["translation"]], [[76.8] * 3, [10.5 * 38.4, 19.2, 19.2]])
    field = bp.Field(bp.load(bp.pack("out.zarr", "again"), device="cpu"))
    assert (field.unit, field.voxel_size_um) == ("windings per base voxel", (38.4,) * 3)
    assert_array_equal(field.pool.read(), data.gradient[:, 10:20])


def test_the_next_unpack_clears_what_a_killed_one_left(brickpool, tmp_path, sidecar, dense):
    dying = (
        "import os; from napari_brickpool.convert import unpack; "
        "unpack._Octree.write = lambda self, _: self.pyramid.write_chunk(0, (0, 0, 0), "
        "unpack.np.ones((2, 64, 64, 64), 'u1')) or os._exit(9); "
        "from napari_brickpool.cli.app import main; main()"
    )
    assert subprocess.call([sys.executable, "-c", dying, "unpack", sidecar, "-o", "out.zarr"]) == 9
    assert list(tmp_path.glob(".*.partial/*"))
    assert_array_equal(unpacked(brickpool, sidecar)[0], dense)
    assert {path.name for path in tmp_path.iterdir()} == {sidecar.name, "out.zarr"}


def test_mistakes_write_nothing(brickpool, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    bp.pack(data.root)
    before = set(tmp_path.rglob("*"))
    for options, message in (
        (("-o", data.inputs / "las_nx.ome.zarr"), "already exists"),
        (("-o", data.inputs / "las_nx.ome.zarr/9"), "inside the Zarr store"),
        (("-o", "a", "--levels", 0), "cannot be 0 levels"),
    ):
        assert message in brickpool("unpack", data.paths[0], *options)[0]
    assert before == set(tmp_path.rglob("*"))

"""Files and arrays load with no packing, and give NumPy's values."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
import zarr
from napari.layers import Image
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp

import stores

SHAPE = (9, 37, 45)


def stack(dtype="uint16", shape=SHAPE):
    values = np.random.default_rng(0).integers(0, 120, shape)
    return (values * (values > 20) * (1 if np.dtype(dtype).itemsize == 1 else 250)).astype(dtype)


def voxels(source, **options):
    with bp.load(source, device="cpu", **options) as pool:
        return pool.read().numpy()


def tiff(path, values, **options):
    tifffile.imwrite(path, values, **{"photometric": "minisblack"} | options)
    return path


def planes(folder, values):
    folder.mkdir()
    for z, plane in enumerate(values):
        tiff(folder / f"plane {z + 8}.tif", plane, compression="zlib")
    return folder


def npy(path, values):
    np.save(path, values)
    return path


SOURCES = {
    "array": lambda at, v: v,
    "Fortran order": lambda at, v: np.asfortranarray(v),
    "reversed view": lambda at, v: v[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "big-endian": lambda at, v: v.astype(v.dtype.newbyteorder(">")),
    "torch": lambda at, v: torch.from_numpy(v),
    "Dask": lambda at, v: da.from_array(v, (2, 20, 45)),
    "Zarr in memory": lambda at, v: zarr.array(v, chunks=(4, 10, 10)),
    "layer": lambda at, v: Image(v),
    "npy": lambda at, v: npy(at / "a.npy", v),
    "TIFF": lambda at, v: tiff(at / "a.tif", v),
    "tiled TIFF": lambda at, v: tiff(at / "a.TIFF", v, tile=(16, 16), compression="zstd"),
    "OME-TIFF": lambda at, v: tiff(at / "a.ome.tif", v, metadata={"axes": "ZYX"}),
    "planes": lambda at, v: planes(at / "planes", v),
    "Zarr of planes": lambda at, v: stores.write_array(at / "a.zarr", v, (1, *SHAPE[1:])),
    "shards": lambda at, v: stores.write_array(at / "a.zarr", v, **stores.SHARDED),
}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_keeps_its_type_and_its_zeros(tmp_path, source, dtype):
    values = stack(dtype)
    given = SOURCES[source](tmp_path, values)
    assert_array_equal(voxels(given)[0], values, strict=True)
    for no_data, answer in (("auto", values), (0, np.ma.masked_equal(values, 0))):
        field = bp.Field(bp.load(given, device="cpu", no_data=no_data, roi=np.s_[1:, 3:30]))
        assert_allclose(field.preview("stdev"), answer[1:, 3:30].astype(float).std(0), 1e-6)


@pytest.mark.parametrize(
    ("own", "held"),
    [("bool", "uint8"), ("int8", "int16"), ("float16", "float32"), ("int64", "float32")],
)
def test_other_types_convert_where_that_loses_nothing(own, held):
    assert_array_equal(voxels(stack(own))[0], stack(own).astype(held), strict=True)


@pytest.mark.parametrize(("dtype", "value"), [("float64", 0.1), ("int32", 2**24 + 1)])
def test_a_value_that_would_change_is_named_and_float32_is_offered(dtype, value):
    values = stack(dtype)
    values[-1, -1, -1] = value
    with pytest.raises(bp.BrickpoolError, match=rf"holds {value}.*dtype='float32'"):
        voxels(values)
    assert_array_equal(voxels(values, dtype=np.float32)[0], values.astype(np.float32))


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (stack("complex64"), {}, "holds complex64"),
        (stack()[0], {}, "has the shape"),
        (stack("float64") * 1e300, {"dtype": "float32"}, "Scale its values down"),
        (stack(), {"no_data": -1}, "cannot hold the no-data value -1"),
        (stack(), {"no_data": "zero"}, "not a no-data value"),
        (stack(), {"dtype": "uint8"}, "cannot be converted to uint8"),
        (stack(), {"t": 1}, "no time point 1"),
        (stack(), {"t": 0.5}, "not a time point"),
    ],
)
def test_bad_input_is_named(given, options, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        voxels(given, **options)


def test_a_files_name_does_not_make_it_a_scroll_field(tmp_path):
    path = tiff(tmp_path / "cells.sdt.tif", values := stack("uint8"))
    assert_allclose(bp.Field(bp.load(path, device="cpu")).preview("mean"), values.mean(0), 1e-6)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_masked_voxels_are_no_data(is_lazy):
    values = np.ma.masked_greater(stack(), 20_000)
    given = da.ma.masked_greater(da.from_array(stack()), 20_000) if is_lazy else values
    assert_allclose(bp.Field(bp.load(given, device="cpu")).preview("mean"), values.mean(0), 1e-6)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_bricks_of_the_fill_value_take_no_memory(fill):
    values = np.full((64, 128, 128), fill, np.float32)
    values[40, 100, 5], values[1, 2, 3] = 8, -0.5
    with bp.load(values, device="cpu") as pool:
        assert pool.nbytes < values.nbytes / 8
        assert_array_equal(pool.read()[0], values)
        assert_array_equal(pool.preview("count")[0], (~np.isnan(values)).sum(0))


@pytest.mark.parametrize("source", ["Fortran order", "torch", "npy", "big-endian"])
def test_a_load_makes_no_dense_copy(tmp_path, source):
    given = SOURCES[source](tmp_path, np.ones((512, 512, 512), np.uint16))
    voxels(stack())
    tracemalloc.start()
    try:
        with bp.load(given, device="cpu") as pool:
            assert pool.nbytes <= tracemalloc.get_traced_memory()[1] < 1.5 * pool.nbytes
    finally:
        tracemalloc.stop()


def test_a_failed_read_never_looks_like_zeros(tmp_path):
    def broken(block, block_id):
        if block_id[0] == 2:
            raise OSError("the disk is gone")
        return block

    with pytest.raises(bp.BrickpoolError, match="the disk is gone"):
        voxels(da.from_array(stack(), (3, -1, -1)).map_blocks(broken, dtype="uint16"))
    for path in (tiff(tmp_path / "a.tif", stack()), npy(tmp_path / "a.npy", stack())):
        path.write_bytes(path.read_bytes()[:20_000])
        with pytest.raises(bp.BrickpoolError, match=path.name):
            voxels(path)
    (planes(tmp_path / "planes", stack()) / "plane 10.tif").unlink()
    with pytest.raises(bp.BrickpoolError, match="one is missing"):
        voxels(tmp_path / "planes")


def test_a_paged_file_that_changes_raises(tmp_path):
    path = npy(tmp_path / "a.npy", values := stack(shape=(96, 64, 64)))
    with bp.load(path, device="cpu", paged=True, memory=values.nbytes // 2) as pool:
        npy(path, values[:-1])
        with pytest.raises(bp.BrickpoolError, match="changed"):
            pool.preview("max")


def turned(values, axes):
    return values.transpose(["tczyx".index(name) for name in axes])


@pytest.mark.parametrize("axes", ["tczyx", "tzcyx", "czytx", "xyzct"])
def test_declared_axes_are_turned(tmp_path, axes):
    values = stack(shape=(3, 2, 5, 11, 13))
    stored = turned(values, axes)
    given = [
        stores.write_array(tmp_path / "a.zarr", stored, (4,) * 5, 3, dimension_names=list(axes)),
        Image(stored, axis_labels=list(axes), rgb=False),
    ]
    if axes.endswith("yx"):
        given.append(tiff(tmp_path / "a.ome.tif", stored, metadata={"axes": axes.upper()}))
    for source in given:
        assert_array_equal(voxels(source, t=2), values[2])
        with pytest.raises(bp.BrickpoolError, match=r"series of 3 time points.*t=0"):
            voxels(source)


def test_four_unnamed_axes_are_channels_unless_a_time_is_given():
    values = stack(shape=(3, *SHAPE))
    assert_array_equal(voxels(values), values)
    assert_array_equal(voxels(values, t=1), values[1:2])


def test_a_movie_is_a_stack_along_t(tmp_path):
    frames = stack(shape=(12, 20, 30))
    path = tiff(tmp_path / "movie.tif", frames, imagej=True, metadata={"axes": "TYX"})
    field = bp.Field(bp.load(path, device="cpu", roi="t 2:12"))
    dark = field.preview("mean", axis="t", slices="2:6")
    ours = field.preview("max", axis="t", slices="6:12", offset=dark)
    assert_allclose(ours, (frames[6:] - frames[2:6].mean(0)).max(0), atol=1e-2)


def test_the_command_previews_a_series(brickpool, tmp_path):
    values = stack(shape=(3, *SHAPE))
    path = tiff(tmp_path / "series.tif", values, imagej=True, metadata={"axes": "TZYX"})
    assert "--t 0" in brickpool("preview", path, "--stat", "mean", "-o", "a.npy")[0]
    for flags, answer in (([], values[1]), (["--no-data", 0], np.ma.masked_equal(values[1], 0))):
        assert not brickpool("preview", path, "--stat", "mean", "--t", 1, *flags, "-o", "a.npy")[0]
        assert_allclose(np.load(tmp_path / "a.npy"), answer.mean(0), 1e-6)
    code, text = brickpool("info", path)
    assert (code, "uint16" in text, "3 time points" in text) == (0, True, True)

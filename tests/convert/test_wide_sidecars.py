"""Sidecars that keep 16-bit and float voxels, and what byte sidecars say about their losses."""

import json
import warnings

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool import compat

import reference
import stores

SHAPE = (20, 19, 30)


def volume(dtype, fill=0):
    values = np.random.default_rng(1).normal(0, 9000, SHAPE).astype(np.int64).astype(dtype)
    values[:8], values[9, 9] = fill, 0
    return values


def by_the_format(folder):
    """Read a wide sidecar of 8³ bricks with NumPy alone, as the manual describes it."""
    own = json.loads((folder / "meta.json").read_text())["napari_brickpool"]["voxels"]
    table = np.load(folder / "table.npy")
    bricks = np.fromfile(folder / "channel_0.raw", own["dtype"]).reshape(-1, 8, 8, 8)
    dense = bricks[table].transpose(0, 3, 1, 4, 2, 5).reshape(np.multiply(table.shape, 8))
    return dense[*map(slice, SHAPE)], own["no_data"], table


@pytest.mark.parametrize(
    ("dtype", "no_data", "fill"),
    [
        ("uint8", None, 0),
        ("uint8", 255, 255),
        ("uint16", "auto", 0),
        ("uint16", 0, 0),
        ("int16", -1024, -1024),
        ("float32", "auto", np.nan),
    ],
)
def test_a_pack_keeps_every_value_and_the_no_data_rule(
    tmp_path, brickpool, target, dtype, no_data, fill
):
    values, number = volume(dtype, fill), None if no_data == "auto" else no_data
    out = bp.pack([values], tmp_path / "wide", brick=8, no_data=no_data)
    stored, noted, table = by_the_format(out)
    assert_array_equal(stored, values, strict=True)
    assert (noted, table[0].any()) == (number, False)

    again = bp.pack(out, tmp_path / "again", brick=5)
    store = tmp_path / "back.zarr"
    assert not brickpool("unpack", out, "-o", store)[0]
    assert_array_equal(zarr.open(store)["0"][...].squeeze(), values, strict=True)
    answer = np.nanmean(np.where(values == number, np.nan, values.astype(float))[:, 10:], 0)
    for source in (out, again, store):
        with bp.load(source, **target) as pool:
            assert pool.no_data == number
            assert_array_equal(pool.read()[0].cpu().numpy(), values, strict=True)
            assert_allclose(bp.Field(pool).preview("mean")[10:].cpu(), answer, 1e-6)


def test_force_replaces_either_sort_of_sidecar_with_the_other(tmp_path):
    for dtype, no_data in (("uint16", None), ("uint8", 0), ("float32", None), ("int16", None)):
        out = bp.pack([volume(dtype)], tmp_path / "a", no_data=no_data, force=True)
        assert_array_equal(bp.load(out).read()[0].cpu().numpy(), volume(dtype), strict=True)
        assert len(list(out.glob("channel_*"))) == 1


def test_a_flipped_bit_is_refused(tmp_path, target):
    out = bp.pack([volume("uint16")], tmp_path / "wide", brick=8)
    data = bytearray((out / "channel_0.raw").read_bytes())
    data[-700] ^= 1
    (out / "channel_0.raw").write_bytes(data)
    with pytest.raises(bp.BrickpoolError, match="checksum"):
        bp.load(out, **target)


def test_readers_of_byte_sidecars_cannot_misread_it(tmp_path):
    out = bp.pack([volume("uint8")], tmp_path / "wide", brick=8, no_data=None)
    assert json.loads((out / "meta.json").read_text())["format"] != "respool"
    with pytest.raises(FileNotFoundError):
        reference.read_sidecar(out)
    with pytest.raises(bp.BrickpoolError, match="bytes"):
        compat.ResidentBrickPool(out, device="cpu", label="a")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "Upgrade napari-brickpool"),
        ({"format": "respool", "version": 2}, "dtype '<u2'"),
        ({"napari_brickpool": {}}, "missing napari_brickpool.voxels"),
    ],
)
def test_an_edited_header_is_refused(tmp_path, changes, message):
    reference.edit_meta(out := bp.pack([volume("uint16")], tmp_path / "wide"), **changes)
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.load(out)


def test_verify_compares_it_with_its_source(brickpool, tmp_path):
    series = np.stack([volume("uint16") + t for t in range(3)])
    options = {"imagej": True, "metadata": {"axes": "TZYX"}}
    tifffile.imwrite(tmp_path / "a.tif", series, **options)
    assert not brickpool("pack", "a.tif", "-o", "wide", "--t", 2)[0]
    assert_array_equal(bp.load(tmp_path / "wide").read()[0].cpu(), series[2])
    assert not brickpool("verify", "wide", "--full")[0]
    series[2, 15, 3, 4] += 256
    tifffile.imwrite(tmp_path / "a.tif", series, **options)
    assert brickpool("verify", "wide", "--full")[0]


def test_it_loads_and_is_fetched_from_a_server(server, brickpool, tmp_path):
    values = volume("int16")
    bp.pack([values], tmp_path / "wide", brick=8)
    stores.write_array(tmp_path / "a.zarr", values)
    for name in ("wide", "a.zarr"):
        assert_array_equal(bp.load(f"{server.url}/{name}").read()[0].cpu(), values)
        copy = tmp_path / f"copy of {name[0]}"
        assert not brickpool("fetch", f"{server.url}/{name}", "-o", copy)[0]
        assert_allclose(bp.Field(bp.load(copy)).preview("mean").cpu(), values.mean(0), 1e-6)


def test_a_fetched_uint8_store_is_a_byte_sidecar_that_keeps_its_zeros(server, brickpool, tmp_path):
    stores.write_array(tmp_path / "a.zarr", values := volume("uint8"))
    for source, copy in (("a.zarr", "first"), ("first", "second")):
        assert not brickpool("fetch", f"{server.url}/{source}", "-o", copy)[0]
        assert_array_equal(reference.read_sidecar(tmp_path / copy)[0], values)
    assert not brickpool("unpack", "second", "-o", "back.zarr")[0]
    for copy in ("first", "second", "back.zarr", bp.pack("second", "packed")):
        assert_allclose(bp.Field(bp.load(copy)).preview("mean").cpu(), values.mean(0), 1e-6)


def test_what_was_not_packed_never_reads_as_zeros(tmp_path):
    out = bp.pack([values := volume("uint16")], tmp_path / "part", roi=np.s_[10:16])
    assert_allclose(bp.Field(bp.load(out)).preview("mean").cpu(), values[10:16].mean(0), 1e-6)
    with pytest.raises(bp.BrickpoolError, match="what was packed"):
        bp.load(out, roi=np.s_[8:16])


def test_a_window_gives_bytes_that_show_the_original_values(tmp_path):
    values = np.random.default_rng(2).integers(1, 3750, SHAPE).astype(np.uint16)
    pool = bp.load(bp.pack([values], tmp_path / "bytes", window=(1, 3750)), device="cpu")
    assert pool.read().numpy().dtype == np.uint8
    half_a_step = 3749 / 254 / 2
    assert_allclose(bp.Field(pool).read(), values, atol=half_a_step + 1e-3)
    for name in ("max", "mean", "stdev"):
        answer = getattr(np, name.replace("stdev", "std"))(values, 0)
        assert_allclose(bp.Field(pool).preview(name), answer, atol=half_a_step + 1e-3)


def test_a_window_outlasts_unpacking_and_packing_again(brickpool, tmp_path):
    values = np.random.default_rng(2).integers(1, 3750, SHAPE).astype(np.uint16)
    assert not brickpool("unpack", bp.pack([values], "bytes", window=(1, 3750)), "-o", "a.zarr")[0]
    for source in ("a.zarr", bp.pack("a.zarr", "again"), bp.pack("bytes", "copy")):
        assert_allclose(bp.Field(bp.load(source)).read().cpu(), values, atol=3749 / 508 + 1e-3)


@pytest.mark.parametrize("gap", [np.nan, 7])
def test_a_window_refuses_no_data_in_only_one_channel(tmp_path, gap):
    values = np.full((2, *SHAPE), 50, np.float32)
    values[:, 3], options = gap, {"window": (0, 254), "no_data": 7}
    mean = bp.Field(bp.load(bp.pack([values], tmp_path / "a", **options))).preview("mean")
    assert (mean == 50).all()
    values[1, 4, 5, 6] = gap
    for sources in ([values], list(values)):
        with pytest.raises(bp.BrickpoolError, match="in only some channels"):
            bp.pack(sources, tmp_path / "b", **options)


def test_a_byte_pack_counts_the_zeros_that_become_no_data(brickpool, tmp_path):
    np.save(tmp_path / "a.npy", values := volume("uint8"))
    count = f"{np.count_nonzero(values == 0):,} voxel"
    store = stores.write_array(tmp_path / "a.zarr", values)  # it omits the chunks of zeros
    for name, source in (("of array", values), ("of store", store)):
        with pytest.warns(UserWarning, match=f"{count}.*no_data=None"):
            bp.pack([source], tmp_path / name, brick=8)
    assert count in brickpool("pack", "a.npy", "-o", "by command")[1]
    assert_array_equal(reference.read_sidecar(tmp_path / "of array")[0], values)
    with warnings.catch_warnings(action="error"):
        bp.pack([values], tmp_path / "meant", no_data=0)
    mask = np.ones_like(values) * (np.arange(30) < 17)
    with pytest.warns(UserWarning, match=f"{np.count_nonzero(values[mask > 0] == 0):,} voxel"):
        bp.pack([store], tmp_path / "masked", brick=8, mask=mask)

"""Every type and no-data rule against dense NumPy, on each back end, resident and paged."""

import math
import warnings

import numpy as np
import pytest
import torch
import zarr

import napari_brickpool as bp
from napari_brickpool.pool import masking

import reference

DTYPES = ("uint8", "uint16", "int16", "float32")
SHAPE = (37, 21, 46)
STATISTICS = ("max", "min", "mean", "sum", "stdev", "count", "brightest")


def random_volume(rng, dtype, channels=1, shape=SHAPE, fill=0):
    """Values over the type's range, with zeros, sevens, NaN and a corner of only `fill`."""
    if dtype == "float32":
        volume = rng.normal(0, 100, (channels, *shape)).astype(dtype)
        volume[rng.random(volume.shape) < 0.02] = np.nan
    else:
        limits = np.iinfo(dtype)
        volume = rng.integers(limits.min, limits.max, (channels, *shape), dtype, endpoint=True)
    for value in (0, 7):
        volume[:, rng.random(shape) < 0.1] = value
        volume[0, rng.random(shape) < 0.05] = value
    volume[:, : shape[0] * 2 // 3, : shape[1] // 2] = fill
    return volume


def with_gaps(volume, no_data):
    """float64 with NaN for no data."""
    return np.where((volume == no_data).all(0), np.nan, volume.astype(float))


def expected(name, values, axis):
    if name == "count":
        return (~np.isnan(values)).sum(axis + 1)
    return reference.of_values(name, values, axis)


def assert_close(ours, theirs, name=""):
    """Exactly, but for the rounding of a result to float32."""
    exact = name in ("max", "min", "count", "brightest")
    rtol = 0 if exact else 1e-12 if name == "sum" and ours.dtype == torch.float64 else 3e-7
    atol = 0 if exact else 1e-9
    np.testing.assert_allclose(ours.cpu().numpy(), theirs, rtol, atol, err_msg=name)


def load(source, target, is_paged=False, **options):
    if not is_paged:
        return bp.load(source, **target, **options)
    with bp.load(source, device="cpu", **options) as whole:
        brick = whole.storage.source.brick_bytes
        memory = whole.storage.source.table.nbytes + 11 * brick
    pool = bp.load(source, memory=memory, paged=True, **target, **options)
    assert not pool.resident
    return pool


@pytest.mark.parametrize("is_paged", [False, True], ids=["resident", "paged"])
@pytest.mark.parametrize("no_data", [None, 0, 7])
@pytest.mark.parametrize("dtype", DTYPES)
def test_previews_reads_and_samples_equal_numpy(target, dtype, no_data, is_paged):
    rng = np.random.default_rng([DTYPES.index(dtype), no_data or 1])
    channels = 2 if is_paged == (no_data == 7) else 1
    volume = random_volume(rng, dtype, channels, (37, 21, 70), no_data or 0)
    values = with_gaps(volume, no_data)
    pool = load(volume, target, is_paged, no_data=no_data)
    field = bp.Field(pool)
    assert (pool.dtype, pool.no_data) == (getattr(torch, dtype), no_data)

    np.testing.assert_array_equal(pool.read().cpu().numpy(), volume, strict=True)
    np.testing.assert_array_equal(
        pool.read(np.s_[1::3, ::2, 5::7]).cpu(), volume[:, 1::3, ::2, 5::7]
    )
    np.testing.assert_array_equal(field.read().cpu(), values.squeeze())
    points = rng.integers(0, pool.shape, (300, 3))
    np.testing.assert_array_equal(
        pool.gather(points).cpu().numpy(), volume[:, *points.T].T, strict=True
    )
    positions = rng.uniform(-1, np.add(pool.shape, 1), (300, 3))
    sampled = np.concatenate([reference.trilinear(each[None], positions) for each in values], 1)
    np.testing.assert_allclose(pool.sample(positions).cpu(), sampled, 1e-5, 0.02)

    for axis in range(3):
        for roi in (reference.whole(pool.shape), reference.random_roi(rng, pool.roi)):
            previews = field.previews(STATISTICS, axis=axis, roi=roi)
            for name in STATISTICS:
                answer = expected(name, values[:, *roi], axis)
                answer = answer[0] if name == "count" and dtype != "float32" else answer
                assert_close(previews[name].reshape(answer.shape), answer, name)
                alone = field.preview(name, axis=axis, roi=roi)
                assert_close(alone.reshape(answer.shape), answer, name)


@pytest.mark.parametrize("chunks", [(32, 32, 32), (5, 7, 9), (16, 3, 40), (1, 21, 46), (6, 6, 1)])
@pytest.mark.parametrize(("dtype", "fill"), [("uint8", 9), ("int16", -1024), ("float32", math.nan)])
def test_missing_chunks_of_any_shape_count_as_the_fill(target, tmp_path, dtype, fill, chunks):
    volume = random_volume(np.random.default_rng(1), dtype, fill=fill)
    volume[:, :3] = fill
    zarr.create_array(tmp_path / "a.zarr", data=volume[0], chunks=chunks, fill_value=fill)
    field = bp.Field(bp.load(tmp_path / "a.zarr", **target))
    np.testing.assert_array_equal(field.read().cpu(), volume[0])
    names, roi = ("max", "min", "mean", "stdev", "count"), np.s_[1:36, 2:, :45]
    for axis in range(3):
        for name, ours in field.previews(names, axis=axis, roi=roi).items():
            assert_close(ours, expected(name, volume[:, *roi].astype(float), axis)[0], name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mask_dtype", ["uint8", "uint16", "float32"])
def test_masks_picked_slices_and_gaps_as_zeros(target, monkeypatch, dtype, mask_dtype):
    monkeypatch.setattr(masking, "BOX_VOXELS", 2**11 if target["device"] == "cuda" else 2**14)
    rng = np.random.default_rng(2)
    no_data = {"uint8": None, "uint16": 7}.get(dtype, "auto")
    volume, mask = (
        random_volume(rng, dtype, 1 + (dtype == "uint16")),
        random_volume(rng, mask_dtype),
    )
    mask = mask[:, ::-1].copy()
    is_kept = np.nan_to_num(mask[0]) != 0
    values = np.where(is_kept, with_gaps(volume, no_data), np.nan)
    field = bp.Field(bp.load(volume, no_data=no_data, **target))
    where, names = load(mask, target, is_paged=mask_dtype == "uint16"), STATISTICS[:5]
    for axis in range(3):
        picks = rng.permutation(SHAPE[axis])[:9]
        zeroed = np.where(is_kept, np.nan_to_num(values), np.nan)
        for options, own in (
            ({"where": where}, values),
            ({"slices": picks}, with_gaps(volume, no_data).take(picks, axis + 1)),
            (
                {"where": where, "slices": picks, "skip_no_data": False},
                zeroed.take(picks, axis + 1),
            ),
        ):
            for name, ours in field.previews(names, axis=axis, **options).items():
                assert_close(ours, expected(name, own, axis).squeeze(), name)
    positions = rng.uniform(0, np.subtract(SHAPE, 1), (200, 3))
    sampled = reference.trilinear(values[:1], positions)[:, 0]
    ours = field.sample(positions, where=where).reshape(200, -1)[:, 0]
    np.testing.assert_allclose(ours.cpu(), sampled, 1e-5, 0.02)
    assert bp.summary(field, where=where)["valid_voxels"] == np.isfinite(values[0]).sum()


def test_normals_take_a_wide_mask(target, tmp_path):
    rng = np.random.default_rng(3)
    pairs, scan = (
        reference.encode_normals(rng.normal(size=(3, *SHAPE))),
        random_volume(rng, "uint16"),
    )
    sidecar = reference.write_sidecar(tmp_path / "n", pairs, (8, 8, 8), names=["nx", "ny"])
    ours = bp.Field(bp.load(sidecar, **target)).preview("stdev", where=bp.load(scan, **target))
    np.testing.assert_allclose(ours.cpu(), reference.mean_axis(pairs * (scan != 0), 0)[1], atol=0.1)


@pytest.mark.parametrize("axis", range(3))
def test_floats_near_a_million_keep_their_small_stdev(target, axis):
    rng = np.random.default_rng(4)
    volume = (1e6 + rng.random((3000, 3, 20))).astype(np.float32)
    volume[:, 0, 0], volume[:40, 0, 1], volume[0, 0, 2] = 1234567.1, np.nan, -5e7
    volume = np.moveaxis(volume, 0, axis)
    for is_paged in (False, True):
        pool = load(volume, target, is_paged)
        for name, answer in (("mean", np.nanmean), ("stdev", np.nanstd)):
            assert_close(pool.preview(name, axis=axis)[0], answer(volume.astype(float), axis))
        assert pool.preview("stdev", axis=axis)[0, 0, 0] == 0


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("dtype", "value"), [("uint16", 65535), ("int16", -32768)])
def test_full_scale_integers_sum_exactly_on_a_long_axis(target, axis, dtype, value):
    volume = np.full((70_000, 2, 2), value, dtype)
    volume[12_345, 0, 0] -= np.sign(value).astype(dtype)
    volume = np.moveaxis(volume, 0, axis)
    pool = bp.load(volume, **target)
    exact = volume.sum(axis, np.int64)
    np.testing.assert_array_equal(
        pool.preview("sum", axis=axis)[0].cpu().numpy(), exact, strict=True
    )
    np.testing.assert_array_equal(bp.Field(pool).preview("sum", axis=axis).cpu(), exact)
    assert_close(pool.preview("stdev", axis=axis)[0], volume.astype(float).std(axis))


def test_infinity_is_a_value(target):
    volume = np.ones((40, 2, 3), np.float32)
    volume[0, 0, 0], volume[35, 0, 1], volume[3:5, 0, 2] = np.inf, -np.inf, (np.inf, -np.inf)
    field = bp.Field(bp.load(volume, **target))
    with warnings.catch_warnings(action="ignore"):
        for name in ("max", "min", "mean", "sum", "stdev"):
            answer = getattr(np, name.replace("stdev", "std"))(volume, 0)
            np.testing.assert_array_equal(field.preview(name).cpu(), answer, name)
    assert field.sample([[1, 0, 0], [0.5, 0, 0]]).tolist() == [1, math.inf]
    assert bp.histogram(field)["voxels"].sum() == volume.size
    assert (bp.summary(field)["median"], bp.summary(field)["max"]) == (1, math.inf)


@pytest.mark.parametrize("no_data", [None, 7])
@pytest.mark.parametrize("dtype", DTYPES)
def test_tables_equal_numpy(target, dtype, no_data):
    volume = random_volume(np.random.default_rng(5), dtype, fill=no_data or 0)
    roi = np.s_[3:, :20, 1:]
    values = with_gaps(volume, no_data)[0][roi]
    valid = values[~np.isnan(values)]
    field = bp.Field(load(volume, target, no_data is None, no_data=no_data))
    summary, table = bp.summary(field, roi=roi), bp.histogram(field, roi=roi)
    assert summary["valid_voxels"] == len(valid)
    for name in ("min", "median", "max", "mean", "stdev"):
        assert summary[name] == pytest.approx(
            getattr(np, name.replace("stdev", "std"))(valid), 1e-12
        )
    if dtype == "float32":
        counts, edges = np.histogram(valid, 256)
        np.testing.assert_allclose(table["value"], (edges[1:] + edges[:-1]) / 2, atol=1e-9)
        np.testing.assert_array_equal(table["voxels"], counts)
    else:
        np.testing.assert_array_equal(np.repeat(table["value"], table["voxels"]), np.sort(valid))
    np.testing.assert_allclose(
        bp.profile(field, axis="y", roi=roi)["mean"], np.nanmean(values, (0, 2))
    )
    assert bp.probe(field, (0, 0, 0))["state"] == ("absent brick" if no_data else "data")


@pytest.mark.parametrize("seed", range(6))
def test_the_median_of_floats_is_exact(seed):
    rng = np.random.default_rng(seed)
    volume = rng.normal((-1, 0, 1e6)[seed % 3], 1, (2, 3 + seed, 5, 7)).astype(np.float32)
    summary = bp.summary(bp.Field(bp.load(volume, device="cpu")))
    assert [summary["median_0"], summary["median_1"]] == np.median(
        volume.astype(float), (1, 2, 3)
    ).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_offsets_come_off_any_type(target, dtype):
    rng = np.random.default_rng(6)
    volume = random_volume(rng, dtype)
    maps, cells = (
        rng.normal(0, 50, (3, *SHAPE[1:])).astype(np.float32),
        rng.integers(0, 3, SHAPE[0]),
    )
    maps[1, 2:4] = np.nan
    field = bp.Field(bp.load(volume, **target))
    for options, own in (
        ({"offset": maps, "cells": cells}, maps[cells]),
        ({"offset": maps[1]}, maps[1]),
    ):
        for name, ours in field.previews(STATISTICS, **options).items():
            answer = expected(name, volume.astype(float) - own, 0)[0]
            np.testing.assert_allclose(ours.cpu(), answer, 1e-6, 1e-6, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sections_and_exports_keep_the_values(target, tmp_path, dtype):
    volume = np.nan_to_num(random_volume(np.random.default_rng(7), dtype, shape=(33, 33, 33))[0])
    field = bp.Field(bp.load(volume, **target))
    plane = bp.sample_plane(field, (16, 16, 16), (1, 0, 0), size=33, thickness=5, statistic="stdev")
    np.testing.assert_allclose(plane.cpu(), volume[14:19].astype(float).std(0), 1e-5, 1e-4)
    (path,) = bp.export(field, tmp_path / "sum.npy", "sum")
    np.testing.assert_allclose(np.load(path), volume.sum(0, float), 1e-12, 1e-9)
    (path,) = bp.export(field, tmp_path / "slice.npy", "slice", roi=np.s_[30:31])
    np.testing.assert_array_equal(np.load(path), volume[30])
    bp.export(field, tmp_path / "figure.png", ["max", "count"])
    assert len(reference.png_panels(tmp_path / "figure.png", (33, 33))) == 2

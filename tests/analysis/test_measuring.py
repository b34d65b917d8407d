"""Tables, read-outs, glyphs and medians equal NumPy's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.analysis import preview
from napari_brickpool.analysis.reading import finest_fit
from napari_brickpool.core.progress import silent
from napari_brickpool.core.region import Region
from napari_brickpool.model.positions import format_xyz, parse_xyz

import reference
import stores

SHAPE, ROI = (30, 27, 35), np.s_[3:29, 1:26, 5:34]
pytestmark = pytest.mark.filterwarnings("ignore:.*(empty slice|All-NaN):RuntimeWarning")


def sparse(seed, channels):
    dense = reference.sparse_bytes(np.random.default_rng(seed), channels, SHAPE, (8, 8, 8))
    dense[:, 11] = 0
    return dense


@pytest.mark.parametrize(("channels", "zero"), [(1, 128), (3, 0)])
def test_scalars(load, channels, zero, monkeypatch):
    dense, mask = sparse(1, channels), sparse(2, 1)
    pool, where = load(dense, ["a", "b", "c"][:channels]), load(mask, ["mask"])
    calibration = bp.Calibration(scale=0.5, unit="u")
    field = bp.Field(pool, kind="signed_distance" if zero else "scalar", calibration=calibration)
    decoded = np.where(dense.any(0), (dense - float(zero)) / 2, np.nan)[:, *ROI]
    valid = (dense.any(0) & mask.any(0))[ROI]
    values, stored = np.where(valid, decoded, np.nan), dense[:, *ROI][:, valid]
    options, suffixes = {"roi": ROI, "where": where}, [""] if zero else ["_0", "_1", "_2"]

    table, facts = bp.histogram(field, **options), bp.summary(field, **options)
    assert_array_equal(table["value"], (table["stored"] - zero) / 2)
    assert (facts["voxels"], facts["valid_voxels"]) == (valid.size, valid.sum())
    assert (facts["coverage"], facts["unit"], facts["bricks"]) == (valid.mean(), "u", 4 * 4 * 5)
    assert facts["stored_bricks"] == np.count_nonzero(pool.storage.source.table)
    for channel, suffix in enumerate(suffixes):
        counts = np.bincount(stored[channel], minlength=256)
        assert_array_equal(table["voxels"][table["channel"] == channel], counts)
        assert facts[f"saturated{suffix}"] == counts[255]
        for name in ("min", "median", "max", "mean", "stdev"):
            expected = getattr(np, name.replace("stdev", "std"))(values[channel][valid])
            assert facts[name + suffix] == pytest.approx(expected, rel=1e-12)
    monkeypatch.setattr(preview, "_BATCH_VOXELS", 5000)
    for axis, name in enumerate("zyx"):
        table, others = bp.profile(field, axis=name, **options), tuple({0, 1, 2} - {axis})
        assert_array_equal(table[name], np.arange(SHAPE[axis])[ROI[axis]])
        assert_array_equal(table["valid_voxels"], valid.sum(others))
        assert_allclose(table["coverage"], valid.mean(others))
        for own, suffix in zip(values, suffixes, strict=True):
            assert_allclose(table[f"mean{suffix}"], np.nanmean(own, others), atol=1e-12)
        median = preview._median(field, pool.storage.select(ROI), axis, silent)
        assert_array_equal(median.cpu(), np.nanmedian(decoded, axis + 1))
    empty = bp.summary(field, roi=np.s_[11])
    assert empty["valid_voxels"] == 0
    assert np.isnan(empty[f"mean{suffixes[0]}"])


@pytest.mark.parametrize("encode", [reference.encode_normals, reference.encode_signed])
def test_normals(load, encode):
    vectors = np.random.default_rng(0).normal(size=(3, *SHAPE))
    vectors += np.reshape([0.5, -2, 1], (3, 1, 1, 1))
    vectors[:, 5, 5] = [[1], [0], [0]]
    mask, present = sparse(2, 1), sparse(1, 1) > 0
    dense = encode(vectors) * present
    field = bp.Field(load(dense, ["nx", "ny", "nz"][: len(dense)]))
    options = {"roi": ROI, "where": bp.Field(load(mask, ["mask"]))}
    masked = dense * (mask > 0)
    inside = masked[:, *ROI]

    x, y = inside[:2, inside.any(0)] - 128.0
    degrees = (np.degrees(np.arctan2(y, x))[np.hypot(x, y) > 0] + 2.5) % 180
    rose = bp.rose(field, **options)
    assert_array_equal(rose["voxels"], np.histogram(degrees, 36, (0, 180))[0])
    assert_array_equal(rose["degrees"], range(0, 180, 5))

    planes, whole = inside.reshape(len(dense), 26, -1, 1), inside.reshape(len(dense), 1, -1, 1)
    for table, voxels in (
        (bp.profile(field, **options), planes),
        (bp.summary(field, **options), whole),
    ):
        axis, spread, _ = (part[..., 0] for part in reference.mean_axis(voxels, 1))
        ours = np.reshape([table[f"mean_{name}"] for name in "zyx"], (3, -1))
        assert_allclose(ours, axis * np.sign(axis[1]), atol=1e-4)
        assert_allclose(table["spread_degrees"], spread, atol=0.01)

    lines = bp.glyphs(field, roi=np.s_[2:20:5, 13, 1::3], where=options["where"])
    expected = [
        (z, 13, x) for z in range(2, 20, 5) for x in range(1, 35, 3) if masked[:, z, 13, x].any()
    ]
    assert_array_equal(lines[:, 0], expected)
    normals = reference.unit_normals(dense)[:, *np.transpose(expected)]
    assert_allclose(lines[:, 1], normals.T, atol=1e-6)


def test_each_state_of_a_voxel(load):
    dense = np.ones((1, *SHAPE), np.uint8)
    dense[0, :8, :8, :8], dense[0, 9, 9, 9], dense[0, 9, 9, 10] = 0, 0, 77
    field = bp.Field(load(dense, ["a"]))
    voxels = (1, 2, 3), (9, 9, 9), (30, 0, 0), (-1, 0, 0), torch.tensor([9, 9, 10])
    readings = [bp.probe(field, voxel) for voxel in voxels]
    states = ["absent brick", "no data", "outside the region", "outside the region", "data"]
    assert [reading["state"] for reading in readings] == states
    assert [reading.get("stored") for reading in readings] == [None, (0,), None, None, (77,)]
    assert readings[-1]["value"] == 77
    assert readings[-1]["positions"] == {"pool": (9, 9, 10)}


def test_real_units(tmp_path):
    data = stores.write_dataset(tmp_path)
    field, stored = bp.Field(bp.load(tmp_path, field="grad_mag")), data.gradient[0]
    reading = bp.probe(field, (9, 2, 3))
    assert reading["spacing_um"] == pytest.approx(9600 / stored[9, 2, 3])
    assert reading["positions"]["fit"] == (36, 8, 12)
    assert reading["positions"]["um"] == pytest.approx((345.6, 76.8, 115.2))
    assert bp.summary(field)["spacing_um"] == pytest.approx(9600 / stored[stored > 0].mean())
    spacing = field.spacing_um(field.read()).cpu()
    assert_allclose(spacing, 9600 / np.where(stored, stored, np.nan), rtol=1e-6)
    normals = bp.Field(bp.load(tmp_path, field="normals"))
    expected = reference.unit_normals(data.pairs)[:, 9, 2, 3]
    assert_allclose(bp.probe(normals, (9, 2, 3))["value"], expected, atol=1e-6)
    unknown = bp.Field(field.pool, calibration=bp.Calibration(scale=2, unit="other"))
    for call, message in (
        (lambda: unknown.spacing_um(spacing), "Sheet spacing needs"),
        (lambda: normals.spacing_um(spacing), "this is normals"),
        (lambda: bp.rose(field), "for normals"),
        (lambda: bp.glyphs(field), "show normals"),
        (lambda: bp.summary(field.pool), r"Field\(pool\)"),
        (lambda: bp.probe(field, (1, 2)), "2 coordinates"),
        (lambda: bp.probe(field, (1, 2, 3.5)), "whole numbers"),
    ):
        with pytest.raises(bp.BrickpoolError, match=message):
            call()


@pytest.mark.parametrize(
    "text",
    [
        "4012, 3550.5, 9000",
        "4012,3550.5,9000,\r\n",
        "\ufeff[4012\t3550.5\t9e3]",
        "(4012; 3550.50; 9000)",
        "X: 4012 Y: 3550.5 Z: 9000",
        '{"z": 9000, "y": 3550.5, "x": 4012}',
        "z=9000, x=4012, y=3550.5",
    ],
)
def test_positions_as_they_are_pasted(text):
    assert parse_xyz(text) == (9000, 3550.5, 4012)
    assert format_xyz(parse_xyz(text)) == "4012, 3550.5, 9000"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1, 2",
        "4,012 3550",
        "1,5 2,5 3,5",
        "x 1,5 y 2 z 3",
        "nan 1 2",
        "1 2 3 4",
        "1 2 " + "3" * 400,
    ],
)
def test_unclear_positions_are_refused(text):
    with pytest.raises(bp.BrickpoolError, match="Cannot read the position"):
        parse_xyz(text)


@pytest.mark.parametrize(
    ("shape", "step"),
    [((512,) * 3, 1), ((513, 512, 512), 2), ((4737, 9, 9), 3), (reference.REAL_SHAPE, 6)],
)
def test_the_finest_step_that_fits(shape, step):
    assert finest_fit(Region.whole(shape)) == tuple(slice(0, side, step) for side in shape)

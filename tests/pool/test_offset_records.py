"""An offset that says where it is from, and in which unit, is held to that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import napari_brickpool as bp

VALUES = np.random.default_rng(0).integers(1, 256, (8, 8, 8), np.uint8)
MM = bp.Calibration(scale=0.5, unit="mm")


@pytest.fixture
def pool(tmp_path):
    return bp.load(bp.pack([VALUES], tmp_path / "s"), device="cpu", backend="torch")


@pytest.mark.parametrize("suffix", [".npy", ".tif", ".npz"])
def test_another_place_is_refused(pool, tmp_path, suffix):
    field = bp.Field(pool)
    (path,) = bp.export(field, tmp_path / f"a{suffix}", "mean", roi=np.s_[:2, :4, :4])
    for options, message in (
        ({"roi": np.s_[:, :4, 4:]}, "shows y 0:4, x 0:4, and this preview shows y 0:4, x 4:8"),
        ({"roi": np.s_[:, 1:5, :4]}, "this preview shows y 1:5, x 0:4"),
        ({"roi": np.s_[:4, :4, :4], "axis": "y"}, "is along z, and this preview is along y"),
    ):
        for previewer in (field, pool):
            with pytest.raises(bp.BrickpoolError, match=message):
                previewer.preview("max", offset=path, **options)
    other = bp.Field(
        bp.load(bp.pack([VALUES[::-1]], tmp_path / "t"), device="cpu", backend="torch")
    )
    expected = VALUES[:3, :4, :4].max(0) - VALUES[:2, :4, :4].mean(0)
    assert_allclose(other.preview("max", offset=path, roi=np.s_[5:, :4, :4]), expected)


def test_another_unit_is_refused(pool, tmp_path, brickpool):
    as_in_the_dock = bp.Calibration(scale=1, unit="stored values")
    fields = [
        ("bytes", bp.Field(pool)),
        ("bytes", bp.Field(pool, kind="gradient_magnitude", calibration=as_in_the_dock)),
        ("signed", bp.Field(pool, kind="signed_distance")),
        ("signed", bp.Field(pool, kind="signed_distance", calibration=as_in_the_dock)),
        ("mm", bp.Field(pool, calibration=MM)),
        ("mm", bp.Field(pool, calibration=bp.Calibration(scale=2, unit="mm"))),
    ]
    maps = [
        (unit, *bp.export(f, tmp_path / f"{n}.tif", "max")) for n, (unit, f) in enumerate(fields)
    ]
    maps += [
        (name, *bp.export(fields[0][1], f"{name}.tif", name)) for name in ("count", "radiograph")
    ]
    brickpool("preview", "s", "--stat=max", "--raw", "--kind=signed_distance", "-o", "raw.tif")
    for own, path in [*maps, ("bytes", "raw.tif")]:
        for unit, previewer in [*fields, ("bytes", pool)]:
            if unit == own:
                previewer.preview("mean", offset=path)
            else:
                with pytest.raises(bp.BrickpoolError, match="Give a map in that unit"):
                    previewer.preview("mean", offset=path)
    command = "preview", "s", "--stat=mean", "--scale=2", "--unit=mm", "-o", "out.npy", "--offset"
    assert 'is in "stored bytes"' in brickpool(*command, "raw.tif")[0]


def test_a_record_does_not_speak_for_a_later_array(pool, tmp_path):
    (path,) = bp.export(bp.Field(pool, calibration=MM), tmp_path / "a.npy", "max", axis="x")
    np.save(path, np.ones((8, 8), np.float32))
    assert_allclose(bp.Field(pool).preview("max", offset=path), VALUES.max(0) - 1)


def test_a_sum_is_no_offset(pool, tmp_path):
    (path,) = bp.export(bp.Field(pool), tmp_path / "a.tif", "sum")
    with pytest.raises(bp.BrickpoolError, match="is a sum over slices"):
        pool.preview("mean", offset=path)

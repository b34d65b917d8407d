import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.fields.normals import colour_bytes, colour_vectors
from napari_brickpool.model.results import Colouring

import reference

MICRONS = bp.Calibration(scale=2.5, unit="µm")


@pytest.mark.parametrize(
    ("kind", "calibration", "scale", "zero", "unit"),
    [
        ("gradient_magnitude", None, 1, 0, "stored value"),
        ("scalar", MICRONS, 2.5, 0, "µm"),
        ("signed_distance", None, 1, 128, "stored value - 128"),
        ("signed_distance", MICRONS, 2.5, 128, "µm"),
    ],
)
@pytest.mark.parametrize("skip", [True, False])
def test_scalars(tmp_path, dense, target, kind, calibration, scale, zero, unit, skip):
    pool = bp.load(reference.write_sidecar(tmp_path / "one", dense[:1], (8, 8, 8)), **target)
    field = bp.Field(pool, kind=kind, calibration=calibration)
    assert (field.kind, field.unit) == (kind, unit)
    values = np.ma.array((dense[0].astype(float) - zero) * scale, mask=dense[0] == 0)
    np.testing.assert_array_equal(field.read().cpu(), values.filled(np.nan))
    values.mask &= skip
    for name in ("max", "mean", "sum", "stdev"):
        result = field.preview(name, axis="y", skip_no_data=skip).cpu()
        assert result.dtype == torch.float32
        expected = getattr(values, name.replace("stdev", "std"))(1).filled(np.nan)
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-9)
    count = field.preview("count", axis="y", skip_no_data=skip).cpu().numpy()
    np.testing.assert_array_equal(count, values.count(1).astype(np.int32), strict=True)


def test_a_scalar_of_several_channels_keeps_them(sidecar, dense):
    field = bp.Field(bp.load(sidecar, device="cpu"))
    np.testing.assert_array_equal(field.read(), np.where(dense.any(0), dense, np.nan))
    np.testing.assert_allclose(field.preview("mean"), reference.statistic("mean", dense, 0), 1e-6)


def test_normals(sidecar, dense, target):
    field = bp.Field(bp.load(sidecar, **target), kind="normals")
    np.testing.assert_allclose(field.read().cpu(), reference.unit_normals(dense), atol=1e-7)
    for name in ("max", "sum"):
        np.testing.assert_array_equal(
            field.preview(name).cpu(), reference.statistic(name, dense, 0)
        )
    with pytest.raises(bp.BrickpoolError, match="always skips"):
        field.preview("mean", skip_no_data=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "vector"}, "no kind of field 'vector'"),
        ({"kind": "grad_mag"}, "2 channel.* cannot be gradient magnitude"),
        ({"kind": "normals", "calibration": MICRONS}, "unit vectors"),
        ({"calibration": 2.5}, "no calibration"),
    ],
)
def test_bad_options(sidecar, options, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.Field(bp.load(sidecar), **options)


@pytest.mark.parametrize("colouring", [Colouring.DIRECTION, Colouring.COMPONENTS])
def test_colours_are_sign_free(colouring, monkeypatch):
    vectors = torch.nn.functional.normalize(
        torch.randn(3, 99, generator=torch.manual_seed(0)), dim=0
    )
    whole = colour_vectors(vectors, colouring)
    monkeypatch.setattr("napari_brickpool.fields.normals._CPU_BATCH", 16)
    assert torch.equal(colour_vectors(-vectors.view(3, 9, 11), colouring), whole.view(9, 11, 4))


@pytest.mark.parametrize(
    ("colouring", "along_x", "along_y", "along_z"),
    [
        (Colouring.DIRECTION, [255, 90, 90], [35, 200, 200], [145, 145, 145]),
        (Colouring.COMPONENTS, [255, 0, 0], [0, 255, 0], [0, 0, 255]),
        (Colouring.RAW, [1, 128, 0], [128, 255, 0], [128, 128, 0]),
    ],
)
def test_colours_of_the_axes_and_of_no_data(tmp_path, target, colouring, along_x, along_y, along_z):
    stored = torch.tensor([[1, 128, 128, 0], [128, 255, 128, 0]], dtype=torch.uint8)
    expected = [[*along_x, 255], [*along_y, 255], [*along_z, 255], [0, 0, 0, 0]]
    pool = bp.load(bp.pack(stored.view(2, 1, 1, 4), tmp_path / "pair"), **target)
    assert colour_bytes(pool.read(), colouring, pool.storage.kernels).tolist() == [[expected]]

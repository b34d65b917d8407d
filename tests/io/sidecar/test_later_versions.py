import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.preview import Answer
from napari_brickpool.analysis.rendering import preview_pictures, slice_pixels
from napari_brickpool.core.progress import silent
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.statistics import Options

import reference

BRICK, NAMES = (8, 8, 8), ["nx", "ny", "nz"]


@pytest.fixture
def signed(dense):
    rng = np.random.default_rng(0)
    vectors = rng.normal([[[[0.5]]], [[[-1]]], [[[0.2]]]], 0.4, (3, *dense.shape[1:]))
    return reference.encode_signed(vectors * rng.choice((-1, 1), dense.shape[1:])) * dense.any(0)


def test_version_3(tmp_path, dense):
    pool = bp.load(reference.write_typed(tmp_path / "a", dense, BRICK, NAMES[:2], 3), device="cpu")
    assert_array_equal(pool.read(), dense)
    assert bp.Field(pool).kind == "normals"


@pytest.mark.parametrize("axis", range(3))
def test_version_4_keeps_the_sign_and_averages_axes(tmp_path, signed, target, axis):
    roi = np.s_[3:35, 2:20, 1:29]
    field = bp.Field(
        bp.load(reference.write_typed(tmp_path / "a", signed, BRICK, NAMES, 4), **target)
    )
    assert_allclose(field.read().cpu(), reference.unit_normals(signed), atol=1e-6)
    axes, spread, gap = reference.mean_axis(signed[:, *roi], axis)
    assert_allclose(field.preview("stdev", axis=axis, roi=roi).cpu(), spread, atol=0.1)
    mean = field.preview("mean", axis=axis, roi=roi).cpu()
    assert reference.degrees_between(mean, axes)[gap > 0.05].max() < 0.05


def test_version_4_in_pictures(tmp_path, signed):
    field = bp.Field(bp.load(reference.write_typed(tmp_path / "a", signed, BRICK, NAMES, 4)))
    raw, coloured = (
        slice_pixels(field, 0, each, field.pool.read())
        for each in (Colouring.RAW, Colouring.COMPONENTS)
    )
    assert_array_equal(raw, np.stack((*signed, 255 * signed.any(0)), -1))
    expected = 255 * np.abs(np.nan_to_num(reference.unit_normals(signed)[::-1]))
    assert_allclose(np.moveaxis(coloured, -1, 0)[:3], expected, atol=0.51)
    answer = Answer(Computation(field, field.pool.storage.region, Options(("max",), 0)), silent)
    titles = [picture.title for picture in preview_pictures(answer, Colouring.RAW)]
    assert titles == [f"max of stored {name}" for name in NAMES]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": "<f4"}, r"not uint8: ny \(<f4\)"),
        ({"file": "../ny.bin"}, "no bare name"),
        ({"file": "C:ny.bin"}, "no bare name"),
        ({"file": "nx.bin"}, "share a file"),
        ({"file": "gone"}, "gone is missing"),
        ({"shape": [1, 512]}, "not rows by brick voxels"),
        ({"order": "F"}, r"bad channel_layout\.1\.order 'F'"),
        ({"name": "nz"}, "normal_encoding is not"),
    ],
)
def test_a_layout_that_cannot_be_read_is_named(tmp_path, signed, change, message):
    folder = reference.write_typed(tmp_path / "a", signed, BRICK, NAMES, 4)
    layout = json.loads((folder / "meta.json").read_text())["channel_layout"]
    layout[1] |= change
    reference.edit_meta(folder, channel_layout=layout)
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.load(folder)

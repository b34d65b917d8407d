"""Lazy layer data, and the reader."""

import numpy as np
import pytest

import napari_brickpool as bp
from napari_brickpool.ui.plugin.reader import get_reader

import reference
import stores
from driving import as_values


@pytest.mark.parametrize(
    "keys",
    [
        [np.s_[..., 3:900, :], np.s_[np.int64(12)]],
        [np.s_[5:30:2], np.s_[::-3, -1], np.s_[1:, 7:50:5]],
        [np.s_[20, 20, 20]],
        [np.s_[9:9]],
    ],
)
def test_views_index_as_numpy_does(dataset, keys):
    ((levels, _, _),) = get_reader(dataset.paths[1])(dataset.paths[1])
    view, expected = levels[0], as_values(dataset.gradient[0])
    for key in keys:
        view, expected = view[key], expected[key]
    assert (view.shape, view.size) == (expected.shape, expected.size)
    np.testing.assert_array_equal(np.asarray(view), expected)


def test_a_whole_scroll_is_never_copied(tmp_path):
    reference.write_real_shape(tmp_path / "ct", [(70, 30, 30)], ["ct"])
    ((levels, settings, _),) = get_reader(tmp_path / "ct")(tmp_path / "ct")
    assert [level.shape for level in levels] == [reference.REAL_SHAPE, (474, 205, 205)]
    assert settings["contrast_limits"] == (60, 195)
    with pytest.raises(bp.BrickpoolError, match="at most 512"):
        np.asarray(levels[0])


def test_the_reader_declines_foreign_paths(tmp_path, dataset):
    (tmp_path / "patch").mkdir()
    (tmp_path / "patch" / "meta.json").write_text('{"format": "tifxyz"}')
    for path in (tmp_path / "patch", tmp_path / "patch" / "meta.json", tmp_path / "nowhere"):
        assert get_reader(str(path)) is None
    assert get_reader("https://127.0.0.1:1/picture.png") is None
    store = stores.write_array(tmp_path / "a.zarr", dataset.gradient[0])
    for path in (dataset.root, dataset.paths[0] / "meta.json", store, "s3://a.b/c.respool_g4"):
        assert get_reader(str(path)) is not None

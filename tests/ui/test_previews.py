import threading

import numpy as np
import pytest

from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.model.queries.viewing import Preview

import reference
from driving import as_values


@pytest.fixture
def user(user, dataset):
    user.load(dataset.root, (9, 39), (5, 48), (17, 56))
    return user


@pytest.fixture
def gate(monkeypatch):
    """Holds previews back until it is set, and lists those that were computed."""
    gate, run = threading.Event(), LocalEngine.run
    gate.computed = []

    def held_back(engine, query, *rest):
        if isinstance(query, Preview):
            assert gate.wait(60)
            gate.computed.append((query.statistics[0], query.span[1]))
        return run(engine, query, *rest)

    monkeypatch.setattr(LocalEngine, "run", held_back)
    return gate


@pytest.mark.parametrize("axis", range(3))
def test_each_statistic_on_each_axis(user, dataset, axis):
    user.previewing.axis.setCurrentIndex(axis)
    assert user.viewer.dims.order[0] == axis
    user.type_range(user.range, 20, 31)
    roi = list(np.s_[9:39, 5:48, 17:56])
    roi[axis] = slice(20, 31)
    pairs, gradient = dataset.pairs[:, *roi], dataset.gradient[:, *roi]
    for name in reference.STATISTICS:
        *normals, layer = user.preview(name)
        expected = reference.statistic(name, gradient, axis)[0]
        expected = np.where(gradient[0].any(axis), expected, np.nan)
        np.testing.assert_allclose(layer.data, expected, rtol=1e-6)
        assert layer.name == f"{name}, {'zyx'[axis]} 20:31 | gradient magnitude (s)"
        assert list(layer.translate) == list(np.delete((9, 5, 17), axis))
        fitting = np.nanpercentile(expected, (0.5, 99.5), method="nearest")
        np.testing.assert_allclose(layer.contrast_limits, fitting, rtol=1e-5)
        if name == "stdev":
            np.testing.assert_allclose(
                normals[0].data, reference.mean_axis(pairs, axis)[1], atol=0.1
            )
        elif name == "mean":
            np.testing.assert_array_equal(normals[0].data[..., 3], 255 * pairs[0].any(axis))
        elif name != "count":
            for channel, stored in zip(
                normals, reference.statistic(name, pairs, axis), strict=True
            ):
                np.testing.assert_array_equal(channel.data, as_values(stored))
            assert normals[1].name.startswith(f"{name} of stored ny")
    assert user.viewer.dims.range[axis][:2] == ((9, 38), (5, 47), (17, 55))[axis]


def test_a_drag_updates_in_place_and_skips_the_steps_between(user, dataset, gate):
    gate.set()
    layers = user.preview("sum")
    gate.clear()
    for end in range(38, 20, -1):
        user.range.slider.setValue((9, end))
    gate.set()
    user.settle()
    assert gate.computed == [("sum", 39), ("sum", 38), ("sum", 21)]
    assert user.previews == layers
    expected = dataset.gradient[0, 9:21, 5:, 17:].sum(0)
    np.testing.assert_array_equal(layers[-1].data, as_values(expected))
    assert layers[-1].contrast_limits[1] <= expected.max()


def test_contrast_set_by_hand_survives_a_drag(user):
    layer = user.preview("mean")[-1]
    layer.contrast_limits = (40, 60)
    user.range.slider.setValue((12, 30))
    user.settle()
    assert list(layer.contrast_limits) == [40, 60]


def test_late_answers_are_dropped(user, gate):
    names = []
    user.viewer.layers.events.inserted.connect(lambda event: names.append(event.value.name[:5]))
    for name in ("max", "sum", "stdev"):
        user.previewing.statistic.value = name
    gate.set()
    user.settle()
    assert [name for name, _ in gate.computed] == ["max", "stdev"]
    assert names == ["stdev", "stdev"]


def test_an_answer_after_unloading_adds_nothing(user, gate):
    user.previewing.statistic.value = "max"
    user.click(user.loading.unload_button, settle=False)
    gate.set()
    user.settle()
    assert (list(user.viewer.layers), user.problem) == ([], "")


def test_a_removed_preview_stays_away(user):
    first, second = user.preview("mean")
    user.viewer.layers.remove(first)
    user.range.slider.setValue((12, 30))
    user.settle()
    assert user.previews == [second]
    user.viewer.layers.remove(second)
    user.settle()
    assert user.previewing.statistic.value == "none"
    assert len(user.preview("mean")) == 2
    assert user.preview("none") == []


def test_turning_the_viewer_turns_the_preview(user):
    user.preview("max")
    user.viewer.dims.order = (2, 0, 1)
    user.settle()
    assert (user.previewing.axis.value, user.span) == (2, (17, 56))
    assert user.previews[-1].data.shape == (30, 43)


def test_bad_and_empty_ranges_are_explained(user, dataset):
    user.preview("mean")
    user.type_range(user.range, 30, 12)
    user.settle()
    assert "The z range 30:12 is reversed" in user.problem
    user.click(user.loading.region.whole)
    user.click(user.loading.load_button)
    user.type_range(user.range, 0, 8)
    user.settle()
    assert "data lies within z 8:40" in user.problem
    assert np.isnan(user.previews[-1].data).all()


def test_colourings_change_the_layer_and_the_legend(user, dataset):
    legend, layer = user.dock.legend, user.viewer.layers[0]
    pairs = dataset.pairs[:, 9:39, 5:, 17:]
    assert legend.isVisible()
    before = legend.disc.pixmap().toImage()
    legend.colouring.setCurrentIndex(1)
    user.settle()
    assert legend.disc.pixmap().toImage() != before
    expected = np.abs(np.nan_to_num(reference.unit_normals(pairs)))[::-1] * 255
    np.testing.assert_allclose(layer.data[0][..., :3], np.moveaxis(expected, 0, -1), atol=0.51)
    legend.colouring.setCurrentIndex(2)
    np.testing.assert_array_equal(layer.data[0][..., :2], np.moveaxis(pairs, 0, -1))


def test_previews_go_on_without_the_slices(user):
    user.previewing.axis.value = 1
    user.preview("mean")
    del user.viewer.layers[:2]
    user.settle()
    assert user.previews[-1].name.startswith("mean, y 5:48")
    user.previewing.axis.value = 2
    user.settle()
    assert user.previews[-1].data.shape == (30, 43)

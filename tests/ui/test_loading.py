"""Open, ranges, rectangle, load, cancel, unload and errors, through the real controls."""

import os
import re
import threading

import numpy as np
import pytest
import torch
from napari.layers._layer_actions import _duplicate_layer, _split_rgb
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.answers import loading
from napari_brickpool.pool import devices
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

import reference
from driving import SHAPE, as_values, direction_colours

WHOLE = [(0, side) for side in SHAPE]


def test_open_lists_the_fields_and_loads_nothing(user, dataset):
    user.open(dataset.root)
    fields = user.loading.fields
    kinds = [kind.currentText() for kind in fields.kinds]
    assert kinds == ["normals", "gradient magnitude", "signed distance"]
    assert [tick.isChecked() for tick in fields.ticks] == [True, True, False]
    assert user.ranges == WHOLE
    assert "cpu" in user.loading.device.entries
    assert not user.viewer.layers


def test_a_cropped_load_is_exact_aligned_and_as_large_as_estimated(user, dataset):
    user.open(dataset.root)
    user.loading.fields.ticks[2].click()
    for control, ends in zip(user.loading.region.ranges, [(9, 33), (5, 48), (17, 41)], strict=True):
        user.type_range(control, *ends)
    estimate = user.loading.estimate.text()
    user.click(user.loading.load_button)

    assert estimate.startswith(f"Needs {format_size(sum(pool.nbytes for pool in user.pools))} of ")
    assert user.status.endswith("triton kernels" if torch.cuda.is_available() else "numba kernels")
    normals, gradient, distance = user.viewer.layers
    roi = np.s_[9:33, 5:48, 17:41]
    np.testing.assert_allclose(
        normals.data[0], direction_colours(dataset.pairs[:, *roi]), atol=0.51
    )
    np.testing.assert_array_equal(gradient.data[0], as_values(dataset.gradient[0, *roi]))
    finer = as_values(dataset.distance[0, 18:66, 10:96, 34:82]) - 128
    np.testing.assert_array_equal(distance.data[0], finer)
    assert normals.data_to_world((1, 2, 3)) == gradient.data_to_world((1, 2, 3)) == (10, 7, 20)
    assert distance.data_to_world((2, 4, 6)) == (10, 7, 20)
    np.testing.assert_allclose(gradient.contrast_limits, (20, 90), atol=1)
    assert user.viewer.canvas.grid.enabled


def test_the_kind_can_be_overridden(user, dataset):
    user.open(dataset.paths[0])
    user.loading.fields.kinds[0].setCurrentText("scalar")
    user.click(user.loading.load_button)
    assert [layer.name for layer in user.viewer.layers] == ["s_nx nx", "s_nx ny"]
    np.testing.assert_array_equal(user.viewer.layers[1].data[0], as_values(dataset.pairs[1]))


def test_the_rectangle_and_the_ranges_follow_each_other(user, dataset):
    user.open(dataset.root)
    user.click(user.loading.region.draw)
    shapes = user.viewer.layers["region"]
    stored = np.count_nonzero(np.load(dataset.paths[0] / "table.npy"), axis=0)
    np.testing.assert_array_equal(user.viewer.layers[0].data, as_values(stored))

    shapes.add_rectangles([[30.2, -9], [9.7, 20.4]])
    assert user.ranges[1:] == [(10, 31), (0, 21)]
    user.qtbot.waitUntil(lambda: len(shapes.data) == 1)
    user.loading.region.ranges[2].slider.setValue((4, 50))
    assert shapes.data[0].tolist() == [[9.5, 3.5], [9.5, 49.5], [30.5, 49.5], [30.5, 3.5]]

    user.click(user.loading.load_button)
    assert user.pools[0].roi == np.s_[0:40, 10:31, 4:50]
    assert len(user.viewer.layers) == 2
    assert not user.loading.region.draw.isChecked()


@pytest.mark.parametrize("turn", [{"order": (2, 0, 1)}, {"ndisplay": 3}])
def test_turning_the_viewer_ends_the_drawing(user, dataset, turn):
    user.load(dataset.root)
    user.click(user.loading.region.draw)
    user.viewer.dims.update(turn)
    user.qtbot.waitUntil(lambda: not user.loading.region.draw.isChecked())
    assert len(user.viewer.layers) == 2


def test_a_cropped_load_names_the_true_plane(user, dataset):
    overlay = user.viewer.canvas.overlays.text
    user.load(dataset.root, (10, 30))
    user.viewer.dims.set_current_step(0, 3)
    assert (overlay.visible, overlay.text) == (True, "z = 13")
    user.load(dataset.root)
    assert not overlay.visible
    overlay.visible = True
    user.load(dataset.root, (10, 30))
    user.click(user.loading.unload_button)
    assert overlay.visible


def test_fields_are_listed_by_their_whole_names(user, dataset):
    user.open(dataset.root)
    names = [label.text() for label in user.loading.fields.names]
    assert names == ["normals (s)", "gradient magnitude (s)", "signed distance (s)"]


def test_unload_frees_everything_and_spares_other_layers(user, dataset):
    scan = user.viewer.add_image(np.ones(SHAPE))
    user.load(dataset.root)
    assert not user.viewer.canvas.grid.enabled
    assert [layer.opacity for layer in user.viewer.layers] == [1, 0.5, 0.5]
    user.preview("max")
    pools = user.pools
    user.click(user.loading.unload_button)
    assert list(user.viewer.layers) == [scan]
    assert [pool.closed for pool in pools] == [True, True]


def test_a_pool_is_freed_with_its_last_layer(user, dataset):
    user.load(dataset.root)
    layers, (normals, gradient) = user.viewer.layers, user.pools
    layers.selection.active = layers[1]
    _duplicate_layer(layers)
    del layers[1]
    np.testing.assert_array_equal(layers[1].data[0], as_values(dataset.gradient[0]))
    user.preview("mean")
    del layers[1]
    user.settle()
    assert not gradient.closed
    del layers[-1]
    user.settle()
    assert (normals.closed, gradient.closed) == (False, True)
    layers.clear()
    user.settle()
    assert normals.closed
    assert user.status == "Unloaded."


def test_a_new_dock_takes_over_what_is_loaded(user, dataset):
    user.load(dataset.root)
    second = BrickPoolDock(user.viewer)
    user.qtbot.addWidget(second)
    assert second.loading.region.ranges[0].value == (0, 40)
    user.click(second.loading.unload_button)
    assert not user.viewer.layers


def test_sidecars_opened_one_after_another_load_together(user, dataset):
    for path in dataset.paths[:2]:
        user.dock.open(path)
    user.settle()
    assert [layer.name for layer in user.viewer.layers] == ["normals (s)", "gradient magnitude (s)"]


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ((20, 20), "20:20 is empty"),
        ((30, 12), "30:12 is reversed"),
        ((10, 4000), "Stay within z 0:40"),
        ((0, 8), "no stored brick in z 0:8.*data lies within z 8:40"),
    ],
)
def test_a_bad_range_is_explained_and_costs_nothing(user, dataset, ends, message):
    user.load(dataset.root)
    user.type_range(user.loading.region.ranges[0], *ends)
    assert re.search(message, user.problem)
    assert not user.loading.load_button.isEnabled()
    assert len(user.viewer.layers) == 2
    user.click(user.loading.region.whole)
    assert (user.problem, user.loading.load_button.isEnabled()) == ("", True)


def test_a_bad_path_is_shown_as_plain_text_and_leaves_the_layers(user, dataset):
    user.load(dataset.root)
    user.open(dataset.root / "<b>bold")
    assert "<b>bold does not exist" in user.problem
    assert user.dock.problems.isVisible()
    assert [pool.closed for pool in user.pools] == [False, False]
    user.open(dataset.root)
    assert not user.dock.problems.isVisible()


def test_a_file_damaged_after_opening_fails_the_whole_load(user, dataset):
    user.open(dataset.root)
    os.truncate(dataset.paths[1] / "channel_0.u8", 100)
    user.click(user.loading.load_button)
    assert "channel_0.u8 is truncated" in user.problem
    assert not user.viewer.layers


def test_a_broken_neighbour_is_named_while_the_rest_loads(user, dataset):
    reference.edit_meta(dataset.paths[1], encoding="min3")
    user.dock.open(dataset.root)
    user.settle()
    assert "min3" in user.problem
    assert [layer.name for layer in user.viewer.layers] == ["normals (s)"]


def test_fields_that_cannot_be_aligned(user, dataset):
    bp.pack([np.ones((60, 72, 84), np.uint8)], dataset.paths[0].parent / "other")
    user.dock.open(dataset.root)
    user.settle()
    assert "no whole ratio apart" in user.problem
    assert not user.viewer.layers
    user.loading.fields.ticks[3].click()
    user.click(user.loading.load_button)
    assert (len(user.viewer.layers), user.problem) == (2, "")


def test_signed_distance_loads_when_it_is_asked_for_by_name(user, dataset):
    for path in (dataset.paths[2], dataset.paths[0]):
        user.dock.open(path)
        user.settle()
    assert [layer.name for layer in user.viewer.layers] == ["normals (s)", "signed distance (s)"]


def test_a_neighbour_that_does_not_align_replaces_the_last_one(user, dataset):
    other = bp.pack([np.ones((60, 72, 84), np.uint8)], dataset.paths[0].parent / "other")
    for path in (dataset.paths[0], other):
        user.dock.open(path)
        user.settle()
    assert ([layer.name for layer in user.viewer.layers], user.problem) == (["other"], "")


def test_split_rgb_keeps_the_pool(user, dataset):
    user.load(dataset.paths[0])
    _split_rgb(user.viewer.layers)
    user.settle()
    expected = direction_colours(dataset.pairs)[..., 1]
    np.testing.assert_allclose(user.viewer.layers[1].data[0], expected, atol=0.51)


def test_a_missing_device_can_be_left_for_another(user, dataset):
    user.dock.open(dataset.root, device="cuda:99")
    user.settle()
    assert "no device 'cuda:99'" in user.problem
    user.loading.device.setCurrentText("cpu")
    user.settle()
    user.click(user.loading.load_button)
    assert (user.pools[0].device.type, user.problem) == ("cpu", "")


def test_free_memory_is_not_measured_while_a_cancelled_load_holds_some(user, dataset, monkeypatch):
    holding, release, check_stop = threading.Event(), threading.Event(), loading.check_stop

    def linger():
        holding.set()
        assert release.wait(60)
        holding.clear()
        check_stop()

    monkeypatch.setattr(loading, "check_stop", linger)
    monkeypatch.setattr(devices, "free_memory", lambda device: 9 if holding.is_set() else 2**30)
    user.dock.open(dataset.paths[0])
    user.qtbot.waitUntil(holding.is_set, timeout=60_000)
    user.dock.open(dataset.paths[1])
    user.qtbot.wait(100)
    release.set()
    user.settle()
    assert len(user.viewer.layers) == 2


def test_opening_something_else_puts_the_rectangle_away(user, dataset):
    user.open(dataset.root)
    user.click(user.loading.region.draw)
    user.open(dataset.root / "nowhere")
    assert not user.viewer.layers


@pytest.mark.parametrize("memory", ["", "150KiB"])
def test_damaged_bricks_are_marked_and_the_others_shown(user, dataset, memory):
    reference.blank_last_bricks(dataset.paths[1], 1, channels=[0])
    z, y, x = np.load(dataset.paths[1] / "brick_coords.npy")[-1] * 8
    user.type(user.loading.memory, memory)
    user.open(dataset.root)
    user.click(user.loading.load_button)
    layer = user.viewer.layers[1]
    np.asarray(layer.data[0][z])
    user.qtbot.waitUntil(lambda: "cross-hatched" in user.problem)
    user.settle()
    assert f"at z {z}:{z + 8}, y {y}:{y + 8}, x {x}:{x + 8}, is stored as zeros" in user.problem
    assert ("Paged" in user.status) == bool(memory)
    plane, is_damaged = np.asarray(layer.data[0][z]), np.zeros((48, 56), bool)
    is_damaged[y : y + 8, x : x + 8] = True
    assert set(plane[is_damaged]) == {-np.inf, np.inf}
    assert_array_equal(plane[~is_damaged], as_values(dataset.gradient[0, z])[~is_damaged])
    assert not user.preview("max")
    assert user.problem.count("is damaged") == 2

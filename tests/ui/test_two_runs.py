"""A second run loads beside the first, and their difference leads to where they part."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtWidgets import QFileDialog

import napari_brickpool as bp
from napari_brickpool.ui.controllers.comparer import COVERAGE
from napari_brickpool.ui.docks.compare import CompareDock

import reference
from driving import SHAPE, as_values, click_row
from traces import rows_of

PATCH, DIP = np.s_[16:32, 8:24, 24:40], np.s_[10:13, 40:43, 3:6]


@pytest.fixture
def runs(tmp_path):
    """The second has a patch raised by 12, a dip of 5, and lacks what the first has at x 48:."""
    rng, made = np.random.default_rng(1), []
    gradient = rng.integers(20, 91, (1, *SHAPE), np.uint8)
    gradient[0, :8] = 0
    for day in ("monday", "tuesday"):
        pairs = reference.encode_normals(rng.normal(size=(3, *SHAPE)))
        for name, dense, names in (
            ("s_nx.ome.zarr.respool_g4_pair", pairs, ["nx", "ny"]),
            ("s_grad_mag.ome.zarr.respool_g4", gradient, ["grad_mag"]),
        ):
            reference.write_sidecar(tmp_path / day / name, dense, (8, 8, 8), names=names)
        made.append(SimpleNamespace(root=tmp_path / day, gradient=gradient.copy(), pairs=pairs))
        gradient[0, *DIP] -= 5
        gradient[0, *PATCH] += 12
        gradient[..., 48:], gradient[0, :2] = 0, 40
    return made


def add(user, path):
    user.loading.run_dialog.path.setText(str(path))
    user.loading.run_dialog.accept()
    user.settle()


def compared(user, runs, memory=""):
    user.type(user.loading.memory, memory)
    user.load(runs[0].root)
    add(user, runs[1].root)
    dock = user.add_dock(CompareDock)
    user.click(dock.compare_button)
    assert not dock.problems.text
    return dock


def difference_of(runs):
    return as_values(runs[1].gradient[0]) - as_values(runs[0].gradient[0])


def test_both_runs_have_their_names_and_one_contrast(user, runs):
    user.load(runs[0].root, (4, 36))
    user.dock.scene.viewport.aim((20, 11, 33), 7)
    user.dock.controllers.navigator.place((20, 11, 33))
    add(user, runs[1].root)
    names = [layer.name for layer in user.viewer.layers]
    assert [("monday" in name, "tuesday" in name) for name in names] == [
        *[(True, False)] * 2,
        *[(False, True)] * 2,
    ]
    assert [pool.roi[0] for pool in user.pools] == [slice(4, 36)] * 4
    assert (user.dock.scene.position, user.viewer.scene.camera.zoom) == ((20, 11, 33), 7)
    first, second = user.viewer.layers[1::2]
    assert first.contrast_limits == second.contrast_limits
    assert first.contrast_limits[1] > 90  # only the second run goes past that
    second.contrast_limits, first.colormap = (30, 60), "magma"
    assert (first.contrast_limits, second.colormap.name) == ([30, 60], "magma")
    first, second = (each for each in user.preview("max") if "gradient" in each.name)
    assert first.contrast_limits == second.contrast_limits


@pytest.mark.parametrize("memory", ["", "600KiB"], ids=["resident", "paged"])
def test_the_difference_its_previews_and_its_largest_places(user, runs, memory):
    dock, truth = compared(user, runs, memory), difference_of(runs)
    scene = user.dock.scene
    (layer,) = scene.layers_of(loaded := user.dock.controllers.comparer.difference)
    assert user.pools[-1].resident == (not memory)
    assert not memory or sum(scene.engine.held(f.id).nbytes for f in scene.fields) <= 600 * 1024
    for row, (place, value) in enumerate(((PATCH, "+12"), (DIP, "-5"))):
        click_row(user, dock.table, row)
        assert all(each.start <= n < each.stop for n, each in zip(scene.position, place, strict=1))
        assert dock.table.model().index(row, 1).data() == value
        assert_array_equal(layer.data[0][scene.position[0]], truth[scene.position[0]])
    assert dock.table.model().rowCount() == 2
    has_a, has_b = (each.gradient[0] > 0 for each in runs)
    for voxels in (has_a & has_b, has_a & ~has_b, has_b & ~has_a):
        assert f" {voxels.sum():,} " in dock.summary.text()
    lacking = np.isinf(layer.data[0][39])  # a paged difference has not computed this plane
    over = np.asarray(user.viewer.layers[COVERAGE].data[0][39])[lacking]
    assert not memory or (
        lacking.any() and (over[:, 0] == over[:, :3].T).all() and over[:, 3].all()
    )
    for z in (1, 20):
        scene.viewport.slide(0, z)
        user.settle()
        red, _, blue, _ = np.moveaxis(np.asarray(user.viewer.layers[COVERAGE].data[0][z]), -1, 0)
        assert_array_equal(red > blue + 99.0, (has_a & ~has_b)[z])
        assert_array_equal(blue > red + 99.0, (has_b & ~has_a)[z])
    (preview,) = (each for each in user.preview("max") if each.name.endswith(loaded.title))
    assert_array_equal(preview.data, reference.of_values("max", truth[None], 0)[0])


def test_the_table_follows_the_region_and_is_exported(user, runs, tmp_path, monkeypatch):
    dock = compared(user, runs)
    user.type_range(user.range, 8, 14)
    user.settle()
    path = tmp_path / "places.csv"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    user.click(dock.exporter.button)
    (row,) = rows_of(path)
    assert difference_of(runs)[*(int(row[axis]) for axis in "zyx")] == float(row["value"]) == -5


def test_normals_are_compared_by_their_angle(user, runs):
    dock = compared(user, runs)
    user.pick(dock.a, dock.a.itemText(0))
    user.click(dock.compare_button)
    assert len(user.dock.scene.fields) == 5
    (layer,) = user.dock.scene.layers_of(user.dock.controllers.comparer.difference)
    a, b = (reference.unit_normals(each.pairs[:, 20]) for each in runs)
    assert_allclose(layer.data[0][20], reference.degrees_between(a, b), atol=0.05)
    user.pick(dock.b, dock.b.itemText(1))
    user.click(dock.compare_button)
    assert ("normals" in dock.problems.text, len(user.dock.scene.fields)) == (True, 4)


def test_a_comparison_is_removed_reloaded_and_reopened(user, runs, restarted, tmp_path):
    dock = compared(user, runs)
    names = [layer.name for layer in user.viewer.layers]
    again = restarted(bp.save_workspace(user.viewer, tmp_path / "a.brickpool.json"))
    assert ([layer.name for layer in again.viewer.layers], again.problem) == (names, "")
    assert_array_equal(again.viewer.layers[-2].data[0][20], difference_of(runs)[20])
    user.type_range(user.range, 8, 36)
    user.click(user.loading.load_button)
    assert [layer.name for layer in user.viewer.layers] == names
    pool = user.pools[-1]
    user.click(dock.remove_button)
    assert ([layer.name for layer in user.viewer.layers], pool.closed) == (names[:4], True)


def test_a_run_of_another_shape_is_refused(user, runs, scroll):
    user.load(runs[0].root)
    layers = list(user.viewer.layers)
    add(user, scroll.inputs)
    assert ("shape" in user.problem, list(user.viewer.layers)) == (True, layers)


def test_runs_with_no_data_in_common_are_not_called_equal(user, tmp_path):
    for name, half in (("a", np.s_[:, :8]), ("b", np.s_[:, 8:])):
        values = np.zeros((1, 16, 8, 8), np.uint8)
        values[half] = 5
        reference.write_sidecar(tmp_path / name, values, (8, 8, 8))
    user.load(tmp_path / "a")
    user.dock.controllers.loader.add_run(str(tmp_path / "b"))
    dock = user.add_dock(CompareDock)
    user.click(dock.compare_button)
    assert dock.summary.text().endswith("512 (blue).\nNothing could be compared in this region.")

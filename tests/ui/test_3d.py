"""napari's 3-D view of a field: what it shows, how it lines up, and the bar above it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from qtpy.QtWidgets import QFileDialog

import napari_brickpool as bp
from napari_brickpool.model.marks import Import
from napari_brickpool.ui.controllers import ray_caster
from napari_brickpool.ui.docks.sheets.dock import SheetsDock

import reference
from driving import canvas_of, captions, drag, draw
from traces import flat_patch, write_tifxyz

BLOCK = np.s_[9:12, 34:37, 13:16]
MIDDLE = (10, 35, 14)


@pytest.fixture
def block(tmp_path):
    """A small bright block in a dim volume."""
    dense = np.full((1, 40, 48, 56), 10, np.uint8)
    dense[0, *BLOCK], dense[0, *MIDDLE] = 200, 250
    return reference.write_sidecar(tmp_path / "block", dense, (8, 8, 8))


def go_3d(user, angles=(20, 35, 50)):
    user.viewer.dims.ndisplay = 3
    user.viewer.scene.camera.angles = angles
    user.settle()
    return user.dock.area.volume_bar


def screen(user, layer=-1):
    return user.dock.controllers.caster.volumes.screens[user.viewer.layers[layer]]


def middle_of(is_marked):
    assert is_marked.any()
    return np.argwhere(is_marked).mean(0)


def test_it_lines_up_with_naparis_points_and_a_click_finds_the_voxel(window, block):
    window.load(block, (2, 40), (5, 48))
    viewer, (layer,) = window.viewer, window.viewer.layers
    layer.contrast_limits, layer.iso_threshold, layer.scale = (0, 250), 100, (1.5, 1, 1)
    points = viewer.add_points([layer.data_to_world((8, 30, 14))], size=1, face_color="red")
    viewer.layers.selection.active, points.border_width = layer, 0
    window.pick(go_3d(window).mode, "max")
    for order, orientation in (
        ((0, 1, 2), ("towards", "down", "right")),
        ((2, 0, 1), ("away", "down", "right")),
        ((1, 0, 2), ("towards", "up", "left")),
    ):
        viewer.dims.order, viewer.scene.camera.orientation = order, orientation
        viewer.scene.camera.update({"angles": (20, 35, 50), "zoom": 6})
        window.settle()
        red, green, _ = np.moveaxis(draw(window).astype(int), -1, 0)
        assert_allclose(middle_of(green > 150), middle_of(red > green + 60), atol=2.5)
    layer.scale = (1, 1, 1)
    points.visible = False
    window.settle()
    drag(window, canvas_of(window), middle_of(draw(window)[..., 1] > 245))
    assert window.dock.scene.position == MIDDLE
    window.pick(window.dock.area.volume_bar.mode, "lit")
    drag(window, canvas_of(window), middle_of(draw(window)[..., 1] > 30))
    assert np.abs(np.subtract(window.dock.scene.position, MIDDLE)).max() == 1
    assert captions(window)[0] == [f"{layer.name}: lit"]
    clicked, viewer.dims.ndisplay = window.dock.scene.position, 2
    window.settle()
    assert window.dock.scene.position == clicked
    assert window.dock.area.volume_bar.isHidden()
    assert (draw(window)[..., 1] == 10).mean() > 0.05


def test_a_surface_hides_the_points_behind_it_but_not_those_on_it(window, block):
    window.load(block)
    window.viewer.layers[0].iso_threshold = 5
    window.viewer.add_points([(38, 10, 10)], size=3, face_color="red")
    window.viewer.add_points([(20, 30, 30)], size=3, face_color="blue")
    bar = go_3d(window, (0, 0, 0))

    def seen():
        red, green, blue = np.moveaxis(draw(window).astype(int), -1, 0)
        return [(each > green + 100).any() for each in (red, blue)]

    assert seen() == [True, False]
    window.pick(bar.cut, "Cut across z")
    assert seen() == [True, True]


@pytest.mark.parametrize("memory", ["", "30KiB"], ids=["resident", "paged"])
def test_at_rest_the_picture_is_the_preview(user, dataset, memory):
    user.type(user.loading.memory, memory)
    user.load(dataset.paths[1])
    (layer,), camera = user.viewer.layers, user.viewer.scene.camera
    layer.contrast_limits, layer.colormap = (0, 255), "gray"
    user.pick(go_3d(user, (0, 0, 0)).mode, "max")
    assert layer.rendering == "mip"
    camera.update({"center": (20, 23.5, 27.5), "zoom": 1})
    user.type_range(user.loading.region.ranges[0], 10, 30)
    user.settle()
    pixels, (top, left) = (
        screen(user).pixels,
        np.floor_divide(user.viewer.canvas.size, 2) - (24, 28),
    )
    expected = dataset.gradient[0, 10:30].max(0)
    assert_array_equal(pixels[top : top + 48, left : left + 56, 0], expected)
    assert pixels[..., 3].sum() == 255 * np.count_nonzero(expected)
    assert user.dock.scene.remarks[layer] == "max"
    layer.rendering = "additive"
    user.settle()
    assert (layer.rendering, user.dock.area.volume_bar.mode.value) == (
        "attenuated_mip",
        "radiograph",
    )


def test_cancel_leaves_a_paged_picture_hatched_until_the_view_changes(user, dataset, monkeypatch):
    monkeypatch.setattr(ray_caster, "_LOADING_SECONDS", 1e-9)
    user.type(user.loading.memory, "30KiB")
    user.load(dataset.paths[1])
    bar, (layer,) = go_3d(user), user.viewer.layers
    user.viewer.scene.camera.angles = 0, 10, 20
    user.qtbot.waitUntil(lambda: not bar.cancel_button.isHidden(), timeout=60_000)
    user.click(bar.cancel_button)
    assert user.dock.scene.remarks[layer].endswith("% done), cancelled")
    assert bar.cancel_button.isHidden()
    go_3d(user)
    assert user.dock.scene.remarks[layer] == "lit"
    assert bar.cancel_button.isHidden()


def test_a_moving_camera_gets_coarse_pictures(user, dataset):
    user.load(dataset.paths[1])
    go_3d(user)
    user.dock.controllers.caster._pacer.pixels, before = 1000, screen(user)
    user.viewer.scene.camera.angles = 0, 10, 20
    user.qtbot.waitUntil(lambda: screen(user) is not before, timeout=60_000)
    assert screen(user).pixels[..., 0].size < 2000
    user.settle()
    assert screen(user).pixels.shape == (*user.viewer.canvas.size, 4)


def test_lit_normals_take_their_sheets_from_the_signed_distance(user, dataset):
    user.load(dataset.paths[0])
    go_3d(user)
    alone = screen(user).pixels
    user.dock.open(*map(str, dataset.paths[::2]))
    user.settle()
    go_3d(user)
    normals, distance = (screen(user, n) for n in range(2))
    assert_array_equal(normals.depths, distance.depths)
    assert not np.array_equal(normals.pixels, distance.pixels)
    assert not np.array_equal(normals.pixels, alone)


def test_surfaces_are_meshes_in_3d_only(user, dataset, tmp_path):
    user.load(dataset.paths[1])
    user.add_dock(SheetsDock)
    grid = flat_patch((20, 5, 5), (0, 4, 0), (0, 0, 4), (6, 20))
    grid[0, 0] = np.nan
    path = write_tifxyz(tmp_path / "patch", grid)
    user.dock.workspace.edit("surfaces", file=Import(str(path), "pool voxels"))
    go_3d(user)
    vertices, faces = user.viewer.layers["surfaces in 3-D"].data[:2]
    assert_array_equal(vertices, grid[:, :13].reshape(-1, 3)[1:])
    first, second = np.moveaxis(vertices[faces[:, 1:]] - vertices[faces[:, :1]], 1, 0)
    assert np.linalg.norm(np.cross(first, second), axis=1).sum() / 2 == 16 * (5 * 12 - 1)
    user.viewer.dims.ndisplay = 2
    user.settle()
    assert "surfaces in 3-D" not in user.viewer.layers


def test_the_turntable_and_the_workspace_keep_the_view(
    user, dataset, restarted, tmp_path, monkeypatch
):
    user.load(dataset.paths[1])
    user.viewer.layers[0].iso_threshold = 88
    user.pick((bar := go_3d(user)).cut, "Cut facing you")
    bar.depth.setValue(30)
    user.settle()
    bp.save_workspace(user.viewer, path := tmp_path / "a.brickpool.json")
    assert_allclose(screen(restarted(path)).pixels, screen(user).pixels, atol=1)
    user.click(user.bar.exporter.button)
    assert "press Turntable" in user.problem
    user.viewer.canvas.size = 60, 80
    user.settle()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *a: (str(tmp_path / "turn"), a[-1]))
    user.click(bar.exporter.button)
    with Image.open(tmp_path / "turn.gif") as gif:
        assert (gif.n_frames, gif.size) == (36, (80, 80))
        middle = np.array(gif.convert("RGB"), int)[10:70]
        assert np.abs(middle - screen(user).pixels[..., :3]).mean() < 5
    user.dock.open(str(dataset.paths[0]))
    user.settle()
    assert user.dock.workspace.cutting.normal is None

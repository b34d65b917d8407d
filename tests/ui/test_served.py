"""The viewer on a server's fields, as if that were on another machine."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from napari.layers._layer_actions import _project
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.slow_link import shaped
from napari_brickpool.engine.client import screen_tiles
from napari_brickpool.engine.wire import drafts
from napari_brickpool.model.queries.viewing import Purpose

import hosts
import reference
from driving import as_values, draw

VIEW_WITHOUT_TORCH = """
import sys
import napari
from qtpy.QtTest import QTest
from napari_brickpool.cli.app import main
from napari_brickpool.ui import docking
from napari_brickpool.ui.docks.dock import Dock

def settle(dock):
    QTest.qWait(200)
    while dock.busy:
        QTest.qWait(10)
    assert not any(each.problems.text for each in dock.window().findChildren(Dock))

def run():
    dock = docking.open_dock(viewer := napari.current_viewer(), docking.DOCK)
    settle(dock)
    for name in (docking.INSPECT, docking.SHEETS, docking.TRACE, docking.MARKS, docking.COMPARE):
        docking.open_dock(viewer, name)
    dock.workspace.edit("preview", statistics=("max",))
    dock.workspace.edit("plane", point=(20, 20, 20), is_along_sheet=False)
    dock.controllers.marker.mark()
    settle(dock)
    viewer.dims.ndisplay = 3
    settle(dock)
    assert "torch" not in sys.modules
    print(len(dock.scene.fields), len(dock.controllers.caster.volumes.screens), flush=True)
    sys.stdin.readline()
    viewer.close()
    QTest.qWait(3000)
    print("closed", flush=True)
    sys.stdin.readline()

napari.run = run
main()
"""


@pytest.fixture(autouse=True)
def _far_away(monkeypatch):
    hosts.without_shared_memory(monkeypatch)


@pytest.fixture
def noise(tmp_path):
    values = np.random.default_rng(0).integers(1, 256, (12, 1200, 1200), np.uint8)
    np.save(path := tmp_path / "noise.npy", values)
    return path, values


def on_layer(layer):
    return np.asarray(layer._slice.image.raw)


def test_a_plane_comes_coarsely_and_then_at_the_screens_resolution(
    window, host, noise, monkeypatch
):
    (path, values), fetched, keep = noise, [], screen_tiles.ScreenTiles._keep
    monkeypatch.setattr(
        screen_tiles.ScreenTiles,
        "_keep",
        lambda self, new: (fetched.append(new.request), keep(self, new)),
    )
    window.load(host.at(path))
    (layer,), camera, view = (
        window.viewer.layers,
        window.viewer.scene.camera,
        window.dock.scene.viewport,
    )
    camera.zoom = 0.45
    draw(window), window.settle(), fetched.clear()
    view.slide(0, 2)
    window.settle()
    assert [each.steps for each in fetched if each.purpose is Purpose.PLANE] == [
        (1, 4, 4),
        (1, 2, 2),
    ]
    assert_array_equal(on_layer(layer)[::2, ::2], values[2, ::2, ::2])
    assert_array_equal(np.asarray(layer.data[0][7]), values[7])  # a user's own read is exact

    camera.zoom = 0.55  # napari itself would keep its picture
    draw(window), window.settle()
    assert_array_equal(on_layer(layer), values[2])
    camera.zoom = 8
    draw(window), window.settle(), fetched.clear()
    view.slide(0, 3)
    window.settle()
    (_, top, left), (rows, columns) = layer.corner_pixels[0], on_layer(layer).shape
    assert_array_equal(on_layer(layer), values[3, top : top + rows, left : left + columns])
    assert max(max(each.region.shape) for each in fetched if each.purpose is Purpose.PLANE) < 1200


def test_a_drag_skips_planes_and_a_stalled_link_is_hatched(user, host, noise, qtbot):
    path, values = noise
    with shaped(host.address.port) as (port, link):
        user.load(host.at(path, port))
        (layer,), scene = user.viewer.layers, user.dock.scene
        layer.locked_data_level, user.viewer.scene.camera.zoom = 0, 1
        user.settle()
        link.send_signal(signal.SIGSTOP)
        for z in range(5):
            scene.viewport.slide(0, z)
        qtbot.waitUntil(lambda: bool(np.isinf(on_layer(layer)).all()), timeout=30_000)
        qtbot.waitUntil(lambda: "does not answer" in user.problem, timeout=30_000)
        user.dock.controllers.marker.mark()
        link.send_signal(signal.SIGCONT)
        qtbot.waitUntil(lambda: not user.problem, timeout=30_000)
        user.settle()
        assert_array_equal(on_layer(layer), values[4])
        planes = (each.request for each in scene.engine._tiles._kept)
        exact = {each.region.start[0] for each in planes if each.steps == (1, 1, 1)}
        assert exact & {0, 1, 2, 3, 4} == {4}
        assert len(user.viewer.layers["marks"].data) == 1


def test_a_preview_is_named_coarse_until_it_is_exact(user, host, noise):
    path, values = noise
    assert values[0].size > 2 * drafts._DRAFT_PIXELS
    with shaped(host.address.port) as (port, _):
        user.load(host.at(path, port))
        seen = []
        user.dock.controllers.previewer.changed.connect(
            lambda: seen.extend((each.name, each.data) for each in user.previews)
        )
        (layer,) = user.preview("mean")
        previewer, names = user.dock.controllers.previewer, [name for name, _ in seen]
        user.dock.workspace.edit("preview", statistics=("stdev",))
        user.qtbot.waitUntil(lambda: "coarse" in layer.metadata["brickpool"], timeout=30_000)
        previewer.job.cancel()
        user.settle()
        assert not user.previews
    assert [name.split(",")[0] for name in names] == ["coarse mean", "mean"]
    assert_allclose(seen[0][1], values.mean(0)[::3, ::3].repeat(3, 0).repeat(3, 1), 1e-6)
    assert_allclose(seen[1][1], values.mean(0), 1e-6)


def test_three_planes_and_a_local_path_after_a_server(user, host, dataset):
    user.load(host.at(dataset.paths[1]))
    user.dock.workspace.edit("display", has_three_planes=True)
    user.settle()
    assert host.address.token not in user.loading.path.text()
    position = user.dock.scene.position
    for pane in user.dock.area.sides.panes:
        (part,) = pane.plane.parts.values()
        first = np.ceil(part.patch.corners[0]).astype(int)
        whole = as_values(dataset.gradient[0, first[0] :, first[1] :, first[2] :])
        axis, (rows, columns) = pane.plane._view.axis, part.patch.pixels.shape
        assert first[axis] == position[axis]
        assert_array_equal(part.patch.pixels, whole.take(0, axis)[:rows, :columns])
    remote = user.dock.scene.engine
    user.dock.controllers.loader.add_run(str(dataset.paths[1]))
    assert "must all come from" in user.problem
    user.load(dataset.paths[1])
    assert (user.dock.scene.engine, remote.connection.journal.open) == (user.dock.scene.local, {})


def test_a_projection_of_the_context_menu_is_whole(user, host, noise):
    path, values = noise
    user.load(host.at(path))
    _project(user.viewer.layers, mode="max")
    user.settle()
    assert_array_equal(user.viewer.layers[-1].data, values.max(0))


def test_a_workspace_and_marks_find_a_server_at_its_new_address(
    user, restarted, start_host, dataset, tmp_path
):
    path = reference.write_sidecar(tmp_path / "scalar", dataset.gradient, (8, 8, 8))
    user.load((first := start_host(path)).lines[0])
    user.dock.controllers.marker.mark()
    saved = user.dock.controllers.keeper.save(tmp_path / "a.brickpool.json")
    assert json.loads(saved.read_text())["data"]["fields"][0]["source"] == str(first.address)
    second = start_host(dataset.root, path)
    first.kill()

    other = restarted(saved)
    assert "give the present address" in other.problem
    other.dock.controllers.keeper.locate(second.lines[0])
    other.settle()
    assert (other.problem, len(other.viewer.layers["marks"].data)) == ("", 1)
    (third := restarted()).load(second.at(path))
    assert len(third.viewer.layers["marks"].data) == 1


def test_a_script_may_end_with_its_window_open(window, dataset):
    script = f"""
import napari
from qtpy.QtTest import QTest
from napari_brickpool.ui.docking import DOCK, open_dock
(dock := open_dock(viewer := napari.Viewer(), DOCK)).open({str(dataset.root)!r})
while dock.busy:
    QTest.qWait(10)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_view_over_ssh_needs_no_torch_and_ends_its_server(window, sshd, dataset):
    command = [sys.executable, "-c", VIEW_WITHOUT_TORCH, "view", f"ssh://gpu{dataset.root}"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as view:
        assert view.stdout.readline().split() == ["2", "2"]
        (server,) = hosts.servers_under(sshd)
        print(file=view.stdin, flush=True)
        assert view.stdout.readline() == "closed\n"
        server.wait(60)
        assert view.poll() is None
    assert view.returncode == 0

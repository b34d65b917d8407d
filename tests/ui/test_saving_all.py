"""File > Save All Layers."""

import threading
from pathlib import Path

import napari_builtins
import numpy as np
import pytest
import tifffile
from npe2 import PluginManifest
from numpy.testing import assert_array_equal
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QPushButton

import napari_brickpool as bp
from napari_brickpool.engine.answers import sidecars as answers

from reference import read_sidecar


@pytest.fixture(autouse=True)
def _writers(npe2pm):
    """napari's own come first, so that a tie would go to them."""
    npe2pm.register(
        PluginManifest.from_file(Path(napari_builtins.__file__).with_name("builtins.yaml"))
    )
    npe2pm.register(PluginManifest.from_file(Path(bp.__file__).with_name("napari.yaml")))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "more", ["", "points shapes", "labels points", "labels shapes", "vectors", "labels vectors"]
)
@pytest.mark.parametrize("name", ["all", "all.layers"])
def test_fields_previews_and_overlays_are_saved(user, dataset, tmp_path, more, name):
    user.load(dataset.root)
    user.preview("max")
    corners, viewer = np.array([[(20.0, 1, 2), (20, 3, 4)]]), user.viewer
    data = {
        "points": corners[0],
        "shapes": corners[..., 1:],
        "vectors": corners,
        "labels": np.eye(3, dtype="u1"),
    }
    for kind in more.split():
        getattr(viewer, f"add_{kind}")(data[kind], name=f"../{kind}: 0.5")
    written = list(map(Path, viewer.layers.save(str(folder := tmp_path / "new" / name))))
    assert sorted(written) == sorted(folder.iterdir())
    assert len(written) == len(viewer.layers)
    files = dict(zip(viewer.layers, written, strict=True))
    assert_array_equal(read_sidecar(folder / "normals (s).respool"), dataset.pairs)
    assert_array_equal(read_sidecar(folder / "gradient magnitude (s).respool"), dataset.gradient)
    assert_array_equal(tifffile.imread(files[user.previews[-1]]), user.previews[-1].data)
    if more == "vectors":
        assert_array_equal(np.load(written[-1]), corners)
    elif more == "labels points":
        assert_array_equal(np.loadtxt(written[-1], delimiter=",", skiprows=1)[:, 1:], corners[0])


@pytest.mark.parametrize("more", [[], ["labels", "points", "shapes"], ["vectors", "points"]])
def test_the_dialog_offers_the_folder_first(npe2pm, more):
    with npe2pm.tmp_plugin(name="drawings") as plugin:
        kinds = [f"{kind}*" for kind in ("image", "labels", "points", "shapes", "vectors")]

        @plugin.contribute.writer(layer_types=kinds, filename_extensions=[".svg"])
        def write_svg(path, layers): ...

        first = next(npe2pm.iter_compatible_writers(["image", "image", *more]))
    assert first.command == "napari-brickpool.write_folder"


def test_layers_of_other_plugins_are_saved_as_napari_saves_them(user, tmp_path):
    for name in ("a", "b|c"):
        user.viewer.add_image(np.eye(2, dtype="u1"), name=name)
    saved = {}
    for plugin in (None, "napari"):
        user.viewer.layers.save(str(folder := tmp_path / f"by-{plugin}"), plugin=plugin)
        saved[plugin] = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert len(saved[None]) == 2
    assert saved[None] == saved["napari"]


def test_names_that_would_clash_are_numbered(user, dataset, tmp_path):
    user.load(dataset.paths[1])
    for value, name in enumerate(("a:b", "A|b")):
        user.viewer.add_image(np.full((2, 2), value, "u1"), name=name)
    user.viewer.layers.save(str(tmp_path))
    saved = {path.name: tifffile.imread(path).max() for path in tmp_path.glob("*.tif")}
    assert saved == {"a_b.tif": 0, "A_b (2).tif": 1}


def test_a_refusal_changes_nothing(user, scroll, tmp_path):
    user.load(scroll.root)
    user.viewer.add_points([(1, 2, 3)], name="mine")
    (tmp_path / "mine.csv").write_text("earlier work")
    before = contents(tmp_path)

    def refused(folder, cause):
        with pytest.raises(bp.BrickpoolError, match=cause):
            user.viewer.layers.save(str(folder))
        assert contents(tmp_path) == before

    refused(tmp_path, r"mine\.csv already exists")
    refused(scroll.paths[0] / "all", "never written to")
    user.viewer.add_image([np.ones((4, 4)), np.ones((2, 2))], name="pyramid")
    user.dock.controllers.extras.switch("spacing", user.dock.scene.fields[1].name)
    user.settle()
    refused(tmp_path / "all", "(?s)(?=.*pyramid: napari cannot)(?=.*sheet spacing).*Save Selected")


@pytest.mark.parametrize("suffix", [".tif", ".png", ".jpg"])
def test_naparis_own_writers_get_a_clear_error(user, dataset, tmp_path, suffix):
    user.load(dataset.root)
    (earlier := tmp_path / f"a{suffix}").write_bytes(b"earlier work")
    with pytest.raises(bp.BrickpoolError, match="Save it as a Brick pool Sidecar"):
        user.viewer.layers[0].save(str(earlier))
    assert earlier.read_bytes() == b"earlier work"
    user.viewer.add_labels(np.eye(3, dtype="u1"))
    user.viewer.add_points([(1, 2, 3)])
    user.viewer.add_shapes()
    with pytest.raises(bp.BrickpoolError, match="Brick pool Folder"):
        user.viewer.layers.save(str(tmp_path / "all"))
    assert not (tmp_path / "all").exists()


@pytest.mark.parametrize("name", ["all.layers", "one.respool"])
def test_a_slow_save_shows_progress_and_can_be_cancelled(user, dataset, server, tmp_path, name):
    user.load(f"{server.url}/{dataset.paths[1].relative_to(tmp_path)}")
    server.fail("u8", "stall")
    before = contents(tmp_path)

    def save_and(answer):
        def on_dialog():
            if (dialog := QApplication.activeModalWidget()) and server.held:
                timer.stop()
                answer(dialog)

        server.held, timer = 0, QTimer(timeout=on_dialog)
        timer.start(10)
        return user.viewer.layers.save(str(tmp_path / name))

    with pytest.raises(bp.Cancelled, match="Saving was cancelled"):
        save_and(lambda dialog: user.click(dialog.findChild(QPushButton), settle=False))
    (tmp_path / f"{name}.lock").unlink(missing_ok=True)
    assert contents(tmp_path) == before
    (written,) = save_and(lambda dialog: server.gate.set())
    assert_array_equal(read_sidecar(Path(written)), dataset.gradient)


def test_a_layer_whose_sidecar_was_replaced_is_not_saved(user, dense, tmp_path):
    user.load(sidecar := bp.pack(dense[0], tmp_path / "a"))
    bp.pack(dense[1], sidecar, force=True)
    with pytest.raises(bp.BrickpoolError, match="changed"):
        user.viewer.layers.save(str(tmp_path / "b.respool"))
    assert not (tmp_path / "b.respool").exists()


def test_a_save_that_is_cancelled_too_late_says_what_it_wrote(user, dense, tmp_path, monkeypatch):
    user.load(bp.pack(dense[0], tmp_path / "a"))
    is_written, may_end, run_jobs = threading.Event(), threading.Event(), answers.run_jobs
    monkeypatch.setattr(
        answers, "run_jobs", lambda *a: (run_jobs(*a), is_written.set(), may_end.wait())
    )

    def on_dialog():
        if (dialog := QApplication.activeModalWidget()) and is_written.is_set():
            dialog.reject()
            QTimer.singleShot(50, may_end.set)

    (timer := QTimer(timeout=on_dialog)).start(10)
    (written,) = user.viewer.layers.save(str(tmp_path / "b.respool"))
    timer.stop()
    assert_array_equal(read_sidecar(Path(written)), dense[:1])

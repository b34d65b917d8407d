"""The Pack dock, saving a layer, and the Verify button."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from filelock import FileLock
from napari.plugins.io import save_layers
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.model.units import Name
from napari_brickpool.ui.docks.pack import PackWidget

import stores
from reference import read_sidecar


@pytest.fixture
def packer(user):
    widget = PackWidget(user.viewer)
    user.qtbot.addWidget(widget)
    widget.show()
    return widget


def pack(user, packer, **typed):
    for name, text in typed.items():
        packer.boxes[name].setText(str(text))
    user.click(packer.pack_button)
    return packer.problems.text


def test_a_dataset_is_packed_and_then_viewed(window, tmp_path):
    data = stores.write_dataset(tmp_path)
    _, packer = window.viewer.window.add_plugin_dock_widget("napari-brickpool", "Pack")
    assert not pack(window, packer, source=f'"{data.root}"')
    assert packer.bar.status.text().count("Wrote") == 3
    assert "already exists" in pack(window, packer)
    packer.force.setChecked(True)
    assert not pack(window, packer)
    window.click(packer.view_button)
    assert_array_equal(window.pools[0].read().cpu(), data.pairs)


def test_every_option_reaches_the_pack(user, packer, tmp_path, dense):
    levels = {"0": np.kron(dense[1], np.ones((2, 2, 2), np.uint8)), "1": dense[0] * np.uint16(2)}
    store = stores.write_ome(tmp_path / "a.zarr", levels)
    np.save(tmp_path / "ct.npy", dense[1])
    assert not pack(user, packer, source=store, out=tmp_path / "wide", level=1)
    assert_array_equal(bp.load(tmp_path / "wide").read()[0].cpu(), levels["1"], strict=True)
    assert not pack(
        user,
        packer,
        out=tmp_path / "out",
        window="2:510",
        brick="4, 8, 8",
        roi="3:",
        mask=tmp_path / "ct.npy",
    )
    dense[0, :3] = 0
    assert_array_equal(read_sidecar(tmp_path / "out")[0], dense[0] * (dense[1] > 0))
    assert np.load(tmp_path / "out" / "table.npy").shape == (10, 3, 4)
    packer.naming.value = "cache"
    assert "for a dataset" in pack(user, packer)


def test_progress_shows_and_cancel_stops(user, packer, tmp_path, dense):
    user.viewer.add_image(dense[0], name="<b>scan")
    packer.origin.setCurrentText("layer: <b>scan")
    packer.boxes["out"].setText(str(tmp_path / "out"))
    task = packer.bar
    with FileLock(tmp_path / "out.lock"):
        user.click(packer.pack_button, settle=False)
        user.qtbot.waitUntil(lambda: "0 of 2 bricks, waiting" in task.status.text(), timeout=60_000)
        assert task.bar.isVisible()
        user.click(task.cancel_button)
    assert (task.status.text(), packer.problems.text) == ("Cancelled.", "")
    assert not (tmp_path / "out").exists()
    assert not pack(user, packer)
    assert_array_equal(read_sidecar(tmp_path / "out"), dense[:1])


@pytest.fixture
def save(npe2pm, tmp_path):
    from npe2 import PluginManifest

    npe2pm.register(PluginManifest.from_file(Path(bp.__file__).with_name("napari.yaml")))

    def as_sidecar(layer, name):
        out = tmp_path / f"{name}.respool"
        assert save_layers(str(out), [layer]) == [str(out)]
        return out

    return as_sidecar


def test_a_layer_is_saved_with_its_voxel_size(user, dense, save):
    levels, placing = (
        [dense[0], dense[0, ::2, ::2, ::2]],
        {"scale": (0.5, 0.1, 0.1), "units": ["mm"] * 3},
    )
    out = save(user.viewer.add_image(levels, translate=(2, 0, 0), **placing), "a")
    assert_array_equal(read_sidecar(out), dense[:1])
    user.viewer.layers.clear()
    user.load(out)
    assert_array_equal(
        [user.viewer.layers[0].scale, user.viewer.layers[0].translate],
        [[500, 100, 100], [2000, 0, 0]],
    )
    with pytest.warns(UserWarning, match="flip, rotation or affine cannot be kept"):
        save(user.viewer.add_image(dense[0], rotate=30), "turned")
    with pytest.raises(bp.BrickpoolError, match="is float64"):
        save(user.viewer.add_image(dense[0] / 7), "b")


def test_a_layers_scale_beats_its_stores(user, dense, save, tmp_path):
    store = stores.write_ome(tmp_path / "a.zarr", {"0": dense[0]}, unit="micrometer", size=38.4)
    layer = user.viewer.add_image(zarr.open_array(store / "0"), scale=(5, 5, 5), units="um")
    assert bp.Field(bp.load(save(layer, "own"))).voxel_size_um == (5, 5, 5)


def test_a_pools_layer_is_saved_as_its_stored_bytes(user, dataset, save):
    user.load(dataset.root, (9, 30))
    user.type_constant(Name.VOXEL, "50")
    out = save(user.viewer.layers[0], "band")
    assert bp.Field(bp.load(out)).voxel_size_um == (50, 50, 50)
    dataset.pairs[:, :9] = dataset.pairs[:, 30:] = 0
    assert_array_equal(read_sidecar(out), dataset.pairs)
    assert bp.Field(bp.load(out)).kind == "normals"


def test_verify_names_a_changed_brick(user, tmp_path):
    data = stores.write_dataset(tmp_path)
    bp.pack(tmp_path, brick=8)
    assert not user.loading.verify_button.isEnabled()
    user.open(tmp_path)
    user.click(user.loading.verify_button)
    verifier = user.loading.verifier
    assert verifier.bar.status.text().startswith("0 fault(s), 0 warning(s)")
    row = np.load(data.paths[1] / "table.npy")[2, 0, 0]
    np.memmap(data.paths[1] / "channel_0.u8", np.uint8, "r+")[row * 512] ^= 4
    verifier.full.setChecked(True)
    user.click(verifier.start_button)
    assert verifier.bar.status.text().startswith("2 fault(s)")
    assert "brick (2, 0, 0): z 16:24, y 0:8, x 0:8" in verifier.report.toPlainText()

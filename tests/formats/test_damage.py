"""A download that reserved its files and was cut off leaves bricks of zeros."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.compat import ResidentBrickPool
from napari_brickpool.formats.damage import are_blank
from napari_brickpool.pool import upload

import reference


@pytest.mark.parametrize("voxels", [1, 7, 512])
def test_one_byte_anywhere_is_data(voxels):
    bricks = np.concatenate((np.eye(voxels, dtype=np.uint8), np.zeros((2, voxels), np.uint8)))
    assert are_blank(bricks).tolist() == [False] * voxels + [True] * 2


def test_a_load_counts_them(sidecar, target, monkeypatch):
    monkeypatch.setattr(upload, "CHUNK_BYTES", 2 * 8**3)
    reference.blank_last_bricks(sidecar, 5, channels=[0])
    with warnings.catch_warnings(action="error"):
        bp.load(sidecar, **target)
    reference.blank_last_bricks(sidecar, 3, channels=[1])
    with pytest.warns(UserWarning, match="^3 of the .* unfinished download"):
        bp.load(sidecar, **target)
    with pytest.warns(UserWarning, match="^3 of the"):
        ResidentBrickPool(sidecar, device=target["device"], label="a")


def test_normals_need_both_channels(tmp_path, dense):
    path = reference.write_sidecar(tmp_path / "a", dense | 1, (8, 8, 8), names=["nx", "ny"])
    reference.blank_last_bricks(path, 2, channels=[1])
    with pytest.warns(UserWarning, match="^2 of the 60 bricks"):
        bp.load(path)


def test_commands_do_not_hide_them(sidecar, brickpool, tmp_path, monkeypatch):
    reference.blank_last_bricks(sidecar, 1, channels=[0])
    assert_array_equal(
        reference.read_sidecar(bp.pack(sidecar, "sound")), bp.load(sidecar, device="cpu").read()
    )
    reference.blank_last_bricks(sidecar, 1, channels=[1])
    cell = tuple(np.load(sidecar / "brick_coords.npy")[-1].tolist())
    for command in ("pack", "unpack"):
        assert f"brick {cell} of {sidecar} is all" in brickpool(command, sidecar, "-o", "copy")[0]
    assert not (tmp_path / "copy").exists()
    said = []
    monkeypatch.setattr("napari_brickpool.cli.preview.warn", lambda *texts: said.extend(texts))
    assert not brickpool("preview", sidecar, "--stat", "max", "-o", "max.npy")[0]
    assert said[-1].startswith("1 of the")

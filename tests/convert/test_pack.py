import json

import numpy as np
import pytest
import torch

import napari_brickpool as bp
from napari_brickpool.convert import pack


@pytest.mark.parametrize(("brick", "sides"), [(None, (32,) * 3), (8, (8,) * 3), ((5, 3, 7),) * 2])
def test_the_files_follow_the_format(tmp_path, dense, monkeypatch, brick, sides):
    monkeypatch.setattr(pack, "_BATCH_BYTES", 2500)
    folder = bp.pack([dense[0], torch.from_numpy(dense[1])], tmp_path / "new" / "out", brick=brick)
    meta = json.loads((folder / "meta.json").read_text())
    table, coords = np.load(folder / "table.npy"), np.load(folder / "brick_coords.npy")
    rows = np.stack([np.fromfile(folder / f"channel_{c}.u8", np.uint8) for c in range(2)])
    rows = rows.reshape(2, meta["rows"], *sides)

    assert (meta["format"], meta["version"], meta["dtype"]) == ("respool", 2, "u1")
    assert (meta["array_shape"], meta["brick_shape"]) == ([37, 21, 30], list(sides))
    assert (meta["grid_shape"], len(meta["channels"])) == (list(table.shape), 2)
    assert table.dtype == coords.dtype == np.int32
    assert coords[0].tolist() == [-1, -1, -1]
    assert table[*coords[1:].T].tolist() == list(range(1, meta["rows"]))
    assert rows.any(axis=(0, 2, 3, 4)).tolist() == [False] + [True] * (meta["rows"] - 1)
    cell, within = np.divmod(np.indices(dense.shape[1:]), np.reshape(sides, (3, 1, 1, 1)))
    np.testing.assert_array_equal(rows[:, table[*cell], *within], dense)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"sources": []}, "nothing to pack"),
        (lambda d: {"sources": [d[0].astype(np.uint16)]}, "Channel 0 is uint16"),
        (lambda d: {"sources": [d[0], d[1, 1:]]}, "Channel 1 is 36 x 21 x 30"),
        (lambda d: {"sources": [d[0, 0]]}, r"shape \(21, 30\)"),
        (lambda d: {"sources": ["a.zarr"]}, "Channel 0 is a str"),
        (lambda d: {"brick": 0}, "no brick shape"),
        (lambda d: {"brick": 4096}, "the limit is"),
        (lambda d: {"names": ["nx"]}, "a list of 2"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, dense, change, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.pack(**{"sources": list(dense), "out": tmp_path / "out"} | change(dense))
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(sidecar, dense):
    with pytest.raises(bp.BrickpoolError, match="already exists"):
        bp.pack([dense[0]], sidecar)
    np.testing.assert_array_equal(bp.load(sidecar, device="cpu").read(), dense)


def test_a_pack_that_fails_leaves_nothing(tmp_path, dense):
    def fill_the_disk(done, total, detail):
        raise OSError(28, "No space left on device")

    with pytest.raises(bp.BrickpoolError, match="No space left"):
        bp.pack(dense, tmp_path / "out", progress=fill_the_disk)
    assert not list(tmp_path.iterdir())

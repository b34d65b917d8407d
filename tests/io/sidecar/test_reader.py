"""Bad sidecars are refused by name, and ordinary variations just open."""

import json
import os
import pickle

import numpy as np
import pytest

import napari_brickpool as bp

from reference import edit_meta, write_sidecar


def resize(path, change):
    os.truncate(path, path.stat().st_size + change)


def set_row(value):
    def damage(folder):
        table = np.load(folder / "table.npy")
        table.put(np.flatnonzero(table)[2], value)
        np.save(folder / "table.npy", table)

    return damage


def swap_two_coords(folder):
    coords = np.load(folder / "brick_coords.npy")
    coords[[1, 2]] = coords[[2, 1]]
    np.save(folder / "brick_coords.npy", coords)


def claim_shape(path, shape):
    with path.open("wb") as file:
        header = {"descr": "<i4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)


def dirty_first_row(folder):
    with (folder / "channel_1.u8").open("r+b") as file:
        file.write(b"\x07")


def unnamed_without(name):
    def damage(folder):
        edit_meta(folder, drop=["channels", "channel_names"])
        (folder / name).unlink()

    return damage


def meta_text(text):
    return lambda folder: (folder / "meta.json").write_text(text)


def meta(**changes):
    return lambda folder: edit_meta(folder, **changes)


DAMAGE = {
    r"channel_1\.u8 is truncated": lambda f: resize(f / "channel_1.u8", -1),
    r"channel_0\.u8 is too long": lambda f: resize(f / "channel_0.u8", 512),
    r"channel_1\.u8 is missing": lambda f: (f / "channel_1.u8").unlink(),
    r"channel_0\.u8 is missing": unnamed_without("channel_0.u8"),
    r"channel_1\.u8 has data in row 0": dirty_first_row,
    r"no meta\.json.*unfinished": lambda f: (f / "meta.json").unlink(),
    r"meta\.json is an HTML": meta_text("\n<!DOCTYPE html><html>403</html>"),
    r"meta\.json is empty": meta_text(""),
    r"meta\.json is not valid JSON.*line 1": meta_text('{"format": "resp'),
    r"meta\.json is not valid JSON.*recursion": meta_text("[" * 200_000),
    r"meta\.json does not hold a JSON object": meta_text("[1]"),
    r"meta\.json gives 'rows' twice": meta_text('{"rows": 1, "rows": 2}'),
    r"meta\.json is 1\.00 GiB": lambda f: os.truncate(f / "meta.json", 2**30),
    r"lacks the key array_shape": meta(drop=["array_shape"]),
    r"bad brick_shape \[8, 0, 8\]": meta(brick_shape=[8, 0, 8]),
    r"bad array_shape \[37, 21\]": meta(array_shape=[37, 21]),
    r"bad array_shape \[True": meta(array_shape=[True, 21, 30]),
    r"grid_shape \(5, 3, 5\)": meta(grid_shape=[5, 3, 5]),
    r"2 channels but 1 channel_names": meta(channel_names=["nx"]),
    r"'min3' encoding": meta(encoding="min3"),
    r"format 'compact_patch_normals'": meta(format="compact_patch_normals"),
    r"version 3, and its channel_layout": meta(version=3, dtype="per_channel"),
    r"a sidecar of version 5": meta(version=5),
    r"dtype '<f4'": meta(dtype="<f4"),
    r"voxels on an axis, and the limit is 1,048,576": meta(array_shape=[10**30, 1, 1]),
    r"cells in the brick grid, and the limit": meta(array_shape=[10**6] * 3),
    r"voxels in a brick, and the limit": meta(brick_shape=[4096] * 3),
    r"channels, and the limit is 64": meta(channels=["c"] * 999),
    r"brick_coords\.npy has the shape.*rows": meta(rows=10**12),
    r"table\.npy points outside the pool.*row 9999": set_row(9999),
    r"table\.npy points outside the pool.*row -1": set_row(-1),
    r"disagrees with brick_coords\.npy: no brick has": set_row(0),
    r"disagrees with brick_coords\.npy: brick": swap_two_coords,
    r"table\.npy is truncated": lambda f: resize(f / "table.npy", -4),
    r"table\.npy is not a NumPy array": lambda f: (f / "table.npy").write_text("<html>404</html>"),
    r"table\.npy has the shape \(2, 2\)": lambda f: np.save(f / "table.npy", np.eye(2, dtype=int)),
    r"table\.npy has the shape \(100000,": lambda f: claim_shape(f / "table.npy", (10**5,) * 3),
    r"table\.npy holds float64": lambda f: np.save(f / "table.npy", np.zeros((5, 3, 4))),
    r"brick_coords\.npy is missing": lambda f: (f / "brick_coords.npy").unlink(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(sidecar, message):
    DAMAGE[message](sidecar)
    with pytest.raises(bp.BrickpoolError, match=message) as caught:
        bp.load(sidecar, device="cpu")
    assert str(sidecar) in str(caught.value)


def test_an_unnamed_pair_that_lost_a_channel_is_not_taken_for_a_scalar(tmp_path, dense):
    folder = write_sidecar(tmp_path / "a_nx.ome.zarr.respool_g4_pair", dense, (8, 8, 8))
    unnamed_without("channel_1.u8")(folder)
    with pytest.raises(bp.BrickpoolError, match=r"channel_1\.u8 is missing"):
        bp.load(folder)


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


@pytest.mark.parametrize("as_npy", [True, False])
def test_nothing_is_unpickled(sidecar, tmp_path, as_npy):
    trap = Trap(tmp_path / "sprung")
    if as_npy:
        np.save(sidecar / "table.npy", np.full((5, 3, 4), trap), allow_pickle=True)
    else:
        (sidecar / "table.npy").write_bytes(pickle.dumps(trap))
    with pytest.raises(bp.BrickpoolError, match=r"table\.npy"):
        bp.load(sidecar)
    assert not trap.marker.exists()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_instead_of_waited_on(sidecar):
    (sidecar / "meta.json").unlink()
    os.mkfifo(sidecar / "meta.json")
    with pytest.raises(bp.BrickpoolError, match="not an ordinary file"):
        bp.load(sidecar)


def assert_opens(path, dense):
    with bp.load(path, device="cpu") as pool:
        np.testing.assert_array_equal(pool.read(), dense)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_meta_as_editors_save_it(sidecar, dense, encoding):
    content = json.loads((sidecar / "meta.json").read_text()) | {"note": "Ercolano è qui"}
    text = json.dumps(content, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (sidecar / "meta.json").write_bytes(text.encode(encoding))
    assert_opens(sidecar, dense)


def test_only_the_shapes_are_required(sidecar, dense):
    (sidecar / "meta.json").write_text('{"array_shape": [37, 21, 30.0], "brick_shape": [8, 8, 8]}')
    assert_opens(sidecar, dense)


def test_tables_of_any_integer_type_and_order(sidecar, dense):
    np.save(sidecar / "table.npy", np.asfortranarray(np.load(sidecar / "table.npy"), ">i8"))
    assert_opens(sidecar, dense)


@pytest.mark.parametrize(
    "spelling", ["{}/", "{}/meta.json", "{}/channel_0.u8", ' "{}" ', "'{}'", "{}\n", "~/{name}"]
)
def test_paths_as_typed(tmp_path, dense, monkeypatch, spelling):
    folder = write_sidecar(tmp_path / "Ercolano 巻物 [1]", dense, (8, 8, 8))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_opens(spelling.format(folder, name=folder.name), dense)
    assert_opens(folder.as_uri(), dense)


def test_a_link_to_a_read_only_folder_opens_and_is_left_untouched(tmp_path, sidecar, dense):
    def state():
        return {path: path.stat().st_mtime_ns for path in (sidecar, *sidecar.iterdir())}

    for path in state():
        path.chmod(0o555)
    before = state()
    (tmp_path / "link").symlink_to(sidecar)
    assert_opens(tmp_path / "link", dense)
    assert state() == before
    sidecar.chmod(0o755)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("", "not a path"),
        ("nowhere", "does not exist"),
        ("ftp://a.test/b", "ftp:// addresses"),
        (3, "int"),
    ],
)
def test_bad_paths(path, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.load(path)

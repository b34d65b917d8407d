"""Bricks that fail their checksums or hold only zeros are errors, on every way in."""

import os
import shutil

import google_crc32c
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.compat import ResidentBrickPool
from napari_brickpool.io.sidecar import checksums
from napari_brickpool.io.sidecar.damage import are_blank
from napari_brickpool.pool import upload

import reference
import stores


@pytest.mark.parametrize("voxels", [1, 7, 512])
def test_one_byte_anywhere_is_data(voxels):
    bricks = np.concatenate((np.eye(voxels, dtype=np.uint8), np.zeros((2, voxels), np.uint8)))
    assert are_blank(bricks).tolist() == [False] * voxels + [True] * 2


@pytest.mark.parametrize("voxels", [1, 27, 512, 32**3, 5 * 2**20])
def test_runs_of_bricks_are_judged_as_each_brick_would_be(voxels, monkeypatch):
    rng = np.random.default_rng(voxels)
    for count in rng.integers(1, min(700, 2**24 // voxels), 3):
        bricks = rng.integers(0, 256, (count, voxels), np.uint8)
        noted = np.array([google_crc32c.value(each.tobytes()) for each in bricks], np.uint32)
        for length in (1, count, count + 3, *rng.integers(1, count + 1, 3)):
            runs = [bricks[at : at + length].tobytes() for at in range(0, count, length)]
            expected = list(map(google_crc32c.value, runs))
            assert checksums.join_checksums(noted, int(length), voxels) == expected
        joined = google_crc32c.value(bricks.tobytes())
        with monkeypatch.context() as patch:  # a sound run needs no second look
            patch.delattr(checksums, "brick_checksums")
            assert not checksums.fail_checksums(bricks, noted, joined).any()
        is_harmed = rng.random(count) < 3 / count
        bricks[is_harmed, rng.integers(voxels)] ^= 1 << int(rng.integers(8))
        assert_array_equal(checksums.fail_checksums(bricks, noted, joined), is_harmed)


@pytest.mark.parametrize("bricks", [1, 3, 19, 1000])
def test_a_load_sums_sound_bricks_only_as_runs(tmp_path, dense, target, monkeypatch, bricks):
    path = bp.pack(dense, tmp_path / "a", brick=8)
    monkeypatch.setattr(upload, "CHUNK_BYTES", bricks * 8**3)
    monkeypatch.setattr(upload, "LEAST_READ_BYTES", 1)
    monkeypatch.delattr(checksums, "brick_checksums")
    for roi in (np.s_[:, :, :], np.s_[9:, :, 9:]):
        assert_array_equal(bp.load(path, roi=roi, **target).read().cpu(), dense[:, *roi])


@pytest.fixture(params=["a flipped bit", "swapped bricks", "zeros", "zeros, no checksums"])
def damaged(request, tmp_path, dense):
    """A sidecar in which the last brick is damaged, and that brick's voxels."""
    if "no checksums" in request.param:
        path = reference.write_sidecar(tmp_path / "a", dense, (8, 8, 8))
    else:
        path = bp.pack(dense, tmp_path / "a", brick=8)
    rows = np.fromfile(path / "channel_1.u8", np.uint8).reshape(-1, 8**3)
    if request.param == "a flipped bit":
        rows[-1, 0] ^= 4
    elif request.param == "swapped bricks":
        rows[[-1, -2]] = rows[[-2, -1]]
    rows.tofile(path / "channel_1.u8")
    if "zeros" in request.param:
        reference.blank_last_bricks(path, 1, channels=[0, 1])
    return path, np.load(path / "brick_coords.npy")[-1] * 8


def test_a_load_refuses_it(damaged, dense, target, monkeypatch):
    monkeypatch.setattr(upload, "CHUNK_BYTES", 5 * 8**3)
    path, (z, _, _) = damaged
    with pytest.raises(bp.BrickpoolError, match=f"is damaged. The brick .* at z {z}:"):
        bp.load(path, **target)
    with pytest.raises(ValueError, match=r"normals: .* is damaged"):
        ResidentBrickPool(path, device=target["device"], label="normals")
    roi = np.s_[:8] if z else np.s_[8:]
    assert_array_equal(bp.load(path, roi=roi, **target).read().cpu(), dense[:, roi])


def test_a_paged_pool_refuses_only_the_work_that_needs_it(damaged, dense, target):
    path, corner = damaged
    pool, roi = (
        bp.load(path, memory=15_000, paged=True, **target),
        np.s_[:8] if corner[0] else np.s_[8:],
    )
    for work in (
        pool.read,
        lambda: pool.preview("max", axis=1),
        lambda: pool.gather([corner]),
        lambda: pool.sample([corner]),
        lambda: bp.summary(bp.Field(pool)),
    ):
        with pytest.raises(bp.BrickpoolError, match="is damaged"):
            work()
        assert_array_equal(pool.read(roi).cpu(), dense[:, roi])


def test_no_command_writes_a_result_from_it(damaged, brickpool, server, tmp_path):
    for path in (damaged[0], f"{server.url}/a"):
        for command in (["pack"], ["unpack"], ["fetch"], ["preview", "--stat", "max"]):
            assert "is damaged" in brickpool(*command, path, "-o", "out.npy")[0]
    assert not (tmp_path / "out.npy").exists()


def test_damaged_bytes_do_not_stay_in_the_disk_cache(server, tmp_path, dense):
    file = bp.pack(dense, tmp_path / "a", brick=8) / "channel_0.u8"
    sound = file.read_bytes()
    for content in (sound[:-512] + b"\1" * 512, sound):
        file.write_bytes(content)
        os.utime(file, (1e9, 1e9))
        if content != sound:
            with pytest.raises(bp.BrickpoolError, match="fails its checksum"):
                bp.load(f"{server.url}/a")
    assert_array_equal(bp.load(f"{server.url}/a").read().cpu(), dense)


def test_an_edited_description_is_refused(tmp_path, dense, brickpool):
    path = bp.pack(dense, tmp_path / "a", brick=8)
    stores.edit_json(path / "meta.json", array_shape=[36, 21, 30])
    with pytest.raises(bp.BrickpoolError, match="changed since it was packed"):
        bp.load(path, memory=15_000, paged=True)
    assert "changed since it was packed" in brickpool("info", path)[0]


def test_one_channel_of_zeros_is_damage_only_in_normals(tmp_path, dense, brickpool):
    for folder, names in (("a", ["red", "green"]), ("b", ["nx", "ny"])):
        path = reference.write_sidecar(tmp_path / folder, dense | 1, (8, 8, 8), names=names)
        reference.blank_last_bricks(path, 2, channels=[1])
    assert_array_equal(bp.load(tmp_path / "a").read()[0].cpu(), dense[0] | 1)
    with pytest.raises(bp.BrickpoolError, match=r"stored as zeros.* At least 1 more"):
        bp.load(tmp_path / "b")
    for command in ("pack", "unpack", "fetch"):
        assert "stored as zeros" in brickpool(command, "b", "-o", "copy")[0]
        assert brickpool(command, "a", "-o", command)[0] == 0


def test_half_a_normal_is_not_packed_and_one_that_was_still_opens(tmp_path, dense):
    dense |= 1
    dense[1, 8:16, :8, :8] = 0
    with pytest.raises(bp.BrickpoolError, match="has nothing in part of z 8:16, y 0:8, x 0:8"):
        bp.pack(dense, tmp_path / "a", names=["nx", "ny"], brick=8)
    path = bp.pack(dense, tmp_path / "a", brick=8).rename(tmp_path / "normals")
    with pytest.warns(UserWarning, match="^1 of the 60 bricks .* one component"):
        assert_array_equal(bp.load(path).read().cpu(), dense)


def test_a_sidecar_swapped_for_one_with_the_same_times_is_never_mixed_in(tmp_path, dense):
    paths = [reference.write_sidecar(tmp_path / f"{n}", dense | n, (8, 8, 8)) for n in (1, 2)]
    for file in (file for path in paths for file in path.iterdir()):
        os.utime(file, (1e9, 1e9))
    pool = bp.load(paths[0], memory=15_000, paged=True)
    pool.read(np.s_[:8])
    shutil.copytree(paths[1], paths[0], dirs_exist_ok=True)
    with pytest.raises(bp.BrickpoolError, match="changed while"):
        pool.read()

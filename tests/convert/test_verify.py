import json
import shutil

import numpy as np
import pytest
import zarr

import napari_brickpool as bp

import reference
import stores


@pytest.fixture
def data(tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    bp.pack(data.root, brick=8)
    return data


@pytest.fixture
def verify(brickpool):
    """The exit status, and the bricks of each check that was not ok."""

    def run(*arguments):
        status, output = brickpool("verify", *arguments, "--json")
        findings = [each for each in json.loads(output)["checks"] if each["verdict"] != "ok"]
        return status, {f"{each['verdict']} {each['check']}": each["bricks"] for each in findings}

    return run


def flip(path, offset, bit):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    path.write_bytes(content)


def test_a_sound_dataset_passes_even_when_moved(data, tmp_path, verify):
    assert verify(data.root, "--strict") == (0, {})
    assert verify(shutil.move(data.root, tmp_path / "moved"), "--full") == (0, {})


def test_a_mask_in_the_root_moves_with_the_dataset(data, tmp_path, verify):
    mask = np.ones(stores.SHAPE, np.uint8)
    mask[16:] = 0
    np.save(data.root / "ct.npy", mask)
    bp.pack(data.root, fields=["grad_mag"], mask=data.root / "ct.npy", brick=8, force=True)
    np.save(data.root / "ct.npy", mask | 1)
    moved = shutil.move(data.root, tmp_path / "moved")
    assert [2, 0, 0] in verify(moved / data.paths[1].relative_to(data.root))[1]["fault source"]


def test_an_edited_shape_is_not_copied(data, brickpool):
    stores.edit_json(data.paths[1] / "meta.json", array_shape=[23, 20, 28])
    assert "or brick_coords.npy changed" in brickpool("pack", data.paths[1], "-o", "copy")[0]


def test_one_flipped_bit_is_found_and_its_brick_named(data, verify, brickpool):
    row = np.load(data.paths[1] / "table.npy")[2, 0, 0]
    flip(data.paths[1] / "channel_0.u8", row * 512 + 1, 0)
    assert verify(data.root) == (1, {"fault checksums": [[2, 0, 0]], "fault source": [[2, 0, 0]]})
    output = brickpool("verify", data.root)[1]
    assert "1 brick of channel_0.u8 changed" in output
    assert "brick (2, 0, 0): z 16:24, y 0:8, x 0:8" in output
    for command in ("pack", "unpack"):
        assert "brick (2, 0, 0), at z 16:24" in brickpool(command, data.paths[1], "-o", "copy")[0]


def test_a_flipped_bit_in_any_file_fails(tmp_path, dense, brickpool):
    sidecar, rng = bp.pack(dense, tmp_path / "a", brick=8), np.random.default_rng(0)
    text = (sidecar / "meta.json").read_bytes()
    words = (b"37", b"crc32c", b"sources")
    flips = [(sidecar / "meta.json", text.index(word) + 1, 0) for word in words]
    for path in [*sidecar.glob("*.npy"), *sidecar.glob("*.u8")] * 4:
        flips.append((path, rng.integers(128, path.stat().st_size), rng.integers(8)))
    for place in flips:
        flip(*place)
        assert brickpool("verify", sidecar)[0] == 1, place
        flip(*place)
    assert brickpool("verify", sidecar)[0] == 0
    flip(sidecar / "meta.json", text.index(b"napari_") + 1, 0)  # now like another packer's
    assert brickpool("verify", sidecar, "--strict")[0] == 1


def test_a_source_that_changed_grew_or_lost_a_chunk(data, verify):
    array = zarr.open_array(data.inputs / "las_grad_mag.ome.zarr/4")
    array[0, 9, 17], array[9, 1, 1] = 5, 200
    (data.inputs / "las_grad_mag.ome.zarr/4/2/0/0").unlink()
    assert verify(data.paths[1]) == (1, {"fault source": [[0, 1, 2], [1, 0, 0], [2, 0, 0]]})


def test_a_source_that_was_never_downloaded_is_no_fault(data, verify):
    for z in "12":
        shutil.rmtree(data.inputs / "las_grad_mag.ome.zarr/4" / z)
    assert verify(data.paths[1]) == (0, {"skipped source": []})


def test_a_given_store_is_compared_at_the_sidecars_level(data, verify):
    store = data.inputs / "las_grad_mag.ome.zarr"
    assert verify(bp.pack(store, "coarse", level=5), "--source", store) == (0, {})


def test_a_sample_says_so_and_full_misses_nothing(data, verify, brickpool, monkeypatch):
    monkeypatch.setattr("napari_brickpool.convert.verify.source.SAMPLE_BYTES", 1)
    assert "a sample of" in brickpool("verify", data.paths[2])[1]
    array = zarr.open_array(data.inputs / "las_surf_sdt.ome.zarr/1")
    for z in (0, 46):
        array[z, 39, 54] = 0
    assert verify(data.paths[2], "--full") == (1, {"fault source": [[0, 4, 6], [5, 4, 6]]})


def test_mask_window_and_region_are_followed(tmp_path, dense, verify, brickpool):
    np.save(tmp_path / "a.npy", dense[0] * np.uint16(100))
    ct = stores.write_ome(tmp_path / "ct.zarr", {"1": dense[1, ::2, ::2, ::2]})
    bp.pack("a.npy", "out", brick=8, mask=ct, window="0:30000", roi="3:30")
    assert verify("out") == (0, {})
    ct.rename("elsewhere.zarr")
    assert "CT mask is out of reach" in brickpool("verify", "out", "--strict")[1]
    assert verify("out") == (0, {"warning source": []})
    assert verify("out", "--mask", "elsewhere.zarr") == (0, {})
    np.save(tmp_path / "b.npy", dense[1, ::2, ::2, ::2] | 1)
    assert verify("out", "--mask", "b.npy")[0] == 1
    (tmp_path / "a.npy").rename("c.npy")
    assert verify("out") == (0, {"skipped source": []})
    assert verify("out", "--source", "c.npy", "--mask", "elsewhere.zarr") == (0, {})
    assert "typo does not exist" in brickpool("verify", "out", "--mask", "typo")[0]
    assert verify("out", "--source", "b.npy") == (1, {"fault source": []})


UNCHECKED = {"skipped checksums": [], "skipped source": []}


def test_foreign_normals_with_dirty_padding(tmp_path, verify):
    pairs = stores.fields().pairs
    sound = reference.write_sidecar(tmp_path / "a", pairs, (8, 8, 8), names=["nx", "ny"])
    assert verify(sound) == (0, UNCHECKED)
    sources = [stores.write_array(tmp_path / f"{c}.zarr", pairs[c]) for c in range(2)]
    given = [part for source in sources for part in ("--source", source)]
    assert verify(sound, *given) == (0, {"skipped checksums": []})

    pairs[:, 9, 9, 9], pairs[:, 17, 1, 25] = (0, 128), (255, 150)
    faulty = reference.write_sidecar(tmp_path / "b", pairs, (8, 8, 8), names=["nx", "ny"])
    row = np.load(faulty / "table.npy")[1, 0, 0]
    for channel in faulty.glob("*.u8"):
        np.memmap(channel, np.uint8, "r+")[row * 512 : (row + 1) * 512] = 0
    faults = {
        "half-missing normals": [[1, 1, 1]],
        "overlong normals": [[2, 0, 3]],
        "blank bricks": [[1, 0, 0]],
    }
    assert verify(faulty) == (1, UNCHECKED | {f"fault {k}": v for k, v in faults.items()})


def test_signed_normals_must_have_unit_length(tmp_path, verify):
    stored = reference.encode_signed(np.random.default_rng(0).normal(size=(3, 40, 40, 40)))
    stored[:, 9, 0, 0] = 128, 128, 200
    sidecar = reference.write_typed(tmp_path / "a", stored, (8, 8, 8), ["nx", "ny", "nz"], 4)
    assert verify(sidecar) == (1, UNCHECKED | {"fault overlong or short normals": [[1, 0, 0]]})


def test_saturation_and_patchy_coverage_warn_and_a_missing_band_fails(tmp_path, verify, brickpool):
    pairs, gradient = np.full((2, 32, 16, 16), 128, np.uint8), np.ones((1, 32, 16, 16), np.uint8)
    gradient[0, 3, 3, 5], gradient[0, 8:16, :8, 8:] = 255, 0
    bp.pack(pairs, "a/normals", brick=8, names=["nx", "ny"])
    bp.pack(gradient, "a/grad_mag", brick=4)
    warnings = {"warning saturation": [[0, 0, 1]], "warning coverage": [[1, 0, 1]]}
    assert verify("a") == (0, warnings | {"skipped source": []})
    assert verify("a", "--strict")[0] == 1
    bp.pack(gradient, "a/grad_mag", brick=4, roi=":16", force=True)
    assert verify("a")[0] == 1
    assert "none at all in z 16:32. It was packed over z 0:16" in brickpool("verify", "a")[1]
    bp.pack(gradient, "a/grad_mag", brick=4, mask=np.indices((32, 16, 16))[0] < 16, force=True)
    assert verify("a")[0] == 0


def test_a_broken_sidecar_fails_and_the_others_are_still_checked(data, brickpool):
    (data.paths[0] / "channel_1.u8").write_bytes(b"")
    status, output = brickpool("verify", data.root)
    assert status == 1
    assert "channel_1.u8 is truncated" in output
    assert output.count("as packed") == 2

"""Sidecars whose source or mask has changed, for each kind of source."""

import shutil
from functools import partial

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.compat import ResidentBrickPool
from napari_brickpool.sources import spot_check

import stores

pytestmark = pytest.mark.filterwarnings("error:.*snapshot")


def write_planes(folder, values):
    folder.mkdir(exist_ok=True)
    for z, plane in enumerate(values):
        tifffile.imwrite(folder / f"{z:03}.tif", plane, compression="zlib")


pytestmark = pytest.mark.filterwarnings("error:.*is a snapshot")

WRITERS = {
    "scan.npy": np.save,
    "scan.tif": tifffile.imwrite,
    "scan.ome.tif": partial(tifffile.imwrite, compression="zlib", metadata={"axes": "ZYX"}),
    "scan": write_planes,
    "20230205180739": write_planes,
    "scan.zarr": partial(stores.write_array, overwrite=True),
}


@pytest.fixture
def values():
    return np.random.default_rng(0).integers(1, 200, (20, 24, 30), np.uint8)


def loaded(path):
    return bp.load(path, device="cpu").read().numpy()[0]


@pytest.mark.parametrize("name", WRITERS)
def test_a_sidecar_named_after_its_source_follows_it(tmp_path, values, name):
    WRITERS[name](source := tmp_path / name, values)
    sidecar = bp.pack(source, tmp_path / f"{name.partition('.')[0]}.respool", brick=8)
    WRITERS[name](source, values)  # new files, with the same values
    assert_array_equal(loaded(sidecar), values)
    WRITERS[name](source, values + 1)
    for path in (sidecar, tmp_path):
        with pytest.raises(bp.BrickpoolError, match=rf"out of date: .*{name} now holds other"):
            bp.load(path)
    assert_array_equal(loaded(bp.pack(source, sidecar, force=True)), values + 1)


def test_a_sidecar_of_a_sidecar_follows_it(tmp_path, values):
    source = bp.pack(values, tmp_path / "scan")
    sidecar = bp.pack(source, tmp_path / "scan.respool", brick=8)
    bp.pack(values, source, roi="0:5", force=True)  # what it no longer holds is no change
    assert_array_equal(loaded(sidecar), values)
    bp.pack(values + 1, source, force=True)
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(sidecar)


@pytest.mark.parametrize("out", ["monday", "far/scan.respool"])
def test_a_snapshot_keeps_its_values_and_says_that_it_is_one(
    tmp_path, values, brickpool, monkeypatch, out
):
    np.save(source := tmp_path / "scan.npy", values)
    sidecar = bp.pack(source, tmp_path / out)
    np.save(source, values + 1)
    with pytest.warns(UserWarning, match=r"is a snapshot.*scan\.npy now holds other"):
        assert_array_equal(loaded(sidecar), values)
    with pytest.warns(UserWarning, match="is a snapshot"):
        ResidentBrickPool(sidecar, device="cpu", label="scan")
    said = []
    monkeypatch.setattr("builtins.print", lambda text, **_: said.append(text))
    for command in (
        ["info"],
        ["preview", "--stat", "max", "-o", "a.npy"],
        ["unpack", "-o", "a.zarr"],
    ):
        assert brickpool(*command, sidecar)[0] == 0
    assert sum("is a snapshot" in line for line in said) == 3
    source.write_bytes(b"unreadable")
    assert_array_equal(loaded(sidecar), values)


@pytest.mark.parametrize("name", ["scan.npy", "scan.tif", "scan.zarr"])
@pytest.mark.parametrize("change", ["keeps more", "keeps less"])
@pytest.mark.parametrize("is_copied", [False, True])
def test_a_changed_mask_puts_a_sidecar_out_of_date(tmp_path, values, name, change, is_copied):
    rng, folder = np.random.default_rng(1), tmp_path / "run"
    mask, other = (rng.random((2, 10, 12, 15)) < 0.7).astype(np.uint8)
    folder.mkdir()
    WRITERS[name](folder / name, mask)
    np.save(folder / "field.npy", values)
    bp.pack(folder / "field.npy", folder / "field.respool", mask=folder / name, brick=8)
    folder = shutil.copytree(folder, tmp_path / "copy") if is_copied else folder
    expected = values * np.kron(mask, np.ones((2, 2, 2), np.uint8))
    assert_array_equal(loaded(folder / "field.respool"), expected)
    WRITERS[name](folder / name, mask | other if change == "keeps more" else mask & other)
    with pytest.raises(bp.BrickpoolError, match=rf"out of date: .*masked by .*{name}"):
        bp.load(folder / "field.respool")


@pytest.mark.parametrize("deleted", ["", "0", "1/1"])
def test_a_mask_may_be_deleted_in_whole_or_part(tmp_path, values, deleted):
    mask = stores.write_array(tmp_path / "ct.zarr", (values > 50).astype(np.uint8))
    np.save(tmp_path / "scan.npy", values)
    sidecar = bp.pack(tmp_path / "scan.npy", tmp_path / "scan.respool", mask=mask, brick=8)
    shutil.rmtree(mask / deleted)
    assert_array_equal(loaded(sidecar), values * (values > 50))


def test_few_of_a_large_stacks_files_are_opened(tmp_path, values, monkeypatch):
    write_planes(tmp_path / "scan", tall := np.tile(values, (10, 1, 1)))
    sidecar = bp.pack(tmp_path / "scan", tmp_path / "scan.respool", brick=8)
    write_planes(tmp_path / "scan", tall + 1)
    opened, open_tiff = set(), tifffile.TiffFile
    monkeypatch.setattr(spot_check, "_SAMPLE_BYTES", 4 * values[0].nbytes)
    monkeypatch.setattr(tifffile, "TiffFile", lambda f, **k: opened.add(f) or open_tiff(f, **k))
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(sidecar)
    assert len(opened) <= 4 + 1


@pytest.mark.parametrize(
    ("sources", "mask"),
    [
        (["a/scan"], "b/scan"),
        (["a/scan"], "b/mask"),
        (["a/scan", "b/scan"], None),
        (["b/scan"], None),
    ],
)
def test_another_file_of_the_same_name_is_not_taken_for_a_source(
    tmp_path, brickpool, sources, mask
):
    run, rng = tmp_path / "run", np.random.default_rng(2)
    for name in ("a/scan", "a/mask", "b/scan", "b/mask"):
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(run / name, rng.integers(0, 3, (9, 9, 9), np.uint8))
    paths = [run / f"{name}.npy" for name in sources]
    sidecar = bp.pack(paths, run / "a/scan.respool", mask=mask and run / f"{mask}.npy")
    expected = np.load(paths[0]) * (np.load(run / f"{mask}.npy") > 0 if mask else 1)
    assert_array_equal(loaded(sidecar), expected)
    assert brickpool("verify", sidecar, "--full")[0] == 0
    assert_array_equal(loaded(shutil.move(run, tmp_path / "moved") / "a/scan.respool"), expected)


def test_any_channels_source_puts_a_sidecar_out_of_date(tmp_path, values):
    for path in (paths := [tmp_path / "scan.npy", tmp_path / "other.npy"]):
        np.save(path, values)
    sidecar = bp.pack(paths, tmp_path / "scan.respool")
    np.save(paths[1], values + 1)
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(sidecar)


def test_a_stale_sidecar_is_no_source_and_no_mask(tmp_path, values):
    np.save(tmp_path / "scan.npy", values)
    stale, snapshot = (bp.pack(tmp_path / "scan.npy", tmp_path / n) for n in ("scan", "monday"))
    np.save(tmp_path / "scan.npy", values + 1)
    for pack in (
        lambda sidecar: bp.pack(sidecar, tmp_path / "copy"),
        lambda sidecar: bp.pack(values, tmp_path / "masked", mask=sidecar),
    ):
        with pytest.raises(bp.BrickpoolError, match="out of date"):
            pack(stale)
        with pytest.warns(UserWarning, match="is a snapshot"):
            pack(snapshot)


def test_a_mask_of_another_shape_is_a_change(tmp_path, values):
    for name in ("scan", "mask"):
        np.save(tmp_path / name, values)
    sidecar = bp.pack(tmp_path / "scan.npy", tmp_path / "scan", mask=tmp_path / "mask.npy")
    np.save(tmp_path / "mask", values[:13, :15])
    with pytest.raises(bp.BrickpoolError, match="no longer fits"):
        bp.load(sidecar)


@pytest.mark.parametrize(("version", "header"), [(2, ".zarray"), (3, "zarr.json")])
def test_a_store_with_a_broken_header_does_not_count(tmp_path, values, version, header):
    store = stores.write_array(tmp_path / "scan.zarr", values, version=version)
    sidecar = bp.pack(store, tmp_path / "scan.respool")
    (store / header).write_text("")
    assert_array_equal(loaded(sidecar), values)


def packed_in_a_run(tmp_path, values, source, out, mask=None):
    for name in filter(None, (source, mask)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, values)
    return bp.pack(tmp_path / source, tmp_path / out, mask=mask and tmp_path / mask)


def check_is_never_written(brickpool, sidecar, file):
    before = file.read_bytes()
    assert brickpool("preview", sidecar, "--stat", "max", "-o", file, "--force")[0] != 0
    assert file.read_bytes() == before


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_sidecar_put_beside_its_namesake_stands_in_for_it(tmp_path, values, brickpool, carry):
    shutil.move(packed_in_a_run(tmp_path, values, "d/a.npy", "scratch/a.respool"), tmp_path / "d")
    carry(tmp_path / "d", run := tmp_path / "e")
    check_is_never_written(brickpool, run / "a.respool", run / "a.npy")
    np.save(run / "a.npy", values + 1)
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(run / "a.respool")


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("changed", ["raw/a.npy", "masks/old/a.npy"])
def test_sources_in_subfolders_move_with_it(tmp_path, values, brickpool, carry, changed):
    packed_in_a_run(tmp_path, values, "d/raw/a.npy", "d/packed/s", "d/masks/old/a.npy")
    carry(tmp_path / "d", run := tmp_path / "e")
    if (original := tmp_path / "d" / changed).exists():
        np.save(original, values * 0)
    assert_array_equal(loaded(run / "packed/s"), values)
    check_is_never_written(brickpool, run / "packed/s", run / changed)
    np.save(run / changed, values * 0)
    with pytest.warns(UserWarning, match="is a snapshot"):
        bp.load(run / "packed/s")


def test_a_source_given_through_a_link_moves_with_it(tmp_path, values):
    (tmp_path / "d").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "d")
    packed_in_a_run(tmp_path, values, "link/a.npy", "d/s")
    np.save(shutil.move(tmp_path / "d", tmp_path / "e") / "a.npy", values + 1)
    with pytest.warns(UserWarning, match="is a snapshot"):
        bp.load(tmp_path / "e/s")


def test_a_namesake_among_the_inputs_does_not_hide_the_roots_source(tmp_path, values):
    sidecar = packed_in_a_run(tmp_path, values, "a.npy", "lasagna_inputs/s")
    np.save(sidecar.parent / "a.npy", values + 1)
    assert_array_equal(loaded(sidecar.parent), values)
    np.save(tmp_path / "a.npy", values + 1)
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(sidecar.parent)


@pytest.mark.parametrize("role", ["source", "mask"])
def test_a_change_shows_through_a_chain_of_sidecars(tmp_path, values, role):
    second = bp.pack(packed_in_a_run(tmp_path, values, "a.npy", "a.respool"), tmp_path / "b")
    source, mask = (second, None) if role == "source" else (values, second)
    third = bp.pack(source, tmp_path / "c", mask=mask)
    assert_array_equal(loaded(third), values)
    np.save(tmp_path / "a.npy", values + 1)
    with pytest.warns(UserWarning, match=r"c is a snapshot.*a\.npy now holds other"):
        assert_array_equal(loaded(third), values)


def test_sidecars_that_were_packed_from_each_other_open(tmp_path, values):
    second = bp.pack(first := bp.pack(values, tmp_path / "a"), tmp_path / "b")
    bp.pack(second, first, force=True)
    assert_array_equal(loaded(first), values)

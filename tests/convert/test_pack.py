import json
import threading
from contextlib import nullcontext

import dask.array
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.convert.pack import recipe
from napari_brickpool.sources import tiles

import reference
import stores
from reference import read_sidecar


@pytest.mark.parametrize("brick", [None, 8, (5, 3, 7), "5, 3, 7", "8x8x16"])
def test_the_files_follow_the_format(tmp_path, dense, monkeypatch, brick):
    monkeypatch.setattr(recipe, "BLOCK_BYTES", 2500)
    folder = bp.pack([dense[0], torch.from_numpy(dense[1])], tmp_path / "new" / "out", brick=brick)
    assert_array_equal(read_sidecar(folder), dense)


@pytest.mark.parametrize("seed", range(25))
def test_any_chunks_bricks_region_and_mask(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(recipe, "BLOCK_BYTES", int(rng.integers(1, 60_000)))
    monkeypatch.setattr(tiles, "LARGEST_TILE_BYTES", int(rng.integers(1000, 100_000)))
    shape, brick = rng.integers(24, 50, 3), tuple(rng.integers(2, 12, 3).tolist())
    dense = reference.sparse_bytes(rng, 2, shape, (16, 16, 16))
    sources = [
        stores.write_array(tmp_path / f"{c}.zarr", dense[c], tuple(rng.integers(7, 30, 3).tolist()))
        for c in range(2)
    ]
    ratio = rng.integers(1, 3, 3)
    ct = reference.sparse_bytes(rng, 1, -(-shape // ratio) + rng.integers(-1, 2, 3), (9, 9, 9))[0]
    ct[::2, ::2, ::2] |= ct.any() and seed % 2
    mask = stores.write_array(tmp_path / "ct.zarr", ct.astype(np.uint16) * 256, (9, 9, 9))
    roi = tuple(slice(rng.integers(0, 9), side - rng.integers(0, 9)) for side in shape)

    kept = np.zeros(shape, bool)
    kept[roi] = np.pad(ct, (0, 1))[
        np.ix_(*(np.arange(s) // r for s, r in zip(shape, ratio, strict=True)))
    ][roi]
    with pytest.warns(UserWarning, match="stretched") if np.ptp(ratio) else nullcontext():
        out = bp.pack(sources, tmp_path / "out", brick=brick, roi=roi, mask=mask)
    assert_array_equal(read_sidecar(out), dense * kept)
    assert json.loads((out / "meta.json").read_text())["ct_mask"]["ratio"] == ratio.tolist()


def test_a_multiscale_mask_gives_the_finest_level_that_suits(tmp_path):
    levels = {str(n): np.full((64 >> n,) * 3, 1, np.uint8) for n in range(3)}
    levels["1"][:5] = 0
    ct = stores.write_ome(tmp_path / "ct.zarr", levels)
    out = bp.pack([np.full((32,) * 3, 9, np.uint8)], tmp_path / "out", mask=ct)
    assert_array_equal(read_sidecar(out)[0], 9 * levels["1"])
    expected = {"path": str(ct), "group": "1", "ratio": [1, 1, 1]}
    assert json.loads((out / "meta.json").read_text())["ct_mask"] == expected


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "i8", "f4", "f8"])
def test_a_window_keeps_zero_for_no_data(tmp_path, dtype):
    values = np.array([0, 1, 100, 101, 102, 354, 608, 30_000], dtype).reshape(2, 2, 2)
    out = bp.pack([values], tmp_path / "out", window="100:608")
    assert read_sidecar(out).ravel().tolist() == [0, 1, 1, 1, 2, 128, 255, 255]


def test_nan_and_masked_values_are_no_data(tmp_path):
    values = np.ma.masked_equal([[[np.nan, -np.inf, -1, -0.0, 0.5, 1, np.inf, 7]]], 7)
    out = bp.pack([values], tmp_path / "out", window=(-1, 1))
    assert read_sidecar(out).ravel().tolist() == [0, 1, 1, 0, 191, 255, 255, 0]


def test_lazy_arrays_and_sidecars_are_sources_too(tmp_path, dense, sidecar):
    lazy = dask.array.from_array(dense[None], chunks=10)
    for name, source in (("lazy", lazy), ("rebricked", sidecar)):
        assert_array_equal(read_sidecar(bp.pack(source, tmp_path / name, brick=(4, 9, 5))), dense)


def test_a_region_that_was_left_out_is_never_silently_zero(tmp_path, dense):
    out = bp.pack(dense, tmp_path / "out", roi=np.s_[10:20])
    again = bp.pack(out, tmp_path / "again", roi=np.s_[15:30])
    for path, band in ((out, "10:20"), (again, "15:20")):
        bp.load(path, roi=np.s_[15:20])
        with pytest.warns(UserWarning, match=f"packed over z {band}"):
            bp.load(path, roi=np.s_[15:21])
    with pytest.raises(bp.BrickpoolError, match=r"out holds z 10:20.*Channel 2 holds z 0:37"):
        bp.pack([out, dense[0]], tmp_path / "mixed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"sources": []}, "nothing to pack"),
        (lambda d: {"sources": [d[0] / 7]}, "Channel 0 is float64.*dtype='float32'"),
        (lambda d: {"sources": [d[0].astype(complex)], "window": "0:1"}, "complex128 values"),
        (lambda d: {"sources": [d[0], d[1, 1:]]}, "Channel 1 is 36 x 21 x 30"),
        (lambda d: {"sources": [d[0, 0]]}, r"shape \(21, 30\)"),
        (lambda d: {"sources": [np.stack((d, d))]}, "a series of 2 time points"),
        (lambda d: {"sources": ["a.zarr"]}, r"a\.zarr does not exist"),
        (lambda d: {"sources": [7]}, "Channel 0 is a int"),
        (lambda d: {"out": None}, "Give a name"),
        (lambda d: {"brick": 0}, "no brick shape"),
        (lambda d: {"brick": "8,8"}, "no brick shape"),
        (lambda d: {"brick": 4096}, "the limit is"),
        (lambda d: {"names": ["nx"]}, "one name for each of the 2"),
        (lambda d: {"window": "0:9", "names": ["nx", "ny"]}, "would spoil the normals"),
        (
            lambda d: {"sources": dask.array.from_array(d).map_blocks(int, dtype="u1")},
            "cannot be read at",
        ),
        (lambda d: {"window": "5:5"}, "no window"),
        (lambda d: {"window": "0,5:1,5"}, "no window"),
        (lambda d: {"roi": "30:40"}, "z range 30:40 reaches outside"),
        (lambda d: {"mask": d[0, :25]}, "The mask is 25 x 21 x 30"),
        (lambda d: {"mask": d}, "A mask has one"),
        (lambda d: {"mask": d[0] * 0}, "no data in .* under that mask"),
        (lambda d: {"layout": "cache"}, "for a dataset"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, dense, change, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.pack(**{"sources": list(dense), "out": tmp_path / "out"} | change(dense))
    assert {path.name for path in tmp_path.iterdir()} <= {"out.lock"}


def test_progress_counts_up_and_cancel_leaves_nothing(tmp_path, dense):
    reports, cancel = [], threading.Event()
    bp.pack(dense, tmp_path / "a", brick=8, progress=lambda *report: reports.append(report[:2]))
    assert reports == sorted(reports)
    assert reports[-1] == (5 * 3 * 4,) * 2
    with pytest.raises(bp.Cancelled):
        bp.pack(
            dense, tmp_path / "b", progress=lambda done, *_: done and cancel.set(), cancel=cancel
        )
    assert {path.name for path in tmp_path.iterdir()} <= {"a", "a.lock", "b.lock"}


def test_reads_are_small_and_few_run_ahead_of_the_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(recipe, "BLOCK_BYTES", 8 * 32**3)
    sizes, ahead = [], []

    class Huge:
        shape, dtype = (256, 512, 1024), np.dtype(np.uint8)

        def __getitem__(self, box):
            sizes.append(np.prod([side.stop - side.start for side in box]))
            return np.broadcast_to(np.uint8(0), self.shape)[box]

    bp.pack(Huge(), tmp_path / "out", progress=lambda done, *_: ahead.append(len(sizes) - done / 8))
    assert (max(sizes), sum(sizes)) == (8 * 32**3, 256 * 512 * 1024)
    assert max(ahead) <= 32


def test_a_mask_that_may_drop_the_wrong_voxels(tmp_path):
    field = np.ones((100, 100, 100), np.uint8)
    with pytest.warns(UserWarning, match="14 x 14 x 14 times .* If it is 16 times"):
        bp.pack([field], tmp_path / "tiny", mask=field[::16, ::16, ::16])
    part = bp.pack([field[::2, ::2, ::2]], tmp_path / "part", roi="0:10")
    with pytest.raises(bp.BrickpoolError, match=r"packed over z 0:10.* needed over z 0:11"):
        bp.pack([field], tmp_path / "out", mask=part, roi="0:21")
    assert read_sidecar(bp.pack([field], tmp_path / "out", mask=part, roi="0:20")).sum() == 200_000


@pytest.mark.parametrize("typo", ["scrol", "scrol/las.lasagna.json"])
def test_a_mistyped_dataset_is_named(brickpool, typo):
    assert f"{typo} does not exist. Check the path" in brickpool("pack", typo)[0]

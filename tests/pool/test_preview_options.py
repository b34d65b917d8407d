"""Picked slices, offsets and the further statistics equal NumPy, resident or paged."""

import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.model.index_lists import pick_slices
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.sources.cells import read_cells

import reference
from reference import of_values, sparse_bytes, write_sidecar

SCALE, MU = 0.25, 0.004
LAYOUTS = [
    pytest.param(1, (70, 45, 67), (32, 32, 32), None, id="usual"),
    pytest.param(2, (35, 41, 50), (16, 16, 16), (16, 16, 16), id="masked"),
    pytest.param(3, (23, 19, 17), (5, 3, 7), (4, 8, 5), id="odd"),
]


def loaded(path, dense, brick, target, is_paged):
    memory = np.load(path / "table.npy").nbytes + 3 * len(dense) * np.prod(brick)
    pool = bp.load(path, memory=int(memory) if is_paged else None, paged=True, **target)
    assert pool.resident != is_paged
    return pool


@pytest.mark.parametrize(("channels", "shape", "brick", "mask_brick"), LAYOUTS)
@pytest.mark.parametrize("axis", range(3))
def test_every_statistic_with_every_option(
    tmp_path, target, channels, shape, brick, mask_brick, axis
):
    rng = np.random.default_rng([channels, axis])
    dense = sparse_bytes(rng, channels, shape, brick)
    mask = sparse_bytes(rng, 1, shape, mask_brick) if mask_brick else np.ones((1, *shape), "u1")
    path = write_sidecar(tmp_path / "a", dense, brick)
    where = mask_brick and bp.load(write_sidecar(tmp_path / "b", mask, mask_brick), **target)
    kind, zero = ("signed_distance", 128) if channels == 1 else ("scalar", 0)
    roi = tuple(slice(2, side - 1) for side in shape)
    size = np.delete(dense[0][roi].shape, axis)
    picks = rng.permutation(np.arange(2, shape[axis] - 1))[: shape[axis] // 2]
    maps = rng.normal(0, 20, (3, *size)).astype(np.float32)
    maps[rng.random(maps.shape) < 0.1] = np.nan
    cells = rng.integers(3, size=shape[axis])
    shifts = np.moveaxis(maps[cells[2:-1]], 0, axis)
    is_picked = np.expand_dims(
        np.isin(np.arange(2, shape[axis] - 1), picks), [a for a in range(3) if a != axis]
    )
    everything = np.where(mask.any(0), SCALE * (dense - float(zero)), np.nan)[:, *roi]
    valid = np.where(dense.any(0)[roi], everything, np.nan)
    cases = [
        ({}, valid),
        ({"slices": picks}, np.where(is_picked, valid, np.nan)),
        ({"slices": picks, "skip_no_data": False}, np.where(is_picked, everything, np.nan)),
        ({"offset": maps[0]}, valid - np.expand_dims(maps[0], axis)),
        ({"offset": torch.tensor(maps), "cells": cells}, valid - shifts),
        (
            {"offset": maps, "cells": cells[2:-1], "slices": picks},
            np.where(is_picked, valid - shifts, np.nan),
        ),
        (
            {"offset": maps, "cells": cells[picks], "slices": picks},
            np.where(is_picked, valid - shifts, np.nan),
        ),
    ]
    for is_paged, turns in ((False, cases), (True, cases[1::2])):
        pool = loaded(path, dense, brick, target, is_paged)
        field = bp.Field(pool, kind=kind, calibration=bp.Calibration(scale=SCALE, unit="u"))
        for options, values in turns:
            options |= {"axis": axis, "roi": roi, "where": where}
            assert field.brightest_index(**options) == 2 + reference.brightest(values, axis)
            for name, result in field.previews(STATISTICS, mu=MU, **options).items():
                assert result.dtype == (torch.int32 if name == "count" else torch.float32)
                expected = of_values(name, values, axis, MU).squeeze()
                assert result.shape == expected.shape
                assert_allclose(result.cpu(), expected, rtol=3e-6, atol=1e-6, err_msg=name)


def test_the_pool_gives_bytes(sidecar, dense, target):
    pool, picks = bp.load(sidecar, **target), [3, 7, *range(20, 31)]
    for skip in (True, False):
        lowest = pool.preview("min", slices="3, 7, 20-30", skip_no_data=skip)
        assert lowest.dtype == torch.uint8
        assert_array_equal(
            lowest.cpu(), reference.statistic("min", dense[:, picks], 0, skip_no_data=skip)
        )
    assert_array_equal(pool.preview("brightest").cpu(), dense[:, dense.sum((0, 2, 3)).argmax()])
    assert_allclose(
        pool.preview("radiograph", mu=1e-3).cpu(), np.exp(-1e-3 * dense.sum(1)), rtol=2e-6
    )
    expected = of_values("max", np.where(dense.any(0), dense - 0.5, np.nan), 0)
    assert_array_equal(pool.preview("max", offset=np.full(dense.shape[2:], 0.5)).cpu(), expected)


def test_normals_over_picked_slices(tmp_path, target):
    pairs = reference.encode_normals(np.random.default_rng(0).normal(size=(3, 20, 9, 10)))
    field = bp.Field(
        bp.load(write_sidecar(tmp_path / "n", pairs, (8, 8, 8), names=["nx", "ny"]), **target)
    )
    results = field.previews(["stdev", "min", "count"], slices="1:20:3")
    assert_allclose(results["stdev"].cpu(), reference.mean_axis(pairs[:, 1::3], 0)[1], atol=0.1)
    assert_array_equal(results["min"].cpu(), pairs[:, 1::3].min(1))
    assert (results["count"] == 7).all()
    for name, options in (("brightest", {}), ("radiograph", {}), ("max", {"offset": pairs[0, 0]})):
        with pytest.raises(bp.BrickpoolError, match="is for scalar fields"):
            field.preview(name, **options)


def test_the_first_of_equally_bright_slices_wins_and_never_an_empty_one(tmp_path, target):
    rng = np.random.default_rng(0)
    dense = np.zeros((1, 30, 20, 20), np.uint8)
    dense[0, [4, 11, 27]] = rng.integers(2, 100, (20, 20))
    dense[0, 4, 0, 0] -= 1
    pool = bp.load(write_sidecar(tmp_path / "a", dense, (8, 8, 8)), **target)
    offset = rng.uniform(100, 200, (20, 20)).astype(np.float32)
    for field in (bp.Field(pool), bp.Field(pool, kind="signed_distance")):
        assert field.brightest_index() == field.brightest_index(offset=offset) == 11
        assert field.brightest_index(slices=[27, 4, 11]) == 11
        assert field.brightest_index(roi=np.s_[12:20]) == 12


def test_a_corrected_constant_has_no_spread_and_mu_is_fitted(tmp_path):
    field = bp.Field(bp.load(bp.pack([np.full((40, 9, 9), 50, np.uint8)], tmp_path / "a", brick=8)))
    assert not field.preview("stdev", offset=np.full((9, 9), 0.1)).any()
    assert_allclose(field.preview("radiograph").cpu(), np.exp(-1), rtol=1e-6)


def test_a_paged_preview_loads_each_needed_brick_once_and_no_other(tmp_path):
    dense = np.ones((1, 80, 16, 16), np.uint8)
    path = write_sidecar(tmp_path / "a", dense, (8, 8, 8))
    for options, bricks in (
        ({"slices": "3, 70-72"}, 12),
        ({"offset": np.zeros((4, 16, 16)), "cells": np.arange(80) % 4}, 40),
    ):
        pool = loaded(path, dense, (8, 8, 8), {}, True)
        bp.Field(pool).previews(["max", "min", "stdev", "radiograph"], **options)
        assert pool.storage.pager.arrivals == bricks


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("12:30:8", [12, 20, 28]),
        ("13, 17, 20-22", [13, 17, 20, 21, 22]),
        (" [20 \u2013 21; 13\n13,] ", [20, 21, 13]),
        ("::15", [10, 25]),
        ("38:", [38, 39]),
        (np.s_[:13], [10, 11, 12]),
        (range(14, 11, -1), [14, 13, 12]),
        (torch.tensor([11, 10]), [11, 10]),
        (17, [17]),
        ("9", "slice 9 is outside"),
        ("30-40", "slice 40 is outside.*last is 39"),
        ("10:999999999", "is outside"),
        ([-1], "slice -1 is outside"),
        ("30-20", "lower end first"),
        ("10:20:0", "step"),
        ("1,020", "one number or two"),
        ("12.5", "Cannot read '12.5'"),
        ("", "No slice"),
        ([], "No slice"),
        ([10.5], "whole numbers"),
        ([True, False], "whole numbers"),
        ([[10], [11, 12]], "whole numbers"),
    ],
)
def test_slices_as_they_are_given(given, expected):
    region = Region((10, 0, 0), (40, 1, 1))
    if isinstance(expected, str):
        with pytest.raises(bp.BrickpoolError, match=expected):
            pick_slices(given, region, 0)
    else:
        assert pick_slices(given, region, 0).tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": np.zeros((30, 21))}, "offset is 30 x 21.*along z is 21 x 30"),
        ({"offset": 3.0}, "one number"),
        ({"offset": np.zeros((2, 21, 30))}, "2 maps. Give cells"),
        ({"offset": np.zeros((21, 30)), "cells": [0] * 37}, "one map"),
        ({"offset": np.zeros((2, 21, 30)), "cells": [0] * 36}, r"36 cells.*\(37\)"),
        ({"offset": np.zeros((2, 21, 30)), "cells": [0] * 36 + [2]}, "slice 36 has the cell 2"),
        ({"offset": np.zeros((2, 21, 30)), "cells": [-1] * 37}, "slice 0 has the cell -1"),
        ({"offset": np.full((21, 30), 1e99)}, "infinite"),
        ({"offset": np.zeros((21, 30), complex)}, "real numbers"),
        ({"offset": np.zeros((21, 30)), "skip_no_data": False}, "valid voxels"),
        ({"offset": "nowhere.npy"}, "does not exist"),
        ({"cells": [0] * 37}, "Give one too"),
        ({"mu": -1}, "mu is -1"),
        ({"mu": float("nan")}, "mu is nan"),
    ],
)
def test_options_that_do_not_match(sidecar, options, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.load(sidecar).preview("mean", **options)


def test_maps_and_cells_from_files(sidecar, tmp_path):
    pool, rng = bp.load(sidecar), np.random.default_rng(0)
    maps, cells = rng.normal(size=(3, 21, 30)).astype(np.float32), rng.integers(3, size=37)
    expected = pool.preview("mean", offset=maps, cells=cells).cpu()
    np.save(tmp_path / "maps.npy", np.asfortranarray(maps.astype(">f8")))
    np.savez(tmp_path / "maps.npz", maps)
    tifffile.imwrite(tmp_path / "maps.tif", maps, photometric="minisblack")
    for page in maps:
        tifffile.imwrite(tmp_path / "pages.tif", page, append=True)
    np.save(tmp_path / "cells.npy", cells)
    np.savetxt(tmp_path / "cells.txt", cells, header="cell")
    (tmp_path / "cells.csv").write_text(";".join(map(str, cells)) + "\r\n", "utf-16")
    lists = [*tmp_path.glob("cells.*"), str(cells.tolist())]
    for name, given in zip(("maps.npy", "maps.npz", "maps.tif", "pages.tif"), lists, strict=True):
        assert_array_equal(
            pool.preview("mean", offset=tmp_path / name, cells=given).cpu(), expected
        )
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-700])
        with pytest.raises(bp.BrickpoolError, match=name):
            pool.preview("mean", offset=tmp_path / name, cells=cells)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0E+00,1E+01,2.0,\n", [0, 10, 2]),
        ("0,,1", "is missing"),
        (",0,1", "is missing"),
        ("0\n#N/A\n1", "'#N/A'"),
        ("0\n1.5", "whole numbers"),
    ],
)
def test_cells_as_a_spreadsheet_saves_them(tmp_path, text, expected):
    (path := tmp_path / "cells.csv").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(bp.BrickpoolError, match=expected):
            read_cells(path)
    else:
        assert read_cells(path).tolist() == expected

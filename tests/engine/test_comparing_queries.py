"""The queries that compare two runs, through the engine's protocol alone."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.engine.user_files import paths
from napari_brickpool.model.codegen import as_python
from napari_brickpool.model.comparison import ONLY_A, ONLY_B, only_in
from napari_brickpool.model.queries import FieldRef, comparing
from napari_brickpool.model.queries.finding import SECOND_SAMPLE_ADDRESS, Discover
from napari_brickpool.model.queries.loading import Fill, Load
from napari_brickpool.model.queries.viewing import Preview, Probe, Purpose, TileRequest
from napari_brickpool.model.units import Calibration

from reference import with_gaps, write_sidecar

REGION = Region((0, 0, 0), (32, 40, 48))
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def runs(request, tmp_path):
    a = np.random.default_rng(0).integers(1, 200, (1, *REGION.shape), np.uint8)
    b = a.copy()
    b[:, 9:11, 20:22, 30:32] += 12
    a[:, :8, :8, :10] = b[:, 20:, 30:, 40:] = 0
    folders = [tmp_path / name / "inputs/las_grad_mag.respool_g0" for name in ("run_a", "run_b")]
    for folder, stored in zip(folders, (a, b), strict=True):
        folder.parent.mkdir(parents=True)
        write_sidecar(folder, stored, (8, 8, 8), names=["grad_mag"])

    def load(engine, memory=None):
        selection = engine.run(Discover(tuple(map(str, folders)))).first_choice
        loaded = engine.run(Load(selection, REGION, request.param, memory, compares=True))
        refs = (FieldRef(each.id, each.constants) for each in loaded)
        return loaded, comparing.Compare(*refs, tuple(each.id for each in loaded), memory)

    return SimpleNamespace(load=load, a=with_gaps(a)[0], b=with_gaps(b)[0])


def whole(engine, ref):
    return engine.tile(TileRequest(ref, REGION, (1, 1, 1), Purpose.COMPLETE)).pixels


@pytest.mark.parametrize("memory", [None, "60KiB"])
def test_a_difference_is_a_field_like_any_other(engine, runs, memory):
    loaded, compare = runs.load(engine, memory)
    assert [(each.name, each.unit) for each in loaded] == [
        ("gradient magnitude (run_a)", "stored value"),
        ("gradient magnitude (run_b)", "stored value"),
    ]
    unit = Calibration(scale=0.5, unit="m")
    a, b = (replace(ref, calibration=unit) for ref in (compare.a, compare.b))
    made = engine.run(replace(compare, a=a, b=b))
    assert (made.name, made.kind, made.unit) == ("difference (run_b - run_a)", "scalar", "m")
    assert (made.region, made.frame, made.colormaps) == (REGION, loaded[0].frame, ("PiYG",))
    assert made.contrasts[0].limits == (-4, 4)
    engine.run(Fill((made.id,)))
    assert engine.status(made.id).is_resident == (memory is None)

    ref, expected = FieldRef(made.id, made.constants), (runs.b - runs.a) / 2
    lone = ONLY_A * np.isnan(runs.b) + ONLY_B * np.isnan(runs.a)
    assert_array_equal(pixels := whole(engine, ref), expected)
    assert_array_equal(only_in(pixels), lone)
    assert_array_equal(only_in(whole(engine, replace(ref, mask=a.id))), lone * (lone == ONLY_A))
    for voxel, state in ((1, 1, 1), "only in b"), ((31, 39, 47), "only in a"):
        engine.tile(TileRequest(ref, Region.cell(voxel), (1, 1, 1), Purpose.COMPLETE))
        assert engine.run(Probe(ref, voxel))["state"] == state

    found = engine.run(comparing.Hotspots(ref, REGION))
    assert (found.table["value"].tolist(), found.unit) == ([6], "m")
    assert expected[*(found.table[axis][0] for axis in "zyx")] == 6
    assert [found.both, found.only_a, found.only_b] == np.bincount(lone.ravel()).tolist()
    (preview,) = engine.run(Preview((ref,), ("mean",), 0, (0, 32))).previews
    assert_allclose(preview.pictures[0].pixels, np.nanmean(expected, 0), atol=1e-6)
    exec(as_python([preview.record]), names := {})
    assert_allclose(names["previews"][0]["mean"].cpu(), preview.pictures[0].pixels, atol=1e-6)


def test_the_mask_of_a_run_applies(engine, runs):
    _, compare = runs.load(engine)
    made = engine.run(replace(compare, a=replace(compare.a, mask=compare.b.id)))
    found = engine.run(comparing.Hotspots(FieldRef(made.id, made.constants), REGION))
    assert (found.only_a, found.only_b) == (0, np.isnan(runs.a).sum())


@pytest.mark.parametrize("memory", [30_000, 200_000, 1_000_000])
def test_one_budget_covers_both_runs_and_the_difference(runs, memory):
    loaded, compare = runs.load(engine := LocalEngine(), str(memory))
    made = engine.run(compare)
    assert sum(engine.held(each.id).nbytes for each in (*loaded, made)) <= memory
    assert engine.held(made.id).pool.storage.is_paged == (memory < 1_000_000)


def test_a_closed_run_is_reported_to_the_viewer(engine, runs):
    loaded, compare = runs.load(engine, "60KiB")
    made = engine.run(compare)
    engine.close(loaded[1].id)
    plane = REGION.along(0, 4, 5)
    request = TileRequest(FieldRef(made.id, made.constants), plane, (1, 1, 1), Purpose.PLANE)
    assert not engine.tile(replace(request, viewer=1)).is_whole
    while engine.status(made.id).is_prefetching:
        time.sleep(0.01)
    assert "is closed" in engine.status(made.id).failures[0]
    with pytest.raises(BrickpoolError, match="is closed"):
        engine.run(comparing.Hotspots(request.field, REGION))


def test_the_second_sample_has_an_address(engine):
    assert paths.tidy(SECOND_SAMPLE_ADDRESS) == SECOND_SAMPLE_ADDRESS
    assert paths.may_be_ours(SECOND_SAMPLE_ADDRESS)
    fields = engine.run(Discover((SECOND_SAMPLE_ADDRESS,))).fields
    assert [(each.name, each.source) for each in fields] == [
        ("normals (second_run)", SECOND_SAMPLE_ADDRESS),
        ("gradient magnitude (second_run)", SECOND_SAMPLE_ADDRESS),
    ]

"""The solvers' queries, through the engine's protocol alone."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.model.queries import FieldRef, solving
from napari_brickpool.model.queries.finding import Discover
from napari_brickpool.model.queries.loading import Load
from napari_brickpool.model.queries.viewing import Purpose, TileRequest
from napari_brickpool.model.solving import Scales

REGION, PLANE = Region((64, 0, 0), (128, 448, 576)), Region((96, 100, 150), (97, 400, 500))
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_chain_gives_what_the_functions_give(engine, device):
    selection = engine.run(Discover((str(bp.demo_scan()),))).first_choice
    (loaded,) = engine.run(Load(selection, REGION, device))
    scan, room = FieldRef(loaded.id, loaded.constants), solving.Room((loaded.id,))
    made = engine.run(solving.EstimateNormals(scan, Scales(rho=2), room))
    assert [each.name for each in made] == [
        f"{n} (synthetic_scan)" for n in ("normals", "coherence")
    ]
    assert "Estimated in" in engine.run(solving.FillEstimate(*(each.id for each in made)))
    assert all(engine.status(each.id).is_resident for each in made)
    normals = FieldRef(made[0].id, made[0].constants)
    shown = engine.tile(TileRequest(normals, PLANE, (1, 1, 1), Purpose.COMPLETE)).pixels
    assert_array_equal(engine.run(solving.ColourNormals(scan, Scales(rho=2), room, PLANE)), shown)

    field = bp.Field(bp.load(bp.demo_scan(), roi=REGION.slices, device=device))
    own, click = bp.estimate_normals(field, rho=2), np.array([(96.0, 300, 384)])
    assert_allclose(engine.run(solving.FindUmbilicus(normals, REGION))[0], bp.find_umbilicus(own))
    grid = engine.run(solving.TraceSheet(normals, scan, click, 48, 4)).grid
    assert_array_equal(grid, bp.trace_sheet(own, click[0], size=48))
    seeds = np.zeros(PLANE.shape, np.uint8)
    seeds[0, 200, 234], seeds[0, 120, 140] = 1, 2
    walked = engine.run(solving.Walk(scan, PLANE, seeds, 130, room, normals))
    assert_array_equal(walked.labels, bp.random_walker(field, seeds, roi=PLANE.slices, normals=own))


def test_a_paged_scan_makes_room_within_the_cap(engine):
    selection = engine.run(Discover((str(bp.demo_scan()),))).first_choice
    (loaded,) = engine.run(Load(selection, Region.whole((192, 448, 576)), "cpu", "24MiB"))
    scan, room = FieldRef(loaded.id, loaded.constants), solving.Room((loaded.id,), "24MiB")
    made = engine.run(solving.EstimateNormals(scan, Scales(0.5, 1), room))
    assert "as they are needed" in engine.run(solving.FillEstimate(*(each.id for each in made)))
    normals = FieldRef(made[0].id, made[0].constants)
    shown = engine.tile(TileRequest(normals, PLANE, (1, 1, 1), Purpose.COMPLETE)).pixels
    assert_array_equal(
        engine.run(solving.ColourNormals(scan, Scales(0.5, 1), solving.Room(()), PLANE)), shown
    )
    if hasattr(engine, "held"):
        assert sum(engine.held(each.id).nbytes for each in (loaded, *made)) < 21 * 2**20

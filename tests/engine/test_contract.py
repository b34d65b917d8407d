"""What any engine must do, checked against NumPy. It uses the protocol alone, and no Qt."""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from napari_brickpool.core.cancellation import run_cancellable
from napari_brickpool.core.errors import BrickpoolError, Cancelled
from napari_brickpool.core.region import Region
from napari_brickpool.model import queries
from napari_brickpool.model.arrays import InMemory
from napari_brickpool.model.casting import Camera, Look, Shot
from napari_brickpool.model.queries import (
    Destination,
    FieldRef,
    Request,
    casting,
    files,
    finding,
    loading,
    sheets,
    sidecars,
    viewing,
)
from napari_brickpool.model.queries.viewing import Purpose, TileRequest
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Calibration
from napari_brickpool.model.voxel_format import LoadOptions

import reference
import stores
from reference import with_gaps
from traces import flat_patch, rows_of, write_points, write_tifxyz, write_umbilicus

REGION = Region((8, 0, 2), (24, 20, 28))
WINDINGS_PER_STEP = 0.25 / 1000
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture
def scroll(engine, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    engine.run(sidecars.Pack(str(data.root), {"brick": 8}))
    data.density = with_gaps(data.gradient) * WINDINGS_PER_STEP
    return data


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def load(request, engine, scroll):
    """Loads the normals and the gradient magnitude over REGION."""

    def load(memory=None, *, fills=True):
        selection = engine.run(finding.Discover((str(scroll.root),))).first_choice
        loaded = engine.run(loading.Load(selection, REGION, request.param, memory))
        if fills:
            engine.run(loading.Fill(tuple(each.id for each in loaded)))
        normals, density = (FieldRef(each.id, each.constants) for each in loaded)
        return SimpleNamespace(normals=normals, density=density, loaded=loaded)

    return load


def test_fields_are_found_planned_and_loaded(engine, scroll):
    listing = engine.run(finding.Discover((str(scroll.root),)))
    assert [(each.kind, each.is_first_choice) for each in listing.fields] == [
        ("normals", True),
        ("gradient_magnitude", True),
        ("signed_distance", False),
    ]
    assert [scroll.root / each.key for each in listing.fields] == scroll.paths
    bricks = engine.run(finding.ListBricks(listing.fields[0].id))
    assert_array_equal(bricks.is_stored, np.load(scroll.paths[0] / "table.npy") > 0)

    devices, shape = engine.run(loading.Survey("cpu", "20KiB")), scroll.pairs.shape[1:]
    assert ("cpu" in devices.names, devices.budget.nbytes) == (True, 20 * 1024)
    plan = finding.Plan(listing.first_choice, shape, tuple(REGION.ends), budget=devices.budget)
    estimate = engine.run(plan)
    assert (estimate.region, estimate.problem) == (REGION, "")
    assert estimate.summary.endswith("so it is paged")
    assert "is reversed" in engine.run(replace(plan, ranges=((9, 3), (0, 5), (0, 5)))).problem
    assert "no device" in engine.run(loading.Survey("cuda:99")).problem

    assert engine.run(loading.WarmUp(listing.first_choice, "cpu")) is None
    normals, density = engine.run(loading.Load(listing.first_choice, REGION, "cpu", axis=0))
    assert (normals.colormaps, density.name) == ((None,), "gradient magnitude (las)")
    low, high = density.contrasts[0].limits
    assert scroll.gradient[scroll.gradient > 0].min() <= low < high <= scroll.gradient.max()
    assert "resident" in engine.run(loading.Fill((normals.id, density.id)))
    assert engine.status(density.id).is_resident


def test_an_array_is_loaded_and_given_other_voxels(engine):
    series = np.random.default_rng(0).integers(0, 2**16, (3, 9, 10, 11), np.uint16)
    region, about = Region.whole(series.shape[1:]), InMemory("cells", True, tuple("tzyx"))
    query = finding.Discover(("layer://cells",), attached=finding.Attached(series, about))
    selection = engine.run(query).first_choice
    (loaded,) = engine.run(loading.Load(selection, region, "cpu", options=LoadOptions(t=1)))
    ref = FieldRef(loaded.id, loaded.constants)

    def tile(t):
        return engine.tile(TileRequest(ref, region, (1, 1, 1), Purpose.COMPLETE, t=t))

    assert_array_equal(tile(1).pixels, series[1])
    assert not tile(2).is_whole
    engine.run(loading.Reload((loaded.id,), 2, finding.Attached(series // 2, about)))
    assert_array_equal(tile(2).pixels, series[2] // 2)
    with pytest.raises(BrickpoolError, match="has changed"):
        engine.run(loading.Reload((loaded.id,), 2, finding.Attached(series[:, 1:], about)))


@pytest.mark.parametrize("no_data", [None, 0, 7])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_a_slab_that_slides_stays_exact(engine, dtype, no_data):
    rng = np.random.default_rng(0)
    stack = rng.integers(0, 2**16, (1 + (no_data is None), 50, 44, 70)).astype(dtype)
    stack[:, rng.random(stack.shape[1:]) < 0.2] = no_data or 0
    stack[:, :40, :40, :40], stack[:, 10:, 43, 69] = no_data or 0, 100
    values = np.ma.masked_where(np.broadcast_to((stack == no_data).all(0), stack.shape), stack)
    query = finding.Discover(("layer://a",), attached=finding.Attached(stack, InMemory()))
    where = engine.run(query).first_choice, Region.whole(stack.shape[1:]), "cpu"
    (loaded,) = engine.run(loading.Load(*where, options=LoadOptions(no_data)))
    engine.run(loading.Fill((loaded.id,)))
    spans = [(0, 32), (1, 33), (4, 36), (4, 40), (10, 40), (11, 44), (8, 41), (2, 20), (2, 21)]
    for axis, name in product(range(3), ("mean", "sum", "stdev")):
        ref = FieldRef(loaded.id, loaded.constants)
        results = [engine.run(viewing.Preview((ref,), (name,), axis, span)) for span in spans]
        for span, result in zip(spans, results, strict=True):
            slab = values.take(range(*span), axis + 1).astype(float)
            answer = getattr(slab, name.replace("stdev", "std"))(axis + 1).filled(np.nan)
            assert_allclose([each.pixels for each in result.previews[0].pictures], answer, 3e-7)


def test_one_field_and_a_ct_are_found(engine, scroll, tmp_path):
    found = engine.run(finding.FindOne(str(scroll.root), "grad_mag", fit_z="40:80"))
    assert (found.kind, found.region.ends[0]) == ("gradient_magnitude", (10, 20))
    levels = {"0": np.ones(np.multiply(found.shape, 2), "u1"), "1": np.ones(found.shape, "u1")}
    store = stores.write_ome(tmp_path / "ct.zarr", levels)
    ct = engine.run(finding.FindCt(str(store), found.shape))
    assert (ct.is_ct, ct.shape, ct.source) == (True, found.shape, str(store))


def test_a_path_is_described_and_checked(engine, scroll):
    described = engine.run(finding.Describe(str(scroll.root), as_json=True))
    facts = json.loads(described.text)["fields"]
    assert [tuple(each["shape"]) for each in facts[:2]] == [scroll.gradient.shape[1:]] * 2
    region, problems = engine.run(finding.CheckView(str(scroll.root), fit_z="40:80"))
    assert (region.ends[0], problems, described.problems) == ((10, 20), (), ())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_ct_gives_tiles_of_its_finer_levels(engine, scroll, tmp_path, device, dtype):
    shape, random = scroll.gradient.shape[1:], np.random.default_rng(0)
    highest = np.iinfo(dtype).max
    levels = {
        str(n): random.integers(1, highest, np.multiply(shape, 4 >> n), dtype) for n in range(3)
    }
    store = stores.write_ome(tmp_path / "ct.zarr", levels, size=1)
    listing = engine.run(finding.Discover((str(scroll.paths[1]),), str(store)))
    query = loading.Load(listing.first_choice, Region.whole(shape), device, "4MiB", axis=0)
    ct = engine.run(query)[-1]
    assert [ratio for ratio, _ in ct.finer] == [(2, 2, 2), (4, 4, 4)]
    for (level, (_, whole)), axis in product(enumerate(ct.finer, 1), range(3)):
        plane = whole.along(axis, 21, 22).meet(Region.whole((40, 40, 40)))
        ref = FieldRef(ct.id, ct.constants)
        request = TileRequest(ref, plane, (1, 1, 1), Purpose.PLANE, viewer=1, level=level)
        engine.tile(request)
        while engine.status(ct.id).is_prefetching:
            threading.Event().wait(0.005)
        tile = engine.tile(request)
        assert tile.is_whole
        assert_array_equal(tile.pixels, levels[str(2 - level)][plane.slices])


def test_a_tile_never_waits_and_never_passes_a_gap_for_data(engine, scroll, load):
    fields, plane = load(fills=False), REGION.along(0, 12, 13)
    request = TileRequest(fields.density, plane, (1, 1, 2), Purpose.OVERVIEW)
    first = engine.tile(request)
    assert (first.is_whole, np.isinf(first.pixels).any()) == (False, True)
    with pytest.raises(BrickpoolError, match="Not all of these planes"):
        engine.tile(replace(request, purpose=Purpose.VALUES))
    assert engine.status(fields.density.id).arrivals == 0
    engine.tile(request := replace(request, purpose=Purpose.PLANE, viewer=1))
    while engine.status(fields.density.id).is_prefetching:
        threading.Event().wait(0.005)
    tile = engine.tile(request)
    assert tile.is_whole
    assert_allclose(tile.pixels, scroll.density[0, 12:13, :, 2::2], 1e-6)


def test_callers_with_their_own_units_and_masks_share_a_field(engine, scroll, load):
    fields = load()
    doubled = replace(fields.density, calibration=Calibration(scale=2, unit="m"))

    def tile(ref, **options):
        return engine.tile(TileRequest(ref, REGION, (1, 1, 1), Purpose.VALUES, **options)).pixels

    refs, stored = [doubled, fields.density] * 20, with_gaps(scroll.gradient)[0, *REGION.slices]
    with ThreadPoolExecutor(4) as threads:
        for ref, pixels in zip(refs, threads.map(tile, refs), strict=True):
            assert_allclose(pixels, stored * (2 if ref is doubled else WINDINGS_PER_STEP), 1e-6)
    assert_allclose(tile(fields.density, is_spacing=True), 9600 / stored, 1e-6)
    masked = tile(replace(fields.normals, mask=fields.density.id), colouring=Colouring.RAW)
    pairs = (scroll.pairs * (scroll.gradient > 0))[:, *REGION.slices]
    assert_array_equal(masked[..., :2], np.moveaxis(pairs, 0, -1))


@pytest.mark.parametrize("memory", [None, "24KiB"])
@pytest.mark.parametrize("axis", range(3))
def test_previews(engine, scroll, load, memory, axis):
    fields, names = load(memory), ("max", "mean", "sum", "stdev")
    query = viewing.Preview((fields.normals, fields.density), names, axis, (9, 19))
    normals, density = engine.run(query).previews
    roi = REGION.along(axis, 9, 19).slices
    for name, picture in zip(names, density.pictures, strict=True):
        expected = reference.of_values(name, scroll.density[:, *roi], axis)[0]
        assert_allclose(picture.pixels, expected, 1e-5, 1e-9)
    spread = reference.mean_axis(scroll.pairs[:, *roi], axis)[1]
    assert_allclose(normals.pictures[-1].pixels, spread, atol=0.1)


def test_reads_and_measurements(engine, scroll, load):
    fields, values = load(), scroll.density[0, *REGION.slices]
    request = Request(fields.density, REGION, Options(("median",), 0))
    expected = np.ma.median(np.ma.masked_invalid(values), 0).filled(np.nan)
    assert_allclose(engine.run(viewing.Project(request)), expected, 1e-6)
    measured = engine.run(viewing.Measure(request))
    assert measured.summary["mean"] == pytest.approx(np.nanmean(values))
    assert_allclose(measured.profile["coverage"], np.isfinite(values).mean((1, 2)))
    assert_allclose(
        engine.run(viewing.ReadVolume(fields.density, REGION)).channels[0], values, 1e-6
    )
    glyphs = engine.run(viewing.Glyphs(fields.normals, REGION, (4, 4, 4)))
    voxels = glyphs[:, 0].astype(int)
    assert_allclose(glyphs[:, 1], reference.unit_normals(scroll.pairs)[:, *voxels.T].T, atol=1e-6)
    reading = engine.run(viewing.Probe(fields.normals, voxel := tuple(voxels[0].tolist())))
    assert reading["stored"] == tuple(scroll.pairs[:, *voxel])
    _, contrast = engine.run(viewing.SpacingStyle(fields.density, (0.01, 0.02)))
    assert contrast.limits == pytest.approx((120, 240))
    key = engine.run(loading.ColourKey(Colouring.RAW))
    assert key[100, 140].tolist() == [140, 100, 0, 255]


def test_exports_and_offsets(engine, scroll, load, tmp_path):
    fields, out = load(), tmp_path / "mean.npy"
    query = viewing.Preview((fields.density,), ("mean",), 0, (8, 16))
    (shown,), destination = engine.run(query).previews, Destination(str(out))
    check = files.CheckDestination(destination, shown.request.options)
    assert engine.run(check) == {}
    assert [each.path for each in engine.run(viewing.Export(shown.request, destination))] == [
        str(out)
    ]
    assert_array_equal(np.load(out), shown.pictures[0].pixels)
    assert engine.run(check) == {str(out): False}
    with pytest.raises(BrickpoolError, match="never written to"):
        engine.run(replace(check, destination=Destination(str(scroll.paths[0] / "a.npy"))))

    offset = engine.run(files.ReadOffset(str(out)))
    (corrected,) = engine.run(replace(query, span=(16, 24), offset=offset)).previews
    shifted = scroll.density[:, 16:24, :, 2:] - np.load(out)
    assert_allclose(
        corrected.pictures[1].pixels, reference.of_values("mean", shifted, 0)[0], atol=1e-8
    )


def test_sections_and_lines(engine, scroll, load, tmp_path):
    fields, density = load(), scroll.density[0]
    plane = sheets.Sample(fields.density, sheets.Oblique((12, 9, 10), 0, 0, 8), step=1)
    sampled = engine.run(plane)
    assert_allclose(sampled.values, density[12, 5:14, 6:15], 1e-6)
    assert engine.run(sheets.Locate(plane, (0, 8))) == (12, 5, 14)
    engine.run(files.Save(sampled.values, sampled.record, Destination(str(tmp_path / "p.npy"))))
    assert_array_equal(np.load(tmp_path / "p.npy"), sampled.values)
    disc = replace(plane, section=sheets.Unrolled(np.array([(12.0, 9, 10)]), 12))
    assert_allclose(engine.run(disc).values[:9, 0], density[12, 9, 10:19], 1e-6)

    tilt, _ = engine.run(sheets.AlignPlane(fields.normals, (12, 2, 4)))
    normal = reference.mean_axis(scroll.pairs[:, 11:14, 1:4, 3:6].reshape(2, 27, 1, 1), 0)[0]
    assert np.cos(np.radians(tilt)) ** 2 == pytest.approx(normal.ravel()[0] ** 2, abs=0.002)

    ends = np.array([(12, 1, 2), (12, 16, 22.0)])
    points = np.linspace(*ends, 201)[1::2]
    expected = reference.trilinear(scroll.density, points)[:, 0]
    line = engine.run(sheets.MeasureLine(fields.density, ends, fields.density, fields.normals))
    assert_allclose(line.table["value"], expected, 1e-5)
    assert line.windings["length"] == pytest.approx(25)
    assert_allclose(engine.run(sheets.ValuesAt(fields.density, points))["value"], expected, 1e-5)


@pytest.mark.parametrize("memory", [None, "16KiB"])
def test_3d_pictures_go_on_until_they_are_whole(engine, scroll, load, memory, tmp_path):
    density, stored = load(memory).density, scroll.gradient[0, *REGION.slices]
    camera = Camera((0, 10, 15), (0, 1, 0), (0, 0, 1), (1, 0, 0), (20, 26))
    sight = casting.Sight(density, Shot(camera, REGION, "max"))
    look = Look((0, 255 * WINDINGS_PER_STEP), np.arange(256, dtype=np.uint8).repeat(4).tobytes())
    answers = [engine.run(casting.Render(sight, look, 0))]
    while answers[-1].share_done < 1:
        assert (answers[-1].pixels == (150, 150, 150, 200)).all(-1).any()
        answers.append(engine.run(casting.Render(sight, look, 1e-9)))
    assert (len(answers) > 2) == bool(memory)
    assert_array_equal(answers[-1].pixels[..., 0], stored.max(0))
    z, y, x = np.unravel_index(stored.argmax(), stored.shape)
    one_ray = replace(sight, shot=replace(sight.shot, camera=camera.of_pixel(y, x)))
    assert engine.run(casting.Pick(one_ray)) == tuple(np.add((z, y, x), REGION.start))
    engine.run(casting.SaveTurntable(sight, look, Destination(str(tmp_path / "a.png"))))
    assert (tmp_path / "a.png").is_file()


def test_imports(engine, scroll, load, tmp_path):
    fields, zyx = load(), np.array([(12.0, 3, 4), (20, 9, 9)])
    patch = flat_patch((12, 2, 4), (0, 2, 0), (0, 0, 2), (4, 5))

    def placed(kind, path):
        content = engine.run(files.ReadFile(kind, (str(path),)))
        return engine.run(files.Place(content, fields.normals.id, fields.normals.constants))

    assert_allclose(placed("umbilicus", write_umbilicus(tmp_path / "u", 4 * zyx)).points, zyx)
    assert_allclose(placed("points", write_points(tmp_path / "p", a=4 * zyx)).points, zyx)
    surfaces = placed("surfaces", write_tifxyz(tmp_path / "s", 4 * patch))
    flat = sheets.Sample(fields.density, sheets.Flat("s", surfaces.grids["s"]), step=1)
    assert_allclose(engine.run(flat).values, scroll.density[0, 12, 2:9, 4:13], 1e-6)
    table, record = engine.run(sheets.Rank(fields.normals, surfaces.grids, {}, surfaces.frame))
    engine.run(files.Save(table, record, Destination(str(tmp_path / "t.csv"))))
    assert [(row["surface"], row["quads"]) for row in rows_of(tmp_path / "t.csv")] == [("s", "12")]
    counts = engine.run(sheets.Density(fields.normals.id, [zyx], 4))
    assert np.nansum(counts) == pytest.approx(2)


def test_a_loaded_field_is_packed_and_verified(engine, scroll, load, tmp_path):
    (path,) = engine.run(sidecars.Pack(load().density.id, {"out": str(tmp_path / "a")})).paths
    assert_array_equal(
        reference.read_sidecar(Path(path))[:, *REGION.slices], scroll.gradient[:, *REGION.slices]
    )
    listing = engine.run(finding.Discover((str(scroll.paths[1]),)))
    assert engine.run(sidecars.Verify(listing.first_choice)).faults == 0
    reference.blank_last_bricks(scroll.paths[1], 1, [0])
    blanked = np.load(scroll.paths[1] / "brick_coords.npy")[-1:]
    assert_array_equal(engine.run(sidecars.Verify(listing.first_choice)).bricks, blanked)


def test_cancelled_work_raises_and_the_field_still_answers(engine, scroll, load):
    fields, stop = load(fills=False), threading.Event()
    query = viewing.Preview((fields.density,), ("max",), 0, REGION.ends[0])

    def refuse(*report):
        raise Cancelled("Enough.")

    with pytest.raises(Cancelled):
        engine.run(query, refuse)
    stop.set()
    with pytest.raises(Cancelled):
        run_cancellable(stop, load)
    expected = reference.of_values("max", scroll.density[:, *REGION.slices], 0)[0]
    assert_allclose(engine.run(query).previews[0].pictures[0].pixels, expected, 1e-6)


def test_a_closed_field_raises_and_never_reads_as_no_data(engine, load):
    fields = load()
    engine.close(fields.density.id, fields.density.id)
    masked = replace(fields.normals, mask=fields.density.id)
    for ask in (
        lambda: engine.status(fields.density.id),
        lambda: engine.tile(TileRequest(masked, REGION, (1, 1, 1), Purpose.PLANE)),
        lambda: engine.run(viewing.Preview((fields.density,), ("max",), 0, (8, 9))),
    ):
        with pytest.raises(BrickpoolError, match="closed"):
            ask()


def test_every_query_is_in_this_contract():
    modules = [each.name for each in pkgutil.iter_modules(queries.__path__)]
    declared = {
        f"{module}.{name}"
        for module in modules
        for name, kind in vars(importlib.import_module(f"{queries.__name__}.{module}")).items()
        if inspect.isclass(kind) and queries.Query in kind.__bases__
    }
    tests = (each.read_text(encoding="utf-8") for each in Path(__file__).parent.glob("test_*.py"))
    used = set(re.findall(r"(\w+\.[A-Z]\w+)\(", "".join(tests)))
    assert len(declared) > 20
    assert declared - used == set()


def test_an_engine_needs_neither_qt_nor_napari():
    modules = [each.name for each in pkgutil.iter_modules(queries.__path__)]
    imports = "; ".join(f"import napari_brickpool.engine.answers.{name}" for name in modules)
    output = subprocess.check_output(
        [sys.executable, "-c", f"import sys; {imports}; print(*sys.modules)"], text=True
    )
    assert not {"napari", "qtpy", "magicgui"} & set(output.split())

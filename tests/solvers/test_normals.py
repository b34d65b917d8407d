"""Normals from a scan, against SciPy and against waves whose direction is known."""

import gc
import shutil
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import napari_brickpool as bp
from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.region import Region
from napari_brickpool.model.codegen import as_python
from napari_brickpool.model.solving import Scales
from napari_brickpool.solvers.structure_tensor import StructureTensor

import reference
from scans import degrees_from, field_of, waves


def textured(shape, seed=0):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (1, 2, 3))
    return (128 + 30 * noise / noise.std()).clip(1, 255)


@pytest.mark.parametrize(("sigma", "rho"), [(1, 3), (0.6, 1.5), (2, 0.9), (0.5, 0.5)])
def test_directions_and_coherence_equal_scipys_in_blocks_of_any_shape(target, sigma, rho):
    scan, rng = textured((42, 77, 95)).astype(np.uint8), np.random.default_rng(0)
    tensor = StructureTensor(MaskedField(field_of(scan, **target)), Scales(sigma, rho))
    vectors, coherence = reference.structure(scan, sigma, rho)
    assert (is_clear := coherence > 0.1).mean() > 0.5
    largest = np.subtract(scan.shape, 32)
    for shape in (largest, (1, 1, 1), *rng.integers(1, largest, (30, 3))):
        block = Region((16,) * 3, tuple(16 + int(side) for side in shape))
        ours, at = tensor.directions(block).cpu().numpy(), block.slices
        assert (degrees_from(ours[:3], vectors[:, *at])[is_clear[at]] < 0.5).all()
        assert_allclose(ours[3], coherence[at], atol=0.01)
        assert (ours[0] >= 0).all()


def test_the_fields_hold_that_result_as_the_fitter_encodes_it(target):
    scan, inside = textured((40, 44, 50)).astype(np.uint8), np.s_[16:-16, 16:-16, 16:-16]
    normals = bp.estimate_normals(field_of(scan, **target), least_coherence=0.5)
    vectors, coherence = (each[..., *inside] for each in reference.structure(scan, 1, 3))
    stored = normals.pool.read().cpu().numpy()[:, *inside].astype(int)
    assert (normals.kind, normals.coherence.unit) == ("normals", "coherence")
    assert_allclose(normals.coherence.read().cpu()[inside], coherence, atol=0.003)
    assert (coherence < 0.49).any()
    assert not stored[:, coherence < 0.49].any()
    is_clear = (coherence > 0.51) & (np.abs(vectors[0]) > 1e-3)
    assert np.abs(stored - reference.encode_normals(vectors))[:, is_clear].max() <= 1


@pytest.mark.parametrize(
    ("dtype", "offset", "gain"),
    [("uint16", 60_000, 2), ("int16", -500, 1), ("float32", 1e6, 1), ("float32", 0, 2.0**-100)],
)
def test_type_offset_and_scale_change_nothing(target, dtype, offset, gain):
    scan = textured((20, 24, 40)).round()
    pair = scan.astype(np.uint8), (scan * gain + offset).astype(dtype)
    first, second = (bp.estimate_normals(field_of(each, **target)).pool.read() for each in pair)
    assert_array_equal(first.cpu(), second.cpu())


@pytest.mark.parametrize("way", ["no data", "NaN", "where"])
def test_the_edge_of_a_mask_is_no_sheet(target, way):
    normal, shape = (0.3, 0.5, 0.8), (40, 48, 56)
    scan = 200 + waves(shape, normal) * 8  # the sheets are faint, and the mask's edge is not
    z, y, x = np.indices(shape)
    is_kept = (np.hypot(y - 24, x - 28) < 20) & (z > 5)
    is_kept &= np.random.default_rng(0).random(shape) > 0.01
    if way == "where":
        mask = bp.load(is_kept.astype(np.uint8), **target)
        normals = bp.estimate_normals(field_of(scan, **target), where=mask)
    else:
        scan = np.where(is_kept, scan, np.nan if way == "NaN" else 0)
        normals = bp.estimate_normals(field_of(scan, no_data=0, **target))
    found = normals.read().cpu().numpy()
    assert_array_equal(np.isnan(found[0]), ~is_kept)
    assert_array_equal(normals.coherence.read().isnan().cpu(), ~is_kept)
    assert degrees_from(found, normal)[is_kept].max() < 12
    assert np.median(degrees_from(found, normal)[is_kept]) < 2


def test_noise_and_constants_have_no_direction(target):
    scan = np.random.default_rng(0).normal(100, 20, (48, 48, 96)).astype(np.float32)
    scan[..., 48:] = 100
    normals = bp.estimate_normals(field_of(scan, **target))
    assert normals.read()[0, ..., :44].isnan().float().mean() > 0.99
    assert normals.read()[0, ..., 66:].isnan().all()
    assert (normals.coherence.read()[..., 66:].abs() < 1e-6).all()


@pytest.mark.parametrize(("dtype", "gain"), [("uint8", 1), ("uint16", 200), ("float32", 1e-20)])
def test_smooth_air_has_no_direction_and_a_faint_sheet_has(target, dtype, gain):
    """A compressed scan's air is even but for steps of one grey level."""
    scan = 100 + waves(shape := (40, 48, 192), (0.3, 0.5, 0.8)) * np.repeat((60, 6, 0), 64)
    scan[..., 128:] += np.indices(shape)[1, ..., 128:] // 16
    field = field_of((scan.round() * gain).astype(dtype), **target)
    normals = bp.estimate_normals(field)
    assert normals.read()[0, ..., 144:].isnan().all()
    assert (normals.coherence.read()[..., 144:].abs() < 1e-6).all()
    assert normals.read()[0, 4:-4, 4:-4, :120].isfinite().all()
    assert bp.estimate_normals(field, least_coherence=0).read()[0, :, 16, 144:].isfinite().all()


@pytest.mark.parametrize("other", [0, 65000])
def test_a_far_stronger_edge_elsewhere_changes_nothing(other):
    noise = np.random.default_rng(0).normal(0, 3, shape := (32, 32, 128))
    scan = (30_000 + 20 * waves(shape, (0.3, 0.5, 0.8)) + noise).astype(np.uint16)
    scan[..., 80:86] = scan[..., 110:] = other
    roi = np.s_[:, :, :40]
    alone, beside = (bp.estimate_normals(field_of(each)) for each in (scan[..., :64], scan))
    assert alone.read(roi).isfinite().all()
    assert_array_equal(beside.pool.read(roi).cpu(), alone.pool.read(roi).cpu())


def test_the_sheets_of_a_mask_are_not_taken_for_faint():
    mask = (waves((32, 32, 32), (0.3, 0.5, 0.8)) > 0).astype(np.uint8)
    assert bp.estimate_normals(field_of(mask)).read().isfinite().all()


@pytest.mark.parametrize(("first", "count", "gap"), [(100, 8, 0), (1, 31, 0), (1, 40, 4)])
def test_the_edges_between_labels_are_not_taken_for_faint(first, count, gap):
    y = np.indices((16, 8 * count, 16))[1]
    labels = ((first + y // 8) * (y % 8 >= gap)).astype(np.uint8)
    assert bp.estimate_normals(field_of(labels)).read().isfinite().all()


@pytest.mark.parametrize("scales", [{}, {"sigma": 4, "rho": 16}, {"sigma": 0.5, "rho": 0.5}])
def test_one_plane_of_sheets_is_not_taken_for_faint(scales):
    scan = (100 + 30 * waves((9, 64, 64), (0, 0.55, 0.8), pitch=25)).astype(np.uint8)
    normals = bp.estimate_normals(field_of(scan, roi="z 4:5"), **scales)
    assert normals.read()[0].isfinite().float().mean() > 0.8  # a crest is even within half a voxel


@pytest.mark.parametrize(("sigma", "rho"), [(1, 3), (2, 8), (2, 1)])
@pytest.mark.parametrize("kept", [np.s_[16], np.s_[:, :, 30:32], np.s_[::8]])
def test_a_thin_mask_keeps_weak_sheets_and_still_drops_air(target, sigma, rho, kept):
    shape, normal = (32, 64, 64), (0, 1, 0)
    scan = 100 + 8 * (
        waves(shape, normal, pitch=16) + np.random.default_rng(0).normal(0, 0.5, shape)
    )
    (mask := np.zeros(shape, np.uint8))[kept] = 1
    options = {"sigma": sigma, "rho": rho, "where": bp.load(mask, **target)}
    sheets = bp.estimate_normals(field_of(scan.astype(np.uint8), **target), **options)
    assert sheets.coherence.read()[kept].min() > 0.001
    air = np.where(mask, 100 + np.indices(shape)[1] // 32, scan).astype(np.uint8)
    assert bp.estimate_normals(field_of(air, **target), **options).read().isnan().all()


@pytest.mark.parametrize(("height", "share"), [(8, 0.2), (4, 0.2), (4, 0.5), (4, 0.8)])
def test_a_speckled_mask_keeps_weak_sheets(target, height, share):
    shape, normal = (32, 40, 56), (0.3, 0.5, 0.8)
    scan = (100 + height * waves(shape, normal)).round().astype(np.uint8)
    scan[..., 40:] = textured((32, 40, 16))  # which makes it a scan, with a limit
    is_kept, roi = np.random.default_rng(0).random(shape) < share, np.s_[:, :, :24]
    where = bp.load(is_kept.astype(np.uint8), **target)
    normals = bp.estimate_normals(field_of(scan, **target), where=where)
    assert (normals.coherence.read(roi).cpu()[is_kept[roi]] > 0.001).float().mean() > 0.995


@pytest.mark.parametrize("share", [0.05, 0.1, 0.2, 0.5])
def test_a_speckled_mask_still_drops_air(share):
    shape, rng = (32, 40, 56), np.random.default_rng(0)
    scan = (100 + (rng.random(shape) < 0.3)).astype(np.uint8)
    scan[..., 40:] = textured((32, 40, 16))
    where = bp.load((is_kept := rng.random(shape) < share).astype(np.uint8))
    normals = bp.estimate_normals(field_of(scan), where=where).read()[0, ..., :24].cpu()
    assert normals[is_kept[..., :24]].isfinite().float().mean() < 0.05


def test_a_block_beside_a_gap_has_the_limit_that_it_has_with_the_gap_in_it(target):
    """The sheets fade through the limit, so any change to it moves voxels across."""
    shape = 12, 40, 200
    scan = (100 + waves(shape, (0, 0.8, 0.6)) * np.linspace(0, 3, 200)).round().astype(np.uint8)
    scan[..., 190:] = textured((12, 40, 10))
    scan[5, 20, 199] = 0
    tensor = StructureTensor(MaskedField(field_of(scan, no_data=0, **target)), Scales())
    whole, part = (tensor.directions(Region.whole((12, 40, n)))[3].cpu() for n in (200, 170))
    assert 0.1 < (part == 0).float().mean() < 0.9
    assert_array_equal(part, whole[..., :170])


@pytest.mark.parametrize("sides", [(3, 1, 1), (1, 2, 1.5)])
def test_voxels_need_not_be_cubes(tmp_path, target, sides):
    normal = 0.6, -0.5, 0.62
    scan = field_of(waves((36, 40, 44), normal, sides, 20), sides=sides, **target)
    found = bp.estimate_normals(scan).read().cpu().numpy()
    assert degrees_from(found, normal)[12:-12, 12:-12, 12:-12].max() < 1.5


def test_a_region_a_paged_result_and_a_paged_scan_leave_no_seam(tmp_path, target):
    scan, scales = textured((96, 230, 260)).astype(np.uint8), {"sigma": 0.5, "rho": 0.7}
    scan[:70, :70, :70] = 0
    path = reference.write_sidecar(tmp_path / "scan", scan[None], (16, 16, 16))
    whole = bp.estimate_normals(bp.Field(bp.load(path, **target)), **scales)
    paged = bp.Field(bp.load(path, memory="1MiB", paged=True, **target))
    small = bp.estimate_normals(paged, memory="8MiB", **scales)
    assert not small.pool.resident
    assert small.pool.nbytes + small.coherence.pool.nbytes < 8 * 2**20
    assert_array_equal(small.coherence.pool.read().cpu(), whole.coherence.pool.read().cpu())
    packed = reference.read_sidecar(bp.pack(small, tmp_path / "normals"))
    assert_array_equal(packed, whole.pool.read().cpu())
    part = bp.estimate_normals(paged, roi=(roi := np.s_[31:66, 5:6, 60:131]), **scales)
    assert (part.pool.shape, part.pool.roi) == (scan.shape, roi)
    assert_array_equal(part.pool.read().cpu(), whole.pool.read(roi).cpu())
    paged.pool.close()
    with pytest.raises(bp.BrickpoolError, match="the scan or its mask is closed"):
        small.read()


def test_an_absent_brick_of_values_sees_its_neighbour(target):
    scan = np.zeros((32, 32, 96), np.uint8)
    scan[..., :32] = 100
    found = bp.estimate_normals(field_of(scan, **target)).read().cpu().numpy()
    assert degrees_from(found[..., 28:36], (0, 0, 1)).max() < 1


@pytest.mark.parametrize("shape", [(1, 40, 50), (3, 5, 2), (40, 1, 33)])
def test_thin_volumes(target, shape):
    normal = np.array((0.5, 0.6, 0.7)) * (np.array(shape) > 1)
    found = bp.estimate_normals(field_of(waves(shape, normal), **target)).read().cpu().numpy()
    assert np.median(degrees_from(found, normal)) < (3 if min(shape) == 1 else 25)


def test_a_sidecar_keeps_the_units_and_never_replaces_the_scan(tmp_path):
    scan = bp.Field(
        bp.load(path := shutil.copytree(bp.demo_scan(), tmp_path / "scan"), roi="z 90:94")
    )
    normals = bp.estimate_normals(scan)
    scan.pool.close()
    again = bp.Field(bp.load(bp.pack(normals, tmp_path / "n")))
    assert (again.kind, again.voxel_size_um) == ("normals", scan.voxel_size_um)
    assert_array_equal(again.pool.read("z 90:94").cpu(), normals.pool.read().cpu())
    coherence = bp.Field(bp.load(bp.pack(normals.coherence, tmp_path / "c")))
    assert_allclose(coherence.read("z 90:94").cpu(), normals.coherence.read().cpu())
    with pytest.raises(bp.BrickpoolError, match="never written to"):
        bp.pack(normals, path, force=True)


def test_an_exports_record_computes_it_again(tmp_path):
    np.save(tmp_path / "scan.npy", textured((20, 24, 40)).astype(np.uint8))
    coherence = bp.estimate_normals(bp.Field(bp.load(tmp_path / "scan.npy")), rho=2).coherence
    record = coherence.found.derivation.record | {"kind": "scalar", "statistic": "max"}
    exec(as_python([record | {"region": "3:9,:,:"}]), names := {})
    assert_array_equal(names["previews"][0]["max"].cpu(), coherence.preview("max", roi="3:9").cpu())


def test_progress_cancel_and_freeing():
    scan, cancel, seen = field_of(textured((64, 64, 200))), threading.Event(), []

    def progress(done, total, detail):
        seen.append((done, total))
        if done:
            cancel.set()

    with pytest.raises(bp.Cancelled):
        bp.estimate_normals(scan, memory="64MiB", progress=progress, cancel=cancel)
    assert 0 < seen[-1][0] < seen[-1][1]
    gc.disable()
    try:
        storage = weakref.ref(bp.estimate_normals(scan).pool.storage)
        assert storage() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sigma": 0}, "sigma is 0"),
        ({"rho": 1e9}, "rho is"),
        ({"rho": "3"}, "rho is '3'"),
        ({"least_coherence": 2}, "least coherence"),
        ({"roi": "z 0:99"}, "outside the loaded region"),
        ({"memory": "1MiB"}, "Allow more memory"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(bp.BrickpoolError, match=words):
        bp.estimate_normals(field_of(textured((32, 32, 32))), **options)


def test_only_a_scan_will_do():
    with pytest.raises(bp.BrickpoolError, match="Give the scan"):
        bp.estimate_normals(bp.Field(bp.load(bp.demo_folder(), field="normals", roi=0)))

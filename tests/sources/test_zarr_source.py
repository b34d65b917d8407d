"""Zarr opened directly, from a folder, a web server and a bucket."""

import json
import os
import shutil
import time
import tracemalloc

import numcodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.io.zarr import chunk_files
from napari_brickpool.sources.discovery import find_fields
from napari_brickpool.sources.selection import find_ct

import reference
import serving
import stores
from stores import LAYOUTS, SHARDED, THIRD, write_array, write_ome

CHUNK = r"\.zarr/(\d/)?(c[/.])?\d[/.]\d[/.]\d$"


@pytest.fixture(params=["folder", "url", "s3"])
def root(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path)
    return getattr(request.getfixturevalue("server"), request.param)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_opens(root, tmp_path, dense, layout):
    write_array(tmp_path / "a.zarr", dense[0], **LAYOUTS[layout])
    assert_array_equal(bp.load(f"{root}/a.zarr").read().cpu(), dense[:1])


@pytest.mark.parametrize(
    ("chunks", "options"),
    [
        ((1, 2), {"fill_value": 7}),
        ((1, 1), THIRD),
        ((1, 1), THIRD | {"shards": (1, 2, 16, 16, 16)}),
    ],
)
def test_channels_and_fill_values(root, tmp_path, dense, chunks, options):
    dense[:, :16] = options.get("fill_value", 0)
    write_array(tmp_path / "a.zarr", dense[None], (*chunks, 8, 8, 8), **options)
    assert_array_equal(bp.load(f"{root}/a.zarr").read().cpu(), dense)


@pytest.mark.parametrize("chunks", [(16, 16, 16), (1, 21, 30)])
def test_a_paged_store_on_every_back_end(tmp_path, dense, target, chunks):
    store = write_array(tmp_path / "a.zarr", dense[0], chunks)
    pool = bp.load(store, memory=14_000, paged=True, no_data=0, **target)
    assert not pool.resident
    for axis in range(3):
        expected = reference.statistic("stdev", dense[:1], axis)
        assert_allclose(pool.preview("stdev", axis=axis).cpu(), expected, rtol=1e-6)


def test_a_dataset_of_stores_has_the_fields_that_packing_gives(root, tmp_path, brickpool):
    data = stores.write_dataset(tmp_path / "scroll")
    direct = find_fields(f"{root}/scroll").fields
    for name, values in (("normals", data.pairs), ("surf_sdt", data.distance)):
        assert_array_equal(bp.load(f"{root}/scroll", field=name).read().cpu(), values)
    with pytest.raises(bp.BrickpoolError, match=r"(?s)several fields.*normals \(las\)"):
        bp.load(f"{root}/scroll")
    with pytest.raises(bp.BrickpoolError, match=r"no field 'ink', only: normals"):
        bp.load(f"{root}/scroll", field="ink")
    assert "las_nx.ome.zarr/4, las_ny.ome.zarr/4" in brickpool("info", f"{root}/scroll")[1]
    assert "is not a sidecar" in brickpool("verify", f"{root}/scroll")[0]
    bp.pack(f"{root}/scroll", data.inputs)
    assert_array_equal(reference.read_sidecar(data.paths[0]), data.pairs)
    for ours, packed in zip(direct, find_fields(data.root).fields, strict=True):
        assert (ours.name, ours.kind, ours.constants) == (
            packed.name,
            packed.kind,
            packed.constants,
        )


def test_a_store_opens_at_its_finest_level_or_the_one_given(root, tmp_path, dense):
    write_ome(tmp_path / "a.ome.zarr", {"2": dense[0], "3": dense[0, ::2, ::2, ::2]}, unit="um")
    for ending, step in (("", 1), ("/.zattrs", 1), ("/3", 2)):
        field = bp.Field(bp.load(f"{root}/a.ome.zarr{ending}"))
        assert_array_equal(field.pool.read()[0].cpu(), dense[0, ::step, ::step, ::step])
        assert field.voxel_size_um == (4 * step,) * 3


def test_half_a_normal_is_an_error(root, tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    (data.inputs / "las_ny.ome.zarr/4/1/0/0").unlink()
    with pytest.raises(bp.BrickpoolError, match=r"las_ny.ome.zarr/4 has nothing at z 8:16, y 0:8"):
        bp.load(f"{root}/scroll", field="normals")
    with pytest.raises(bp.BrickpoolError, match=r"las_ny.ome.zarr/4.* is missing"):
        bp.pack(f"{root}/scroll", tmp_path / "out")
    assert bp.load(f"{root}/scroll", field="normals", roi=np.s_[16:]).read().any()


@pytest.mark.parametrize("options", [{}, SHARDED])
def test_a_corrupt_chunk_is_named(root, tmp_path, dense, options):
    store = write_array(tmp_path / "a.zarr", dense[0] | 1, **options)
    chunk = store / ("c/0/1/1" if options else "0/1/1")
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(bp.BrickpoolError, match=r"0/1/1 is corrupt"):
        bp.load(f"{root}/a.zarr")


def test_a_store_that_goes_while_open_is_an_error_until_it_is_back(root, tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0])
    pool = bp.load(f"{root}/a.zarr", memory=5000, paged=True)
    store.rename(tmp_path / "away")
    for roi in (None, None, np.s_[8:16], np.s_[24:]):
        with pytest.raises(bp.BrickpoolError, match=r"vanished|unreadable"):
            pool.preview("max", roi=roi)
    (tmp_path / "away").rename(store)
    assert_array_equal(pool.read().cpu(), dense[:1])


def test_a_store_that_is_replaced_while_open_is_an_error(root, tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0] | 1)
    pool = bp.load(f"{root}/a.zarr", memory=5000, paged=True)
    shutil.rmtree(store)
    write_array(store, dense[1] | 1)
    with pytest.raises(bp.BrickpoolError, match="changed"):
        pool.read(np.s_[:8])


def test_a_chunk_written_since_the_opening_is_an_error(root, server, tmp_path, dense):
    server.ageing = 0
    store = write_array(tmp_path / "a.zarr", dense[0] | 1)
    os.utime(store / "0/0/0", (0, time.time() + 1e6))  # as from a machine whose clock is wrong
    pool = bp.load(f"{root}/a.zarr", memory=5000, paged=True)
    time.sleep(1.02 if "://" in root else 0.02)  # the grain of those times
    os.utime(store / "1/1/1")
    assert_array_equal(pool.read(np.s_[:8]).cpu(), dense[:1, :8] | 1)
    with pytest.raises(bp.BrickpoolError, match=r"1/1/1 changed"):
        pool.read(np.s_[8:16])


def test_a_nested_shard_that_goes_is_an_error(tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0] | 1, **LAYOUTS["sharded twice"])
    pool = bp.load(store, memory=5000, paged=True)
    (store / "c/0/0/0").unlink()
    with pytest.raises(bp.BrickpoolError, match=r"c/0/0/0 is corrupt or unreadable"):
        pool.read()


def test_stores_that_cannot_be_shown(root, tmp_path):
    write_array(tmp_path / "deep.zarr", np.full((8, 8, 8), 0.1))
    write_array(tmp_path / "bare.zarr", np.zeros((8, 8, 8), np.uint8))
    for name, message in (("deep", "float64.*dtype='float32'"), ("bare", "header but no chunks")):
        with pytest.raises(bp.BrickpoolError, match=message):
            bp.load(f"{root}/{name}.zarr")


@pytest.mark.parametrize("stated", ["/", None])
def test_a_server_that_lists_nothing(server, tmp_path, dense, stated):
    server.lists = False
    store = write_ome(tmp_path / "a.zarr", {"0": dense[0], "1": np.zeros((19, 11, 15), np.uint8)})
    stores.edit_json(store / "0/.zarray", dimension_separator=stated)
    assert_array_equal(bp.load(f"{server.url}/a.zarr").read().cpu(), dense[:1])
    with pytest.warns(UserWarning, match="missing or all zeros"):
        bp.load(f"{server.url}/a.zarr/1")
    with pytest.raises(bp.BrickpoolError, match=r"403.*listing rights"):
        bp.load(f"{server.s3}/a.zarr")


def test_a_bucket_is_asked_only_for_listed_chunks_unless_it_is_huge(
    server, tmp_path, dense, monkeypatch
):
    store = write_array(tmp_path / "a.zarr", dense[0])
    bp.load(f"{server.s3}/a.zarr")
    assert sum(size > 1 for size in server.sent(CHUNK)) == len(list(store.glob("*/*/*")))
    assert 0 not in server.sent(CHUNK)
    monkeypatch.setattr(chunk_files, "MOST_LISTED_FILES", 10)
    assert_array_equal(bp.load(f"{server.s3}/a.zarr").read().cpu(), dense[:1])
    assert 0 in server.sent(CHUNK)


@pytest.mark.parametrize("options", [{}, SHARDED])
def test_chunks_are_cached_until_they_change(server, tmp_path, dense, options):
    store, url = write_array(tmp_path / "a.zarr", dense[0] | 1, **options), f"{server.url}/a.zarr"
    bp.load(url)
    server.requests.clear()
    pool = bp.load(url, memory=3000, paged=True)
    assert_array_equal(pool.read().cpu(), dense[:1] | 1)
    assert set(server.sent(CHUNK)) == {1}
    write_array(store, dense[1] | 1, overwrite=True, **options)
    assert_array_equal(bp.load(url).read().cpu(), dense[1:] | 1)


def test_a_chunk_that_changes_between_reads_is_an_error(server, tmp_path, dense, monkeypatch):
    monkeypatch.setenv("BRICKPOOL_CACHE_SIZE", "0")
    store = write_array(tmp_path / "a.zarr", dense[0] | 1)
    pool = bp.load(f"{server.url}/a.zarr", memory=3000, paged=True)
    pool.read()
    write_array(store, dense[1] | 1, overwrite=True)
    with pytest.raises(bp.BrickpoolError, match="changed on the server"):
        pool.read()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (503, "503"),
        (403, "403"),
        (410, "is gone"),
        ("drop", "dropped"),
        ("short body", "corrupt"),
        ("login page", "corrupt"),
    ],
)
def test_a_chunk_that_fails_is_never_absent(server, tmp_path, dense, fault, message):
    write_array(tmp_path / "a.zarr", dense[0] | 1, compressors=None)
    pool = bp.load(f"{server.url}/a.zarr", memory=9000, paged=True)
    server.fail("1/1/1", fault)
    with pytest.raises(bp.BrickpoolError, match=message):
        pool.read()
    server.faults.clear()
    assert_array_equal(bp.load(f"{server.url}/a.zarr").read().cpu(), dense[:1] | 1)


@pytest.mark.parametrize(
    ("frame", "level"),
    [((16, 10, 12), "1"), ((4, 3, 3), "2"), ((64, 40, 48), "0"), ((32, 30, 9), None)],
)
def test_the_ct_level_nearest_to_the_fields_is_taken(tmp_path, frame, level):
    scan = np.ones((32, 20, 24), np.uint8)
    levels = {str(n): scan[:: 2**n, :: 2**n, :: 2**n] for n in range(3)}
    store = write_ome(tmp_path / "ct.zarr", levels)
    if level is None:
        with pytest.raises(bp.BrickpoolError, match=r"cannot be aligned: level 0 is 32 x 20 x 24"):
            find_ct(store, frame)
    else:
        assert find_ct(store, frame).source.shape == levels[level].shape


def test_chunks_moved_in_with_their_old_times_are_never_mixed_in(root, tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0] | 1, compressors=None)
    newer = write_array(tmp_path / "b.zarr", dense[1] | 1, compressors=None)
    for age, each in enumerate((store, newer)):
        for chunk in each.glob("*/*/*"):
            os.utime(chunk, (1e9, 1e9 - age * ("://" in root)))
    pool = bp.load(f"{root}/a.zarr", memory=5000, paged=True)
    assert_array_equal(pool.read(np.s_[:8]).cpu(), dense[:1, :8] | 1)
    for chunk in newer.glob("*/*/*"):
        chunk.replace(store / chunk.relative_to(newer))
    with pytest.raises(bp.BrickpoolError, match="changed"):
        pool.read(np.s_[16:24])


def test_a_redirect_to_nothing_is_no_absent_chunk(server, tmp_path, dense):
    write_array(tmp_path / "a.zarr", dense[0] | 1)
    server.fail("a.zarr/1/1/1", ("a.zarr", "lost.zarr"))
    with pytest.raises(bp.BrickpoolError, match=r"redirects .*1/1/1 to a place that answers 404"):
        bp.load(f"{server.url}/a.zarr")


def test_a_store_that_has_moved_as_a_whole_may_still_lack_chunks(server, tmp_path, dense):
    write_array(tmp_path / "new/a.zarr", dense[0])
    server.fail("^/old/", ("old", "new"))
    assert_array_equal(bp.load(f"{server.url}/old/a.zarr").read().cpu(), dense[:1])


def test_a_passing_404_never_reads_as_no_data(server, tmp_path, dense):
    write_array(tmp_path / "a.zarr", dense[0] | 1)
    server.fail("1/1/1", 404, times=1)
    assert_array_equal(bp.load(f"{server.url}/a.zarr").read().cpu(), dense[:1] | 1)


@pytest.mark.parametrize("encoding", ["gzip", "gzip unless a range"])
@pytest.mark.parametrize("has_tags", [True, False])
def test_chunks_that_the_server_compresses_are_cached(server, tmp_path, dense, encoding, has_tags):
    server.tags = has_tags
    write_array(tmp_path / "a.zarr", dense[0] | 1, compressors=None)
    server.fail(CHUNK, encoding)
    for _ in range(2):
        server.requests.clear()
        assert_array_equal(bp.load(f"{server.url}/a.zarr").read().cpu(), dense[:1] | 1)
    assert set(server.sent(CHUNK)) == {1}


@pytest.mark.parametrize("keys", [1, 2])
def test_a_listing_may_come_in_short_pages(server, tmp_path, dense, monkeypatch, keys):
    monkeypatch.setattr(serving, "PAGE_KEYS", keys)
    write_array(tmp_path / "a.zarr", dense[0], separator=".")
    assert_array_equal(bp.load(f"{server.s3}/a.zarr").read().cpu(), dense[:1])


@pytest.mark.parametrize("axes", ["xyz", "yzx", "zyxc", "xcyz", "txzyc"])
@pytest.mark.parametrize("declared", ["OME", "xarray", "Zarr 3"])
def test_axes_go_by_their_declared_order(root, tmp_path, dense, axes, declared):
    values = dense if "c" in axes else dense[:1]
    turned = values[None].transpose(["tczyx".index(name) for name in dict.fromkeys(axes + "tc")])
    turned = turned.reshape(turned.shape[: len(axes)])
    chunks = [{"z": 8, "y": 4, "x": 16}.get(name, 1) for name in axes]
    array = tmp_path / "a.zarr/0"
    if declared == "Zarr 3":
        shards = [2 * side for side in chunks]
        write_array(array, turned, chunks, 3, shards=shards, dimension_names=list(axes))
    else:
        names = {"_ARRAY_DIMENSIONS": list(axes.upper())} if declared == "xarray" else {}
        write_array(array, turned, chunks, attributes=names)
    if declared == "OME":
        types = {"c": {"name": "stain", "type": "channel"}, "t": {"name": "when", "type": "time"}}
        named = [types.get(name, {"name": name, "unit": "um"}) for name in axes]
        scale = {"type": "scale", "scale": [{"z": 3, "y": 2}.get(name, 1) for name in axes]}
        image = {"axes": named, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}
        (array.parent / ".zattrs").write_text(json.dumps({"multiscales": [image]}))
    field = bp.Field(bp.load(f"{root}/a.zarr/0"), kind="scalar")
    assert_array_equal(field.pool.read().cpu(), values)
    assert field.voxel_size_um == ((3, 2, 1) if declared == "OME" else None)


@pytest.mark.parametrize("options", [{}, {"filters": numcodecs.Delta("u1")}])
def test_blosc_may_have_spare_bytes_but_none_too_few(root, tmp_path, dense, options):
    store = write_array(tmp_path / "a.zarr", dense[0] | 1, compressors=numcodecs.Blosc(), **options)
    for chunk in store.glob("*/*/*"):
        chunk.write_bytes(chunk.read_bytes() + bytes(16))
    assert_array_equal(bp.load(f"{root}/a.zarr").read().cpu(), dense[:1] | 1)
    chunk.write_bytes(chunk.read_bytes()[:-17])
    with pytest.raises(bp.BrickpoolError, match=r"corrupt.*cut short"):
        bp.load(f"{root}/a.zarr")


def test_a_converters_container_opens_if_it_holds_one_image(root, tmp_path, dense):
    write_ome(tmp_path / "a.zarr/0", {"0": dense[0], "1": dense[0, ::2, ::2, ::2]}, unit="um")
    (tmp_path / "a.zarr/.zattrs").write_text('{"bioformats2raw.layout": 3}')
    (found,) = find_fields(f"{root}/a.zarr").fields
    assert (found.name, found.source.shape) == ("a", dense.shape[1:])
    assert find_ct(f"{root}/a.zarr", (19, 11, 15)).source.shape == (19, 11, 15)
    write_ome(tmp_path / "a.zarr/1", {"0": dense[1]})
    with pytest.raises(bp.BrickpoolError, match=r"several images. Give one, as in .*a\.zarr/0"):
        bp.load(f"{root}/a.zarr")


def test_scales_that_contradict_the_shapes_are_not_believed(tmp_path, dense):
    levels = {"0": dense[0], "1": dense[0, :, ::2, ::2]}
    store = write_ome(tmp_path / "a.zarr", levels, unit="um")
    assert bp.Field(bp.load(store)).voxel_size_um == (1, 1, 1)
    with pytest.warns(UserWarning, match="contradict its shapes"):
        assert bp.Field(bp.load(store / "1")).voxel_size_um is None
    backwards = write_ome(
        tmp_path / "b.zarr", {"1": dense[0], "0": dense[0, ::2, ::2, ::2]}, unit="um"
    )
    field = bp.Field(bp.load(backwards))
    with pytest.warns(UserWarning, match="contradict its shapes"):
        assert (field.pool.shape, field.voxel_size_um) == (dense.shape[1:], None)


def test_a_shape_out_of_all_proportion_to_the_chunks_is_refused(root, tmp_path):
    store = write_array(tmp_path / "a.zarr", np.ones((8, 8, 8), np.uint8))
    stores.edit_json(store / ".zarray", shape=[5000] * 3)
    tracemalloc.start()
    with pytest.raises(bp.BrickpoolError, match="has room for 244,140,625 chunks, but"):
        find_fields(f"{root}/a.zarr")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_redirect_to_nothing_is_no_absent_description(server, tmp_path, dense):
    write_array(tmp_path / "a.zarr", dense[0], attributes={"_ARRAY_DIMENSIONS": list("xyz")})
    server.fail("a.zarr/.zattrs", ("a.zarr", "lost.zarr"))
    with pytest.raises(bp.BrickpoolError, match=r"redirects .*\.zattrs to a place that answers"):
        bp.load(f"{server.url}/a.zarr")


def test_a_part_of_a_whole_scroll_at_full_resolution_opens(tmp_path):
    store = write_array(tmp_path / "a.zarr", np.full((128,) * 3, 7, np.uint8), (128,) * 3)
    stores.edit_json(store / ".zarray", shape=[16 * side for side in reference.REAL_SHAPE])
    assert (bp.load(store, roi=np.s_[:64, :64, :64], device="cpu").read() == 7).all()

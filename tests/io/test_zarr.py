import json
import os
import sys
import zlib
from types import SimpleNamespace

import numcodecs
import numpy as np
import pytest
import zarr
import zarr.codecs
from numpy.testing import assert_array_equal
from zarr.codecs.numcodecs import LZ4

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.io.zarr.volume import ZarrVolume

from reference import read_sidecar
from stores import LAYOUTS, SHARDED, THIRD, edit_json, write_array, write_ome


def packed(source, tmp_path, **options):
    return read_sidecar(bp.pack(source, tmp_path / "out", brick=8, force=True, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_round_trips(tmp_path, dense, layout):
    store = write_array(tmp_path / "a.zarr", dense[0], **LAYOUTS[layout])
    assert_array_equal(packed(store, tmp_path), dense[:1])


@pytest.mark.parametrize("options", [{}, SHARDED, {"compressors": numcodecs.LZ4()}])
def test_absent_chunks_hold_the_fill_value(tmp_path, dense, options):
    values = np.where(dense[0], dense[0] - 1, 7).astype(np.uint8)
    store = write_array(tmp_path / "a.zarr", values, fill_value=7, **options)
    assert_array_equal(packed(store, tmp_path)[0], values)


@pytest.mark.parametrize(
    ("front", "chunks", "options"),
    [
        ((3,), (3,), {}),
        ((3,), (1,), THIRD),
        ((3,), (2,), {"compressors": numcodecs.LZ4()}),
        ((1, 3), (1, 2), THIRD | {"shards": (1, 4, 16, 16, 16)}),
        ((3, 1), (1, 1), {"separator": "."}),
        ((1, 1), (1, 1), {}),
    ],
)
def test_channels_and_singleton_axes(tmp_path, dense, front, chunks, options):
    values = np.stack((*dense, dense[0, ::-1]))[: max(front)]
    shaped = values.reshape(*front, *values.shape[1:])
    store = write_array(tmp_path / "a.zarr", shaped, (*chunks, 8, 8, 8), **options)
    assert_array_equal(packed(store, tmp_path), values)


@pytest.mark.parametrize("version", [2, 3])
def test_a_level_is_bound_by_its_path_and_scale(tmp_path, dense, version):
    levels = {"3": dense[0, ::2, ::2, ::2], "2": dense[0]}
    store = write_ome(tmp_path / "a.ome.zarr", levels, version=version, unit="nanometer", size=500)
    for source, level, path in ((store, None, "2"), (store, 3, "3"), (store / "3", None, "3")):
        assert_array_equal(packed(source, tmp_path, level=level)[0], levels[path])
        size = bp.Field(bp.load(tmp_path / "out", device="cpu")).voxel_size_um
        assert size == (0.5 * 2 ** int(path),) * 3
    for source, level in ((store, 0), (store / "0", None)):
        with pytest.raises(bp.BrickpoolError, match=r"ome\.zarr has no level 0.*chunks: 2, 3"):
            packed(source, tmp_path, level=level)


@pytest.mark.parametrize("options", [{}, SHARDED])
def test_only_chunks_that_exist_are_asked_for(tmp_path, dense, options):
    volume = ZarrVolume(write_array(tmp_path / "a.zarr", dense[0], **options))
    store, asked = volume._store, np.zeros(dense.shape[1:], bool)

    class Spy:
        def __getitem__(self, box):
            asked[box[1:]] = True
            return store[box]

    volume._store = Spy()
    assert_array_equal(volume.read(Region.whole(volume.shape), slice(None)), dense[:1])
    assert asked[dense[0] > 0].all()
    boxes = (
        np.s_[z : z + 8, y : y + 8, x : x + 8] for z, y, x in np.argwhere(asked[::8, ::8, ::8]) * 8
    )
    assert all(dense[0][box].any() for box in boxes)


def dead_link(file):
    file.unlink()
    file.symlink_to("nowhere")


DAMAGE = {
    "garbage": lambda file: file.write_bytes(b"<html>403</html>" * 40),
    "empty": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "dead link": dead_link,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "layout", ["zstd", "blosc, dots", "raw, F order, odd chunks", "lz4, delta, F", "sharded"]
)
def test_a_corrupt_chunk_is_named(tmp_path, dense, layout, damage):
    store = write_array(tmp_path / "a.zarr", dense[0], **LAYOUTS[layout])
    file = sorted(path for path in store.rglob("*[0-9]") if path.is_file())[3]
    DAMAGE[damage](file)
    with pytest.raises(bp.BrickpoolError, match=f"The chunk {file} is corrupt"):
        packed(store, tmp_path)
    assert not (tmp_path / "out").exists()


def test_a_chunk_that_vanishes_during_the_pack_is_not_zeros(tmp_path):
    store = write_array(tmp_path / "a.zarr", np.ones((16, 16, 16), np.uint8))
    with pytest.raises(bp.BrickpoolError, match="1/0/1 is corrupt or unreadable"):
        packed(store, tmp_path, progress=lambda *_: (store / "1/0/1").unlink(missing_ok=True))


def header(**changes):
    return lambda store: edit_json(store / ".zarray", **changes)


def without_chunks(store):
    for file in store.glob("*/*/*"):
        file.unlink()


REFUSED = {
    r"a\.zarr has a header but no chunks": without_chunks,
    "lacks the chunk 1/1/1, but holds 1/1/1.part": lambda s: (s / "1/1/1").rename(s / "1/1/1.part"),
    r"lacks the chunk 1/1/1, but holds 1/1/\.1": lambda s: (s / "1/1/1").rename(
        s / "1/1/.1.Ab3xYz"
    ),
    "named in two ways": lambda store: (store / "0.0.0").touch(),
    "the codec 'pickle'": header(compressor={"id": "pickle"}),
    "the codec None": header(compressor={"level": 1}),
    "Install the package vc-delta3d": header(compressor={"id": "vc-delta3d"}),
    "codec vcz1. Install": header(compressor={"id": "vcz1"}),
    r"\.zarray lacks the key chunks": header(chunks=None),
    r"\.zarray describes no array.*chunks": header(chunks=[8, 8]),
    r"\.zarray is an HTML": lambda store: (store / ".zarray").write_text("<html>"),
    "chunks of 64.00 GiB, and the limit": header(chunks=[4096] * 3),
    "chunks, and the limit": header(shape=[10**6] * 3),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_store_that_cannot_be_trusted_is_refused(tmp_path, monkeypatch, message):
    monkeypatch.setitem(sys.modules, "vc_delta3d", None)
    store = write_array(tmp_path / "a.zarr", np.ones((16, 16, 16), np.uint8))
    REFUSED[message](store)
    with pytest.raises(bp.BrickpoolError, match=message):
        packed(store, tmp_path)


def test_a_mask_level_that_cannot_be_listed_is_not_passed_over(tmp_path, dense, monkeypatch):
    store = write_ome(tmp_path / "ct.zarr", {"0": dense[0], "1": dense[0, ::2, ::2, ::2]})
    scandir = os.scandir

    def refuse(path):
        if str(path) == str(store / "0"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    with pytest.raises(bp.BrickpoolError, match=r"Cannot read .*0: Permission denied"):
        bp.pack(dense, tmp_path / "out", mask=store)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
def test_a_codec_that_only_zarr_knows(tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0], version=3, compressors=LZ4())
    assert_array_equal(packed(store, tmp_path), dense[:1])
    assert_array_equal(packed(zarr.open_array(store), tmp_path), dense[:1])


def test_an_unsafe_codec_is_refused_inside_a_shard_too(tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0], **SHARDED)
    text = (store / "zarr.json").read_text()
    (store / "zarr.json").write_text(text.replace('"zstd"', '"numcodecs.pickle"'))
    with pytest.raises(bp.BrickpoolError, match=r"uses the codec 'numcodecs\.pickle'"):
        packed(store, tmp_path)


@pytest.mark.parametrize(
    ("version", "changes"),
    [
        (2, {"written_by": "a tool", "filters": [], "dtype": "<u1"}),
        (3, {"codecs": ["bytes"], "chunk_key_encoding": "default"}),
    ],
)
def test_headers_in_their_other_legal_forms(tmp_path, dense, version, changes):
    store = write_array(tmp_path / "a.zarr", dense[0], version=version, compressors=None)
    edit_json(store / (".zarray" if version == 2 else "zarr.json"), **changes)
    assert_array_equal(packed(store, tmp_path), dense[:1])


@pytest.mark.parametrize("separator", "./")
@pytest.mark.parametrize("given", ["a.zarr", "a.zarr/0", "b.zarr"])
def test_chunks_without_a_header_are_called_that(tmp_path, dense, given, separator):
    write_ome(tmp_path / "a.zarr", {"0": dense[0]})
    (tmp_path / "a.zarr/0/.zarray").unlink()
    for hidden in write_array(tmp_path / "b.zarr", dense[0], separator=separator).glob(".z*"):
        hidden.unlink()
    for call in (bp.load, lambda path: packed(path, tmp_path)):
        with pytest.raises(bp.BrickpoolError, match="holds chunks, but no header"):
            call(tmp_path / given)


def test_a_chunk_rewritten_during_the_pack_is_an_error(tmp_path):
    store = write_array(tmp_path / "a.zarr", np.ones((16, 16, 16), np.uint8), compressors=None)

    def rewrite(done, total, detail):
        if done:
            (store / "1/0/1").write_bytes(b"\2" * 512)

    with pytest.raises(bp.BrickpoolError, match="1/0/1 changed"):
        packed(store, tmp_path, progress=rewrite)


@pytest.mark.parametrize("axes", ["tzyx", "zyxt"])
def test_a_time_series_needs_a_time_point(tmp_path, dense, axes):
    with pytest.raises(bp.BrickpoolError, match="Choose one, as in t=0"):
        packed(write_ome(tmp_path / "a.zarr", {"0": dense}, axes=axes), tmp_path)


def test_an_old_nested_store_with_litter_and_a_byte_order_mark(tmp_path, dense):
    store = write_array(tmp_path / "a.zarr", dense[0])
    edit_json(store / ".zarray", dimension_separator=None)
    (store / ".zarray").write_text((store / ".zarray").read_text(), encoding="utf-8-sig")
    for name in (".DS_Store", "0/._0", "Thumbs.db"):
        (store / name).touch()
    assert_array_equal(packed(store / ".zarray", tmp_path), dense[:1])


@pytest.mark.parametrize("codec", ["vc-delta3d", "vcz1"])
def test_vc_delta3d_is_used_where_installed(tmp_path, dense, monkeypatch, codec):
    """The package needs a newer Python, so zlib stands behind its two entry points."""

    def with_magic(data, size, magic):
        assert (size, magic) == (8**3, b"VCZ1")
        return zlib.decompress(data)

    entries = (
        {"Delta3D": numcodecs.Zlib} if codec != "vcz1" else {"decompress_with_magic": with_magic}
    )
    monkeypatch.setitem(sys.modules, "vc_delta3d", SimpleNamespace(**entries))
    store = write_array(tmp_path / "a.zarr", dense[0], compressors=numcodecs.Zlib())
    edit_json(store / ".zarray", compressor={"id": codec, "quant": 1})
    assert_array_equal(packed(store, tmp_path), dense[:1])
    assert json.loads((tmp_path / "out" / "meta.json").read_text())["channels"] == [str(store)]


@pytest.mark.parametrize("is_in_bucket", [False, True])
def test_a_chunk_that_arrives_during_the_pack_is_an_error(tmp_path, server, is_in_bucket):
    store = write_array(tmp_path / "a.zarr", np.ones((16, 16, 16), np.uint8))
    source, late = f"{server.s3}/a.zarr" if is_in_bucket else store, store / "1/0/1"
    content = late.read_bytes()

    def arrive(done, total, detail):
        if done:
            late.write_bytes(content)

    late.unlink()
    assert packed(source, tmp_path, progress=arrive, roi=":8")[:, :8].all()
    late.unlink()
    with pytest.raises(bp.BrickpoolError, match="1/0/1 changed"):
        packed(source, tmp_path, progress=arrive)


def test_a_transposition_may_be_called_f(tmp_path, dense):
    filters = zarr.codecs.TransposeCodec(order=(2, 1, 0))
    header = write_array(tmp_path / "a.zarr", dense[0], version=3, filters=filters) / "zarr.json"
    codecs = json.loads(header.read_text())["codecs"]
    codecs[0]["configuration"]["order"] = "F"
    edit_json(header, codecs=codecs)
    assert_array_equal(packed(header.parent, tmp_path), dense[:1])

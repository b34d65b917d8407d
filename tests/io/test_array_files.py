import os

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.io.array_files import open_npy, open_tiff

from reference import read_sidecar

SAVED = {
    "plain": {},
    "strips": {"compression": "zlib", "rowsperstrip": 5, "predictor": True},
    "tiles": {"compression": "zlib", "tile": (16, 16)},
    "big-endian": {"byteorder": ">", "bigtiff": True},
    "imagej": {"imagej": True},
    "lzw": {"compression": "lzw"},
}


def packed(source, tmp_path, **options):
    return read_sidecar(bp.pack(source, tmp_path / "out", brick=8, force=True, **options))


def write_planes(folder, values, **options):
    folder.mkdir()
    for z, plane in enumerate(values, 1):
        tifffile.imwrite(folder / f"scan 2 {z}.TIF", plane, **options)
    (folder / "._scan 2 1.TIF").write_text("left by macOS")
    return folder


@pytest.mark.parametrize("saved", SAVED)
def test_tiff_stacks_and_folders(tmp_path, dense, saved):
    values, roi = dense[0].astype(np.uint16) * 257, np.s_[3:, 6:19, 17:]
    tifffile.imwrite(tmp_path / "stack.tiff", values, metadata={"axes": "ZYX"}, **SAVED[saved])
    for source in (tmp_path / "stack.tiff", write_planes(tmp_path / "z", values, **SAVED[saved])):
        assert_array_equal(packed(source, tmp_path, window=(257, 65535)), dense[:1])
        assert_array_equal(
            packed(source, tmp_path, window="257:65535", roi=roi)[0][roi], dense[0][roi]
        )


def test_a_stack_written_page_by_page(tmp_path, dense):
    for plane in dense[0]:
        tifffile.imwrite(tmp_path / "stack.tif", plane, append=True)
    assert_array_equal(packed(tmp_path / "stack.tif", tmp_path), dense[:1])


@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, dense, order):
    np.save(tmp_path / "a.npy", np.asarray(dense, order=order))
    assert_array_equal(packed(f' "{tmp_path}/a.npy" ', tmp_path), dense)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.8])
@pytest.mark.parametrize("saved", [*SAVED, "npy", "bare"])
def test_a_file_that_is_cut_short_is_never_a_shorter_stack(tmp_path, dense, saved, share):
    path = tmp_path / ("a.npy" if saved == "npy" else "a.tif")
    if saved == "npy":
        np.save(path, dense[0])
    elif saved == "bare":
        tifffile.imwrite(path, dense[0], metadata=None, compression="zlib")
    else:
        tifffile.imwrite(path, dense[0], metadata={"axes": "ZYX"}, **SAVED[saved])
    os.truncate(path, int(path.stat().st_size * share))
    with pytest.raises(bp.BrickpoolError, match=f"{path.name} cannot be read as a whole"):
        packed(path, tmp_path)


def put(name, values):
    return lambda folder: tifffile.imwrite(folder / name, values)


FAULTS = {
    "2 11.TIF is not the plane after scan 2 9": lambda folder: (folder / "scan 2 10.TIF").unlink(),
    "mask.tif has no number": put("mask.tif", np.ones((21, 30), np.uint8)),
    "2 5.TIF is 21 x 31 uint8": put("scan 2 5.TIF", np.ones((21, 31), np.uint8)),
    "2 5.TIF is 21 x 30 uint16": put("scan 2 5.TIF", np.ones((21, 30), np.uint16)),
    "2 5.TIF has 2 pages": put("scan 2 5.TIF", np.ones((2, 21, 30), np.uint8)),
    "2 1.TIF is 21 x 30 x 3": put("scan 2 1.TIF", np.ones((21, 30, 3), np.uint8)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_plane_at_fault_is_named(tmp_path, dense, message):
    FAULTS[message](write_planes(tmp_path / "z", dense[0]))
    with pytest.raises(bp.BrickpoolError, match=message):
        packed(tmp_path / "z", tmp_path)


def test_colour_and_objects_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "rgb.tif", np.ones((9, 9, 3), np.uint8))
    np.save(tmp_path / "a.npy", np.full((2, 2, 2), None), allow_pickle=True)
    for name, message in (("rgb.tif", "axes YXS"), ("a.npy", "Python objects")):
        with pytest.raises(bp.BrickpoolError, match=message):
            packed(tmp_path / name, tmp_path)


PLANES = np.random.default_rng(0).integers(1, 255, (6, 20, 30), np.uint8)
OME = (
    '<?xml version="1.0"?>'
    '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">{}</OME>'
)


def described(places, own="urn:uuid:a.ome.tif"):
    """`places` gives the file and the page of each z."""
    planes = "".join(
        f'<TiffData IFD="{page}" FirstZ="{z}" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for z, (name, page) in places.items()
    )
    return OME.format(
        own,
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="30" '
        f'SizeY="20" SizeZ="6" SizeC="1" SizeT="1">{planes}</Pixels></Image>',
    )


def write_ome(folder, places, holder=None, **options):
    """With a `holder`, only that file has the description, and the others point to it."""
    folder.mkdir()
    for name in {name for name, _ in places.values()}:
        pages = sorted((page, z) for z, (file, page) in places.items() if file == name)
        text = described(places, f"urn:uuid:{name}")
        if holder not in (None, name):
            text = OME.format(f"urn:uuid:{name}", f'<BinaryOnly MetadataFile="{holder}" UUID="x"/>')
        values = PLANES[[z for _, z in pages]]
        options = {"metadata": None, "photometric": "minisblack", "ome": False} | options
        tifffile.imwrite(folder / name, values, description=text, **options)
    if holder and not holder.endswith(".tif"):
        (folder / holder).write_text(described(places, "x"))
    return folder


ORDER = [3, 0, 5, 1, 2, 4]
ONE_FILE = {z: ("a.ome.tif", page) for z, page in enumerate(ORDER)}
TWO_FILES = {z: ("ab"[page // 3] + ".ome.tif", page % 3) for z, page in enumerate(ORDER)}
SIX_FILES = {z: (f"a{page + 7}.ome.tif", 0) for z, page in enumerate(ORDER)}


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"metadata": {}}])
def test_ome_planes_go_by_their_declared_order(tmp_path, options):
    folder = write_ome(tmp_path / "z", ONE_FILE, **options)
    assert_array_equal(packed(folder / "a.ome.tif", tmp_path)[0], PLANES)


@pytest.mark.parametrize(
    ("places", "holder"),
    [(TWO_FILES, None), (SIX_FILES, None), (TWO_FILES, "b.ome.tif"), (TWO_FILES, "companion.ome")],
)
def test_an_ome_stack_in_several_files(tmp_path, places, holder):
    folder = write_ome(tmp_path / "z", places, holder)
    first, last = min(folder.glob("*.tif")), max(folder.glob("*.tif"))
    for source in (folder, first, last):
        assert_array_equal(packed(source, tmp_path)[0], PLANES)
        assert open_tiff(source).origin == (0, 0, 0)
    tifffile.imwrite(folder / "z.tif", PLANES[0])
    with pytest.raises(bp.BrickpoolError, match=r"z\.tif is no part of the stack"):
        packed(folder, tmp_path)
    last.unlink()
    for source in (folder, first):
        with pytest.raises(bp.BrickpoolError, match=r"declares 6 planes, and lacks|is missing"):
            packed(source, tmp_path)


@pytest.mark.parametrize("absent", [0, 2, 5])
def test_a_plane_that_ome_leaves_out_is_never_zeros(tmp_path, absent):
    kept = [z for z in range(6) if z != absent]
    folder = write_ome(tmp_path / "z", {z: ("a.ome.tif", page) for page, z in enumerate(kept)})
    with pytest.raises(bp.BrickpoolError, match=f"lacks 1 of them, first z {absent}"):
        packed(folder / "a.ome.tif", tmp_path)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True, "compression": "zlib"}])
def test_planes_that_a_writer_called_channels_by_default(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PLANES, **options)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.series[0].axes == "CYX"
    assert_array_equal(packed(tmp_path / "a.tif", tmp_path)[0], PLANES)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PLANES, {"imagej": True, "metadata": {"mode": "composite"}}),
        (PLANES, {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": list("abcdef")}}}),
        (PLANES, {"metadata": {"axes": "CYX"}}),
        (PLANES, {"metadata": {"axes": "XYZ"}}),
        (PLANES[:3], {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_true_channels_and_other_axes_are_not_taken_for_z(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    with pytest.raises(bp.BrickpoolError, match=r"has the axes .* the axes ZYX"):
        packed(tmp_path / "a.tif", tmp_path)


@pytest.mark.parametrize(("first", "offset"), [(0, 0), (1, 0), (2, 2), (998, 998)])
def test_the_first_number_of_a_folder_is_its_offset(tmp_path, first, offset):
    for z, plane in enumerate(PLANES, first):
        tifffile.imwrite(tmp_path / f"{z}.tif", plane)
    assert open_tiff(tmp_path).origin == (offset, 0, 0)


@pytest.mark.parametrize("name", ["a.npy", "plain.tif", "lzw.tif", "z/scan 2 1.TIF"])
def test_a_file_that_is_replaced_fails_the_pack(tmp_path, name):
    write_planes(tmp_path / "z", PLANES)
    np.save(tmp_path / "a.npy", PLANES)
    tifffile.imwrite(tmp_path / "plain.tif", PLANES)
    tifffile.imwrite(tmp_path / "lzw.tif", PLANES, compression="lzw")
    file = tmp_path / name
    volume = (open_npy if name == "a.npy" else open_tiff)(tmp_path / name.partition("/")[0])
    volume.read(Region.whole(volume.shape), slice(0, 1))
    volume.confirm()
    file.write_bytes(file.read_bytes())
    os.utime(file, (1, 1))
    volume.read(Region.whole(volume.shape).along(0, 0, 1), slice(0, 1))
    with pytest.raises(bp.BrickpoolError, match=f"{file.name} changed while"):
        volume.confirm()
    with pytest.raises(bp.BrickpoolError, match=f"{file.name} changed while"):
        packed(volume, tmp_path, roi="3:")
    assert not (tmp_path / "out").exists()


def test_planes_go_by_the_number_that_varies(tmp_path, dense):
    (folder := tmp_path / "planes").mkdir()
    for z, plane in enumerate(dense[0, :12]):
        tifffile.imwrite(folder / f"run2_z{z}_c001.tif", plane)
    assert_array_equal(read_sidecar(bp.pack(folder, tmp_path / "a")), dense[:1, :12])

import os

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_brickpool as bp

from reference import read_sidecar

SAVED = {
    "plain": {},
    "strips": {"compression": "zlib", "rowsperstrip": 5, "predictor": True},
    "tiles": {"compression": "zlib", "tile": (16, 16)},
    "big-endian": {"byteorder": ">", "bigtiff": True},
    "imagej": {"imagej": True},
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
    "2 1.TIF is not a greyscale": put("scan 2 1.TIF", np.ones((21, 30, 3), np.uint8)),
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

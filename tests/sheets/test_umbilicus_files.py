"""An umbilicus lands where its file says, or the error says why not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_brickpool as bp
from napari_brickpool.io.annotations import read_umbilicus_file
from napari_brickpool.model.queries.finding import Footprint
from napari_brickpool.model.units import TYPED, Constant, Constants, Name
from napari_brickpool.sheets.frames import Setting, stated_frame

import reference
from traces import write_umbilicus

AXIS = np.array([(10.5, 224, 290), (100, 225, 295)])


@pytest.fixture(scope="module")
def field():
    """192 x 448 x 576 voxels of 38.4 µm, with 4 fit voxels to each."""
    return bp.Field(bp.load(bp.demo_folder(), field="grad_mag", device="cpu"))


def volume(slices, height, width):
    return {"volume_slices": slices, "volume_height": height, "volume_width": width}


@pytest.mark.parametrize(
    ("scale", "metadata"),
    [
        (4, {"total_points": 2}),
        (2, {"voxelsize_um": 19.2}),
        (38.4 / 7.91, {"voxelsize_um": 7.91}),
        (16, volume(3061, 7160, 9203)),  # which round up to the field's sides
        (3, volume(576, 1344, 1728)),
        (0.5, volume(96, 224, 289)),
        (8, {"volume_width": 4608}),
        (16, {"voxelsize_um": 2.399, **volume(3072, 7168, 9216)}),
        (2.5, {"voxelsize_um": 15.36, **volume(480, 1120, 1440)}),
    ],
)
def test_the_stated_frame_is_taken(tmp_path, field, scale, metadata):
    path = write_umbilicus(tmp_path / "u.json", scale * AXIS, **metadata)
    assert_allclose(bp.read_umbilicus(path, field), AXIS, 1e-12)


def test_a_stated_frame_is_not_scaled_again_by_the_dataset(tmp_path, field):
    (tmp_path / "spiral-scroll.json").write_text('{"umbilicus": {"coordinate_scale": 2}}')
    path = write_umbilicus(tmp_path / "u.json", 2 * AXIS, voxelsize_um=19.2)
    assert_allclose(bp.read_umbilicus(path, field), AXIS)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"voxelsize_um": None}, "gives null for voxelsize_um"),
        ({"voxel_size_um": 19.2}, "nearly voxelsize_um"),
        (
            {"voxelsize_um": 9.6, **volume(384, 896, 1152)},
            "contradicts itself.*4, and the volume 2",
        ),
        (volume(384, 896, 2304), "no finer or coarser copy"),
        ({"voxelsize_um": 19.2, **volume(900, 896, 1152)}, "no finer or coarser copy"),
        ({"voxelsize_um": 0}, "bad voxelsize_um"),
        ({"volume_width": "wide"}, "bad volume_width"),
    ],
)
def test_a_bad_stated_frame_is_refused_unless_the_user_gives_one(tmp_path, field, metadata, cause):
    path = write_umbilicus(tmp_path / "u.json", 4 * AXIS, **metadata)
    with pytest.raises(bp.BrickpoolError, match=rf"u\.json.*{cause}.*choose the frame"):
        bp.read_umbilicus(path, field)
    assert_array_equal(bp.read_umbilicus(path, field, frame="fit"), AXIS)


def test_a_field_without_units_is_related_by_its_shape_alone(tmp_path):
    dense = np.ones((1, 40, 40, 40), np.uint8)
    bare = bp.Field(bp.load(reference.write_sidecar(tmp_path / "v", dense, (8, 8, 8))))
    path = write_umbilicus(tmp_path / "u", [(20, 40, 60)], voxelsize_um=5, **volume(80, 80, 80))
    assert_array_equal(bp.read_umbilicus(path, bare), [(10, 20, 30)])
    with pytest.raises(bp.BrickpoolError, match=r"voxels of 5 µm.*voxel size is not known"):
        bp.read_umbilicus(write_umbilicus(path, [(20, 40, 60)], voxelsize_um=5), bare)


def test_a_cropped_field_is_related_by_its_voxel_size_alone(tmp_path):
    known = {Name.VOXEL: Constant((20, 10, 10), TYPED), Name.OFFSET: Constant((100, 0, 7), TYPED)}
    setting = Setting(Footprint(None, (9, 9, 9), (9, 9, 9), (1, 1, 1), None), Constants(known))

    def in_voxels(**metadata):
        file = read_umbilicus_file(write_umbilicus(tmp_path / "u", [(404, 4, 20)], **metadata))
        return stated_frame(file, setting).to_voxels(file.zyx)

    assert_array_equal(in_voxels(voxelsize_um=5, **volume(900, 90, 90)), [(1, 2, 3)])
    with pytest.raises(bp.BrickpoolError, match="cropped"):
        in_voxels(**volume(90, 90, 90))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "10.5, 224, 290\n100, 225, 295",
        "z,y,x\r\n100,225,295,\r\n,,\r\n\r\n10.5,224,290\r\n",
        "# z, y, x of Scroll 1, by Zoë\n10.5 224  290 # the first\n// more\n1e2 225 295\n",
        "Umbilicus of scroll 1\r10.5\t224\t\t290\r100,\t225,\t295\r",
        'sep=;\n"X (px)";"Y (px)";"Z (px)"\n"290";"224";"10.5"\n295;225;100\n',
        "# x y z\n2.9e+02 2.24e+02 1.05e+01\n295 225 100\n",
        ",pos_x,pos_y,pos_z,note\n0,290,224,10.5,fine\n1,295,225,100,\n",
        "\tx\tnote\ty\tz\n0\t290\t\t224\t10.5\n1\t295\t7\t225\t100\n",
    ],
)
def test_text_as_people_save_it(tmp_path, field, text, encoding):
    (tmp_path / "u.txt").write_bytes(text.encode(encoding))
    assert_array_equal(bp.read_umbilicus(tmp_path / "u.txt", field, frame="pool"), AXIS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1, 2, 3\n4, 5", "line 2"),
        ("1o, 2, 3\n4, 5, 6", "line 1"),
        ("nan nan nan\n4 5 6", "nan nan nan"),
        ("1, 2, 3\n\n4, nan, 6", "line 3"),
        ("#DIV/0!,2,3\n4,5,6", "line 1"),
        ("0, 1, 2, 3", "need a header"),
        ("1,5;2,5;3,5", "point for decimals"),
        ("1,200 300", "line 1"),
        ("1 2 3\nx y z\n4 5 6", "line 2"),
        ("column,row,slice\n1,2,3", "in doubt"),
        ("# converted from x, y, z\n1, 2, 3", "in doubt"),
        ("z, y, x\n", "no umbilicus.*control_points"),
        ("<html>", "HTML"),
    ],
)
def test_unclear_text_is_refused(tmp_path, field, text, cause):
    (tmp_path / "u.txt").write_text(text)
    with pytest.raises(bp.BrickpoolError, match=rf"u\.txt.*{cause}"):
        bp.read_umbilicus(tmp_path / "u.txt", field, frame="pool")

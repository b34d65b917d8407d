import json
import re
import shutil

import numpy as np
import pytest

import napari_brickpool as bp
from napari_brickpool.io.manifest import named_manifest
from napari_brickpool.model.units import Constant, Name
from napari_brickpool.sources.discovery import find_one_field

import reference
import stores


def write_foreign(root, frames=stores.SCROLL_1, **manifest):
    """Sidecars that another packer made, on another machine, and the stores are gone."""
    data = stores.write_dataset(root, frames, **manifest)
    for store in data.inputs.glob("*.zarr"):
        shutil.rmtree(store)
    for path, dense in zip(data.paths, (data.pairs, data.gradient, data.distance), strict=True):
        store, _, group = path.name.removesuffix("_pair").partition(".respool_g")
        names = [f"{store}/{group}", f"{store.replace('nx', 'ny')}/{group}"][: len(dense)]
        reference.write_sidecar(path, dense, (8, 8, 8), names=names)
    return data


def known(path):
    constants = find_one_field(path).constants
    assert not constants.problems
    return {name.value: each.value for name in Name if (each := constants.known(name))}


@pytest.mark.parametrize("frames", [stores.SCROLL_1, stores.PHERC_0191])
def test_both_rows_of_the_frames_table(tmp_path, frames):
    normals, gradient, distance = map(known, write_foreign(tmp_path, frames).paths)
    assert normals["pool_voxel_um"] == gradient["pool_voxel_um"] == frames["voxel_um"]
    assert normals["pool_voxel_um"] / normals["base_voxels"] == frames["base_um"]
    assert (normals["lasagna_scale"], distance["lasagna_scale"]) == (4, 2)
    assert distance["pool_voxel_um"] == frames["voxel_um"] / 2
    assert distance["base_voxels"] == normals["base_voxels"] / 2
    stores.edit_json(tmp_path / "spiral-scroll.json", normal_zarr_group=None, lasagna_scale=None)
    assert known(next(tmp_path.rglob("*sdt*"))) == distance


def test_values_come_in_real_units_and_travel_with_the_sidecar(tmp_path):
    data = stores.write_dataset(tmp_path / "scroll")
    out = bp.pack(data.root, tmp_path / "alone")
    shutil.rmtree(data.root)
    gradient, distance = (bp.Field(bp.load(out / p.name, device="cpu")) for p in data.paths[1:])
    assert (gradient.unit, distance.unit) == ("windings per base voxel", "working voxels")
    assert (gradient.voxel_size_um, distance.voxel_size_um) == ((38.4,) * 3, (19.2,) * 3)
    spacing_um = 2.4 / gradient.preview("max")
    largest = data.gradient[0].max(0)
    np.testing.assert_allclose(spacing_um[largest > 0], 9600 / largest[largest > 0], 1e-6)
    np.testing.assert_array_equal(distance.read(), (data.distance[0] - 128.0) / 2)


def test_nothing_is_made_up(tmp_path):
    data = write_foreign(tmp_path)
    (tmp_path / "spiral-scroll.json").unlink()
    stores.edit_json(
        data.inputs / "las.lasagna.json", groups={"grad_mag": {"zarr": "b.zarr/4", "scaledown": 4}}
    )
    assert list(map(known, data.paths)) == [{}] * 3
    field = bp.Field(bp.load(data.paths[1], device="cpu"))
    assert (field.unit, field.voxel_size_um) == ("stored value", None)


def test_a_window_voids_the_calibration_of_values_in_copies_too(tmp_path):
    data = stores.write_dataset(tmp_path)
    first = bp.pack(data.inputs / "las_grad_mag.ome.zarr", data.inputs / "a", window="20:90")
    for path in (first, bp.pack(first, data.paths[1])):
        field = bp.Field(bp.load(path, device="cpu"))
        assert (field.unit, field.voxel_size_um) == ("original value", (38.4,) * 3)


def test_a_field_of_no_stated_group_goes_by_its_shape(tmp_path):
    data = stores.write_dataset(tmp_path)
    (data.inputs / "las.lasagna.json").unlink()
    half = bp.pack(data.gradient[:, ::2, ::2, ::2], data.inputs / "half", names=["grad_mag"])
    assert known(half)["pool_voxel_um"] == 76.8


def test_half_a_calibration_and_a_scale_of_one_are_no_knowledge(tmp_path):
    store = stores.write_ome(
        tmp_path / "grad_mag.zarr", {"0": stores.fields().gradient[0]}, grad_mag_encode_scale=500
    )
    out = bp.pack(store, tmp_path / "out")
    assert known(out) == {"grad_mag_encode_scale": 500}
    assert bp.Field(bp.load(out, device="cpu")).unit == "stored value"


def test_an_unpacked_band_keeps_its_offset_inside_the_dataset(tmp_path, brickpool):
    data = stores.write_dataset(tmp_path)
    bp.pack(tmp_path, fields=["surf_sdt"])
    brickpool("unpack", data.paths[2], "-o", "band_sdt.zarr", "--roi", "20:40")
    assert known(bp.pack("band_sdt.zarr", "band"))["offset_voxels"] == pytest.approx(20)


@pytest.mark.parametrize(
    ("scaledown", "changes"),
    [
        (16, {}),
        (16, {"base_shape_zyx": None}),
        (4, {"base_shape_zyx": None}),
        (3, {"source_to_base": 2}),
    ],
)
def test_scaledown_as_exponent_or_factor(tmp_path, scaledown, changes):
    groups = {"g": {"zarr": "las_nx.ome.zarr/4", "scaledown": scaledown, "channels": ["nx"]}}
    data = write_foreign(tmp_path, groups=groups, **changes)
    assert known(data.paths[0])["base_voxels"] == 16


@pytest.mark.parametrize(
    ("file", "changes", "message", "lost"),
    [
        ("spiral-scroll.json", {"voxel_size_um": "9,6"}, "bad voxel_size_um '9,6'", Name.VOXEL),
        ("spiral-scroll.json", {"lasagna_scale": 0}, "bad lasagna_scale 0", Name.VOXEL),
        ("spiral-scroll.json", {"voxel_size_um": 1e300}, "impossible voxel_size_um", Name.VOXEL),
        ("spiral-scroll.json", {"normal_zarr_group": 2}, "about group 2, but", Name.VOXEL),
        ("*.lasagna.json", {"base_shape_zyx": [99] * 3}, "does not give 24 x 20", Name.BASE_SCALE),
        ("*.lasagna.json", {"grad_mag_factor": True}, "bad grad_mag_factor", Name.FACTOR),
    ],
)
def test_a_bad_file_is_named_and_not_used(tmp_path, file, changes, message, lost):
    data = write_foreign(tmp_path)
    stores.edit_json(next(tmp_path.rglob(file)), **changes)
    assert find_one_field(data.paths[1]).constants.known(lost) is None
    with pytest.warns(UserWarning, match=message):
        bp.Field(bp.load(data.paths[1], device="cpu"))


def test_a_corrected_file_wins_and_files_that_disagree_are_reported(tmp_path):
    data = stores.write_dataset(tmp_path)
    bp.pack(tmp_path, fields=["grad_mag"])
    stores.edit_json(tmp_path / "spiral-scroll.json", lasagna_scale=16)
    assert known(data.paths[1])["pool_voxel_um"] == 153.6
    attributes = data.inputs / "las_grad_mag.ome.zarr/.zattrs"
    attributes.write_text(attributes.read_text().replace("pixel", "micrometer"))
    (problem,) = find_one_field(data.paths[1]).constants.problems
    assert re.search(
        r"taken as 153.6 \(.*spiral-scroll.json\), but is also given as 16 \(las_", problem
    )

    shutil.copy(data.inputs / "las.lasagna.json", other := tmp_path / "old.lasagna.json")
    stores.edit_json(other, grad_mag_factor=1)
    assert "may both describe" in "".join(find_one_field(data.paths[1]).constants.problems)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" 9.6 ", (9.6,)),
        ("9.6 µm", (9.6,)),
        ("1e1um", (10,)),
        ("4 x 2 x 2", (4, 2, 2)),
        ("4, 2, 2", (4, 2, 2)),
    ],
)
def test_typed_numbers(text, values):
    assert Constant.typed(Name.VOXEL, text).values == values


@pytest.mark.parametrize(
    "text", ["9,6", "0", "-1", "nan", "inf", "1 2", "9.6 mm", "9.6 nm", "9.6 m"]
)
def test_typed_mistakes(text):
    with pytest.raises(bp.BrickpoolError, match="Give a positive number"):
        Constant.typed(Name.VOXEL, text)


def replace_key(path, old, new, *value):
    content = json.loads(path.read_text())
    given = content.pop(old, 1)
    path.write_text(json.dumps(content | {new: value[0] if value else given}))


@pytest.mark.parametrize(
    ("file", "change", "lost"),
    [
        ("spiral-scroll.json", ("lasagna_scale", "lasagna-scale"), Name.FIT_SCALE),
        ("spiral-scroll.json", ("lasagna_scale", "Lasagna_Scale"), Name.FIT_SCALE),
        ("spiral-scroll.json", ("lasagna_scale", "lasagna_scale", None), Name.FIT_SCALE),
        ("spiral-scroll.json", ("nothing", "lasagnaScale", 2), Name.FIT_SCALE),
        ("spiral-scroll.json", ("voxel_size_um", "voxel_size"), Name.VOXEL),
        ("spiral-scroll.json", ("normal_zarr_group", "normals_zarr_group"), Name.VOXEL),
        ("*.lasagna.json", ("grad_mag_factor", "grad_mag_facter"), Name.FACTOR),
        ("*.lasagna.json", ("source_to_base", "source_to_base", None), Name.BASE_SCALE),
    ],
)
def test_nothing_stands_in_for_a_null_or_misspelt_key(tmp_path, file, change, lost):
    data = stores.write_dataset(tmp_path / "scroll")
    bp.pack(data.root)
    assert lost in known(data.paths[1])
    replace_key(next(data.root.rglob(file)), *change)
    for path in data.paths[1:]:
        constants = find_one_field(path).constants
        assert constants.known(lost) is None
        assert change[1] in "".join(constants.problems)
    for number, source in enumerate((data.paths[1], data.inputs / "las_grad_mag.ome.zarr/4")):
        with pytest.warns(UserWarning, match=change[1]):
            out = bp.pack(source, tmp_path / f"copy{number}")
        noted = json.loads((out / "meta.json").read_text())["napari_brickpool"]["constants"]
        assert noted
        assert (Name.FIT_VOXEL if lost is Name.VOXEL else lost) not in noted


def test_unrelated_keys_are_accepted(tmp_path):
    data = write_foreign(tmp_path, umbilicus_json=None, crops=[], grad_mag_zarr="a")
    before = known(data.paths[1])
    others = ["name", "schema_version", "spiral_outward_sense", "umbilicus", "lasagna_scale_note"]
    stores.edit_json(tmp_path / "spiral-scroll.json", **dict.fromkeys(others, 1), paths={"a": 1})
    assert known(data.paths[1]) == before
    assert before["pool_voxel_um"] == 38.4


def test_the_usual_group_never_stands_in_for_the_manifests(tmp_path):
    data = stores.write_dataset(tmp_path, stores.PHERC_0191)
    bp.pack(tmp_path)
    stores.edit_json(tmp_path / "spiral-scroll.json", normal_zarr_group=None)
    coarser = data.gradient[:, ::4, ::4, ::4]
    reference.write_sidecar(data.inputs / "old_grad_mag.respool_g4", coarser, (8, 8, 8))
    assert [known(path)["lasagna_scale"] for path in data.paths] == [4, 4, 2]
    (data.inputs / "las.lasagna.json").write_text("{")
    for path in data.paths:
        assert find_one_field(path).constants.known(Name.VOXEL) is None


@pytest.mark.parametrize("name", ["runs/a/b/las.lasagna.json", ".\\runs\\a\\b\\las.lasagna.json"])
def test_the_scroll_file_is_found_from_the_manifest_that_it_names(tmp_path, name):
    data = stores.write_dataset(tmp_path)
    (tmp_path / "runs/a").mkdir(parents=True)
    other = shutil.copytree(data.inputs, tmp_path / "runs/other")
    home = data.inputs.rename(tmp_path / "runs/a/b")
    assert named_manifest(tmp_path) is None
    stores.edit_json(tmp_path / "spiral-scroll.json", paths={"lasagna": name})
    assert named_manifest(tmp_path) == home / "las.lasagna.json"

    def voxel(path):
        return find_one_field(path, "grad_mag").constants.known(Name.VOXEL)

    assert voxel(home / "las.lasagna.json").value == 38.4
    assert voxel(other / "las.lasagna.json") is None
    names = ["las_grad_mag.ome.zarr/4"]
    for folder in (home, tmp_path):
        path = folder / data.paths[1].name
        reference.write_sidecar(path, data.gradient, (8, 8, 8), names=names)
        assert (known(path)["pool_voxel_um"], known(path)["grad_mag_factor"]) == (38.4, 0.25)
    (home / "las.lasagna.json").unlink()
    assert named_manifest(tmp_path) is None

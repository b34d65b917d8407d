import os

import numpy as np
import pytest

import napari_brickpool as bp
from napari_brickpool.core.region import Region
from napari_brickpool.sources.alignment import place
from napari_brickpool.sources.discovery import find_fields
from napari_brickpool.sources.selection import first_choice, place_fields
from napari_brickpool.sources.sidecar_search import holds_sidecars

from reference import edit_meta, write_sidecar


def write(folder, names, shape=(4, 6, 8), value=128):
    return write_sidecar(
        folder, np.full((len(names), *shape), value, np.uint8), (4, 4, 4), names=names
    )


def names_in(path):
    return [field.name for field in find_fields(path).fields]


def test_a_dataset_root_and_its_inputs_folder(tmp_path):
    inputs = tmp_path / "lasagna_inputs"
    write(inputs / "las_008_surf_sdt.ome.zarr.respool_g3", ["las_008_surf_sdt.ome.zarr/3"])
    write(inputs / "las_008_grad_mag.ome.zarr.respool_g4", ["las_008_grad_mag.ome.zarr/4"])
    write(inputs / "las_008_nx.ome.zarr.respool_g4_pair", ["a_nx.ome.zarr/4", "a_ny.ome.zarr/4"])
    write(inputs / "ct.ome.zarr.respool_g2", ["ct.ome.zarr/2"])
    (inputs / "las_008_nx.ome.zarr.respool_g4_pair.lock").touch()
    (inputs / "las_008_nx.ome.zarr" / "4").mkdir(parents=True)
    (tmp_path / "patch").mkdir()
    (tmp_path / "patch" / "meta.json").write_text('{"format": "tifxyz"}')

    expected = [
        "normals (las_008)",
        "gradient magnitude (las_008)",
        "signed distance (las_008)",
        "ct",
    ]
    assert names_in(inputs) == names_in(tmp_path) == expected
    assert not find_fields(tmp_path).problems
    assert not holds_sidecars(tmp_path / "patch")
    assert not holds_sidecars(inputs / "las_008_nx.ome.zarr")
    with pytest.raises(bp.BrickpoolError, match=r"(?s)holds several fields.*ct\.ome\.zarr"):
        bp.load(tmp_path)


@pytest.mark.parametrize("levels_up", range(5))
def test_a_cache_folder_from_any_level(tmp_path, levels_up):
    identity = tmp_path / "vc3d" / "spiral" / "lasagna" / "sha256-0a1b"
    for name, channels in (("normals_g4", 2), ("grad_mag_g4", 1)):
        edit_meta(write(identity / name, ["x"] * channels), drop=["channels", "channel_names"])
    assert names_in([identity, *identity.parents][levels_up]) == ["normals", "gradient magnitude"]


@pytest.mark.parametrize(
    ("folder", "names", "value", "kind"),
    [
        ("renamed", ["s_nx.ome.zarr/4", "s_ny.ome.zarr/4"], 255, "normals"),
        ("renamed", ["s_grad_mag.ome.zarr/4"], 9, "gradient_magnitude"),
        ("a_pair", ["ny", "nx"], 128, "scalar"),
        ("a", ["ct", "mask"], 128, "scalar"),
        ("a", ["channel_0", "channel_1"], 150, "normals"),
        ("a", ["channel_0", "channel_1"], 250, "scalar"),
        ("sphinx", ["onyx"], 9, "scalar"),
        ("a", ["/grad_mag/runs/ct.zarr/0"], 9, "scalar"),
        ("normals", ["a", "b", "c"], 9, "scalar"),
    ],
)
def test_kinds(tmp_path, folder, names, value, kind):
    assert find_fields(write(tmp_path / folder, names, value=value)).fields[0].kind == kind


def test_broken_neighbours_are_reported_beside_the_good_fields(tmp_path):
    write(tmp_path / "good", ["ct"])
    (write(tmp_path / "unfinished", ["ct"]) / "meta.json").unlink()
    (tmp_path / "gone.respool_g4").symlink_to(tmp_path / "nowhere")
    findings = find_fields(tmp_path)
    assert [field.name for field in findings.fields] == ["good"]
    assert "gone.respool_g4 does not exist" in findings.problems[0]
    assert "unfinished has no meta.json" in findings.problems[1]


def test_a_folder_with_nothing(tmp_path):
    with pytest.raises(bp.BrickpoolError, match="holds no sidecar"):
        find_fields(tmp_path)


def sidecars(tmp_path, *shapes):
    folders = [write(tmp_path / str(index), ["ct"], shape) for index, shape in enumerate(shapes)]
    return [find_fields(folder).fields[0].sidecar for folder in folders]


@pytest.mark.parametrize(
    ("fine", "ratio"),
    [((19, 23, 27), (2, 2, 2)), ((11, 12, 14), (1, 1, 1)), ((10, 48, 55), (1, 4, 4))],
)
def test_alignment_allows_a_voxel_of_rounding(tmp_path, fine, ratio):
    placed, base = place(sidecars(tmp_path, fine, (10, 12, 14)))
    assert (placed.ratio, base.ratio, placed.frame) == (ratio, (1, 1, 1), (10, 12, 14))
    assert placed.own_region(Region.whole(placed.frame)) == Region.whole(fine)
    assert placed.own_region(Region((1, 1, 1), (3, 3, 3))) == Region(
        ratio, tuple(3 * r for r in ratio)
    )


@pytest.mark.parametrize("other", [(15, 18, 21), (473, 12, 14)])
def test_shapes_no_whole_ratio_apart(tmp_path, other):
    with pytest.raises(bp.BrickpoolError, match=rf"{other[0]} x .*10 x 12 x 14.*no whole ratio"):
        place(sidecars(tmp_path, (10, 12, 14), other))


def test_only_older_runs_of_a_cache_are_left_out(tmp_path):
    for age, run in enumerate(("new", "old")):
        channel = write(tmp_path / "lasagna" / run / "grad_mag_g4", ["g"]) / "channel_0.u8"
        os.utime(channel, (100 - age, 100 - age))
    write(tmp_path / "lasagna_inputs" / "ct", ["ct"])
    chosen = first_choice(find_fields(tmp_path).fields)
    assert [field.sidecar.path.parent.name for field in chosen] == ["new", "lasagna_inputs"]


def test_an_unticked_stray_lends_no_frame(tmp_path):
    write(tmp_path / "a_grad_mag", ["g"], (8, 8, 8))
    write(tmp_path / "stray", ["ct"], (4, 4, 4))
    fields = find_fields(tmp_path).fields
    assert place_fields(fields[:1], fields)[0].frame == (8, 8, 8)

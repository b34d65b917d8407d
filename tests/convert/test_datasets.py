import hashlib
import json
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import napari_brickpool as bp

import stores
from reference import read_sidecar


@pytest.fixture
def data(tmp_path):
    return stores.write_dataset(tmp_path / "scroll")


def sidecars(folder):
    return sorted(path.parent.name for path in folder.glob("*/meta.json"))


@pytest.mark.parametrize("dropped", [None, "lasagna_inputs/las.lasagna.json", "*.json"])
def test_a_dataset_gives_its_fields_their_usual_names(data, dropped):
    for path in data.root.rglob(dropped) if dropped else ():
        path.unlink()
    assert bp.pack(data.root) == data.inputs
    assert sidecars(data.inputs) == sorted(path.name for path in data.paths)
    for path, dense in zip(data.paths, (data.pairs, data.gradient, data.distance), strict=True):
        assert_array_equal(read_sidecar(path), dense)
    meta = json.loads((data.paths[0] / "meta.json").read_text())
    assert meta["channel_names"] == ["las_nx.ome.zarr/4", "las_ny.ome.zarr/4"]


def test_a_region_counts_the_voxels_of_the_normals(data, tmp_path):
    with pytest.warns(UserWarning, match="fitter will read the rest as no data"):
        out = bp.pack(data.inputs, tmp_path / "band", roi="10:15", fields=["surf_sdt"])
    expected = np.zeros_like(data.distance)
    expected[:, 20:30] = data.distance[:, 20:30]
    assert sidecars(out) == [data.paths[2].name]
    assert_array_equal(read_sidecar(out / data.paths[2].name), expected)


def test_a_window_leaves_a_datasets_bytes_alone(data):
    with pytest.raises(bp.BrickpoolError, match=r"are uint8\. Leave the window out"):
        bp.pack(data.root, window="2:510")
    wide = data.distance[0] * np.uint16(2)
    stores.write_array(data.inputs / "las_surf_sdt.ome.zarr/1", wide, (32,) * 3, overwrite=True)
    bp.pack(data.root, window="2:510")
    assert_array_equal(read_sidecar(data.paths[0]), data.pairs)
    assert_array_equal(read_sidecar(data.paths[2]), data.distance)


def test_a_pack_that_stopped_says_how_to_go_on_in_the_callers_words(data, brickpool):
    bp.pack(data.root, fields=["normals"])
    said = brickpool("pack", data.root)[0]
    assert "(--field grad_mag --field surf_sdt), or replace it (--force)" in said
    with pytest.raises(bp.BrickpoolError, match=r"fields=\['grad_mag', 'surf_sdt'\].*force=True"):
        bp.pack(data.root)


def test_a_region_is_never_packed_where_the_fitter_looks(data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    cache = tmp_path / "xdg/vc3d/spiral"
    for out, layout in ((None, "usual"), (data.inputs, "usual"), (None, "cache"), (cache, "cache")):
        with pytest.raises(bp.BrickpoolError, match=r"fitter looks in .* of its own \(out="):
            bp.pack(data.root, out, roi="8:16", layout=layout)
    assert not list(tmp_path.rglob("meta.json"))
    assert bp.pack(data.root, layout="cache").parent == cache / "lasagna"


@pytest.mark.parametrize(("order", "message"), [("yx", "start with nx"), ("xx", "given twice")])
def test_normals_in_the_wrong_order_are_refused(data, order, message):
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.pack([data.inputs / f"las_n{c}.ome.zarr" for c in order], data.root / "normals")


def test_another_level(data):
    bp.pack(data.inputs / "las.lasagna.json", level=5)
    pair = data.inputs / "las_nx.ome.zarr.respool_g5_pair"
    assert sidecars(data.inputs) == ["las_grad_mag.ome.zarr.respool_g5", pair.name]
    assert_array_equal(read_sidecar(pair), data.pairs[:, ::2, ::2, ::2])
    assert bp.Field(bp.load(pair)).voxel_size_um == (76.8,) * 3


@pytest.mark.parametrize("named", [None, "las.lasagna.json", "other.lasagna.json", "no record"])
def test_the_fitters_cache_layout(data, tmp_path, named):
    manifest = data.inputs / "las.lasagna.json"
    if named != "no record":
        stores.edit_json(manifest, provenance="run.json")
        with pytest.raises(bp.BrickpoolError, match=r"run\.json is missing"):
            bp.pack(manifest, tmp_path / "cache", layout="cache")
        (data.inputs / "run.json").write_text(json.dumps({"run_uuid": "7f-3a", "manifest": named}))
    digest = hashlib.sha256(manifest.read_bytes()).hexdigest()
    identity = "7f-3a" if named in (None, manifest.name) else f"sha256-{digest}"
    out = bp.pack(manifest, tmp_path / "cache", layout="cache")
    assert out == tmp_path / "cache" / "lasagna" / identity
    assert sidecars(out) == ["grad_mag_g4", "normals_g4"]
    assert json.loads((out / "normals_g4/meta.json").read_text())["lasagna_identity"] == identity
    assert_array_equal(read_sidecar(out / "normals_g4"), data.pairs)


def test_schema_3(tmp_path):
    data, store = stores.fields(), tmp_path / "run.zarr"
    stores.write_ome(store / "sd4", {"4": np.vstack((data.gradient, data.pairs))}, axes="czyx")
    stores.write_ome(store / "sd3", {"3": data.distance}, axes="czyx")
    groups = {
        "sd3": {"zarr": "sd3/3", "scaledown": 3, "channels": ["cos"]},
        "sd4": {"zarr": "sd4/4", "scaledown": 4, "channels": ["grad_mag", "nx", "ny"]},
    }
    manifest = {"version": 3, "groups": groups, "grad_mag_factor": 0.5}
    zarr.open_group(store, mode="a", zarr_format=2).attrs["lasagna"] = manifest
    (tmp_path / "spiral-scroll.json").write_text('{"voxel_size_um": 9.6}')
    bp.pack(store)
    for name, dense, kind, size in (
        ("run.zarr.respool_g4_pair", data.pairs, "normals", 38.4),
        ("run_cos.zarr.respool_g3", data.distance, "scalar", 19.2),
        ("run_grad_mag.zarr.respool_g4", data.gradient, "gradient_magnitude", 38.4),
    ):
        assert_array_equal(read_sidecar(tmp_path / name), dense)
        field = bp.Field(bp.load(tmp_path / name, device="cpu"))
        assert (field.kind, field.voxel_size_um) == (kind, (size,) * 3)
    np.testing.assert_allclose(field.read().nan_to_num(), data.gradient[0] * 0.5 / 1000, 1e-6)


@pytest.mark.parametrize("lacking", ["nx", "ny"])
def test_a_chunk_in_only_one_store_of_the_normals_is_named(data, lacking):
    (chunk := data.inputs / f"las_{lacking}.ome.zarr/4/2/0/0").unlink()
    with pytest.raises(bp.BrickpoolError, match=rf"{chunk} is missing, where .* \(z 16:24, y 0:8"):
        bp.pack(data.root)
    assert not sidecars(data.inputs)
    halves = [zarr.open_array(data.inputs / f"las_{name}.ome.zarr/4") for name in ("nx", "ny")]
    with pytest.raises(bp.BrickpoolError, match=f"{chunk} is missing"):
        bp.pack(halves, data.root / "out")
    with pytest.warns(UserWarning, match="only a region"):
        band = bp.pack(data.root, data.root / "band", roi=":16")
    assert_array_equal(read_sidecar(band / data.paths[0].name)[:, :16], data.pairs[:, :16])


def test_pairing_goes_by_data_whatever_the_chunks(tmp_path):
    nx, ny = stores.fields().pairs
    everything = {"config": {"write_empty_chunks": True}}
    first = stores.write_array(tmp_path / "nx.zarr", nx, (5, 7, 9), **everything)
    sharded = {"version": 3, "shards": (16, 16, 16), "overwrite": True}
    bp.pack([first, stores.write_array(tmp_path / "ny.zarr", ny, **sharded)], tmp_path / "a")
    ny[8:16, :8, :8] = 0
    with pytest.raises(bp.BrickpoolError, match=r"c/0/0/0 \(inner chunk \(1, 0, 0\)\) is missing"):
        bp.pack([first, stores.write_array(tmp_path / "ny.zarr", ny, **sharded)], tmp_path / "b")


def remove(*names):
    def change(inputs):
        for path in (inputs / name for name in names):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return change


FAULTS = {
    r"las_ny\.ome\.zarr has no level 4.*chunks: 5": remove("las_ny.ome.zarr/4"),
    r"las_ny\.ome\.zarr/4 does not exist": remove("las_ny.ome.zarr"),
    "has nx, but not the other": remove("las_ny.ome.zarr", "las.lasagna.json"),
    r"mag\.ome\.zarr/4 has a header but no chunks.*chunks: 5": remove(
        "las_grad_mag.ome.zarr/4/1", "las_grad_mag.ome.zarr/4/2"
    ),
    "holds 2 manifests": lambda inputs: (inputs / "b.lasagna.json").touch(),
    "Both .* hold surf_sdt": lambda inputs: (inputs / "b_surf_sdt.zarr").mkdir(),
    "lacks the key groups.nx.zarr": lambda inputs: stores.edit_json(
        inputs / "las.lasagna.json", groups={"nx": {"scaledown": 4}}
    ),
    "bad or repeated channel '../a'": lambda inputs: stores.edit_json(
        inputs / "las.lasagna.json", groups={"../a": {"zarr": "a", "scaledown": 4}}
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_dataset_at_fault_packs_nothing(data, message):
    FAULTS[message](data.inputs)
    with pytest.raises(bp.BrickpoolError, match=message):
        bp.pack(data.root)
    assert not sidecars(data.inputs)

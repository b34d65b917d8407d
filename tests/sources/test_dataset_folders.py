"""A folder of sidecars and stores: its fields, their names, its regions, and stale sidecars."""

import json
import shlex
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_brickpool as bp
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.compat import ResidentBrickPool
from napari_brickpool.core.region import Region
from napari_brickpool.model.codegen import as_command
from napari_brickpool.model.statistics import Options
from napari_brickpool.sources.discovery import find_fields

import reference
import stores
from reference import read_sidecar

NAMES = ["normals (las)", "gradient magnitude (las)", "signed distance (las)"]


@pytest.fixture
def data(tmp_path):
    return stores.write_dataset(tmp_path / "scroll")


def formats(brickpool, path):
    code, said = brickpool("info", path, "--json")
    assert code == 0
    return {each["name"]: each["format"] for each in json.loads(said)["fields"]}


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("packed", ["normals", "grad_mag", "surf_sdt"])
def test_stores_without_a_sidecar_are_fields_too(data, brickpool, packed, has_manifest):
    if not has_manifest:
        (data.inputs / "las.lasagna.json").unlink()
    bp.pack(data.root, fields=[packed])
    kinds = ["normals", "grad_mag", "surf_sdt"]
    expected = {n: "sidecar" if k == packed else "zarr" for n, k in zip(NAMES, kinds, strict=True)}
    assert formats(brickpool, data.root) == expected
    for kind, values in zip(kinds, (data.pairs, data.gradient, data.distance), strict=True):
        assert_array_equal(bp.load(data.root, field=kind).read().cpu(), values)
    assert brickpool("verify", data.root)[0] == 0


@pytest.mark.parametrize("deleted", ["*.zarr", "*.zarr/?", "*.zarr/?/?", "*.zarr/?/1"])
def test_sidecars_open_when_their_stores_are_deleted_in_whole_or_part(data, brickpool, deleted):
    bp.pack(data.root, brick=8)
    for path in data.inputs.glob(deleted):
        shutil.rmtree(path)
    assert formats(brickpool, data.root) == dict.fromkeys(NAMES, "sidecar")
    if deleted == "*.zarr":
        assert formats(brickpool, data.inputs / "las.lasagna.json") == dict.fromkeys(
            NAMES[:2], "sidecar"
        )


def test_a_root_that_names_its_manifest_opens(data, brickpool):
    (data.root / "runs").mkdir()
    data.inputs.rename(data.root / "runs/a")
    paths = {"lasagna": "runs/a/las.lasagna.json"}
    stores.edit_json(data.root / "spiral-scroll.json", paths=paths)
    for form in ("zarr", "sidecar"):
        assert formats(brickpool, data.root) == dict.fromkeys(NAMES, form)
        assert bp.Field(bp.load(data.root, field="normals")).voxel_size_um == (38.4,) * 3
        bp.pack(data.root, force=True)


CHANGES = {
    "other values": lambda values: np.where(values, values // 2 + 1, 0).astype(np.uint8),
    "more data": lambda values: np.where(values, values, 9).astype(np.uint8),
    "another shape": lambda values: values[1:],
    "another type": lambda values: values * np.uint16(256),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("packer", ["ours", "ours, moved", "fetch", "one that records nothing"])
def test_a_sidecar_that_is_out_of_date_is_refused(data, tmp_path, brickpool, change, packer):
    if "ours" in packer:
        bp.pack(data.root, brick=8)
    elif packer == "fetch":
        brickpool("fetch", bp.pack(data.root, tmp_path / "far", brick=8), "-o", data.inputs)
    else:
        reference.write_sidecar(data.paths[0], data.pairs, (8, 8, 8))
        reference.edit_meta(data.paths[0], drop=["channels", "channel_names"])
    root = shutil.copytree(data.root, tmp_path / "copy") if "moved" in packer else data.root
    assert_array_equal(bp.load(root, field="normals").read().cpu(), data.pairs)
    newer = CHANGES[change](data.pairs[1])
    stores.write_array(root / "lasagna_inputs/las_ny.ome.zarr/4", newer, overwrite=True)
    pair = root / data.paths[0].relative_to(data.root)
    for call in (
        lambda: bp.load(root, field="normals"),
        lambda: bp.load(pair),
        lambda: ResidentBrickPool(pair, device="cpu", label="normals"),
    ):
        with pytest.raises(bp.BrickpoolError, match=r"_pair is out of date: .*las_ny\.ome\.zarr/4"):
            call()
    assert "out of date" in brickpool("info", root)[0]
    assert [field.name for field in find_fields(root).fields] == NAMES[1:]
    if "ours" in packer:
        assert brickpool("verify", pair, "--full")[0] == 1
    if "moved" in packer:
        assert_array_equal(bp.load(data.root, field="normals").read().cpu(), data.pairs)


def test_a_remote_sidecar_is_compared_too(data, server):
    bp.pack(data.root)
    stores.write_array(
        data.inputs / "las_grad_mag.ome.zarr/4", data.gradient[0] * 2, overwrite=True
    )
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(f"{server.url}/scroll", field="grad_mag")
    bp.pack(data.root, fields=["grad_mag"], force=True)
    pool = bp.load(f"{server.url}/scroll", field="grad_mag")
    assert_array_equal(pool.read().cpu(), data.gradient * 2)


def test_a_mask_a_window_and_a_region_are_no_change(tmp_path, dense):
    store = stores.write_array(tmp_path / "a.zarr", dense[0] * np.uint16(2))
    options = {"mask": dense[1], "window": "2:510", "roi": "3:30,2:,:", "brick": 16}
    expected = read_sidecar(bp.pack(store, tmp_path / "packed", **options))
    assert_array_equal(bp.load(tmp_path).read().cpu(), expected)
    stores.write_array(store, dense[0] * np.uint16(3), overwrite=True)
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(tmp_path)
    with pytest.warns(UserWarning, match="is a snapshot"):
        assert_array_equal(bp.load(tmp_path / "packed").read().cpu(), expected)


@pytest.fixture
def with_cos(data):
    """Adds a channel that is coarser than the normals."""
    data.cos = data.distance[:, :48:4, ::4, ::4]
    stores.write_ome(data.inputs / "las_cos.ome.zarr", {"5": data.cos[0]})
    manifest = data.inputs / "las.lasagna.json"
    groups = json.loads(manifest.read_text())["groups"]
    stores.edit_json(
        manifest, groups=groups | {"cos": {"zarr": "las_cos.ome.zarr/5", "scaledown": 5}}
    )
    return data


@pytest.mark.parametrize(
    "name",
    ["cos", "las_cos", "las_cos.ome.zarr", "gradient_magnitude", "gradient magnitude (las)", "sdt"],
)
def test_a_field_has_the_same_names_everywhere(with_cos, brickpool, tmp_path, name):
    data = with_cos
    values = data.cos if "cos" in name else data.distance if name == "sdt" else data.gradient
    for step in ("stores", "sidecars"):
        assert_array_equal(bp.load(data.root, field=name).read().cpu(), values)
        for command in ("pack", "fetch"):
            assert brickpool(command, data.root, "--field", name, "-o", step + command)[0] == 0
            (meta,) = (tmp_path / (step + command)).glob("*/meta.json")
            assert_array_equal(read_sidecar(meta.parent), values)
        bp.pack(data.root, force=True)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("region", [("--roi", "9:15"), ("--fit-z", "38:58")])
@pytest.mark.parametrize(("name", "band"), [("surf_sdt", [18, 30]), ("cos", [4, 8])])
def test_a_region_counts_the_same_voxels_in_every_command(
    with_cos, brickpool, tmp_path, is_packed, region, name, band
):
    data = with_cos
    values = data.cos if name == "cos" else data.distance
    if is_packed:
        bp.pack(data.root)
    fields = json.loads(brickpool("info", data.root, *region, "--json")[1])["fields"]
    assert next(each["roi"][0] for each in fields if name in each["path"]) == band
    given = data.root, "--field", name, *region
    assert brickpool("preview", *given, "--stat", "sum", "--raw", "-o", "sum.npy")[0] == 0
    assert_array_equal(np.load("sum.npy"), values[:, slice(*band)].sum(1))
    for command in ("pack", "fetch") if "--roi" in region else ("fetch",):
        assert brickpool(command, *given, "-o", command)[0] == 0
        (meta,) = (tmp_path / command).glob("*/meta.json")
        assert json.loads(meta.read_text())["napari_brickpool"]["roi"][0] == band


def test_a_copied_command_counts_the_folders_voxels(data, brickpool):
    field = bp.Field(bp.load(data.root, field="surf_sdt"))
    region = Region((18, 2, 0), (30, 40, 55))
    command = as_command([Computation(field, region, Options(("count",), 0)).record()])
    assert brickpool(*shlex.split(command)[1:-1], "count.npy")[0] == 0
    assert_array_equal(np.load("count.npy"), np.full((38, 55), 12))


def test_a_corrupt_chunk_does_not_end_the_comparison(data):
    bp.pack(data.root, brick=8)
    array = data.inputs / "las_grad_mag.ome.zarr/4"
    stores.write_array(array, data.gradient[0] * 2, overwrite=True)
    for chunk in array.glob("1/*/*"):
        chunk.write_bytes(b"cut")
    with pytest.raises(bp.BrickpoolError, match="out of date"):
        bp.load(data.root, field="grad_mag")


def test_the_fitters_cache_is_compared_while_its_run_is_the_datasets(data, tmp_path):
    cached = bp.pack(data.root, tmp_path / "cache", layout="cache") / "grad_mag_g4"
    stores.write_array(
        data.inputs / "las_grad_mag.ome.zarr/4", data.gradient[0] * 2, overwrite=True
    )
    with pytest.raises(ValueError, match="out of date"):
        ResidentBrickPool(cached, device="cpu", label="grad")
    stores.edit_json(data.inputs / "las.lasagna.json", note="another run")
    with pytest.warns(UserWarning, match="is a snapshot"):
        assert_array_equal(bp.load(cached).read().cpu(), data.gradient)


def test_a_store_that_only_shares_its_sources_name_is_not_compared(tmp_path, dense):
    for run, values in zip(("one", "two"), dense, strict=True):
        stores.write_array(tmp_path / run / "a.zarr", values)
    bp.pack(tmp_path / "one/a.zarr", tmp_path / "two/from_one")
    assert_array_equal(bp.load(tmp_path / "two").read().cpu(), dense[:1])


def test_no_command_puts_a_region_beside_its_store_under_the_usual_name(data, brickpool, tmp_path):
    store, far = data.inputs / "las_grad_mag.ome.zarr/4", bp.pack(data.root, tmp_path / "far")
    for command in (("pack", store, "-o", data.paths[1]), ("fetch", far, "-o", data.inputs)):
        assert "The fitter looks in" in brickpool(*command, "--roi", "8:16")[0]
    assert brickpool("pack", store, "--roi", "8:16", "-o", data.inputs / "band")[0] == 0
    said = brickpool(
        "preview", data.inputs / "band", "--roi", "16:", "--stat", "max", "-o", "a.npy"
    )
    assert "holds nothing of z 16:24" in said[0]


def test_fit_z_names_a_misspelt_key_and_unpack_takes_a_field(data, brickpool):
    bp.pack(data.root)
    assert brickpool("unpack", data.root, "--field", "sdt", "--roi", "8:9", "-o", "a.zarr")[0] == 0
    assert_array_equal(bp.load("a.zarr").read().cpu(), data.distance[:, 16:18])
    stores.edit_json(data.root / "spiral-scroll.json", lasagna_scale=None, **{"lasagna-scale": 2})
    assert "'lasagna-scale'" in brickpool("info", data.root, "--fit-z", "40:80")[0]

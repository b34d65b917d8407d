"""Zarr stores and datasets from an independent writer, zarr-python."""

import json
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numcodecs
import numpy as np
import zarr

import reference

SHAPE = (24, 20, 28)

SCROLL_1 = {"base_um": 2.4, "fit_um": 9.6, "group": 4, "voxel_um": 38.4}
PHERC_0191 = {"base_um": 9.362, "fit_um": 9.362, "group": 2, "voxel_um": 37.448}

THIRD = {"version": 3}
SHARDED = THIRD | {"chunks": (4, 8, 8), "shards": (16, 16, 16)}
NESTED = zarr.codecs.ShardingCodec(chunk_shape=(4, 4, 4))
LAYOUTS = {
    "zstd": {},
    "blosc, dots": {"compressors": numcodecs.Blosc("lz4"), "separator": "."},
    "raw, F order, odd chunks": {"compressors": None, "order": "F", "chunks": (5, 21, 7)},
    "gzip, one chunk": {"compressors": numcodecs.GZip(), "chunks": (64, 64, 64)},
    "lz4, delta, F": {
        "compressors": numcodecs.LZ4(),
        "filters": numcodecs.Delta("u1"),
        "order": "F",
    },
    "no fill": {"fill_value": None},
    "3": THIRD,
    "3, dots": THIRD | {"separator": "."},
    "3, old keys": THIRD | {"chunk_key_encoding": {"name": "v2"}},
    "3, transposed": THIRD | {"filters": zarr.codecs.TransposeCodec(order=(2, 0, 1))},
    "sharded": SHARDED,
    "sharded, index first": SHARDED | {"shards": {"shape": (8, 24, 16), "index_location": "start"}},
    "sharded twice": THIRD | {"shards": (16, 16, 16), "serializer": NESTED, "compressors": None},
}


def write_array(folder, values, chunks=(8, 8, 8), version=2, separator="/", **options):
    keys = {"name": "v2" if version == 2 else "default", "separator": separator}
    options = {"fill_value": 0, "chunk_key_encoding": keys} | options
    zarr.create_array(folder, data=values, chunks=chunks, zarr_format=version, **options)
    return folder


def write_ome(store, levels, *, version=2, unit=None, size=1, axes="zyx", **attributes):
    """`levels` maps a path, which is a power of two, to its values."""
    datasets = []
    for path, values in levels.items():
        front = values.ndim - 3
        write_array(store / path, values, (*values.shape[:front], 8, 8, 8), version)
        scale = [1] * front + (np.ones(3) * size * 2 ** int(path)).tolist()
        datasets.append(
            {"path": path, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        )
    named = [{"name": name} | ({"unit": unit} if unit and name in "zyx" else {}) for name in axes]
    image = {"multiscales": [{"axes": named, "datasets": datasets}]}
    content = image if version == 2 else {"ome": {"version": "0.5"} | image}
    zarr.open_group(store, mode="a", zarr_format=version).attrs.update(content | attributes)
    return store


def fields():
    """Nothing is stored in z 0:8."""
    rng = np.random.default_rng(3)
    present = reference.sparse_bytes(rng, 1, SHAPE, (8, 8, 8)) > 0
    present[:, :8], present[:, 8:, :4, :4] = False, True
    return SimpleNamespace(
        pairs=reference.encode_normals(rng.normal(size=(3, *SHAPE))) * present,
        gradient=rng.integers(20, 91, (1, *SHAPE), dtype=np.uint8) * present,
        distance=rng.integers(1, 256, (1, 47, 40, 55), dtype=np.uint8),
    )


def write_stores(inputs, data, group):
    for name, values in zip(("nx", "ny", "grad_mag"), (*data.pairs, *data.gradient), strict=True):
        levels = {group: values, str(int(group) + 1): values[::2, ::2, ::2]}
        write_ome(inputs / f"las_{name}.ome.zarr", levels, unit="pixel")
    distance = {"unit_working_voxels": 0.5, "scale_vs_working": 2, "offset": 128}
    write_ome(inputs / "las_surf_sdt.ome.zarr", {"1": data.distance[0]}, unit="pixel", **distance)


@cache
def _usual_stores(group):
    """Copying them is far quicker than writing them for each test."""
    folder = TemporaryDirectory()
    write_stores(Path(folder.name), fields(), group)
    return folder


def write_dataset(root, frames=SCROLL_1, data=None, **manifest):
    """A scroll's stores, with their manifest and `spiral-scroll.json`."""
    inputs, group = root / "lasagna_inputs", str(frames["group"])
    if data:
        write_stores(inputs, data, group)
    else:
        data = fields()
        shutil.copytree(_usual_stores(group).name, inputs)
    groups = {
        name: {"zarr": f"las_{name}.ome.zarr/{group}", "scaledown": int(group)}
        for name in ("nx", "ny", "grad_mag")
    }
    base = [side * 2 ** int(group) - 3 for side in data.pairs.shape[1:]]
    content = {"version": 2, "groups": groups, "base_shape_zyx": base, "grad_mag_factor": 0.25}
    (inputs / "las.lasagna.json").write_text(json.dumps(content | manifest))
    scroll = {"voxel_size_um": frames["fit_um"], "lasagna_scale": 4, "normal_zarr_group": group}
    (root / "spiral-scroll.json").write_text(json.dumps(scroll))
    names = f"nx.ome.zarr.respool_g{group}_pair", f"grad_mag.ome.zarr.respool_g{group}"
    data.paths = [inputs / f"las_{name}" for name in (*names, "surf_sdt.ome.zarr.respool_g1")]
    data.root, data.inputs = root, inputs
    return data


def edit_json(path, **changes):
    """None removes a key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(
        json.dumps({k: v for k, v in content.items() if v is not None or k not in changes})
    )

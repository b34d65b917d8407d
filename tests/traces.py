"""Surfaces, umbilici and point collections as their own programs write them."""

import csv
import json

import numpy as np
import tifffile


def write_tifxyz(folder, zyx, meta=None, **options):
    """NaN becomes -1. Its `scale` and `bbox` are false."""
    folder.mkdir(parents=True)
    for name, values in zip("zyx", np.moveaxis(np.nan_to_num(zyx, nan=-1), -1, 0), strict=True):
        tifffile.imwrite(folder / f"{name}.tif", values.astype(np.float32), **options)
    false = {"format": "tifxyz", "scale": [1e-7, 20000], "bbox": [[0, 0, 0], [-5, 1, 1]]}
    (folder / "meta.json").write_text(json.dumps(meta or false))
    return folder


def write_umbilicus(path, zyx, **metadata):
    points = [{"x": x, "y": y, "z": z, "score": 100} for z, y, x in np.asarray(zyx).tolist()]
    path.write_text(json.dumps({"control_points": points, "metadata": metadata}))
    return path


def write_points(path, **collections):
    content = {
        str(key): {
            "name": name,
            "color": [255, 0, 51],
            "points": {n: {"p": p[::-1], "wind_a": key} for n, p in enumerate(zyx.tolist())},
        }
        for key, (name, zyx) in enumerate(collections.items())
    }
    path.write_text(json.dumps({"vc_pointcollections_json_version": "1", "collections": content}))
    return path


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def flat_patch(corner, down, across, shape):
    rows, columns = np.indices(shape)[..., None]
    return np.asarray(corner, float) + rows * np.array(down) + columns * np.array(across)

"""Independent answers: a sidecar writer and dense NumPy statistics that share no code with src."""

import json
import math

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.ndimage import gaussian_filter

STATISTICS = ("max", "mean", "sum", "stdev", "count")
REAL_SHAPE = (4737, 2044, 2044)


def write_sidecar(folder, dense, brick, *, seed=0, names=None, **extra):
    """Write `(C, z, y, x)` bytes with shuffled rows and dirty padding."""
    rng = np.random.default_rng(seed)
    channels, *shape = dense.shape
    grid = [math.ceil(side / size) for side, size in zip(shape, brick, strict=True)]
    cells = [cell for cell in np.ndindex(*grid) if dense[:, *_box(cell, brick)].any()]
    cells = [cells[index] for index in rng.permutation(len(cells))]
    rows = rng.integers(1, 256, (channels, len(cells) + 1, *brick), dtype=np.uint8)
    rows[:, 0] = 0
    for row, cell in enumerate(cells, 1):
        block = dense[:, *_box(cell, brick)]
        rows[:, row, : block.shape[1], : block.shape[2], : block.shape[3]] = block
    _write_index(folder, shape, brick, cells, names or [f"c{i}" for i in range(channels)], extra)
    for channel in range(channels):
        rows[channel].tofile(folder / f"channel_{channel}.u8")
    return folder


def blank_last_bricks(folder, count, channels):
    voxels = math.prod(json.loads((folder / "meta.json").read_text())["brick_shape"])
    for path in (folder / f"channel_{channel}.u8" for channel in channels):
        path.write_bytes(path.read_bytes()[: -count * voxels] + bytes(count * voxels))


def write_real_shape(folder, cells, names, shape=REAL_SHAPE):
    """A sidecar of a real scroll's shape in which only `cells` are stored. Returns their bricks."""
    rng = np.random.default_rng(1)
    bricks = rng.integers(60, 196, (len(names), len(cells) + 1, 32, 32, 32), dtype=np.uint8)
    bricks[:, 0] = 0
    _write_index(folder, shape, (32, 32, 32), cells, names, {})
    for channel, rows in enumerate(bricks):
        rows.tofile(folder / f"channel_{channel}.u8")
    return bricks[:, 1:]


def _write_index(folder, shape, brick, cells, names, extra):
    grid = [math.ceil(side / size) for side, size in zip(shape, brick, strict=True)]
    table = np.zeros(grid, np.int32)
    for row, cell in enumerate(cells, 1):
        table[tuple(cell)] = row
    folder.mkdir(parents=True)
    np.save(folder / "table.npy", table)
    np.save(folder / "brick_coords.npy", np.array([(-1, -1, -1), *cells], np.int32))
    meta = {
        "format": "respool",
        "version": 2,
        "array_shape": list(shape),
        "brick_shape": list(brick),
        "grid_shape": grid,
        "rows": len(cells) + 1,
        "channels": [f"D:\\scrolls\\{name}" for name in names],
        "channel_names": list(names),
        "dtype": "u1",
    }
    (folder / "meta.json").write_text(json.dumps(meta | extra, indent=2))


def read_sidecar(folder):
    """`(C, z, y, x)`, by a reader that insists on every rule of version 2."""
    meta = json.loads((folder / "meta.json").read_text())
    table, coords = np.load(folder / "table.npy"), np.load(folder / "brick_coords.npy")
    brick, channels = meta["brick_shape"], range(len(meta["channels"]))
    rows = np.stack([np.fromfile(folder / f"channel_{c}.u8", np.uint8) for c in channels])
    rows = rows.reshape(len(channels), meta["rows"], *brick)
    assert (meta["format"], meta["version"], meta["dtype"]) == ("respool", 2, "u1")
    assert not np.mod(meta["source_chunk_shape"], brick).any()
    assert meta["grid_shape"] == list(table.shape)
    assert table.dtype == coords.dtype == np.int32
    assert coords[0].tolist() == [-1, -1, -1]
    assert table[*coords[1:].T].tolist() == list(range(1, meta["rows"]))
    assert rows.any(axis=(0, 2, 3, 4)).tolist() == [False] + [True] * (meta["rows"] - 1)
    cell, within = np.divmod(np.indices(meta["array_shape"]), np.reshape(brick, (3, 1, 1, 1)))
    return rows[:, table[*cell], *within]


def write_typed(folder, dense, brick, names, version):
    """A sidecar of version 3 or 4, whose files are named after its channels."""
    write_sidecar(folder, dense, brick, names=names, version=version, dtype="per_channel")
    shape, layout = [len(np.load(folder / "brick_coords.npy")), math.prod(brick)], []
    for index, name in enumerate(names):
        (folder / f"channel_{index}.u8").rename(folder / f"{name}.bin")
        layout.append(
            {"name": name, "file": f"{name}.bin", "dtype": "|u1", "shape": shape, "order": "C"}
        )
    encoding = {"normal_encoding": {"offset": 128, "scale": 127}} if version == 4 else {}
    edit_meta(folder, channel_layout=layout, **encoding)
    return folder


def edit_meta(folder, *, drop=(), **changes):
    meta = json.loads((folder / "meta.json").read_text()) | changes
    (folder / "meta.json").write_text(json.dumps({k: v for k, v in meta.items() if k not in drop}))


def _box(cell, brick):
    return [slice(at * size, (at + 1) * size) for at, size in zip(cell, brick, strict=True)]


def sparse_bytes(rng, channels, shape, brick):
    """Random bytes with absent bricks, no-data voxels, and zeros in single channels."""
    dense = rng.integers(0, 256, (channels, *shape), dtype=np.uint8)
    dense *= rng.random(dense.shape) > 0.3
    dense *= rng.random(shape) > 0.2
    cells = np.ix_(*(np.arange(side) // size for side, size in zip(shape, brick, strict=True)))
    stored = rng.random([cell.max() + 1 for cell in cells]) > 0.4
    stored.flat[rng.integers(stored.size)] = True
    return dense * stored[cells]


def random_roi(rng, within):
    ends = (np.sort(rng.choice(np.arange(s.start, s.stop + 1), 2, replace=False)) for s in within)
    return tuple(slice(low, high) for low, high in ends)


def whole(shape):
    return tuple(slice(0, side) for side in shape)


def statistic(name, dense, axis, *, skip_no_data=True, where=None):
    """`(C, H, W)` in float64 or int64."""
    valid = dense.any(0) if skip_no_data else np.ones(dense.shape[1:], bool)
    if where is not None:
        valid = valid & where.any(0)
    values = np.ma.array(dense.astype(np.int64), mask=np.broadcast_to(~valid, dense.shape))
    if name == "count":
        return values.count(axis + 1)
    result = getattr(values, "std" if name == "stdev" else name)(axis + 1)
    return result.filled(0 if name in ("max", "min", "sum") else np.nan)


def of_values(name, values, axis, mu=None):
    """Of float `(C, z, y, x)` with NaN for no data: `(C, H, W)`, and NaN where none is valid."""
    if name == "brightest":
        return values.take(brightest(values, axis), axis + 1)
    if name == "radiograph":
        return np.exp(-mu * of_values("sum", values, axis))
    masked = np.ma.masked_invalid(values)
    if name == "count":
        return masked.count(axis + 1)[:1]
    return getattr(masked, "std" if name == "stdev" else name)(axis + 1).filled(np.nan)


def brightest(values, axis):
    slices = np.moveaxis(values, axis + 1, 0)
    return int(np.argmax([np.nansum(s) if np.isfinite(s).any() else -np.inf for s in slices]))


def unit_normals(pairs):
    """`(2, ...)` or `(3, ...)` bytes to float64 `(3, ...)` z, y, x; NaN for no data."""
    x, y, *z = (pairs.astype(np.float64) - 128) / 127
    vectors = np.stack((z[0] if z else np.sqrt(np.maximum(0, 1 - x * x - y * y)), y, x))
    return np.where(pairs.any(0), vectors / np.linalg.norm(vectors, axis=0), np.nan)


def encode_normals(vectors):
    _, y, x = vectors / np.linalg.norm(vectors, axis=0) * np.where(vectors[0] < 0, -1, 1)
    return np.round(np.stack((x, y)) * 127 + 128).astype(np.uint8)


def encode_signed(vectors):
    return np.round(vectors[::-1] / np.linalg.norm(vectors, axis=0) * 127 + 128).astype(np.uint8)


def mean_axis(pairs, axis):
    """The mean axis, its spread in degrees, and the gap between the top two eigenvalues."""
    vectors = np.moveaxis(np.nan_to_num(unit_normals(pairs)), axis + 1, -1)
    count = pairs.any(0).sum(axis)
    tensor = np.einsum("ihwk,jhwk->hwij", vectors, vectors) / np.maximum(count, 1)[..., None, None]
    values, axes = np.linalg.eigh(tensor)
    spread = np.degrees(np.arcsin(np.sqrt(np.clip(1 - values[..., 2], 0, 1))))
    blank = np.where(count > 0, 0, np.nan)
    return np.moveaxis(axes[..., 2], -1, 0) + blank, spread + blank, np.diff(values)[..., 1]


def trilinear(values, points):
    """SciPy's, of float `(C, z, y, x)` with NaN for no data, at `(..., 3)`. Gives `(..., C)`."""
    at = np.moveaxis(np.nan_to_num(points, nan=-9, posinf=-9, neginf=-9).clip(-9, 1e6), -1, 0)
    weight, *sums = (
        ndimage.map_coordinates(each, at, float, order=1, mode="grid-constant")
        for each in (np.isfinite(values[0]).astype(float), *np.nan_to_num(values))
    )
    return np.stack(sums, -1) / np.where(weight > 0.5 - 1e-9, weight, np.nan)[..., None]


def trilinear_axes(vectors, points):
    """The leading axis `(..., 3)` of SciPy's n nᵀ, and the gap between the top two eigenvalues."""
    products = np.einsum("i...,j...->ij...", vectors, vectors).reshape(9, *vectors.shape[1:])
    tensors = trilinear(products, points).reshape(*points.shape[:-1], 3, 3)
    values, axes = np.linalg.eigh(np.nan_to_num(tensors))
    return axes[..., 2] + 0 * tensors[..., 0], values[..., 2] - values[..., 1]


def structure(scan, sigma, rho):
    """Give the structure tensor's leading eigenvectors and their coherence, in float64."""
    gradient = [gaussian_filter(scan.astype(float), sigma, order) for order in np.eye(3, dtype=int)]
    tensors = [[gaussian_filter(a * b, rho) for a in gradient] for b in gradient]
    values, vectors = np.linalg.eigh(np.moveaxis(tensors, (0, 1), (-2, -1)))
    _, second, first = np.moveaxis(values, -1, 0)
    return np.moveaxis(vectors[..., -1], -1, 0), (first - second) / (first + second)


def with_gaps(dense):
    return np.where(dense.any(0), dense, np.nan)


def degrees_between(first, second):
    """Between axes, so 0 to 90."""
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    sine = np.linalg.norm(np.cross(first, second, axis=0), axis=0)
    return np.degrees(np.arctan2(sine, np.abs((first * second).sum(0))))


def png_panels(path, size):
    """The pictures in an exported PNG, as RGBA, with the chessboard of no data as zeros."""
    with Image.open(path) as figure:
        corners = [panel["corner"] for panel in json.loads(figure.text["brickpool"])["panels"]]
        pixels = np.array(figure)
    for square in ((96, 104, 124, 255), (120, 128, 148, 255)):
        pixels[(pixels == square).all(-1)] = 0
    return [pixels[y : y + size[0], x : x + size[1]] for y, x in corners]

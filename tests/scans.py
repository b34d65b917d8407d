"""Small scans and normals whose sheets are known by a formula."""

import numpy as np
from scipy.ndimage import gaussian_filter

import napari_brickpool as bp
from napari_brickpool.model.units import Constant, Constants, Name

import reference


def field_of(array, *, sides=None, kind=None, **options):
    """`sides` are the voxel's, in µm."""
    array = array.astype(np.float32) if array.dtype == np.float64 else array
    field = bp.Field(bp.load(array, **options), kind=kind)
    if sides is not None:
        field.constants = Constants({Name.VOXEL: Constant.of(sides, "the test")})
    return field


def normals_of(vectors, **options):
    """Hold `(3, ...)` directions as bytes. NaN is no data."""
    pairs = reference.encode_normals(np.nan_to_num(vectors, nan=1)) * ~np.isnan(vectors[0])
    return field_of(pairs.astype(np.uint8), kind="normals", **options)


def heights(shape, normal, sides=(1, 1, 1)):
    return np.tensordot(np.multiply(normal, sides) / np.linalg.norm(normal), np.indices(shape), 1)


def waves(shape, normal, sides=(1, 1, 1), pitch=10):
    """Flat sheets from -1 to 1, whose crests lie at whole numbers of the pitch."""
    return np.cos(2 * np.pi / pitch * heights(shape, normal, sides))


def touching_sheets(shape):
    """Two sheets across y. They are one band up to 12 voxels from the middle, and part beyond."""
    z, y, x = np.indices(shape) - np.reshape(shape, (3, 1, 1, 1)) // 2
    depth = np.abs(y) - (0.2 * (np.hypot(z, x) - 12)).clip(0, 3)
    return gaussian_filter(1.0 * ((depth >= 0) & (depth < 6)), 0.7)


def degrees_from(vectors, other):
    """Give the angles between `(3, ...)` axes and one axis, or as many others."""
    first, second = (np.moveaxis(np.asarray(each, float), 0, -1) for each in (vectors, other))
    sines = np.linalg.norm(np.cross(first, second), axis=-1)
    return np.degrees(np.arctan2(sines, np.abs((first * second).sum(-1))))

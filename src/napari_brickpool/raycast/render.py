"""`render`: a 3-D picture of a field, from any direction."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Roi, format_shape
from napari_brickpool.fields.field import Field, Mask, check_field
from napari_brickpool.model.casting import (
    MODES,
    Camera,
    Cut,
    Look,
    Mode,
    Shot,
    as_triple,
    usual_threshold,
)
from napari_brickpool.model.sections import plane_axes, tilt_and_turn
from napari_brickpool.model.statistics import Options, check_suits_normals
from napari_brickpool.model.units import Triple
from napari_brickpool.raycast.casting import Subject
from napari_brickpool.raycast.colours import usual_look
from napari_brickpool.raycast.projection import Projection
from napari_brickpool.raycast.surfaces import Surfaces
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler

LONGEST_SIDE = 2**13
_FLOATS = 1e38


class RenderOptions(NamedTuple):
    """The options that `render` and `save_turntable` share."""

    size: int | tuple[int, int] = 512
    step: float = 1
    mode: Mode = "max"
    roi: Roi = None
    cut: tuple[ArrayLike, ArrayLike] | None = None
    threshold: float | None = None
    normals: Field | None = None
    mu: float | None = None
    where: Mask | None = None


def render(
    field: Field,
    direction: ArrayLike | Tensor,
    *,
    size: int | tuple[int, int] = 512,
    step: float = 1,
    mode: Mode = "max",
    roi: Roi = None,
    cut: tuple[ArrayLike, ArrayLike] | None = None,
    threshold: float | None = None,
    normals: Field | None = None,
    mu: float | None = None,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Tensor:
    """Make a 3-D picture by casting parallel rays through a field at its full resolution.

    The picture is laid out as `sample_plane` lays out the plane across `direction` through the
    region's middle voxel, `start + shape // 2`. "max" and "lit" meet every voxel that a ray
    crosses. "mean" and "radiograph" take evenly spaced samples, one on each plane of the axis along
    which the rays run most steeply.

    Args:
        direction: The z, y, x along which the rays run, away from the viewer, in real space.
        size: The picture's side in pixels, or its rows and columns.
        step: Voxels from one pixel to the next.
        mode: "max", "mean" or "radiograph" of the voxels on each ray, as in `Field.preview`. With
            "lit" a ray stops at the first opaque voxel, and a lamp shows the shape of that surface.
        roi: The region to show. None is all that is loaded.
        cut: A point and a normal. All on the side to which the normal points is taken away.
        threshold: For "lit". A voxel is opaque from this value upwards, or in a signed distance
            from it downwards. In a difference, the size of a change counts. None takes the middle
            of the usual values, or 0 in a signed distance. Normals are opaque where they have data.
        normals: For "lit". They give the surfaces their colour and shading.
        mu: For "radiograph", as in `Field.preview`.
        where, progress, cancel: As for `Field.preview`.

    Returns:
        What `Field.preview` gives, with NaN where a ray meets no data. For "lit" it is uint8
        `(H, W, 4)` RGBA of the first channel, transparent where a ray meets nothing.

    Example:
        >>> import napari_brickpool as bp
        >>> scan = bp.Field(bp.load(bp.demo_scan()))
        >>> bp.render(scan, (1, 1, 0), mode="lit", cut=((96, 224, 288), (0, -1, 0))).shape
        torch.Size([512, 512, 4])
    """
    options = RenderOptions(size, step, mode, roi, cut, threshold, normals, mu, where)
    report = cancellable(progress, cancel, "Rendering")
    look = usual_look(check_field(field)) if mode == "lit" else None
    subject = subject_of(field, direction, options, look)
    if look is not None:
        (surfaces := Surfaces(subject)).run(report)
        return surfaces.coloured(look)
    if not (subject.field.is_normals and mode == "mean"):
        subject = replace(subject, channels=range(field.pool.channels))
    (projection := Projection(subject)).run(report)
    return projection.values()


def subject_of(
    field: Field, direction: ArrayLike | Tensor, options: RenderOptions, look: Look | None
) -> Subject:
    """Check the arguments of `render`, and describe its picture of the first channel.

    The lit mode needs the `look`, from which it takes its usual threshold.
    """
    size, step, mode, roi, cut, threshold, normals, mu, where = options
    sampler = Sampler(field, where)
    region = field.pool.storage.select(roi)
    if mode not in MODES:
        raise BrickpoolError(f"There is no mode {mode!r:.40}. Use one of: {', '.join(MODES)}.")
    for name, value, own in (
        ("threshold", threshold, "lit"),
        ("normals", normals, "lit"),
        ("mu", mu, "radiograph"),
    ):
        if value is not None and mode != own:
            raise BrickpoolError(f'`{name}` is for the mode "{own}", and this is "{mode}".')
    if sampler.is_normals and threshold is not None:
        raise BrickpoolError("Normals have no threshold. Render a scan, and give it `normals`.")
    if sampler.is_normals and mode != "lit":
        check_suits_normals(Options((mode,), 0))
    middle = as_triple(np.add(region.start, np.floor_divide(region.shape, 2)))
    camera = _camera(middle, _direction("a direction", direction), sampler, size, step)
    mu = None if mu is None else checks.number("mu", mu, 0, _FLOATS)
    if mode == "lit" and threshold is None and look is not None:
        threshold = usual_threshold(field.kind, look.limits)
    level = checks.number("The threshold", 0 if threshold is None else threshold, -_FLOATS, _FLOATS)
    shot = Shot(camera, region, mode, _cut(cut, sampler), level, mu)
    return Subject(sampler, shot, normals=None if normals is None else _shading(sampler, normals))


def _shading(field: Sampler, given: Field) -> Sampler:
    """Give a sampler of normals that counts the voxels of a field, which may be finer."""
    (normals := Sampler(given)).check_normals("`normals`")
    own, theirs = field.field.pool.shape, normals.field.pool.shape
    ratio = np.maximum(np.round(np.divide(own, theirs)), 1)
    if (np.abs(own / ratio - theirs) >= 1).any() or field.device != normals.device:
        raise BrickpoolError(
            f"The normals are {format_shape(theirs)} voxels on {normals.device}, and the field is "
            f"{format_shape(own)} on {field.device}. Load both from one volume on one device."
        )
    return Sampler(given, None, as_triple(1 / ratio))


def _camera(
    centre: Triple,
    direction: NDArray[np.float64],
    sampler: Sampler,
    size: int | Sequence[int],
    step: float,
) -> Camera:
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    rows, columns = (checks.count("The size", side, LONGEST_SIDE) for side in sides)
    axes = plane_axes(*tilt_and_turn(direction * sampler.sides))[:2] * checks.voxels_per_pixel(step)
    down, across, forward = map(as_triple, (*axes, direction / sampler.sides))
    return Camera(centre, down, across, forward, (rows, columns))


def _cut(given: tuple[ArrayLike, ArrayLike] | None, sampler: Sampler) -> Cut | None:
    if given is None:
        return None
    if not (hasattr(given, "__len__") and len(given) == 2):
        raise BrickpoolError(
            "Cannot use that as a cut. Give a point and a normal, each as z, y, x."
        )
    point = checks.coordinates("the cut's point", given[0], "3")
    normal = _direction("the cut's normal", given[1]) * sampler.sides
    return Cut(as_triple(point), as_triple(normal))


def _direction(name: str, given: ArrayLike | Tensor) -> NDArray[np.float64]:
    if not (vector := checks.coordinates(name, given, "3")).any():
        raise BrickpoolError(f"Cannot use 0, 0, 0 as {name}. Give z, y, x, such as (1, 0, 0).")
    vector /= np.abs(vector).max()
    return np.asarray(vector / np.linalg.norm(vector))

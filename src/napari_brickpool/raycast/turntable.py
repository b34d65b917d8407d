"""A turntable: pictures from all round a field, as one figure or as an animation."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.saving import save_animation, save_png
from napari_brickpool.analysis.targets import GIF, PNG, Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.fields.field import Field, check_field, pool_of
from napari_brickpool.io.paths import PathLike, user_path
from napari_brickpool.model.casting import Look
from napari_brickpool.model.results import RGBA_CONTRAST, Contrast, Picture, Record
from napari_brickpool.model.sections import MAX_PIXELS, Axis
from napari_brickpool.model.statistics import Options
from napari_brickpool.pool.devices import to_host
from napari_brickpool.raycast.casting import Casting, Subject
from napari_brickpool.raycast.colours import usual_look
from napari_brickpool.raycast.projection import Projection
from napari_brickpool.raycast.render import RenderOptions, subject_of
from napari_brickpool.raycast.surfaces import casting_of
from napari_brickpool.sheets import checks
from napari_brickpool.sources.inputs import inputs_of

_USUAL_VIEWS, _MOST_VIEWS, _SECONDS_PER_TURN = {PNG: 6, GIF: 36}, 360, 4
_BLACK = np.array((0, 0, 0, 255), np.uint8)


def save_turntable(
    field: Field,
    path: PathLike,
    direction: ArrayLike | Tensor,
    *,
    views: int | None = None,
    force: bool = False,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> None:
    """Save pictures from all round a field, as a `.png` figure or a `.gif` animation.

    The field turns about the one of z, y and x that stands most upright in the first picture.

    Args:
        direction: That of the first picture, as for `render`.
        views: The pictures in one turn. None takes 6 for a figure and 36 for an animation.
        force: Whether to replace a file that is no earlier export.
        options: Those of `render`, such as `mode`, `size` and `cut`.

    Example:
        >>> import napari_brickpool as bp
        >>> scan = bp.Field(bp.load(bp.demo_scan()))
        >>> bp.save_turntable(scan, "turn.gif", (1, 2, 0), views=4, mode="lit", size=200, step=4)
    """
    look, report = usual_look(check_field(field)), cancellable(progress, cancel, "Saving")
    subject = subject_of(field, direction, RenderOptions(**options), look)
    write_turntable(subject, look, Target(user_path(path), force), views, report)


def write_turntable(
    subject: Subject, look: Look, target: Target, views: int | None, progress: Progress
) -> None:
    shot, samplers = subject.shot, [each for each in (subject.field, subject.normals) if each]
    pools = (pool_of(each) for own in samplers for each in (own.field, own.where))
    target = target.protecting(inputs_of(pool.storage.source for pool in pools if pool))
    target.check(tuple(_USUAL_VIEWS))
    count = _USUAL_VIEWS[target.suffix] if views is None else views
    count = checks.count("The number of views", count, _MOST_VIEWS)
    if count * np.prod(shot.camera.size) > MAX_PIXELS:
        raise BrickpoolError(
            f"A turntable may have {MAX_PIXELS:,} pixels in all. Take fewer or smaller views."
        )
    if subject.field.is_normals and shot.mode == "max":
        raise BrickpoolError('The maximum of normals has no colours. Use "lit" or "mean".')
    has_threshold = shot.mode == "lit" and not subject.field.is_normals
    about = ", cut open" * bool(shot.cut) + f", threshold {shot.threshold:.4g}" * has_threshold
    pictures: list[Picture] = []
    for index in range(count):
        degrees, camera = 360 * index / count, shot.camera
        progress(index, count, "")
        turned = replace(shot, camera=camera.turned(degrees, subject.field.sides))
        casting = casting_of(replace(subject, shot=turned))
        casting.run(lambda *_: progress(len(pictures), count, ""))
        if isinstance(casting, Projection) and shot.mode == "radiograph":
            shot = replace(shot, mu=casting.mu)  # all views share the attenuation of the first
        picture = _picture(casting, look, is_figure=target.suffix == PNG)
        record = _record(replace(subject, shot=shot), look)
        place = {"section": f"3-D view of {shot.region}{about}, turned by {degrees:.4g}°"}
        pictures.append(replace(picture, record=record | place))
    if target.suffix == PNG:
        save_png(target, pictures, record)
    else:
        save_animation(target, [each.pixels for each in pictures], _SECONDS_PER_TURN, record)


def _picture(casting: Casting, look: Look, *, is_figure: bool) -> Picture:
    """A figure keeps the values if it can, so that it has a colour bar."""
    mode, look = casting.shot.mode, look.for_mode(casting.shot.mode)
    if is_figure and isinstance(casting, Projection) and not casting.field.is_normals:
        contrast = Contrast(look.limits, look.limits)
        return Picture(mode, to_host(casting.values()), "gray", contrast, colours=look.colours)
    rgba = to_host(casting.coloured(look))
    return Picture(mode, np.where(rgba[..., 3:] > 0, rgba, _BLACK), None, RGBA_CONTRAST)


def _record(subject: Subject, look: Look) -> Record:
    field, shot = subject.field.field, subject.shot
    options = Options((shot.mode,), 0, mu=shot.mu)
    computation = Computation(field, shot.region, options, pool_of(subject.field.where))
    steps = np.linalg.norm(shot.camera.axes[:2], axis=1).tolist()
    lengths = np.linalg.norm(shot.camera.axes[:2] * (field.voxel_size_um or np.nan), axis=1)
    rows, columns = (
        Axis(f"{way}, voxels", 0, *own)._asdict()
        for way, *own in zip(("down", "across"), steps, shot.camera.size, strict=True)
    )
    has_directions, has_threshold = subject.field.is_normals, shot.mode == "lit"
    return computation.record(
        axis=None,
        unit="transmission" if shot.mode == "radiograph" else field.unit,
        direction=list(shot.camera.forward),
        cut=shot.cut and [list(shot.cut.point), list(shot.cut.normal)],
        threshold=shot.threshold if has_threshold and not has_directions else None,
        colouring=look.colouring.value if has_directions or subject.normals else None,
        pixel_size_um=lengths.tolist() if field.voxel_size_um else None,
        rows=rows,
        columns=columns,
    )

"""`export`: a slice, previews or a table of a field, computed and written."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.analysis import saving
from napari_brickpool.analysis.annotations import Annotations, GivenMarks, annotations_of
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.contrast import ContrastProbe
from napari_brickpool.analysis.measuring import Measurement
from napari_brickpool.analysis.preview import Answer
from napari_brickpool.analysis.reading import masked_voxels
from napari_brickpool.analysis.rendering import plane_pictures, preview_pictures
from napari_brickpool.analysis.targets import CSV, IMAGE_SUFFIXES, PNG, Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import AXES, Roi
from napari_brickpool.fields.field import Field, Mask, check_field, mask_storage, pool_of
from napari_brickpool.io.paths import PathLike, user_path
from napari_brickpool.model.index_lists import Picked
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.results import Colouring, Picture, Record
from napari_brickpool.model.statistics import PLANES, TABLES, Options, check_statistics
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.offsets import Cells, Map


def export(
    field: Field,
    path: PathLike,
    statistic: str | Iterable[str],
    *,
    axis: int | str = 0,
    roi: Roi = None,
    skip_no_data: bool = True,
    where: Mask | None = None,
    slices: Picked | None = None,
    offset: Map | None = None,
    cells: Cells | None = None,
    mu: float | None = None,
    marks: GivenMarks | None = None,
    position: ArrayLike | None = None,
    force: bool = False,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> list[Path]:
    """Write a result with a record of its source, region and statistic, and list the files.

    Args:
        path: `.npy`, `.tif`, `.png` or CSR `.npz`; for a table `.csv`.
        statistic: One or more of `Field.preview`, whose options apply. Or "slice", the one plane
            along `axis` that `roi` holds. Or "spacing", that plane's sheet spacing in µm. Or
            the table "histogram", "summary", "rose" or "profile".
        marks: For a PNG, the points to ring: what `read_points` gives, or `(N, 3)` z, y, x in the
            field's voxels. Each is labelled with its "note", or else its "winding".
        position: For a PNG, the z, y, x in the field's voxels at which to draw a crosshair.
        force: Also replace files that are no earlier export. What the field was packed from, its
            mask, the offset and the cells are never replaced.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> files = bp.export(field, "mean.tif", "mean", roi="z 90:100")
    """
    names = tuple(statistic) if isinstance(statistic, list | tuple) else (statistic,)
    if not (is_plain := any(name in (*PLANES, *TABLES) for name in names)):
        names = check_statistics(statistic)
    elif len(names) > 1:
        raise BrickpoolError(
            "A slice or a table goes into a file of its own. Export one at a time."
        )
    if is_plain and (not skip_no_data or any(o is not None for o in (slices, offset, cells, mu))):
        raise BrickpoolError(f"A {names[0]} takes only axis, roi and where. Leave the rest out.")
    options = Options(
        names, check_field(field).axis_index(axis), skip_no_data, slices, offset, cells, mu
    )
    region, mask = check_field(field).pool.storage.select(roi), pool_of(where)
    if (checked := mask_storage(mask)) is not None:
        field.pool.storage.check_mask(checked, region)
    computation = Computation(field, region, options, mask)
    report, target = cancellable(progress, cancel, "The export"), Target(user_path(path), force)
    if marks is None and position is None:
        return [Path(each.path) for each in write(computation, target, report)]
    if target.suffix != PNG:
        raise BrickpoolError(
            f"Marks and a position are drawn only in a PNG, and {target.path.name} is none. "
            "End the name in .png, or leave them out."
        )
    notes = annotations_of(marks, position, field.constants)
    return [Path(write_figure([computation], target, report, notes=notes).path)]


def write(
    computation: Computation,
    target: Target,
    progress: Progress,
    colouring: Colouring = Colouring.DIRECTION,
    restyle: Callable[[Picture], Picture] = lambda picture: picture,
) -> list[Written]:
    names = computation.options.statistics
    if target.suffix == PNG and names[0] not in TABLES:
        return [write_figure([computation], target, progress, colouring, restyle)]
    targets = (target := target.protecting(computation.inputs())).split(names)
    for each in targets:
        each.check([CSV] if names[0] in TABLES else IMAGE_SUFFIXES)
    if names[0] in TABLES:
        return [_write_table(computation, target, progress)]
    if names[0] in PLANES:
        values, record = _plane(computation)
        return [saving.save_values(target, to_host(values), record)]
    answer = Answer(computation, progress)
    side = {"is_corrected": answer.has_offset}
    return [
        saving.save_values(
            each, to_host(answer.values(name, **side)), answer.record_of(name, **side)
        )
        for each, name in zip(targets, names, strict=True)
    ]


def write_figure(
    computations: Sequence[Computation],
    target: Target,
    progress: Progress,
    colouring: Colouring = Colouring.DIRECTION,
    restyle: Callable[[Picture], Picture] = lambda picture: picture,
    notes: Annotations | None = None,
) -> Written:
    """Write the pictures of all computations into one PNG."""
    names = dict.fromkeys(name for each in computations for name in each.options.statistics)
    if tables := [name for name in names if name in TABLES]:
        raise BrickpoolError(f"A {tables[0]} is a table, and cannot be shown in a figure.")
    target = target.protecting(place for each in computations for place in each.inputs())
    target.check([PNG])
    made = [_pictures(each, progress, colouring) for each in computations]
    pictures = _matched([picture for own, _ in made for picture in own])
    first = made[0][1]
    shared = {key: first[key] for key in first if all(r.get(key) == first[key] for _, r in made)}
    record = shared | {"source": first["source"], "statistic": ",".join(names)}
    saving.save_png(target, list(map(restyle, pictures)), record, notes)
    return saving.written(target.path, record, ", ".join(dict.fromkeys(p.title for p in pictures)))


def _pictures(
    computation: Computation, progress: Progress, colouring: Colouring
) -> tuple[list[Picture], Record]:
    field, name = computation.field, computation.options.statistics[0]
    if name in PLANES:
        values, record = _plane(computation)
        pictures = [
            replace(p, record=record) for p in plane_pictures(field, name, values, colouring)
        ]
    else:
        answer = Answer(computation, progress)
        pictures, record = preview_pictures(answer, colouring), answer.record
    axes = {"axes": "".join(field.pool.storage.source.axis_names)}
    coloured = axes | {"colouring": colouring.value}
    return [
        replace(p, record=p.record | (axes if p.colormap else coloured)) for p in pictures
    ], record


def _matched(pictures: list[Picture]) -> list[Picture]:
    """Fit one contrast to all pictures that have the same title and unit."""
    groups: dict[tuple[str, str], list[int]] = {}
    for index, picture in enumerate(pictures):
        groups.setdefault((picture.title, picture.record["unit"]), []).append(index)
    matched = list(pictures)
    for indices in groups.values():
        if len(group := [pictures[index] for index in indices]) > 1 and group[0].colormap:
            shown = [picture for picture in group if np.isfinite(picture.pixels).any()] or group
            values = torch.from_numpy(np.concatenate([picture.pixels.ravel() for picture in shown]))
            is_centred = all(sum(picture.contrast.limits) == 0 for picture in shown)
            contrast = ContrastProbe(values).contrast(centred=is_centred)
            for index in indices:
                matched[index] = replace(pictures[index], contrast=contrast)
    return matched


def _plane(computation: Computation) -> tuple[Tensor, Record]:
    field, region, axis = computation.field, computation.region, computation.options.axis
    if region.shape[axis] != 1:
        raise BrickpoolError(
            f"A slice is one plane, and the region has {region.shape[axis]} along {AXES[axis]}. "
            "Give a region such as np.s_[100:101], or another axis."
        )
    stored = masked_voxels(field, region.slices, computation.where)
    values = field.codec.decode(stored).squeeze(axis - 3)
    if computation.options.statistics[0] == "spacing":
        return field.spacing_um(values), computation.record(unit="micrometres")
    return values, computation.record(unit=field.unit)


def _write_table(computation: Computation, target: Target, progress: Progress) -> Written:
    (name,), field = computation.options.statistics, computation.field
    measured = Measurement.of(computation, progress)
    unit = None if name == "rose" else field.unit
    saving.save_table(target, getattr(measured, name)(), computation.record(unit=unit))
    return Written(str(target.path), name, "a table")

"""`export`: a slice, previews or a table of a field, computed and written."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from napari_brickpool.analysis import saving
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.measuring import Measurement
from napari_brickpool.analysis.preview import Answer
from napari_brickpool.analysis.reading import masked_voxels
from napari_brickpool.analysis.rendering import plane_pictures, preview_pictures
from napari_brickpool.analysis.sparse import to_csr
from napari_brickpool.analysis.targets import CSR, CSV, IMAGE_SUFFIXES, PNG, Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import AXES, Roi, format_shape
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
    report = cancellable(progress, cancel, "The export")
    return [Path(each.path) for each in write(computation, Target(user_path(path), force), report)]


def write(
    computation: Computation,
    target: Target,
    progress: Progress,
    colouring: Colouring = Colouring.DIRECTION,
    restyle: Callable[[Picture], Picture] = lambda picture: picture,
) -> list[Written]:
    names, is_png = computation.options.statistics, target.suffix == PNG
    targets = (target := target.protecting(computation.inputs())).split(names)
    for each in targets:
        each.check([CSV] if names[0] in TABLES else IMAGE_SUFFIXES)
    if names[0] in TABLES:
        return [_write_table(computation, target, progress)]
    if (name := names[0]) in PLANES:
        values, record = _plane(computation), computation.record(unit=computation.field.unit)
        if name == "spacing":
            values, record["unit"] = computation.field.spacing_um(values), "micrometres"
        if not is_png:
            return [write_values(target, values, record)]
        pictures = [
            replace(p, record=record)
            for p in plane_pictures(computation.field, name, values, colouring)
        ]
    else:
        answer = Answer(computation, progress)
        if not is_png:
            side = {"is_corrected": answer.has_offset}
            return [
                write_values(each, answer.values(name, **side), answer.record_of(name, **side))
                for each, name in zip(targets, names, strict=True)
            ]
        pictures, record = preview_pictures(answer, colouring), answer.record
    saving.save_png(target, list(map(restyle, pictures)), record)
    return [_written(target.path, record, ", ".join(picture.title for picture in pictures))]


def _written(path: Path, record: Record, content: str) -> Written:
    if "brightest_index" in record:
        content += f"; the brightest is {record['axis']} = {record['brightest_index']}"
    if "mu" in record:
        content += f"; mu = {record['mu']:g}"
    return Written(str(path), record["statistic"], content)


def _plane(computation: Computation) -> Tensor:
    region, axis = computation.region, computation.options.axis
    if region.shape[axis] != 1:
        raise BrickpoolError(
            f"A slice is one plane, and the region has {region.shape[axis]} along {AXES[axis]}. "
            "Give a region such as np.s_[100:101], or another axis."
        )
    stored = masked_voxels(computation.field, region.slices, computation.where)
    return computation.field.codec.decode(stored).squeeze(axis - 3)


def write_values(target: Target, values: Tensor, record: Record) -> Written:
    record = record | {"shape": list(values.shape)}
    if target.suffix == CSR:
        saving.save_csr(target, to_csr(values), record)
    else:
        saving.save_array(target, to_host(values), record)
    dtype = str(values.dtype).removeprefix("torch.")
    return _written(target.path, record, f"{format_shape(values.shape)} {dtype}, {record['unit']}")


def _write_table(computation: Computation, target: Target, progress: Progress) -> Written:
    (name,), field = computation.options.statistics, computation.field
    measured = Measurement.of(computation, progress)
    unit = None if name == "rose" else field.unit
    saving.save_table(target, getattr(measured, name)(), computation.record(unit=unit))
    return Written(str(target.path), name, "a table")

"""The slow work behind the tabs: plain functions, which run on workers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis import saving
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.targets import PNG, Target
from napari_brickpool.core.progress import Progress
from napari_brickpool.model.picture import Colouring, Picture
from napari_brickpool.model.records import Record
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Triple

if TYPE_CHECKING:
    from torch import Tensor

    from napari_brickpool.sheets.sampler import Sampler
    from napari_brickpool.sheets.sections import Section

StepFor = Callable[[float], float]
"""From a picture's area in voxels to its step."""
Builder = Callable[[StepFor, Any], "Section"]
"""Also takes the device."""

_USUAL_PIXELS, _FINEST_STEP = 2**20, 0.5


@dataclass(frozen=True)
class Request:
    build: Builder
    sampler: "Sampler"
    subject: str
    step: float
    """0 takes one that suits the size."""
    thickness: int
    statistic: str
    colouring: Colouring

    def step_for(self, area: float) -> float:
        fitting = max(math.sqrt(area / _USUAL_PIXELS), _FINEST_STEP)
        return self.step or float(2 ** math.ceil(math.log2(fitting)))


@dataclass(frozen=True)
class Sampled:
    request: Request
    section: "Section"
    values: "Tensor"
    pictures: list[Picture]
    record: Record

    def point(self, pixel: tuple[int, int]) -> Triple:
        return self.section.point(*pixel, self.request.sampler.device)


def sample_section(request: Request, progress: Progress) -> Sampled:
    from napari_brickpool.analysis.rendering import section_pictures
    from napari_brickpool.sheets.sections import angles, resample

    sampler, statistic = request.sampler, request.statistic
    section = request.build(request.step_for, sampler.device)
    if statistic == "angle":
        values = angles(sampler, section, progress)
    else:
        values = resample(sampler, section, request.thickness, statistic, progress)
    size = np.multiply(sampler.field.voxel_size_um or math.nan, sampler.ratio)
    is_calibrated = section.is_to_scale and np.allclose(size, size[0])
    axes = {"rows": section.rows, "columns": section.columns}
    record = record_of(
        sampler,
        statistic,
        unit=sampler.field.codec.unit_of(statistic),
        section=section.description,
        thickness=request.thickness,
        pixel_size_um=[float(size[0] * a.step) for a in axes.values()] if is_calibrated else None,
        **{name: axis._asdict() for name, axis in axes.items()},
    )
    pictures = section_pictures(sampler.field, statistic, values, request.colouring)
    pictures = [replace(picture, record=record) for picture in pictures]
    return Sampled(request, section, values, pictures, record)


def record_of(sampler: "Sampler", statistic: str, **findings: Any) -> Record:
    from napari_brickpool.fields.field import pool_of

    field = sampler.field
    query = Computation(
        field, field.pool.storage.region, Options((statistic,), 0), pool_of(sampler.where)
    )
    return query.record(axis=None, **findings)


def save_section(sampled: Sampled, pictures: list[Picture], target: Target) -> Path:
    from napari_brickpool.analysis.export import write_values

    if target.suffix == PNG:
        saving.save_png(target, pictures, sampled.record)
    else:
        write_values(target, sampled.values, sampled.record)
    return target.path


def save_table(table: dict[str, NDArray[Any]], record: Record, target: Target) -> Path:
    saving.save_table(target, table, record)
    return target.path

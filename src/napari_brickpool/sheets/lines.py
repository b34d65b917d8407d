"""Profiles along a line, and the windings that it crosses."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.fields.field import Field, Mask
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.results import Table
from napari_brickpool.model.units import DENSITY_UNIT, Name
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler, degrees_between, precise

STEP, MAX_SAMPLES = 0.25, 2**22


@dataclass(frozen=True)
class Pieces:
    """A line, with each of its legs cut into equal pieces."""

    middles: NDArray[np.float64]
    spans: NDArray[np.float64]
    """The middle of each piece and its vector are both shaped `(N, 3)`."""

    @classmethod
    def of(cls, points: ArrayLike | Tensor, step: float = STEP) -> Self:
        corners = checks.coordinates("a line", points, "N, 3")
        legs = np.diff(corners, axis=0)
        counts = np.ceil(np.linalg.norm(legs, axis=1) / checks.voxels_per_pixel(step)).astype(int)
        if not counts.any():
            raise BrickpoolError("The line has no length. Give two or more different points.")
        if counts.sum() > MAX_SAMPLES:
            raise BrickpoolError(
                f"The line would take {counts.sum():,} samples, and the limit is {MAX_SAMPLES:,}. "
                "Check its points."
            )
        leg = np.arange(len(legs)).repeat(counts)
        spans = legs[leg] / counts[leg, None]
        passed = np.arange(len(leg)) - (counts.cumsum() - counts)[leg] + 0.5
        return cls(corners[leg] + passed[:, None] * spans, spans)

    @property
    def lengths(self) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(self.spans, axis=1))


def sample_line(
    field: Field, points: ArrayLike | Tensor, *, step: float = STEP, where: Mask | None = None
) -> Table:
    """Sample straight legs through `points`, `(N, 3)` z, y, x, at most `step` voxels apart.

    Each has its `distance` in voxels, `z`, `y`, `x` and `value`. Normals have `normal_z`,
    `normal_y`, `normal_x` and `degrees_to_line` in place of a value.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> values = bp.sample_line(field, [(96, 224, 300), (96, 224, 500)])["value"]
    """
    return line_profile(Sampler(field, where), Pieces.of(points, step))


def count_windings(
    density: Field, normals: Field, points: ArrayLike | Tensor, *, where: Mask | None = None
) -> dict[str, float]:
    """Estimate the `windings` that a line through `points` crosses, in either direction.

    It leaves out the `gap_share` of the line's `length` at which either field has no data, and is
    NaN if that is all of it.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> normals = bp.Field(bp.load(bp.demo_folder(), field="normals"))
    >>> counted = bp.count_windings(field, normals, [(96, 224, 300), (96, 224, 500)])
    """
    samplers = Sampler(density, where), Sampler(normals, where)
    if density.pool.shape != normals.pool.shape:
        shapes = " and ".join(format_shape(each.pool.shape) for each in (density, normals))
        raise BrickpoolError(f"The fields are {shapes} voxels. Give two of the same shape.")
    return windings(*samplers, Pieces.of(points))


def line_profile(sampler: Sampler, pieces: Pieces) -> Table:
    table = {"distance": pieces.lengths.cumsum() - pieces.lengths / 2}
    table |= dict(zip("zyx", pieces.middles.T, strict=True))
    values = values_at(sampler, pieces.middles)
    if sampler.is_normals:
        normals = torch.from_numpy(np.stack(list(values.values()), 1, dtype=float))
        tangents = torch.from_numpy(pieces.spans * sampler.sides)
        values["degrees_to_line"] = degrees_between(normals, tangents).numpy()
    return table | values


def values_at(sampler: Sampler, points: NDArray[np.floating]) -> Table:
    """Sample points, and give a column for each part of the field's value."""
    values = to_host(sampler(precise(points, sampler.device))).T
    names = [f"value_{each}" for each in range(len(values))] if len(values) > 1 else ["value"]
    names = [f"normal_{axis}" for axis in "zyx"] if sampler.is_normals else names
    return dict(zip(names, values, strict=True))


def why_no_windings(density: Field) -> str | None:
    if density.kind is not Kind.GRADIENT_MAGNITUDE:
        return f"Counting windings needs the gradient magnitude, and this is {density.kind.label}."
    if density.unit != DENSITY_UNIT or density.constants.known(Name.BASE_SCALE) is None:
        return (
            "Counting windings needs the base voxels per voxel, grad_mag_factor and "
            "grad_mag_encode_scale. Add the dataset's files that give them, or type them under "
            "Units… in the dock."
        )
    return None


def windings(density: Sampler, normals: Sampler, pieces: Pieces) -> dict[str, float]:
    """Integrate density x |n · t| along the line, by the midpoint rule."""
    normals.check_normals("Counting windings")
    if lack := why_no_windings(density.field):
        raise BrickpoolError(lack)
    base = density.field.constants.found[Name.BASE_SCALE]
    densities, axes = (to_host(f(precise(pieces.middles, f.device))) for f in (density, normals))
    crossed = densities[:, 0] * np.abs((axes * pieces.spans * density.ratio * base.zyx).sum(1))
    is_gap, lengths = np.isnan(crossed), pieces.lengths
    return {
        "windings": math.nan if is_gap.all() else float(np.nansum(crossed)),
        "gap_share": float(lengths[is_gap].sum() / lengths.sum()),
        "length": float(lengths.sum()),
    }

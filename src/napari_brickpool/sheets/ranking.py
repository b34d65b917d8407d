"""Surfaces in the order of their disagreement with the stored normals."""

import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.fields.field import Field, Mask
from napari_brickpool.model.positions import Frame
from napari_brickpool.model.results import Table
from napari_brickpool.model.sections import Grid
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets.checks import NO_QUAD, as_grid, spacing, valid_quads
from napari_brickpool.sheets.mesh import Mesh
from napari_brickpool.sheets.sampler import Sampler, precise

_VOXELS_APART, _MOST_PER_SIDE = 4, 8
"""Samples lie about so many voxels apart, and a quad's side has so many at most."""
_BATCH, _SAMPLES_AT_ONCE = 2**22, 2**19
_NO_NORMAL = "It meets no stored normal, or has no area."
_SCORES = ("median_degrees", "p90_degrees", "coverage", "z", "y", "x")


@dataclass(frozen=True)
class _Patch:
    index: int
    grid: Grid
    quads: NDArray[np.bool_]
    count: int
    per_side: int

    @classmethod
    def of(cls, index: int, grid: Grid) -> Self:
        count = int((quads := valid_quads(grid)).sum())
        wanted = math.ceil(max(spacing(grid, quads)) / _VOXELS_APART) if count else 1
        most = min(_MOST_PER_SIDE, math.isqrt(_BATCH // max(count, 1)))
        return cls(index, grid, quads, count, max(min(wanted, most), 1))

    @property
    def samples(self) -> int:
        return self.count * self.per_side**2


def check_surfaces(
    normals: Field,
    surfaces: Mapping[str, ArrayLike | Tensor],
    *,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Table:
    """Rank surfaces in a table: the worst `p90_degrees` first, and last those with no normal.

    `median_degrees` and `p90_degrees` are of the angle to the stored normals, and `z`, `y`, `x` a
    place with the latter. `coverage` is the share of samples that met a normal, and `quads` counts
    the valid ones.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="normals"))
    >>> surfaces = bp.read_surfaces(bp.demo_folder() / "traces/patches", field)
    >>> worst = bp.check_surfaces(field, surfaces)["surface"][0]
    """
    if not isinstance(surfaces, Mapping):
        raise BrickpoolError("Give the surfaces by their names, as `read_surfaces` does.")
    return rank(Sampler(normals, where), surfaces, cancellable(progress, cancel, "The check"))


def rank(normals: Sampler, surfaces: Mapping[str, Any], progress: Progress) -> Table:
    normals.check_normals("Checking surfaces")
    scores, quads = np.full((len(surfaces), len(_SCORES)), np.nan), np.zeros(len(surfaces), int)
    for batch in _batches(surfaces, progress):
        indices = [patch.index for patch in batch]
        scores[indices], quads[indices] = _score(normals, batch), [patch.count for patch in batch]
    names = np.array(list(surfaces), object)
    table = {"surface": names, **dict(zip(_SCORES, scores.T, strict=True)), "quads": quads}
    # By the median, noise on good surfaces would outrank one that jumps to the next sheet.
    order = np.lexsort((-table["median_degrees"], -table["p90_degrees"]))
    return {name: column[order] for name, column in table.items()}


def rank_files(
    normals: Sampler,
    grids: dict[str, Grid],
    unreadable: dict[str, str],
    frame: Frame,
    progress: Progress,
) -> Table:
    """Rank surfaces, and add each place in the files' own frame, and each surface's `problem`."""
    empty = dict.fromkeys(unreadable, np.empty((0, 0, 3), np.float32))
    table = rank(normals, grids | empty, progress)
    z, y, x = frame.from_voxels(np.stack([table[axis] for axis in "zyx"], 1)).T
    own = np.where(table["quads"], np.where(table["coverage"], "", _NO_NORMAL), NO_QUAD).tolist()
    problems = list(map(unreadable.get, table["surface"], own))
    texts = {"problem": np.array(problems, object), "frame": np.full(len(z), str(frame), object)}
    return table | {"file_x": x, "file_y": y, "file_z": z} | texts


def _batches(surfaces: Mapping[str, Any], progress: Progress) -> Iterator[list[_Patch]]:
    batch: list[_Patch] = []
    size = 0
    for index, (name, vertices) in enumerate(surfaces.items()):
        progress(index, len(surfaces), "")
        if (patch := _Patch.of(index, as_grid(vertices, f"the surface {name}"))).count:
            batch.append(patch)
            size += max(patch.samples, patch.quads.size)
        if batch and (size >= _BATCH or index == len(surfaces) - 1):
            yield batch
            batch, size = [], 0


def _score(normals: Sampler, batch: list[_Patch]) -> NDArray[np.floating]:
    """Score a batch of surfaces with the same kernel launches and one sort."""
    device = normals.device
    mesh = Mesh([patch.grid for patch in batch], [patch.quads for patch in batch], device)
    sizes = [(patch.samples, patch.count, patch.per_side) for patch in batch]
    samples, quads, per_side = torch.tensor(sizes, device=device).T.contiguous()
    ends, first_quads = samples.cumsum(0), quads.cumsum(0) - quads
    starts = ends - samples

    def locate(index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give a sample's patch, point and normal."""
        patch = torch.searchsorted(ends, index, right=True)
        own, side = index - starts[patch], per_side[patch]
        down, across = ((precise(n % side, device) + 0.5) / side for n in (own // side, own))
        return patch, *mesh.at(first_quads[patch] + own // side**2, down, across)

    def keys_of(index: Tensor) -> Tensor:
        """Make keys that sort by patch and then by angle, whose bits sort as the angle does."""
        patch, points, own = locate(index)
        return patch << 32 | normals.degrees_off(points, own).nan_to_num_(360).view(torch.int32)

    everything = torch.arange(sum(patch.samples for patch in batch), device=device)
    keys, order = torch.cat(list(map(keys_of, torch.split(everything, _SAMPLES_AT_ONCE)))).sort()
    degrees = (keys & 0xFFFFFFFF).int().view(torch.float32)
    seen = (degrees < 360).cumsum(0)[ends - 1]
    valid = seen.diff(prepend=seen.new_zeros(1))

    def percentile(percent: int) -> tuple[Tensor, Tensor]:
        """Give a percentile as NumPy does, and the sample at or just above it."""
        place = (valid - 1).clamp(min=0) * percent
        low, high = starts + place // 100, starts + (place + 99) // 100
        value = degrees[low].lerp(degrees[high], place % 100 / 100)
        return precise(value.where(valid > 0, math.nan), device), order[high]

    (median, _), (p90, sample) = percentile(50), percentile(90)
    columns = median, p90, precise(valid, device) / samples, *locate(sample)[1].T
    return to_host(torch.stack(columns, 1))

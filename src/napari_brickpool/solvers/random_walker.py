"""`random_walker`: labels for a whole region, from a few painted seeds."""

import math
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from torch import Tensor

from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.errors import BrickpoolError, DoesNotFit
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Region, Roi, Shape, format_shape, triple
from napari_brickpool.core.sizes import Budget, format_size
from napari_brickpool.fields.field import Field, Mask, check_field, pool_of
from napari_brickpool.kernels.tensors import allocate, as_values
from napari_brickpool.model.solving import BETA, MAX_LABELS, check_size_to_label
from napari_brickpool.pool.devices import float64_device, memory_budget, to_host
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.solvers.conjugate_gradients import NotConverged, conjugate_gradients
from napari_brickpool.solvers.graphs import GridGraph, ends_of
from napari_brickpool.solvers.multigrid import Multigrid
from napari_brickpool.sources.alignment import whole_ratio

_AXES: list[Shape] = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
_DIAGONALS: list[Shape] = [(1, 1, 0), (1, -1, 0), (1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1)]
"""With steps along the axes alone, none would lie within a sheet that leans by 45°."""
_LEAST_WEIGHT = 1e-10
"""As in scikit-image."""
_ACROSS, _SHARPNESS = 0.001, 24
"""A step at the angle a to the sheet weighs `_ACROSS` + exp(-`_SHARPNESS` sin² a) times as much."""
_TOLERANCE, _MOST_STEPS = 5e-6, 1000
_VOXEL_BYTES, _STEP_BYTES = 132, 16
"""What a solve holds for each voxel besides its probabilities, and how much each step adds."""


def random_walker(
    field: Field,
    seeds: ArrayLike | Tensor,
    *,
    roi: Roi = None,
    beta: float = BETA,
    normals: Field | None = None,
    with_probabilities: bool = False,
    where: Mask | None = None,
    memory: float | str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Any:
    """Give each voxel the label of the seeds that a random walk from it most likely meets first.

    Args:
        field: A scalar field. A step between two voxels is the less likely the more they differ.
        seeds: Whole numbers in the region's shape: a label, 0 for unknown, or -1 for a wall.
        roi: The region. None is all that is loaded.
        beta: How hard it is to cross an edge in the image. It is the `beta` of scikit-image.
        normals: With them, steps along the sheets are favoured, which parts sheets that touch.
        with_probabilities: Also return float32 `(labels, dz, dy, dx)`, by ascending label.
        where, progress, cancel: As for `Field.preview`.
        memory: A cap for the work, as for `load`. A region that needs more raises `DoesNotFit`.

    Returns:
        The labels in NumPy, with the shape and type of `seeds`. Unpainted voxels stay 0 where
        there is no data, and where no seed can be reached. A solve that does not converge raises
        `BrickpoolError`.

    Example:
        >>> import numpy as np, napari_brickpool as bp
        >>> image, seeds = np.zeros((8, 8, 8), np.uint8), np.zeros((8, 8, 8), int)
        >>> image[5:], seeds[0, 0, 0], seeds[7, 7, 7] = 100, 1, 2
        >>> bp.random_walker(bp.Field(bp.load(image)), seeds)[:, 4, 4].tolist()
        [1, 1, 1, 1, 1, 2, 2, 2]
    """
    image = MaskedField(check_field(field), pool_of(where))
    region, budget = field.pool.storage.select(roi), memory_budget(field.pool.device, memory)
    sampler = None if normals is None else Sampler(normals)
    report = cancellable(progress, cancel, "Labelling")
    labels, probabilities = walk(image, region, seeds, beta, sampler, budget, report)
    return (labels, probabilities) if with_probabilities else labels


def walk(
    image: MaskedField,
    region: Region,
    given: Any,
    beta: float,
    normals: Sampler | None,
    budget: Budget,
    progress: Progress,
) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Give the labels, and the probability of each."""
    field, storage = image.field, image.field.pool.storage
    if field.kind.is_directional:
        raise BrickpoolError("A random walker needs a scan or another scalar field, not normals.")
    image.check(region)
    seeds, beta = _checked_seeds(given, region), checks.number("beta", beta, 0)
    steps, names = _AXES + _DIAGONALS * bool(normals), np.unique(seeds[seeds > 0])
    if not 2 <= len(names) <= MAX_LABELS:
        raise BrickpoolError(
            f"The seeds hold {len(names):,} label(s). Paint from 2 to {MAX_LABELS}, such as one "
            "for each sheet and one for the air."
        )
    each = _VOXEL_BYTES + _STEP_BYTES * len(steps) + 4 * len(names) + 8 * field.pool.channels
    if (need := each * seeds.size) > budget.for_one:
        raise DoesNotFit(
            f"Labelling {region} needs {format_size(need)}, but only {format_size(budget.for_one)} "
            f"may be used ({budget.origin}). Choose a smaller region."
        )
    progress(0, 0, "weighing the steps")
    device = float64_device(storage.device)
    values = as_values(image.stored(region), field.codec.format).to(device)
    is_open = _reachable(to_host(values.isfinite().all(0)) & (seeds >= 0), seeds)
    sides = Sampler(field).sides_in_shortest
    weights = allocate((len(steps) + 1, *region.shape), torch.float32, device, 0)
    _weigh(weights, steps, _in_range(values, storage.source.own_dtype), sides, beta)
    del values
    own, is_painted = is_open.astype(np.int16) - 1, is_open & (seeds > 0)
    own[is_painted] = np.searchsorted(names, seeds[is_painted]) + 1
    if len(lost := np.setdiff1d(names, seeds[is_painted])):
        raise BrickpoolError(
            f"All seeds of the label {lost[0]:.0f} lie where there is no data. Paint some "
            "on the data."
        )
    graph, marks = GridGraph(storage.kernels, steps, weights), torch.from_numpy(own).to(device)
    _keep_edges(graph, marks >= 0)
    if normals is not None:
        _limit_diagonals(graph)
        _favour_sheets(weights, steps, _normals_in(normals, field, region).to(device), sides)
    try:
        solved = _probabilities(graph, marks, len(names), progress)
    except NotConverged as error:
        raise NotConverged(f"{error} Lower beta, or add seeds.") from None
    labels = names[to_host(solved.max(0).indices.byte())]
    np.copyto(labels, seeds, where=own != 0)
    return labels, to_host(solved)


def _checked_seeds(given: Any, region: Region) -> NDArray[Any]:
    check_size_to_label(region)
    seeds = np.asarray(given.detach().cpu() if isinstance(given, Tensor) else given)
    if seeds.dtype.kind not in "iu" and not (seeds.dtype.kind == "f" and (seeds % 1 == 0).all()):
        raise BrickpoolError(
            f"The seeds are of the type {seeds.dtype}. Give an array of whole numbers with 0 for "
            "unknown, such as the data of a Labels layer."
        )
    if seeds.shape != region.shape:
        raise BrickpoolError(
            f"The seeds are {format_shape(seeds.shape)}, and the region {region} is "
            f"{format_shape(region.shape)}. Give seeds in the region's shape."
        )
    return seeds


def _reachable(is_open: NDArray[np.bool_], seeds: NDArray[Any]) -> NDArray[np.bool_]:
    """Leave out the islands that hold no seed, for which there is no answer."""
    if is_open.all():
        return is_open
    islands, count = ndimage.label(is_open)
    is_seeded = np.bincount(islands[seeds > 0], minlength=count + 1) > 0
    return np.asarray(is_seeded[islands] & is_open)


def _in_range(values: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Scale integers as scikit-image does, since its `beta` depends on that."""
    if dtype.kind not in "iu":
        return values
    limits = np.iinfo(dtype)
    return values.mul_((1 + (limits.min < 0)) / (float(limits.max) - limits.min))


def _weigh(
    weights: Tensor, steps: list[Shape], values: Tensor, sides: NDArray[np.float64], beta: float
) -> None:
    is_finite = values.isfinite()
    spread = (
        float((values if is_finite.all() else values[is_finite]).double().std(correction=0)) or 1
    )
    scale = -beta / (10 * spread * math.sqrt(len(values)))
    for own, step in zip(weights, steps, strict=False):
        here, there = ends_of(step, triple(values.shape[1:]))
        squares = (values[:, *there] - values[:, *here]).square_().sum(0)
        exponents = squares.mul_(scale / np.square(step * sides).sum()).clamp_(min=-50)
        own[here] = exponents.exp_().add_(_LEAST_WEIGHT).nan_to_num_(0)


def _keep_edges(graph: GridGraph, is_kept: Tensor) -> None:
    for own, step in zip(graph.weights, graph.steps, strict=False):
        here, there = ends_of(step, graph.shape)
        own[here].masked_fill_(~(is_kept[here] & is_kept[there]), 0)


def _limit_diagonals(graph: GridGraph) -> None:
    """Make no diagonal step easier than the better way round its corner.

    It would otherwise slip between two voxels of a slanted wall, or of a thin edge.
    """
    for own, step in zip(graph.weights[len(_AXES) :], _DIAGONALS, strict=False):
        (here, there), (first, second) = ends_of(step, graph.shape), np.flatnonzero(step)
        one, other = (*there[:second], *here[second:]), (*here[:second], *there[second:])
        # An edge's weight is kept by its lower end.
        early, late = (here, one) if step[second] > 0 else (other, there)
        firsts, seconds = graph.weights[first], graph.weights[second]
        better = firsts[here].minimum(seconds[late]).maximum(seconds[early].minimum(firsts[other]))
        own[here].clamp_(max=better)


def _normals_in(normals: Sampler, field: Field, region: Region) -> Tensor:
    """Give `(3, dz, dy, dx)` normals at the voxels of a field, which may be finer than they are."""
    normals.check_normals("Favouring steps along the sheets")
    pool = normals.field.pool
    if (ratio := whole_ratio(field.pool.shape, pool.shape)) is None:
        raise BrickpoolError(
            f"The normals are {format_shape(pool.shape)} voxels, and the field is "
            f"{format_shape(field.pool.shape)}. Give normals of the same scan."
        )
    ends = zip(region.ends, ratio, pool.shape, strict=True)
    picks = [(torch.arange(*span) // n).clamp(max=side - 1) for span, n, side in ends]
    box = Region(triple(p[0] for p in picks), triple(p[-1] + 1 for p in picks))
    vectors = MaskedField(normals.field, pool_of(normals.where)).values(box)
    for axis, own in enumerate(picks, 1):
        if len(own) != vectors.shape[axis]:
            vectors = vectors.index_select(axis, (own - own[0]).to(vectors.device))
    return vectors


def _favour_sheets(
    weights: Tensor, steps: list[Shape], normals: Tensor, sides: NDArray[np.float64]
) -> None:
    """Where there is no normal, all steps are alike."""
    for own, step in zip(weights, steps, strict=False):
        here, there = ends_of(step, triple(normals.shape[1:]))
        length = float(np.linalg.norm(step * sides))
        unit = normals.new_tensor(step * sides / length)
        squared_sines = torch.tensordot(unit, normals, 1).square_().nan_to_num_(1 / 3)
        both = squared_sines[here] + squared_sines[there]
        own[here] *= both.mul_(-_SHARPNESS / 2).exp_().add_(_ACROSS)


def _probabilities(graph: GridGraph, marks: Tensor, count: int, progress: Progress) -> Tensor:
    """`marks` is -1 outside the graph, 0 for unknown, and else the number of a seed's label."""
    weights, is_free = graph.weights, marks == 0
    # Until it is solved, each label's row holds the weight of the edges to its seeds.
    out = allocate((count, *graph.shape), weights.dtype, weights.device)
    for label, row in enumerate(out, 1):
        flow = graph.apply((marks == label).view(-1).to(weights.dtype))
        row.copy_(flow.view(graph.shape).neg_().masked_fill_(~is_free, 0))
    _keep_edges(graph, is_free)
    weights[-1], out[-1] = out.sum(0), is_free
    multigrid = Multigrid(graph, lambda: progress(0, 0, "preparing the solve"))
    for done, row in enumerate(out[:-1]):

        def report(step: int, error: float, done: int = done) -> None:
            progress(done, count - 1, f"step {step}, error {error:.1g}")

        arguments = row.view(-1).double(), _TOLERANCE, _MOST_STEPS, report
        solution = conjugate_gradients(graph.apply, multigrid, *arguments)
        row.copy_(solution.view(graph.shape).clamp_(0, 1).masked_fill_(~is_free, 0))
        out[-1] -= row  # the last label needs no solve, as all add up to 1
    out[-1].clamp_(min=0)
    for label, row in enumerate(out, 1):
        row.masked_fill_(marks == label, 1)
    return out

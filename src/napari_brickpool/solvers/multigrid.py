"""`GridGraph`: weighted edges between the voxels of a block, and a rough inverse of its Laplacian.

The inverse is a multigrid V-cycle. Each coarser graph joins 2 x 2 x 2 nodes into one, and adds up
the edges between them.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.region import Shape, Slices, triple
from napari_brickpool.kernels.interface import Backend, allocate

_COARSEST_NODES = 600
_DAMPING = 0.85
_OVERCORRECTION = 1.2
"""A coarse node is rigid, so it moves too little."""


def padded(shape: Shape) -> Shape:
    """Make each side even, unless it is 1."""
    return triple(side + side % 2 * (side > 1) for side in shape)


def ends_of(step: Shape, shape: Shape) -> tuple[Slices, Slices]:
    """Give the nodes of a block from which a step stays inside it, and those that it reaches."""

    def reached(sign: int) -> Slices:
        z, y, x = (
            slice(max(sign * d, 0), n + min(sign * d, 0)) for d, n in zip(step, shape, strict=True)
        )
        return z, y, x

    return reached(-1), reached(1)


class GridGraph:
    def __init__(self, kernels: Backend, steps: Sequence[Shape], weights: Tensor) -> None:
        """`weights[k]` joins each node to the one `steps[k]` further, and the last to a value of 0.

        Its sides are `padded`. Each step is positive in the order of the nodes.
        """
        self._kernels, self.steps, self.weights = kernels, list(steps), weights
        self.shape = triple(weights.shape[1:])
        self._offsets = [max(int(np.dot(step, weights.stride()[1:])), 1) for step in steps]

    def apply(self, values: Tensor) -> Tensor:
        return self._kernels.laplacian(values, self.weights.flatten(1), self._offsets)

    def precondition(self, residual: Tensor) -> Tensor:
        if len(residual) <= _COARSEST_NODES:
            return self._inverse @ residual
        guess, coarse = residual * self._relaxation, self._coarser
        left = self.apply(guess).neg_().add_(residual)
        sums = left.new_zeros(coarse.shape)
        sums[self._halved] = self._summed(left.view(self.shape))
        del left
        shift = coarse.precondition(sums.view(-1)).view(coarse.shape)[self._halved]
        (z, y, _), (fz, fy, fx) = shift.shape, self._factors
        shift = torch.stack([shift] * fx, -1).view(z, 1, y, 1, -1)
        guess.view(z, fz, y, fy, -1).add_(shift, alpha=_OVERCORRECTION)
        return guess.addcmul_(self.apply(guess).sub_(residual), self._relaxation, value=-1)

    @cached_property
    def _factors(self) -> Shape:
        return triple(min(side, 2) for side in self.shape)

    @cached_property
    def _halved(self) -> tuple[slice, ...]:
        return tuple(slice(-(-side // 2)) for side in self.shape)

    def _summed(self, values: Tensor) -> Tensor:
        for axis in (n for n in range(3) if self.shape[n] > 1):
            values = torch.add(*torch.unflatten(values, axis, (-1, 2)).unbind(axis + 1))
        return values

    @cached_property
    def _relaxation(self) -> Tensor:
        """What a step of damped Jacobi multiplies the residual by. A lone node stays at 0."""
        diagonal = self.weights.sum(0)
        for own, step in zip(self.weights, self.steps, strict=False):
            here, there = ends_of(step, self.shape)
            diagonal[there] += own[here]
        return (_DAMPING / diagonal.view(-1)).nan_to_num_(0, 0, 0)

    @cached_property
    def _coarser(self) -> "GridGraph":
        half = triple(each.stop for each in self._halved)
        shape = len(self.weights), *padded(half)
        weights = allocate(shape, self.weights.dtype, self.weights.device, 0)
        inside = weights[:, *self._halved]
        inside[-1] = self._summed(self.weights[-1])
        for own, step in zip(self.weights, self.steps, strict=False):
            for corner in product(*map(range, self._factors)):
                part = own[*(slice(first, None, 2) for first in corner)]
                leap = triple(np.add(corner, step) // 2)
                if leap > (0, 0, 0):
                    inside[self.steps.index(leap)] += part
                elif any(leap):  # the edge is kept by its other end
                    here, there = ends_of(leap, half)
                    inside[self.steps.index(triple(np.negative(leap)))][there] += part[here]
        return GridGraph(self._kernels, self.steps, weights)

    @cached_property
    def _inverse(self) -> Tensor:
        weights, count = self.weights.cpu().double().numpy(), math.prod(self.shape)
        nodes, edges = np.arange(count).reshape(self.shape), np.zeros((count, count))
        for own, step in zip(weights, self.steps, strict=False):
            here, there = ends_of(step, self.shape)
            edges[nodes[here], nodes[there]] += own[here]
        edges += edges.T
        diagonal = edges.sum(1) + weights[-1].ravel()
        # The trifle keeps nodes that are all but cut off from swamping the others.
        inverse = np.linalg.inv(np.diag(diagonal * (1 + 1e-12) + (diagonal == 0)) - edges)
        return torch.tensor(inverse).to(self.weights)

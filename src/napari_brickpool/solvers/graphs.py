"""Graphs with weighted edges, whose Laplacians the random walker solves.

Each node also has an edge to the *ground*, which holds the value 0. Values are float64, because
the weights at one node may differ by a factor of 10¹³.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.region import Shape, Slices, triple
from napari_brickpool.kernels.interface import Backend

_MOST_PARTS, _LEAST_PART = 12, 2**19
"""Edges are handed out in parts, which keeps the temporaries small."""


class Edges(NamedTuple):
    """Each weight joins the node in `first` to the one in `second`."""

    first: Tensor
    second: Tensor
    weights: Tensor


class Graph(Protocol):
    @property
    def ground(self) -> Tensor:
        """The weight of each node's edge to the ground."""

    def edges(self) -> Iterator[Edges]:
        """Yield each edge once, with int64 nodes, in parts whose nodes lie close together."""

    def apply(self, values: Tensor) -> Tensor:
        """Give what flows out of each node, if the nodes hold `values`."""


def ends_of(step: Shape, shape: Shape) -> tuple[Slices, Slices]:
    """Give the nodes of a block from which a step stays inside it, and those that it reaches."""

    def reached(sign: int) -> Slices:
        z, y, x = (
            slice(max(sign * d, 0), n + min(sign * d, 0)) for d, n in zip(step, shape, strict=True)
        )
        return z, y, x

    return reached(-1), reached(1)


class GridGraph:
    """Its nodes are the voxels of a block."""

    def __init__(self, kernels: Backend, steps: Sequence[Shape], weights: Tensor) -> None:
        """`weights[k]` joins each node to the one `steps[k]` further, and the last to the ground.

        Each step is positive in the order of the nodes.
        """
        self.kernels, self.steps, self.weights = kernels, list(steps), weights
        self.shape, self.ground = triple(weights.shape[1:]), weights[-1].view(-1)
        self._offsets = [max(int(np.dot(step, weights.stride()[1:])), 1) for step in steps]

    def edges(self) -> Iterator[Edges]:
        offsets = torch.tensor(self._offsets, device=self.ground.device)
        for part in _parts(len(self.ground), len(offsets)):
            weights = self.weights.flatten(1)[:-1, part].T
            nodes, steps = weights.nonzero(as_tuple=True)
            first = nodes + part.start
            yield Edges(first, first + offsets[steps], weights[nodes, steps])

    def apply(self, values: Tensor) -> Tensor:
        return self.kernels.laplacian(values, self.weights.flatten(1), self._offsets)


@dataclass
class ListedGraph:
    """Any two of its nodes may be joined, also more than once. It lists them as int32."""

    kernels: Backend
    listed: Edges
    ground: Tensor

    def edges(self) -> Iterator[Edges]:
        for part in _parts(len(self.listed.weights)):
            first, second, weights = (each[part] for each in self.listed)
            yield Edges(first.long(), second.long(), weights)

    def apply(self, values: Tensor) -> Tensor:
        return self.kernels.listed_laplacian(values, *self.listed, self.ground)


def _parts(count: int, edges_each: int = 1) -> list[slice]:
    size = max(-(-count // _MOST_PARTS), _LEAST_PART // edges_each)
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]

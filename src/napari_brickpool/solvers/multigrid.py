"""`Multigrid`: a rough inverse of a graph's Laplacian, which preconditions conjugate gradients.

Each coarser graph joins nodes into aggregates, and adds up the edges between those. An aggregate
never reaches across a weak edge while it has a strong one to follow. So a speck that weak edges
cut off becomes one node at some level, and is solved there. With plain cubes of 2 x 2 x 2 nodes,
neither the solve nor its estimate of the error would ever notice that speck.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from napari_brickpool.solvers.graphs import Edges, Graph, GridGraph, ListedGraph

_DAMPING = 0.85
_STRONG = 0.3
"""An edge is strong if it has this share of the heaviest weight at both its ends."""
_BITS = 21
"""A node's block is one number, with this many bits each for z, y and x."""
_LOWEST_BITS = 1 << 2 * _BITS | 1 << _BITS | 1
"""Without these bits, one shift halves all three."""
_LOW_HALF = 2**32 - 1
_SHRINK, _MOST_REPEATED = 5, 4
"""A level is visited twice each time the nodes have become this many times fewer, which saves half
the steps. Only a few levels are, since each one doubles the calls on all below it."""


class Multigrid:
    def __init__(self, grid: GridGraph, on_level: Callable[[], object]) -> None:
        z, y, x = (torch.arange(side, device=grid.ground.device) for side in grid.shape)
        blocks = ((z << 2 * _BITS)[:, None, None] + (y << _BITS)[:, None] + x).view(-1)
        graph: Graph = grid
        self._levels: list[_Level] = []
        counts = [len(blocks)]  # the nodes of the finest level, and of each repeated one
        while count := len(blocks):
            on_level()
            blocks = blocks.bitwise_and_(~_LOWEST_BITS).bitwise_right_shift_(1)
            aggregates, roots = _aggregate(graph, blocks)
            if is_repeated := len(counts) <= _MOST_REPEATED and count * _SHRINK <= counts[-1]:
                counts.append(count)
            self._levels.append(_Level(graph, aggregates, len(roots), is_repeated))
            graph = ListedGraph(grid.kernels, *_contract(graph, aggregates, len(roots)))
            blocks = blocks[roots]

    def __call__(self, residual: Tensor, depth: int = 0) -> Tensor:
        guess, level = self._cycle(residual, depth), self._levels[depth]
        if level.is_repeated:
            guess -= self._cycle(level.graph.apply(guess).sub_(residual), depth)
        return guess

    def _cycle(self, residual: Tensor, depth: int) -> Tensor:
        level = self._levels[depth]
        guess = residual * level.relaxation
        if level.coarse_count:
            sums = residual.new_zeros(level.coarse_count + 1)
            sums.index_add_(0, level.aggregates, level.graph.apply(guess).sub_(residual))
            sums[:1], sums[1:] = 0, self(sums[1:], depth + 1)
            guess -= sums.index_select(0, level.aggregates)
        excess = level.graph.apply(guess).sub_(residual)
        return guess.addcmul_(excess, level.relaxation, value=-1)


class _Level:
    def __init__(
        self, graph: Graph, aggregates: Tensor, coarse_count: int, is_repeated: bool
    ) -> None:
        self.graph, self.aggregates = graph, aggregates
        self.coarse_count, self.is_repeated = coarse_count, is_repeated
        diagonal = graph.ground.clone()
        for first, second, weights in graph.edges():
            diagonal.index_add_(0, first, weights).index_add_(0, second, weights)
        self.relaxation = (_DAMPING / diagonal.double()).nan_to_num_(0, 0, 0)
        """What a step of damped Jacobi multiplies the residual by. A lone node stays at 0."""


def _aggregate(graph: Graph, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Give each node's aggregate, counted from 1 with 0 for the ground, and each one's first node.

    Strong edges join the nodes within a block. A node that is left alone follows a heavy edge.
    """
    heaviest = graph.ground.clone()
    for first, second, weights in graph.edges():
        for end in (first, second):
            heaviest.scatter_reduce_(0, end, weights, "amax")
    # Here the ground is the node 0, so all other nodes count from 1.
    nodes = torch.arange(len(blocks) + 1, device=blocks.device)
    parents, is_alone = nodes.clone(), torch.ones_like(blocks, dtype=torch.bool)
    for first, second, weights in graph.edges():
        most = heaviest.index_select(0, first).maximum(heaviest.index_select(0, second))
        is_strong = weights > most.mul_(_STRONG)
        is_strong &= blocks.index_select(0, first) == blocks.index_select(0, second)
        first, second = first[strong := is_strong.nonzero()[:, 0]], second[strong]
        is_alone[first] = is_alone[second] = False
        _join(parents, first + 1, second + 1)
    _join(parents, nodes[1:][is_alone], _partners(graph, is_alone)[is_alone])
    is_root = (roots := _roots(parents, nodes)) == nodes
    return (is_root.cumsum(0) - 1)[roots[1:]], is_root[1:].nonzero()[:, 0]


def _partners(graph: Graph, is_alone: Tensor) -> Tensor:
    """Give the far end of each lone node's heaviest edge, counted as the aggregates are.

    The weights are shaken first, or a row of equal edges would become one long aggregate.
    """

    def ranked(weights: Tensor) -> Tensor:
        return weights.view(torch.int32).long() << 32  # the bits sort as the floats do

    best, random = ranked(graph.ground), torch.Generator(is_alone.device).manual_seed(0)
    for first, second, weights in graph.edges():
        near = (is_alone[first] | is_alone[second]).nonzero()[:, 0]
        first, second, weights = first[near], second[near], weights[near]
        ranks = ranked(torch.empty_like(weights).uniform_(1, 1.5, generator=random) * weights)
        for end, other in ((first, second), (second, first)):
            best.scatter_reduce_(0, end, ranks + other + 1, "amax")
    return best & _LOW_HALF


def _join(parents: Tensor, first: Tensor, second: Tensor) -> None:
    """Merge the trees that hold these pairs of nodes. A tree's root is its lowest node."""
    while len(first):
        first, second = _roots(parents, first), _roots(parents, second)
        first, second = first[apart := (first != second).nonzero()[:, 0]], second[apart]
        parents.scatter_reduce_(0, first.maximum(second), first.minimum(second), "amin")


def _roots(parents: Tensor, nodes: Tensor) -> Tensor:
    """Find the roots of some nodes, and shorten their paths on the way."""
    above = parents.index_select(0, nodes)
    while not torch.equal(higher := parents.index_select(0, above), above):
        parents[nodes] = above = higher
    return above


def _contract(graph: Graph, aggregates: Tensor, count: int) -> tuple[Edges, Tensor]:
    """Give the edges between `count` aggregates, and their edges to the ground."""
    ground = graph.ground.new_zeros(count + 1).index_add_(0, aggregates, graph.ground)
    parts = []
    for first, second, weights in graph.edges():
        first, second = aggregates.index_select(0, first), aggregates.index_select(0, second)
        between = (first != second).nonzero()[:, 0]
        pairs = (first.minimum(second) << 32 | first.maximum(second))[between]
        pairs, places = torch.unique(pairs, return_inverse=True)
        weights = weights.new_zeros(len(pairs)).index_add_(0, places, weights[between])
        first, second = (pairs >> 32).int(), (pairs & _LOW_HALF).int()
        grounded = int((first == 0).sum())  # the pairs are sorted, so these come first
        ground.index_add_(0, second[:grounded], weights[:grounded])
        parts.append((first[grounded:] - 1, second[grounded:] - 1, weights[grounded:]))
    return Edges(*map(torch.cat, zip(*parts, strict=True))), ground[1:]

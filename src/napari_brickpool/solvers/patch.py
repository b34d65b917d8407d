"""`Patch`: a grid of vertices that grows along a sheet, one ring at a time.

Each new vertex is a step from its neighbours, along their own axes, so the grid bends with the
sheet. The newest rings then move along their normals, by least squares, until their edges are
level with the normals. Vertices that cannot be fitted are dropped, and nothing grows from them.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_brickpool.core.progress import Progress
from napari_brickpool.model.sections import Points
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets.sampler import Sampler, precise
from napari_brickpool.solvers.conjugate_gradients import conjugate_gradients
from napari_brickpool.solvers.snapping import Numbers, Ridge

Cells = NDArray[np.intp]

_AROUND = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])
_SQUARES = np.square(_AROUND).sum(1)
_UNTRIED, _KEPT, _DROPPED = range(3)
_MOVING_RINGS = 6
_MOST_TURN = math.cos(math.radians(40))
"""From one vertex to the next, the normal turns by less than this."""
_MOST_SLOPE = 0.25
"""How far an edge may lean out of the sheet, as a share of its length."""
_MOST_STRETCH = 0.5
_NECK = 3
"""A part must join the rest of the patch by a strip that is this many vertices wide."""
_SNAP_LENGTH = 7.0
"""Over more voxels than this the scan decides where the patch lies, and over fewer the normals."""
_DEPTHS, _BESIDE = (0, -3, 3, -6, 6), 0.3
_DAMPING = 0.01
_TOLERANCE, _MOST_STEPS = 0.005, 500


class Patch:
    """It works in a space in which the shortest side of a voxel is 1."""

    def __init__(self, normals: Sampler, ridge: Ridge | None, side: int, step: float) -> None:
        self.normals, self.ridge, self._step, self._width = normals, ridge, step, side + 2
        self.sides = normals.sides_in_shortest
        # A border of dropped vertices spares all checks of bounds.
        self._state = np.pad(np.full((side, side), _UNTRIED), 1, constant_values=_DROPPED).ravel()
        self._points = np.zeros((self._width**2, 3))
        self._axes = np.zeros((self._width**2, 3, 3))
        """Down, across and the normal at each vertex."""
        self._next_to = _AROUND @ (self._width, 1)
        self._seeds: list[int] = []
        self._reaches: list[float] = []
        self._owner, self._rows = np.zeros((2, self._width**2), np.intp)
        """The click from which each vertex grows, and its row in the last solve that moved it."""

    @property
    def grid(self) -> Points:
        """The vertices in voxels, with NaN for those that were not kept."""
        points = np.where(self._state[:, None] == _KEPT, self._points / self.sides, np.nan)
        return points.reshape(self._width, -1, 3)[1:-1, 1:-1]

    def some_vertices(self, count: int) -> tuple[Points, Points]:
        """Give about `count` vertices from all over the patch, and their normals."""
        kept = np.flatnonzero(self._state == _KEPT)
        kept = kept[:: -(-len(kept) // count)]
        return self._points[kept], self._axes[kept, 2]

    def locate(self, point: Numbers) -> tuple[Numbers, Numbers]:
        """Give the row and column over which a point in voxels lies, and the axes near there."""
        kept = np.flatnonzero(self._state == _KEPT)
        offsets = point * self.sides - self._points[kept]
        cell = kept[nearest := np.square(offsets).sum(1).argmin()]
        steps = self._axes[cell, :2] @ offsets[nearest] / self._step
        return np.subtract(divmod(cell, self._width), 1) + steps, self._axes[cell]

    def seed(self, point: Numbers, place: Numbers, like: Numbers, reach: float = math.inf) -> bool:
        """Fix the vertex nearest to a row and column, with axes `like` those. It needs a normal.

        The part that grows from it ends `reach` voxels away.
        """
        point, whole = point * self.sides, np.round(place)
        if np.isnan(normal := self._normals_at(point[None], like[None, 2])).any():
            return False
        axes = _squared_up(like[None], normal)[0]
        point = self.ridge.settle(point, axes) if self.ridge else point
        cell = int((whole + 1) @ (self._width, 1))
        self._points[cell] = point + (whole - place) @ axes[:2] * self._step
        self._axes[cell], self._state[cell] = axes, _KEPT
        self._seeds.append(cell)
        self._reaches.append(max(reach / self._step, _NECK / 2))
        return True

    def grow(self, progress: Progress) -> None:
        self._share_out()
        rings, tried, total = [np.array(self._seeds)], 0, (self._width - 2) ** 2
        while any(map(len, rings)):
            progress(tried, total, "")
            newest = self._extend(np.concatenate(rings[-2:]), needs=2 if tried else 1)
            rings, tried = [*rings[1 - _MOVING_RINGS :], newest], tried + len(newest) + (not tried)
            moving = np.setdiff1d(np.concatenate(rings), self._seeds, assume_unique=True)
            if len(moving := moving[self._state[moving] == _KEPT]):
                self._fit(moving)
        self._drop_strays()
        if self.ridge:  # the patch has grown across small holes of the sheet, and leaves them open
            kept = np.setdiff1d(np.flatnonzero(self._state == _KEPT), self._seeds)
            is_hole, is_blank = self.ridge.holes(self._points[kept], self._axes[kept, 2])
            # Normals from beside a vertex can carry it past the end of all data.
            is_blank &= np.isnan(self._sampled(self._points[kept])[:, 0])
            self._state[kept[is_hole | is_blank]] = _DROPPED

    def _share_out(self) -> None:
        """Give each vertex to the nearest click that reaches it, so a correction rules its part."""
        rows, columns = np.divmod(np.arange(self._width**2), self._width)
        nearest = np.full(len(rows), np.inf)
        for number, (seed, reach) in enumerate(zip(self._seeds, self._reaches, strict=True)):
            distances = np.hypot(rows - rows[seed], columns - columns[seed])
            is_own = (distances < nearest) & (distances <= reach)
            nearest[is_own], self._owner[is_own] = distances[is_own], number
        self._state[np.isinf(nearest)] = _DROPPED

    def _drop_strays(self) -> None:
        """Drop the parts that hang on by a narrow neck, which is how a patch jumps sheets."""
        is_kept = self._state.reshape(self._width, -1) == _KEPT
        parts, count = ndimage.label(ndimage.binary_opening(is_kept, np.ones((_NECK, _NECK))))
        if count:
            nearest = ndimage.distance_transform_edt(parts == 0, None, False, True)
            part_of = parts[*nearest].ravel()
            self._state[~np.isin(part_of, part_of[self._seeds])] = _DROPPED

    def _extend(self, rim: Cells, needs: int) -> Cells:
        """Add those vertices around `rim` that have enough neighbours, so no thread leaks out."""
        cells = np.unique(rim[:, None] + self._next_to)
        cells = cells[self._state[cells] == _UNTRIED]
        others = cells[:, None] + self._next_to
        is_own = (self._state[others] == _KEPT) & (self._owner[others] == self._owner[cells, None])
        is_reached = is_own.sum(1) >= needs
        cells, others = cells[is_reached], others[is_reached]
        shares = is_own[is_reached] / _SQUARES
        shares /= shares.sum(1, keepdims=True)
        axes = self._axes[others]
        reached = self._points[others] - self._step * np.einsum(
            "kd,nkdc->nkc", _AROUND, axes[:, :, :2]
        )
        self._points[cells] = np.einsum("nk,nkc->nc", shares, reached)
        self._axes[cells] = np.einsum("nk,nkdc->ndc", shares, axes)
        self._state[cells] = _KEPT
        return np.asarray(cells)

    def _fit(self, cells: Cells) -> None:
        """Take one Gauss-Newton step in the heights of `cells`."""
        normals = self._normals_at(self._points[cells], self._axes[cells, 2])
        is_sound = np.einsum("nc,nc->n", normals, self._axes[cells, 2]) > _MOST_TURN
        self._state[cells[~is_sound]] = _DROPPED
        cells, normals = cells[is_sound], normals[is_sound]
        if not len(cells):
            return
        self._axes[cells] = _squared_up(self._axes[cells], normals)
        others = cells[:, None] + self._next_to
        weights = (self._state[others] == _KEPT) / _SQUARES
        between = normals[:, None] + self._axes.take(others, 0)[:, :, 2]
        edges = self._points.take(others, 0) - self._points[cells, None]
        rises = np.einsum("nkc,nkc->nk", between, edges) / (_lengths(between) + 1e-9)
        # Tears are found before the solve, which would spread a jump into a gentle ramp.
        lengths = self._step * np.sqrt(_SQUARES)
        level = (weights * rises).sum(1, keepdims=True) / (weights.sum(1, keepdims=True) + 1e-9)
        stretch = np.abs(_lengths(edges) / lengths - 1)
        is_torn = (np.abs(rises - level) > _MOST_SLOPE * lengths) | (stretch > _MOST_STRETCH)
        self._state[cells[(is_torn & (weights > 0)).any(1)]] = _DROPPED
        weights *= (self._state[others] == _KEPT) & (self._state[cells, None] == _KEPT)
        target, diagonal = (weights * rises).sum(1), weights.sum(1) + _DAMPING
        if self.ridge:
            offsets, is_dark = self.ridge.pull(self._points[cells], normals)
            pull = (self._step / _SNAP_LENGTH) ** 2 * np.isfinite(offsets)
            target, diagonal = target + pull * np.nan_to_num(offsets), diagonal + pull
            self._state[cells[is_dark]] = _DROPPED
        self._rows[cells] = np.arange(len(cells))
        rows = self._rows[others].clip(max=len(cells) - 1)
        links = weights * (cells[rows] == others)
        heights = conjugate_gradients(
            lambda each: diagonal * each - np.einsum("nk,nk->n", links, each[rows]),
            lambda residual: residual / diagonal,
            target,
            _TOLERANCE,
            _MOST_STEPS,
        )
        self._points[cells] += heights[:, None] * normals

    def _normals_at(self, points: Points, sides: Points) -> Points:
        """Sample normals, and turn them to the side of some earlier ones."""
        depths = np.array(_DEPTHS if self.ridge else (0,))[:, None, None]
        normals = self._sampled(points + depths * sides)
        normals *= np.copysign(1, np.einsum("dnc,nc->dn", normals, sides))[..., None]
        # The middle of a thick sheet is even, so its direction shows only at its surfaces.
        mean = np.nan_to_num(normals[0]) + _BESIDE * np.nansum(normals[1:], 0)
        length = _lengths(mean)[:, None]
        return np.asarray(mean / np.where(length, length, np.nan))

    def _sampled(self, points: Points) -> Points:
        normals = self.normals(precise(points / self.sides, self.normals.device))
        return to_host(normals).astype(float)


def _lengths(vectors: Numbers) -> Numbers:
    """Along so short an axis, this is several times as fast as `np.linalg.norm`."""
    return np.asarray(np.sqrt(np.einsum("...c,...c->...", vectors, vectors)))


def _squared_up(axes: Numbers, normals: Points) -> Numbers:
    """Lay down and across into the plane of new normals, turning them as little as possible."""
    down = axes[:, 0] + np.cross(axes[:, 1], normals)
    down -= normals * np.einsum("nc,nc->n", down, normals)[:, None]
    down /= _lengths(down)[:, None]
    return np.stack((down, np.cross(normals, down), normals), 1)

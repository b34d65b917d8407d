"""`Sweep`: one pass over a region, whole if the pool is resident and else piece by piece."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

from napari_brickpool.core.progress import Pace, Progress
from napari_brickpool.core.region import Region, Shape
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.interface import Backend
from napari_brickpool.kernels.totals import Accumulators, Totals
from napari_brickpool.model.index_lists import Indices
from napari_brickpool.pool.pager import Pager
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.partition import View, pieces

RemoteReducer = Callable[
    [Region, int, Accumulators, Indices | None, Progress], Iterable[tuple[Region, Totals]]
]
"""Takes a region, an axis and picked slices, and yields the totals of pieces that fill it."""


@dataclass(frozen=True)
class Operand:
    """The state of a pool at the start of a sweep."""

    bricks: Bricks
    pager: Pager | None
    """None if the pool is resident."""
    source: BrickSource


@dataclass(frozen=True)
class Sweep:
    kernels: Backend
    data: Operand
    where: Operand | None
    region: Region
    progress: Progress
    remote: RemoteReducer | None = None

    @property
    def mask(self) -> Bricks | None:
        return self.where.bricks if self.where else None

    @property
    def pagers(self) -> list[Pager]:
        """The pagers in a fixed order, so that previews that mask each other cannot deadlock."""
        both = (each.pager for each in (self.data, self.where) if each and each.pager)
        return sorted(set(both), key=id)

    def held(
        self,
        parts: Sequence[Region] = (),
        axes_to_cut: Callable[[Pager], Shape] = lambda pager: (0, 1, 2),
        *,
        of_region: bool = False,
    ) -> Generator[Region, None, None]:
        """Yield pieces of `parts`, or of the region, that fit the pool.

        Each piece's bricks stay pinned until the next piece is requested. With `of_region`, the
        parts belong to a walk over the whole region, which should not flush the pool.
        """
        parts = parts or [self.region]
        if not (pagers := self.pagers):
            yield from parts
            return
        for pager in pagers:
            most, axes = pager.piece_bricks, axes_to_cut(pager)
            parts = list(chain(*(pieces(pager.source, part, most, axes) for part in parts)))
        counts = [sum(count_bricks(pager.source, part) for part in parts) for pager in pagers]
        total, done, brick_bytes = sum(counts), 0, pagers[0].source.brick_bytes
        pace = Pace(total * brick_bytes)

        def advance(more: int) -> None:
            self.progress(done + more, total, pace.describe((done + more) * brick_bytes))

        if of_region:
            counts = [count_bricks(pager.source, self.region) for pager in pagers]
        advance(0)
        for part in parts:
            with ExitStack() as held:
                for pager, count in zip(pagers, counts, strict=True):
                    cells = View(part).stored_cells(pager.source)
                    held.enter_context(pager.holding(cells, advance, is_scan=pager.is_scan(count)))
                    done += len(cells)
                yield part
            advance(0)

"""`Pager`: load bricks into slots on demand, and evict the least recently used."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.cancellation import POLL_SECONDS, check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import GIB, MIB
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.damage import Damaged, lacks_data
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.constants import ABSENT, NOT_LOADED
from napari_brickpool.model.kinds import Kind
from napari_brickpool.pool.devices import finish_work, promise
from napari_brickpool.pool.upload import Checks, Slots, upload
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.partition import Cells, View

LOCAL_BATCH_BYTES, REMOTE_BATCH_BYTES = 2 * GIB, 64 * MIB
"""Bricks become visible a batch at a time, and others who need one of them wait for its batch."""

_EMPTY, _LOADING, _READY = range(3)
_NEVER_USED = -(2**34)

Advance = Callable[[int], object]
"""A callback that gets the number of requested bricks that are loaded. It may raise."""
Supply = Callable[[Cells, Tensor, Slots, Advance], None]
"""Computes the bricks of some cells on the device, and writes them into the numbered slots."""


def _no_progress(done: int) -> None:
    pass


class PoolClosed(BrickpoolError):
    @classmethod
    def of(cls, source: BrickSource) -> "PoolClosed":
        return cls(f"The pool of {source.path} is closed. Load it again.")


class Pager:
    """Tracks which brick is in which slot. Work pins its slots, and only unpinned ones are reused.

    A slot is assigned first and loaded later, by whichever thread needs it first. A failed load
    leaves it empty. A damaged brick never enters the page table: work that needs it fails, and the
    other bricks stay usable. Any thread may call any method.
    """

    def __init__(
        self,
        source: BrickSource,
        bricks: Bricks,
        backend: str,
        kind: Kind,
        supply: Supply | None = None,
    ) -> None:
        """With a `supply`, the source only says which bricks there are, and is never read."""
        self._supply = supply
        self.source, self._backend, self._kind = source, backend, kind
        self.format = bricks.format
        self._has_checksums = source.checksums is not None  # this raises early on a bad file
        self.capacity = bricks.slots.shape[1] - 1
        self.needed = count_bricks(source, bricks.region)
        self.has_room_for_all = self.capacity >= self.needed
        self.piece_bricks = self.capacity if self.has_room_for_all else max(self.capacity // 4, 1)
        """The most bricks that one step of work may pin, so that other work still has room."""
        nbytes = REMOTE_BATCH_BYTES if isinstance(source.path, Address) else LOCAL_BATCH_BYTES
        self.batch_bricks = max(nbytes // source.brick_bytes, 1)
        self.is_complete = not self.needed
        self.arrivals = 0
        """The number of bricks read so far, counting evicted bricks each time they are read."""

        self._was_loaded = np.zeros(source.table.size, bool)
        self.seen = self.blank = 0
        """The number of distinct bricks loaded so far, and how many of them were zeros."""
        self.damaged: Cells = np.empty(0, np.intp)
        """The damaged bricks found so far."""
        self._bricks: Bricks | None = bricks
        self._changed = threading.Condition()
        self._slot_of = np.zeros(source.table.size, np.int32)
        self._cell_of = np.zeros(self.capacity + 1, np.intp)
        self._state = np.full(self.capacity + 1, _EMPTY, np.uint8)
        self._pins = np.zeros(self.capacity + 1, np.int32)
        self._last_use = np.full(self.capacity + 1, _NEVER_USED, np.int64)
        self._clock = 0
        self._pins[ABSENT] = 1
        if self.has_room_for_all:  # assign slots in file order, which gives the longest reads
            cells = self._in_file_order(View(bricks.region).stored_cells(source))
            self._assign(cells, np.arange(1, len(cells) + 1, dtype=np.int32))
        promise(bricks.slots.device, self._untouched_bytes)

    @property
    def loaded(self) -> int:
        return int(np.count_nonzero(self._state == _READY))

    @property
    def caution(self) -> str:
        return why_suspect(self.source, self.blank, self.seen)

    def is_damaged(self, cells: Cells) -> NDArray[np.bool_]:
        return np.isin(cells, self.damaged)

    def error_about(self, damaged: Cells) -> Damaged:
        assert self.source.sidecar is not None  # other sources raise as they are read
        return Damaged.of(self.source.sidecar, damaged)

    def is_scan(self, count: int) -> bool:
        """Whether work on `count` bricks would evict most of the others."""
        return not self.has_room_for_all and count > self.capacity // 2

    @contextmanager
    def holding(
        self, cells: Cells, advance: Advance = _no_progress, *, is_scan: bool = False
    ) -> Iterator[Bricks]:
        """Load stored `cells`, and pin them in the context. A scan's bricks are evicted first."""
        slots = self._reserve(self._in_file_order(cells), advance, is_scan)
        with self._releasing(slots) as bricks:
            self._load(slots, advance, self.batch_bricks)
            yield bricks

    def fetch(self, cells: Cells) -> None:
        """Load the undamaged bricks among stored `cells`, without keeping them pinned."""
        slots = self._reserve(self._in_file_order(cells), _no_progress, is_scan=False)
        with self._releasing(slots):
            self._load(slots, _no_progress, self.batch_bricks, skips_damage=True)

    @contextmanager
    def holding_loaded(self, cells: Cells, *, is_use: bool) -> Iterator[tuple[Bricks, Cells]]:
        """Pin the loaded bricks among `cells`, and yield the missing ones too. It never loads."""
        with self._changed:
            slots = self._slot_of[cells]
            is_ready = self._state[slots] == _READY
            self._pins[slots := slots[is_ready]] += 1
            if is_use:
                self._note_use(slots)
        with self._releasing(slots) as bricks:
            yield bricks, cells[~is_ready]

    def lacking(self, cells: Cells) -> Cells:
        """List the sound `cells` still to load, in file order. Mark the loaded ones as used."""
        with self._changed:
            slots = self._slot_of[cells]
            is_ready = self._state[slots] == _READY
            self._note_use(slots[is_ready])
        return self._in_file_order(cells[~is_ready & ~self.is_damaged(cells)])

    def fill(
        self, advance: Advance, batch: int, between: Callable[[], object], *, skips_damage: bool
    ) -> None:
        """Load all bricks of a pool that has room for them, calling `between` before each batch."""
        slots = np.arange(1, self.needed + 1, dtype=np.int32)
        self._load(slots, advance, batch, between, skips_damage=skips_damage)

    def close(self) -> None:
        with self._changed:
            self._bricks = None
            self._changed.notify_all()

    def _open_bricks(self) -> Bricks:
        if (bricks := self._bricks) is None:
            raise PoolClosed.of(self.source)
        return bricks

    def _in_file_order(self, cells: Cells) -> Cells:
        return cells[np.argsort(self.source.table.take(cells), kind="stable")]

    def _untouched_bytes(self) -> int:
        untouched = max(self.capacity - self.arrivals, 0) if self._bricks else 0
        return untouched * self.source.brick_bytes

    def _reserve(self, cells: Cells, advance: Advance, is_scan: bool) -> Slots:
        """Pin slots for all `cells` at once or wait, so that two threads cannot deadlock."""
        assert len(cells) <= self.capacity
        while True:
            with self._changed:
                self._open_bricks()
                slots = self._slot_of[cells]
                is_new = slots == ABSENT
                if (victims := self._victims(int(is_new.sum()), slots)) is not None:
                    self._evict(victims)
                    self._assign(cells[is_new], victims)
                    slots[is_new] = victims
                    self._pins[slots] += 1
                    self._note_use(victims if is_scan else slots, is_scan)
                    return slots
                self._changed.wait(POLL_SECONDS)
            check_stop()
            advance(0)

    def _victims(self, count: int, spared: Slots) -> Slots | None:
        if not count:
            return spared[:0]
        is_free = self._pins == 0
        is_free[spared] = False
        if len(free := np.flatnonzero(is_free)) < count:
            return None
        # Ties go by the slot, so that neighbours leave together and copies stay long.
        ranks = self._last_use[free] * len(is_free) + free
        return np.asarray(free[ranks <= np.partition(ranks, count - 1)[count - 1]], np.int32)

    def _evict(self, slots: Slots) -> None:
        self._enter(self._cell_of[slots[self._state[slots] == _READY]], None)
        self._slot_of[self._cell_of[slots[self._last_use[slots] != _NEVER_USED]]] = ABSENT
        self._state[slots] = _EMPTY

    def _assign(self, cells: Cells, slots: Slots) -> None:
        self._slot_of[cells], self._cell_of[slots] = slots, cells

    def _note_use(self, slots: Slots, is_scan: bool = False) -> None:
        """Mark slots as used. A scan evicts its own newest bricks, so a rerun finds the rest."""
        self._clock += 1
        self._last_use[slots] = -self._clock if is_scan else self._clock

    @contextmanager
    def _releasing(self, slots: Slots) -> Iterator[Bricks]:
        try:
            bricks = self._open_bricks()
            try:
                yield bricks
            finally:
                finish_work(bricks.slots.device)  # another stream may refill the slots at once
        finally:
            with self._changed:
                self._pins[slots] -= 1
                self._changed.notify_all()

    def _load(
        self,
        slots: Slots,
        advance: Advance,
        most: int,
        between: Callable[[], object] = check_stop,
        *,
        skips_damage: bool = False,
    ) -> None:
        while True:
            between()
            with self._changed:
                self._open_bricks()
                if len(self.damaged) and (is_bad := self.is_damaged(self._cell_of[slots])).any():
                    if not skips_damage:
                        raise self.error_about(self._cell_of[slots[is_bad]])
                    slots = slots[~is_bad]
                states = self._state[slots]
                if (done := int(np.count_nonzero(states == _READY))) == len(slots):
                    return
                self._state[batch := slots[states == _EMPTY][:most]] = _LOADING
                if not len(batch):
                    self._changed.wait(POLL_SECONDS)
            if len(batch):
                self._load_batch(batch, advance, done)
            else:
                advance(done)

    def _load_batch(self, slots: Slots, advance: Advance, done: int) -> None:
        def report(more: int) -> None:
            self._open_bricks()
            check_stop()
            advance(done + more)

        try:
            cells = self._cell_of[slots]
            rows = self.source.table.take(cells)
            if self._supply is not None:
                self._supply(cells, self._open_bricks().slots, slots, report)
                is_damaged = is_blank = np.zeros(len(cells), bool)
            else:
                checks = upload(
                    self.source, rows, self._open_bricks().slots, slots, self._backend, report
                )
                is_damaged, is_blank = self._judge(checks, rows)
            sound = slots[~is_damaged]
            with self._changed:
                self._enter(cells[~is_damaged], sound)
                self._state[sound] = _READY
                self.damaged = np.append(self.damaged, cells[is_damaged])
                self.arrivals += len(slots)
                self.is_complete = self.has_room_for_all and self.loaded == self.needed
                is_new, self._was_loaded[cells] = ~self._was_loaded[cells], True
                self.seen += int(is_new.sum())
                self.blank += int((is_blank & is_new & ~is_damaged).sum())
        finally:
            with self._changed:
                self._state[slots[self._state[slots] == _LOADING]] = _EMPTY
                self._changed.notify_all()

    def _judge(
        self, checks: Checks, rows: NDArray[np.int32]
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Mark the damaged bricks and the blank ones. Without checksums, blank may mean damaged."""
        is_blank = lacks_data(checks.is_blank, self._kind)
        if self._has_checksums:
            is_damaged = np.asarray(checks.fails_checksum.any(0))
        else:
            is_damaged = is_blank & (not self.source.may_store_zeros)
        if is_damaged.any():
            self.source.forget(rows[is_damaged])
        return is_damaged, is_blank

    def _enter(self, cells: Cells, slots: NDArray[np.int32] | None) -> None:
        """Write the slots of `cells` to the device's page table. None marks them as not loaded."""
        if not len(cells):
            return
        table = self._open_bricks().table.view(-1)
        if table.is_cpu:
            table.numpy()[cells] = NOT_LOADED if slots is None else slots
            return
        entries = NOT_LOADED if slots is None else torch.from_numpy(slots).to(table.device)
        table[torch.from_numpy(cells).to(table.device)] = entries
        finish_work(table.device)


def why_suspect(source: BrickSource, blank: int, loaded: int) -> str:
    """Give a warning if `blank` of the `loaded` bricks being zeros is suspicious, or else ""."""
    if not blank:
        return ""
    if not source.may_store_zeros:  # their checksums hold, so they were packed like this
        return (
            f"{blank:,} of the {loaded:,} bricks loaded from {source.path} were packed with one "
            "component of the normals missing. Run `brickpool verify` on it."
        )
    if blank < loaded or source.zarr_array is None:
        return ""
    return (
        f"Each of the {loaded:,} chunks read from {source.path} so far is missing or all zeros. "
        "Check the region, and that this level's chunks are there."
    )

"""Progress reports, counted in bricks."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from napari_brickpool.sizes import GIB

Progress = Callable[[int, int, str], object]
"""Called with bricks done, bricks in all, and a line of detail."""


def silent(done: int, total: int, detail: str) -> None:
    """Report nothing."""


@dataclass(frozen=True)
class Pace:
    """Rate and time left of a transfer that starts now."""

    total_bytes: int
    started: float = field(default_factory=time.perf_counter)

    def describe(self, done_bytes: int) -> str:
        elapsed = time.perf_counter() - self.started
        if done_bytes <= 0 or elapsed <= 0:
            return "starting"
        rate = done_bytes / elapsed
        return f"{rate / GIB:.2f} GiB/s, {(self.total_bytes - done_bytes) / rate:.0f} s left"

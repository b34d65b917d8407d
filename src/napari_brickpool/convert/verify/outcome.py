"""`Outcome`: the result of one check of one sidecar."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, triple
from napari_brickpool.io.sidecar.reader import Sidecar

_NAMED = 5


class Verdict(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    """The finding is suspicious, but sound data can look like this too."""
    FAULT = "fault"


@dataclass(frozen=True, eq=False)
class Outcome:
    sidecar: Sidecar
    check: str
    verdict: Verdict
    message: str
    bricks: NDArray[np.integer] = field(default_factory=lambda: np.empty((0, 3), int))
    """The affected bricks, as `(n, 3)` cells of the brick grid."""

    def lines(self) -> list[str]:
        whole, named = Region.whole(self.sidecar.shape), []
        for cell in self.bricks[:_NAMED]:
            voxels = Region.cell(cell).in_voxels(self.sidecar.brick_shape).meet(whole)
            named.append(f"    brick {triple(cell)}: {voxels}")
        if len(self.bricks) > _NAMED:
            named.append(f"    and {len(self.bricks) - _NAMED:,} more")
        verdict = self.verdict.upper() if self.verdict is Verdict.FAULT else self.verdict
        return [f"  {verdict:<8}{self.check}: {self.message}", *named]


def bricks_text(count: int) -> str:
    return f"{count:,} brick{'s' * (count != 1)}"

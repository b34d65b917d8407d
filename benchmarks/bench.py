"""What one run works with."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from benchmarks import volumes

Target = TypeVar("Target")


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: torch.device
    depth: int
    side: int = 2044
    points: int = 2**24
    steps: int = 1000
    cube: int = 256
    """The side of the scan on which the solvers work."""
    screen: tuple[int, int] = 1080, 1920
    rounds: int = 3
    """How often the demo is started with empty caches."""

    @cached_property
    def path(self) -> Path:
        return volumes.volume(self.folder, self.depth, self.side)

    @property
    def stored_bytes(self) -> int:
        return volumes.stored_bytes(self.path)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def target(self, *, cuda: Target | None = None, cpu: Target | None = None) -> Target | None:
        return {"cuda": cuda, "cpu": cpu}.get(self.device.type)


def check_equal(work: str, ours: Tensor, theirs: Tensor, atol: float = 0) -> None:
    """Integers exactly, and floats to float32's rounding unless `atol` allows more."""
    torch.testing.assert_close(
        ours,
        theirs.to(ours.device, ours.dtype),
        rtol=3e-7 if ours.is_floating_point() else 0,
        atol=atol,
        equal_nan=True,
        msg=lambda detail: f"{work} gave a wrong answer. {detail}",
    )

"""Pick the fastest back end that works on a device."""

import os
import warnings
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import cast

import torch

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.interface import Backend
from napari_brickpool.kernels.standby import Standby, why_broken

_TUNED = {"cuda": "triton", "cpu": "numba"}
_OLDEST_CARD = (7, 0)
"""The lowest compute capability that Triton compiles for."""


WAIT_VARIABLE = "BRICKPOOL_WAIT_FOR_KERNELS"


@dataclass(frozen=True)
class Choice:
    wanted: str
    kernels: Backend
    reason: str = ""
    """Why it is torch, if that was known from the start."""

    @property
    def fallback_reason(self) -> str:
        return self.kernels.failure if isinstance(self.kernels, Standby) else self.reason

    @property
    def name(self) -> str:
        return "torch" if self.fallback_reason else self.wanted

    def __str__(self) -> str:
        reason = f" ({self.fallback_reason})" if self.fallback_reason else ""
        return f"{self.name} kernels{reason}"


def waits_for_compiler() -> bool:
    """Say whether the user wants every result from the tuned kernels, as for a benchmark."""
    return os.environ.get(WAIT_VARIABLE, "0") not in ("", "0")


def check_backend(name: str, device: torch.device) -> None:
    allowed = list(dict.fromkeys(["auto", _TUNED.get(device.type, "torch"), "torch"]))
    if name not in allowed:
        raise BrickpoolError(
            f"There is no back end {name!r} on {device}. Use one of: {', '.join(allowed)}."
        )


@cache
def choose_backend(name: str, device: torch.device) -> Choice:
    """Import a back end, or fall back to torch. With "auto" no call waits for a compiler."""
    tuned = _TUNED.get(device.type)
    if name == "torch" or tuned is None:
        return Choice("torch", _import("torch"))
    if not (reason := _why_too_old(device)):
        try:
            kernels = _import(tuned)
            if name == "auto" and not waits_for_compiler():
                return Choice(tuned, cast(Backend, Standby(tuned, kernels, _import("torch"))))
            _try_out(kernels, device)
            return Choice(tuned, kernels)
        except Exception as error:  # a missing package, C compiler or driver each raise their own
            reason = why_broken(tuned, error)
            if name == tuned:
                raise BrickpoolError(f"{reason}. Repair it, or use backend='auto'.") from error
    if name == tuned:
        raise BrickpoolError(f"{reason}. Use backend='auto'.")
    warnings.warn(f"Using the slower torch kernels. {reason}", stacklevel=2)
    return Choice("torch", _import("torch"), reason)


def _why_too_old(device: torch.device) -> str:
    """Explain if the GPU is too old for Triton. A trial kernel may compile even on such a GPU."""
    if device.type != "cuda" or (own := torch.cuda.get_device_capability(device)) >= _OLDEST_CARD:
        return ""
    needed, found = (f"{major}.{minor}" for major, minor in (_OLDEST_CARD, own))
    return f"triton needs compute capability {needed}, and {device} has {found}"


def _import(name: str) -> Backend:
    return cast(Backend, import_module(f"napari_brickpool.kernels.{name}.backend"))


def _try_out(kernels: Backend, device: torch.device) -> None:
    one = (1, 1, 1)
    slots = torch.zeros((1, 1, 1), dtype=torch.uint8, device=device)
    table = torch.zeros(one, dtype=torch.int32, device=device)
    kernels.read(Bricks(slots, table, one, Region.whole(one), 0), (0, 0, 0), one, one)

"""Byte counts as people read and type them."""

import math
import numbers
import re
from dataclasses import dataclass

from napari_brickpool.core.errors import BrickpoolError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_NUMBER = r"(\d{1,20}(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgt])(i?b?)|b)", re.IGNORECASE)
_PERCENTAGE = re.compile(_NUMBER + r"\s*%")


@dataclass(frozen=True)
class Share:
    """A part of a device's free memory."""

    fraction: float

    def __str__(self) -> str:
        return f"{self.fraction * 100:g}%"


DEFAULT_SHARE = Share(0.8)
"""Pools take this much by default, and the rest is left for results."""


def format_size(nbytes: int) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if nbytes >= unit:
            return f"{nbytes / unit:.{2 if unit >= GIB else 1}f} {name}"
    return f"{nbytes} B"


def parse_memory(memory: float | str | None) -> int | Share:
    """Read a memory limit: bytes, a size, a percentage of free memory, or "auto" or None."""
    text = memory.strip().lower() if isinstance(memory, str) else ""
    if memory is None or text == "auto":
        return DEFAULT_SHARE
    if match := _PERCENTAGE.fullmatch(text):
        if not 0 < (percent := float(match[1])) <= 100:
            raise BrickpoolError(
                f"{memory!r} of the free memory cannot be used. Give more than 0% and at most 100%."
            )
        return Share(percent / 100)
    return parse_size(memory)


def parse_size(size: float | str) -> int:
    """Read a number of bytes. "512MiB", "6Gi" and "8G" are binary, and "1.5 GB" is decimal."""
    nbytes = 0.0
    if isinstance(size, str):
        text = size.strip()
        if match := _SIZE.fullmatch(text + "b" if text.isdecimal() else text):
            number, prefix, suffix = match.groups(default="")
            base = 1000 if suffix.lower() == "b" else 1024
            nbytes = float(number) * base ** " kmgt".index(prefix.lower() or " ")
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        nbytes = size
    if not 1 <= nbytes < math.inf:
        raise BrickpoolError(
            f"{size!r} is not an amount of memory. Give a number of bytes, a size such as "
            "512MiB or 1.5GiB, a share of the free memory such as 80%, or auto."
        )
    return int(nbytes)


@dataclass(frozen=True)
class Budget:
    nbytes: int
    origin: str
    """How the figure came about, for messages."""
    per_pool: int = 2**62
    """A further limit on each pool."""

    @property
    def for_one(self) -> int:
        return min(self.nbytes, self.per_pool)

"""Byte counts as people read and type them."""

import math
import numbers
import re

from napari_brickpool.errors import BrickpoolError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?b)?|b)", re.IGNORECASE)


def format_size(nbytes: int) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if nbytes >= unit:
            return f"{nbytes / unit:.{2 if unit >= GIB else 1}f} {name}"
    return f"{nbytes} B"


def parse_size(size: float | str) -> int:
    """Bytes in a number, or in text such as "512MiB", "8G" (binary) or "1.5 GB" (decimal)."""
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
            f"{size!r} is not an amount of memory. Give a number of bytes, "
            "or a size such as 512MiB or 1.5GiB."
        )
    return int(nbytes)

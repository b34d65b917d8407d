"""Pack and verify sidecars. Neither needs a device."""

from dataclasses import field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.queries import FieldId, Message, Query, Selection
from napari_brickpool.model.units import Constants


class Packed(Message):
    paths: list[str]
    problems: list[str]
    summary: str = ""


class Pack(Query[Packed]):
    """Pack a path, or the loaded region of a field, with the keyword options of `bp.pack`."""

    source: str | FieldId
    options: dict[str, Any]
    constants: Constants = field(default_factory=Constants)
    """They stand in for the source's own."""


class Verified(Message):
    text: str
    summary: str
    as_json: str
    faults: int
    warnings: int
    bricks: NDArray[np.integer]
    """`(N, 3)`: the faulty bricks of the first field."""
    findings: list[str]
    """What is wrong with that field."""


class Verify(Query[Verified]):
    """Check every brick of the sidecars at a path, or of some fields, which are opened anew."""

    subject: str | Selection
    full: bool = False
    sources: tuple[str, ...] = ()
    mask: str | None = None

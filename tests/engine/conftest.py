"""The engines that the contract tests run against. A new engine is one more entry in ENGINES."""

import dataclasses
import enum

import numpy as np
import pytest

from napari_brickpool.core.progress import silent
from napari_brickpool.engine.local import LocalEngine


def copied(value):
    """Rebuild a value from its parts, as a connection would. Anything but plain data fails."""
    kind = type(value)
    is_ours = kind.__module__.startswith(("napari_brickpool.model", "napari_brickpool.core"))
    if (
        value is None
        or kind in (bool, int, float, str, bytes)
        or (is_ours and isinstance(value, enum.Enum))
    ):
        return value
    if kind is np.ndarray:
        assert value.dtype != object or all(type(each) is str for each in value.flat)
        return value.copy()
    if kind is dict:
        return {copied(key): copied(each) for key, each in value.items()}
    if kind in (list, tuple):
        return kind(map(copied, value))
    if is_ours and isinstance(value, tuple):
        return kind(*map(copied, value))
    if isinstance(value, np.generic):
        return value.item()
    assert is_ours, f"A {kind} is no plain data."
    return kind(**{f.name: copied(getattr(value, f.name)) for f in dataclasses.fields(value)})


class CopyingEngine:
    """It has only the protocol's methods, and shares no object with its caller."""

    def __init__(self):
        self._engine = LocalEngine()

    def run(self, query, progress=silent):
        return copied(self._engine.run(copied(query), progress))

    def tile(self, request):
        return copied(self._engine.tile(copied(request)))

    def status(self, field):
        return copied(self._engine.status(copied(field)))

    def close(self, *fields):
        self._engine.close(*copied(fields))


ENGINES = {"local": LocalEngine, "copying": CopyingEngine}


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]()


@pytest.fixture
def copy_plainly():
    return copied

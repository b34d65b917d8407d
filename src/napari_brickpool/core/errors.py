"""The errors that a user can cause."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")


class BrickpoolError(Exception):
    """Bad input. The message names the file or value, the cause and the remedy."""


class DoesNotFit(BrickpoolError, RuntimeError):
    """A region or a result needs more memory than there is."""


class Cancelled(BrickpoolError):
    """The caller stopped the work."""


@contextmanager
def blaming_a_change(*confirmations: Callable[[], None]) -> Iterator[None]:
    """A source that was replaced fails in ways that suggest other causes."""
    try:
        yield
    except BrickpoolError:
        for confirm in confirmations:
            confirm()
        raise


def unless_unreadable(look: Callable[[], Result]) -> Result | None:
    """Return what `look` finds, or None if its files cannot be read."""
    try:
        return look()
    except BrickpoolError:
        return None

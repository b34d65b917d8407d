"""The errors that a user can cause, and how their messages spell an option."""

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
    """On an error, first check whether a source was replaced, which can look like any fault."""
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


_is_command = False


@contextmanager
def spelt_as_flags() -> Iterator[None]:
    """Spell options as flags. This holds for all threads, since they write messages too."""
    global _is_command
    _is_command = True
    try:
        yield
    finally:
        _is_command = False


def option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """Spell an option for a message: `option("force", True)` is "force=True" or "--force".

    `flag` is for an option that the command calls otherwise.
    """
    if not _is_command:
        return f"{name}={'' if value is None else repr(value)}"
    flag = flag or f"--{name.replace('_', '-')}"
    values = value if isinstance(value, list) else [] if value is None or value is True else [value]
    return " ".join(f"{flag} {each}" for each in values) or flag

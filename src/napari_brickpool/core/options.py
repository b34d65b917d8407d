"""How a message spells an option: as an argument in Python, or as a flag in the command."""

from collections.abc import Iterator
from contextlib import contextmanager

_is_command = False


@contextmanager
def spelt_as_flags() -> Iterator[None]:
    """For the whole process, since messages are also written on other threads."""
    global _is_command
    _is_command = True
    try:
        yield
    finally:
        _is_command = False


def option(name: str, value: object = None, *, flag: str | None = None) -> str:
    """For example, `option("force", True)` is "force=True" or "--force".

    `flag` is for an option that the command calls otherwise.
    """
    if not _is_command:
        return f"{name}={'' if value is None else repr(value)}"
    flag = flag or f"--{name.replace('_', '-')}"
    values = value if isinstance(value, list) else [] if value is None or value is True else [value]
    return " ".join(f"{flag} {each}" for each in values) or flag

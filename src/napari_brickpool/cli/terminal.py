"""Warnings and progress bars. They go to stderr, and bars show only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from napari_brickpool.core.progress import Progress


def warn(*messages: str | None) -> None:
    for message in filter(None, messages):
        print(f"Warning: {message}", file=sys.stderr)


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """The bar pulses until it is first told a total."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
    )
    hidden = not console.is_terminal
    with bars.Progress(*columns, console=console, transient=True, disable=hidden) as display:
        task = display.add_task(title, total=None, detail="")
        yield lambda done, total, detail: display.update(
            task,
            completed=done,
            total=total or None,
            detail=f"{done:,}/{total:,} " * (total > 0) + detail,
        )

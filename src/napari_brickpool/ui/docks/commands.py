"""The common actions, with their keys and their entries in napari's command palette."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from napari import Viewer
from napari.components import ViewerModel

from napari_brickpool.ui.docking import COMPARE, DOCK, MARKS, open_dock
from napari_brickpool.ui.docks.position_bar import PositionBar
from napari_brickpool.ui.napari_internals import add_to_palette

Command = Callable[[Any, PositionBar], object]

COMMANDS: dict[str, tuple[str, Command]] = {
    "Three planes on or off": ("Shift-T", lambda viewer, bar: bar.three_planes.click()),
    "Go to a position": ("G", lambda viewer, bar: bar.start_typing()),
    "Copy the position": ("Shift-C", lambda viewer, bar: bar.copy_button.click()),
    "Mark the crosshair": ("M", lambda viewer, bar: bar.mark_button.click()),
    "Go to the next mark": ("N", lambda viewer, bar: open_dock(viewer, MARKS).next_button.click()),
    "Undo a change to the marks": ("Control-Z", lambda viewer, bar: bar.step(bar.marker.undo)),
    "Redo a change to the marks": (
        "Control-Shift-Z",
        lambda viewer, bar: bar.step(bar.marker.redo),
    ),
    "Go to the next largest difference": (
        "Shift-N",
        lambda viewer, bar: open_dock(viewer, COMPARE).go_on(),
    ),
    "Live preview on or off": (
        "Shift-L",
        lambda viewer, bar: open_dock(viewer, DOCK).previewing.live.click(),
    ),
    "Export a figure": ("Shift-F", lambda viewer, bar: bar.exporter.button.click()),
    "Save the workspace": (
        "Shift-S",
        lambda viewer, bar: open_dock(viewer, DOCK).keeping.save_button.click(),
    ),
}

_BARS: "WeakValueDictionary[int, PositionBar]" = WeakValueDictionary()


def bind_commands(viewer: ViewerModel, bar: PositionBar) -> None:
    """A key that the user or another plugin has bound already stays theirs."""
    _BARS[id(viewer)] = bar
    for key, command in COMMANDS.values():
        with suppress(ValueError):
            viewer.bind_key(key, _entry(command))
    add_to_palette(
        {
            f"Brick pool: {title} ({key.replace('Control', 'Ctrl').replace('-', '+')})": _entry(
                command
            )
            for title, (key, command) in COMMANDS.items()
        }
    )


def _entry(command: Command) -> Callable[[Viewer], None]:
    """napari passes the viewer to an entry, by its annotation."""

    def run(viewer: Viewer) -> None:
        viewer = getattr(viewer, "__wrapped__", viewer)
        if (bar := _BARS.get(id(viewer))) is not None and not bar.isHidden():
            command(viewer, bar)

    return run

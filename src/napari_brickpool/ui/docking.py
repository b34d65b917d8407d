"""Open any of the plugin's docks, once for each window. It imports neither napari nor Qt."""

from typing import Any

PLUGIN, DOCK = "napari-brickpool", "Brick pool"
INSPECT, COMPARE, MARKS, SHEETS, PACK = "Inspect", "Compare", "Marks", "Sheets", "Pack"
TRACE = "Trace"


def find_dock(viewer: Any, name: str) -> Any:
    """Give the widget of the dock called `name`, or None if the window does not have it."""
    # napari's Plugins menu knows a dock by the first title, and `add_plugin_dock_widget` by the
    # second. Neither looks for the other's.
    docked, titles = viewer.window.dock_widgets, (f"{name} ({each})" for each in (DOCK, PLUGIN))
    return next((docked[title] for title in titles if title in docked), None)


def open_dock(viewer: Any, name: str) -> Any:
    """Bring the dock called `name` to the front, adding it if need be, and return its widget."""
    from npe2 import PluginManager

    if (dock := find_dock(viewer, name)) is None:
        widgets = PluginManager.instance().get_manifest(PLUGIN).contributions.widgets or ()
        build: Any = next(each for each in widgets if each.display_name == name).get_callable()
        dock = build(viewer)
        viewer.window.add_dock_widget(dock, name=f"{name} ({DOCK})", tabify=True)
    frame = dock.parent()
    frame.show()
    frame.raise_()
    return dock

"""Open any of the plugin's docks, once for each window. It imports neither napari nor Qt."""

from typing import Any

PLUGIN, DOCK, INSPECT, SHEETS = "napari-brickpool", "Brick pool", "Inspect", "Sheets"


def open_dock(viewer: Any, name: str) -> Any:
    """Bring the dock called `name` to the front, adding it if need be, and return its widget."""
    from npe2 import PluginManager

    manifest = PluginManager.instance().get_manifest(PLUGIN)
    # napari's Plugins menu knows a dock by the first title, and `add_plugin_dock_widget` by the
    # second. Neither looks for the other's, so a new dock takes the menu's.
    titles = [f"{name} ({plugin})" for plugin in (manifest.display_name, PLUGIN)]
    docked = viewer.window.dock_widgets
    if (dock := next((docked[title] for title in titles if title in docked), None)) is None:
        (entry,) = (w for w in manifest.contributions.widgets or () if w.display_name == name)
        build: Any = entry.get_callable()
        dock = build(viewer)
        viewer.window.add_dock_widget(dock, name=titles[0], tabify=True)
    frame = dock.parent()
    frame.show()
    frame.raise_()
    return dock

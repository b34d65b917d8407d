"""The entries of napari's Layers menu and of a layer's context menu. It imports no torch."""

from napari import Viewer

from napari_brickpool.ui.docking import DOCK, open_dock


def live_max(viewer: Viewer) -> None:
    open_dock(viewer, DOCK).preview_live("max")


def live_mean(viewer: Viewer) -> None:
    open_dock(viewer, DOCK).preview_live("mean")


def live_sum(viewer: Viewer) -> None:
    open_dock(viewer, DOCK).preview_live("sum")


def live_stdev(viewer: Viewer) -> None:
    open_dock(viewer, DOCK).preview_live("stdev")


LIVE_PREVIEWS = {"max": live_max, "mean": live_mean, "sum": live_sum, "stdev": live_stdev}

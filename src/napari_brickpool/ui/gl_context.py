"""A guard against a crash in napari's canvas, which the dock's many removals would provoke."""

from contextlib import suppress

from napari.components import ViewerModel


def flush_in_own_context(viewer: ViewerModel) -> None:
    """After removing a layer napari 0.9 runs its queued OpenGL commands in whichever context Qt
    used last. A later draw then reads a freed buffer. No plugin's callback can come earlier.
    """
    with suppress(AttributeError):  # no window, or a napari that is built differently
        canvas = viewer.window._qt_viewer.canvas._scene_canvas
        finish = canvas.context.finish

        def finish_in_own_context() -> None:
            canvas.set_current()
            finish()

        canvas.context.finish = finish_in_own_context

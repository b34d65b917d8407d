"""The uses of napari's private names. A new napari needs changes here and in `napari_cells`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Points
from napari.layers._multiscale_data import MultiScaleData as MultiScaleData
from napari.layers._scalar_field._slice import _ScalarFieldSliceRequest
from numpy.typing import NDArray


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


def is_slicing() -> bool:
    """Say whether napari is reading a layer's data in order to draw it, and not for a user."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not _ScalarFieldSliceRequest.__call__.__code__:
        frame = frame.f_back
    return frame is not None


def main_area(viewer: ViewerModel) -> tuple[Any, Any]:
    """Give the splitter in the middle of napari's window, and the widget of its canvas."""
    splitter = viewer.window._qt_viewer
    return splitter, splitter.canvas.native


def add_to_palette(commands: Mapping[str, Callable[..., None]]) -> None:
    """List commands in napari's command palette. A manifest could, but only by way of a menu."""
    from app_model.types import Action
    from napari._app_model import get_app_model

    app = get_app_model()
    app.register_actions(
        [
            Action(id=name, title=title, callback=call, palette=True)
            for title, call in commands.items()
            if (name := f"napari-brickpool/{title}") not in app.commands
        ]
    )


def add_to_context_menu(title: str, actions: Mapping[str, Callable[..., None]]) -> None:
    """Give the layer list's context menu a submenu, for which a plugin's manifest has no way."""
    with suppress(ImportError):  # the dock has buttons for the same
        from app_model.types import Action, MenuRule, SubmenuItem
        from napari._app_model import get_app_model
        from napari._app_model.constants import MenuGroup, MenuId

        app, menu = get_app_model(), "napari-brickpool/context"
        if menu not in app.menus:
            entry = SubmenuItem(
                submenu=menu, title=title, group=MenuGroup.LAYERLIST_CONTEXT.SPLIT_MERGE
            )
            app.menus.append_menu_items([(MenuId.LAYERLIST_CONTEXT, entry)])
            app.register_actions(
                Action(
                    id=f"{menu}/{name}",
                    title=name,
                    callback=call,
                    menus=[MenuRule(id=menu)],
                    palette=False,
                )
                for name, call in actions.items()
            )


def replace_pixels(viewer: ViewerModel, layer: Image, pixels: NDArray[Any]) -> None:
    """Set a layer's data. The same shape keeps the sliders and the extent, which saves 9 ms."""
    with ExitStack() as blocked:
        with suppress(AttributeError):
            if layer.data.shape == pixels.shape:
                blocked.enter_context(layer.events.data.blocker(viewer._on_layers_change))
                blocked.enter_context(_skipping(layer, "_clear_extent"))
        layer.data = pixels


@contextmanager
def one_thumbnail(layer: Image) -> Iterator[None]:
    """Draw a layer's thumbnail once, after several changes that would each draw it."""
    with _skipping(layer, "_update_thumbnail"):
        yield
    layer._update_thumbnail()


@contextmanager
def _skipping(layer: Image, method: str) -> Iterator[None]:
    vars(layer)[method] = lambda: None
    try:
        yield
    finally:
        del vars(layer)[method]


def watch_refresh(layer: Image, callback: Callable[[], None] | None) -> None:
    """Call back at each plain `layer.refresh()`, for which napari has no event. None ends that.

    napari's own calls pass arguments, except when the layer is given new data.
    """

    def refresh(*arguments: Any, **options: Any) -> None:
        type(layer).refresh(layer, *arguments, **options)
        if callback and not (arguments or options):
            callback()

    vars(layer).pop("refresh", None)
    if callback:
        vars(layer)["refresh"] = refresh


def keep_points_large(layer: Points, least: int, most: int) -> None:
    """Limit the pixels of a point. On a plane with none, napari draws one at the origin."""

    def limit() -> None:
        layer.canvas_size_limits = least * bool(len(layer._view_indices)), most

    layer.events.set_data.connect(limit)
    limit()


def is_closed(viewer: ViewerModel) -> bool:
    """Say whether its window is gone. napari's overlays then raise at any change."""
    return hasattr(viewer, "window") and not hasattr(viewer.window, "_qt_window")


def compile_shapes(progress: object) -> None:
    """Compile what napari's first Shapes layer needs, which takes seconds. It runs on a worker."""
    # Not by building a layer, which only the main thread may do.
    with suppress(ImportError):  # a napari that is built differently compiles at that layer
        from napari.layers.shapes._accelerated_triangulate_dispatch import warmup_numba_cache
        from napari.layers.shapes._shapes_models import Line, Rectangle

        warmup_numba_cache()
        Rectangle(np.array([(0, 0), (1, 1)]))
        Line(np.array([(0, 0, 0), (0, 1, 1)]))


@cache
def set_up_units() -> None:
    """Do the slow part of napari's first layer now, before a load has to wait for it.

    Call it on the main thread, because pint fills its units on first use and takes no lock.
    """
    Image(np.zeros((2, 2)))

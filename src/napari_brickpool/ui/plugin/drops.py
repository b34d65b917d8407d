"""Take sidecars and manifests dropped on the window, before napari asks which reader to use."""

from collections.abc import Callable

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QWidget

from napari_brickpool.ui.plugin.reader import is_only_ours


class DropCatcher(QObject):
    def __init__(self, dock: QWidget, on_drop: Callable[..., None]) -> None:
        super().__init__(dock)
        self._dock, self._on_drop = dock, on_drop
        dock.setAcceptDrops(True)
        dock.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind == QEvent.Type.Show and watched is self._dock:
            self._watch_window()
        elif kind in (QEvent.Type.DragEnter, QEvent.Type.Drop) and self._dock.parent() is not None:
            paths = [url.toLocalFile() for url in event.mimeData().urls()]
            wants_chooser = event.modifiers() & Qt.KeyboardModifier.AltModifier
            if paths and not wants_chooser and all(map(is_only_ours, paths)):
                event.setDropAction(Qt.DropAction.CopyAction)
                event.accept()
                if kind == QEvent.Type.Drop:
                    self._on_drop(*paths)
                return True
        return False

    def _watch_window(self) -> None:
        central = getattr(self._dock.window(), "centralWidget", lambda: None)()
        for widget in central.findChildren(QWidget) if central else ():
            if widget.acceptDrops():
                widget.installEventFilter(self)

"""A small dataset, and ways to drive the dock as a user does."""

from types import SimpleNamespace

import numpy as np
from napari.utils._proxies import PublicOnlyProxy
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QImage
from qtpy.QtWidgets import QApplication

from napari_brickpool.ui.napari_cells import gaps_of

import reference

SHAPE = (40, 48, 56)


def write_dataset(root):
    """Normals, gradient magnitude and a twice as fine signed distance. z 0:8 holds nothing."""
    rng = np.random.default_rng(3)
    present = reference.sparse_bytes(rng, 1, SHAPE, (8, 8, 8)) > 0
    present[:, :8] = False
    pairs = reference.encode_normals(rng.normal(size=(3, *SHAPE))) * present
    gradient = rng.integers(20, 91, (1, *SHAPE), dtype=np.uint8) * present
    distance = reference.sparse_bytes(rng, 1, (79, 96, 111), (16, 16, 16))
    inputs = root / "lasagna_inputs"
    paths = [
        reference.write_sidecar(inputs / name, dense, (side,) * 3, names=names)
        for name, dense, side, names in (
            ("s_nx.ome.zarr.respool_g4_pair", pairs, 8, ["nx", "ny"]),
            ("s_grad_mag.ome.zarr.respool_g4", gradient, 8, ["grad_mag"]),
            ("s_surf_sdt.ome.zarr.respool_g3", distance, 16, ["surf_sdt"]),
        )
    ]
    return SimpleNamespace(
        root=root, paths=paths, pairs=pairs, gradient=gradient, distance=distance
    )


class Driver:
    def __init__(self, qtbot, viewer, dock):
        self.qtbot, self.viewer, self.dock = qtbot, viewer, dock
        self.loading, self.previewing = dock.loading, dock.previewing
        self.inspect = None

    @property
    def problem(self):
        return self.dock.problems.toPlainText()

    @property
    def status(self):
        return self.loading.bar.status.text()

    @property
    def ranges(self):
        return [control.value for control in self.loading.region.ranges]

    @property
    def bar(self):
        return self.dock.area.bar

    @property
    def range(self):
        """The region's range along the axis that the viewer looks along."""
        return self.loading.region.ranges[self.dock.scene.axis]

    @property
    def span(self):
        return self.dock.controllers.previewer.span

    @property
    def pools(self):
        return [pool_of(loaded) for loaded in self.dock.scene.fields]

    @property
    def previews(self):
        return [layer for layer in self.viewer.layers if " | " in layer.name]

    def add_dock(self, kind):
        """Open another dock on a viewer that has no window."""
        self.qtbot.addWidget(dock := kind(PublicOnlyProxy(self.viewer)))
        dock.resize(480, 900)
        dock.show()
        self.settle()
        return dock

    def settle(self):
        self.qtbot.wait(1)
        self.qtbot.waitUntil(lambda: not self.dock.busy, timeout=120_000)

    def click(self, button, *, settle=True):
        assert button.isEnabled()
        place = QPoint(8, button.height() // 2)  # a tick box ends with its text
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton, pos=place)
        if settle:
            self.settle()

    def open(self, path):
        self.loading.path.setText(str(path))
        self.click(self.loading.open_button)

    def type_range(self, control, low, high):
        for box, value in ((control.low, low), (control.high, high)):
            box.native.selectAll()
            self.qtbot.keyClicks(box.native, str(value))
            self.qtbot.keyClick(box.native, Qt.Key.Key_Return)

    def type_constant(self, name, text):
        self.type(self.loading.units.boxes[name], text)

    def pick(self, box, text):
        """As a choice from its list does."""
        box.setCurrentIndex(index := box.findText(text))
        assert index >= 0
        box.activated.emit(index)
        box.textActivated.emit(text)
        self.settle()

    def type(self, box, text, *, enter=True):
        box.selectAll()
        self.qtbot.keyClick(box, Qt.Key.Key_Backspace)
        self.qtbot.keyClicks(box, text)
        if enter:
            self.qtbot.keyClick(box, Qt.Key.Key_Return)
        self.settle()

    def load(self, path, *ranges, problem=""):
        self.open(path)
        for control, ends in zip(self.loading.region.ranges, ranges, strict=False):
            self.type_range(control, *ends)
        self.click(self.loading.load_button)
        assert problem in self.problem if problem else not self.problem, self.problem

    def preview(self, statistic):
        self.previewing.statistic.setCurrentText(statistic)
        self.settle()
        return self.previews


def click_row(user, table, row):
    place = table.visualRect(table.model().index(row, 0)).center()
    user.qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=place)
    user.settle()


def drag(user, widget, *pixels, button=Qt.MouseButton.LeftButton):
    """Press at the first row and column, move through the others, and let go."""
    first, *rest = points = [QPoint(round(x), round(y)) for y, x in pixels]
    user.qtbot.mousePress(widget, button, pos=first)
    for point in rest:
        user.qtbot.mouseMove(widget, point)
        user.qtbot.wait(60)
    user.qtbot.mouseRelease(widget, button, pos=points[-1])
    user.settle()


def canvas_of(window):
    return window.viewer.window._qt_viewer.canvas.native


def press(window, key, modifier=Qt.KeyboardModifier.NoModifier):
    """Send a key to whatever has the focus, as a keyboard does."""
    target = window.dock.window().focusWidget() or canvas_of(window)
    window.qtbot.keyClick(target, key, modifier)
    window.settle()


def picture_of(widget):
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBA8888)
    data = image.constBits().asstring(image.sizeInBytes())
    return np.frombuffer(data, np.uint8).reshape(image.height(), -1, 4)[..., :3]


def pool_of(loaded):
    return loaded.engine.held(loaded.id).pool


def as_values(stored):
    return np.where(stored, stored, np.nan)


def direction_colours(pairs):
    """The default colours, from the angle itself."""
    _, y, x = np.nan_to_num(reference.unit_normals(pairs))
    doubled = 2 * np.arctan2(y, x)[..., None] - np.radians([0, 120, 240])
    rgb = 145 + 110 * (x * x + y * y)[..., None] * np.cos(doubled)
    return np.concatenate((rgb, np.full((*x.shape, 1), 255)), -1) * pairs.any(0)[..., None]


def draw(window):
    """The canvas as RGB. Twice, because a draw may ask for another level."""
    for _ in range(2):
        window.qtbot.wait(30)
        pixels = window.viewer.screenshot(canvas_only=True, flash=False)
    return pixels[..., :3]


def on_screen(window, points, index=0):
    """Canvas rows and columns of points on the two displayed axes, in one layer's cell."""
    canvas, layers, camera = window.viewer.canvas, window.viewer.layers, window.viewer.scene.camera
    size = np.asarray(canvas.viewbox_size(layers))
    centre = canvas.grid.position(index, layers) * (size + gaps_of(window.viewer)) + size / 2
    return ((np.asarray(points) - camera.center[1:]) * camera.zoom + centre).astype(int)


def captions(window):
    """The titles above each cell of the canvas."""
    window.settle()
    return [[each.title for each in own] for _, own in window.dock.area.overlay.cells]


def drop(window, path, target):
    mime = QMimeData()
    mime.setUrls([QUrl.fromLocalFile(str(path))])
    rest = Qt.DropAction.CopyAction, mime, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    for event in (QDragEnterEvent(QPoint(9, 9), *rest), QDropEvent(QPointF(9, 9), *rest)):
        QApplication.sendEvent(target, event)
    window.settle()

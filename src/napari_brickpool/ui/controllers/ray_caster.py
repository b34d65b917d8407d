"""`RayCaster`: it keeps the 3-D picture of each field's layer true to napari's camera."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from napari.layers import Image
from psygnal import Signal

from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Shape
from napari_brickpool.model.casting import Camera, Cut, Look, Mode, Shot, as_triple
from napari_brickpool.model.queries.casting import Pick, Render, Rendered, Sight
from napari_brickpool.model.workspace import Cutting
from napari_brickpool.ui.controllers.navigator import Navigator, is_click
from napari_brickpool.ui.controllers.tracer import Tracer
from napari_brickpool.ui.napari_volumes import CastVolumes, Screen
from napari_brickpool.ui.pacing import REST_MS, Pacer
from napari_brickpool.ui.scene.colours import colour_table
from napari_brickpool.ui.scene.lazy_view import source_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene

RENDERINGS: dict[Mode, str] = {
    "lit": "iso",
    "max": "mip",
    "mean": "average",
    "radiograph": "attenuated_mip",
}
"""A layer's mode is its `rendering`, so napari's own control chooses it too."""
_MODES: dict[str, Mode] = {name: mode for mode, name in RENDERINGS.items()}
_MODES |= {"translucent": "lit", "additive": "radiograph", "minip": "max"}

_MOVING_SECONDS, _LOADING_SECONDS = 0.06, 0.4
_SEEN_THROUGH = 4
"""Marks and meshes show through so many voxels, since they lie in the middle of their sheet."""


@dataclass(frozen=True)
class Shown:
    """What one layer shows."""

    layer: Image
    sight: Sight
    look: Look
    loaded: LoadedField
    """The field through which the rays go. For lit normals that may be the scan."""


class RayCaster:
    changed = Signal()

    def __init__(self, scene: Scene, navigator: Navigator, tracer: Tracer) -> None:
        self._scene, self._navigator, self._tracer = scene, navigator, tracer
        self.volumes = CastVolumes(viewer := scene.viewer, self._is_ours)
        self.job = scene.job(self._on_problem)
        self._picking = scene.job(partial(scene.report, "3-D click"))
        self._soon, self._rest = scene.delay(self._follow, 0), scene.delay(self._sharpen, REST_MS)
        self._resume = scene.delay(self._sharpen, 0)
        self._asked: list[Shown] = []
        self._is_sharpening = False
        self.unfinished: list[Image] = []
        """The layers for whose pictures bricks are still being read."""
        self._pacer = Pacer(_MOVING_SECONDS)
        events = scene.workspace.events
        for signal in (
            *(scene.looked, scene.restyled, scene.fields_changed, scene.layers_changed),
            *(scene.grid.changed, events.region, events.display, events.cutting, events.tracing),
        ):
            signal.connect(self._notice, max_args=0)
        scene.unloading.connect(self._clear)
        scene.fields_changed.connect(self._forget_cut)
        viewer.mouse_drag_callbacks.append(self._on_press)

    @property
    def layers(self) -> list[Image]:
        """The layers that it draws. There are none unless the viewer shows 3-D."""
        return [layer for layer, _ in self._scene.lazy_layers if self._is_ours(layer)]

    @property
    def focus(self) -> Shown | None:
        focus = self._scene.grid.focus
        return max(reversed(self._asked), key=lambda each: each.layer is focus, default=None)

    @staticmethod
    def mode_of(layer: Image) -> Mode:
        return _MODES[str(layer.rendering)]

    def choose_mode(self, mode: Mode) -> None:
        for layer in self.layers:
            layer.rendering = RENDERINGS[mode]

    def stop_reading(self) -> None:
        """Leave the unfinished picture as it is, until the view changes."""
        unfinished = self.unfinished
        self._rest.stop()
        self._resume.stop()
        self.job.drop()
        self._note_unfinished([])
        remarks = self._scene.remarks
        self._scene.remark(remarks | {key: f"{remarks[key]}, cancelled" for key in unfinished})

    def _note_unfinished(self, layers: list[Image]) -> None:
        if layers != self.unfinished:
            self.unfinished = layers
            self.changed.emit()

    def _is_ours(self, layer: Any) -> bool:
        view, pixels = self._scene.viewport, source_of(layer)
        is_field = pixels and pixels.shows_values and pixels.loaded in self._scene.fields
        return bool(view and view.is_solid and is_field and layer.depiction == "volume")

    def _notice(self) -> None:
        if self._asked or self._scene.viewer.dims.ndisplay == 3:
            self._soon.start()

    def _follow(self) -> None:
        scene, layers = self._scene, self.layers
        for layer in layers:  # so that napari's control names what is shown
            if layer.rendering != (name := RENDERINGS[self.mode_of(layer)]):
                layer.rendering = name
        if layers:
            scene.viewer.scene.camera.perspective = 0
        in_sight = [each for cell in scene.grid.contents for each in cell if each in layers]
        asked = [self.shown(layer, self._camera) for layer in in_sight]
        if asked == self._asked:
            return
        if not asked:
            return self._clear()
        if self.job.is_slow and not self._is_sharpening:
            self._pacer.note_too_slow()
        self._asked, pixels = asked, len(asked) * math.prod(self._camera.size)
        self._cast(self._pacer.coarseness(pixels), 0)
        self.changed.emit()

    @property
    def _camera(self) -> Camera:
        view = self._scene.viewport
        assert view is not None
        return view.camera

    def shown(self, layer: Image, camera: Camera) -> Shown:
        """Describe what a layer shows to a camera in the viewer's coordinates."""
        scene, pixels, mode = self._scene, source_of(layer), self.mode_of(layer)
        loaded, normals, threshold = pixels.loaded, None, layer.iso_threshold
        points = pixels.own_voxels(layer, camera.centre + np.vstack(([0] * 3, camera.axes)))
        points[1:] -= points[0]
        if loaded.is_directional and mode != "lit":
            mode = "mean"
        elif loaded.is_directional and self._tracer.can_snap and (scan := self._tracer.scan):
            # Normals fill the gaps between the sheets too, so the scan says where those are.
            own = (each for each in scene.layers_of(scan) if source_of(each))
            threshold = next((each.iso_threshold for each in own), scan.usual_thresholds[0])
            points, loaded, normals = points * scan.ratio / loaded.ratio, scan, loaded.ref
        centre, down, across, forward = map(as_triple, points.round(9))
        own_camera = Camera(centre, down, across, forward, camera.size)
        shot = Shot(own_camera, loaded.own(scene.region), mode, self._cut(loaded), float(threshold))
        low, high = map(float, layer.contrast_limits)
        look = Look((low, high), colour_table(layer).tobytes(), pixels.loaded.colouring)
        return Shown(layer, Sight(loaded.ref, shot, pixels.channel, normals), look, loaded)

    def _cut(self, loaded: LoadedField) -> Cut | None:
        if (normal := (choice := self._scene.workspace.cutting).normal) is None:
            return None
        corners = np.array(list(product(*self._scene.region.ends))) - 0.5
        nearest, farthest = (
            corners[(corners @ normal).argmax()],
            corners[(corners @ normal).argmin()],
        )
        point = nearest + (farthest - nearest) * choice.depth / 100
        return Cut(as_triple(point * loaded.ratio), as_triple(np.divide(normal, loaded.ratio)))

    def _cast(self, times: int, seconds: float) -> None:
        """Cast with pixels so many times as large as the screen's, and load for so long."""
        camera, engine = self._camera.coarser(times), self._scene.engine
        parts = [self.shown(each.layer, camera) for each in self._asked]
        queries = [Render(each.sight, each.look, seconds / len(parts)) for each in parts]

        def work(progress: Progress) -> list[Rendered]:
            return [engine.run(each, progress) for each in queries]

        def show(pictures: list[Rendered]) -> None:
            if not seconds:
                self._pacer.note(
                    len(parts) * math.prod(camera.size),
                    self.job.seconds - len(parts) * engine.latency,
                )
            self._show(parts, pictures, camera, times)
            if self.job.is_wanted:  # the camera has moved on
                return
            if times == 1 and not self.unfinished:
                self._rest.stop()
            elif seconds:
                self._resume.start()

        is_drag, self._is_sharpening = not self._is_sharpening, seconds > 0
        self.job.start(work, show, "Casting rays", "bricks, ", is_drag=is_drag)
        if not seconds:
            self._rest.restart()

    def _sharpen(self) -> None:
        if self.job.busy or self._soon.busy:
            self._rest.restart()
        elif self._asked:
            self._cast(1, _LOADING_SECONDS)

    def _show(
        self, parts: Sequence[Shown], pictures: Sequence[Rendered], camera: Camera, times: int
    ) -> None:
        remarks = {}
        for part, picture in zip(parts, pictures, strict=True):
            slack = _SEEN_THROUGH * float(np.abs(part.loaded.world.scale()).min())
            depths = None if picture.depths is None else picture.depths + np.float32(slack)
            self.volumes.screens[part.layer] = Screen(camera, picture.pixels, depths)
            mode, share = part.sight.shot.mode, picture.share_done
            remark: str = "mean axis" if part.layer.rgb and mode == "mean" else mode
            unfinished = f", hatched where unfinished ({math.floor(100 * share)}% done)"
            remark += ", cut open" * bool(part.sight.shot.cut) + ", coarse" * (times > 1)
            remarks[part.layer] = remark + unfinished * (share < 1)
        self._scene.remark(remarks)
        self.volumes.redraw()
        pairs = zip(parts, pictures, strict=True)
        self._note_unfinished([part.layer for part, picture in pairs if picture.share_done < 1])

    def _forget_cut(self) -> None:
        """Other data would open with a part missing."""
        if not self._scene.fields:
            self._scene.workspace.cutting = Cutting()

    def _clear(self) -> None:
        self._asked = []
        self.job.drop()
        self._scene.report("3-D", "")
        self._blank()
        self.changed.emit()

    def _blank(self) -> None:
        self._rest.stop()
        self._note_unfinished([])
        self.volumes.screens.clear()
        self._scene.remark({})
        self.volumes.redraw()

    def _on_problem(self, problem: str) -> None:
        self._scene.report("3-D", problem)
        if problem:  # an old picture would pass for the one that was asked for
            self._blank()

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click moves the position to the voxel that is seen."""
        active = viewer.layers.selection.active
        if not self._asked or (active and active.mode != "pan_zoom"):
            return
        cells, number = self._scene.grid.contents, self._scene.grid.cell_under_cursor
        if not (yield from is_click(event)) or not self._asked or number >= len(cells):
            return
        row, column, _ = self._camera.locate(np.array(viewer.cursor.position[-3:]))
        for layer in [each for each in cells[number] if each in self.layers][-1:]:
            part = self.shown(layer, self._camera.of_pixel(round(row), round(column)))
            work = self._scene.work(Pick(replace(part.sight, normals=None)))
            self._picking.start(work, partial(self._place, part.loaded))

    def _place(self, loaded: LoadedField, voxel: Shape | None) -> None:
        if voxel is not None and loaded in self._scene.fields:
            self._navigator.place(np.divide(voxel, loaded.ratio))

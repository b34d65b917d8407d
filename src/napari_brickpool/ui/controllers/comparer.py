"""`Comparer`: two runs with one contrast, their difference, and the places where it is largest."""

from functools import partial
from typing import Any

from napari.layers import Image
from psygnal import Signal

from napari_brickpool.model.casting import usual_threshold
from napari_brickpool.model.queries import FieldRef
from napari_brickpool.model.queries.comparing import Compare, Hotspots, Hotspotted
from napari_brickpool.model.queries.loading import Loaded
from napari_brickpool.ui.scene.field_pixels import CoveragePixels
from napari_brickpool.ui.scene.grid import Role
from napari_brickpool.ui.scene.lazy_view import field_of, levels
from napari_brickpool.ui.scene.loaded_field import LoadedField, twin_of
from napari_brickpool.ui.scene.scene import Scene

COVERAGE = "orange: only in a, blue: only in b"
_SHARED = ("iso_threshold", "rendering", "contrast_limits", "colormap", "gamma")


class Comparer:
    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.difference: LoadedField | None = None
        self.hotspots: Hotspotted | None = None
        self.job = scene.job(partial(scene.report, "comparison"))
        self._compared: tuple[FieldRef, ...] = ()
        self._is_sharing = False
        self._soon = scene.delay(self._follow, 0)
        for signal in (scene.workspace.events.comparison, scene.fields_changed):
            signal.connect(self._soon.start, max_args=0)
        scene.workspace.events.region.connect(self.find_hotspots, max_args=0)
        scene.unloading.connect(self._on_unloading)
        scene.shown.connect(self._join_contrasts)
        scene.viewer.layers.events.inserted.connect(self._watch)

    def find_hotspots(self) -> None:
        self.hotspots = None
        if self.difference is not None and self.difference in self._scene.fields:
            work = self._scene.work(Hotspots(self.difference.ref, self._scene.region))
            self.job.start(work, self._on_found, "Looking for the largest differences")
        self.changed.emit()

    def start_over(self) -> None:
        """Compare the same fields again, as after a failure or a Cancel."""
        self._compared = ()
        self._soon.start()

    def _on_found(self, hotspots: Hotspotted) -> None:
        self.hotspots = hotspots
        self.changed.emit()

    def _on_unloading(self) -> None:
        self._workspace.comparison, self._compared = None, ()
        self._forget()

    def _forget(self) -> None:
        self.job.drop()
        self.difference = self.hotspots = None
        self._scene.report("comparison", "")
        self.changed.emit()

    def _follow(self) -> None:
        scene, choice, old = self._scene, self._workspace.comparison, self.difference
        named = {each.name: each for each in scene.fields}
        pair = [named[name] for name in (choice.a, choice.b) if name in named] if choice else []
        is_deleted = old is not None and not scene.layers_of(old)
        if is_deleted or len(pair) < 2:
            self._workspace.comparison, pair = None, []
        if (refs := tuple(each.ref for each in pair)) == self._compared:
            return
        self._compared = refs
        self._forget()
        if old is not None:
            scene.remove(old)
        if pair:
            memory = self._workspace.memory.strip() or None
            query = Compare(refs[0], refs[1], scene.source_ids, memory)
            self.job.start(
                scene.work(query),
                partial(self._show, pair),
                "Comparing",
                on_unwanted=lambda facts: pair[0].engine.close(facts.id),
            )

    def _show(self, pair: list[LoadedField], facts: Loaded) -> None:
        scene = self._scene
        self.difference = loaded = LoadedField(scene.engine, facts)
        loaded.operands = tuple(pair)
        with scene.editing():
            host = scene.add(loaded)[0]
            pixels = levels(CoveragePixels(loaded, scene.sliders_in), loaded.own_region)
            layer = Image(pixels, name=COVERAGE, **loaded.lazy_settings(None, (0, 255)))
            scene.roles[layer] = Role(COVERAGE, cell_of=host)
            scene.viewer.layers.append(layer)
            scene.viewer.layers.selection.active = host
        self.find_hotspots()

    def _join_contrasts(self) -> None:
        scene = self._scene
        for loaded in scene.fields:
            if (twin := twin_of(loaded, scene.fields)) is not None:
                for layer, *both in zip(
                    scene.layers_of(loaded), loaded.contrasts, twin.contrasts, strict=False
                ):
                    layer.contrast_limits_range = (both[0] | both[1]).extremes
                    layer.contrast_limits = (both[0] | both[1]).limits
                    layer.iso_threshold = usual_threshold(loaded.kind, (both[0] | both[1]).limits)

    def _watch(self, event: Any) -> None:
        for name in _SHARED if isinstance(event.value, Image) else ():
            event.value.events[name].connect(self._share)

    def _share(self, event: Any) -> None:
        """Give the other run's layer what the user has just set on this one."""
        scene, role = self._scene, self._scene.roles.get(event.source, Role())
        loaded = field_of(event.source) or role.keeps
        twin = loaded and twin_of(loaded, scene.fields)
        if self._is_sharing or scene.is_editing or not (loaded and twin and role.key):
            return
        key, self._is_sharing = role.key.removesuffix(loaded.name) + twin.name, True
        try:
            for layer in [
                each for each in scene.viewer.layers if scene.roles.get(each, Role()).key == key
            ]:
                setattr(layer, event.type, getattr(event.source, event.type))
        finally:
            self._is_sharing = False

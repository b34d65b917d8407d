"""`Previewer`: it keeps the preview layers true to the workspace's choice."""

from dataclasses import replace
from typing import Any

from napari.layers import Image
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Span
from napari_brickpool.model.queries.files import ReadOffset
from napari_brickpool.model.queries.viewing import Preview, Previewed
from napari_brickpool.model.results import NamedMap
from napari_brickpool.model.workspace import Offset, PreviewChoice
from napari_brickpool.ui.layers.previews import PreviewLayers
from napari_brickpool.ui.scene.lazy_view import field_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.source_layer import can_be_source
from napari_brickpool.ui.scene.viewport import Viewport


class Previewer:
    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.layers = PreviewLayers(scene)
        self.fields: tuple[LoadedField, ...] = ()
        self.axis = 0
        self.span: Span = (0, 1)
        """The planes that are previewed: the region's, or those around the slider."""
        self._region: Region | None = None
        self.result: Previewed | None = None
        """What the layers show."""
        self.problem = ""
        self.job = scene.job(self._on_problem)
        self.job.cancelled.connect(self._drop_draft)
        self._followed = self.choice
        self._meanings: list[Any] = []
        self._margins, self._first_margins = (0.0, 0.0), (16, 15)
        self._thickened: set[int] = set()
        """The axes whose thickness is ours."""
        self._own_modes: dict[Image, Any] = {}
        """The projection modes of the user's other images, which that thickness would blur."""
        scene.workspace.events.preview.connect(self._follow_choice, max_args=0)
        scene.workspace.events.region.connect(self._follow_region, max_args=0)
        scene.fields_changed.connect(self._follow_fields)
        scene.workspace.events.display.connect(self._rename, max_args=0)
        scene.viewer.layers.events.inserted.connect(self._on_layer_inserted)
        events = scene.viewer.dims.events
        for event in (events.point, events.margin_left, events.margin_right):
            event.connect(self._on_slid)

    @property
    def choice(self) -> PreviewChoice:
        return self._workspace.preview

    @property
    def depth(self) -> int:
        """How many planes a live preview takes, where the volume's ends do not cut it short."""
        view = self._scene.viewport
        if view is None or not self.choice.is_live:
            return sum(self._first_margins) + 1
        return view.slab[1] - view.slab[0]

    def set_depth(self, planes: int) -> None:
        margins = planes // 2, (planes - 1) // 2
        if self.choice.is_live and (view := self._scene.viewport) is not None:
            self._thicken(view, margins)
            self._on_slid()
        self._first_margins = margins
        self.changed.emit()

    @property
    def brightest(self) -> float | None:
        """The first slice that is shown as the brightest, in the frame's voxels."""
        ratios = {each.id: each.ratio[self.axis] for each in self._scene.fields}
        for each in self.result.previews if self.result else ():
            if "brightest_index" in each.record and each.request.field.id in ratios:
                return float(each.record["brightest_index"] / ratios[each.request.field.id])
        return None

    def _adjust(self, **changes: Any) -> None:
        """Change the choice without following that change."""
        self._followed = replace(self.choice, **changes)
        self._workspace.preview = self._followed

    def _follow_choice(self) -> None:
        old, new = self._followed, self.choice
        self._followed = new
        if new == old:
            return
        if old.statistics and (new.statistics, new.offset) != (old.statistics, old.offset):
            self._adjust(dismissed=())
            self.layers.dismissed.clear()
        elif new.dismissed != old.dismissed:
            self.layers.dismissed = set(new.dismissed)
        if old.statistics and not new.statistics:
            self._adjust(is_live=False)
        if not self.choice.is_live:
            self._restore_thickness()
        self._follow_slider(may_thicken=not old.is_live)
        if not new.statistics:
            self._clear()
        self._refresh(is_drag=replace(old, mu=new.mu, is_live=new.is_live) == new)

    def _follow_region(self) -> None:
        """A new range along the axis is meant to be seen, so it ends a live preview."""
        if not self.fields or not self._scene.fields:
            return
        old, self._region = self._region, self._scene.region
        if old and self.choice.is_live and old.ends[self.axis] != self._region.ends[self.axis]:
            self._workspace.edit("preview", is_live=False)
        elif old != self._region:
            self._follow_slider()
            self._refresh(is_drag=True)

    def _follow_fields(self) -> None:
        scene = self._scene
        self.layers.orient()
        if self.layers.dismissed != set(self.choice.dismissed):
            self._adjust(dismissed=tuple(sorted(self.layers.dismissed)))
            if self.layers.dismissed and not self.layers.all:  # the user removed the last one
                self._workspace.edit("preview", statistics=())
        fields, has_mean = scene.main_fields, "mean" in self.choice.statistics
        meanings = [(each.ref, each.colouring if has_mean else None) for each in scene.fields]
        if (fields, scene.axis, meanings) == (self.fields, self.axis, self._meanings):
            return
        is_new = not set(fields) <= set(self.fields) or scene.axis != self.axis
        self.fields, self.axis, self._meanings = fields, scene.axis, meanings
        if is_new:
            self._region = scene.region if fields else None
            self._follow_slider(may_thicken=True)
        if (offset := self.choice.offset) and all(f.name != offset.field for f in scene.fields):
            self._adjust(offset=None)
        if not fields:
            self.result = None
            self._restore_thickness()
        self._refresh()

    def _on_layer_inserted(self, event: Any) -> None:
        self._keep_thin(event.value)
        if field_of(event.value) is not None:
            event.value.events.projection_mode.connect(self._take_over_projection)

    def _take_over_projection(self, event: Any) -> None:
        """napari would copy the slab to the host, and count no data as a value."""
        if (mode := str(event.source.projection_mode)) != "none":
            event.source.projection_mode = "none"
            self._workspace.edit("preview", statistics=(mode,), is_live=True)

    def _on_slid(self) -> None:
        scene = self._scene
        if (view := scene.viewport) is None or scene.is_editing or view.axis != self.axis:
            return
        is_thickened, self._margins = view.margins != self._margins, view.margins
        if is_thickened and any(view.margins) and not self.choice.is_live:
            self._workspace.edit(
                "preview", is_live=True, statistics=self.choice.statistics or ("mean",)
            )
        elif self._follow_slider():
            self._refresh(is_drag=True)

    def _follow_slider(self, *, may_thicken: bool = False) -> bool:
        """Returns whether the span has moved."""
        if not self._scene.fields:
            return False
        view, before = self._scene.viewport, self.span
        if not self.choice.is_live:
            self.span = self._scene.region.ends[self.axis]
        elif view is not None:
            if may_thicken and view.margins in ((0, 0), self._first_margins):
                self._thicken(view, self._first_margins)
            (low, high), (first, end) = view.slab, self._scene.fields[0].region.ends[self.axis]
            self.span = min(max(low, first), end - 1), max(min(high, end), first + 1)
        self._margins = view.margins if view else self._margins
        return self.span != before

    def _thicken(self, view: Viewport, margins: tuple[int, int]) -> None:
        self._thickened.add(view.axis)
        for layer in self._scene.viewer.layers:
            self._keep_thin(layer)
        with self._scene.editing():
            view.set_margins(*margins)

    def _keep_thin(self, layer: Any) -> None:
        if self._thickened and can_be_source(layer) and layer is not self._scene.source_layer:
            self._own_modes.setdefault(layer, layer.projection_mode)
            layer.projection_mode = "none"

    def _restore_thickness(self) -> None:
        if not self._thickened:
            return
        axes, self._thickened, dims = self._thickened, set(), self._scene.viewer.dims
        self._margins = (0, 0)
        with self._scene.editing():
            for name in ("margin_left", "margin_right"):
                margins = enumerate(getattr(dims, name), 3 - dims.ndim)
                setattr(dims, name, [0 if axis in axes else margin for axis, margin in margins])
        while self._own_modes:
            layer, mode = self._own_modes.popitem()
            if layer.projection_mode == "none":
                layer.projection_mode = mode

    def _refresh(self, *, is_drag: bool = False) -> None:
        scene, choice, offset = self._scene, self.choice, self.choice.offset
        try:
            fields = self.fields if offset is None or not self.fields else self._corrected(offset)
        except BrickpoolError as error:
            self.job.drop()
            return self._on_problem(str(error))
        if not fields or not choice.statistics:
            self.job.drop()
            self._on_problem("")
        elif offset is not None and offset.map is None:
            self.job.start(
                scene.work(ReadOffset(offset.file or "")), self._use_map, "Reading the offset"
            )
        else:
            refs, names = tuple(each.ref for each in fields), choice.statistics
            options = choice.slices, choice.mu, offset.map if offset else None, choice.cells
            query = Preview(
                refs, names, self.axis, self.span, fields[0].colouring, *options, scene.region
            )
            work, words = scene.work(query), ("Computing", "bricks, ")
            self.job.start(work, self._show, *words, is_drag=is_drag, takes_drafts=True)
        self.changed.emit()

    def _corrected(self, offset: Offset) -> tuple[LoadedField]:
        """A field with an offset is previewed alone."""
        loaded = self._scene.named(offset.field)
        if self.axis != offset.axis:
            raise BrickpoolError(
                f"The offset was chosen along {self._scene.axis_names[offset.axis]}. Turn back, "
                "or choose another."
            )
        if offset.scale != loaded.value_scale:
            raise BrickpoolError(
                "The field's unit has changed since the offset was chosen. Choose none, or a map "
                "in the new unit."
            )
        return (loaded,)

    def _use_map(self, values: NamedMap) -> None:
        if (offset := self.choice.offset) is not None:
            self._adjust(offset=replace(offset, map=values))
            self._refresh()

    def _clear(self) -> None:
        self.result = None
        with self._scene.editing():
            self.layers.clear()

    def _drop_draft(self) -> None:
        """Nothing would make it exact any more."""
        if self.result is not None and self.result.step > 1:
            self._clear()

    def _show(self, result: Previewed) -> None:
        self.result, self.problem = result, result.emptiness
        with self._scene.editing():
            self.layers.show(result)
            self._scene.restack()
        self.job.say(f"Computed in {result.seconds * 1000:,.0f} ms")
        self.changed.emit()

    def _rename(self) -> None:
        """The layers' names give their range in the chosen frame."""
        if self.result is not None and self._scene.fields:
            self.layers.rename(self.result)

    def _on_problem(self, problem: str) -> None:
        if not (problem or self.problem):
            return
        self.problem = problem and f"Preview: {problem}"
        if problem:
            self._drop_draft()
        if problem and (result := self.result) is not None:
            # The last pictures stay only while they have the slices' axis, unit and mask.
            refs = [each.ref for each in self._scene.fields]
            if result.axis != self.axis or any(
                p.request.field not in refs for p in result.previews
            ):
                self._clear()
        self.changed.emit()

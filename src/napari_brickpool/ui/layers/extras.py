"""The layers that can be switched on beside the fields: glyphs, spacing, bricks and volumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries.finding import ListBricks
from napari_brickpool.model.queries.viewing import SpacingStyle
from napari_brickpool.model.units import Constants
from napari_brickpool.model.workspace import Extra
from napari_brickpool.ui.layers.glyphs import GlyphLayer
from napari_brickpool.ui.scene.field_pixels import BrickPixels, FieldPixels, brick_marks
from napari_brickpool.ui.scene.grid import Role
from napari_brickpool.ui.scene.lazy_view import levels
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene, move

_TITLES: dict[Extra, str] = {
    "glyphs": "glyphs",
    "spacing": "sheet spacing in µm",
    "bricks": "stored bricks",
}
_KINDS = {"glyphs": Kind.NORMALS, "spacing": Kind.GRADIENT_MAGNITUDE}
_NO_FAULTS = np.empty((0, 3), np.intp)


@dataclass
class _Shown:
    layer: Layer
    loaded: LoadedField
    constants: Constants
    """The field's, when the layer was made."""


class ExtraLayers:
    """It follows `workspace.display.extras`, and takes out what cannot be shown."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._layers = scene, scene.viewer.layers
        self._shown: dict[Extra, _Shown] = {}
        self._volumes: list[_Shown] = []
        self._glyphs = GlyphLayer(scene)
        self._faults: NDArray[np.integer] = _NO_FAULTS
        scene.workspace.events.display.connect(self._follow_choice, max_args=0)
        scene.fields_changed.connect(self._follow_fields)
        scene.moved.connect(self._place)
        scene.unloading.connect(self._clear)

    def layer(self, extra: Extra) -> Layer | None:
        return self._shown[extra].layer if extra in self._shown else None

    def switch(self, extra: Extra, field: str | None) -> None:
        """Show it for that field, or for the first one that suits. None hides it."""
        extras = {each: name for each, name in self._wanted.items() if each != extra}
        self._scene.workspace.edit(
            "display", extras=extras | ({} if field is None else {extra: field})
        )

    def mark_faults(self, loaded: LoadedField, bricks: NDArray[np.integer]) -> None:
        self.switch("bricks", None)
        self._faults = bricks
        self.switch("bricks", loaded.name)

    def show_volumes(self, loaded: LoadedField | None, layers: Sequence[Image] = ()) -> None:
        """They replace any others. They are copies, so they go when their field or its units do."""
        for old in self._volumes:
            self._remove(old)
        self._volumes = [_Shown(layer, loaded, loaded.constants) for layer in layers if loaded]
        for layer in layers:
            self._scene.roles[layer] = Role()
            self._layers.append(layer)
            self._scene.grid.dress(layer, covers_another=False)

    @property
    def _wanted(self) -> dict[Extra, str]:
        return self._scene.workspace.display.extras

    def _follow_choice(self) -> None:
        scene, problems = self._scene, {}
        for extra in _TITLES:
            try:
                self._show(extra, self._suited(extra) if extra in self._wanted else None)
            except BrickpoolError as error:
                problems[extra] = str(error)
        for extra in problems:
            self.switch(extra, None)
        for extra, shown in self._shown.items():
            own = shown.loaded.title if extra == "glyphs" else shown.loaded.name
            shown.layer.name = f"{_TITLES[extra]} of {own}"
        self._glyphs.refresh()
        scene.report("extras", "\n".join(problems.values()))

    def _follow_fields(self) -> None:
        if any(each.constants != each.loaded.constants for each in self._volumes):
            self.show_volumes(None)
        for extra, shown in list(self._shown.items()):
            if shown.layer not in self._layers or shown.loaded not in self._scene.fields:
                self.switch(extra, None)
        if self._shown:
            self._follow_choice()

    def _suited(self, extra: Extra) -> LoadedField:
        kind = _KINDS.get(extra)
        fields = (self._scene.named(self._wanted[extra]), *self._scene.fields)
        if (loaded := next((each for each in fields if kind in (None, each.kind)), None)) is None:
            raise BrickpoolError(
                f"That layer is made from the {_KINDS[extra].label}. Load that field too."
            )
        return loaded

    def _show(self, extra: Extra, loaded: LoadedField | None) -> None:
        scene, old = self._scene, self._shown.get(extra)
        is_stale = old and extra == "spacing" and old.constants != old.loaded.constants
        if (old and old.loaded) is loaded and not is_stale:
            return
        if old is not None:
            self._remove(self._shown.pop(extra))
        if loaded is not None:
            make = {"glyphs": self._glyphs.make, "spacing": self._spacing, "bricks": self._bricks}
            self._shown[extra] = _Shown(layer := make[extra](loaded), loaded, loaded.constants)
            scene.roles[layer] = Role(extra, is_overlay=extra != "spacing")
            self._layers.append(layer)
            if extra == "spacing":
                scene.grid.dress(layer, covers_another=False)
        scene.restack()
        scene.grid.arrange()

    def _remove(self, shown: _Shown) -> None:
        if shown.layer in self._layers:
            self._layers.remove(shown.layer)

    def _place(self) -> None:
        """The lazy layers have moved with their fields."""
        if (shown := self._shown.get("glyphs")) is not None:
            loaded = shown.loaded
            move(shown.layer, loaded.world.layer_units, loaded.scale, loaded.translate)

    def _clear(self) -> None:
        self._scene.workspace.edit("display", extras={})
        self.show_volumes(None)

    def _spacing(self, loaded: LoadedField) -> Image:
        colormap, contrast = loaded.engine.run(SpacingStyle(loaded.ref, loaded.contrasts[0].limits))
        pixels = FieldPixels(loaded, self._scene.sliders_in, spacing_of=loaded.ref)
        layer = Image(
            levels(pixels, loaded.own_region), **loaded.lazy_settings(colormap, contrast.limits)
        )
        layer.contrast_limits_range = contrast.extremes
        return layer

    def _bricks(self, loaded: LoadedField) -> Image:
        bricks = loaded.engine.run(ListBricks(loaded.id))
        faults = self._faults
        self._faults = _NO_FAULTS
        if not bricks.is_known:
            raise BrickpoolError(
                f"The chunks of {loaded.name} cannot be listed, so it is not known which exist. "
                "Measure its coverage, or fetch it."
            )
        make = partial(BrickPixels, marks=brick_marks(bricks.is_stored, faults), sides=bricks.sides)
        pixels = make(loaded, self._scene.sliders_in)
        return Image(levels(pixels, loaded.own_region), **loaded.lazy_settings(None, (0, 255)))

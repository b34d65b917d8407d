"""The layers that can be switched on beside the fields: glyphs, spacing, bricks, volumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.ui.layers.glyphs import GlyphLayer
from napari_brickpool.ui.layers.lazy_view import levels
from napari_brickpool.ui.layers.transforms import move

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField
    from napari_brickpool.ui.controllers.scene import Scene

NO_FAULTS = np.empty((0, 3), np.intp)


class Extra(Enum):
    GLYPHS = "glyphs"
    SPACING = "sheet spacing in µm"
    BRICKS = "stored bricks"


@dataclass
class _Shown:
    layer: Layer
    loaded: "LoadedField"
    field: object
    """As it was calibrated then."""


class ExtraLayers:
    def __init__(self, scene: "Scene") -> None:
        self._scene = scene
        self._shown: dict[Extra, _Shown] = {}
        self._glyphs: GlyphLayer | None = None
        self._volumes: list[_Shown] = []

    @property
    def volumes(self) -> list[Layer]:
        return [shown.layer for shown in self._volumes]

    @property
    def layers(self) -> dict[Extra, Layer]:
        return {extra: shown.layer for extra, shown in self._shown.items()}

    @property
    def busy(self) -> bool:
        return self._glyphs is not None and self._glyphs.busy

    @property
    def problem(self) -> str:
        return self._glyphs.problem if self._glyphs else ""

    def show(
        self, extra: Extra, chosen: "LoadedField", faults: NDArray[np.integer] = NO_FAULTS
    ) -> None:
        """Of the chosen field if it suits, and else of the first that does."""
        kind = {Extra.GLYPHS: Kind.NORMALS, Extra.SPACING: Kind.GRADIENT_MAGNITUDE}.get(extra)
        suited = (f for f in (chosen, *self._scene.fields) if kind in (None, f.field.kind))
        if (loaded := next(suited, None)) is None:
            assert kind is not None
            raise BrickpoolError(f"That layer is made from the {kind.label}. Load that field too.")
        if extra is Extra.BRICKS and not loaded.placement.source.is_listed:
            raise BrickpoolError(
                f"The chunks of {loaded.name} cannot be listed, so it is not known which exist. "
                "Measure its coverage, or fetch it."
            )
        self._remove(extra)
        if extra is Extra.GLYPHS:
            self._glyphs = GlyphLayer(self._scene, loaded)
            layer = self._glyphs.layer
        else:
            layer = _spacing(loaded) if extra is Extra.SPACING else _bricks(loaded, faults)
        self._shown[extra] = _Shown(layer, loaded, loaded.field)
        self._update()
        self._scene.viewer.layers.append(layer)
        if extra is Extra.SPACING:
            self._scene.grid.dress(layer, covers_another=False)
        self.keep_on_top()
        self._scene.grid.arrange()
        self._scene.changed()

    def hide(self, *extras: Extra) -> None:
        for extra in extras:
            self._remove(extra)
        self._update()
        self._scene.grid.arrange()
        self._scene.changed()

    def show_volumes(self, loaded: "LoadedField | None", layers: Sequence[Image] = ()) -> None:
        """In place of any others. They are copies, and go when their field or its units do."""
        old, own = self.volumes, self._scene.viewer.layers
        self._volumes = [_Shown(layer, loaded, loaded.field) for layer in layers if loaded]
        for layer in old:
            if layer in own:
                own.remove(layer)
        for layer in layers:
            own.append(layer)
            self._scene.grid.dress(layer, covers_another=False)

    def follow_scene(self) -> None:
        self._volumes = [
            shown for shown in self._volumes if shown.layer in self._scene.viewer.layers
        ]
        if any(shown.field is not shown.loaded.field for shown in self._volumes):
            self.show_volumes(None)
        for extra, shown in list(self._shown.items()):
            if (
                shown.layer not in self._scene.viewer.layers
                or shown.loaded not in self._scene.fields
            ):
                self._remove(extra)
            elif extra is Extra.SPACING and shown.field is not shown.loaded.field:
                self._remove(extra)
                if shown.loaded.field.has_spacing:
                    self.show(extra, shown.loaded)
        self._update()

    def place(self) -> None:
        """The lazy ones move with their fields."""
        if (shown := self._shown.get(Extra.GLYPHS)) is not None:
            loaded = shown.loaded
            move(shown.layer, loaded.world.layer_unit, loaded.scale, loaded.translate)

    def keep_on_top(self) -> None:
        layers = self._scene.viewer.layers
        overlays = [layer for e, layer in self.layers.items() if e is not Extra.SPACING]
        overlays += self._scene.overlays.layers
        if overlays and not set(overlays) <= set(layers[-len(overlays) :]):
            for layer in overlays:
                layers.move(layers.index(layer), len(layers))

    def restack(self) -> None:
        overlays = self._shown.keys() - {Extra.SPACING} or self._scene.overlays.layers
        self._scene.grid.stack(bool(overlays))

    def _update(self) -> None:
        self.restack()
        for extra, shown in self._shown.items():
            own = shown.loaded.title if extra is Extra.GLYPHS else shown.loaded.name
            shown.layer.name = f"{extra.value} of {own}"
        if self._glyphs is not None:
            self._glyphs.refresh()

    def _remove(self, extra: Extra) -> None:
        if extra is Extra.GLYPHS and self._glyphs is not None:
            self._glyphs.close()
            self._glyphs = None
        if (shown := self._shown.pop(extra, None)) and shown.layer in self._scene.viewer.layers:
            self._scene.viewer.layers.remove(shown.layer)


def _spacing(loaded: "LoadedField") -> Image:
    import torch

    from napari_brickpool.analysis.rendering import SPACING_COLORMAP
    from napari_brickpool.ui.layers.derived_pixels import SpacingPixels

    field, scale = loaded.field, loaded.field.codec.decoding.scale
    low, high = loaded.contrasts[0].limits
    densities = torch.tensor([high, max(low, scale), 255 * scale, scale], device="cpu")
    spacings = field.spacing_um(densities).tolist()
    layer = _lazy(SpacingPixels(loaded, 0, field=field), SPACING_COLORMAP, spacings[:2])
    layer.contrast_limits_range = min(spacings), max(spacings)
    return layer


def _bricks(loaded: "LoadedField", faults: NDArray[np.integer]) -> Image:
    from napari_brickpool.ui.layers.derived_pixels import BrickPixels, brick_marks

    marks = brick_marks(loaded.placement.source.table, faults)
    return _lazy(BrickPixels(loaded, 0, marks=marks), None, (0, 255))


def _lazy(pixels: Any, colormap: str | None, limits: Any) -> Image:
    loaded = pixels.loaded
    return Image(levels(pixels, loaded.own_region), **loaded.lazy_settings(colormap, limits))

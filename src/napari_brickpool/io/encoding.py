"""`Encoding`: how a source's values become a sidecar's voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError, option, unless_unreadable
from napari_brickpool.core.region import Region
from napari_brickpool.io.sidecar.meta import SidecarMeta
from napari_brickpool.io.volume import Volume
from napari_brickpool.io.window import Window
from napari_brickpool.model.voxel_format import BYTES, LoadOptions, VoxelFormat, converted, held_as


@dataclass(frozen=True)
class Encoding:
    voxels: VoxelFormat = BYTES
    window: Window | None = None
    rounds: bool = False
    counts_zeros: bool = False
    """Whether zeros that were values become no data, although the user did not ask for that."""

    @classmethod
    def of_sidecar(cls, meta: SidecarMeta) -> Self:
        extras = meta.extras
        window = extras.window and Window.parse(extras.window, extras.window_no_data)
        return cls(meta.voxel_format, window, extras.is_rounded)

    @classmethod
    def choose(
        cls, volumes: Sequence[Volume], options: LoadOptions, window: Any, *, is_masked: bool
    ) -> Self:
        """Keep the volumes' type, unless there is a window. uint8 gives a byte sidecar."""
        first, is_auto = volumes[0], options.no_data == "auto"
        dtype = held_as(np.result_type(*(volume.dtype for volume in volumes)))
        voxels = VoxelFormat(dtype, first.no_data).with_no_data(options.no_data, first.label)
        is_bytes = dtype == "uint8" and not (first.sidecar and first.no_data is None)
        needs_number = window is not None or is_bytes or (is_masked and not voxels.is_float)
        if loses_zeros := is_auto and needs_number and voxels.no_data is None:
            voxels = replace(voxels, no_data=0)
        if window is not None:
            return cls(BYTES, Window.parse(window, voxels.no_data), counts_zeros=loses_zeros)
        if voxels.no_data is not None:
            return cls(replace(voxels, fill=voxels.no_data), None, options.rounds, loses_zeros)
        if is_masked and not voxels.is_float:
            raise BrickpoolError(
                f"A mask turns voxels into no data, and {first.label} has no number for that. "
                f"Give one that it does not use, as in {option('no_data', 0)}."
            )
        encoding = cls(voxels, None, options.rounds)
        fill = math.nan if is_masked else encoding._background(first)
        return replace(encoding, voxels=replace(voxels, fill=fill))

    def apply(self, values: NDArray[Any], label: str) -> NDArray[Any]:
        if self.window:
            return self.window.apply(values)
        return converted(values, self.voxels.dtype, label, rounds=self.rounds)

    def omits_fill(self, volume: Volume) -> bool:
        """Whether the volume's missing chunks become absent bricks, and so need not be read."""
        fill = self._encoded_fill(volume)
        return fill is not None and bool(self.voxels.are_fill(fill)[0])

    def _encoded_fill(self, volume: Volume) -> NDArray[Any] | None:
        return unless_unreadable(
            lambda: self.apply(np.array([volume.fill_value], volume.dtype), "")
        )

    def _background(self, volume: Volume) -> float:
        """Guess the value that most empty bricks hold. A wrong guess costs only space."""
        if volume.zarr_array or volume.sidecar:
            fill = self._encoded_fill(volume)
            return 0 if fill is None or np.isinf(fill[0]) else fill.item()
        corner = volume.read(Region.whole((1, 1, 1)), slice(0, 1))
        return math.nan if np.isnan(corner).all() else 0

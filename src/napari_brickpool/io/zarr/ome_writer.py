"""Write OME-Zarr 0.4, in Zarr 2, as the scrolls' own stores are."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from napari_brickpool.core.region import AXES, Shape
from napari_brickpool.io.zarr.ome import ARRAY_2
from napari_brickpool.model.voxel_format import VoxelFormat

CHUNK = 64

_CODEC = Blosc("zstd", 3, Blosc.NOSHUFFLE)


@dataclass(frozen=True)
class Pyramid:
    """A store to write, each level half as large as the last. One channel gets no channel axis."""

    folder: Path
    shape: Shape
    names: Sequence[str]
    levels: int
    voxels: VoxelFormat

    def write_chunk(self, level: int, cell: Shape, values: NDArray[Any]) -> None:
        """Write `(channels, CHUNK, CHUNK, CHUNK)` values, unless all are the fill value."""
        if not self.voxels.are_fill(values).all():
            file = self.folder.joinpath(*map(str, (level, *self._front(0), *cell)))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(_CODEC.encode(np.ascontiguousarray(values)))

    def write_metadata(
        self, voxel: Sequence[float], start: Sequence[float], unit: str | None, more: dict[str, Any]
    ) -> None:
        """Write the headers and attributes. `start` is the first voxel's position, in voxels."""
        datasets = []
        for level in range(self.levels):
            header = {
                "zarr_format": 2,
                "shape": [*self._front(len(self.names)), *(-(-n >> level) for n in self.shape)],
                "chunks": [*self._front(len(self.names)), CHUNK, CHUNK, CHUNK],
                "dtype": np.dtype(self.voxels.dtype).str,
                "compressor": _CODEC.get_config(),
                "fill_value": "NaN"
                if math.isnan(self.voxels.fill)
                else np.array(self.voxels.fill, self.voxels.dtype).item(),
                "filters": None,
                "order": "C",
                "dimension_separator": "/",
            }
            self._write(f"{level}/{ARRAY_2}", header)
            # A coarser voxel lies at the centre of those that it averages.
            centre = np.add(start, (2**level - 1) / 2) * voxel
            transforms = [
                {"type": "scale", "scale": [*self._front(1), *(2**level * size for size in voxel)]},
                {"type": "translation", "translation": [*self._front(0), *centre.tolist()]},
            ]
            datasets.append({"path": str(level), "coordinateTransformations": transforms})
        axes = [
            *self._front({"name": "c", "type": "channel"}),
            *({"name": name, "type": "space"} | ({"unit": unit} if unit else {}) for name in AXES),
        ]
        limits = None if self.voxels.is_float else np.iinfo(self.voxels.dtype)
        low, high = (limits.min, limits.max) if limits else (0, 1)
        window = {"min": low, "max": high, "start": low, "end": high}
        channels = [{"label": name, "color": "FFFFFF", "window": window} for name in self.names]
        multiscale = {"version": "0.4", "axes": axes, "datasets": datasets, "type": "mean"}
        self._write(".zgroup", {"zarr_format": 2})
        self._write(
            ".zattrs", {"multiscales": [multiscale], "omero": {"channels": channels}} | more
        )

    def _front(self, value: Any) -> list[Any]:
        return [value] if len(self.names) > 1 else []

    def _write(self, name: str, content: dict[str, Any]) -> None:
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

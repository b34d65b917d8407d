"""Write a version 2 sidecar from a stream of bricks."""

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.formats.publishing import published
from napari_brickpool.formats.sidecar import COORDS, META, TABLE, channel_file
from napari_brickpool.formats.sidecar_meta import FORMAT, VERSION, grid_shape
from napari_brickpool.region import Shape

Batch = tuple[NDArray[np.integer], NDArray[np.uint8]]
"""Grid cells `(n, 3)` and their bricks `(channels, n, brick voxels)`."""


def write_sidecar(
    folder: Path, shape: Shape, brick: Shape, names: Sequence[str], batches: Iterable[Batch]
) -> None:
    with published(folder) as draft:
        draft.mkdir()
        cells: list[NDArray[np.integer]] = [np.full((1, 3), -1)]
        with ExitStack() as stack:
            files = [
                stack.enter_context((draft / channel_file(channel)).open("wb"))
                for channel in range(len(names))
            ]
            for file in files:
                file.write(bytes(math.prod(brick)))
            for batch_cells, bricks in batches:
                cells.append(batch_cells)
                for file, channel_bricks in zip(files, bricks, strict=True):
                    file.write(channel_bricks.tobytes())

        coords = np.concatenate(cells).astype(np.int32)
        table = np.zeros(grid_shape(shape, brick), np.int32)
        table[tuple(coords[1:].T)] = np.arange(1, len(coords))
        np.save(draft / TABLE, table)
        np.save(draft / COORDS, coords)
        meta = {
            "format": FORMAT,
            "version": VERSION,
            "array_shape": shape,
            "source_chunk_shape": brick,
            "brick_shape": brick,
            "grid_shape": table.shape,
            "rows": len(coords),
            "channels": list(names),
            "channel_names": list(names),
            "dtype": "u1",
            "ct_mask": None,
            "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S%z"),
        }
        (draft / META).write_text(json.dumps(meta, indent=2) + "\n", encoding="utf-8")

"""napari on the pool against napari on tensorstore, with the same voxels in one scalar layer."""

from itertools import cycle
from pathlib import Path

import numpy as np
import tensorstore
import torch
from napari.components import ViewerModel
from numpy.typing import NDArray

from benchmarks.bench import Bench, check_equal
from benchmarks.in_napari import SLAB, drag_range, field_of, opened
from benchmarks.plain import PlainPool, along_z
from benchmarks.report import Report
from benchmarks.timing import median_ms
from benchmarks.volumes import BRICK, volume

_DEPTH = 128


def against_tensorstore(bench: Bench, report: Report) -> None:
    path = volume(bench.folder, _DEPTH, bench.side, names=["grad_mag"])
    peer = ViewerModel()
    dense = PlainPool(path, torch.device("cpu")).dense()
    peer.add_image(
        _as_zarr(dense[0].numpy(), path), contrast_limits=(0, 255), multiscale=False, rgb=False
    )
    positions = cycle(range(SLAB // 2, _DEPTH - SLAB // 2, 5))

    def step(viewer: ViewerModel) -> None:
        viewer.dims.set_point(0, next(positions))

    def shown(viewer: ViewerModel, index: int) -> torch.Tensor:
        return torch.tensor(np.nan_to_num(viewer.layers[index]._slice.image.raw))

    with opened(path, bench.device) as dock:
        ours, field = dock.scene.viewer, field_of(dock.scene.fields[0])
        for viewer in (ours, peer):
            viewer.dims.set_point(0, 7)
        check_equal("A z step", shown(ours, 0), shown(peer, 0))
        ms, peer_ms = median_ms(lambda: step(ours)), median_ms(lambda: step(peer))
        report.faster("In napari: a z step", ms, "tensorstore", peer_ms, bench.target(cpu=6))
        floor = ViewerModel()
        floor.add_image(np.broadcast_to(shown(ours, 0), field.pool.shape), contrast_limits=(0, 255))
        report.note(
            "napari's own z step, with nothing to read", median_ms(lambda: step(floor)), "ms"
        )

        def mean(z: int) -> None:
            slab = np.s_[z - SLAB // 2 : z + SLAB // 2]
            layer.data = field.preview("mean", roi=slab, skip_no_data=False).cpu().numpy()

        layer = ours.add_image(np.zeros((1, 1), np.float32), contrast_limits=(0, 255))
        peer.dims.set_point(0, SLAB)
        peer.layers[0].projection_mode = "mean"
        peer.dims.margin_left, peer.dims.margin_right = (SLAB // 2, 0, 0), (SLAB // 2 - 1, 0, 0)
        mean(SLAB)
        work = f"In napari: a {SLAB}-deep mean from a script, zeros counted"
        check_equal(work, shown(ours, 1), shown(peer, 0))
        ms, peer_ms = median_ms(lambda: mean(next(positions))), median_ms(lambda: step(peer))
        report.faster(work, ms, "tensorstore", peer_ms, bench.target(cpu=25))

        ours.layers.remove(layer)
        dock.previewing.statistic.value = "mean"
        drag_range(dock, 0, SLAB)
        work = f"In napari: a {SLAB}-deep mean from the dock, zeros skipped"
        answer = along_z("mean", dense[:, :SLAB].split(1, 1))[0]
        check_equal(work, shown(ours, 1), answer.nan_to_num())
        for low in (1, 2):  # the first steps compile the kernel that slides a sum
            drag_range(dock, low, low + SLAB)
        lows = cycle(range(6, SLAB, 5))
        ms = median_ms(lambda: drag_range(dock, low := next(lows), low + SLAB))
        report.faster(work, ms, "tensorstore", peer_ms, bench.target(cpu=25))


def _as_zarr(dense: NDArray[np.uint8], path: Path) -> tensorstore.TensorStore:
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{path}.zarr"}}
    metadata = {
        "chunks": [BRICK] * 3,
        "dtype": "|u1",
        "fill_value": 0,
        "compressor": {"id": "blosc"},
    }
    options = {"create": True, "delete_existing": True, "shape": dense.shape}
    tensorstore.open(spec | {"metadata": metadata}, **options).result().write(dense).result()
    return tensorstore.open(spec).result()

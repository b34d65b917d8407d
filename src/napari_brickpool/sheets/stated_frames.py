"""Relate the voxel grid that a file states to the voxels of the fields. No torch."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.io.annotations import StatedGrid, UmbilicusFile
from napari_brickpool.model.units import Constant, Name
from napari_brickpool.sheets.frames import Frame, Setting

_REMEDY = "Correct the file's metadata, or choose the frame yourself."


def stated_frame(file: UmbilicusFile, setting: Setting) -> Frame | None:
    """Give the frame that `file` states, or None if it states none. Raise if it does not suit."""
    if (grid := file.stated_grid()) is None:
        return None
    voxel = setting.constants.known(Name.VOXEL)
    by_size = np.divide(voxel.zyx, grid.voxelsize_um) if voxel and grid.voxelsize_um else None
    offset = setting.constants.known(Name.OFFSET)
    is_part = offset is not None and any(offset.zyx)
    if np.isnan(grid.shape).all() or is_part:  # the shape of a part says nothing about its scale
        if by_size is None:
            lack = "their voxel size is not known" if grid.voxelsize_um else "they are cropped"
            raise BrickpoolError(
                f"{file.path} counts in {grid}, which cannot be related to the fields, because "
                f"{lack}. Give the voxel size of both, or choose the frame yourself."
            )
        return setting.frame_of_scale(by_size)
    shape = setting.placement.frame
    if (by_shape := _scale_by_shape(grid, setting, by_size)) is None:
        raise BrickpoolError(
            f"{file.path} counts in {grid}, which is no finer or coarser copy of the fields' "
            f"{format_shape(shape)} voxels. Is it of this scan? {_REMEDY}"
        )
    if by_size is not None and not _agree(by_size, by_shape):
        raise BrickpoolError(
            f"{file.path} counts in {grid}, which contradicts itself for fields of "
            f"{format_shape(shape)} voxels of {voxel} µm: the voxel size gives a scale of "
            f"{Constant.of(by_size, '')}, and the volume {Constant.of(by_shape, '')}. {_REMEDY}"
        )
    return setting.frame_of_scale(by_shape)


def _scale_by_shape(
    grid: StatedGrid, setting: Setting, by_size: NDArray[np.float64] | None
) -> NDArray[np.float64] | None:
    """Coarser grids round their sides, so the plain ratio would misplace the far end."""
    stated, own = np.array(grid.shape), np.array(setting.placement.frame)
    ratio = float(np.nansum(stated) / own[~np.isnan(stated)].sum())
    whole = round(ratio) if ratio >= 1 else 1 / round(1 / ratio)
    known = [setting.frame(name).world.size for name in setting.known]
    for candidate in (*known, 2.0 ** round(np.log2(ratio)), whole, by_size):
        if candidate is not None:
            scale = np.broadcast_to(np.asarray(candidate, float), 3)
            if not (np.abs(stated - own * scale) > np.maximum(scale, 1)).any():
                return scale
    return None


def _agree(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    return Constant.of(first, "").agrees_with(Constant.of(second, ""))

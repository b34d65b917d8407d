"""Work out the frame that a file's coordinates count in, and whether they then fit the data."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.io.annotations import StatedGrid, UmbilicusFile
from napari_brickpool.model.positions import FIT_VOXELS, FRAME_NAMES, Fit, Frame, frames
from napari_brickpool.model.queries.finding import Footprint
from napari_brickpool.model.units import Constant, Constants, Name
from napari_brickpool.model.world import World

_OTHER_SCALES = [f"{2.0**power:g}" for power in range(-3, 9)]
_MOST_POINTS = 20_000
"""So many points are enough to judge a fit by."""


@dataclass(frozen=True)
class Setting:
    """The loaded data that a file's coordinates are placed on."""

    footprint: Footprint
    constants: Constants
    """They count the voxels of the footprint's frame."""

    @property
    def known(self) -> list[str]:
        """The names of the frames that the dataset knows, the usual one first."""
        return sorted(frames(self.constants), key=lambda name: name != FIT_VOXELS)

    def frame(self, given: str | float) -> Frame:
        """Find a frame by its name, or by how many of its units make a pool voxel."""
        text = str(given).strip().lower().replace("\u03bc", "u").replace("\u00b5", "u")
        if (name := FRAME_NAMES.get(text.removesuffix("voxels").strip())) in self.known:
            return Frame(name, frames(self.constants)[name])
        if name is not None:
            raise UnknownFrame(f"The dataset does not say how many {name} make a pool voxel.")
        with suppress(ValueError):
            if Name.FIT_SCALE.admits((scale := float(text),)):
                return self._unnamed(Constant.of([scale], ""))
        raise BrickpoolError(
            f"There is no frame {given!r:.40}. Give {', '.join(FRAME_NAMES)}, or the file's units "
            "to a pool voxel as a positive number, such as 4 or 38.4."
        )

    def frame_of_scale(self, scale: NDArray[np.float64]) -> Frame:
        """Give the frame with so many units to a pool voxel in z, y and x, named if possible."""
        unnamed = self._unnamed(Constant.of(scale, ""))
        named = (each for each in map(self.frame, self.known) if are_alike(each, unnamed))
        return next(named, unnamed)

    def frame_for(self, given: str | float, zyx: NDArray[Any], *, is_axis: bool = False) -> Frame:
        """Find a frame. If the dataset does not know it, the error suggests a scale for `zyx`."""
        try:
            return self.frame(given)
        except UnknownFrame as error:
            name, share, rivals = self._best(some_of(zyx), is_axis)
            hint = f" With {name}, {share:.0%} of the points lie on the data.{rivals}"
            remedy = f"Give that number as the frame.{hint * (share >= 0.5)}"
            raise BrickpoolError(f"{error} {remedy}") from None

    def fit(self, zyx: NDArray[Any], frame: Frame, *, is_axis: bool = False) -> Fit:
        """Judge how points fit. An umbilicus lies in a hollow, so data need only surround it."""
        if not len(points := some_of(zyx)):
            return Fit()
        if (share := self._share(points, frame, is_axis)) < 0.5:
            text = f"{1 - share:.0%} of the points fall outside the data, taken as {frame}."
            name, best, rivals = self._best(points, is_axis)
            if best < 0.5:
                return Fit(f"{text} No other scale fits well. Are they of this scroll?")
            advice = f"As {self.frame(name)}, {best:.0%} lie on it, if they are of this scroll."
            return Fit(f"{text} {advice}{rivals}", name)
        region = self.footprint.region
        outside = 1 - region.holds(frame.to_voxels(points)).mean()
        if outside > 0.5 and not is_axis:
            return Fit(f"{outside:.0%} of the points lie outside the loaded region ({region}).")
        return Fit()

    def _unnamed(self, scale: Constant) -> Frame:
        shift = self.constants.known(Name.OFFSET)
        return Frame(str(scale), World(size=scale.zyx, offset=shift.zyx if shift else (0, 0, 0)))

    def _best(self, points: NDArray[Any], is_axis: bool) -> tuple[str, float, str]:
        """Give the first good frame, its share of points on data, and a note on rival scales.

        Too large a scale can shrink anything into the data, so those past twice its own are none.
        """
        names = sorted(self.known, key=lambda name: self.frame(name).world.size) + _OTHER_SCALES
        shares = {name: self._share(points, self.frame(name), is_axis) for name in names}
        good = [name for name in names if shares[name] >= 0.9 * max(shares.values())]
        own, *others = (self.frame(name).world.size[2] for name in good)
        rivals = [f"{size:g}" for size in sorted(set(others) - {own}) if size <= 2 * own]
        text = f" A scale of {' or '.join(rivals)} fits too, so check it." if rivals else ""
        return good[0], shares[good[0]], text

    def _share(self, points: NDArray[Any], frame: Frame, is_axis: bool) -> float:
        own, voxels = self.footprint, frame.to_voxels(points) * self.footprint.ratio
        stored = own.bricks.is_stored
        if is_axis:
            voxels = _beside_data(voxels, stored, own.bricks.sides[0])
            stored = _between(stored, 1) & _between(stored, 2)
        voxels = voxels.round()
        cells = voxels[Region.whole(own.shape).holds(voxels)].astype(int) // own.bricks.sides
        return int(np.count_nonzero(stored[*cells.T])) / max(len(voxels), 1)


class UnknownFrame(BrickpoolError):
    """The frame's name is right, but the dataset does not give its scale."""


def are_alike(first: Frame, second: Frame) -> bool:
    """Whether two frames give the same coordinates, whatever their names."""
    is_aligned = np.array_equal(first.world.offset, second.world.offset)
    return is_aligned and np.allclose(first.world.size, second.world.size, rtol=1e-9, atol=0)


def some_of(zyx: NDArray[Any]) -> NDArray[np.float64]:
    """Pick a limited number of finite points from all over a `(..., 3)` array."""
    points = zyx.reshape(-1, 3)
    points = points[np.isfinite(points[:, 0])]
    return np.array(points[:: math.ceil(len(points) / _MOST_POINTS) or 1], float)


def _beside_data(axis: NDArray[Any], stored: NDArray[np.bool_], depth: int) -> NDArray[Any]:
    """Give a point of the axis in each layer of stored bricks, as the data may be a thin band."""
    tops = np.flatnonzero(stored.any((1, 2))) * depth
    first, last = axis[0, 0], axis[-1, 0]
    heights = tops[(tops + depth > first) & (tops <= last)].clip(first)
    return np.stack([np.interp(heights, axis[:, 0], along) for along in axis.T], 1)


def _between(stored: NDArray[np.bool_], axis: int) -> NDArray[np.bool_]:
    seen = np.logical_or.accumulate
    return seen(stored, axis) & np.flip(seen(np.flip(stored, axis), axis), axis)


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
    shape = setting.footprint.frame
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
    """Find the scale between two grids. The plain ratio is off, since coarse grids round sides."""
    stated, own = np.array(grid.shape), np.array(setting.footprint.frame)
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

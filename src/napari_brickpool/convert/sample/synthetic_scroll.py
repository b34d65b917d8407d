"""The sample: a synthetic scroll, made from a formula so that its true fields are known.

One sheet is wound into a wobbling, squashed spiral. Its winding number rises by one from each
turn to the next, fastest on the sheet itself. The normals are the direction of that function's
gradient, and the winding density is the gradient's length. Two faults are planted in it, for
the tutorial to find. A second run of the same scroll has planted changes, to compare with it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

Reals = NDArray[np.floating[Any]]

SHAPE = (192, 448, 576)
FIT_SCALE = 4
DENSITY_SCALE = 1000
"""Stored gradient magnitude per (winding per voxel)."""
GAP = np.s_[32:64, 96:160, 320:416]
"""A planted fault: both fields lack these voxels."""
SEAM, SEAM_STEP = np.s_[144:, :, 320:], 10
"""A planted fault: in `SEAM` the stored gradient magnitude is too high by `SEAM_STEP`."""

PATCH, PATCH_STEP = np.s_[122:138, 270:286, 152:168], 12
"""In the second run, the stored gradient magnitude in `PATCH` is higher by `PATCH_STEP`."""
DIP, DIP_STEP = np.s_[50:74, 280:304, 360:384], -6
"""A weaker change of the second run's stored gradient magnitude."""
TILT, TILT_DEGREES = np.s_[140:164, 130:154, 180:204], 20
"""In the second run, the normals in `TILT` are turned about z by `TILT_DEGREES`."""
HOLE = np.s_[68:84, 140:164, 170:194]
"""The second run lacks these voxels. It has those of `GAP`."""
NOISE = 1
"""The second run's stored gradient magnitude is off by up to this much everywhere."""

_TURN = 2 * np.pi
PITCH = 23.0
_SQUASH = 1.35
_CRISPNESS = 0.65
FIRST_TURN, LAST_TURN = 0.9, 10.2
_DRIFT, _DRIFT_RATE = 9.0, 0.017
_WOBBLES = ((0.045, 3, 0.011, 0.0), (0.022, 5, -0.019, 1.0), (0.008, 11, 0.027, 2.0))
"""Amplitude, waves per turn, radians per z voxel, and phase."""


@dataclass(frozen=True)
class Truth:
    winding: Reals
    """The winding number. As in any spiral, it jumps by one across a half-plane."""
    gradient: Reals
    """The winding number's gradient per voxel, as `(3, ...)` z, y, x."""
    has_data: NDArray[np.bool_]
    turns: Reals
    """How far along the sheet its nearest point lies."""


def truth(z: Reals, y: Reals, x: Reals) -> Truth:
    """Evaluate the scroll at coordinates that broadcast together."""
    u = x - (SHAPE[2] / 2 + 0.25 + _DRIFT * np.sin(_DRIFT_RATE * z))
    v = (y - (SHAPE[1] / 2 + 0.25)) * _SQUASH
    radius, angle = np.hypot(u, v), np.arctan2(v, u)
    swell, swell_per_angle, swell_per_z = np.ones_like(angle), 0 * angle, 0 * angle
    for amplitude, waves, rate, phase in _WOBBLES:
        wave = waves * angle + (rate * z + phase)
        slope = amplitude * np.cos(wave)
        swell += amplitude * np.sin(wave)
        swell_per_angle += waves * slope
        swell_per_z += rate * slope

    even = radius * swell / PITCH - angle / _TURN
    per_radius = swell / PITCH
    per_arc = swell_per_angle / PITCH - 1 / (_TURN * radius)
    per_u = (per_radius * u - per_arc * v) / radius
    per_v = (per_radius * v + per_arc * u) / radius
    per_z = radius * swell_per_z / PITCH - per_u * _DRIFT * _DRIFT_RATE * np.cos(_DRIFT_RATE * z)
    crowding = 1 - _CRISPNESS * np.cos(_TURN * even)

    turn = np.floor(even)
    along_sheet = turn + angle / _TURN
    gap = 0.85 * np.sin(_TURN * 0.83 * along_sheet + 0.02 * z) * np.sin(2.3 * along_sheet) - 0.35
    return Truth(
        winding=even - _CRISPNESS * np.sin(_TURN * even) / _TURN,
        gradient=np.stack((per_z, per_v * _SQUASH, per_u)) * crowding,
        has_data=(along_sheet > FIRST_TURN) & (along_sheet < LAST_TURN) & (even - turn > gap),
        turns=along_sheet,
    )


def axis_at(z: Reals) -> Reals:
    """Give the umbilicus at `z`, as `(..., 3)` z, y, x."""
    x = SHAPE[2] / 2 + 0.25 + _DRIFT * np.sin(_DRIFT_RATE * z)
    return np.stack((z, np.full_like(z, SHAPE[1] / 2 + 0.25), x), -1)


def on_sheet(z: Reals, turns: Reals, astray: Reals | float = 0) -> Reals:
    """Give `(..., 3)` points `turns` along the sheet, moved outwards by `astray` windings."""
    angle = _TURN * turns
    swell = 1 + sum(a * np.sin(n * angle + rate * z + phase) for a, n, rate, phase in _WOBBLES)
    radius = PITCH * (turns + 0.5 + astray) / swell
    outwards = np.stack((0 * angle, np.sin(angle) / _SQUASH, np.cos(angle)), -1)
    return np.asarray(axis_at(z) + radius[..., None] * outwards)


def encode(scroll: Truth) -> NDArray[np.uint8]:
    """Encode the scroll as `(3, ...)` bytes: nx, ny and gradient magnitude."""
    dz, dy, dx = scroll.gradient
    density = np.sqrt(dz * dz + dy * dy + dx * dx)
    upwards = np.where(dz < 0, -1 / density, 1 / density) * NORMAL_UNIT
    channels = (dx * upwards + NORMAL_ZERO, dy * upwards + NORMAL_ZERO, density * DENSITY_SCALE)
    stored: NDArray[np.uint8] = np.stack(channels).round().clip(1, 255).astype(np.uint8)
    return stored * scroll.has_data


def plane(z: int, y: Reals, x: Reals) -> NDArray[np.uint8]:
    return encode(truth(np.full((1, 1), z, np.float32), y, x))


def plant(stored: NDArray[np.uint8], run: int) -> None:
    """Plant a run's faults in the `(3, z, y, x)` bytes of the true scroll."""
    _shift(stored[2][SEAM], SEAM_STEP)
    if run == 1:
        stored[:, *GAP] = 0
        return
    _shift(stored[2][PATCH], PATCH_STEP)
    _shift(stored[2][DIP], DIP_STEP)
    # The normals get no noise: near nz = 0, one step of nx or ny is several degrees.
    rng = np.random.default_rng(2)
    for plane in stored[2]:
        _shift(plane, rng.integers(-NOISE, NOISE + 1, plane.shape, np.int16))
    pair = stored[:2, *TILT]
    x, y = pair.astype(float) - NORMAL_ZERO
    turned = (x + 1j * y) * np.exp(1j * np.radians(TILT_DEGREES))
    tilted = (np.stack((turned.real, turned.imag)).round() + NORMAL_ZERO).clip(1, 255)
    pair[...] = tilted * (pair > 0)
    stored[:, *HOLE] = 0


def _shift(stored: NDArray[np.uint8], steps: int | NDArray[np.int16]) -> None:
    """Add to the bytes that have data, in place."""
    stored[...] = (stored.astype(np.int16) + steps).clip(1, 255) * (stored > 0)

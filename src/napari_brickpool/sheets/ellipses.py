"""Fit nested ellipses to the directions of the sheets in one plane.

A normal is an axis, so its direction is given as a complex number at twice its angle from x
towards y. The number's size says how sure the direction is, and 0 is no data.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Complexes = NDArray[np.complex128]

_ROUNDS = 3
_MOST_SQUASH = 0.92
"""This allows an ellipse five times as long as it is wide."""
_PULL = 1e-3
"""Where the directions do not decide, the ellipses become circles around 0."""


class Ellipses(NamedTuple):
    """At an offset d from their centre, their normal is d + squash x conj(d). Places are x + iy."""

    centre: complex = 0j
    squash: complex = 0j

    def normals(self, places: Complexes) -> Complexes:
        offsets = places - self.centre
        return np.asarray(offsets + self.squash * offsets.conj())

    @classmethod
    def fit(cls, places: Complexes, doubled: Complexes, *, moves: bool) -> Self:
        """Minimise the angles to the normals. Unless the centre `moves`, it stays at 0."""
        across, fitted = np.exp(-0.5j * np.angle(doubled)), cls()
        # The sine of the angle is linear in the squash, and in the normal at 0.
        terms = [places.conj(), 1j * places.conj(), *([1, 1j] if moves else [])]
        columns, sines = np.array([(across * term).imag for term in terms]), (across * places).imag
        for _ in range(_ROUNDS):
            weights = np.abs(doubled) / (np.abs(fitted.normals(places)) ** 2 + 1)
            balance = (columns * weights) @ columns.T
            balance += np.diag(_PULL * balance.diagonal() + 1e-12)
            a, b, *shift = np.linalg.solve(balance, -columns @ (weights * sines))
            squash = complex(a, b) / max(np.hypot(a, b) / _MOST_SQUASH, 1)
            at_zero = complex(*shift)
            centre = (squash * at_zero.conjugate() - at_zero) / (1 - abs(squash) ** 2)
            fitted = cls(centre, squash)
        return fitted

    @property
    def logarithm(self) -> NDArray[np.float64]:
        """Give the logarithm of the y, x matrix that turns circles into these, keeping areas."""
        size = abs(self.squash)
        own = self.squash * (np.arctanh(size) / size if size else 1) / 2
        return np.array([[own.real, -own.imag], [-own.imag, -own.real]])

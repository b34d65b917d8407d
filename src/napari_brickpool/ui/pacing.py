"""`Pacer`: how coarse a picture has to be in order to keep up with a drag."""

import math

REST_MS = 150
"""A drag has ended once nothing has moved for this long."""

_FIRST_PIXELS, _LEAST_PIXELS = 2**16, 2**10


class Pacer:
    def __init__(self, seconds: float) -> None:
        """`seconds` is how long one picture of a drag may take."""
        self._seconds, self.pixels = seconds, float(_FIRST_PIXELS)
        """How many pixels can be computed in that time."""

    def coarseness(self, pixels: int) -> int:
        """Say how many times as wide the pixels of a picture that has so many must be made."""
        return max(math.ceil(math.sqrt(pixels / self.pixels)), 1)

    def note(self, pixels: int, seconds: float) -> None:
        """Learn from a picture. Going only half of the way evens out the noise."""
        affordable = pixels * self._seconds / max(seconds, self._seconds / 1000)
        self.pixels = max(math.sqrt(self.pixels * affordable), _LEAST_PIXELS)

    def note_too_slow(self) -> None:
        """Learn from a picture that was given up."""
        self.pixels = max(self.pixels / 4, _LEAST_PIXELS)

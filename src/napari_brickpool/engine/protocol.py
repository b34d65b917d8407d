"""`Engine`: all that the viewer may ask of the data. Only plain data passes through it."""

from typing import Protocol, TypeVar

from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.model.queries import FieldId, Query
from napari_brickpool.model.queries.viewing import Status, Tile, TileRequest

Answer = TypeVar("Answer")


class Engine(Protocol):
    """Any thread may call any method. A user's mistake raises `BrickpoolError`."""

    @property
    def latency(self) -> float:
        """The seconds that a question takes to reach the engine and come back. 0 if it is local."""

    def run(self, query: Query[Answer], progress: Progress = silent) -> Answer:
        """Answer a query from `model.queries`.

        An exception from `progress` ends the work, and so does the stop signal of
        `run_cancellable`. Whatever a failed query took is freed.
        """

    def tile(self, request: TileRequest) -> Tile:
        """Give a layer's pixels at once. Bricks that are not loaded yet are marked in them.

        A request that is not for the screen may wait for a server, though never for a brick.
        """

    def status(self, field: FieldId) -> Status:
        """Say at once how far a field has loaded."""

    def close(self, *fields: FieldId) -> None:
        """Free fields that were found or loaded. Closing one twice does nothing."""

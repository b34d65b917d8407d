"""`brickpool info`: what a folder holds. It imports no torch."""

from napari_brickpool.cli.terminal import warn
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.choosing import engine_for
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.model.queries.finding import Describe


def print_info(path: str, *, roi: str | None, fit_z: str | None, as_json: bool) -> None:
    described = engine_for([path], LocalEngine()).run(Describe(path, roi, fit_z, as_json))
    print(described.text)
    warn(*described.cautions)
    if described.problems:
        raise BrickpoolError("\n".join(described.problems))

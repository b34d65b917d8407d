"""Have a server compute an export, and save it on this machine under the usual safeguards."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from napari_brickpool.analysis.computation import inputs_for
from napari_brickpool.analysis.saving import save_bytes
from napari_brickpool.analysis.targets import Target
from napari_brickpool.convert.pack.planning import check_away_from_fitter
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.client.link import NUMBERS, Link
from napari_brickpool.engine.wire.codec import Malformed
from napari_brickpool.engine.wire.messages import FetchFile, Reply
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.export_records import read_named_map
from napari_brickpool.io.paths import user_path
from napari_brickpool.io.sidecar.atomic_swap import check_replaceable, replacing
from napari_brickpool.io.sidecar.reader import is_sidecar_file, open_sidecar
from napari_brickpool.model.queries import Destination, Request
from napari_brickpool.model.queries.casting import SaveTurntable
from napari_brickpool.model.queries.figures import SaveFigure
from napari_brickpool.model.queries.sidecars import Pack, Packed
from napari_brickpool.model.queries.viewing import Export, Written
from napari_brickpool.sources.cells import read_cells

Saving = Export | SaveFigure | SaveTurntable
Fetched = Callable[[str], Iterator[bytes]]
"""It yields the pieces of one of the files that a request has written."""


def export(link: Link, query: Saving, inputs: list[Path], progress: Progress) -> list[Written]:
    """`inputs` are the sources of the fields, which this machine may share with the server."""
    given = query.destination
    target = Target(user_path(given.path), given.force, (*inputs, *map(Path, given.folders)))
    targets = [target]
    if isinstance(query, Export):
        options = query.request.options
        targets = target.protecting(inputs_for([], options)).split(options.statistics)
        query = replace(query, request=_with_files_read(query.request))
    elif isinstance(query, SaveFigure):
        targets = [target.protecting(p for r in query.requests for p in inputs_for([], r.options))]
    for each in targets:
        each.check([each.suffix])
    query = replace(query, destination=Destination(target.path.name))
    with _written(link, query, progress) as (reply, fetched):
        for each in targets:
            save_bytes(each, *(b"".join(fetched(file.name)) for file in each.files))
    pairs = zip(reply.answer, targets, strict=True)
    return [replace(written, path=str(each.path)) for written, each in pairs]


def pack(link: Link, query: Pack, inputs: list[Path], progress: Progress) -> Packed:
    if query.options.get("out") is None:
        raise BrickpoolError("Give a name for the sidecar.")
    out, force = user_path(query.options["out"]), bool(query.options.get("force"))
    check_replaceable(out, force)
    check_outside_data(out, inputs)
    query = replace(query, options=query.options | {"out": out.name})
    with (
        _written(link, query, progress) as (reply, fetched),
        replacing(out, force, lambda: progress(0, 0, "waiting for another pack")) as draft,
    ):
        for name in reply.files:
            if not is_sidecar_file(own := PurePosixPath(name).name):
                raise Malformed("The server has sent a file that no sidecar has.")
            with (draft / own).open("wb") as file:
                file.writelines(fetched(name))
        if (sidecar := open_sidecar(draft)).packed_region.shape != sidecar.shape:
            check_away_from_fitter(out, [])
    packed: Packed = reply.answer
    return Packed([str(out)], packed.problems, packed.summary.replace(packed.paths[0], str(out)))


def _with_files_read(request: Request) -> Request:
    """An offset and its cells are files of this machine, so their content is sent."""
    offset, cells = request.options.offset, request.options.cells
    offset = read_named_map(offset) if isinstance(offset, str | Path) else offset
    cells = None if cells is None else read_cells(cells)
    return replace(request, options=replace(request.options, offset=offset, cells=cells))


@contextmanager
def _written(link: Link, query: object, progress: Progress) -> Iterator[tuple[Reply, Fetched]]:
    """Run a query that writes files on the server, and remove those afterwards."""
    reply, done = link.ask(number := next(NUMBERS), query, progress), 0

    def fetched(name: str) -> Iterator[bytes]:
        nonlocal done
        if name not in reply.files:
            raise Malformed(f"The server has not written {name}.")
        end = done + reply.files[name]
        while done < end:
            progress(0, 0, f"fetching, {format_size(sum(reply.files.values()) - done)} left")
            piece = FetchFile(number, name, reply.files[name] - (end - done))
            yield (content := link.ask(next(NUMBERS), piece).answer)
            done += len(content)

    try:
        yield reply, fetched
    finally:
        link.drop(number)

"""The slow work behind Open and Load: plain functions, which run on workers.

They touch no Qt and build no layer.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_brickpool.convert.sample.dataset import demo_folder
from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Pace, Progress
from napari_brickpool.core.region import Region, Shape
from napari_brickpool.core.sizes import Budget, format_size
from napari_brickpool.io.paths import Place, PlaceLike
from napari_brickpool.io.remote.address import Address
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.picture import Colouring
from napari_brickpool.sources.budgets import Plan, plan_pools, pool_bytes
from napari_brickpool.sources.discovery import Findings, FoundField, find_fields
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.selection import find_ct, place_first_choice
from napari_brickpool.ui.controllers.requests import SAMPLE_ADDRESS, LoadRequest

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

_FIRST_PLANE_SECONDS = 0.25
"""So long the layers wait for their first plane, which spares a quick disk the hatching."""


@dataclass(frozen=True)
class Survey:
    devices: list[str]
    budget: Budget | None
    problem: str


def open_paths(
    paths: tuple[str, ...], earlier: Sequence[Place], ct: str | None, progress: Progress
) -> Findings:
    """The fields at `paths`. Sidecars of one folder join the `earlier` ones, if they align."""
    located = [demo_folder(progress=progress) if path == SAMPLE_ADDRESS else path for path in paths]
    findings = find_fields(*located)
    folders = {path.parent for path in (*earlier, *(f.source.path for f in findings.fields))}
    if earlier and len(folders) == 1 and all(field.is_named for field in findings.fields):
        with suppress(BrickpoolError):
            joined = find_fields(*earlier, *located)
            place_first_choice(joined.fields)
            findings = joined
    for field in findings.fields:
        _read_constants(field)
    if ct is None:
        return findings
    scan = open_ct(ct, place_first_choice(findings.fields)[0].frame)
    return replace(findings, fields=(*findings.fields, scan))


def open_ct(path: PlaceLike, frame: Shape) -> FoundField:
    _read_constants(ct := find_ct(path, frame))
    return ct


def _read_constants(field: FoundField) -> None:
    """Now, because the main thread must not wait for files, let alone for a server."""
    is_remote = isinstance(field.source.path, Address)
    for kind in Kind if is_remote else (field.kind,):
        if kind.suits(field.source.channels):
            _ = field.of_kind(kind).constants


def survey(device: str, memory: str | None, held: dict[str, int]) -> Survey:
    """The budget on `device`, counting as free the bytes that a new load would replace."""
    from napari_brickpool.pool.devices import available_devices, memory_budget, resolve_device

    try:
        target = resolve_device(device)
        budget = memory_budget(target, memory, held.get(str(target), 0))
    except BrickpoolError as error:
        return Survey(available_devices(), None, str(error))
    return Survey(available_devices(), budget, "")


def warm_up(fields: Sequence[FoundField], device: str) -> bool:
    """Compile what a first picture needs, on pools that hold no brick."""
    from napari_brickpool.analysis.rendering import slice_pixels
    from napari_brickpool.pool.devices import resolve_device
    from napari_brickpool.pool.loading import empty_pool
    from napari_brickpool.ui.controllers.loaded_field import calibrated

    corner = Region.whole((1, 1, 1))
    for found in fields:
        with empty_pool(found, corner, resolve_device(device), Plan(1, 0, True)) as pool:
            field = calibrated(pool, found.kind, found.constants, {}, (1, 1, 1))
            slice_pixels(field, 0, Colouring.DIRECTION, pool.storage.read_available(None, None)[0])
            pool.storage.compile_checksums()
    return True


def start_fields(request: LoadRequest) -> list["LoadedField"]:
    """All of the fields or none, each with enough bricks for its contrast and its first plane."""
    from napari_brickpool.analysis.rendering import slice_contrasts
    from napari_brickpool.pool.devices import memory_budget, resolve_device
    from napari_brickpool.pool.loading import empty_pool
    from napari_brickpool.ui.controllers.loaded_field import LoadedField, calibrated

    warm_up(request.fields, request.device)
    current, device = list(map(_as_it_is_now, request.fields)), resolve_device(request.device)
    sources, regions = [found.source for found in current], request.own_regions
    plans = plan_pools(sources, regions, memory_budget(device, request.memory))
    loaded = []
    with ExitStack() as pools:
        for index, found in enumerate(request.fields):
            pool = empty_pool(current[index], regions[index], device, plans[index])
            pools.enter_context(pool)
            placement = request.placements[index]
            field = calibrated(pool, found.kind, found.constants, request.typed, placement.ratio)
            contrasts = slice_contrasts(field)
            facts = contrasts, found.constants, request.typed, request.world, found.is_ct
            loaded.append(LoadedField(found.name, field, placement, request.region, *facts))
        _wait_for_first_planes(loaded, request)
        check_stop()
        pools.pop_all()
    return loaded


def _as_it_is_now(found: FoundField) -> FoundField:
    old, now = found.source, found.source.reopened()
    if (now.shape, now.channels) != (old.shape, old.channels):
        raise BrickpoolError(f"{old.path} has changed since it was opened. Open it again.")
    return replace(found, source=now)


def _wait_for_first_planes(fields: Sequence["LoadedField"], request: LoadRequest) -> None:
    plane = request.first_position[request.axis]
    for loaded in fields:
        loaded.ask_for(request.region.along(request.axis, plane, plane + 1))
    end = time.monotonic() + _FIRST_PLANE_SECONDS
    while any(loaded.is_reading_ahead for loaded in fields) and time.monotonic() < end:
        time.sleep(0.002)


def fill_fields(fields: Sequence["LoadedField"], progress: Progress) -> float:
    """Make those resident that fit. Gives the `perf_counter` at the end."""
    from napari_brickpool.pool.pager import PoolClosed

    pools = [loaded.field.pool for loaded in fields if not loaded.is_paged]
    sources = [pool.storage.source for pool in pools]
    counts = [count_bricks(pool.storage.source, pool.storage.region) for pool in pools]
    sizes, done = [source.brick_bytes for source in sources], [0] * len(pools)
    pace = Pace(int(np.dot(counts, sizes)))
    for index, pool in enumerate(pools):

        def report(bricks: int, total: int, detail: str, index: int = index) -> None:
            done[index] = bricks
            progress(sum(done), sum(counts), pace.describe(int(np.dot(done, sizes))))

        with suppress(PoolClosed):  # its layers were removed meanwhile
            pool.storage.fill(report, lambda: any(loaded.is_reading_ahead for loaded in fields))
        done[index] = counts[index]
    return time.perf_counter()


def describe_mode(fields: Sequence["LoadedField"], seconds: float) -> str:
    """Of fields that have been filled as far as they fit."""
    parts, pools = [], [loaded.field.pool for loaded in fields]
    if resident := [loaded.field.pool.nbytes for loaded in fields if not loaded.is_paged]:
        size = format_size(sum(resident))
        parts.append(f"Loaded {size} on {pools[0].device} in {seconds:.2f} s, resident")
        if any(loaded.field.pool.storage.damage for loaded in fields if not loaded.is_paged):
            parts[-1] += " but for damaged bricks"
    if paged := [loaded for loaded in fields if loaded.is_paged]:
        whole = format_size(sum(pool_bytes(f.placement.source, f.own_region) for f in paged))
        room = format_size(sum(loaded.field.pool.nbytes for loaded in paged))
        names = " of " + ", ".join(f.name.partition(" (")[0] for f in paged) if resident else ""
        parts.append(f"Paged: {whole}{names} through {room} on {pools[0].device}")
    return f"{'. '.join(parts)}; {pools[0].storage.choice}"

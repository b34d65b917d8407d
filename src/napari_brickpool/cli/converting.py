"""The commands that work on files alone: `pack`, `fetch`, `unpack`, `verify` and `cache`."""

import json
import os
import sys

from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.convert.fetch import plan_fetch
from napari_brickpool.convert.pack.jobs import describe, run_jobs
from napari_brickpool.convert.pack.planning import PackRequest, plan, problems_of
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.io.atomic_write import unfinished
from napari_brickpool.io.paths import user_path
from napari_brickpool.io.remote import disk_cache
from napari_brickpool.model.queries.sidecars import Verify
from napari_brickpool.sources.discovery import fields_called, find_fields, find_one_field
from napari_brickpool.sources.occupancy import why_unpacked
from napari_brickpool.sources.selection import first_choice, own_regions, region_of


def run_pack(request: PackRequest, scheduler: str | None) -> None:
    with progress_bar("Packing") as progress:
        _, jobs = plan(request, progress)
        warn(*problems_of(jobs))
        run_jobs(jobs, request.force, progress, scheduler)
    print(*map(describe, jobs), sep="\n")


def run_fetch(
    address: str, out: str, *, roi: str | None, fit_z: str | None, names: list[str], force: bool
) -> None:
    target = user_path(out)
    with progress_bar("Fetching") as progress:
        findings = find_fields(address)
        named = {id(f): f for name in names for f in fields_called(findings, name)}
        if findings.problems and not names:
            remedy = "Name the fields to fetch (--field)."
            raise BrickpoolError("\n".join((*findings.problems, remedy)))
        chosen = list(named.values()) or first_choice(findings.fields)
        regions = own_regions(chosen, findings.fields, roi, fit_z)
        jobs, finished = plan_fetch(chosen, regions, target, force, progress)
        warn(*problems_of(jobs))
        try:
            run_jobs(jobs, force, progress)
        except (BrickpoolError, KeyboardInterrupt):
            if any(os.path.lexists(unfinished(job.out)) for job in jobs):
                warn("The fetch is unfinished. The same command goes on from where it stopped.")
            raise
    print(*(f"{path} is already fetched" for path in finished), *map(describe, jobs), sep="\n")
    if left_out := [f.name for f in findings.fields if f not in chosen and not names]:
        print(f"Left out, unless named with --field: {', '.join(left_out)}")


def run_unpack(
    path: str, out: str, roi: str | None, fit_z: str | None, levels: int | None, name: str | None
) -> None:
    from napari_brickpool.convert.unpack import unpack  # only this one needs numba

    field, target = find_one_field(path, name), user_path(out)
    region = region_of([field], [field], roi, fit_z)
    warn(why_unpacked(field.sidecar, region), field.snapshot_note, *field.constants.problems)
    with progress_bar("Unpacking") as progress:
        pyramid = unpack(field, region, target, levels, progress)
    print(
        f"Wrote {target}: {field.kind.label} over {region}, as {format_shape(region.shape)} "
        f"voxels in {pyramid.levels} level(s)"
    )


def run_verify(query: Verify, *, strict: bool, as_json: bool) -> None:
    with progress_bar("Verifying") as progress:
        verified = LocalEngine().run(query, progress)
    print(verified.as_json if as_json else verified.text)
    if verified.faults or (strict and verified.warnings):
        sys.exit(1)


def run_cache(*, clear: bool, as_json: bool) -> None:
    path, limit = disk_cache.location(), disk_cache.limit()
    if clear:
        disk_cache.clear()
    holdings = disk_cache.holdings()
    nbytes = path.stat().st_size if path.exists() else 0
    if as_json:
        sources = [{"address": address, "nbytes": size} for address, size in holdings]
        print(json.dumps({"path": str(path), "nbytes": nbytes, "limit": limit, "sources": sources}))
        return
    for address, size in holdings:
        print(f"{format_size(size):>11}  {address}")
    print(f"{'Cleared. ' * clear}{path} takes {format_size(nbytes)} of {format_size(limit)}.")

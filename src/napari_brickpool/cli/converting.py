"""`brickpool pack`, `unpack` and `verify`."""

import json
import sys

from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.convert.outcome import Verdict
from napari_brickpool.convert.pack_jobs import describe, run_jobs
from napari_brickpool.convert.planning import PackRequest, plan, problems_of
from napari_brickpool.convert.verify import verify
from napari_brickpool.convert.verify_source import Comparison
from napari_brickpool.formats.files import user_path
from napari_brickpool.region import format_shape
from napari_brickpool.sources.discovery import find_one_field, search_fields
from napari_brickpool.sources.occupancy import why_unpacked
from napari_brickpool.sources.selection import region_of


def run_pack(request: PackRequest) -> None:
    with progress_bar("Packing") as progress:
        _, jobs = plan(request, progress)
        warn(*problems_of(jobs))
        run_jobs(jobs, request.force, progress)
    print(*map(describe, jobs), sep="\n")


def run_unpack(path: str, out: str, roi: str | None, fit_z: str | None, levels: int | None) -> None:
    from napari_brickpool.convert.unpack import unpack  # only this one needs numba

    field, target = find_one_field(path), user_path(out)
    region = region_of([field], [field], roi, fit_z)
    warn(why_unpacked(field.sidecar, region), *field.constants.problems)
    with progress_bar("Unpacking") as progress:
        pyramid = unpack(field, region, target, levels, progress)
    print(
        f"Wrote {target}: {field.kind.label} over {region}, as {format_shape(region.shape)} "
        f"voxels in {pyramid.levels} level(s)"
    )


def run_verify(path: str, comparison: Comparison, *, strict: bool, as_json: bool) -> None:
    findings = search_fields(path)
    with progress_bar("Verifying") as progress:
        report = verify(findings.fields, findings.problems, comparison, progress)
    print(json.dumps(report.as_json()) if as_json else report.text())
    if report.count(Verdict.FAULT) or (strict and report.count(Verdict.WARNING)):
        sys.exit(1)

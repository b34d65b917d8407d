"""Pack and verify sidecars."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from napari_brickpool.convert.pack.jobs import describe, run_jobs
from napari_brickpool.convert.pack.planning import PackRequest, plan, problems_of
from napari_brickpool.convert.verify.outcome import Verdict
from napari_brickpool.convert.verify.report import verify
from napari_brickpool.convert.verify.source import Comparison
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.io.paths import afresh
from napari_brickpool.model.queries import sidecars as q
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.sources.discovery import search_fields
from napari_brickpool.sources.open_volume import stored_channels


@answer.register
def _pack(query: q.Pack, engine: LocalEngine, progress: Progress) -> q.Packed:
    sources, options = query.source, query.options
    if isinstance(sources, str):
        return pack(PackRequest(sources=sources, **options), progress)
    held = engine.held(sources)
    roi = held.pool.storage.select(options.get("roi")).slices
    reading = held.pool.storage.found.options
    t = LoadOptions.checked("auto", options.get("t", reading.t), None).t
    source = held.placement.source.read_with(replace(reading, t=t))
    own: dict[str, Any] = {"sources": stored_channels(source), "roi": roi}
    chosen: dict[str, Any] = {
        "no_data": reading.no_data,
        "dtype": "float32" if reading.rounds else None,
    }
    return pack(PackRequest(**chosen | options | own, constants=query.constants), progress)


@answer.register
def _verify(query: q.Verify, engine: LocalEngine, progress: Progress) -> q.Verified:
    if isinstance(query.subject, str):
        findings = search_fields(query.subject, is_for_verify=True)
        fields, first = list(findings.fields), None
    else:
        first, *others = engine.chosen(query.subject)
        beside = [each for each in others if each.source.meta is not None]
        kinds = {each.sidecar.path: each.kind for each in (first, *beside)}
        findings = search_fields(*map(afresh, kinds))
        fields = [
            each.of_kind(kind)
            if (kind := kinds[each.source.path]).suits(each.source.channels)
            else each
            for each in findings.fields
        ]
    comparison = Comparison(query.full, query.sources, query.mask)
    report = verify(fields, findings.problems, comparison, progress)
    faults = [
        each
        for each in report.outcomes
        if each.verdict is Verdict.FAULT and first and each.sidecar.path == first.source.path
    ]
    bricks = np.concatenate([np.empty((0, 3), int), *(each.bricks for each in faults)])
    counts = report.count(Verdict.FAULT), report.count(Verdict.WARNING)
    words = [*report.problems, *(f"{each.check}: {each.message}" for each in faults)]
    as_json = json.dumps(report.as_json())
    return q.Verified(
        report.text(), report.summary, as_json, *counts, np.unique(bricks, axis=0), words
    )


def pack(request: PackRequest, progress: Progress) -> q.Packed:
    place, jobs = plan(request, progress)
    run_jobs(jobs, request.force, progress)
    summary = "\n".join(describe(job, briefly=True) for job in jobs)
    return q.Packed([str(place)], problems_of(jobs), summary)

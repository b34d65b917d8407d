"""Write the Python, or the command, that computes a recorded preview again."""

import shlex
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.results import Record

_SAME_IN_BOTH = ("axis", "slices", "cells", "mu")
_OF_THE_SOURCE = ("no_data", "t", "dtype")


def as_python(records: list[Record]) -> str:
    """Write code that fills `previews` with a dict of tensors for each record."""
    lines = ["import napari_brickpool as bp", "", "previews = []"]
    for record in records:
        lines += _python(record, "previews.append(field.previews({}))")
    return "\n".join(lines) + "\n"


def as_command(records: list[Record]) -> str:
    """Write commands for a POSIX shell. They save preview.tif, numbered if there are several."""
    commands = []
    for number, record in enumerate(records, 1):
        commands += _commands(record, f"preview{number if len(records) > 1 else ''}.tif")
    return " &&\n".join(map(shlex.join, commands))


def _python(record: Record, statement: str, *, is_offset: bool = False) -> list[str]:
    lines, offset, statistics = [], record.get("offset", {}), record["statistic"].split(",")
    arguments = [repr(statistics[0] if is_offset else statistics)]
    arguments += [f"{name}={record[name]!r}" for name in _SAME_IN_BOTH if name in record]
    if "made_by" in offset:
        lines += _python(offset["made_by"], "offset = field.preview({})", is_offset=True)
        arguments.append("offset=offset")
    elif "layer" in offset:
        level = "[0]" if offset["multiscale"] else ""
        arguments.append(f"offset=viewer.layers[{offset['layer']!r}].data{level}")
    elif offset:
        arguments.append(f"offset={offset['file']!r}")
    pools = _pools(record, record["region"], "pool")
    if "where" in record:
        pools += _pools(record["where"], record["region"], "mask")
        arguments.append("where=mask")
    return [
        *lines,
        "with " + ", \\\n     ".join(pools) + ":",
        f"    field = {_field(record, 'pool')}",
        f"    {statement.format(', '.join(arguments))}",
    ]


def _pools(source: Record, region: str, name: str) -> list[str]:
    """Write the items of a `with` that open a source as `name`. Any sources of it come first."""
    if made := source.get("estimated"):
        scan, within = made["scan"], made["scan_region"]
        pools = _pools(scan, within, f"{name}_scan")
        scales = {key: made[key] for key in ("sigma", "rho", "least_coherence")}
        arguments = [_field(scan, f"{name}_scan"), _keywords({**scales, "roi": region})]
        if "where" in scan:
            pools += _pools(scan["where"], within, f"{name}_scan_mask")
            arguments.append(f"where={name}_scan_mask")
        result = ".coherence" * (made["result"] == "coherence")
        return [*pools, f"bp.estimate_normals({', '.join(arguments)}){result}.pool as {name}"]
    if "compared" not in source:
        return [f"{_load(source, region)} as {name}"]
    pools, fields, masks = [], [], []
    for key, run in source["compared"].items():
        pools += _pools(run, region, f"{name}_{key}")
        fields.append(_field(run, f"{name}_{key}"))
        if "where" in run:
            pools += _pools(run["where"], region, f"{name}_{key}_mask")
            masks.append(f"where_{key}={name}_{key}_mask")
    return [*pools, f"bp.compare({', '.join(fields + masks)}).pool as {name}"]


def _field(record: Record, pool: str) -> str:
    meaning = f"kind={record['kind']!r}"
    if "calibration" in record:
        meaning += f", calibration=bp.Calibration({_keywords(record['calibration'])})"
    return f"bp.Field({pool}, {meaning})"


def _load(source: Record, region: str) -> str:
    named = {name: source[name] for name in ("field", *_OF_THE_SOURCE) if name in source}
    given = f"viewer.layers[{source['layer']!r}]" if "layer" in source else repr(source["source"])
    return f"bp.load({given}, {_keywords({**named, 'roi': region, 'paged': True})})"


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _commands(record: Record, out: str) -> list[list[str]]:
    earlier, offset, where = [], record.get("offset", {}), record.get("where", {})
    if "compared" in record or "compared" in where:
        raise BrickpoolError("No command previews a comparison. Copy the Python instead.")
    if "estimated" in record or "estimated" in where:
        raise BrickpoolError("A command needs these normals as a sidecar. Copy the Python instead.")
    if "layer" in record:
        raise BrickpoolError(
            f"A command cannot reach the layer {record['layer']}. Copy the Python instead."
        )
    if "made_by" in offset:
        earlier = _commands(offset["made_by"], f"offset-of-{out}")
    elif "layer" in offset:
        raise BrickpoolError(
            f"A command cannot reach the layer {offset['layer']}. Save it as a TIFF, and choose "
            "that file as the offset."
        )
    flags = {
        "field": record.get("field"),
        **{name.replace("_", "-"): record.get(name) for name in _OF_THE_SOURCE},
        "kind": record["kind"],
        **record.get("calibration", {}),
        "stat": record["statistic"],
        "roi": record.get("dataset_region", record["region"]),
        **{name: record.get(name) for name in _SAME_IN_BOTH},
        "offset": earlier[-1][-1] if earlier else offset.get("file"),
        "where": where.get("source"),
        "where-field": where.get("field"),
    }
    # Joined by "=", so that no value can pass for an option.
    words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    return [*earlier, ["brickpool", "preview", record["source"], *words, "-o", out]]

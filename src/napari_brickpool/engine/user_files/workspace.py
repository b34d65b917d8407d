"""Write and read `.brickpool.json` files."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.user_files.paths import tidy
from napari_brickpool.engine.user_files.settings import settings_file
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.files import read_json_object, validated
from napari_brickpool.io.maps import local_file
from napari_brickpool.io.paths import PathLike, user_path
from napari_brickpool.model.names import WORKSPACE_SUFFIX
from napari_brickpool.model.results import RECORD, NamedMap
from napari_brickpool.model.workspace import Workspace

VERSION = 4
RECENT_COUNT = 20
_KEPT_MAP = re.compile(r"\.offset-[0-9a-f]{12}\.tif$")


def recent_workspaces() -> list[Path]:
    """List the workspaces that viewers have saved by themselves, the newest first."""
    ages = {}
    for path in _recent_folder().glob(f"*.{'[0-9a-f]' * 8}{WORKSPACE_SUFFIX}"):
        with suppress(OSError):  # another viewer has just removed it
            ages[path] = -path.stat().st_mtime_ns
    return sorted(ages, key=ages.__getitem__)


def new_recent_path(source: str) -> Path:
    name = re.sub(r"[^\w-]+", "_", Path(tidy(source)).name)[:40]
    return _recent_folder() / f"{name}.{secrets.token_hex(4)}{WORKSPACE_SUFFIX}"


def is_recent(path: Path) -> bool:
    return path.parent == _recent_folder()


def write_recent(workspace: Workspace, path: Path) -> None:
    """Save a workspace with whole paths, and remove the oldest ones and the maps of no more use."""
    kept = _write(workspace, path, lambda text: text).preview.offset
    oldest = recent_workspaces()[RECENT_COUNT:]
    maps = [m for old in (path, *oldest) for m in old.parent.glob(f"{_stem(old)}.offset-*.tif")]
    for old in (*oldest, *maps):
        if not (kept and kept.file == str(old)):
            with suppress(OSError):
                old.unlink()


def write_workspace(workspace: Workspace, given: PathLike) -> Path:
    """The file appears whole or not at all."""
    path = user_path(given)
    if not path.name.lower().endswith(WORKSPACE_SUFFIX) or path.is_dir():
        raise BrickpoolError(
            f"Cannot save to {path}. Give a file name that ends in {WORKSPACE_SUFFIX}."
        )
    _write(workspace, path, lambda text: _relative(text, path.parent))
    return path


def _write(workspace: Workspace, path: Path, spelling: Callable[[str], str]) -> Workspace:
    if not workspace.has_field:
        raise BrickpoolError("The workspace has no loaded field. Load one, and save again.")
    check_outside_data(path)
    whole = workspace.with_paths(tidy).without(lambda each: each.is_ct and not each.is_ticked)
    # A map that was kept for another workspace is copied, because it may be removed with that.
    offset = whole.preview.offset
    if offset and offset.map and (not offset.file or _KEPT_MAP.search(offset.file)):
        whole.edit("preview", offset=replace(offset, file=str(_keep_map(offset.map, path))))
    content = {"version": VERSION, **whole.with_paths(spelling).model_dump(mode="json")}
    with published(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n")
    return whole


def read_workspace(given: PathLike) -> Workspace:
    """Its paths are made whole. The data that they name is not looked at."""
    content = read_json_object(path := local_file(given))
    version = content.pop("version", None)
    if type(version) is not int or version < 1:
        raise BrickpoolError(f'{path} is no workspace: it has no "version" such as {VERSION}.')
    if version > VERSION:
        raise BrickpoolError(
            f"{path} is a workspace of version {version}, and this napari-brickpool reads up to "
            f"version {VERSION}. Upgrade napari-brickpool to open it."
        )
    if version == 1:
        with suppress(AttributeError, LookupError, TypeError):  # validation names what is wrong
            _upgrade(content)
    workspace = validated(Workspace, content, path, "Correct it, or save the workspace again.")
    if not workspace.has_field:
        raise BrickpoolError(f"{path} has no loaded field, so there is nothing to open.")
    if workspace.data.ranges and not workspace.data.shape:
        raise BrickpoolError(f"{path} has data.ranges, but not the data.shape that they count in.")
    folder = path.resolve().parent
    return workspace.with_paths(lambda text: text if "://" in text else _joined(folder, text))


def _upgrade(content: dict[str, Any]) -> None:
    """Version 1 had a range for each tool, and kept points apart from the umbilicus."""
    region, preview = content["inspecting"].pop("ranges"), content["preview"]
    span, data = preview.pop("span"), content["data"]
    if preview["statistics"] and not preview["is_live"] and content["view"]:
        region = list(region or data["ranges"] or [(0, side) for side in data["shape"]])
        region[content["view"]["order"][0]] = span
    sets = [
        {"name": Path(each["path"]).stem, "file": each} for each in content["points"].pop("files")
    ]
    drawings = {each.pop("name"): each for each in content["drawings"]}
    placed = drawings.pop("umbilicus", {"strokes": ()})["strokes"]
    marks = [{"zyx": each["points"][0], "collection": "umbilicus"} for each in placed]
    file, axis = content["unroll"].pop("file"), {"name": "umbilicus", "kind": "umbilicus"}
    sets.append(axis | {"file": {"path": ""}, "marks": marks})
    sets.append(axis | {"file": file})
    used = [each for each in sets if each["file"]["path"] or each.get("marks")]
    for count, each in enumerate(used):
        if any(other["name"] == each["name"] for other in used[:count]):
            each["name"] += f" {count + 1}"
    content.update(region=region, marks=used, drawings=list(drawings.values()))


def missing_paths(workspace: Workspace) -> list[str]:
    """List the local files and folders that a workspace names and that are not there."""
    named: list[str] = []
    workspace.with_paths(lambda text: named.append(text) or text)  # type: ignore[func-returns-value]
    return [each for each in dict.fromkeys(named) if "://" not in each and not os.path.exists(each)]  # noqa: PTH110 (Path's own can raise)


def relocated(workspace: Workspace, old: str, new: str) -> Workspace:
    """Put `new` in place of the missing path `old`, and find other paths that moved with it."""
    missing = missing_paths(workspace)
    was, now = map(ServerAddress.parse, (old, new))

    def locate(text: str) -> str:
        if was and now and (own := ServerAddress.parse(text)) and own.server == was.server:
            # A restarted server prints the address of its first folder, which may be another.
            return replace(now, path=own.path).with_token
        if text == old:
            return new
        with suppress(ValueError):  # it was on another drive
            if text in missing and Path(guess := _joined(new, os.path.relpath(text, old))).exists():
                return guess
        return text

    return workspace.with_paths(locate)


def _joined(folder: str | Path, relative: str) -> str:
    return os.path.normpath(Path(folder, os.path.expanduser(relative)))  # noqa: PTH111


def _relative(text: str, folder: Path) -> str:
    """A path that shares only the root with `folder` stays whole: they never move together."""
    if not (path := Path(os.path.normpath(text))).is_absolute():
        return text
    if path.is_relative_to(folder):
        return path.relative_to(folder).as_posix()
    with suppress(ValueError):  # they are on different drives
        if Path(os.path.commonpath((path, real := folder.resolve()))).name:
            return Path(os.path.relpath(path, real)).as_posix()
    return text


def _recent_folder() -> Path:
    return settings_file().absolute().with_name("recent-workspaces")


def _stem(workspace: Path) -> str:
    return workspace.name[: -len(WORKSPACE_SUFFIX)]


def _keep_map(offset: NamedMap, workspace: Path) -> Path:
    """Write an offset beside the workspace. It is named by its content, so it replaces none."""
    import tifffile

    from napari_brickpool.analysis.sharing import shareable

    values = np.ascontiguousarray(offset.values)
    notes = {RECORD: shareable(offset.record) | {"shape": values.shape}} if offset.record else {}
    digest = hashlib.sha256(repr((values.shape, values.dtype, notes)).encode() + values.tobytes())
    path = workspace.with_name(f"{_stem(workspace)}.offset-{digest.hexdigest()[:12]}.tif")
    if not path.exists():
        with published(path) as draft:
            tifffile.imwrite(draft, values, photometric="minisblack", metadata=notes)
    return path

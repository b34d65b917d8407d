"""Write and read `.brickpool.json` files."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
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

VERSION = 1


def last_workspace() -> Path:
    """Give the file in which the viewer keeps its workspace by itself."""
    return settings_file().absolute().with_name(f"last{WORKSPACE_SUFFIX}")


def write_workspace(workspace: Workspace, given: PathLike) -> Path:
    """The file appears whole or not at all."""
    path = user_path(given)
    if not path.name.lower().endswith(WORKSPACE_SUFFIX) or path.is_dir():
        raise BrickpoolError(
            f"Cannot save to {path}. Give a file name that ends in {WORKSPACE_SUFFIX}."
        )
    workspace.check_is_loaded()
    check_outside_data(path)
    whole, is_last = workspace.with_paths(tidy), path == last_workspace()
    # A map that lies beside the last workspace is copied, because the next save may remove it.
    offset, passing = whole.preview.offset, _kept_maps(last_workspace())
    if offset and offset.map and (not offset.file or Path(offset.file) in passing):
        whole.edit("preview", offset=replace(offset, file=str(_keep_map(offset.map, path))))
    stored = whole if is_last else whole.with_paths(lambda text: _relative(text, path.parent))
    content = {"version": VERSION, **stored.model_dump(mode="json")}
    with published(path) as draft:
        draft.write_text(json.dumps(content, indent=1) + "\n")
    for old in passing if is_last else ():
        if not (whole.preview.offset and whole.preview.offset.file == str(old)):
            with suppress(OSError):
                old.unlink()
    return path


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
    workspace = validated(Workspace, content, path, "Correct it, or save the workspace again.")
    try:
        workspace.check_is_loaded()
    except BrickpoolError as error:
        raise BrickpoolError(f"{path}: {error}") from None
    folder = path.resolve().parent
    return workspace.with_paths(lambda text: text if "://" in text else _joined(folder, text))


def missing_paths(workspace: Workspace) -> list[str]:
    """List the local files and folders that a workspace names and that are not there."""
    named: list[str] = []
    workspace.with_paths(lambda text: named.append(text) or text)  # type: ignore[func-returns-value]
    return [each for each in dict.fromkeys(named) if "://" not in each and not os.path.exists(each)]  # noqa: PTH110 (Path's own can raise)


def relocated(workspace: Workspace, old: str, new: str) -> Workspace:
    """Put `new` in place of the missing path `old`, and find other paths that moved with it."""
    missing = missing_paths(workspace)

    def locate(text: str) -> str:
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


def _kept_maps(workspace: Path) -> list[Path]:
    return list(workspace.parent.glob("last.offset-*.tif"))


def _keep_map(offset: NamedMap, workspace: Path) -> Path:
    """Write an offset beside the workspace. It is named by its content, so it replaces none."""
    import tifffile

    from napari_brickpool.analysis.sharing import shareable

    values = np.ascontiguousarray(offset.values)
    notes = {RECORD: shareable(offset.record) | {"shape": values.shape}} if offset.record else {}
    digest = hashlib.sha256(repr((values.shape, values.dtype, notes)).encode() + values.tobytes())
    stem = workspace.name[: -len(WORKSPACE_SUFFIX)]
    if not (path := workspace.with_name(f"{stem}.offset-{digest.hexdigest()[:12]}.tif")).exists():
        with published(path) as draft:
            tifffile.imwrite(draft, values, photometric="minisblack", metadata=notes)
    return path

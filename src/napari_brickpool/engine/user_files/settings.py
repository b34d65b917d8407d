"""What the docks remember between runs, as texts in one JSON file."""

import json
import os
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.files import read_json_object

VERSION = 1
FILE_VARIABLE = "BRICKPOOL_SETTINGS"


def settings_file() -> Path:
    if given := os.environ.get(FILE_VARIABLE):
        return Path(given).expanduser()
    return user_config_path("napari-brickpool") / "settings.json"


def recalled(name: str) -> str:
    """Give a setting, or an empty text if it is not known."""
    try:
        value = _read().get(name)
    except BrickpoolError:  # `remember` reports it
        return ""
    return value if isinstance(value, str) else ""


def remember(**values: str) -> str:
    """Store settings, and return any problem. A file that cannot be read is left as it is."""
    try:
        if (before := _read()) != (after := {"version": VERSION, **before, **values}):
            with published(settings_file().resolve()) as draft:
                draft.write_text(json.dumps(after, indent=2) + "\n")
    except BrickpoolError as error:
        return f"Settings are not remembered until their file is mended or removed. {error}"
    return ""


def _read() -> dict[str, Any]:
    return read_json_object(path) if os.path.lexists(path := settings_file()) else {}

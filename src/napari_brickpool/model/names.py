"""What a field is called. Packed or not, it answers to the same names in every command."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from napari_brickpool.model.kinds import Kind, kind_called, without_kind_words

WORKSPACE_SUFFIX = ".brickpool.json"
LAYER_SCHEME = "layer://"
"""This and a layer's name make the source of a field that is one of the viewer's own layers."""

MASKED = ", masked by gradient magnitude"
"""This follows the name of normals that are shown through that mask."""

_NO_TITLE = re.compile(r"^(c|channel_)\d+$|[\\/].*\.zarr|\.(zarr|tiff?|npy)\b")
_SUFFIX = re.compile(r"(\.ome)?(\.zarr)?(\.respool)?(_g\d+)?(_pair)?$")


@dataclass(frozen=True)
class Naming:
    sidecar_name: str
    """The name of its sidecar, or of the one that packing would give it."""
    kind: Kind
    channel_names: Sequence[str]

    @property
    def stem(self) -> str:
        return _SUFFIX.sub("", self.sidecar_name)

    @property
    def name(self) -> str:
        """The short name that is shown, such as "normals (las_008)"."""
        if self.kind is Kind.SCALAR:
            return self.stem or self.sidecar_name
        dataset = without_kind_words(self.stem, self.kind).strip("_-. ")
        dataset = re.sub(r"^\((.*)\)$", r"\1", dataset)  # a saved layer has this very name
        return f"{self.kind.label} ({dataset})" if dataset else self.kind.label

    def is_called(self, name: str) -> bool:
        """Say whether `name` is its kind, its short name, or that of its sidecar or store."""
        own = self.name, self.stem, self.sidecar_name, self.sidecar_name.partition(".respool")[0]
        return kind_called(name) is self.kind or name in own

    def has_channel(self, name: str) -> bool:
        """Say whether `name` is its channel, as "cos" is of a store called "run_cos"."""
        word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
        return self.kind is Kind.SCALAR and bool(
            name in self.channel_names or word.search(self.stem)
        )


def which_are_called(name: str, namings: Sequence[Naming]) -> list[bool]:
    """Say which fields answer to `name`. A channel's name counts only if no field has it."""
    name = str(name).strip()
    exact = [each.is_called(name) for each in namings]
    return exact if any(exact) or not name else [each.has_channel(name) for each in namings]


def channel_titles(names: Sequence[str]) -> list[str]:
    """Call each channel by its name, such as "DAPI". Paths and repeated names give a number."""
    is_telling = [bool(n) and names.count(n) == 1 and not _NO_TITLE.search(n) for n in names]
    return [name if is_telling[n] else f"channel {n}" for n, name in enumerate(names)]

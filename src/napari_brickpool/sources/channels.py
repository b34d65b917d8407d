"""The channels of a volume, under the names that say most."""

import re
from collections.abc import Mapping
from dataclasses import replace

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place
from napari_brickpool.io.volume import Channel, Volume
from napari_brickpool.sources.datasets import ZarrField


def channels_of(volume: Volume, first: int = 0) -> list[Channel]:
    """`first` is the number of channels that come before these in the sidecar."""
    own = volume.short_name if volume.channels == 1 else None
    # A store's own name often says more than its label, as in scroll_nx.ome.zarr.
    is_telling = own is not None and re.search(r"n[xyz]|grad|sdt", own, re.IGNORECASE)
    return [
        Channel(volume, index, (own if is_telling else name or own) or f"channel_{first + index}")
        for index, name in enumerate(volume.names)
    ]


def dataset_channels(zarr_field: ZarrField, volumes: Mapping[Place, Volume]) -> list[Channel]:
    channels = []
    for entry in zarr_field.entries:
        volume = volumes[entry.array]
        if volume.channels != entry.siblings:
            raise BrickpoolError(
                f"{entry.array} has {volume.channels} channel(s), but should have "
                f"{entry.siblings}. Check the manifest against it."
            )
        own = channels_of(volume)[entry.index]
        says_what_it_is = re.search(rf"(?<![a-z]){re.escape(entry.name)}(?![a-z])", own.name)
        channels.append(own if says_what_it_is else replace(own, name=entry.name))
    return channels

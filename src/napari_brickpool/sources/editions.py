"""Tell one version of a source from the next, before its bricks are read."""

from google_crc32c import value as crc32c

from napari_brickpool.formats.checksums import sidecar_edition
from napari_brickpool.formats.sidecar import Sidecar
from napari_brickpool.formats.sidecar_meta import EXTRAS
from napari_brickpool.formats.zarr_volume import ZarrVolume
from napari_brickpool.remote.web import Stamp
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.zarr_source import ZarrSource


def fingerprint(source: BrickSource) -> object:
    """It is the same for all copies of one version."""
    layout = source.shape, source.brick_shape, source.channels, crc32c(source.table.tobytes())
    if isinstance(source, Sidecar):
        return layout, sidecar_edition(source)
    assert isinstance(source, ZarrSource)
    return layout, [member.volume.edition() for member in source.members]


def version_of(source: BrickSource) -> object | None:
    """Of this very copy. None if nothing would show that it had been replaced."""
    if isinstance(source, Sidecar):
        stamps: list[Stamp] = list(source.stamps)
    else:
        assert isinstance(source, ZarrSource)
        volumes = (member.volume for member in source.members)
        stamps = [volume.header_stamp for volume in volumes if isinstance(volume, ZarrVolume)]
    has_checksums = isinstance(source, Sidecar) and EXTRAS in source.raw_meta
    if not has_checksums and not all(stamp.is_telling for stamp in stamps):
        return None
    return fingerprint(source), list(map(tuple, stamps))

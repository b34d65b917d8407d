"""A Zarr 2 or 3 array, read through tensorstore. Only chunks that exist are asked for."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats import ome
from napari_brickpool.formats.files import FETCH_AGAIN, read_json_object
from napari_brickpool.formats.sidecar_meta import MAX_GRID_CELLS
from napari_brickpool.formats.volume import Volume
from napari_brickpool.formats.zarr_chunks import Keys, list_files
from napari_brickpool.formats.zarr_codecs import chunk_decoder
from napari_brickpool.region import AXES, Region, Shape, runs, triple
from napari_brickpool.sizes import GIB, MIB, format_size

MAX_CHUNK_BYTES = 2 * GIB

_REQUIRED = (
    ("shape", "chunks", "dtype", "compressor", "fill_value", "order"),
    ("shape", "chunk_grid", "data_type", "codecs", "fill_value", "chunk_key_encoding"),
)
_SHARD_INDEX_CACHE = {"cache_pool": {"total_bytes_limit": 64 * MIB}}
_ERRORS = (ValueError, TypeError, KeyError, AttributeError, IndexError, OSError, RuntimeError)


class ZarrVolume(Volume):
    chunk: Shape

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        is_third = (folder / ome.NODE_3).exists()
        header = folder / (ome.NODE_3 if is_third else ome.ARRAY_2)
        metadata = read_json_object(header)
        # tensorstore would make up what is missing.
        if lacking := [key for key in _REQUIRED[is_third] if key not in metadata]:
            raise BrickpoolError(f"{header} lacks the key {lacking[0]}. {FETCH_AGAIN}")
        try:
            self._open(metadata, is_third)
        except _ERRORS as error:
            raise BrickpoolError(
                f"{header} describes no array that can be read: {_cause(error)}. {FETCH_AGAIN}"
            ) from None
        level = ome.level_of(folder)
        names = [axis.name for axis in level.axes] if level else metadata.get("dimension_names")
        self._check_axes([str(name).lower() for name in names or ()])
        if level and len(level.labels) == self.channels:
            self.names = level.labels

    def stored(self, channel: int) -> NDArray[np.bool_] | None:
        return None if self._fill else self._present[channel // self._channel_chunk]

    def chunk_name(self, channel: int, cell: Shape) -> str:
        front = [0 if side == 1 else channel // self._channel_chunk for side in self._leading]
        shard, inner = np.divmod((*front, *cell), self._chunks_per_file)
        file = self._folder / self._keys.name(tuple(shard))
        return (
            f"{file} (inner chunk {triple(inner[-3:])})"
            if max(self._chunks_per_file) > 1
            else str(file)
        )

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        first, end, _ = channels.indices(self.channels)
        cells, step = region.in_bricks(self.chunk), self._channel_chunk
        present = self._present[first // step : -(-end // step), *cells.slices]
        try:
            if present.all():
                return np.asarray(self._store[first:end, *region.slices].read().result())
            values = np.full((end - first, *region.shape), self._fill, self.dtype)
            reads = []
            for c, z, y in np.argwhere(present.any(axis=3)).tolist():
                top = (first // step + c) * step
                low, high = max(top, first), min(top + step, end)
                row = Region.cell(np.add(cells.start, (z, y, 0)))
                for left, right in (runs(present[c, z, y]) + cells.start[2]).tolist():
                    part = row.along(2, left, right).in_voxels(self.chunk).meet(region) or region
                    target = values[low - first : high - first, *part.inside(region)]
                    reads.append((target, self._store[low:high, *part.slices].read()))
            for target, read in reads:
                target[...] = read.result()
        except Exception as error:  # each codec raises its own
            raise self._name_the_chunk(cells, range(first, end), error) from None
        return values

    def _open(self, metadata: dict[str, Any], is_third: bool) -> None:
        files = {"driver": "file", "path": f"{self._folder}/"}
        decode = None if is_third else chunk_decoder(metadata, self._folder)
        if is_third:
            encoding = metadata["chunk_key_encoding"]
            prefix = ("c",) if encoding["name"] == "default" else ()
            separator = encoding.get("configuration", {}).get("separator", "/" if prefix else ".")
        else:
            prefix, separator = (), metadata.get("dimension_separator") or "."

        def opened(keys: Keys, **options: Any) -> Any:
            if is_third:
                keyed = {
                    "chunk_key_encoding": encoding
                    | {"configuration": {"separator": keys.separator}}
                }
                spec = {"driver": "zarr3", "metadata": metadata | keyed}
            else:
                # Each frame says how it was made, and tensorstore knows only some settings.
                name = None if decode else (metadata.get("compressor") or {}).get("id")
                plain = {"compressor": name and {"id": name}, "filters": None}
                keyed = {"dimension_separator": keys.separator}
                spec = {"driver": "zarr", "metadata": metadata | plain | keyed}
            spec |= {"kvstore": files, **options}
            return ts.open(spec, open=True, assume_metadata=True, read=True).result()

        store = opened(Keys(prefix, separator))
        super().__init__(str(self._folder), self._folder, store.shape, store.dtype.numpy_dtype)
        chunk, shard = store.chunk_layout.read_chunk.shape, store.chunk_layout.write_chunk.shape
        self._check_limits(store.shape, chunk)
        self._fill = 0 if store.fill_value is None else store.fill_value.item()
        self._chunks_per_file = tuple(np.floor_divide(shard, chunk).tolist())
        self._keys, present = list_files(
            self._folder, Keys(prefix, separator), _grid(store.shape, shard)
        )
        is_sharded, is_exact = shard != chunk, True
        if is_sharded:
            present, is_exact = self._inner_chunks(present, metadata["codecs"][0], files)
            present = present[tuple(map(slice, _grid(store.shape, chunk)))]
        if not present.any():
            remedy = ome.other_levels(self._folder.parent)
            raise BrickpoolError(f"{self._folder} has a header but no chunks. {remedy}")
        # A chunk that was listed and then cannot be found must fail, not read as the fill value.
        options: dict[str, Any] = {"fill_missing_data_reads": not is_exact}
        if is_sharded:
            options |= {"context": _SHARD_INDEX_CACHE, "recheck_cached_data": False}
        store = self._decoded(store, decode) if decode else opened(self._keys, **options)
        store = store[self._front(slice(None))]
        self._store = store if store.rank == 4 else store[None][ts.d[0].translate_to[0]][:1]
        self._present = present.reshape(-1, *present.shape[-3:])
        self.chunk = triple(chunk[-3:])
        leading = zip(chunk, self._leading, strict=False)
        self._channel_chunk = math.prod(size for size, side in leading if side != 1)

    def _inner_chunks(
        self, shards: NDArray[np.bool_], codec: dict[str, Any], files: dict[str, str]
    ) -> tuple[NDArray[np.bool_], bool]:
        """From the shards' indices. Where codecs wrap or nest them, a whole shard counts."""
        settings, per_file = codec.get("configuration", {}), self._chunks_per_file
        inner_codecs = [each["name"] for each in settings.get("codecs", ())]
        if codec["name"] != "sharding_indexed" or codec["name"] in inner_codecs:
            return np.kron(shards, np.ones(per_file, bool)), False
        index = {
            key: settings[key] for key in ("index_codecs", "index_location") if key in settings
        }
        index |= {"driver": "zarr3_sharding_indexed", "grid_shape": per_file}
        present = np.zeros(np.multiply(shards.shape, per_file), bool)
        for cell in np.argwhere(shards):
            file = self._folder / (name := self._keys.name(tuple(cell)))
            try:
                file.stat()  # a dead link would list nothing
                base = files | {"path": files["path"] + name}
                keys = ts.KvStore.open(index | {"base": base}).result().list().result()
            except _ERRORS as error:
                raise _corrupt(str(file), error) from None
            inner = np.frombuffer(b"".join(keys), ">u4").reshape(-1, len(per_file))
            present[*(cell * per_file + inner).T] = True
        return present, True

    def _decoded(self, like: Any, decode: Callable[[bytes], NDArray[Any]]) -> Any:
        chunk = like.chunk_layout.read_chunk.shape
        folder, keys = self._folder, self._keys  # not self: the collector cannot see into the store

        def read_chunk(domain: Any, out: NDArray[Any], parameters: object) -> None:
            file = folder / keys.name(tuple(np.floor_divide(domain.origin, chunk)))
            out[...] = decode(file.read_bytes())[tuple(map(slice, out.shape))]

        layout = ts.ChunkLayout(read_chunk_shape=chunk)
        return ts.virtual_chunked(
            read_chunk, dtype=like.dtype, shape=like.shape, chunk_layout=layout
        )

    def _check_limits(self, shape: tuple[int, ...], chunk: tuple[int, ...]) -> None:
        if (nbytes := math.prod(chunk) * self.dtype.itemsize) > MAX_CHUNK_BYTES:
            cause = (
                f"chunks of {format_size(nbytes)}, and the limit is {format_size(MAX_CHUNK_BYTES)}"
            )
        elif (count := math.prod(_grid(shape, chunk))) > MAX_GRID_CELLS:
            cause = f"room for {count:,} chunks, and the limit is {MAX_GRID_CELLS:,}"
        else:
            return
        raise BrickpoolError(f"{self._folder} has {cause}. Use another level, or rechunk it.")

    def _check_axes(self, names: list[str]) -> None:
        is_turned = set(AXES) <= set(names) and names[-3:] != list(AXES)
        series = [name for name, side in zip(names, self._leading, strict=False) if side > 1]
        if is_turned or {"c", "t"} & set(names[-3:]) or "t" in series:
            raise BrickpoolError(
                f"{self._folder} has the axes {', '.join(names)}. Give one time point, with z, y "
                "and x last and in that order."
            )

    def _name_the_chunk(self, cells: Region, channels: range, error: Exception) -> BrickpoolError:
        for channel in channels:
            present = self._present[channel // self._channel_chunk, *cells.slices]
            for cell in np.argwhere(present) + cells.start:
                try:
                    self._store[channel, *(cell * self.chunk)].read().result()
                except Exception as own:
                    return _corrupt(self.chunk_name(channel, triple(cell)), own)
        return BrickpoolError(f"Cannot read {self._folder}: {_cause(error)}. Try again.")


def _grid(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // size) for side, size in zip(shape, chunk, strict=True))


def _corrupt(chunk: str, error: Exception) -> BrickpoolError:
    return BrickpoolError(
        f"The chunk {chunk} is corrupt or unreadable: {_cause(error)}. {FETCH_AGAIN}"
    )


def _cause(error: Exception) -> str:
    """Without tensorstore's trail of source files and specifications."""
    text = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    text = re.sub(r'Error (reading|opening) (local file )?"[^"]*"( driver)?: |^[A-Z_]+: ', "", text)
    return re.split(r" \[(?:source locations|tensorstore_spec|os_error_code)", text)[0][:300]

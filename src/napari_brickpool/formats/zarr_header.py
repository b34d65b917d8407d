"""A Zarr 2 or 3 array's header, and the tensorstore that it describes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorstore as ts
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats import ome
from napari_brickpool.formats.files import read_json_object
from napari_brickpool.formats.places import (
    FETCH_AGAIN,
    Place,
)
from napari_brickpool.formats.zarr_chunks import Keys
from napari_brickpool.formats.zarr_codecs import chunk_decoder
from napari_brickpool.remote.address import Address
from napari_brickpool.sizes import MIB

_REQUIRED = {
    ome.ARRAY_2: ("shape", "chunks", "dtype", "compressor", "fill_value", "order"),
    ome.NODE_3: ("shape", "chunk_grid", "data_type", "codecs", "fill_value", "chunk_key_encoding"),
}
_SHARDING = "sharding_indexed"
_INDEX_CACHE = {
    "context": {"cache_pool": {"total_bytes_limit": 64 * MIB}},
    "recheck_cached_data": False,
}


@dataclass(frozen=True)
class Header:
    path: Place
    content: dict[str, Any]

    @classmethod
    def read(cls, folder: Place) -> Self:
        path = folder / (ome.NODE_3 if (folder / ome.NODE_3).exists() else ome.ARRAY_2)
        content = read_json_object(path)
        # tensorstore would make up what is missing.
        if lacking := [key for key in _REQUIRED[path.name] if key not in content]:
            raise BrickpoolError(f"{path} lacks the key {lacking[0]}. {FETCH_AGAIN}")
        return cls(path, content)

    @property
    def keys(self) -> Keys:
        if self.path.name == ome.ARRAY_2:
            return Keys((), self.content.get("dimension_separator") or ".")
        encoding = self.content["chunk_key_encoding"]
        prefix, usual = (("c",), "/") if encoding["name"] == "default" else ((), ".")
        return Keys(prefix, encoding.get("configuration", {}).get("separator", usual))

    def open(self, keys: Keys, *, fills_missing: bool) -> Any:
        """For a remote array it gives the layout only."""
        spec = {"kvstore": self._files(""), "fill_missing_data_reads": fills_missing}
        decode, metadata = None, dict(self.content)
        if self.path.name == ome.NODE_3:
            separator = {"configuration": {"separator": keys.separator}}
            metadata["chunk_key_encoding"] = metadata["chunk_key_encoding"] | separator
            is_sharded = any(codec["name"] == _SHARDING for codec in metadata["codecs"])
            spec |= {"driver": "zarr3", **(_INDEX_CACHE if is_sharded else {})}
        else:
            decode = chunk_decoder(metadata, self.path.parent)
            # Each frame says how it was made, and tensorstore knows only some settings.
            name = None if decode else (metadata["compressor"] or {}).get("id")
            metadata |= {"compressor": name and {"id": name}, "filters": None}
            metadata["dimension_separator"], spec["driver"] = keys.separator, "zarr"
        spec["metadata"] = metadata
        store = ts.open(spec, open=True, assume_metadata=True, read=True).result()
        folder = self.path.parent
        return (
            _decoded(store, folder, keys, decode) if decode and isinstance(folder, Path) else store
        )

    def chunk_decoder(self) -> Callable[[bytes], NDArray[Any]]:
        """From the bytes of one chunk, an inner one if there are shards. Any thread may call it."""
        content = dict(self.content)
        if self.path.name == ome.ARRAY_2:
            if decode := chunk_decoder(content, self.path.parent):
                return decode
            content["shape"] = content["chunks"]
        else:
            if self.index_layout is not None:
                sharding = content["codecs"][0]["configuration"]
                grid = {
                    "name": "regular",
                    "configuration": {"chunk_shape": sharding["chunk_shape"]},
                }
                content |= {"codecs": sharding["codecs"], "chunk_grid": grid}
            content["shape"] = content["chunk_grid"]["configuration"]["chunk_shape"]
        single, keys = Header(self.path, content), self.keys
        key = keys.name((0,) * len(content["shape"]))
        idle: list[Any] = []

        def through_memory(data: bytes) -> NDArray[Any]:
            try:
                store = idle.pop()
            except IndexError:
                store = single.open(keys, fills_missing=False)
            store.kvstore[key] = data
            chunk = np.asarray(store.read().result())
            idle.append(store)
            return chunk

        return through_memory

    @property
    def index_layout(self) -> tuple[str, bool, bool] | None:
        """Of a shard's index: its dtype, whether it has a checksum, and whether it comes last."""
        if _SHARDING not in (codec["name"] for codec in self.content.get("codecs", ())):
            return None
        if not self.has_plain_shards or len(self.content["codecs"]) > 1:
            raise _odd_shards(self.path)
        settings = self.content["codecs"][0]["configuration"]
        first, *others = settings["index_codecs"]
        if first["name"] != "bytes" or [each["name"] for each in others] not in ([], ["crc32c"]):
            raise _odd_shards(self.path)
        is_big = first.get("configuration", {}).get("endian") == "big"
        return ">u8" if is_big else "<u8", bool(others), settings.get("index_location") != "start"

    @property
    def has_plain_shards(self) -> bool:
        """Neither wrapped in other codecs nor nested, so that one index lists a file's chunks."""
        codec = self.content["codecs"][0]
        inner = codec.get("configuration", {}).get("codecs", ())
        return codec["name"] == _SHARDING and all(each["name"] != _SHARDING for each in inner)

    def chunks_in_shard(self, key: str, grid: tuple[int, ...]) -> NDArray[np.uint32]:
        """`(n, axes)`, from its index."""
        settings = self.content["codecs"][0]["configuration"]
        spec = {
            name: settings[name] for name in ("index_codecs", "index_location") if name in settings
        }
        spec |= {"driver": f"zarr3_{_SHARDING}", "grid_shape": grid, "base": self._files(key)}
        Path(str(self.path.parent), key).stat()  # a dead link would list nothing
        entries = ts.KvStore.open(spec).result().list().result()
        return np.frombuffer(b"".join(entries), ">u4").reshape(-1, len(grid))

    def _files(self, key: str) -> dict[str, str]:
        if isinstance(self.path, Address):
            return {"driver": "memory"}
        return {"driver": "file", "path": f"{self.path.parent}/{key}"}


def cause_of(error: Exception) -> str:
    """Without tensorstore's trail of source files and specifications."""
    text = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    text = re.sub(r'Error (reading|opening) (local file )?"[^"]*"( driver)?: |^[A-Z_]+: ', "", text)
    return re.split(r" \[(?:source locations|tensorstore_spec|os_error_code)", text)[0][:300]


def _odd_shards(header: Place) -> BrickpoolError:
    return BrickpoolError(
        f"{header} describes nested or wrapped shards, which cannot be read remotely. Download it."
    )


def _decoded(like: Any, folder: Path, keys: Keys, decode: Callable[[bytes], NDArray[Any]]) -> Any:
    chunk = like.chunk_layout.read_chunk.shape

    def read_chunk(domain: Any, out: NDArray[Any], parameters: object) -> None:
        file = folder / keys.name(tuple(np.floor_divide(domain.origin, chunk)))
        out[...] = decode(file.read_bytes())[tuple(map(slice, out.shape))]

    layout = ts.ChunkLayout(chunk_shape=chunk)
    return ts.virtual_chunked(read_chunk, dtype=like.dtype, shape=like.shape, chunk_layout=layout)

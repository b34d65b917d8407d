"""Parse a Zarr 2 or 3 array's header with zarr-python."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from zarr.buffer import default_buffer_prototype

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.paths import FETCH_AGAIN, Place
from napari_brickpool.io.zarr import ome
from napari_brickpool.io.zarr.chunk_keys import Keys
from napari_brickpool.io.zarr.codecs import (
    DELTA3D,
    SELF_DESCRIBING,
    SHARDING,
    Decode,
    Metadata,
    check_codec,
    chunk_decoder,
    delta3d_decoder,
    open_tensorstore,
    zarr_array,
)

_REQUIRED = {
    ome.ARRAY_2: ("shape", "chunks", "dtype", "compressor", "fill_value", "order"),
    ome.NODE_3: ("shape", "chunk_grid", "data_type", "codecs", "fill_value", "chunk_key_encoding"),
}
_INDEX_CACHE = {
    "context": {"cache_pool": {"total_bytes_limit": 64 * MIB}},
    "recheck_cached_data": False,
}


class Header:
    """An array's header. Shapes are in stored axis order, and a file is a chunk or a shard."""

    def __init__(self, folder: Place) -> None:
        self.path = folder / (ome.NODE_3 if (folder / ome.NODE_3).exists() else ome.ARRAY_2)
        content = read_json_object(self.path)
        # Check for required keys here, because zarr-python would fill in defaults.
        if lacking := [key for key in _REQUIRED[self.path.name] if key not in content]:
            raise BrickpoolError(f"{self.path} lacks the key {lacking[0]}. {FETCH_AGAIN}")
        try:
            self._parse(content)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise BrickpoolError(
                f"{self.path} describes no array that can be read: {cause_of(error)}. {FETCH_AGAIN}"
            ) from None

    def open_tensorstore(self, folder: Path, keys: Keys) -> Any:
        """Open the array so that a missing chunk fails. None if tensorstore cannot decode it."""
        if self._decompress is not None:
            return None
        metadata, cache = dict(self._metadata), _INDEX_CACHE if self._sharding else {}
        if self.path.name == ome.ARRAY_2:
            metadata["dimension_separator"] = keys.separator
        else:
            separator = {"configuration": {"separator": keys.separator}}
            metadata["chunk_key_encoding"] = metadata["chunk_key_encoding"] | separator
        files = {"driver": "file", "path": f"{folder}/"}
        return open_tensorstore(metadata, files, fill_missing_data_reads=False, **cache)

    def chunk_decoder(self) -> Decode:
        """Make a function that decodes one chunk's bytes. With shards, that is an inner chunk."""
        if self.path.name == ome.NODE_3:
            codecs = (self._sharding or self._metadata)["codecs"]
            return chunk_decoder(self._one_chunk(self.chunk, codecs))
        decode = chunk_decoder(self._metadata | {"shape": self.chunk})
        decompress = self._decompress
        return decode if decompress is None else lambda data: decode(decompress(data))

    def index_decoder(self) -> Decode:
        """Make a function that decodes a shard's index to the start and length of each chunk."""
        index = self._one_chunk((*self.chunks_per_file, 2), self._sharding["index_codecs"])
        return chunk_decoder(index | {"data_type": "uint64", "fill_value": 0})

    def index_span(self, shard_bytes: int) -> range:
        """Give the byte range of a shard's index. It starts before 0 if the shard is too short."""
        checksums = sum(codec["name"] == "crc32c" for codec in self._sharding["index_codecs"])
        length = 16 * math.prod(self.chunks_per_file) + 4 * checksums
        is_first = self._sharding["index_location"] == "start" and length <= shard_bytes
        return range(length) if is_first else range(shard_bytes - length, shard_bytes)

    def _parse(self, content: Metadata) -> None:
        folder, is_third = self.path.parent, self.path.name == ome.NODE_3
        self._decompress = None
        if is_third:
            content = _spelt_out_3(content, folder)
        else:
            content = _spelt_out_2(content, folder)
            if (name := (content["compressor"] or {}).get("id")) in DELTA3D:
                self._decompress = delta3d_decoder(name, content, folder)
                content["compressor"] = None
        array = zarr_array(content)
        written = array.metadata.to_buffer_dict(default_buffer_prototype())[self.path.name]
        self._metadata: Metadata = json.loads(written.to_bytes())
        self._metadata.pop("storage_transformers", None)
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype[Any] = array.dtype.newbyteorder("=")
        self.fill_value = array.fill_value or 0

        codecs = self._metadata.get("codecs", ())
        # A shard inside further codecs is read whole, as one chunk.
        self.is_sharded = [codec["name"] for codec in codecs] == [SHARDING]
        self._sharding: Metadata = codecs[0]["configuration"] if self.is_sharded else {}
        self.file_shape: tuple[int, ...] = array.shards or array.chunks
        self.chunk: tuple[int, ...] = array.chunks if self.is_sharded else self.file_shape
        if min(self.chunk, default=1) < 1:
            raise ValueError(f"its chunks are {self.chunk}")
        self.chunks_per_file = grid_of(self.file_shape, self.chunk)
        encoding = self._metadata.get("chunk_key_encoding")
        if encoding is None:
            self.keys = Keys((), self._metadata["dimension_separator"])
        else:
            prefix = ("c",) if encoding["name"] == "default" else ()
            self.keys = Keys(prefix, encoding["configuration"]["separator"])

    def _one_chunk(self, shape: tuple[int, ...], codecs: list[Metadata]) -> Metadata:
        grid = {"name": "regular", "configuration": {"chunk_shape": shape}}
        return self._metadata | {"shape": shape, "chunk_grid": grid, "codecs": codecs}


def grid_of(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // size) for side, size in zip(shape, chunk, strict=True))


def cause_of(error: Exception) -> str:
    """Give an error's message without tensorstore's trail of source files and specifications."""
    text = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    text = re.sub(r'Error (reading|opening) (local file )?"[^"]*"( driver)?: |^[A-Z_]+: ', "", text)
    cause = re.split(r" \[(?:source locations|tensorstore_spec|os_error_code)", text)[0]
    return cause[:300].rstrip(".")


def _spelt_out_2(content: Metadata, folder: Place) -> Metadata:
    """Check a Zarr 2 header's codecs, and rewrite it in the one form that zarr-python accepts."""
    compressor, filters = content["compressor"], content.get("filters") or None
    for codec in filter(None, (compressor, *(filters or ()))):
        check_codec(codec.get("id"), folder)
    if compressor and compressor["id"] in SELF_DESCRIBING:
        compressor = {"id": compressor["id"]}
    return content | {
        "zarr_format": 2,
        "compressor": compressor,
        "filters": filters,
        "dtype": np.dtype(content["dtype"]).str,
        "dimension_separator": content.get("dimension_separator") or ".",
    }


def _spelt_out_3(content: Metadata, folder: Place) -> Metadata:
    """Do as `_spelt_out_2` for Zarr 3. A bare name such as "bytes" is a codec with no settings."""

    def named(given: Any) -> Metadata:
        return {"configuration": {}} | ({"name": given} if isinstance(given, str) else dict(given))

    def codec(given: Any) -> Metadata:
        check_codec((own := named(given))["name"], folder)
        settings = dict(own["configuration"])
        for key in settings.keys() & {"codecs", "index_codecs"}:
            settings[key] = list(map(codec, settings[key]))
        if settings.get("order") in ("C", "F"):  # as drafts of Zarr 3 wrote a transposition
            step = 1 if settings["order"] == "C" else -1
            settings["order"] = list(range(len(content["shape"])))[::step]
        return own | {"configuration": settings}

    return content | {
        "zarr_format": 3,
        "node_type": "array",
        "codecs": list(map(codec, content["codecs"])),
        "chunk_key_encoding": named(content["chunk_key_encoding"]),
        "attributes": {},
        "dimension_names": None,
    }

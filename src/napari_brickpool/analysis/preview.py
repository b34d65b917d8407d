"""`Answer`: the previews of a query, from one pass over the bricks."""

from functools import cached_property

from torch import Tensor

from napari_brickpool.analysis.query import Query, Record
from napari_brickpool.core.progress import Progress
from napari_brickpool.fields.field import mask_storage
from napari_brickpool.kernels.interface import Accumulators, Decoding
from napari_brickpool.pool.offset_records import STORED_BYTES
from napari_brickpool.pool.previews import Previews, needs


class Answer:
    def __init__(self, query: Query, progress: Progress) -> None:
        self.query, field, roi = query, query.field, query.region.slices
        if query.is_raw:
            want = needs(query.options.statistics) | Accumulators.COUNT
            with field.pool.storage.sweeping(roi, mask_storage(query.where), progress) as sweep:
                self.previews = Previews(sweep, query.options, want, Decoding())
        else:
            self.previews = field.reduce(query.options, roi, query.where, progress)

    @property
    def has_offset(self) -> bool:
        return self.query.options.offset is not None

    def values(self, name: str, *, is_corrected: bool) -> Tensor:
        """As `preview` gives them: the pool's if the query is raw, and else the field's."""
        if not self.query.is_raw:
            return self.query.field.finish(self.previews, name, is_corrected=is_corrected)
        return (self.previews.corrected if is_corrected else self.previews.stored)(name)

    def unit(self, name: str) -> str:
        if unit := {"count": "valid voxels", "radiograph": "transmission"}.get(name):
            return unit
        return STORED_BYTES if self.query.is_raw else self.query.field.codec.unit_of(name)

    @cached_property
    def record(self) -> Record:
        """Of all its statistics."""
        has_mu = "radiograph" in self.query.options.statistics
        mu = self.previews.mu if has_mu else None
        return self.query.record(mu=mu, brightest_index=self.previews.index)

    def record_of(self, name: str, *, is_corrected: bool) -> Record:
        unused = {"mu"} if name != "radiograph" else set()
        unused |= {"brightest_index"} if name != "brightest" else set()
        unused |= set() if is_corrected else {"offset", "cells"}
        record = {key: value for key, value in self.record.items() if key not in unused}
        if name == "brightest" and self.has_offset and not is_corrected:  # the offset chose it
            record["slices"] = str(self.previews.index)
        return record | {"statistic": name, "unit": self.unit(name)}

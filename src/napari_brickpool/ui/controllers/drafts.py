"""Relate the fields that were found to a workspace's choice of them."""

from collections.abc import Sequence
from dataclasses import replace

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import format_shape
from napari_brickpool.engine.user_files.paths import tidy
from napari_brickpool.model.queries import Selection
from napari_brickpool.model.queries.finding import Estimate, Found, Listing
from napari_brickpool.model.workspace import Data, FieldChoice


def first_choice(found: Found) -> FieldChoice:
    return FieldChoice(found.source, found.key, found.kind, found.is_first_choice, found.is_ct)


def selection_of(found: Sequence[Found], draft: Data) -> Selection:
    pairs = zip(found, draft.fields, strict=True)
    return Selection({f.id: c.kind for f, c in pairs if c.is_ticked}, tuple(f.id for f in found))


def matched(saved: Sequence[FieldChoice], listing: Listing) -> tuple[FieldChoice, ...]:
    """Give the saved choice for each field that was found. New fields stay unticked."""
    left = {(each.is_ct or each.source, each.key): each for each in saved}
    choices = []
    for found in listing.fields:
        old = left.pop((found.is_ct or found.source, found.key), None)
        if old is not None and not old.kind.suits(found.channels):
            raise BrickpoolError(
                f"{found.path} has {found.channels} channel(s), and so is no {old.kind.label}."
            )
        unticked = replace(first_choice(found), is_ticked=False)
        choices.append(replace(old or unticked, source=found.source))
    if lost := [f"{tidy(f.source)} no longer holds {f.key}." for f in left.values() if f.is_ticked]:
        raise BrickpoolError("\n".join((*lost, *listing.problems)))
    return tuple(choices)


def check_fits(saved: Data, estimate: Estimate) -> None:
    if saved.shape not in (None, estimate.shape):
        raise BrickpoolError(
            f"The workspace was saved on data of {format_shape(saved.shape or ())} voxels, and "
            f"{tidy(saved.fields[0].source)} has {format_shape(estimate.shape)}. "
            "Is it the same scan?"
        )
    if estimate.problem:
        raise BrickpoolError(estimate.problem)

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


def matched(
    saved: Sequence[FieldChoice], listing: Listing
) -> tuple[Listing, tuple[FieldChoice, ...]]:
    """Order the fields by their runs, and give the saved choices. New fields stay unticked."""
    runs = {each.source: each.run for each in saved}
    in_order = sorted(listing.fields, key=lambda each: (each.is_ct, runs.get(each.source, 0)))
    listing = replace(listing, fields=tuple(in_order))
    left = {(each.is_ct or each.source, each.key): each for each in saved}
    choices = []
    for found in listing.fields:
        old = left.pop((found.is_ct or found.source, found.key), None)
        if old is not None and not old.kind.suits(found.channels):
            raise BrickpoolError(
                f"{found.path} has {found.channels} channel(s), and so is no {old.kind.label}."
            )
        unticked = replace(first_choice(found), is_ticked=False, run=runs.get(found.source, 0))
        choices.append(replace(old or unticked, source=found.source))
    if lost := [f"{tidy(f.source)} no longer holds {f.key}." for f in left.values() if f.is_ticked]:
        raise BrickpoolError("\n".join((*lost, *listing.problems)))
    return listing, tuple(choices)


def with_run(found: Sequence[Found], draft: Data, added: Listing) -> tuple[tuple[Found, ...], Data]:
    """Add a second run to a draft. Its fields are ticked if the first run's of their kind are."""
    pairs = [pair for pair in zip(found, draft.fields, strict=True) if not pair[1].run]
    if same := {each.path for each in added.fields} & {each.path for each, _ in pairs}:
        raise BrickpoolError(f"{min(same)} is open already. Add the folder of another run.")
    kinds = {choice.kind for _, choice in pairs if choice.is_ticked and not choice.is_ct}
    alike = [each for each in added.fields if each.kind in kinds]
    wanted = (
        [f for f in alike if f.is_first_choice]
        or alike
        or [f for f in added.fields if f.is_first_choice]
    )
    pairs += [(f, replace(first_choice(f), is_ticked=f in wanted, run=1)) for f in added.fields]
    pairs.sort(key=lambda pair: pair[0].is_ct)  # a CT always comes last
    return tuple(f for f, _ in pairs), replace(draft, fields=tuple(choice for _, choice in pairs))


def check_fits(saved: Data, estimate: Estimate) -> None:
    if saved.shape not in (None, estimate.shape):
        raise BrickpoolError(
            f"The workspace was saved on data of {format_shape(saved.shape or ())} voxels, and "
            f"{tidy(saved.fields[0].source)} has {format_shape(estimate.shape)}. "
            "Is it the same scan?"
        )
    if estimate.problem:
        raise BrickpoolError(estimate.problem)

"""Adding a collection to a project's snapshot."""

import shutil
from collections.abc import Collection as Names
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.data.inspection import for_each_file
from streetshift.lifelong.data.labels import check_within_bounds
from streetshift.lifelong.data.reexports import (
    as_stored,
    held_already,
    merged_ratings,
    refuse_corrected_votes,
)
from streetshift.runtime.files import write_parquet
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.runtime.progress import track
from streetshift.settings.photos import PhotoSettings
from streetshift.sources.identity import describe_renamed, stored_ids
from streetshift.sources.intake import (
    Intake,
    Receipt,
    Tally,
    check_reading,
    column_names,
    describe_rescaled,
)
from streetshift.sources.perception import snapshot
from streetshift.sources.perception.collection import Collection, Wanted
from streetshift.sources.perception.dimensions import sd_column
from streetshift.sources.ranges import Scale, rescaled


def wanted_of(source: Path, settings: PhotoSettings, intake: Intake, roles: Names[str]) -> Wanted:
    """What to read of new data, whose columns and words may be other than the project's first."""
    columns = column_names(source)
    check_reading(intake.reading, [*roles, *settings.bounds], columns, source)
    reading = intake.reading_beside(settings, columns, settings.bounds)
    return replace(Wanted.by(settings), reading=reading, outcomes={**settings.outcomes, **intake.outcomes})


def add_to_snapshot(
    new: Collection, folder: Path, origin: Path, bounds: Mapping[str, Scale], intake: Intake
) -> Receipt:
    """New values replace those of the same image; nothing else that the snapshot holds is dropped."""
    new = new.in_id_order()
    nothing = Collection("nothing", new.images.head(0))
    held = snapshot.read_stored(folder) if (folder / snapshot.IMAGES).is_file() else nothing
    new, notes = _on_the_projects_scale(new, held, origin, bounds, intake)
    old = nothing if intake.replace else held
    _check_same_form(old, new)

    originals = new.images["path"]
    names = pd.Series(for_each_file(_stored_name, originals, "Reading photos"), dtype="str")
    fresh = new.images.assign(path=names)
    ids = stored_ids(_signs(old.images, new.scored), _signs(fresh, new.scored), origin)
    notes += describe_renamed(fresh["image_id"], ids)
    renaming = ids.set_axis(fresh["image_id"])
    votes = _with_ids(new.votes, renaming)
    refuse_corrected_votes(old.votes, votes, origin)
    votes = as_stored(votes)
    given = new.ratings.assign(image_id=new.ratings["image_id"].map(renaming).astype("str"))
    ratings = merged_ratings(old, replace(new, images=fresh.assign(image_id=ids), ratings=given), origin)
    before = ids.map(old.images.set_index("image_id")["path"])
    if len(retaken := ids[before.notna() & names.notna() & (before != names)]):
        notes.append(f"{len(retaken):,} photos replace others with the same id, such as {retaken.iloc[0]}.")
    fresh = _completed(fresh.assign(image_id=ids), old.images, new.scored)
    notes += _describe_absent(new, fresh["path"].isna())

    both = pd.concat([old.images, fresh], ignore_index=True)
    # A refreshed row keeps its place, so that cities stream in the order in which they were added.
    images = both.drop_duplicates("image_id", keep="last").set_index("image_id")
    images = images.loc[both["image_id"].unique()].reset_index()
    repeated = held_already(old.votes, votes)
    _copy_photos(originals[names.notna()].set_axis(names.dropna()), folder)
    write_parquet(folder / snapshot.IMAGES, images)
    write_parquet(
        folder / snapshot.VOTES, pd.concat([old.votes, votes[~repeated]]) if len(old.votes) else votes
    )
    (folder / snapshot.RATINGS).unlink(missing_ok=True)
    if len(ratings):
        write_parquet(folder / snapshot.RATINGS, ratings)
    in_use = {folder / path for path in images["path"].dropna()}
    for photo in set(files_under([folder / snapshot.PHOTOS])) - in_use:
        photo.unlink()

    shared = int(ids.isin(held.images["image_id"]).sum())
    tallies = {"Photos": Tally.of(held=len(held.images), new=len(ids), shared=shared, replace=intake.replace)}
    if len(votes) or len(held.votes):
        usable = votes["reason"].isna()
        tallies["Votes"] = Tally.of(
            held=int(held.votes["reason"].isna().sum()),
            new=int(usable.sum()),
            shared=int((held_already(held.votes, votes) if intake.replace else repeated)[usable].sum()),
            replace=intake.replace,
        )
    return Receipt(tallies, notes)


def _on_the_projects_scale(
    new: Collection, held: Collection, origin: Path, bounds: Mapping[str, Scale], intake: Intake
) -> tuple[Collection, list[str]]:
    images, ratings, notes = new.images.copy(), new.ratings.copy(), []
    for name in intake.to_rescale(images, held.images, bounds, origin) if len(held.images) else ():
        given, wanted = intake.scale or bounds[name], bounds[name]
        images[name] = rescaled(images[name], given, wanted)
        own = ratings["dimension"] == name
        ratings.loc[own, "rating"] = rescaled(ratings["rating"][own], given, wanted)
        if sd_column(name) in images:
            images[sd_column(name)] *= np.ptp(wanted) / np.ptp(given)
        notes.append(describe_rescaled(name, wanted))
    for name in bounds.keys() & set(new.scored):
        check_within_bounds(images, name, bounds[name])
    return replace(new, images=images, ratings=ratings), notes


def _check_same_form(old: Collection, new: Collection) -> None:
    if mixed := {*old.scored} & {*new.only_voted} | {*old.only_voted} & {*new.scored}:
        raise UserError(
            f"{min(mixed)!r} would have scores for some images and only votes for others, and the two are "
            "on different scales. Give the new data in the same form as the old."
        )


def _stored_name(path: Path | None) -> str | None:
    if path is None:
        return None
    sha256 = file_sha256(path)
    return f"{snapshot.PHOTOS}/{sha256[:2]}/{sha256[2:]}{path.suffix.lower()}"


def _copy_photos(originals: pd.Series, folder: Path) -> None:
    """`originals` are paths, by stored name."""
    for name, path in track(originals.items(), "Copying photos", len(originals)):
        if not (copy := folder / str(name)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _signs(images: pd.DataFrame, scored: list[str]) -> pd.DataFrame:
    score = images.reindex(columns=scored[:1]).mean(axis=1)
    return images[["image_id", "city", "lat", "lon"]].assign(photo=images["path"], score=score)


def _with_ids(votes: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    renamed = ids[ids != ids.index].to_dict()
    sides = {side: votes[side].map(renamed).astype("str").fillna(votes[side]) for side in ("left", "right")}
    return votes.assign(**sides).reset_index(drop=True)


def _completed(fresh: pd.DataFrame, old: pd.DataFrame, scored: list[str]) -> pd.DataFrame:
    """A newer table may lack photos, positions or scores that an earlier one brought."""
    earlier = old.set_index("image_id", drop=False).reindex(fresh["image_id"]).set_axis(fresh.index)
    columns = list(dict.fromkeys([*fresh, *earlier]))
    fresh, earlier = fresh.reindex(columns=columns), earlier.reindex(columns=columns)
    # An old score's uncertainty goes with it, and an indicator keeps its name.
    leads = {sd_column(name): name for name in scored} | {"indicator_name": "indicator"}
    gaps = {name: fresh[leads.get(name, name)].isna() & earlier[name].notna() for name in columns}
    return fresh.assign(
        **{name: fresh[name].mask(gap, earlier[name]) for name, gap in gaps.items() if gap.any()}
    )


def _describe_absent(new: Collection, absent: pd.Series) -> list[str]:
    if not absent.any():
        return []
    image = new.images[absent].iloc[0]
    example = image["path"] if pd.notna(image["path"]) else f"that of image {image['image_id']}"
    if absent.all():
        raise UserError(
            f"None of the {len(absent):,} photos was found, such as {example}. A manifest's paths start from "
            "its own folder; a public data set's photos belong in a folder beside its tables."
        )
    return [
        f"{absent.sum():,} of {len(absent):,} photos were not found, such as {example}. Their rows are kept."
    ]

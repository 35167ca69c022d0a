"""Adding a collection to a project's snapshot."""

import shutil
from collections.abc import Collection as Names
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from streetshift.datasets.surveys.collection import (
    RATING_COLUMNS,
    STORED_IMAGES,
    STORED_PHOTOS,
    STORED_RATINGS,
    STORED_VOTES,
    Collection,
    Wanted,
    read_stored,
    sd_column,
)
from streetshift.errors import UserError
from streetshift.lifelong.data.inspection import for_each_file
from streetshift.lifelong.data.labels import check_within_bounds
from streetshift.lifelong.paths import VOTE_FIELDS
from streetshift.runtime.files import write_parquet
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.runtime.progress import track
from streetshift.settings.photos import PhotoSettings
from streetshift.tables.intake import (
    Intake,
    Receipt,
    Tally,
    check_reading,
    column_names,
    describe_renamed,
    describe_rescaled,
    stored_ids,
)
from streetshift.tables.ranges import Scale, rescaled

# A file that shares this much of its votes with another is a version of it.
_SHARED_BY_VERSIONS = 0.9
# And so many votes in a row are not alike by chance.
_RUN = 4
_MOST_BY_CHANCE = 0.7
_PHOTO = ["image_id", "dimension"]
_REMEDY = (
    "If these are further {0}, ingest them in one table with the earlier ones; if they are corrections, "
    "ingest all your data with --replace."
)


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
    held = read_stored(folder) if (folder / STORED_IMAGES).is_file() else nothing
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
    _refuse_corrected_votes(old.votes, votes, origin)
    votes = _as_stored(votes)
    given = new.ratings.assign(image_id=new.ratings["image_id"].map(renaming).astype("str"))
    ratings = _merged_ratings(old, replace(new, images=fresh.assign(image_id=ids), ratings=given), origin)
    before = ids.map(old.images.set_index("image_id")["path"])
    if len(retaken := ids[before.notna() & names.notna() & (before != names)]):
        notes.append(f"{len(retaken):,} photos replace others with the same id, such as {retaken.iloc[0]}.")
    fresh = _completed(fresh.assign(image_id=ids), old.images, new.scored)
    notes += _describe_absent(new, fresh["path"].isna())

    both = pd.concat([old.images, fresh], ignore_index=True)
    # A refreshed row keeps its place, so that cities stream in the order in which they were added.
    images = both.drop_duplicates("image_id", keep="last").set_index("image_id")
    images = images.loc[both["image_id"].unique()].reset_index()
    repeated = _held_already(old.votes, votes)
    _copy_photos(originals[names.notna()].set_axis(names.dropna()), folder)
    write_parquet(folder / STORED_IMAGES, images)
    write_parquet(
        folder / STORED_VOTES, pd.concat([old.votes, votes[~repeated]]) if len(old.votes) else votes
    )
    (folder / STORED_RATINGS).unlink(missing_ok=True)
    if len(ratings):
        write_parquet(folder / STORED_RATINGS, ratings)
    in_use = {folder / path for path in images["path"].dropna()}
    for photo in set(files_under([folder / STORED_PHOTOS])) - in_use:
        photo.unlink()

    shared = int(ids.isin(held.images["image_id"]).sum())
    tallies = {"Photos": Tally.of(held=len(held.images), new=len(ids), shared=shared, replace=intake.replace)}
    if len(votes) or len(held.votes):
        usable = votes["reason"].isna()
        tallies["Votes"] = Tally.of(
            held=int(held.votes["reason"].isna().sum()),
            new=int(usable.sum()),
            shared=int((_held_already(held.votes, votes) if intake.replace else repeated)[usable].sum()),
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
    return f"{STORED_PHOTOS}/{sha256[:2]}/{sha256[2:]}{path.suffix.lower()}"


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


def _as_stored(votes: pd.DataFrame) -> pd.DataFrame:
    return votes.assign(**{name: votes[name].where(votes["reason"].isna()) for name in VOTE_FIELDS})


def _held_already(old: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
    """Which new votes are old ones, exported again. In another round, other people may well vote alike."""
    if old.empty or new.empty:
        return pd.Series(False, index=new.index)
    before, after = _contents(old), _contents(new)
    alike = _among(after, before)
    if max(alike.mean(), _share_of_a_file(old, new, _among(before, after))) >= _SHARED_BY_VERSIONS:
        return alike
    ends_a_run = _runs(after).isin(_runs(before))
    return alike & pd.concat([ends_a_run.shift(-n, fill_value=False) for n in range(_RUN)], axis=1).any(
        axis=1
    )


def _refuse_corrected_votes(old: pd.DataFrame, new: pd.DataFrame, origin: Path) -> None:
    """The same pairs with other answers may be a correction or other people's votes: nothing tells which."""
    old, new = old.dropna(subset="left"), new.dropna(subset="left")
    if old.empty or new.empty:
        return
    before, after, earlier, later = _contents(old), _contents(new), _pairs(old), _pairs(new)
    changed = ~_among(after, before) & later.isin(earlier[~_among(before, after)])
    # Among few photos, any pair has been put before.
    shuffled = new.assign(right=np.roll(new["right"], 1)).query("left != right")
    by_chance = _among(_pairs(shuffled), earlier).mean()
    is_a_part = _among(later, earlier).mean() >= _SHARED_BY_VERSIONS and by_chance < _MOST_BY_CHANCE
    is_whole = _share_of_a_file(old, new, _among(earlier, later)) >= _SHARED_BY_VERSIONS
    if changed.any() and (is_a_part or is_whole):
        first = new[changed].iloc[0]
        raise UserError(
            f"{origin} repeats the snapshot's pairs, but {changed.sum():,} votes have another winner or are "
            f"marked invalid, such as data row {first['row']} of {first['file']}. {_REMEDY.format('votes')}"
        )


def _merged_ratings(old: Collection, new: Collection, origin: Path) -> pd.DataFrame:
    """The ratings behind the snapshot's means. A new score must not lose those behind the old one."""
    scores = pd.merge(_scores(old), _scores(new), on=_PHOTO, suffixes=("", "_new"))
    moved = ~np.isclose(scores["rating"], scores["rating_new"])
    # A score without ratings counts as one.
    earlier = pd.concat(
        [old.ratings, scores[~_of(scores, old.ratings)][old.ratings.columns]], ignore_index=True
    )
    lost = earlier[~_among(_hashes(earlier.round(9)), _hashes(new.ratings.round(9)))]
    scores["lost"] = _of(scores, lost) & moved
    # A few changed scores are corrections, but a rater who changes most of them is another rater.
    rated = scores[_of(scores, new.ratings)]
    is_other_rater = rated["lost"].mean() > 0.5
    refused = scores[scores["lost"] & (_of(scores, old.ratings) | is_other_rater)]
    if len(refused):
        image_id, dimension = refused.iloc[0][_PHOTO]
        raise UserError(
            f"{origin} lacks earlier ratings of {refused['image_id'].nunique():,} photos, such as "
            f"{image_id} on {dimension!r}, and would replace their scores. {_REMEDY.format('ratings')}"
        )
    several = new.ratings[new.ratings.duplicated(_PHOTO, keep=False)]
    return pd.concat([old.ratings[~_of(old.ratings, several)], several]).sort_values(
        [*_PHOTO, "rating"], ignore_index=True
    )


def _scores(photos: Collection) -> pd.DataFrame:
    wide = photos.images.set_index("image_id")[photos.scored]
    long = wide.melt(var_name="dimension", ignore_index=False, value_name="").dropna().reset_index()
    return long.rename(columns={"": "rating"}).astype(RATING_COLUMNS)


def _of(rows: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """Which rows are on a photo and dimension that `others` have."""
    return _hashes(rows[_PHOTO]).isin(_hashes(others[_PHOTO]))


def _hashes(rows: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(rows, index=False)


def _contents(votes: pd.DataFrame) -> pd.Series:
    return _hashes(votes[[*VOTE_FIELDS, "reason"]])


def _pairs(votes: pd.DataFrame) -> pd.Series:
    """Either way round: a table of winners and losers corrects a vote by exchanging them."""
    return _hashes(votes[["left", "dimension"]]) ^ _hashes(votes[["right", "dimension"]])


def _among(these: pd.Series, those: pd.Series) -> pd.Series:
    """Each of `those` answers for one of `these`."""
    return these.groupby(these).cumcount() < these.map(those.value_counts()).fillna(0)


def _share_of_a_file(old: pd.DataFrame, new: pd.DataFrame, found_again: pd.Series) -> float:
    """The most that is found again of any earlier file's votes on the images of `new`."""
    images = pd.concat([new["left"], new["right"]]).dropna().unique()
    comparable = old["left"].isin(images) & old["right"].isin(images)
    return float(max(found_again[comparable].groupby(old["file"][comparable]).mean(), default=0))


def _runs(votes: pd.Series) -> pd.Series:
    """A hash of each vote with those just before it."""
    recent = pd.concat([votes.shift(n, fill_value=0) for n in range(_RUN)], axis=1, ignore_index=True)
    return _hashes(recent)

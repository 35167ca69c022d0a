"""Adding a collection to a project's snapshot."""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.data.inspection import for_each_file
from streetshift.lifelong.data.layout import VOTE_FIELDS
from streetshift.runtime.files import write_parquet
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.sources.locations import check_city_spellings
from streetshift.sources.perception import snapshot
from streetshift.sources.perception.collection import Collection
from streetshift.sources.perception.dimensions import sd_column


def add_to_snapshot(new: Collection, folder: Path) -> None:
    """Rows replace those with the same id; nothing else that the snapshot holds is dropped."""
    new = new.in_id_order()
    is_first = not (folder / snapshot.IMAGES).is_file()
    old = Collection("nothing", new.images.head(0)) if is_first else snapshot.read_stored(folder)
    _check_compatible(old, new)

    copies = for_each_file(partial(_copy_photo, folder=folder), new.images["path"], "Copying photos")
    # A newer table may come without the photos, or some of the dimensions, that an earlier one brought.
    earlier = old.images.set_index("image_id").reindex(new.images["image_id"]).reset_index()
    paths = pd.Series(copies, dtype="str").fillna(earlier["path"])
    _report_absent(new, paths.isna())
    # An old score's uncertainty goes with it.
    replaced = [*new.images.columns, *map(sd_column, new.scored)]
    fresh = new.images.assign(path=paths).join(earlier.drop(columns=replaced, errors="ignore"))

    both = pd.concat([old.images, fresh], ignore_index=True)
    # A refreshed row keeps its place, so that cities stream in the order in which they were added.
    images = both.drop_duplicates("image_id", keep="last").set_index("image_id")
    images = images.loc[both["image_id"].unique()].reset_index()
    write_parquet(folder / snapshot.IMAGES, images)
    write_parquet(folder / snapshot.VOTES, _union(old.votes, new.votes))
    in_use = {folder / path for path in images["path"].dropna()}
    for photo in set(files_under([folder / snapshot.PHOTOS])) - in_use:
        photo.unlink()


def _check_compatible(old: Collection, new: Collection) -> None:
    check_city_spellings(pd.concat([old.images["city"], new.images["city"]]).dropna(), "The old and new data")
    shared = old.images.dropna(subset="city").merge(new.images, on="image_id", suffixes=("_old", ""))
    if len(moved := shared[shared["city_old"] != shared["city"]]):
        image_id, before, after = moved.iloc[0][["image_id", "city_old", "city"]]
        raise UserError(
            f"Image id {image_id} is in {before} in the snapshot, and in {after} in the new data. "
            "Ids must be unique across cities: give the new ones a prefix."
        )
    if mixed := {*old.scored} & {*new.only_voted} | {*old.only_voted} & {*new.scored}:
        raise UserError(
            f"{min(mixed)!r} would have scores for some images and only votes for others, and the two are "
            "on different scales. Give the new data in the same form as the old."
        )


def _copy_photo(path: Path | None, folder: Path) -> str | None:
    if path is None:
        return None
    sha256 = file_sha256(path)
    name = f"{snapshot.PHOTOS}/{sha256[:2]}/{sha256[2:]}{path.suffix.lower()}"
    if not (folder / name).exists():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    return name


def _report_absent(new: Collection, absent: pd.Series) -> None:
    if not absent.any():
        return
    image = new.images[absent].iloc[0]
    example = image["path"] if pd.notna(image["path"]) else f"that of image {image['image_id']}"
    if absent.all():
        raise UserError(
            f"None of the {len(absent):,} photos was found, such as {example}. A manifest's paths start from "
            "its own folder; a public data set's photos belong in a folder beside its tables."
        )
    print(
        f"{absent.sum():,} of {len(absent):,} photos were not found, such as {example}. Their rows are kept."
    )


def _union(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Each distinct vote as often as the table that has it more often, so that none counts twice."""
    if old.empty:
        return new

    def numbered(votes: pd.DataFrame) -> pd.DataFrame:
        return votes.assign(repeat=votes.groupby([*VOTE_FIELDS, "reason"], dropna=False).cumcount())

    both = pd.concat([numbered(old), numbered(new)])
    return both.drop_duplicates([*VOTE_FIELDS, "reason", "repeat"]).drop(columns="repeat")

"""Telling further votes and ratings from those that a snapshot holds, exported again or corrected."""

from pathlib import Path

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.data.layout import VOTE_FIELDS
from streetshift.sources.perception.collection import RATING_COLUMNS, Collection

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


def as_stored(votes: pd.DataFrame) -> pd.DataFrame:
    return votes.assign(**{name: votes[name].where(votes["reason"].isna()) for name in VOTE_FIELDS})


def held_already(old: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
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


def refuse_corrected_votes(old: pd.DataFrame, new: pd.DataFrame, origin: Path) -> None:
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


def merged_ratings(old: Collection, new: Collection, origin: Path) -> pd.DataFrame:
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

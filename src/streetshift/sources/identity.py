"""Which of the images that enter a project it holds already."""

from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.ids import IdIndex
from streetshift.sources.locations import check_city_spellings
from streetshift.spatial.sphere import metres_apart

# Further than a corrected position moves.
_SAME_SPOT_M = 100
# Such as 17 or IMG_0017.jpg: the next batch may count from one again.
_SERIAL = r"\D*\d{1,6}\D*"
_FEWEST_TO_SHOW_A_RESTART = 3


def stored_ids(held: pd.DataFrame, new: pd.DataFrame, origin: Path) -> pd.Series:
    """The id under which each new row is kept: its own, or `city/id` where another city has that one.

    Both have `image_id`, `city`, `lat` and `lon`. Photos also have `photo`, a hash, and a `score`.
    """
    ids, cities = new["image_id"], new["city"].astype("str")
    if held.empty:
        return ids
    both = pd.Series([*held["city"].dropna().unique(), *cities.dropna().unique()], dtype="str")
    check_city_spellings(both, "The old and new data")
    index = IdIndex(held["image_id"])

    def earlier(sought: pd.Series) -> pd.DataFrame:
        return held.reset_index(drop=True).reindex(index.find(sought)).set_axis(new.index)

    qualified = cities + "/" + ids
    ids = ids.mask(index.find(qualified) >= 0, qualified)
    old = earlier(ids)
    elsewhere = old["city"].notna() & cities.notna() & (old["city"].astype("str") != cities)
    same, other = _likeness(old, new)
    # All of one city's images, under the name of another that is held, unite the two.
    pairs = same[elsewhere].groupby([old["city"].astype("str"), cities])
    sizes = old["city"].astype("str").map(held["city"].astype("str").value_counts())
    whole = (pairs.transform("size").reindex(new.index) == sizes) & cities.isin(held["city"])
    elsewhere &= ~(whole & (pairs.transform("mean").reindex(new.index) > 0.5))
    if (renamed := elsewhere & same).any():
        row = renamed.idxmax()
        was = old["city"][row]
        raise UserError(
            f"{origin}: image {ids[row]} is in {was} in the snapshot, and in {cities[row]} in the new data, "
            f"with the same position or photo. Keep the name {was}; or, to unite it with another city in the "
            f"snapshot, ingest all {sizes[row]:,.0f} of its images under that city's name; or ingest all "
            "your data with --replace."
        )
    shared = old["image_id"].notna() & ~elsewhere
    restarted = shared & other & new["image_id"].str.fullmatch(_SERIAL)
    counts, totals = restarted.groupby(cities).transform("sum"), shared.groupby(cities).transform("sum")
    if (restarted := restarted & (counts >= _FEWEST_TO_SHOW_A_RESTART) & (counts > totals / 2)).any():
        row = restarted.idxmax()
        raise UserError(
            f"{origin}: {restarted.sum():,} ids, such as {ids[row]} in {cities[row]}, are in the snapshot "
            "with another position or photo. If these are further images, give them ids of their own; if "
            "they correct the old ones, ingest all your data with --replace."
        )
    return ids.mask(elsewhere, qualified)


def describe_renamed(given: pd.Series, stored: pd.Series) -> list[str]:
    if not len(renamed := stored[stored != given]):
        return []
    return [f"{len(renamed):,} ids are another city's too, so they are kept as in {renamed.iloc[0]}."]


def _likeness(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Which pairs of rows show signs of being one image, and which of being two."""
    metres = metres_apart(new, old)
    same, other = metres <= _SAME_SPOT_M, metres > _SAME_SPOT_M
    if "photo" in new:
        # A resized photo has another hash, but keeps its score.
        differs = old["photo"].notna() & new["photo"].notna() & (old["photo"] != new["photo"])
        other = (other & (old["photo"] != new["photo"])) | (
            metres.isna() & differs & (old["score"] != new["score"])
        )
        same |= metres.isna() & (old["photo"] == new["photo"])
    return same, other

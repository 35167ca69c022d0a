"""Fitting photos to a model's past: which it has met, which cities it knows, and on which side each lies."""

from dataclasses import dataclass

import pandas as pd
from scipy.spatial import KDTree

from streetshift.errors import UserError
from streetshift.gates.cities import city_overlap, is_qualified
from streetshift.lifelong.data.population import farthest_side, split_at_random, split_images
from streetshift.lifelong.ledger import Ledger, sequence_marks
from streetshift.lifelong.model import DeployedLifelong
from streetshift.settings.compute import Compute
from streetshift.settings.photos import Split
from streetshift.spatial.partition import IN_BUFFER, NO_POSITION
from streetshift.spatial.sphere import EARTH_RADIUS_M, unit_vectors
from streetshift.tables.names import place_key
from streetshift.vision.copies import copy_groups, stacked
from streetshift.vision.embedding import Embedder

REPEAT = "already_met"

# Fewer may be strays, such as one photo filed under two places.
_FEWEST_TO_SHOW_OLD_DATA = 3
# So many repeats, and such a share of a city's photos, are no strays.
_FEWEST_TO_SHOW_ONE_CITY, _SHARE_TO_SHOW_ONE_CITY = 5, 0.1
# As in expectations/city_overlap.json.
_AMONG_ANOTHER_CITY = 0.45
# Farther than a new suburb lies from a city's earlier photos.
_ANOTHER_CITY_KM = 50


def recognise(
    model: DeployedLifelong, images: pd.DataFrame, inspected: pd.DataFrame, compute: Compute
) -> pd.DataFrame:
    """Each row's `sha256` and `copy_group`, with the city (`met_in`) and partition (`met_as`) of a repeat."""
    found = inspected.join(images[["path", "city"]])
    distinct, recorded = found.dropna(subset="sha256").drop_duplicates("sha256"), model.ledger.photos
    # A group is named by its first row, so by a recorded photo if it holds one.
    firsts = copy_groups(stacked([*recorded["signature"], *distinct["signature"]]))[len(recorded) :]
    originals = recorded.reset_index(drop=True).reindex(firsts).assign(sha256=distinct["sha256"].to_numpy())
    met = [_known(model), originals.dropna(subset="city")]
    if unrecorded := [city for city in model.learner.cities if city not in model.ledger.whole]:
        learner = model.learner
        photos = Embedder(learner.recipe.encoding, compute).photos(distinct.fillna({"city": ""}))
        for city in unrecorded if photos else ():
            learnt = distinct[learner.has_learnt(city, photos).numpy()]
            met.append(learnt.assign(city=city, partition="train"))
    sides = pd.concat(met).drop_duplicates("sha256").set_index("sha256")
    sides = sides.reindex(found["sha256"]).set_axis(found.index)[["city", "partition"]].astype("str")
    # A file that differs from a known one only in its metadata shares its group.
    sides = sides.fillna(sides.groupby(found["copy_group"]).transform("first"))
    return found[["sha256", "copy_group"]].assign(met_in=sides["city"], met_as=sides["partition"])


def _known(model: DeployedLifelong) -> pd.DataFrame:
    """Every photo whose hash the model holds."""
    kept = {"val": model.sample + model.learner.validation, "train": model.learner.rehearsal}
    rows = [(p.sha256, p.city, partition) for partition, examples in kept.items() for p in examples.photos]
    columns = ["sha256", "city", "partition"]
    both = [model.ledger.photos[columns], pd.DataFrame(rows, columns=columns)]
    return pd.concat(both).drop_duplicates("sha256")


def known_cities(model: DeployedLifelong, cities: pd.Series, seen: pd.DataFrame) -> dict[str, str]:
    """The given names that mean one of the model's cities: by spelling, or by sharing most of its photos."""
    by_key = {place_key(city): city for city in model.learner.cities}
    sizes, names = _known(model)["city"].value_counts(), {}
    for name, rows in seen.dropna(subset="sha256").groupby(cities):
        photos = rows.drop_duplicates("sha256")
        shared = photos["met_in"].value_counts()
        if name in model.learner.cities:
            names[name] = name
        elif place_key(name) in by_key:
            names[name] = by_key[place_key(name)]
        elif len(shared) and shared.iloc[0] > min(len(photos), sizes[shared.index[0]]) / 2:
            names[name] = shared.index[0]
    return names


def require_right_names(model: DeployedLifelong, images: pd.DataFrame, seen: pd.DataFrame) -> None:
    """Refuse a known city under a new name, and another city under a known one."""
    grounds = dict(list(model.ledger.ground.groupby("city")))
    for name, rows in images.join(seen["met_in"]).groupby("city"):
        if name in grounds:
            _require_near(rows[rows["met_in"].isna()].dropna(subset=["lat", "lon"]), grounds[name])
            continue
        for city in model.learner.cities:
            # Two cities that the model knows apart may well have like names.
            if city != name and (
                sign := _sign_of(city, grounds.get(city), rows, name not in model.learner.cities)
            ):
                raise UserError(
                    f"The photos of {name!r}, such as image {rows['image_id'].iloc[0]}, seem to be of "
                    f"{city!r}, which the model knows: {sign}. Give them the city {city!r} to top it up, or "
                    "add --force if they are of another city."
                )


def _sign_of(city: str, ground: pd.DataFrame | None, rows: pd.DataFrame, new_name: bool) -> str | None:
    """Positions decide where both sides have them; otherwise names and repeats do."""
    name, unmet = rows["city"].iloc[0], rows[rows["met_in"].isna()]
    if unmet.empty:
        return None
    if ground is not None and unmet["lat"].notna().mean() > 0.5:
        facts = city_overlap(pd.concat([ground, unmet[ground.columns]]))
        if facts["among_another_city"].max() >= _AMONG_ANOTHER_CITY:
            return "they lie among its photos"
        return "they adjoin it, and share its name" if facts["named_after_a_neighbour"].any() else None
    repeats = (rows["met_in"] == city).sum()
    if repeats >= max(_FEWEST_TO_SHOW_ONE_CITY, _SHARE_TO_SHOW_ONE_CITY * len(rows)):
        return f"it has met {repeats:,} of them there"
    if new_name and (is_qualified(name, city) or is_qualified(city, name)):
        return "they share its name, and no positions tell the two apart"
    return None


def _require_near(rows: pd.DataFrame, ground: pd.DataFrame) -> None:
    theirs, own = (unit_vectors(table["lat"], table["lon"]) for table in (ground, rows))
    far = rows[KDTree(theirs).query(own)[0] * EARTH_RADIUS_M > 1000 * _ANOTHER_CITY_KM]
    if len(far):
        raise UserError(
            f"{len(far):,} photos of {far['city'].iloc[0]!r}, such as image {far['image_id'].iloc[0]}, "
            f"lie over {_ANOTHER_CITY_KM} km from all that the model has met there. Correct their city or "
            "position, give a namesake a name of its own, or add --force."
        )


def require_known_repeats(model: DeployedLifelong, images: pd.DataFrame, seen: pd.DataFrame) -> None:
    """Without a city's record, repeated validation photos betray training photos that go unnoticed."""
    for city, rows in seen[~seen["met_in"].isin(model.ledger.whole)].groupby("met_in"):
        validation = rows.index[rows["met_as"] == "val"]
        if len(validation) >= max(_FEWEST_TO_SHOW_OLD_DATA, (rows["met_as"] == "train").sum()):
            raise UserError(
                f"The model has met {len(rows):,} of these photos in {city}, such as image "
                f"{images['image_id'][validation[0]]}, and has no record by which to tell the others that it "
                "has learnt. Give only the new photos, or add --force."
            )


@dataclass(frozen=True)
class TopUp:
    """Splits more photos of known cities, so that no photo, sequence or area changes sides."""

    ledger: Ledger
    # By SHA-256, the partition of each photo that the model has met.
    met_as: pd.Series

    def __call__(self, images: pd.DataFrame, settings: Split) -> pd.Series:
        ledger = self.ledger
        recorded = ledger.photos.dropna(subset="sequence").drop_duplicates(["city", "sequence"])
        sequences = recorded.set_index(["city", "sequence"])["partition"].reindex(
            pd.MultiIndex.from_arrays([images["city"], sequence_marks(images)])
        )
        # What each photo is tied to: its earlier self, or an earlier photo of its sequence or spot.
        met = images["sha256"].map(self.met_as).astype("str")
        spots = images.groupby([images["lat"].round(5), images["lon"].round(5)]).ngroup().replace(-1, None)
        ties = met.fillna(sequences.set_axis(images.index).astype("str"))
        ties = ties.fillna(farthest_side(ties, images["sequence_id"]))
        ties = ties.fillna(farthest_side(ties, spots))

        near = ledger.area_of(images, settings.buffer_m)
        places = near.mask(near.notna() & (near != ledger.area_of(images)), IN_BUFFER)
        # Without a record of the city, a new validation photo could be an old training photo.
        spatial = ~images["city"].isin(split_at_random(images, settings))
        places = places.mask(places.isna() & spatial & images["lat"].isna(), NO_POSITION)
        places = places.mask(places.isna() & (spatial | ~images["city"].isin(ledger.whole)), "train")

        fates = places.fillna(ties).mask(
            places.notna() & ties.notna() & (places != ties), "tied_to_other_side"
        )
        if (free := fates.isna()).any():
            fates[free] = split_images(images[free], settings.model_copy(update={"method": "random"}))
        return met.fillna(fates)

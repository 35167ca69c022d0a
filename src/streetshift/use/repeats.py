"""Fitting photos to a model's past: which it has met, which cities it knows, and on which side each lies."""

from dataclasses import dataclass

import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.data.inspection import inspect_photos
from streetshift.lifelong.data.split import farthest_side, split_at_random, split_images
from streetshift.lifelong.deployed import Deployed
from streetshift.lifelong.embedding import Embedder
from streetshift.lifelong.ledger import Ledger, sequence_marks
from streetshift.settings.compute import Compute
from streetshift.settings.photos import Split
from streetshift.sources.copies import copy_groups, stacked
from streetshift.sources.names import place_key
from streetshift.spatial.partition import IN_BUFFER, NO_POSITION

REPEAT = "already_met"

# Fewer may be strays, such as one photo filed under two places.
_FEWEST_TO_SHOW_OLD_DATA = 3


def recognise(model: Deployed, images: pd.DataFrame, compute: Compute) -> pd.DataFrame:
    """Each row's `sha256` and `copy_group`, with the city (`met_in`) and partition (`met_as`) of a repeat."""
    found = inspect_photos(images["path"]).join(images[["path", "city"]])
    distinct, recorded = found.dropna(subset="sha256").drop_duplicates("sha256"), model.ledger.photos
    # A group is named by its first row, so by a recorded photo if it holds one.
    firsts = copy_groups(stacked([*recorded["signature"], *distinct["signature"]]))[len(recorded) :]
    originals = recorded.reset_index(drop=True).reindex(firsts).assign(sha256=distinct["sha256"].to_numpy())
    met = [_known(model), originals.dropna(subset="city")]
    if unrecorded := [city for city in model.learner.cities if city not in model.ledger.whole]:
        learner = model.learner
        photos = Embedder(learner.encoding(learner.recipe), compute).photos(distinct.fillna({"city": ""}))
        for city in unrecorded if photos else ():
            learnt = distinct[learner.has_learnt(city, photos).numpy()]
            met.append(learnt.assign(city=city, partition="train"))
    sides = pd.concat(met).drop_duplicates("sha256").set_index("sha256")
    sides = sides.reindex(found["sha256"]).set_axis(found.index)[["city", "partition"]].astype("str")
    # A file that differs from a known one only in its metadata shares its group.
    sides = sides.fillna(sides.groupby(found["copy_group"]).transform("first"))
    return found[["sha256", "copy_group"]].assign(met_in=sides["city"], met_as=sides["partition"])


def _known(model: Deployed) -> pd.DataFrame:
    """Every photo whose hash the model holds."""
    kept = {"val": model.sample + model.learner.validation, "train": model.learner.rehearsal}
    rows = [(p.sha256, p.city, partition) for partition, examples in kept.items() for p in examples.photos]
    columns = ["sha256", "city", "partition"]
    both = [model.ledger.photos[columns], pd.DataFrame(rows, columns=columns)]
    return pd.concat(both).drop_duplicates("sha256")


def known_cities(model: Deployed, cities: pd.Series, seen: pd.DataFrame) -> dict[str, str]:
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


def require_known_repeats(model: Deployed, images: pd.DataFrame, seen: pd.DataFrame) -> None:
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
        ties = ties.fillna(farthest_side(met, images["sequence_id"])).fillna(farthest_side(met, spots))

        near = ledger.area_of(images, settings.buffer_m).notna()
        places = ledger.area_of(images).mask(lambda side: side.isna() & near, IN_BUFFER)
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

"""SPECS (Quintana et al. 2025), laid out as on Hugging Face."""

from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.locations import read_locations
from streetshift.sources.perception.collection import Collection, Wanted, no_votes, read_long_scores
from streetshift.sources.perception.dimensions import dimension_name
from streetshift.sources.perception.photo_files import photos_by_stem
from streetshift.sources.perception.votes import read_vote_file
from streetshift.sources.tables import Table, read_table

METADATA = "svi/metadata.csv"
# labels/inferences holds a model's outputs, and is never read.
SCORES = "labels/processed/global_mapped_cleaned_qscores.csv"
VOTES = "labels/processed/global_mapped_cleaned.csv"


def read_specs(folder: Path, wanted: Wanted) -> Collection:
    metadata = read_table(folder / METADATA, reading=wanted.reading)
    images = read_locations(metadata, need_positions=False)
    images["path"] = images["image_id"].map(photos_by_stem(folder / "svi"))
    images["indicator"] = wanted.read_indicator(metadata)
    # The labels know an image by its number in the survey.
    numbers = metadata.text(metadata.require("Image number"))
    metadata.refuse(metadata.require("Image number"), numbers.duplicated(), "numbers an earlier image too.")

    if not (folder / SCORES).is_file() and not (folder / VOTES).is_file():
        raise UserError(f"{folder} has neither {SCORES} nor {VOTES}. Run `streetshift fetch specs`.")
    if (folder / SCORES).is_file():
        scores = _scores(read_table(folder / SCORES, reading=wanted.reading))
        images = images.join(scores.reindex(numbers).set_axis(images.index))
    votes = read_vote_file(folder / VOTES, wanted) if (folder / VOTES).is_file() else no_votes()
    ids = dict(zip(numbers, images["image_id"], strict=True))
    for side in ("left", "right"):
        votes[side] = votes[side].map(ids).astype("str").fillna(votes[side])
    return Collection("SPECS", images, votes)


def _scores(table: Table) -> pd.DataFrame:
    image = table.require("Image")
    questions = table.text(table.require("Question")).map(dimension_name, na_action="ignore")
    scores = pd.DataFrame(
        {
            "number": table.text(image),
            "dimension": questions,
            "score": read_long_scores(table, table.require("Score"), questions),
        }
    ).dropna()
    table.refuse(image, scores.duplicated(["number", "dimension"]), "has two scores for one question.")
    return scores.pivot(index="number", columns="dimension", values="score")

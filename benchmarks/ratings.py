"""Rating synthetic votes, beside the `trueskill` package."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import trueskill
from harness import compare, measure, measure_command, state

from streetshift.lifelong.data.ratings import rate_votes
from streetshift.settings.photos import Ratings

# The size of Place Pulse 2.0. The package would need minutes for that, so it meets a smaller survey.
IMAGES, VOTES, DIMENSIONS = 110_988, 1_560_000, 6
SMALL_IMAGES, SMALL_VOTES = 3_500, 50_000


def synthetic_votes(images: int, votes: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    ids, appeal = pd.array([f"{number:024x}" for number in range(images)]), rng.normal(size=images)
    left = rng.integers(images, size=votes)
    right = (left + rng.integers(1, images, votes)) % images
    lead = appeal[left] - appeal[right] + rng.normal(size=votes)
    outcome = np.select([lead > 0.3, lead < -0.3], ["left", "right"], "equal")
    dimension = rng.integers(DIMENSIONS, size=votes).astype(str)
    return pd.DataFrame({"left": ids[left], "right": ids[right], "dimension": dimension, "outcome": outcome})


def with_package(votes: pd.DataFrame) -> tuple[float, pd.Series]:
    start = time.perf_counter()
    ratings: dict[tuple[str, str], trueskill.Rating] = {}
    for left, right, dimension, outcome in votes.itertuples(index=False):
        pair = [(image, dimension) for image in ((right, left) if outcome == "right" else (left, right))]
        before = (ratings.get(key, trueskill.Rating()) for key in pair)
        ratings.update(zip(pair, trueskill.rate_1vs1(*before, drawn=outcome == "equal"), strict=True))
    return time.perf_counter() - start, pd.Series({key: rating.mu for key, rating in ratings.items()})


def with_ours(votes: pd.DataFrame) -> tuple[float, pd.Series]:
    start = time.perf_counter()
    scores = rate_votes(votes, Ratings(method="trueskill", min_votes=1, draw_margin=0.7404666))
    return time.perf_counter() - start, scores[votes["dimension"].unique()].stack()


def main(folder: Path) -> None:
    votes = synthetic_votes(SMALL_IMAGES, SMALL_VOTES)
    ours, package = measure(with_ours, votes), measure(with_package, votes)
    error = np.abs(ours.answer[package.answer.index].to_numpy() - package.answer.to_numpy()).max()
    compare(
        f"TrueSkill, {SMALL_VOTES:,} votes", ours, package, f"scores within {error:.1g}", agrees=error < 1e-3
    )

    synthetic_votes(IMAGES, VOTES).to_csv(folder / "votes.csv", index=False)
    for method in ("trueskill", "bradley_terry"):
        command = [sys.executable, "-m", "streetshift", "rate", "votes.csv", "--out", "scores.csv"]
        rated = measure_command([*command, "--method", method], folder)
        state(f"streetshift rate --method {method}, {VOTES:,} votes on {IMAGES:,} images", rated)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

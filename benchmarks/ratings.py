"""Time both rating methods on synthetic votes, beside the `trueskill` package."""

import time

import numpy as np
import pandas as pd
import trueskill

from streetshift.lifelong.data.ratings import rate_votes
from streetshift.settings.photos import Ratings

# The size of Place Pulse 2.0. The package would need minutes for that, so it rates the first votes only.
IMAGES, VOTES, DIMENSIONS, PACKAGE_VOTES = 110_988, 1_560_000, 6, 20_000


def synthetic_votes() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    ids, appeal = np.array([f"{number:024x}" for number in range(IMAGES)]), rng.normal(size=IMAGES)
    left = rng.integers(IMAGES, size=VOTES)
    right = (left + rng.integers(1, IMAGES, VOTES)) % IMAGES
    lead = appeal[left] - appeal[right] + rng.normal(size=VOTES)
    outcome = np.select([lead > 0.3, lead < -0.3], ["left", "right"], "equal")
    dimension = rng.integers(DIMENSIONS, size=VOTES).astype(str)
    return pd.DataFrame({"left": ids[left], "right": ids[right], "dimension": dimension, "outcome": outcome})


def rate_with_package(votes: pd.DataFrame) -> None:
    ratings: dict[tuple[str, str], trueskill.Rating] = {}
    for left, right, dimension, outcome in votes.itertuples(index=False):
        pair = [(image, dimension) for image in ((right, left) if outcome == "right" else (left, right))]
        before = (ratings.get(key, trueskill.Rating()) for key in pair)
        ratings.update(zip(pair, trueskill.rate_1vs1(*before, drawn=outcome == "equal"), strict=True))


def main() -> None:
    votes = synthetic_votes()
    start = time.process_time()
    rate_with_package(votes.head(PACKAGE_VOTES))
    package = PACKAGE_VOTES / (time.process_time() - start)
    print(f"trueskill package: {package:,.0f} votes a CPU second")
    for method in ("trueskill", "bradley_terry"):
        start = time.process_time()
        rate_votes(votes, Ratings(method=method, min_votes=3, draw_margin=0.74))
        seconds = time.process_time() - start
        speed = VOTES / seconds
        print(f"{method}: {seconds:.1f} s, {speed:,.0f} votes a CPU second, {speed / package:.0f}x")


if __name__ == "__main__":
    main()

"""Coverage of the deployed model's prediction intervals, city by city."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from streetshift.report.charts import intervals
from streetshift.report.document import Chart, Finding, Part
from streetshift.report.wording import plain_table
from streetshift.trust.intervals import LEVEL

# A city this far below the aim misses twice as often as was promised.
_LOW_COVERAGE = LEVEL - (1 - LEVEL)


def trust_findings(trust: pd.DataFrame) -> Iterator[Finding]:
    """Cities count equally. The lifelong study's table has both seen and unseen `cities`."""
    if trust.empty or trust["coverage"].isna().all():
        return
    sentences = [f"The deployed model's intervals aim to hold the truth {LEVEL:.0%} of the time."]
    trust = trust.dropna(subset="coverage")
    lowest = 1.0
    for kind, rows in trust.groupby("cities") if "cities" in trust else [("target", trust)]:
        cities = rows.groupby("city")["coverage"].mean()
        lowest = min(lowest, cities.min())
        least = f", and {cities.min():.0%} in {cities.idxmin()}, the lowest" if len(cities) > 1 else ""
        sentences.append(f"In {kind} cities they held it {cities.mean():.0%} of the time{least}.")
    yield Finding("Prediction intervals", " ".join(sentences), bad=lowest < _LOW_COVERAGE)


def trust_parts(title: str, trust: pd.DataFrame) -> Iterator[Part]:
    if trust.empty:
        return
    series = "cities" if "cities" in trust else None
    cities = trust.groupby(["city", *filter(None, [series])], as_index=False)["coverage"].mean()
    aim = (LEVEL, f"aim ({LEVEL:.0%})")
    draw = partial(intervals, rows="city", value="coverage", series=series, axis="coverage", reference=aim)
    caption = "The share of test images whose true value lay inside the interval or set."
    flags = "A flagged image is unlike the training data. A useful flag marks images with a larger error."
    yield Part(
        title,
        "Nothing guarantees the deployed model's intervals in a new city, so each city is checked.",
        [Chart("Coverage by city", caption, cities.sort_values("coverage", kind="stable"), draw)],
        [plain_table("Coverage, width and flags", flags, trust[["city", *trust.columns.drop("city")]])],
    )

"""Coverage of the deployed model's prediction intervals, city by city."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from streetshift.evaluation.intervals import LEVEL
from streetshift.report.charts import intervals
from streetshift.report.document import Chart, Part
from streetshift.report.wording import plain_table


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

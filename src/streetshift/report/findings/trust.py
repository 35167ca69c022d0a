"""How well a deployed model's prediction intervals held."""

from collections.abc import Iterator

import pandas as pd

from streetshift.evaluation.intervals import LEVEL
from streetshift.report.document import Finding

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

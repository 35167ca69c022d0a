"""Predictions against the truth, then city-equal means and paired differences (protocol section 6).

Seeds are averaged within a city first, and every interval resamples cities.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from streetshift.evaluation.bootstrap import mean_interval
from streetshift.evaluation.scores import classification_scores, confusion_counts, regression_scores
from streetshift.runtime.files import read_parquet
from streetshift.settings.transfer import PRIMARY, Bootstrap
from streetshift.transfer import paths
from streetshift.transfer.results.predictions import KEYS

_UNIT = [*KEYS, "city"]
_PAIR = ["task", "metric", "city"]
_INTERVAL = ["mean", "low", "high"]


def score_predictions(predictions: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores and confusion counts, both in long form. Rows whose target is missing are not scored."""
    scores, confusions = [], []
    for (setting, task), rows in predictions.groupby(["setting", "task"], observed=True):
        truth = read_parquet(paths.rows_path(setting), columns=["image_id", task]).dropna()
        position = pd.Index(truth["image_id"]).get_indexer(rows["image_id"])
        rows, observed = rows[position >= 0], truth[task].iloc[position[position >= 0]]
        units = rows.groupby(_UNIT, observed=True).indices
        if observed.dtype.kind == "f":
            values, predicted = observed.to_numpy(), rows["value"].to_numpy()
            found = {unit: regression_scores(values[i], predicted[i]) for unit, i in units.items()}
        else:
            classes = pd.Index(sorted({*truth[task].unique(), *rows["label"].unique()}))
            codes = classes.get_indexer(observed)
            predicted = rows["label"].cat.set_categories(classes).cat.codes.to_numpy()
            counts = {
                unit: confusion_counts(codes[i], predicted[i], len(classes)) for unit, i in units.items()
            }
            found = {unit: classification_scores(matrix) for unit, matrix in counts.items()}
            for unit, matrix in counts.items():
                confusions += [(*unit, classes[t], classes[p], matrix[t, p]) for t, p in np.argwhere(matrix)]
        scores += [
            (*unit, metric, value) for unit, metrics in found.items() for metric, value in metrics.items()
        ]
    return (
        _table(scores, {"metric": "str", "value": "float"}),
        _table(confusions, {"actual": "str", "predicted": "str", "rows": "int"}),
    )


def _table(records: list[tuple[object, ...]], types: dict[str, str]) -> pd.DataFrame:
    types = dict.fromkeys(_UNIT, "str") | {"seed": "int"} | types
    table = pd.DataFrame(records, columns=list(types)).astype(types)
    return table.sort_values(list(types)[:-1], ignore_index=True)


def per_city(scores: pd.DataFrame) -> pd.DataFrame:
    keys = [name for name in scores.columns if name not in ("seed", "value")]
    return scores.groupby(keys, sort=False)["value"].agg(value="mean", seeds="count").reset_index()


@dataclass(frozen=True)
class Comparisons:
    """`scores` has one row an analysis, setting, task, method, variant, seed, city and metric."""

    scores: pd.DataFrame
    bootstrap: Bootstrap

    def methods(self) -> pd.DataFrame:
        return self._city_equal(per_city(self._primary()), ["task", "method", "metric"])

    def paired(self) -> pd.DataFrame:
        """Every method against the constant and direct transfer, and `best` against every method."""
        pairs = self._method_pairs(self._primary())
        wanted = pairs["reference"].isin(["constant", "direct"]) | (pairs["method"] == "best")
        return self._differences(pairs[wanted], ["task", "method", "reference", "metric"])

    def spatial(self) -> pd.DataFrame:
        """Each further setting against the primary one, and each method against direct transfer in each.

        The setting "all" first averages a city's differences over the settings that it takes part in:
        a city is one cluster, however many settings there are.
        """
        further = self._of("spatial")
        primary = self._primary()[self._primary()["method"].isin(further["method"])]
        moved = _pair(further, primary, ["method", "seed"]).assign(reference=f"{PRIMARY} setting")
        gains = self._method_pairs(pd.concat([primary, further])).query("reference == 'direct'")
        keys = ["setting", "task", "method", "reference", "metric"]
        return self._differences(pd.concat([moved, gains, gains.assign(setting="all")]), keys)

    def label_budgets(self, records: pd.DataFrame) -> pd.DataFrame:
        """Each budget against its zero-label control, on the cities that can supply that budget."""
        continued = self._of("continuation")
        is_control = continued["variant"] == "0"
        pairs = _pair(continued[~is_control], continued[is_control], ["method", "seed"])
        keys = ["task", "method", "variant", "metric"]
        planned = records.loc[(records["analysis"] == "continuation") & (records["variant"] != "0"), keys[:3]]
        metrics = self.scores[["task", "metric"]].drop_duplicates()
        table = (
            planned.drop_duplicates()
            .merge(metrics)
            .merge(self._differences(pairs, keys), how="left", on=keys)
        )
        table["cities"] = table["cities"].fillna(0).astype(int)
        table["status"] = table["cities"].map(lambda cities: "estimated" if cities else "unavailable")
        return table.rename(columns={"method": "parent", "variant": "budget"})

    def sensitivities(self) -> pd.DataFrame:
        """Each variant against the primary fit of the same method, seed and city."""
        varied = self.scores[~self.scores["analysis"].isin([PRIMARY, "spatial", "continuation"])]
        primary = self._primary()
        own = _pair(varied, primary, ["method", "seed"]).assign(reference="primary fit")
        # What BatchNorm's exposure to the target does alone.
        exposure = _pair(self._of("zero_alignment"), primary[primary["method"] == "direct"], ["seed"])
        composite = self._method_pairs(self._of("composite")).query("reference == 'constant'")
        pairs = pd.concat([own, exposure.assign(reference="direct"), composite])
        return self._differences(pairs, ["analysis", "task", "method", "variant", "reference", "metric"])

    def _of(self, analysis: str) -> pd.DataFrame:
        return self.scores[self.scores["analysis"] == analysis]

    def _primary(self) -> pd.DataFrame:
        return self._of(PRIMARY)

    @staticmethod
    def _method_pairs(scores: pd.DataFrame) -> pd.DataFrame:
        cities = per_city(scores)
        pairs = _pair(cities, cities.rename(columns={"method": "reference"}), ["setting"], ["reference"])
        return pairs[pairs["method"] != pairs["reference"]]

    def _differences(self, pairs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """`mean`, `low` and `high` are of the score less the reference's score."""
        sides = {"value": "score", "reference_value": "reference_score"}
        cities = (
            pairs.groupby([*keys, "city"], sort=False)[list(sides)].mean().rename(columns=sides).reset_index()
        )
        cities["value"] = cities["score"] - cities["reference_score"]
        levels = cities.groupby(keys, sort=False)[list(sides.values())].mean().reset_index()
        return levels.merge(self._city_equal(cities, keys), on=keys)

    def _city_equal(self, cities: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        rows = []
        for key, values in cities.sort_values("city").groupby(keys)["value"]:
            interval = mean_interval(values, self.bootstrap.resamples, self.bootstrap.seed)
            rows.append((*key, *interval.values(), values.count()))
        return pd.DataFrame(rows, columns=[*keys, *_INTERVAL, "cities"]).astype(dict.fromkeys(keys, "str"))


def _pair(
    scores: pd.DataFrame, reference: pd.DataFrame, on: list[str], carry: list[str] | None = None
) -> pd.DataFrame:
    """Only what both sides have, so that a difference never compares different cities."""
    keys = [*_PAIR, *on]
    other = reference[[*keys, *(carry or []), "value"]].rename(columns={"value": "reference_value"})
    return scores.merge(other, on=keys).dropna(subset=["value", "reference_value"])

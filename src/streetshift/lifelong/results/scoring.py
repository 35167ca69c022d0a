"""From predictions to the paper's tables and figures. Cities and dimensions always count equally."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.evaluation.equity import disparity, error_by_decile, gap_from_noise, mean_wasserstein
from streetshift.evaluation.scores import (
    backward_transfer,
    forward_transfer,
    mean_of_defined,
    pairwise_accuracy,
    spearman,
)
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.results.predictions import FIT, HELD_OUT, MAIN, label_column, score_column
from streetshift.runtime.hashing import derive_seed

_HEADLINE = ("spearman", "mae", "bwt", "fwt", "gap", "noise_gap", "worst_city", "pairwise_accuracy")
_NOISE_DRAWS = 50

Fits = Sequence["ScoredFit"]


@dataclass(frozen=True)
class Scores:
    # `methods`, `cities` and the other tables of the methods, by name.
    tables: dict[str, pd.DataFrame]
    # One table for each experiment.
    experiments: dict[str, pd.DataFrame]


def score(
    methods: Iterable[pd.DataFrame],
    dataset: PhotoDataset,
    votes: pd.DataFrame,
    experiments: Mapping[str, pd.DataFrame] = MappingProxyType({}),
) -> Scores:
    """Score each method's predictions, and each named experiment's."""
    fits = [fit for predictions in methods for fit in _fits_in(predictions, dataset)]
    tables = {name: _experiment_table(name, _fits_in(rows, dataset)) for name, rows in experiments.items()}
    return Scores(_method_tables(fits, dataset, votes), tables)


def summarise(scores: Scores) -> dict[str, dict[str, dict[str, float]]]:
    """Each method's headline figures, less the undefined, such as transfer over one city: DVC drops nulls."""
    return {
        row["method"]: {
            metric: {"mean": round(row[metric], 6), "sd": round(row[f"{metric}_sd"], 6)}
            for metric in _HEADLINE
            if pd.notna(row[metric])
        }
        for _, row in scores.tables["methods"].iterrows()
    }


@dataclass(frozen=True)
class ScoredFit:
    """The predictions of one method, variant and seed, with the labels beside them."""

    name: dict[str, Any]
    rows: pd.DataFrame
    dimensions: list[str]

    def scores(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        return np.asarray(rows[[score_column(name) for name in self.dimensions]], dtype=float)

    def labels(self, rows: pd.DataFrame) -> NDArray[np.float64]:
        return np.asarray(rows[[label_column(name) for name in self.dimensions]], dtype=float)

    def select(self, stream: str = MAIN, partition: str = "test", view: str = "plain") -> pd.DataFrame:
        rows = self.rows
        return rows[(rows["stream"] == stream) & (rows["partition"] == partition) & (rows["view"] == view)]

    @cached_property
    def order(self) -> list[str]:
        return list(self.select().sort_values("step")["trained_on"].unique())

    @cached_property
    def final(self) -> pd.DataFrame:
        """Test predictions after the last city."""
        return _last_step(self.select())

    def cells(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`spearman`, `mae` and `photos` for each `city` and `dimension`."""
        cells = []
        for city, group in rows.groupby("city"):
            for name, scores, labels in zip(
                self.dimensions, self.scores(group).T, self.labels(group).T, strict=True
            ):
                mae = mean_of_defined(np.abs(scores - labels))
                cells.append((city, name, spearman(scores, labels), mae, np.isfinite(labels).sum()))
        table = pd.DataFrame(cells, columns=["city", "dimension", "spearman", "mae", "photos"])
        return table.astype({"spearman": float, "mae": float})

    def by_city(self, rows: pd.DataFrame) -> pd.DataFrame:
        cities = self.cells(rows).groupby("city", as_index=False)
        return cities.agg(spearman=("spearman", "mean"), mae=("mae", "mean"), photos=("photos", "max"))

    @cached_property
    def matrix(self) -> pd.DataFrame:
        """Every city's test scores after every step."""
        steps = self.select().groupby(["step", "trained_on"])
        return pd.concat(
            self.by_city(rows).assign(step=step, trained_on=city) for (step, city), rows in steps
        )

    def headline(self) -> dict[str, float]:
        cities = self.by_city(self.final)
        spread = disparity(cities["spearman"])
        square = self.matrix.pivot(index="step", columns="city", values="spearman").reindex(
            columns=self.order
        )
        return {
            "spearman": cities["spearman"].mean(),
            "mae": cities["mae"].mean(),
            "bwt": backward_transfer(square.to_numpy(dtype=float)),
            "fwt": forward_transfer(square.to_numpy(dtype=float)),
            "gap": spread["gap"],
            "range": spread["range"],
            "worst_city": spread["worst"],
            "validation_spearman": self.validation_spearman(),
        }

    def validation_spearman(self) -> float:
        return float(self.by_city(self.select(partition="val"))["spearman"].mean())

    def equity(self) -> dict[str, float]:
        """Each disparity beside what it would be anyway: by sampling noise, or among the human scores."""
        final, random = self.final, np.random.default_rng(derive_seed("noise gap"))
        cities = [rows for _, rows in final.groupby("city")]
        distances = {
            name: mean_of_defined(
                [
                    mean_wasserstein([values(rows)[:, k] for rows in cities])
                    for k in range(len(self.dimensions))
                ]
            )
            for name, values in (("wasserstein", self.scores), ("human_wasserstein", self.labels))
        }
        noise = gap_from_noise(self.scores(final), self.labels(final), final["city"], random, _NOISE_DRAWS)
        return {"noise_gap": noise, **distances}

    def by_dimension(self) -> pd.DataFrame:
        """On the clean test set, and on the same set with its degraded photos swapped in."""
        conditions = {"clean": self.final}
        if len(degraded := self.select(view="degraded")):
            conditions["degraded"] = pd.concat([degraded, self.final]).drop_duplicates("image_id")
        cells = pd.concat(self.cells(rows).assign(condition=name) for name, rows in conditions.items())
        return cells.groupby(["dimension", "condition"], as_index=False, sort=False)[
            ["spearman", "mae"]
        ].mean()

    def held_out(self) -> pd.DataFrame:
        """Test scores on the cities that the shorter stream never saw."""
        rows = self.select(HELD_OUT)
        return self.by_city(_last_step(rows[~rows["city"].isin(rows["trained_on"])]))

    def vote_accuracy(self, votes: pd.DataFrame) -> pd.DataFrame:
        """By dimension, over the decisive votes between two test photos."""
        final = self.final.set_index("image_id")
        usable = votes[
            votes[["left", "right"]].isin(set(final.index)).all(axis=1) & (votes["outcome"] != "equal")
        ]
        rows = []
        for name in self.dimensions:
            cast, scores = usable[usable["dimension"] == name], final[score_column(name)]
            if len(cast):
                left, right = scores.loc[cast["left"]], scores.loc[cast["right"]]
                rows.append((name, len(cast), pairwise_accuracy(left, right, cast["outcome"] == "left")))
        table = pd.DataFrame(rows, columns=["dimension", "votes", "pairwise_accuracy"])
        return table.astype({"pairwise_accuracy": float})


def _last_step(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["step"] == rows["step"].max()]


def _fits_in(predictions: pd.DataFrame, dataset: PhotoDataset) -> list[ScoredFit]:
    labels = dataset.images.set_index("image_id")[dataset.dimensions].rename(columns=label_column)
    rows = predictions.join(labels, on="image_id", validate="m:1")
    return [
        ScoredFit(dict(zip(FIT, key, strict=True)), group, dataset.dimensions)
        for key, group in rows.groupby(FIT, sort=False)
    ]


def over_seeds(
    fits: Fits, measure: Callable[[ScoredFit], pd.DataFrame], keys: list[str], saved: Sequence[str] = ()
) -> pd.DataFrame:
    """One row for each value of `keys`; each measured column gains a `<name>_sd` beside it.

    Those in `saved` also gain `<name>_saved`: the score of seed 0, whose model is the one kept and deployed.
    """
    measured = pd.concat(measure(fit).assign(**fit.name) for fit in fits)
    groups = measured.groupby(keys, sort=False)
    table = groups.size().to_frame("seeds")
    for name in measured.select_dtypes("float").columns.drop(keys, errors="ignore"):
        table[name] = groups[name].mean()
        # One seed has no spread to show. `seeds` tells that apart from perfect agreement.
        table[f"{name}_sd"] = groups[name].std().fillna(0).where(table[name].notna())
    for name in saved:
        table[f"{name}_saved"] = measured[measured["seed"] == 0].set_index(keys)[name]
    return table.reset_index()


def _method_tables(fits: Fits, dataset: PhotoDataset, votes: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def summary(fit: ScoredFit) -> pd.DataFrame:
        accuracy = fit.vote_accuracy(votes)["pairwise_accuracy"].mean()
        return pd.DataFrame([fit.headline() | fit.equity() | {"pairwise_accuracy": accuracy}], dtype=float)

    def deciles(fit: ScoredFit) -> pd.DataFrame:
        errors = pd.DataFrame(np.abs(fit.scores(fit.final) - fit.labels(fit.final))).mean(axis=1)
        known = dataset.images.set_index("image_id").reindex(columns=["indicator"])["indicator"]
        return error_by_decile(errors.to_numpy(), known.loc[fit.final["image_id"]].to_numpy(dtype=float))

    return {
        "methods": over_seeds(fits, summary, ["method"], ["bwt", "gap", "noise_gap"]),
        "cities": over_seeds(
            fits, lambda fit: fit.by_city(fit.final), ["method", "city", "photos"], ["spearman"]
        ),
        "dimensions": over_seeds(fits, ScoredFit.by_dimension, ["method", "dimension", "condition"]),
        "matrix": over_seeds(fits, lambda fit: fit.matrix, ["method", "step", "trained_on", "city"]),
        "held_out": over_seeds(fits, _held_out_with_average, ["method", "city"], ["spearman"]),
        "deciles": over_seeds(fits, deciles, ["method", "decile", "rows"]),
        "votes": over_seeds(fits, lambda fit: fit.vote_accuracy(votes), ["method", "dimension", "votes"]),
    }


def _held_out_with_average(fit: ScoredFit) -> pd.DataFrame:
    cities = fit.held_out().set_index("city")[["spearman", "mae"]]
    if len(cities) > 1:
        cities.loc["(average)"] = cities.mean()
    return cities.reset_index()


def _experiment_table(name: str, fits: Fits) -> pd.DataFrame:
    table = over_seeds(fits, lambda fit: pd.DataFrame([fit.headline()]), ["variant"])
    if name == "ablations":
        return _with_contributions(table)
    if name == "sensitivity":
        return _with_grid_choice(table)
    return table


def _with_contributions(table: pd.DataFrame) -> pd.DataFrame:
    """Figure 3: each variant against the full method in the first row, and the Pareto front."""
    accuracy, gap = table["spearman"].to_numpy(), table["gap"].to_numpy()
    no_worse = (accuracy >= accuracy[:, None]) & (gap <= gap[:, None])
    dominated = (no_worse & ~no_worse.T).any(axis=1)
    return table.assign(spearman_change=accuracy - accuracy[0], gap_change=gap - gap[0], pareto=~dominated)


def _with_grid_choice(table: pd.DataFrame) -> pd.DataFrame:
    """Spell out each variant's `name=value` pairs, and mark the best on validation data."""
    points = pd.DataFrame([dict(pair.split("=") for pair in name.split()) for name in table["variant"]])
    chosen = table["validation_spearman"].rank(ascending=False, method="first") == 1
    return pd.concat([points.astype(float), table.drop(columns="variant")], axis=1).assign(chosen=chosen)

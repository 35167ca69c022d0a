"""The numbers behind each of the paper's tables and figures, as mean and deviation over seeds."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from streetshift.evaluation.equity import error_by_decile
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.scoring import ScoredFit

Fits = Sequence[ScoredFit]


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


def method_tables(fits: Fits, dataset: Dataset, votes: pd.DataFrame) -> dict[str, pd.DataFrame]:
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


def experiment_table(name: str, fits: Fits) -> pd.DataFrame:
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

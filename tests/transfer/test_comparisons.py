"""Known answers for the order of averaging and for what is paired with what."""

import pandas as pd
import pytest

from streetshift.settings.transfer import Bootstrap
from streetshift.transfer.results.scoring import Comparisons

COLUMNS = ["analysis", "setting", "method", "variant", "seed", "city", "value"]


def compare(*rows):
    scores = pd.DataFrame(rows, columns=COLUMNS).assign(task="t", metric="mae")
    return Comparisons(scores, Bootstrap(resamples=2000, seed=1))


def primary(method, seed, city, value):
    return "primary", "primary", method, "", seed, city, value


def test_seeds_are_averaged_within_a_city_before_cities_are():
    row = (
        compare(*(primary("direct", seed, "a", seed) for seed in (0, 1, 2)), primary("direct", 0, "b", 9))
        .methods()
        .iloc[0]
    )
    assert row[["mean", "low", "high", "cities"]].tolist() == [5, 1, 9, 2]


def test_differences_are_paired_on_the_cities_that_both_methods_have():
    direct = [primary("direct", 1, city, value) for city, value in zip("abc", (1, 50, 900), strict=True)]
    row = compare(*direct, primary("local", 1, "a", 0.5), primary("local", 1, "b", 49.5)).paired().iloc[0]
    assert row[["method", "reference", "reference_score", "mean", "low", "high", "cities"]].tolist() == [
        *("local", "direct", 25.5, -0.5, -0.5, -0.5, 2)
    ]


def test_cities_stay_the_clusters_across_settings():
    gains = {"a": -1, "b": 1}
    rows = [
        (
            "primary" if setting == "primary" else "spatial",
            setting,
            method,
            "",
            1,
            city,
            5 + gain * (method == "dann"),
        )
        for setting in ("primary", "w", "x", "y", "z")
        for method in ("direct", "dann")
        for city, gain in gains.items()
    ]
    pooled = compare(*rows).spatial().query("setting == 'all'").iloc[0]
    # Ten independent city-settings would give about plus or minus 0.6.
    assert pooled[["mean", "low", "high", "cities"]].tolist() == [0, -1, 1, 2]


def test_each_budget_meets_its_control_on_its_own_cities_and_unavailable_ones_stay():
    values = {("0", "a"): 4, ("0", "b"): 10, ("50", "a"): 3, ("50", "b"): 7, ("100", "a"): 2}
    comparisons = compare(
        *(("continuation", "primary", "dann", b, 1, city, v) for (b, city), v in values.items())
    )
    records = pd.DataFrame(
        {"analysis": "continuation", "task": "t", "method": "dann", "variant": ["0", "50", "100", "200"]}
    )
    table = comparisons.label_budgets(records).set_index("budget")
    assert table["status"].to_dict() == {"50": "estimated", "100": "estimated", "200": "unavailable"}
    assert table["reference_score"].tolist()[:2] == [7, 4]
    assert table["mean"].tolist()[:2] == [-2, -2]


def test_a_sensitivity_meets_the_primary_fit_of_the_same_seed():
    table = compare(
        primary("dann", 1, "a", 2), primary("dann", 2, "a", 100), primary("direct", 1, "a", 5),
        ("zero_alignment", "primary", "dann", "0", 1, "a", 3),
    ).sensitivities()  # fmt: skip
    assert table.set_index("reference")["mean"].to_dict() == pytest.approx({"primary fit": 1, "direct": -2})

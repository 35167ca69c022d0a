"""Sentences against planted results: none may claim more than its interval supports."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streetshift.report.chapters.income import direction_finding
from streetshift.report.chapters.transfer_findings import TaskResults, local_labels, task_summary
from streetshift.report.chapters.trust import trust_findings
from streetshift.report.evidence import Pairing, best_method, verdict, worst_cities
from streetshift.report.results import Results
from streetshift.report.wording import interval, number, with_spread
from streetshift.runtime.files import write_csv

PAIRING = Pairing(resamples=500)
# Cities differ far more than methods do, so only a paired interval can tell methods apart.
LEVELS = pd.Series(np.linspace(0.1, 0.8, 8), index=list("ABCDEFGH"))
SWING = np.resize([0.05, -0.05], 8)


@pytest.mark.parametrize(
    ("low", "high", "cities", "metric", "expected"),
    [
        (-0.2, -0.1, 6, "mae", "better"),
        (-0.2, -0.1, 6, "macro_f1", "worse"),
        (0.1, 0.2, 6, "spearman", "better"),
        (0.1, 0.2, 6, "rmse", "worse"),
        (-0.1, 0.2, 60, "mae", "unclear"),
        (-0.1, 0.0, 60, "mae", "unclear"),
        (np.nan, np.nan, 60, "mae", "unclear"),
        (-0.2, -0.1, 5, "mae", "too few"),
    ],
)
def test_verdicts(low, high, cities, metric, expected):
    assert verdict(pd.Series({"low": low, "high": high, "cities": cities}), metric) == expected


def test_a_small_lead_in_every_city_is_supported():
    text = best_method(pd.DataFrame({"old": LEVELS, "new": LEVELS - 0.01}), "mae", PAIRING, {})
    assert "lowest mean MAE, 0.440 over 8 cities, is that of new." in text
    assert "support its lead" in text and "-0.010 (-0.010 to -0.010)" in text


def test_a_lead_must_hold_against_every_rival_and_not_only_the_next():
    scores = pd.DataFrame({"first": LEVELS, "second": LEVELS - 0.01, "erratic": LEVELS - 0.02 + 3 * SWING})
    text = best_method(scores, "macro_f1", PAIRING, {})
    assert "is that of first." in text and "do not show it to be better than erratic." in text
    assert "support" not in text


def test_few_cities_support_no_lead_however_large():
    text = best_method(pd.DataFrame({"old": LEVELS, "new": LEVELS + 0.2}).head(5), "spearman", PAIRING, {})
    assert "With only 5 cities" in text and "support" not in text


def test_a_method_cannot_lead_by_missing_the_hard_cities():
    scores = pd.DataFrame({"whole": LEVELS, "partial": LEVELS.head(2) + 0.01})
    assert "is that of whole." in best_method(scores, "mae", PAIRING, {})


def test_undefined_scores_rank_nothing():
    assert "none can be called best" in best_method(pd.DataFrame({"a": [np.nan]}), "r2", PAIRING, {})


def test_the_worst_cities_follow_the_metric_s_direction():
    assert "worst in H (0.800), G (0.700) and F (0.600), and best in A" in worst_cities(LEVELS, "mae", "x")
    assert "worst in A (0.100), and best in B" in worst_cities(LEVELS.head(2), "spearman", "x")
    assert "no ranking" in worst_cities(LEVELS.head(1), "mae", "x")


def budgets(*rows):
    return pd.DataFrame(rows, columns=["budget", "mean", "low", "high", "cities"]).assign(parent="direct")


def test_the_smallest_helpful_budget_needs_its_interval_and_enough_cities():
    unclear, clear, thin = (50, -0.1, -0.3, 0.1, 9), (100, -0.2, -0.3, -0.1, 8), (1000, -0.9, -1, -0.8, 2)
    text = local_labels(budgets(thin, clear, unclear), "mae")
    assert "100 labels changed MAE by -0.200 (-0.300 to -0.100) over 8 cities: the smallest budget" in text
    assert "No gain is shown with 200 labels" in local_labels(budgets(clear, (200, *unclear[1:])), "mae")
    assert "Fewer than 6 cities could supply 1,000" in text
    assert "no budget is shown to help" in local_labels(budgets(unclear, thin), "mae")
    assert "With 100 labels it did worse" in local_labels(budgets(clear), "macro_f1")
    few = local_labels(budgets((25, 0.0, 0.0, 0.0, 4), thin), "mae")
    assert "25 labels changed MAE by +0.000" in few and "and 1,000 labels changed MAE by -0.900" in few
    assert "not measured" in local_labels(budgets(), "mae")


def test_a_task_s_findings_name_what_failed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = pd.DataFrame(
        {"constant": LEVELS * 0 + 0.75, "direct": LEVELS, "best": LEVELS, "local": LEVELS / 2}
    )
    per_city = scores.rename_axis("city").reset_index().melt("city", var_name="method")
    tables = {
        "per_city": per_city.assign(analysis="primary"),
        "methods": scores.mean().rename_axis("method").reset_index(name="mean").assign(low=0.0, high=1.0),
        "paired": pd.DataFrame(
            [("dann", "direct", 0.15, 0.1, 0.2), ("best", "coral", -0.15, -0.2, -0.1)],
            columns=["method", "reference", "mean", "low", "high"],
        ).assign(cities=8, score=0.0, reference_score=0.0),
        "calibration": pd.DataFrame({"city": LEVELS.index, "before": LEVELS, "after": LEVELS - 0.02}).assign(
            budget=50
        ),
        "selection": pd.DataFrame([{"method": "direct", "chosen": True}]),
        "label_budgets": budgets((1000, np.nan, np.nan, np.nan, 0), (100, -0.3, -0.4, -0.2, 8)),
        "trust": pd.DataFrame(),
    }
    fits = [
        ("primary", "shade", "coral", "diverged: the loss is NaN"),
        ("primary", "another", "linear", "diverged: the loss is NaN"),
        ("primary", "shade", "dann", "fitted"),
        ("primary", "shade", "local", "fitted"),
        ("composite", None, None, "not applicable: no dimensions"),
    ]
    folder = tmp_path / "metrics" / "transfer"
    write_csv(
        folder / "cities.csv", pd.DataFrame({"setting": "primary", "role": "unused", "city": ["007", "NA"]})
    )
    tables = {name: table.assign(task="shade", metric="mae") for name, table in tables.items()}
    tables["fits"] = pd.DataFrame(fits, columns=["analysis", "task", "method", "status"])

    summary = task_summary(TaskResults("shade", "mae", PAIRING, tables, {}), Results())
    found = {finding.topic: finding.text for finding in summary.findings}
    assert "is that of direct" in found["Best method"]
    assert "In H it scored no better than a constant guess." in found["Served worst"]
    assert list(found)[:2] == ["Served worst", "Model to deploy"]
    assert found["Model to deploy"].startswith("The deployed model has a mean MAE of 0.450")
    assert summary.headline["method"].iloc[0] == "best (deployed)"
    assert found["Adapting without labels"] == (
        "The intervals show a loss against the deployed model for coral. "
        "The intervals show a loss against direct transfer for dann."
    )
    # The advice is calibrate's own small gain, and not the large one of continued training.
    assert "calibrate with the deployed model, 50 labels changed MAE by -0.020" in found["Local labels"]
    assert "-0.300" not in found["Local labels"] and "-0.300" in found["Continued training"]
    assert "not what streetshift calibrate does" in found["Continued training"]
    for expected in ("007 and NA", "supply 1,000", "1 fit of coral", "composite analysis: not applicable"):
        assert expected in found["Not estimable"]
    assert "linear" not in found["Not estimable"]


def test_what_a_project_s_own_method_was_shown_decides_how_it_is_ranked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(Path("metrics/transfer/cities.csv"), pd.DataFrame(columns=["setting", "role", "city"]))
    # `probe` is also the name of a lifelong method of ours.
    access = {"direct": "source", "probe": "source", "shifted": "pool", "peeks": "local"}
    scores = pd.DataFrame({name: LEVELS / number for number, name in enumerate(access, start=1)})
    scores["probe"] = LEVELS / 3.5
    pairs = pd.DataFrame({"method": ["probe", "shifted", "peeks"], "reference": "direct"})
    tables = {
        "per_city": scores.rename_axis("city").reset_index().melt("city", var_name="method"),
        "methods": scores.mean().rename_axis("method").reset_index(name="mean").assign(low=0.0, high=1.0),
        "paired": pairs.assign(mean=-0.2, low=-0.3, high=-0.1, cities=8, score=0.0, reference_score=0.0),
        "fits": pd.DataFrame(access.items(), columns=["method", "access"]).assign(status="fitted"),
        "label_budgets": budgets(),
        **dict.fromkeys(("calibration", "trust"), pd.DataFrame()),
    }
    tables = {name: x.assign(task="shade", metric="mae", analysis="primary") for name, x in tables.items()}
    own = {name: f"methods/{name}.py" for name in pairs["method"]}

    summary = task_summary(TaskResults("shade", "mae", PAIRING, tables, own), Results())
    found = {finding.topic: finding.text for finding in summary.findings}
    assert "is that of probe (this project's own method, in methods/probe.py)." in found["Best method"]
    assert "not ranked, peeks (this project's own method, in methods/peeks.py) scored" in found["Best method"]
    assert (
        found["Adapting without labels"] == "The intervals support a gain over direct transfer for shifted."
    )


@pytest.mark.parametrize(
    ("low", "blocks", "expected"),
    [
        (50, 30, "worse than ignoring the images"),
        (-50, 30, "does not show"),
        (50, 3, "only 3 spatial blocks"),
    ],
)
def test_an_income_model_that_loses_to_the_constant_is_not_praised(low, blocks, expected):
    rows = pd.DataFrame(
        [
            ("constant", "mae", 800, 0, 0),
            ("forest", "mae", 500, 0, 0),
            ("forest", "mae_minus_constant", -300, -400, -200),
            ("ridge", "mae", 900, 0, 0),
            ("ridge", "mae_minus_constant", 100, low, 150),
        ],
        columns=["model", "metric", "mean", "low", "high"],
    )
    rows = rows.assign(tracts=200, blocks=blocks)
    finding = direction_finding("A to B", rows, "R$")
    ridge, forest = finding.text.split(" Next, ")
    assert finding.bad and "ridge has an MAE of R$ 900" in ridge and expected in ridge
    assert forest.startswith("forest has an MAE of R$ 500")
    assert not direction_finding("A to B", rows[rows["model"] != "ridge"], "R$").bad


def test_coverage_counts_cities_equally_and_keeps_unseen_ones_apart():
    rows = [("seen", "A", 0.9, 1000), ("seen", "B", 0.7, 10), ("unseen", "B", 0.5, 10)]
    (finding,) = trust_findings(pd.DataFrame(rows, columns=["cities", "city", "coverage", "rows"]))
    assert "In seen cities they held it 80% of the time, and 70% in B" in finding.text
    assert "In unseen cities they held it 50%" in finding.text
    assert finding.bad
    assert not next(trust_findings(pd.DataFrame({"city": ["A", "B"], "coverage": [0.85, 0.93]}))).bad


def test_numbers_hide_nothing():
    assert [number(x) for x in (0.0, 0.12345, -0.00004, 1234.5, np.nan)] == [
        "0.000",
        "0.123",
        "-0.000040",
        "1,234",
        "n/a",
    ]
    assert interval(pd.Series({"mean": 0.5, "low": np.nan, "high": np.nan})) == "0.500"
    assert with_spread(pd.DataFrame({"x": 0.5, "x_sd": 0.0, "seeds": [1, 2]}), "x") == [
        "0.500",
        "0.500 ± 0.000",
    ]

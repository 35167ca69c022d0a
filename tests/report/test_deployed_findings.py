"""The lifelong findings, on planted results in which the deployed model is not the best on test photos."""

from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from streetshift.lifelong.results.scoring import over_seeds
from streetshift.report.chapters.lifelong_findings import lifelong_summary
from streetshift.report.results import Results
from streetshift.report.stages.write import print_headlines
from streetshift.runtime.files import write_csv, write_json


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def summary(*, test, unseen, photos=500):
    """`test` and `unseen` have the deployed method's score for each seed. Its rival scores 0.9."""

    def table(scores, keys, **columns):
        fits = [
            SimpleNamespace(name={"method": method, "seed": seed}, score=score)
            for method, seeds in (("probe", [0.9]), ("analytic", scores))
            for seed, score in enumerate(seeds)
        ]

        def measure(fit):
            return pd.DataFrame(columns).assign(spearman=fit.score, bwt=-fit.score / 10, worst_city=fit.score)

        return over_seeds(fits, measure, ["method", *keys], ["spearman", "bwt"])

    tables = {
        "methods": table(test, [], gap=[0.0], noise_gap=0.1),
        "cities": table(test, ["city", "photos"], city=["A", "B"], photos=photos),
        "held_out": table(unseen, ["city"], city=["B"]),
        "deciles": pd.DataFrame(columns=["method"]),
    }
    for name, rows in tables.items():
        write_csv(Path(f"metrics/lifelong/{name}.csv"), rows)
    write_json(Path("metrics/lifelong/trust.json"), {"method": "analytic"})
    write_json(Path("metrics/photos/split.json"), {"cities_left_out": {}})
    return lifelong_summary(Results(), {})


def test_the_page_and_the_terminal_open_with_the_deployed_model_s_poor_scores(capsys):
    found = summary(test=[0.03], unseen=[-0.005])
    test, unseen = found.findings[:2]
    assert "test Spearman of 0.030" in test.text and "a random ranking could score as much" in test.text
    assert "(analytic) scored a Spearman of -0.0050 there. That is no better than" in unseen.text
    assert [x.topic for x in found.findings if "probe" in x.text or "0.900" in x.text] == ["Best method"]

    print_headlines([found])
    printed = " ".join(capsys.readouterr().out.split())
    order = [printed.index(text) for text in (test.text, unseen.text, "analytic (deployed) 0.030", "probe")]
    assert order == sorted(order)


def test_a_failure_in_unseen_cities_comes_before_a_good_test_score():
    findings = summary(test=[0.7], unseen=[0.2]).findings
    assert [(x.topic, x.bad) for x in findings[:2]] == [("Unseen cities", True), ("Model to deploy", False)]
    assert "That is weak" in findings[0].text


def test_a_good_model_has_no_bad_news_unless_its_photos_are_too_few():
    assert not any(finding.bad for finding in summary(test=[0.5], unseen=[0.5]).findings)
    # Two cities of n photos: chance reaches 1.96 / sqrt(2 (n - 1)), which is 0.52 for 8 and 0.49 for 9.
    for photos, expected in ((8, True), (9, False)):
        findings = summary(test=[0.5], unseen=[0.9], photos=photos).findings
        assert any("random ranking" in finding.text for finding in findings) == expected


def test_the_scores_are_the_deployed_seed_s_and_not_the_mean_over_seeds():
    found = {x.topic: x.text for x in summary(test=[0.4, 0.8], unseen=[0.35, 0.75]).findings}
    assert "test Spearman of 0.400" in found["Model to deploy"]
    assert "Spearman of 0.350" in found["Unseen cities"]
    assert "changed by -0.040" in found["Forgetting"]


def test_a_method_is_a_reference_by_its_record_and_not_by_its_name():
    summary(test=[0.5], unseen=[0.5])
    sizes = pd.DataFrame({"method": ["probe", "analytic"], "is_reference": [True, False]})
    write_csv(Path("metrics/lifelong/sizes.csv"), sizes)
    found = {x.topic: x.text for x in lifelong_summary(Results(), {"analytic": "methods/a.py"}).findings}
    assert found["Best method"].startswith("Only analytic can be ranked.")
    assert "chose analytic (this project's own method, in methods/a.py)." in found["Model to deploy"]

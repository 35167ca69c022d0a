"""A photo model's card, with a tiny backbone of random weights."""

import re

import numpy as np
import pandas as pd
import pytest
from use.survey import ONE_WORKER, card_of, sides, train

from streetshift.use.score import score


def test_the_card_opens_with_the_test_and_unseen_scores_lowest_first(photo_model):
    metrics = photo_model.parents[2] / "metrics/lifelong"
    test, unseen = (pd.read_csv(metrics / f"{name}.csv")["spearman"][0] for name in ("methods", "held_out"))
    first_section = card_of(photo_model).split("## ")[1]
    lines = [line for line in first_section.splitlines() if line.startswith("- ")]
    expected = sorted([(test, "On the test photos"), (unseen, "had not learnt")])
    for line, (figure, words) in zip(lines, expected, strict=True):
        assert words in line and f"**{figure:.3f}**" in line


def test_the_card_gives_both_correlations_between_dimensions_and_calls_chance_by_its_name(survey, tmp_path):
    random = np.random.default_rng(0)
    noise = random.uniform(1, 9, (2, 150))
    rows = survey[0].assign(safe=noise[0], lively=0.6 * noise[0] + 0.4 * noise[1])
    model = train(tmp_path, (rows, survey[1]), "probe", ["A"])
    validation = rows[sides(model, rows) == "val"]
    scores = score(validation, model, ONE_WORKER).scores
    given = re.search(r"\| safe and lively \| (\S+) \| (\S+) \|", card_of(model)).groups()
    expected = [table["safe"].corr(table["lively"]) for table in (scores, validation)]
    assert list(map(float, given)) == pytest.approx(expected, abs=0.002)
    assert "cannot be told from chance" in card_of(model) and "nothing is known of how it does" in card_of(
        model
    )

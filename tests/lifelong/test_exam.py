"""Telling a model that got worse from sampling noise."""

import re

import numpy as np

from streetshift.lifelong.results.exam import Exam


def test_noise_is_seldom_called_worse_but_a_loss_of_rank_or_of_level_alone_is():
    random, cities = np.random.default_rng(0), np.repeat(list("ABCD"), 50)
    labels = random.normal(0.5, 0.1, (200, 1))
    exam = Exam.of(cities, labels, {"dimensions": ["safe"], "bounds": {"safe": [0, 10]}})

    def a_model():
        return labels + random.normal(0, 0.1, labels.shape)

    assert sum(bool(exam.setbacks(a_model(), a_model(), list("ABC"))) for _ in range(40)) <= 4
    scores = a_model()
    (shifted,) = exam.setbacks(scores, scores + 0.12 * (cities == "D")[:, None], list("ABC"))
    assert re.fullmatch("its error rose from .* in D", shifted)
    flattened = exam.setbacks(scores, 0.5 + random.normal(0, 0.001, labels.shape), list("ABC"))
    assert re.fullmatch(r"its Spearman correlation fell from 0\.[67]\d to .* earlier cities", flattened[0])
    assert not any("error" in setback for setback in flattened)

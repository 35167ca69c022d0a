"""The report's advice on local labels, against what the commands themselves deliver."""

import pandas as pd
import pytest
from projects import TINY_TRANSFER, make_project, run_stages
from sklearn.metrics import f1_score, mean_absolute_error

from streetshift import load
from streetshift.report.results import Results, where


def test_a_trial_s_scores_are_those_of_suggest_then_calibrate_then_predict(tmp_path, monkeypatch):
    root = make_project(tmp_path / "project", TINY_TRANSFER | {"transfer.methods": ["linear"]})
    run_stages(root, "demo", "prepare", "gate", "fit linear", "best", "summary")
    monkeypatch.chdir(root)
    trials = Results().table("transfer/calibration")
    rows = pd.read_parquet("data/prepared/transfer/primary.parquet")
    scorers = {
        ("green_view", "mae"): mean_absolute_error,
        ("typology", "macro_f1"): lambda truth, x: f1_score(truth, x, labels=truth.unique(), average="macro"),
    }
    for (task, metric), score in scorers.items():
        trial = where(trials, task=task, metric=metric, kept=True).iloc[-1]
        city = where(rows, city=trial["city"]).dropna(subset=task)
        pool, test = (where(city, partition=name) for name in ("target_adapt", "target_test"))
        model = load(root / "models/transfer" / task / "best")
        chosen = model.suggest(pool, trial["budget"])["image_id"]
        local = model.calibrate(pool[pool["image_id"].isin(chosen)], task)
        delivered = [score(test[task], each.predict(test)[task]) for each in (model, local)]
        assert delivered == pytest.approx([trial["before"], trial["after"]], abs=1e-6)
        assert trial["before"] != trial["after"]

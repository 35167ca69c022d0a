"""The protocol's table of information access, for every registered method.

Scrambling what a method may not see leaves its weights identical; scrambling what it may see changes them.
"""

import shutil

import numpy as np
import pandas as pd
import pytest
from projects import add_own_methods

from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import digest
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.benchmark import Benchmark
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitting import fit_models, plan_method
from streetshift.transfer.methods import METHODS
from streetshift.transfer.methods.base import Access

CITY = "Synthetic 03"
SOURCE = {"source features", "source labels"}
# Written from the protocol, not from the methods' own declarations.
MAY_SEE = {
    "constant": {"source labels"},
    "direct": SOURCE,
    "augmentation": SOURCE,
    "dann": SOURCE | {"pool features"},
    "moment_alignment": SOURCE | {"pool features"},
    "conditional_adapter": SOURCE | {"pool features", "source context", "pool context"},
    "local": {"pool features", "pool labels"},
    "linear": SOURCE,
    "boosted_trees": SOURCE,
    "coral": SOURCE | {"pool features"},
    "ensemble": SOURCE,
    # A user's own, from the manual.
    "mmd": SOURCE | {"pool features"},
    "neighbours": SOURCE,
}


def scrambled(rows, part, features):
    whose, what = part.split()
    chosen = {
        "source": rows["partition"] == "source_train",
        "pool": (rows["partition"] == "target_adapt") & (rows["city"] == CITY),
        "other": (rows["partition"] == "target_adapt") & (rows["city"] != CITY),
        "test": rows["partition"] == "target_test",
    }[whose]
    columns = {"features": features, "labels": ["green_view"], "context": ["lat"]}[what]
    rows = rows.copy()
    # New values, and none missing, so that the pattern of missing labels changes too.
    rows.loc[chosen, columns] = np.random.default_rng(0).random(
        (chosen.sum(), len(columns)), dtype=np.float32
    )
    return rows


@pytest.mark.parametrize("method", [*METHODS, "mmd", "neighbours"])
def test_weights_depend_on_exactly_what_the_method_may_see(project, method):
    if method not in METHODS:
        add_own_methods(project)
    settings, dataset = TransferSettings.load(), TableDataset.load()
    fits = list(plan_method(settings, Compute.load(), dataset, method, tasks=["green_view"], cities=[CITY]))

    def weights(rows):
        rows.to_parquet(paths.rows_path("primary"))
        shutil.rmtree(WORK, ignore_errors=True)
        return digest(fit_models(fits, dataset, method, workers=1)[0].model.weights)

    rows = pd.read_parquet(paths.rows_path("primary"))
    original = weights(rows)
    parts = [
        f"{whose} {what}"
        for whose in ("source", "pool", "other", "test")
        for what in ("features", "labels", "context")
    ]
    seen = {part for part in parts if weights(scrambled(rows, part, dataset.features)) != original}
    assert seen == MAY_SEE[method]


def benchmark(rows, task="green_view"):
    dataset = TableDataset.load()
    features = dataset.tasks[task].features
    return Benchmark(
        rows,
        task,
        features,
        dataset.context,
        Benchmark.load(dataset, "primary", task, features)._preprocessing,
    )


@pytest.fixture
def rows(project):
    return pd.read_parquet(paths.rows_path("primary"))


def continuation_target(rows, budget):
    return benchmark(rows).grant_continuation(Access.SOURCE, CITY, 42, budget, {})[1].target


def test_label_budgets_are_nested_valid_and_all_that_a_continuation_sees(rows):
    small, large = (continuation_target(rows, budget) for budget in (20, 100))
    assert len(small.labels) == len(small.features) == 20 and len(large.labels) == 100
    np.testing.assert_array_equal(small.features, large.features[:20])
    assert np.isfinite(large.labels).all()

    unchosen = rows["green_view"].notna() & ~rows["green_view"].astype(np.float32).isin(small.labels)
    rows.loc[unchosen & (rows["city"] == CITY), ["green_view", "Car"]] = 7
    assert digest(vars(continuation_target(rows, 20))) == digest(vars(small))


def test_the_zero_label_control_gets_the_whole_pool_and_no_labels(rows):
    control = continuation_target(rows, 0)
    assert not hasattr(control, "labels")
    assert len(control.features) == ((rows["city"] == CITY) & (rows["partition"] == "target_adapt")).sum()


def test_missing_targets_are_not_trained_on(rows):
    source = rows[rows["partition"] == "source_train"]
    for task in ("green_view", "typology"):
        train = benchmark(rows, task).grant(Access.SOURCE, None, 42)[1].train
        assert len(train.labels) == source[task].count() < len(source)
        assert (train.labels >= 0).all()


def test_the_local_reference_validates_on_other_sequences_and_scales_on_its_own_rows(rows):
    rows["green_view"] = pd.factorize(rows["sequence_id"])[0].astype(float)
    _, data = benchmark(rows).grant(Access.LOCAL, CITY, 42, 0.2)
    assert not set(data.train.labels) & set(data.validation.labels)
    assert len(data.validation.labels) / (
        len(data.validation.labels) + len(data.train.labels)
    ) == pytest.approx(0.2, abs=0.05)
    np.testing.assert_allclose(data.train.features.mean(axis=0), 0, atol=1e-5)

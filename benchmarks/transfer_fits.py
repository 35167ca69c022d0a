"""Adaptive transfer fits against a plain PyTorch loop, and one DANN fit against skada's.

The work is a synthetic project at the protocol's size: 14,000 training and 7,000 validation rows, and 1,000
updates a fit. Answers are accuracies on target-test rows; the sides draw different batches, so they agree as
two seeds would. With the argument `six`, only the first comparison runs.
"""

import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from generated_project import change, generated_project, streetshift
from harness import PRECISIONS, compare, measure, measure_command

from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.benchmark import Benchmark
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitting import plan_method
from streetshift.transfer.methods.base import method_of

TASK = "typology"
ADAPTIVE = ["dann", "moment_alignment", "conditional_adapter"]
ROWS, CITIES = 260_000, 11
PROJECT = {
    "transfer.partition.further": [],
    "transfer.tasks": {TASK: {"column": TASK, "kind": "classification", "without_vegetation": False}},
}
LARGEST_GAP = 0.015


def planned(methods, cities=None, seeds=None):
    """Each fit of the project in this folder, with its data, and its test inputs and labels."""
    settings, dataset = TransferSettings.load(), TableDataset.load()
    benchmark = Benchmark.load(dataset, PRIMARY, TASK, dataset.tasks[TASK].features)
    targets = dataset.with_role(PRIMARY, "target")[:cities]
    for name in methods:
        for fit in plan_method(settings, Compute.load(), dataset, name, seeds=seeds, cities=targets):
            encoding, data = benchmark.grant(method_of(fit.code).access, fit.city, fit.run.seed)
            rows = test_rows(fit.city)
            yield fit, data, encoding.inputs(rows), encoding.labels(rows[TASK])


def test_rows(city=None):
    filters = [("partition", "==", "target_test"), *([("city", "==", city)] if city else [])]
    return pd.read_parquet(paths.rows_path(PRIMARY), filters=filters).dropna(subset=TASK)


def our_fit(job):
    fit, data, inputs, truth = job
    method = method_of(fit.code)
    return np.mean(method.predict(method.fit(data, fit.options, fit.run).weights, inputs).argmax(1) == truth)


def ours(*plan):
    from streetshift.runtime.jobs import run_jobs

    jobs = list(planned(*plan))
    # Start-up belongs to the case of the whole command, so the workers start before the clock does.
    run_jobs(our_fit, [shortened(job) for job in jobs], "Warming up", 0)
    start = time.perf_counter()
    accuracies = run_jobs(our_fit, jobs, "Fitting", 0)
    return time.perf_counter() - start, np.mean(accuracies)


def shortened(job):
    fit, *rest = job
    return replace(
        fit, run=replace(fit.run, schedule=fit.run.schedule.model_copy(update={"updates": 2}))
    ), *rest


def plain(*plan):
    import plain_transfer
    import torch

    jobs = list(planned(*plan))
    # The first optimiser imports the compiler stack, which is start-up too.
    torch.optim.Adam([torch.zeros(1)])
    start, accuracies = time.perf_counter(), []
    for fit, data, inputs, truth in jobs:
        network = plain_transfer.fit(fit.method, data, fit.options, fit.run)
        accuracies.append(np.mean(network.logits(inputs).argmax(1).numpy() == truth))
    return time.perf_counter() - start, np.mean(accuracies)


def with_skada(*plan):
    """The same network and batches, for the nearest whole number of epochs, scaled to the same updates.

    It is spared the validations that ours makes.
    """
    import torch
    from plain_transfer import Network, Reversal, two_layers
    from skada.deep import DANN
    from skorch.callbacks import LRScheduler

    ((fit, data, inputs, truth),) = planned(*plan)
    schedule = fit.run.schedule
    an_epoch = len(data.train.labels) // schedule.batch_size
    epochs = round(schedule.updates / an_epoch)

    class Classifier(Network):
        def forward(self, features, sample_weight=None):
            return self.head(self.encoder(features))

    class Critic(torch.nn.Sequential):
        updates = 0

        def forward(self, latent):
            self.updates += 1
            strength = float(np.tanh(5 * self.updates / (epochs * an_epoch)))
            return super().forward(Reversal.apply(latent, strength)).sigmoid().squeeze()

    torch.manual_seed(fit.run.seed)
    torch.optim.Adam([torch.zeros(1)])
    critic = Critic(*two_layers(fit.run.network.encoder_units[-1], fit.options.discriminator_units, 1))
    model = DANN(
        Classifier(data, fit.run.network),
        "encoder",
        # skada sums the two domains' mean losses, where the protocol takes one mean.
        reg=fit.options.coefficient / 2,
        domain_classifier=critic,
        batch_size=schedule.batch_size,
        max_epochs=epochs,
        optimizer=torch.optim.Adam,
        lr=schedule.learning_rate,
        optimizer__weight_decay=schedule.weight_decay,
        callbacks=[LRScheduler("CosineAnnealingLR", T_max=epochs)],
        train_split=None,
        verbose=0,
    )
    unlabelled = np.full(len(data.target.features), -1)
    features = np.vstack([data.train.features, data.target.features])
    domains = np.concatenate([np.ones_like(data.train.labels), unlabelled])
    start = time.perf_counter()
    model.fit(features, np.concatenate([data.train.labels, unlabelled]), sample_domain=domains)
    seconds = (time.perf_counter() - start) * schedule.updates / model.module_.domain_classifier_.updates
    return seconds, np.mean(model.module_.base_module_.logits(inputs).argmax(1).numpy() == truth)


def whole_command():
    shutil.rmtree(".streetshift/work", ignore_errors=True)
    measured = streetshift(Path(), "transfer", "fit", "dann")
    predicted = pd.read_parquet(paths.PREDICTIONS / "primary-dann" / "predictions.parquet")
    rows = predicted.merge(test_rows()[["image_id", TASK]])
    correct = rows["label"].astype("str") == rows[TASK].astype("str")
    measured.answer = correct.groupby([rows["city"], rows["seed"]]).mean().mean()
    return measured


def native_precisions():
    """Emulated bfloat16 is many times slower, and `auto` never chooses it."""
    from streetshift.runtime.device import arithmetic

    return PRECISIONS if arithmetic("cpu", "auto").startswith("bfloat16") else ["float32"]


def against(work, baseline, measure_ours):
    for precision in native_precisions():
        change(Path(), {"compute.precision": precision})
        found, expected = measure_ours(), float(baseline.answer)
        agreement = f"accuracy {found.answer:.3f} and {expected:.3f}"
        agrees = abs(found.answer - expected) < LARGEST_GAP
        compare(f"{work}, {precision}", found, baseline, agreement, agrees=agrees)


def main(only_six):
    with tempfile.TemporaryDirectory() as folder:
        settings = (f"{key}={value}" for key, value in PROJECT.items())
        os.chdir(generated_project(Path(folder, "project"), ROWS, CITIES, *settings, preset="paper"))
        for stage in ("prepare", "gate"):
            streetshift(Path(), "transfer", stage)
        six, one = (ADAPTIVE, 2, [42]), (["dann"], 1, [42])
        against("Six adaptive fits", measure(plain, *six), lambda: measure(ours, *six))
        if only_six:
            return
        against("One DANN fit, against skada", measure(with_skada, *one), lambda: measure(ours, *one))
        script = [sys.executable, Path(__file__).resolve(), "plain"]
        against("`transfer fit dann`, 12 fits", measure_command(script), whole_command)
        change(Path(), {"transfer.seeds": [42], "transfer.training.updates": 300})
        against("`transfer fit dann`, 4 fits of 300 updates", measure_command(script), whole_command)


if __name__ == "__main__":
    print(plain(["dann"])[1]) if sys.argv[1:] == ["plain"] else main(sys.argv[1:] == ["six"])

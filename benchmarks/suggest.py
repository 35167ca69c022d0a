"""Which `suggest` strategy gives the best calibrated model? Run it in a finished transfer project.

Only the target cities' adaptation pools take part, so the choice never sees a test row. Each pool is halved
at random: labels are chosen from one half, and the error is measured on the other.
"""

import argparse

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.evaluation.bootstrap import mean_interval
from streetshift.spatial.sphere import block_numbers
from streetshift.transfer import paths
from streetshift.transfer.calibration import BLOCK_M, correct_with_labels
from streetshift.transfer.model import DeployedTransfer
from streetshift.use.suggest import STRATEGIES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=25)
parser.add_argument("--repeats", type=int, default=4)
arguments = parser.parse_args()


def error(model, rows):
    """What `calibrate` tries to lower: absolute error, or the balanced error rate."""
    judged = model.judge(rows)["error"]
    return judged.groupby(rows[model.task]).mean().mean() if model.model.encoding.classes else judged.mean()


pools = pd.read_parquet(paths.rows_path("primary"), filters=[("partition", "==", "target_adapt")])
for folder in sorted(paths.DEPLOYED.glob("*/best")):
    model, results = DeployedTransfer.load(folder), []
    for city, pool in pools.dropna(subset=model.task).groupby("city"):
        for repeat in range(arguments.repeats if len(pool) >= 3 * arguments.count else 0):
            shuffled = pool.sample(frac=1, random_state=repeat)
            offered, scored = shuffled[: len(pool) // 2], shuffled[len(pool) // 2 :]
            errors = {"city": city, "no labels": error(model, scored)}
            try:
                for name, strategy in STRATEGIES.items():
                    chosen = offered.iloc[strategy(model, offered, arguments.count)]
                    calibrated, _ = correct_with_labels(model, chosen, block_numbers(chosen, BLOCK_M))
                    errors[name] = error(calibrated, scored)
            except UserError:
                continue
            results.append(errors)
    cities = pd.DataFrame(results).groupby("city").mean()
    print(f"\n{model.task}: {arguments.count} labels, {len(cities)} cities; the difference is from random")
    for name, values in cities.items():
        gap = mean_interval(values - cities["random"], 10_000, seed=0)
        print(
            f"{name:>11} {np.mean(values):8.4f} {gap['mean']:+8.4f} ({gap['low']:+.4f}, {gap['high']:+.4f})"
        )

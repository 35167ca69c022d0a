"""Stage: take one method through the stream of cities, once for each seed."""

from streetshift.gates.receipt import require_passed
from streetshift.lifelong.checkpoint import save_learner
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.fitting import fit
from streetshift.lifelong.paths import METHOD_MODELS, PREDICTIONS, TIMINGS
from streetshift.runtime.files import write_csv, write_parquet
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings


def run(method: str) -> None:
    require_passed("lifelong")
    dataset = PhotoDataset.load()
    fitted = fit(method, dataset, LifelongSettings.load(), Compute.load())

    facts = {"dimensions": dataset.dimensions, "bounds": dataset.bounds, "synthetic": dataset.synthetic}
    save_learner(
        METHOD_MODELS / method,
        fitted.learners[0],
        facts | {"training_sha256": dataset.training_sha256(), "seed": 0},
    )
    write_csv(TIMINGS / f"{method}.csv", fitted.timings)
    write_parquet(PREDICTIONS / f"{method}.parquet", fitted.predictions)

"""Take one method through the stream of cities, once for each seed."""

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.lifelong.data.dataset import Dataset
from streetshift.lifelong.fitting import Fit, city_order, run_fits
from streetshift.lifelong.methods.base import recipe_for, seeds_for
from streetshift.lifelong.paths import METHOD_MODELS, PREDICTIONS
from streetshift.lifelong.results.predictions import HELD_OUT, MAIN
from streetshift.runtime.files import write_parquet
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings, Stream


def run(method: str) -> None:
    require_passed("lifelong")
    settings, dataset = LifelongSettings.load(), Dataset.load()
    recipe = recipe_for(method, settings)
    fits = [
        Fit(
            recipe,
            seed,
            streams(dataset, settings.stream),
            degraded_share=settings.stream.degraded_share,
            model_folder=METHOD_MODELS / method if seed == 0 else None,
        )
        for seed in seeds_for(recipe, settings.seeds)
    ]
    write_parquet(PREDICTIONS / f"{method}.parquet", run_fits(method, fits, dataset, Compute.load()))


def streams(dataset: Dataset, stream: Stream) -> dict[str, list[str]]:
    """Holding out the last cities costs nothing: that stream's checkpoints are the main one's."""
    order = city_order(dataset, stream)
    if isinstance(stream.held_out, int):
        seen = order[: max(1, len(order) - stream.held_out)]
    else:
        dataset.require_cities(stream.held_out, "lifelong.stream.held_out")
        seen = [city for city in order if city not in stream.held_out]
    if not seen:
        raise UserError("lifelong.stream.held_out names every city. Leave at least one to train on.")
    return {MAIN: order} if seen == order else {MAIN: order, HELD_OUT: seen}

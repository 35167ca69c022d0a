"""The primary analysis's tract predictions, as a GeoPackage and as maps."""

from collections.abc import Callable
from functools import partial

import geopandas as gpd
import pandas as pd
from matplotlib.figure import Figure

from streetshift.datasets.provenance import synthetic_mark
from streetshift.income import paths
from streetshift.income.data.dataset import Joined
from streetshift.income.results.predictions import BASELINE, Predictions
from streetshift.runtime.files import atomic
from streetshift.settings.income import IncomeSettings
from streetshift.spatial.tract_maps import draw_maps
from streetshift.tables.polygons import write_geopackage


def run() -> None:
    predictions = Predictions.load()
    tracts, drawings = map_tracts(Joined.load(), predictions, IncomeSettings.load().unit)
    with atomic(paths.MAPS) as draft:
        draft.mkdir()
        for name, draw in drawings.items():
            draw().savefig(draft / f"{name}.png", dpi=110, metadata={"Software": None})
    write_geopackage(paths.TRACTS, tracts.assign(**synthetic_mark(predictions.synthetic)))


def map_tracts(
    joined: Joined, predictions: Predictions, unit: str
) -> tuple[gpd.GeoDataFrame, dict[str, Callable[[], Figure]]]:
    """Each direction's target tracts, and by name what draws each model's maps: a figure is large."""
    shapes = gpd.GeoSeries.from_wkb(joined.tracts["wkb"], crs="EPSG:4326")
    tracts = gpd.GeoDataFrame(joined.tracts.drop(columns="wkb"), geometry=shapes)
    layers = []
    drawings: dict[str, Callable[[], Figure]] = {}
    for number, direction in enumerate(predictions.primary(), start=1):
        layer = tracts[tracts["area"] == direction.target].assign(source=direction.source)
        layer = layer.join(
            joined.outcome(direction.outcome).rename(columns={"value": "observed"}), "tract_id"
        )
        for model, rows in predictions.by_tract(direction).groupby("model", sort=False):
            predicted = layer["tract_id"].map(rows.set_index("tract_id")["predicted"])
            values = {"predicted": predicted, "residual": predicted - layer["observed"]}
            layer = layer.assign(**{f"{model}_{name}": column for name, column in values.items()})
            if model != BASELINE:
                title = f"{direction.outcome} in {direction.target}: {model} fitted in {direction.source}"
                title += " (synthetic data)" if predictions.synthetic else ""
                draw = partial(draw_maps, layer.assign(**values), title, unit, direction.scale)
                drawings[paths.file_stem(number, direction.name, model)] = draw
        layers.append(layer)
    return pd.concat(layers), drawings

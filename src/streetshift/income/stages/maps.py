"""The primary analysis's tract predictions, as a GeoPackage and as maps."""

import geopandas as gpd
import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.income.data.dataset import Joined
from streetshift.income.paths import METRICS, file_stem
from streetshift.income.results.predictions import BASELINE, Predictions
from streetshift.runtime.files import atomic
from streetshift.settings.income import IncomeSettings
from streetshift.spatial.tract_maps import draw_maps
from streetshift.tables.polygons import write_geopackage


def run() -> None:
    unit, joined, predictions = IncomeSettings.load().unit, Joined.load(), Predictions.load()
    shapes = gpd.GeoSeries.from_wkb(joined.tracts["wkb"], crs="EPSG:4326")
    tracts = gpd.GeoDataFrame(joined.tracts.drop(columns="wkb"), geometry=shapes)
    layers = []
    with atomic(METRICS / "maps") as draft:
        draft.mkdir()
        for number, direction in enumerate(predictions.primary(), start=1):
            outcomes = joined.outcomes[joined.outcomes["outcome"] == direction.outcome].set_index("tract_id")
            layer = tracts[tracts["area"] == direction.target].assign(source=direction.source)
            layer = layer.join(outcomes.rename(columns={"value": "observed"}), on="tract_id")
            for model, rows in predictions.by_tract(direction).groupby("model", sort=False):
                predicted = layer["tract_id"].map(rows.set_index("tract_id")["predicted"])
                values = {"predicted": predicted, "residual": predicted - layer["observed"]}
                layer = layer.assign(**{f"{model}_{name}": column for name, column in values.items()})
                if model != BASELINE:
                    title = f"{direction.outcome} in {direction.target}: {model} fitted in {direction.source}"
                    title += " (synthetic data)" if predictions.synthetic else ""
                    figure = draw_maps(layer.assign(**values), title, unit, direction.scale)
                    path = draft / f"{file_stem(number, direction.name, model)}.png"
                    figure.savefig(path, dpi=110, metadata={"Software": None})
            layers.append(layer)
    write_geopackage(
        METRICS / "tracts.gpkg", pd.concat(layers).assign(**synthetic_mark(predictions.synthetic))
    )

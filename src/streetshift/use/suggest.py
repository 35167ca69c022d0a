"""Which images of a new city to label first."""

from collections.abc import Callable, Mapping
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.settings.columns import Range, Reading
from streetshift.spatial.partition import sampling_keys
from streetshift.transfer.model import DeployedTransfer
from streetshift.use.predict import identified, opened, read_descriptors
from streetshift.use.rows import Sources, open_table, with_points

Positions = NDArray[np.int64]

DEFAULT_COUNT, DEFAULT_STRATEGY = 50, "random"
MOST_SUGGESTIONS = 2000
_MOST_CLUSTERED = 20_000


def _random(deployed: DeployedTransfer, rows: pd.DataFrame, count: int) -> Positions:
    return np.arange(count)


def _typical(deployed: DeployedTransfer, rows: pd.DataFrame, count: int) -> Positions:
    """One image for each cluster of the city's images."""
    # Slow to import, and the default strategy needs neither.
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans

    features = deployed.model.encoding.inputs(rows.head(_MOST_CLUSTERED)).features
    distances = KMeans(count, n_init=1, random_state=0).fit_transform(features)
    return np.asarray(linear_sum_assignment(distances.T)[1])


def _unfamiliar(deployed: DeployedTransfer, rows: pd.DataFrame, count: int) -> Positions:
    index = deployed.applicability.index(deployed.model.encoding.inputs(rows).features)
    return np.argsort(-index, kind="stable")[:count]


# Each is given the rows in a random order.
STRATEGIES: dict[str, Callable[[DeployedTransfer, pd.DataFrame, int], Positions]] = {
    "random": _random,
    "typical": _typical,
    "unfamiliar": _unfamiliar,
}


def suggest(
    table: Sources,
    model: DeployedTransfer | str | Path,
    count: int,
    strategy: str = DEFAULT_STRATEGY,
    seed: int = 0,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
) -> gpd.GeoDataFrame:
    """`count` rows for `calibrate`, with an empty label and no prediction that could sway the labeller."""
    if strategy not in STRATEGIES:
        raise UserError(f"There is no strategy {strategy}. Choose from {', '.join(STRATEGIES)}.")
    deployed = opened(model)
    read = read_descriptors(open_table(table, reading=Reading.of(columns, ranges)), deployed)
    rows = read.rows
    if not 1 <= count <= min(len(rows), MOST_SUGGESTIONS):
        raise UserError(f"--count must be from 1 to {min(len(rows), MOST_SUGGESTIONS):,}, not {count}.")
    shuffled = rows.iloc[np.argsort(sampling_keys(rows["image_id"], seed))]
    chosen = shuffled.iloc[STRATEGIES[strategy](deployed, shuffled, count)]
    encoding = deployed.model.encoding
    # `calibrate` needs the context too. Latitude comes with the position.
    blank = chosen[[x for x in dict.fromkeys([*encoding.features, *encoding.context]) if x != "lat"]].copy()
    blank.insert(0, deployed.facts["column"], np.nan)
    return with_points(identified(blank, read, deployed), table)

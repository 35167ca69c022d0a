"""Small squares of a city, to resample or hold out together."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.spatial.sphere import local_metres, unit_vectors


def spatial_blocks(places: pd.DataFrame, block_m: float) -> NDArray[np.intp]:
    """The number of each row's block, on a grid that starts at the south-western edge of the rows."""
    metres = np.column_stack(local_metres(unit_vectors(places["lat"], places["lon"])))
    columns, rows = ((metres - metres.min(axis=0)) // block_m).astype(np.int64).T
    return np.unique(columns * (rows.max() + 1) + rows, return_inverse=True)[1]


def block_numbers(rows: pd.DataFrame, block_m: float) -> NDArray[np.int64]:
    """Blocks over several cities. A row without a position joins its `sequence_id`, or else stands alone."""
    located = rows[["lat", "lon"]].notna().all(axis=1).to_numpy()
    sequences = pd.factorize(rows["sequence_id"], sort=True)[0]
    numbers = np.where(sequences >= 0, sequences, -1 - np.arange(len(rows)))
    for members in rows.groupby("city").indices.values():
        if len(members := members[located[members]]):
            numbers[members] = spatial_blocks(rows.iloc[members], block_m)
    return np.asarray(rows.groupby([rows["city"], located, numbers]).ngroup(), dtype=np.int64)

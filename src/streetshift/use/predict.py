"""Outcomes for a descriptor table."""

from collections.abc import Mapping
from pathlib import Path

import geopandas as gpd
import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.progress import track
from streetshift.settings.columns import Range, Reading
from streetshift.sources.plain import refuse_pixel_counts
from streetshift.sources.roles import ROLES, SPELLINGS, find_key, refuse_unknown_roles
from streetshift.sources.synthetic import synthetic_mark
from streetshift.sources.tables import Table
from streetshift.transfer.deployed import Deployed
from streetshift.use.rows import Rows, locations, open_table, with_points

_ROWS_THAT_SHOW_A_COLUMN = 5
_ROWS_AT_ONCE = 20_000
_FAR_ABOVE_A_FRACTION = 2
# A rare class may have covered just 1% of one image.
_ONES_THAT_SHOW_A_FLAG = 20


def predict(
    table: Rows,
    model: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
) -> gpd.GeoDataFrame:
    """`image_id`, the outcome with its 90% interval or set, `applicable`, and the rows' city and position."""
    deployed, cells = Deployed.load(Path(model)), open_table(table, reading=Reading.of(columns, ranges))
    rows = model_columns(cells, deployed)
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    parts = track(starts, "Predicting", len(starts)) if len(starts) > 1 else starts
    results = pd.concat(deployed.predict(rows.iloc[start : start + _ROWS_AT_ONCE]) for start in parts)
    return with_points(label_rows(rows, results, cells, deployed), table)


def model_columns(table: Table, deployed: Deployed, more: tuple[str, ...] = ()) -> pd.DataFrame:
    """The standard columns and all that the model reads, matched by name."""
    refuse_pixel_counts(table)
    encoding = deployed.model.encoding
    needed = list(dict.fromkeys([*encoding.features, *encoding.context, *more]))
    refuse_unknown_roles(table.reading, [*ROLES, deployed.facts["column"], *needed, *deployed.source.columns])
    found = {name: table.find(name) for name in needed if name != "lat"}
    if absent := [name for name, column in found.items() if column is None]:
        rest = f", and {len(absent) - 10} more" if len(absent) > 10 else ""
        raise UserError(
            f"{table.path} lacks columns that the model needs: {', '.join(absent[:10])}{rest}. "
            "If they have other names, give --columns NAME=COLUMN."
        )
    rows = locations(table, need_positions="lat" in needed, measures=_measures(table, deployed))
    # float32 as in training, so that a row gives the same answer here as it did there.
    numbers = {
        name: table.float32(column, deployed.source.get(name, ())) for name, column in found.items() if column
    }
    for name, values in numbers.items():
        fitted = encoding.preprocessing.get(name, {})
        # A few gaps are imputed, but a column of them would hide a missing input behind confident answers.
        if len(values) >= _ROWS_THAT_SHOW_A_COLUMN and values.isna().all() and fitted.get("mean"):
            raise UserError(f"{table.path}: the column {name!r} is empty, and the model needs it.")
        if fitted.get("log1p"):
            table.refuse(table.require(name), values < 0, "is negative, but the model takes it for a count.")
    rows = rows.join(pd.DataFrame(numbers))
    _refuse_fractions(table, rows, deployed)
    return rows


def _measures(table: Table, deployed: Deployed) -> list[str]:
    names = [deployed.facts["column"], *deployed.source.columns.drop(["city", "partition"])]
    return [column for name in names if name != "lat" and (column := table.find(name))]


def _refuse_fractions(table: Table, rows: pd.DataFrame, deployed: Deployed) -> None:
    """Fractions in place of percentages or flags lie amid the training rows, and would pass as applicable."""
    encoding = deployed.model.encoding
    trained = deployed.source[[x for x in encoding.features if not encoding.preprocessing[x]["log1p"]]]
    flags = trained.columns[
        (trained.isin([0, 1]) | trained.isna()).all() & (trained.sum() >= _ONES_THAT_SHOW_A_FLAG)
    ]
    for name in flags:
        fractions = rows[name].between(0, 1, inclusive="neither")
        table.refuse(table.require(name), fractions, "is a fraction, but the model was trained on 0 or 1.")
    typical = trained.median().loc[lambda medians: medians > _FAR_ABOVE_A_FRACTION]
    shrunk = rows[typical.index].max() <= 1
    if len(rows) >= _ROWS_THAT_SHOW_A_COLUMN and shrunk.sum() > max(1, len(shrunk) / 2):
        name = typical[shrunk].idxmax()
        raise UserError(
            f"{table.path}: {name!r} never passes 1, but was typically {typical[name]:.3g} in training. "
            "Are these fractions, where the model needs percentages?"
        )


def label_rows(rows: pd.DataFrame, results: pd.DataFrame, table: Table, deployed: Deployed) -> pd.DataFrame:
    places = [*(["city"] if table.find(*SPELLINGS["city"]) else []), "lat", "lon"]
    labelled = rows[["image_id"]].join(results, how="right").join(rows[places])
    key = find_key(table, _measures(table, deployed))
    # Under its own name too, so that the result still joins to the user's other files.
    if key and not table.find(*SPELLINGS["image_id"]) and key not in (*labelled, "geometry"):
        labelled.insert(1, key, table.cells[key])
    return labelled.assign(**synthetic_mark(deployed.facts["synthetic"]))

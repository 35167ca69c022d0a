"""Outcomes for a descriptor table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from streetshift.datasets.descriptors import refuse_pixel_counts
from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.runtime.progress import track
from streetshift.settings.columns import Range, Reading
from streetshift.tables.intake import check_reading
from streetshift.tables.roles import PATH, ROLES, SPELLINGS, describes_the_record
from streetshift.tables.table import Table
from streetshift.transfer.model import DeployedTransfer
from streetshift.use.ids import given_ids
from streetshift.use.rows import Sources, key_of, locations, open_table, with_points

_ROWS_THAT_SHOW_A_COLUMN = 5
_ROWS_AT_ONCE = 20_000
_FAR_ABOVE_A_FRACTION = 2
# A rare class may have covered just 1% of one image.
_ONES_THAT_SHOW_A_FLAG = 20


@dataclass(frozen=True)
class ModelInputs:
    """A user's table, as one model reads it."""

    table: Table
    # The standard columns, with ids as text, and all that the model reads, under the model's names.
    rows: pd.DataFrame
    key: str | None
    # The table's own names for the model's features and label.
    measures: list[str]


def predict(
    table: Sources,
    model: DeployedTransfer | str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
) -> gpd.GeoDataFrame:
    """`image_id`, the outcome with its 90% interval or set, `applicable`, and the rows' city and position."""
    deployed = opened(model)
    read = read_descriptors(open_table(table, reading=Reading.of(columns, ranges)), deployed)
    rows, deployed = read.rows, with_declared_range(deployed, read.table, deployed.facts["column"])
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    parts = track(starts, "Predicting", len(starts)) if len(starts) > 1 else starts
    results = pd.concat(deployed.predict(rows.iloc[start : start + _ROWS_AT_ONCE]) for start in parts)
    return with_points(identified(results, read, deployed), table)


def opened(model: DeployedTransfer | str | Path) -> DeployedTransfer:
    return model if isinstance(model, DeployedTransfer) else DeployedTransfer.load(Path(model))


def with_declared_range(deployed: DeployedTransfer, table: Table, outcome: str) -> DeployedTransfer:
    """A range that the user gives for the outcome itself replaces the model's."""
    if not table.has_own_range(outcome):
        return deployed
    return replace(deployed, facts=deployed.facts | {"range": list(table.range_of(outcome))})


def read_descriptors(table: Table, deployed: DeployedTransfer, more: tuple[str, ...] = ()) -> ModelInputs:
    """Columns are matched by name. `more` are needed besides the model's own."""
    refuse_pixel_counts(table)
    encoding = deployed.model.encoding
    needed = list(dict.fromkeys([*encoding.features, *encoding.context, *more]))
    known = [*ROLES, deployed.facts["column"], *needed, *deployed.source.columns]
    check_reading(table.reading, known, table.columns, table.path)
    found = {name: table.find(name) for name in needed if name != "lat"}
    if absent := [name for name, column in found.items() if column is None]:
        rest = f", and {len(absent) - 10} more" if len(absent) > 10 else ""
        raise UserError(
            f"{table.path} lacks columns that the model needs: {', '.join(absent[:10])}{rest}. "
            "If they have other names, give --columns NAME=COLUMN."
        )
    trained = [deployed.facts["column"], *deployed.source.columns.drop(["city", "partition"])]
    measures = [column for name in trained if name != "lat" and (column := table.find(name))]
    key = key_of(table, measures)
    rows = locations(table, key, need_positions="lat" in needed, measures=measures)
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
    return ModelInputs(table, rows, key, measures)


def _refuse_fractions(table: Table, rows: pd.DataFrame, deployed: DeployedTransfer) -> None:
    """Fractions in place of percentages or flags lie amid the training rows, and would pass as applicable."""
    encoding = deployed.model.encoding
    trained = deployed.source[[x for x in encoding.features if not encoding.preprocessing[x]["log1p"]]]
    flags = trained.columns[
        (trained.isin([0, 1]) | trained.isna()).all() & (trained.sum() >= _ONES_THAT_SHOW_A_FLAG)
    ]
    for name in flags:
        fractions = rows[name].between(0, 1, inclusive="neither")
        table.refuse(table.require(name), fractions, "is a fraction, but the model was trained on 0 or 1.")
    shares = trained.columns[(trained.min() >= 0) & (trained.max() <= 1) & (trained % 1 > 0).any()]
    swollen = rows[shares].median() > _FAR_ABOVE_A_FRACTION
    if len(rows) >= _ROWS_THAT_SHOW_A_COLUMN and swollen.sum() > max(
        1, (trained[shares].median() > 0.02).sum() / 2
    ):
        raise UserError(
            f"{table.path}: {swollen.idxmax()!r} is typically {rows[swollen.idxmax()].median():.3g}, but "
            "never passed 1 in training. Are these percentages, where the model needs fractions?"
        )
    typical = trained.median().loc[lambda medians: medians > _FAR_ABOVE_A_FRACTION]
    shrunk = rows[typical.index].max() <= 1
    if len(rows) >= _ROWS_THAT_SHOW_A_COLUMN and shrunk.sum() > max(1, len(shrunk) / 2):
        name = typical[shrunk].idxmax()
        raise UserError(
            f"{table.path}: {name!r} never passes 1, but was typically {typical[name]:.3g} in training. "
            "Are these fractions, where the model needs percentages?"
        )


def identified(results: pd.DataFrame, read: ModelInputs, deployed: DeployedTransfer) -> pd.DataFrame:
    """`results`, for some of the rows, between their ids and their places."""
    table, key, path, ids = read.table, read.key, read.table.find(*PATH), read.rows["image_id"]
    if key and key != path:
        ids = given_ids(table, table.cells[key], ids)
    places = [*(["city"] if table.find(*SPELLINGS["city"]) else []), "lat", "lon"]
    rows = ids.to_frame("image_id").join(results, how="right").join(read.rows[places])
    # A key goes under its own name too, and without one whatever else tells the user which photo is meant.
    standard = [table.find(*spellings) for spellings in SPELLINGS.values()]
    kept = [key] if key else [name for name in table.columns if describes_the_record(name) or name == path]
    for name in reversed(kept):
        if name not in (*rows, *standard, *read.measures, "geometry"):
            rows.insert(1, name, ids if name == key != path else table.cells[name])
    return rows.assign(**synthetic_mark(deployed.facts["synthetic"]))

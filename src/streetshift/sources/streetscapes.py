"""A folder of Global Streetscapes tables, joined on `uuid` by DuckDB so that they need not fit in memory."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.sources.city_names import label_cities, select_cities
from streetshift.sources.names import matching
from streetshift.sources.vocabulary import GREEN_VIEW, PERCEPTION, VISTAS_CLASSES

CITY_COLUMNS = ("city_id", "city", "city_ascii", "country")
# The columns that streetshift reads, besides `uuid`. Features come from `instances` alone:
# `segmentation` has the same 65 names, but as pixel counts they give green view away.
TABLES: dict[str, tuple[str, ...]] = {
    "simplemaps": CITY_COLUMNS,
    "metadata_common_attributes": ("lat", "lon", "year", "sequence_id"),
    "instances": VISTAS_CLASSES,
    "segmentation": ("Vegetation", "Total", "green_view_index"),
    "places365": ("place",),
    "perception": PERCEPTION,
}
_REQUIRED = ("simplemaps", "metadata_common_attributes", "instances")
_TEXT = ("uuid", *CITY_COLUMNS, "sequence_id", "place")
# Blank in some releases, or worked out from other columns.
_OPTIONAL = ("city_ascii", "country", "green_view_index", "year", "sequence_id")
_LAYOUTS = ("{}.parquet", "parquet/{}.parquet", "data/parquet/{}.parquet", "{}.csv", "data/{}.csv")
_OUTCOME_TABLES = dict.fromkeys(GREEN_VIEW, "segmentation") | {"place": "places365"}
_OUTCOME_TABLES |= dict.fromkeys(PERCEPTION, "perception")
# A failed segmentation has a total of zero or no index: it is missing, not bare of plants.
_GREEN_VIEW = "CASE WHEN Total > 0 THEN green_view_index END"


def find_tables(folder: Path) -> dict[str, Path]:
    paths = {name: [folder / layout.format(name) for layout in _LAYOUTS] for name in TABLES}
    return {name: found for name in TABLES if (found := next(filter(Path.is_file, paths[name]), None))}


class StreetscapesFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = find_tables(path)
        if absent := [name for name in _REQUIRED if name not in self._files]:
            raise UserError(f"{path} lacks the Global Streetscapes table {absent[0]} (.csv or .parquet).")

    def numeric_columns(self) -> list[str]:
        return list(VISTAS_CLASSES)

    def has(self, column: str) -> bool:
        return any(_OUTCOME_TABLES[name] in self._files for name in matching([column], _OUTCOME_TABLES))

    def is_numeric(self, column: str) -> bool:
        return self._outcome(column) != "place"

    def rows(self, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        stored = {name: self._outcome(name) for name in outcomes}
        tables = list(dict.fromkeys(_OUTCOME_TABLES[name] for name in stored.values()))
        selected = [f'{_GREEN_VIEW if c in GREEN_VIEW else c} AS "{name}"' for name, c in stored.items()]
        with self._connect([*_REQUIRED, *tables]) as database:
            database.register("labels", self._cities(database)[["city_id", "label"]])
            query = f"""
                SELECT uuid AS image_id, label AS city, lat, lon, sequence_id, year,
                       instances.uuid IS NOT NULL AS described, {", ".join(selected)}
                FROM simplemaps JOIN labels USING (city_id)
                LEFT JOIN metadata_common_attributes USING (uuid)
                LEFT JOIN instances USING (uuid)
                {" ".join(f"LEFT JOIN {table} USING (uuid)" for table in tables)}
                WHERE uuid IS NOT NULL ORDER BY uuid
            """
            rows = database.sql(query).to_arrow_table().to_pandas()
        return self._one_row_an_image(rows)

    def features(self, ids: pd.Series, names: Sequence[str]) -> pd.DataFrame:
        if unknown := [name for name in names if name not in VISTAS_CLASSES]:
            raise UserError(f"{unknown[0]!r} is not one of the 65 columns of the `instances` table.")
        selected = ", ".join(f'"{name}"::FLOAT AS "{name}"' for name in names)
        with self._connect(["instances"]) as database:
            database.register("wanted", ids.to_frame("uuid"))
            query = f"SELECT uuid AS image_id, {selected} FROM instances SEMI JOIN wanted USING (uuid)"
            found = database.sql(query).to_arrow_table().to_pandas()
        return self._one_row_an_image(found).set_index("image_id").reindex(ids).set_axis(ids.index)

    def snapshot(self, folder: Path, cities: Collection[str]) -> None:
        """Keep the columns in use, for `cities` (all, if empty); images already there are replaced."""
        with self._connect(list(self._files)) as database:
            catalogue = self._cities(database)
            database.register("labels", select_cities(catalogue, cities) if cities else catalogue)
            database.execute("CREATE TABLE wanted AS FROM simplemaps SEMI JOIN labels USING (city_id)")
            for name in self._files:
                query = f"FROM {name} SEMI JOIN wanted USING (uuid)"
                if name == "simplemaps":
                    # A namesake that the snapshot leaves out must not change this city's label.
                    query = "SELECT wanted.* REPLACE (label AS city_ascii) FROM wanted"
                    query += " JOIN labels USING (city_id)"
                if (path := folder / f"{name}.parquet").exists():
                    database.read_parquet(str(path)).create_view("earlier")
                    query += " UNION ALL BY NAME FROM earlier ANTI JOIN wanted USING (uuid)"
                with atomic(path) as draft:
                    database.sql(query).order("uuid").write_parquet(str(draft), compression="zstd")

    def _outcome(self, column: str) -> str:
        if not self.has(column):
            offered = [name for name, table in _OUTCOME_TABLES.items() if table in self._files]
            raise UserError(f"{self.path} has no outcome {column!r}. It has: {', '.join(offered) or 'none'}.")
        return matching([column], _OUTCOME_TABLES)[0]

    @staticmethod
    def _cities(database: duckdb.DuckDBPyConnection) -> pd.DataFrame:
        return label_cities(database.sql(f"SELECT DISTINCT {', '.join(CITY_COLUMNS)} FROM simplemaps").df())

    def _one_row_an_image(self, rows: pd.DataFrame) -> pd.DataFrame:
        if rows["image_id"].is_unique:
            return rows
        rows = rows.drop_duplicates(ignore_index=True)
        if len(repeated := rows["image_id"][rows["image_id"].duplicated()]):
            raise UserError(f"{self.path}: the uuid {repeated.iloc[0]} has several rows that disagree.")
        return rows

    @contextmanager
    def _connect(self, tables: Sequence[str]) -> Iterator[duckdb.DuckDBPyConnection]:
        """A database with one typed view a table."""
        with tempfile.TemporaryDirectory() as spill:
            settings: dict[str, str | bool | int | float | list[str]] = {
                "temp_directory": spill,
                "memory_limit": "2GB",
                "preserve_insertion_order": False,
            }
            try:
                with duckdb.connect(config=settings) as database:
                    for name in tables:
                        self._view(database, name)
                    yield database
            except duckdb.Error as error:
                cause = " ".join(str(error).split("\n\n")[0].split())[:300]
                raise UserError(f"The tables in {self.path} cannot be read: {cause}") from error

    def _view(self, database: duckdb.DuckDBPyConnection, name: str) -> None:
        path = self._files[name]
        if path.suffix == ".csv":
            table = database.read_csv(str(path), header=True, all_varchar=True, na_values=["", "NA", "NULL"])
        else:
            table = database.read_parquet(str(path))
        selected = []
        for column in ("uuid", *TABLES[name]):
            found = matching([column], table.columns)
            if not found and column not in _OPTIONAL:
                raise UserError(f"{path} has no column {column!r}.")
            value = '"{}"'.format(found[0].replace('"', '""')) if found else "NULL"
            if column == "green_view_index" and not found:
                value = "(Vegetation::DOUBLE / Total::DOUBLE)"
            typed = (
                f"nullif(trim({value}::VARCHAR), '')"
                if column in _TEXT
                else f"nullif({value}::DOUBLE, 'NaN')"
            )
            selected.append(f'{typed} AS "{column}"')
        table.project(", ".join(selected)).create_view(name)

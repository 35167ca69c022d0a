"""Tract keys and outcome tables as IBGE's 2022 census publishes them. Other keyed tables read alike."""

import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.names import normal_name
from streetshift.sources.polygons_archive import only_member
from streetshift.sources.tables import MISSING, Table, read_table

TRACT_KEY = "CD_SETOR"
MUNICIPALITY = "CD_MUN"
FCU_KEY = "cd_fcu"
MEAN_INCOME, INCOME_VARIANCE, MEDIAN_INCOME = INCOME_VARIABLES = ("V06004", "V06005", "V06006")
# The municipalities of the published study.
STUDY_AREAS = {"3550308": "São Paulo", "3304557": "Rio de Janeiro"}

PUBLISHED, SUPPRESSED, EMPTY, ABSENT = "published", "suppressed", "empty", "absent"


def read_outcome_table(path: Path) -> Table:
    """Any table, or a zip that holds one CSV."""
    if path.suffix.lower() != ".zip":
        return read_table(path)
    member = only_member(path, ".csv")
    with tempfile.TemporaryDirectory() as scratch, ZipFile(path) as archive:
        try:
            return Table(path, read_table(Path(archive.extract(member, scratch))).cells)
        except (BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is damaged ({error}). Download it again.") from error


def read_keys(table: Table, key: str) -> pd.Series:
    """The key of every row, as text."""
    column = table.require(key, fix="If the key has another name, set income.source.key_column.")
    keys = table.text(column)
    table.refuse(column, keys.isna(), "is not allowed: every row needs its key.")
    # Stricter than `Table.ids`: R writes 100000 as 1e+05, which would match no polygon's key.
    rounded = keys.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d+")
    table.refuse(column, rounded, "is a key that a spreadsheet has rounded. Use the file as published.")
    if _is_ibge(key):
        keys = keys.str.upper().str.replace(r"[.,]0+$", "", regex=True)
        table.refuse(column, ~keys.str.fullmatch("[0-9]{15}P?"), "is not a tract key of 15 digits.")
        preliminary = keys.str.endswith("P")
        odd = preliminary != (preliminary.mean() > 0.5)
        table.refuse(column, odd, "mixes preliminary (P) and final keys, which name different tracts.")
    return keys


def require_one_mesh(keys_by_file: Mapping[Path, pd.Series], key: str) -> None:
    """Refuse preliminary keys beside final ones: dropping the P would join different tracts."""
    meshes = {keys.iloc[0].endswith("P"): path for path, keys in keys_by_file.items()}
    if _is_ibge(key) and len(meshes) > 1:
        raise UserError(
            f"{meshes[True]} has preliminary tract keys (ending in P) and {meshes[False]} has final ones. "
            "They name different tracts: use the final mesh, <UF>_setores_CD2022.gpkg."
        )


def _is_ibge(key: str) -> bool:
    return normal_name(key) == normal_name(TRACT_KEY)


def read_outcomes(table: Table, keys: pd.Series, names: Sequence[str]) -> pd.DataFrame:
    """One row a key and outcome: `tract_id`, `outcome`, `value`, and `status` (why it has none)."""
    frames = []
    for name in names:
        fix = "IBGE's 2025 release lacks it. " if name == MEDIAN_INCOME else ""
        column = table.require(name, fix=f"{fix}Correct income.outcomes.")
        labels = table.labels(column).str.upper()
        rows = pd.DataFrame({"tract_id": keys, "outcome": name})
        rows["value"] = table.numbers(column, (*MISSING, "x"))
        rows["status"] = np.select([labels == "X", labels.isna()], [SUPPRESSED, EMPTY], PUBLISHED)
        conflicting = rows["tract_id"].duplicated() & ~rows.duplicated()
        table.refuse(column, conflicting, "differs from an earlier row with the same key.")
        frames.append(rows.drop_duplicates())
    return pd.concat(frames, ignore_index=True)

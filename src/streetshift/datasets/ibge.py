"""IBGE's 2022 census: fetching it, and reading its tract keys and outcomes. Other keyed tables read alike."""

import tempfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from streetshift.datasets.download import download
from streetshift.datasets.us_census import ANNOTATION_VALUES, are_annotation_signs, without_label_row
from streetshift.errors import UserError
from streetshift.tables.archives import only_member
from streetshift.tables.names import normal_name
from streetshift.tables.table import Table, read_table

TRACT_KEY = "CD_SETOR"
# In `income.source.columns`: what the outcome table calls the key, if not as the polygons do.
KEY = "key"
MUNICIPALITY, MUNICIPALITY_NAME = "CD_MUN", "NM_MUN"
FCU_KEY = "cd_fcu"
MEAN_INCOME, MEDIAN_INCOME = "V06004", "V06006"
# With the variance.
INCOME_VARIABLES = (MEAN_INCOME, "V06005", MEDIAN_INCOME)
# The municipalities of the published study.
STUDY_AREAS = {"3550308": "São Paulo", "3304557": "Rio de Janeiro"}

PUBLISHED, SUPPRESSED, EMPTY, ABSENT = "published", "suppressed", "empty", "absent"

CENSUS_URL = "https://ftp.ibge.gov.br/Censos/Censo_Demografico_2022"
_INCOME = (
    "Agregados_por_Setores_Censitarios_Rendimento_do_Responsavel/Agregados_por_setores_renda_responsavel"
)
INCOME_RELEASES = {"2026": f"{_INCOME}_BR_20260508_csv.zip", "2025": f"{_INCOME}_BR_csv.zip"}
TRACTS = "Agregados_por_Setores_Censitarios/malha_com_atributos/setores/gpkg/UF/{0}/{0}_setores_CD2022.gpkg"
FCU = "Favelas_e_comunidades_urbanas_Resultados_do_universo/arquivos_vetoriais/poligonos_FCUs_shp.zip"
_STATES = "AC AL AM AP BA CE DF ES GO MA MG MS MT PA PB PE PI PR RJ RN RO RR RS SC SE SP TO"


def read_outcome_table(path: Path) -> Table:
    """Any table, or a zip that holds one CSV."""
    if path.suffix.lower() != ".zip":
        return without_label_row(read_table(path))
    member = only_member(path, ".csv")
    with tempfile.TemporaryDirectory() as scratch, ZipFile(path) as archive:
        try:
            return without_label_row(replace(read_table(Path(archive.extract(member, scratch))), path=path))
        except (BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is damaged ({error}). Download it again.") from error


def key_column(table: Table, key: str) -> str:
    fix = f"If the key has another name, set income.source.key_column, or give --columns {KEY}=COLUMN."
    return table.require(table.reading.columns.get(KEY) or key, fix=fix)


def read_keys(table: Table, key: str) -> pd.Series:
    """The key of every row, as text."""
    column = key_column(table, key)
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
        values, status = read_outcome(table, name)
        rows = pd.DataFrame({"tract_id": keys, "outcome": name, "value": values, "status": status})
        conflicting = rows["tract_id"].duplicated() & ~rows.duplicated()
        table.refuse(table.require(name), conflicting, "differs from an earlier row with the same key.")
        frames.append(rows.drop_duplicates())
    return pd.concat(frames, ignore_index=True)


def read_outcome(table: Table, name: str) -> tuple[pd.Series, pd.Series]:
    """Each row's value and status. A value outside the declared range is a code, and so suppressed."""
    fix = "IBGE's 2025 release lacks it. " if name == MEDIAN_INCOME else ""
    column = table.require(name, fix=f"{fix}Correct income.outcomes.")
    labels = table.labels(column).str.upper()

    def without(marked: pd.Series) -> Table:
        return replace(table, cells=table.cells.assign(**{column: table.cells[column].mask(marked)}))

    signs = (labels == "X") | are_annotation_signs(labels)
    values = without(signs | without(signs).numbers(column).isin(ANNOTATION_VALUES)).measures(column)
    status = np.select([labels.isna(), values.isna()], [EMPTY, SUPPRESSED], PUBLISHED)
    return values, pd.Series(status, index=values.index)


def fetch_census(folder: Path, states: Sequence[str], release: str, url: str) -> list[Path]:
    """Download the income table, the states' tracts and the FCU boundaries, under IBGE's own file names."""
    codes = sorted({state.upper() for state in states})
    if unknown := [code for code in codes if code not in _STATES.split()]:
        raise UserError(f"{unknown[0]} is not a Brazilian state. Choose from {_STATES}.")
    if release not in INCOME_RELEASES:
        raise UserError(f"There is no {release} release. Choose {' or '.join(INCOME_RELEASES)}.")
    paths = []
    for remote in (INCOME_RELEASES[release], *map(TRACTS.format, codes), FCU):
        paths.append(folder / Path(remote).name)
        download(f"{url.rstrip('/')}/{remote}", paths[-1])
    return paths

"""Where IBGE publishes the 2022 census, and fetching it."""

from collections.abc import Sequence
from pathlib import Path

from streetshift.errors import UserError
from streetshift.sources.download import download

CENSUS_URL = "https://ftp.ibge.gov.br/Censos/Censo_Demografico_2022"

_INCOME = (
    "Agregados_por_Setores_Censitarios_Rendimento_do_Responsavel/Agregados_por_setores_renda_responsavel"
)
INCOME_RELEASES = {"2026": f"{_INCOME}_BR_20260508_csv.zip", "2025": f"{_INCOME}_BR_csv.zip"}
TRACTS = "Agregados_por_Setores_Censitarios/malha_com_atributos/setores/gpkg/UF/{0}/{0}_setores_CD2022.gpkg"
FCU = "Favelas_e_comunidades_urbanas_Resultados_do_universo/arquivos_vetoriais/poligonos_FCUs_shp.zip"

_STATES = "AC AL AM AP BA CE DF ES GO MA MG MS MT PA PB PE PI PR RJ RN RO RR RS SC SE SP TO"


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

"""From a user's folder to canonical tables: what `init`, `ingest` and `fetch` do for this study."""

import json
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from income.support import SMALL, make_project, run, set_params
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.datasets.demo import census
from streetshift.datasets.demo.census import write_images
from streetshift.errors import UserError
from streetshift.income.data.dataset import Joined
from streetshift.project.params import Request, parse_assignments
from streetshift.project.studies import income as setup
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.settings.base import read_params
from streetshift.settings.income import IncomeSettings
from streetshift.tables.intake import Intake

RAW = Path("data/raw/income")
SYNTHETIC = "income.source.images=synthetic"


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path / "project", {**SMALL, "income.outcomes": ["V06004", "V06006"]}))


def initialise(data, *assignments, **request):
    """The study's part of `init`, then its first stage."""
    set_params(parse_assignments(assignments))
    chosen = setup.configure(data, Request(assignments=assignments, **request), read_params())
    set_params({**chosen, setup.SOURCE_KEY: RAW.as_posix(), **parse_assignments(assignments)})
    shutil.rmtree(RAW, ignore_errors=True)
    setup.snapshot(data, RAW, read_params())
    run("join")
    return IncomeSettings.load(), Joined.load()


@pytest.fixture
def zones(tmp_path):
    """Four projected squares with a signed outcome, and images on the two western ones."""
    folder = tmp_path / "zones"
    folder.mkdir()
    boxes = [shapely.box(4.9 + x / 100, 52.3, 4.91 + x / 100, 52.31) for x in range(4)]
    columns = {"share": [0.1, 0.2, 0.3, 0.4], "zone": ["01", "02", "03", "04"], "growth": [-2, 0, None, 5]}
    gpd.GeoDataFrame(columns, geometry=boxes, crs=4326).to_crs(28992).to_file(folder / "zones.shp")
    images = {"image_id": ["a", "b", "c"], "city": "Amsterdam", "lat": 52.305, "lon": [4.905, 4.915, 5.5]}
    pd.DataFrame({**images, "cars": [0, 3, 1], "sky": 0.5, "noise": 1}).to_csv(
        folder / "photos.csv", index=False
    )
    return folder


def test_fetched_files_are_read_as_published(file_server, tmp_path):
    tracts = census.write_census(tmp_path / "made", tracts_a_side=3, seed=0)
    mesh = gpd.read_file(tmp_path / "made" / census.TRACTS_FILE)
    income = (
        "Agregados_por_Setores_Censitarios_Rendimento_do_Responsavel/Agregados_por_setores_renda_responsavel"
    )
    fcu = "Favelas_e_comunidades_urbanas_Resultados_do_universo/arquivos_vetoriais/poligonos_FCUs_shp.zip"
    for name, remote in ((census.INCOME_FILE, f"{income}_BR_20260508_csv.zip"), (census.FCU_FILE, fcu)):
        (file_server.root / remote).parent.mkdir(parents=True)
        shutil.copyfile(tmp_path / "made" / name, file_server.root / remote)
    for state, town, code in (("SP", "9900001", "3550308"), ("RJ", "9900002", "3304557")):
        folder = (
            file_server.root
            / f"Agregados_por_Setores_Censitarios/malha_com_atributos/setores/gpkg/UF/{state}"
        )
        folder.mkdir(parents=True)
        rows = mesh[mesh["CD_MUN"] == town].assign(CD_MUN=code)
        rows.loc[rows.index[-1], "CD_MUN"] = "0000000"
        rows.to_file(folder / f"{state}_setores_CD2022.gpkg")

    data = tmp_path / "ibge"
    command = ["fetch", "ibge", str(data), "--url", file_server.url]
    for _ in range(2):
        assert CliRunner().invoke(app, command).exit_code == 0
        assert len(file_server.sent) == 4
    for options, message in ((["--state", "XX"], "not a Brazilian state"), (["--release", "2025"], "404")):
        assert message in str(CliRunner().invoke(app, command + options).exception)

    far = tracts.head(1).assign(area="Far away", shape=shapely.box(9, 9, 9.01, 9.01))
    write_images(data / "streetscapes", pd.concat([tracts, far], ignore_index=True), 5, 0.9, 0)
    originals = {path: file_sha256(path) for path in files_under([data])}
    settings, joined = initialise(data)
    assert joined.tracts["area"].value_counts().to_dict() == {"São Paulo": 8, "Rio de Janeiro": 8}
    assert (settings.outcomes, settings.unit, len(joined.features.columns)) == (
        ("V06004", "V06006"),
        "R$",
        65,
    )
    assert joined.has_settlement_boundaries
    assert pd.read_parquet(RAW / "streetscapes/simplemaps.parquet")["city"].nunique() == 2
    assert {path: file_sha256(path) for path in files_under([data])} == originals


def test_the_2025_release_is_used_without_the_median_unless_the_later_one_is_there(tmp_path):
    truth = census.write_census(tmp_path / "2025", tracts_a_side=3, seed=0, release="2025")
    settings, joined = initialise(tmp_path / "2025", SYNTHETIC)
    assert settings.outcomes == ("V06004",)
    published = joined.outcomes["value"].notna()
    np.testing.assert_allclose(joined.outcomes["value"][published], truth["outcome"][published], atol=0.005)
    census.write_census(tmp_path / "2026", tracts_a_side=3, seed=0)
    shutil.copyfile(tmp_path / "2026" / census.INCOME_FILE, tmp_path / "2025/later.zip")
    assert initialise(tmp_path / "2025", SYNTHETIC)[0].source.table == "later.zip"


def test_any_polygons_with_an_outcome_column_will_do(zones):
    settings, joined = initialise(zones, targets=("growth",), exclude=("noise",))
    assert (settings.source.key_column, settings.scale, settings.windows) == ("zone", "linear", ("all",))
    assert (settings.features.columns, settings.features.counts) == (("cars", "sky"), ("cars",))
    assert joined.tracts["area"].tolist() == ["Area west"] * 2 + ["Area east"] * 2
    assert joined.images.set_index("image_id")["tract_id"].to_dict() == {"a": "01", "b": "02"}
    np.testing.assert_array_equal(joined.outcomes["value"], [-2, 0, np.nan, 5])
    assert not joined.synthetic
    run("coverage")
    assert "not_applicable" in Path("metrics/income/coverage.json").read_text()
    set_params({"income.scale": "log1p"})
    with pytest.raises(UserError, match="growth is -2 in tract 01"):
        run("prepare")


def test_generated_images_in_a_users_own_polygons_make_the_study_synthetic(zones):
    assert initialise(zones, SYNTHETIC, targets=("growth",))[1].synthetic


def test_outcomes_may_come_from_a_table_that_can_be_replaced(zones):
    (zones / "rents.csv").write_text("zone;rent\n01;7,5\n02;X\n")
    _, joined = initialise(zones, targets=("rent",))
    assert joined.outcomes["status"].tolist() == ["published", "suppressed", "absent", "absent"]
    (zones / "rents.csv").write_text("zone;rent\n71;7,5\n")
    with pytest.raises(UserError, match="with the same digits"):
        setup.snapshot(zones / "rents.csv", RAW, read_params(), Intake(replace=True))
    with pytest.raises(UserError, match="has no polygons, outcomes or images"):
        setup.snapshot(zones / "zones.dbf", RAW, read_params())


def test_what_is_missing_or_ambiguous_is_named(zones):
    with pytest.raises(UserError, match="Name the outcome with --target"):
        initialise(zones)
    images = pd.read_csv(zones / "photos.csv")
    images.rename(columns={"lat": "lon", "lon": "lat"}).to_csv(zones / "swapped.csv", index=False)
    with pytest.raises(UserError, match=r"whether to use photos\.csv or swapped\.csv"):
        initialise(zones, targets=("growth",))
    with pytest.raises(UserError, match="latitude and longitude swapped"):
        initialise(zones, "income.source.images=swapped.csv", targets=("growth",))
    for path in zones.glob("*.csv"):
        path.unlink()
    with pytest.raises(UserError, match=SYNTHETIC):
        initialise(zones, targets=("growth",))


def test_sao_vicentes_real_tracts_run_in_both_directions_on_generated_images(shared_data):
    initialise(shared_data / "ibge", SYNTHETIC, "income.models.names=[ridge]", targets=("income",))
    run("prepare", "gate", "fit", "summary")
    summary = json.loads(Path("metrics/income.json").read_text())
    assert summary.pop("data") == "synthetic"
    assert list(summary) == ["São Vicente east to São Vicente west", "São Vicente west to São Vicente east"]
    for direction in summary.values():
        assert direction["ridge"]["mae_minus_constant"]["high"] < 0

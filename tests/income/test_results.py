"""The stages after the gate, and the files that they leave."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from income.support import SOURCE, TARGET, run, set_params

from streetshift.errors import UserError
from streetshift.income.data.dataset import load_splits
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.spatial.tract_maps import draw_maps

RESULTS = ("gate", "fit", "score", "maps", "coverage", "summary")


def read(name):
    return json.loads(Path("metrics", name).read_text())


def hashes(folder):
    return {path: file_sha256(path) for path in files_under([Path(folder)])}


def test_summary_scores_geopackage_and_plots_agree_and_say_synthetic(project):
    set_params({"income.models.names": ["ridge"]})
    run(*RESULTS)
    summary, direction = read("income.json"), f"{SOURCE} to {TARGET}"
    assert list(summary) == ["data", direction, f"{TARGET} to {SOURCE}"]
    mae = summary[direction]["ridge"]["mae"]
    assert mae["low"] < mae["mean"] < mae["high"] < summary[direction]["constant"]["mae"]["mean"]

    scores = pd.read_csv("metrics/income/scores.csv", index_col=["direction", "model", "metric", "scale"])
    assert scores.at[(direction, "ridge", "mae", "original"), "mean"] == pytest.approx(mae["mean"])
    assert scores.at[(direction, "ridge", "mae", "log1p"), "mean"] < 1

    tracts = gpd.read_file("metrics/income/tracts.gpkg")
    assert (len(tracts), tracts.crs.to_epsg(), set(tracts["data"])) == (2 * 11**2, 4326, {"synthetic"})
    assert tracts.loc[tracts["area"] == TARGET, "ridge_residual"].abs().mean() == pytest.approx(mae["mean"])
    suppressed = tracts[tracts["status"] == "suppressed"]
    assert suppressed["ridge_predicted"].notna().any()
    assert suppressed[["observed", "ridge_residual"]].isna().all(axis=None)

    plots = [
        [path.stem for path in files_under([Path("metrics/income", kind)])] for kind in ("maps", "scatter")
    ]
    assert plots == [["1-synthetic-01-to-synthetic-02-ridge", "2-synthetic-02-to-synthetic-01-ridge"]] * 2
    for path in Path("metrics").rglob("*.csv"):
        assert set(pd.read_csv(path)["data"]) == {"synthetic"}, path
    for path in Path("metrics").rglob("*.json"):
        assert json.loads(path.read_text())["data"] == "synthetic", path


def test_too_little_imagery_is_recorded_as_not_estimable(project):
    set_params({"income.windows": ["1990"]})
    run("prepare", *RESULTS)
    assert "has 0 training tracts" in read("income.json")[f"{SOURCE} to {TARGET}"]["not_estimable"]
    assert pd.read_csv("metrics/income/scores.csv")["not_estimable"].count() == 2
    assert read("income/coverage.json")["status"] == "not_estimable"


def test_the_summary_is_empty_when_the_study_is_off(project):
    set_params({"studies.income": []})
    run("summary")
    assert read("income.json") == {}


def test_each_sensitivity_changes_one_thing(project):
    set_params({"income.outcomes": ["V06004", "V06006"], "income.windows": ["2020-2022", "all"]})
    run("join", "prepare")
    plans = [split.plan for split in load_splits() if split.plan.source == SOURCE]
    assert [(plan.outcome, plan.window, plan.primary) for plan in plans] == [
        ("V06004", "2020-2022", True),
        ("V06006", "2020-2022", False),
        ("V06004", "all", False),
    ]


def test_the_demo_repeats_to_the_byte_and_row_order_changes_no_prepared_file(project):
    generated, prepared = hashes("data/demo"), hashes("data/prepared")
    run("demo")
    assert hashes("data/demo") == generated
    for path in Path("data/demo/income/streetscapes").iterdir():
        pd.read_parquet(path).sample(frac=1, random_state=0).to_parquet(path, index=False)
    mesh = next(Path("data/demo/income").glob("*.gpkg"))
    gpd.read_file(mesh)[::-1].to_file(mesh)
    run("join", "prepare")
    assert hashes("data/prepared") == prepared


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"income.windows": ["2022-2020"]}, "ends before it starts"),
        ({"income.outcomes": []}, r"income\.outcomes"),
        ({"income.source.table": "../elsewhere.csv"}, "inside the data folder"),
        ({"income.areas.groups": [{"name": "Rio", "values": [3304557]}]}, "no tract has NM_MUN 3304557"),
        ({"income.areas.column": "CD_TIPO", "income.source.key_column": "NM_MUN"}, "no column 'NM_MUN'"),
        ({"income.features.columns": ["Unicorn"]}, "no numeric column 'Unicorn'"),
        ({"income.features.counts": ["Unicorn"]}, "Unicorn is not one of the features"),
    ],
)
def test_a_bad_setting_is_named(project, values, message):
    set_params(values)
    with pytest.raises(UserError, match=message):
        run("join", "prepare")


def test_maps_share_a_scale_centre_residuals_on_zero_and_show_no_value_as_grey():
    boxes = [shapely.box(x / 100, 0, (x + 1) / 100, 0.01) for x in range(4)]
    columns = {"lat": 0, "lon": 0, "observed": [10, np.nan, 1000, 100], "predicted": [1000, 10, 10, 100]}
    tracts = gpd.GeoDataFrame(columns, geometry=boxes, crs=4326)
    figure = draw_maps(tracts.eval("residual = predicted - observed"), r"$\oops$", "R$", "log1p")
    figure.draw_without_rendering()
    observed, predicted, residual = (axes.collections[0].get_facecolors() for axes in figure.axes[::2])
    np.testing.assert_array_equal(observed[[0, 2, 3]], predicted[[2, 0, 3]])
    assert observed[1].tolist() == residual[1].tolist() == [0.6, 0.6, 0.6, 1]
    too_high, _, too_low, right = residual[:, 0] - residual[:, 2]
    assert too_high > 0.2 > abs(right) > -0.2 > too_low

"""Keys, codes, scales and ranges in the commands that use a model or its scores."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from typer.testing import CliRunner

from streetshift import UserError, load
from streetshift.cli import app
from streetshift.use.audit import audit
from streetshift.use.map import map_means
from streetshift.use.map_files import write_map
from streetshift.use.rows import write_rows


def spearman(predicted, labels, **options):
    return audit(predicted, "truth", "green_view", labels=labels, **options).groups["spearman"].item()


def row_of_places(**columns):
    size = len(next(iter(columns.values())))
    return pd.DataFrame({"lat": 52 + 0.001 * np.arange(size), "lon": 4.0, **columns})


@pytest.fixture
def keyless(model, city):
    return city[[*model.deployed.model.encoding.features, "lat", "lon"]].sample(60, random_state=0)


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("filename_key", 9 * 10**14 + np.random.default_rng(0).permutation(60)),
        ("FID", range(60)),
        ("Aufnahme", [f"-Ab{number}.2" for number in range(60)]),
    ],
)
def test_a_key_of_any_name_is_kept_and_joins_through_a_file(model, keyless, name, ids):
    found = model.predict(keyless.assign(**{name: ids}))
    assert found["image_id"].tolist() == found[name].tolist() == list(ids)
    write_rows(Path("out.csv"), found)
    for key in (name, "image_id"):
        labels = pd.DataFrame({key: ids, "truth": found["green_view"]}).sample(frac=1, random_state=0)
        result = audit("out.csv", "truth", "green_view", labels=labels).groups
        assert result["rows"].item() == 60 and result["error"].item() < 1e-6


def test_invented_ids_and_two_files_own_row_numbers_never_join(model, keyless):
    found = model.predict(keyless)
    write_rows(Path("out.csv"), found)
    truth = found[["lat", "lon"]].assign(truth=found["green_view"])
    with pytest.raises(UserError, match=r"out.csv has no ids"):
        spearman("out.csv", truth.assign(image_id=range(1, 61)))

    numbered = found.assign(image_id=range(1, 61))
    unplaced = truth[["truth"]].assign(OBJECTID=range(1, 61))
    with pytest.raises(UserError, match="row numbers, 'OBJECTID'"):
        spearman(numbered, unplaced)
    assert spearman(numbered, unplaced, columns={"labels.image_id": "OBJECTID"}) == pytest.approx(1)
    assert spearman(numbered, truth.assign(OBJECTID=range(1, 61))) == pytest.approx(1)
    with pytest.raises(UserError, match="name different photos"):
        spearman(numbered, truth.sample(frac=1, random_state=0).assign(id=range(1, 61)))


def test_row_numbers_join_only_on_evidence_and_never_before_a_shared_key(model, keyless):
    found = model.predict(keyless.assign(FID=range(60)))
    write_rows(Path("out.gpkg"), found)
    assert gpd.read_file("out.gpkg")["FID"].tolist() == list(range(60))
    labels = pd.DataFrame({"FID": range(60), "truth": found["green_view"].to_numpy()})
    assert spearman("out.gpkg", labels.sample(40, random_state=0)) == pytest.approx(1)
    for others in (labels.assign(image_id=range(1, 61)).drop(columns="FID"), labels[:40]):
        with pytest.raises(UserError, match="row numbers, 'FID'"):
            spearman("out.gpkg", others)

    named = found[["green_view"]].assign(filename=[f"{n}.jpg" for n in range(60)], id=range(1, 61))
    shuffled = named.sample(frac=1, random_state=0).assign(id=range(1, 61))
    assert spearman(named, shuffled.rename(columns={"green_view": "truth"})) == pytest.approx(1)


def test_rows_without_a_key_keep_what_says_which_photo_is_meant(model, keyless):
    views = keyless.assign(file="batch1.csv", pano_id=np.repeat(range(15), 4), heading=[0, 90, 180, 270] * 15)
    names = ["file", "pano_id", "heading"]
    pd.testing.assert_frame_equal(model.predict(views)[names], views[names])


def test_a_range_is_for_a_known_column_and_for_the_outcome_bounds_the_predictions(model, city):
    for command in (
        lambda ranges: model.predict(city, ranges=ranges),
        lambda ranges: map_means(city, "green_view", ranges=ranges),
        lambda ranges: audit(city.assign(guess=0.3), "green_view", "guess", ranges=ranges),
    ):
        with pytest.raises(
            UserError, match=r"--range green_veiw: .* no such column\. Did you mean green_view"
        ):
            command({"green_veiw": (0, 1)})
    assert model.predict(city, ranges={"green_view": (0, 0.2)})["green_view_high"].max() == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("top", "given", "own"), [(45, (0, 1), (0, 100)), (9, (0, 1), (0, 100)), (4, (0, 10), (1, 5))]
)
def test_the_predictions_scale_is_asked_for_and_not_guessed(top, given, own):
    guesses = np.linspace(2, top, 40)
    rows = row_of_places(guess=guesses, truth=np.interp(guesses, own, given))
    with pytest.raises(UserError, match=r"does not show their scale.*--range guess="):
        audit(rows, "truth", "guess", scale=given)
    for options in ({"scale": given, "ranges": {"guess": own}}, {"ranges": {"guess": own, "truth": given}}):
        assert audit(rows, "truth", "guess", **options).groups["error"].item() == pytest.approx(0)


def test_a_biased_model_is_audited_once_its_scale_is_declared():
    rows = row_of_places(truth=np.linspace(1, 5, 40), guess=np.linspace(3, 7, 40))
    assert audit(rows, "truth", "guess", ranges={"guess": (0, 10)}).groups["error"].item() == pytest.approx(2)


def test_a_measure_in_bands_has_an_error_in_its_own_unit():
    truth = np.resize([52, 58, 63, 71], 40)
    assert audit(row_of_places(truth=truth, guess=truth + 2), "truth", "guess").groups["error"].item() == 2


def test_labels_that_match_no_prediction_are_counted():
    rows = row_of_places(image_id=range(20), green_view=np.linspace(0, 1, 20))
    labels = rows.rename(columns={"green_view": "truth"})
    assert (
        "8 of 20 labels have no prediction"
        in audit(rows[:12], "truth", "green_view", labels=labels).findings[1]
    )


def test_one_option_maps_columns_on_every_command(folder, model, city):
    rows = city.rename(columns={"Car": "Autos", "lat": "Y", "lon": "X", "green_view": "Grün"})
    rows.assign(guess=0.3).to_csv("city.csv", index=False)
    places = "--columns lat=Y --columns lon=X"
    for command in (
        f"predict city.csv --model {folder} --out p.csv --columns Car=Autos",
        f"suggest city.csv --model {folder} --out s.csv --columns Car=Autos",
        f"calibrate city.csv --model {folder} --out m --columns Car=Autos --columns green_view=Grün",
        "audit city.csv --truth Grün --prediction guess",
        "map city.csv --column Grün --resolution 6 --out map",
    ):
        CliRunner().invoke(app, f"{command} {places}".split(), catch_exceptions=False)
        with pytest.raises(UserError, match="nothing is called 'latt'"):
            CliRunner().invoke(app, f"{command} --force --columns latt=Y".split(), catch_exceptions=False)
    expected = model.predict(city)[["green_view", "lat", "lon"]]
    np.testing.assert_allclose(pd.read_csv("p.csv")[expected.columns], expected, rtol=1e-6)
    assert gpd.read_file("map/map.gpkg")["images"].sum() == len(city)


def test_a_code_for_no_value_is_refused_by_every_command_and_missing_given_a_range(model, city):
    def with_code(column, code):
        return city.assign(guess=0.3, **{column: city[column].mask(city.index == 4, code)})

    for command in (
        lambda: model.predict(with_code("Car", 9999)),
        lambda: model.predict(with_code("Car", 9999)[4:5]),
        lambda: model.suggest(with_code("Car", -999), 5),
        lambda: model.calibrate(with_code("green_view", -1)),
        lambda: audit(with_code("green_view", -1), "green_view", "guess"),
        lambda: audit(with_code("Car", -99), "green_view", "guess", indicator="Car"),
        lambda: map_means(with_code("green_view", -999), "green_view"),
    ):
        with pytest.raises(UserError, match="looks like a code for no value"):
            command()
    blanked = model.predict(with_code("Car", -999), ranges={"*": (0, None)})
    pd.testing.assert_frame_equal(blanked, model.predict(with_code("Car", np.nan)))
    views = pd.DataFrame({"lat": 42.0, "lon": -71.0, "green": [20, 30, -166.67, 22, 28]})
    assert map_means(views, "green", ranges={"green": (0, 100)})["mean"].item() == 25


def test_labels_on_another_scale_are_refused_until_it_is_given(model, city):
    out_of_ten = city.assign(green_view=10 * city["green_view"], guess=model.predict(city)["green_view"])
    for command in (
        lambda: model.calibrate(out_of_ten),
        lambda: audit(out_of_ten, "green_view", "guess"),
    ):
        with pytest.raises(UserError, match="--scale LOWEST HIGHEST"):
            command()
    gain = model.calibrate(out_of_ten, scale=(0, 10)).calibration.gain
    assert gain.after == pytest.approx(model.calibrate(city).calibration.gain.after)
    error = audit(out_of_ten, "green_view", "guess", scale=(0, 10)).groups["error"].item()
    assert error == pytest.approx((out_of_ten["guess"] - city["green_view"]).abs().mean())


@pytest.mark.parametrize("top", [5, 7])
def test_ratings_are_not_audited_against_scores_out_of_ten(top):
    ratings = np.resize(range(1, top + 1), 40)
    rows = row_of_places(truth=ratings, guess=10 * (ratings - 1) / (top - 1))
    with pytest.raises(UserError, match="different scales"):
        audit(rows, "truth", "guess")
    assert audit(rows, "truth", "guess", scale=(1, top)).groups["error"].item() == pytest.approx(0)
    # A model that is merely far too low is what an audit should show.
    low = row_of_places(truth=np.linspace(4, 9, 40), guess=np.linspace(1, 4, 40))
    assert audit(low, "truth", "guess").groups["error"].item() == pytest.approx(4)


def test_adapting_takes_the_models_own_options(model, city):
    model.deployed.facts["study"]["options"]["coral"] = {"penalties": [123.0], "ridge": 1.0}
    model.save("own")
    assert 123 in load("own").calibrate(city, method="coral").deployed.model.about["choices"].values()


@pytest.mark.parametrize("name", ["v", "land_use"])
def test_class_codes_give_shares_and_error_rates(name):
    codes = np.resize([11, 21, 41, 41], 40)
    rows = row_of_places(**{name: codes}, guess=np.where(np.arange(40) < 10, 81, codes))
    assert audit(rows, name, "guess").groups["error"].item() == 0.25
    with pytest.raises(UserError, match="--share-of: 11, 21, 41"):
        map_means(rows, name)
    assert map_means(rows, name, resolution=0, share_of="41")["mean"].item() == 0.5
    assert map_means(rows, name, resolution=0, ranges={name: (0, 100)})["mean"].item() == 28.5


def test_a_maps_interval_stays_inside_the_scale():
    rows = row_of_places(safe=[3.2, 6.1], share=[0.1, 0.4], change=[-1.0, 1.0])
    bounds = {
        name: map_means(rows, name, resolution=0)[["low", "high"]].iloc[0].tolist()
        for name in rows.columns[2:]
    }
    assert bounds == {"safe": [0, 10], "share": [0, 1], "change": pytest.approx([-12.706, 12.706], abs=1e-3)}
    assert map_means(rows, "safe", resolution=0, ranges={"safe": (1, 7)})["high"].item() == 7


def test_a_map_needs_no_ids():
    views = pd.DataFrame({"id": [1] * 4 + [2] * 4, "heading": [0, 90, 180, 270] * 2, "green": 0.5})
    assert map_means(views.assign(lat=52.0, lon=4.0), "green")["images"].item() == 8


@pytest.mark.parametrize(
    ("gap", "columns", "area_name", "means"),
    [
        (0.5, {"town": ["A", "B"]}, None, {"Centrum (A)": 1, "Centrum (B)": 9}),
        (0.5, {}, "name", {"Centrum (row 1)": 1, "Centrum (row 2)": 9}),
        (0, {"town": ["A", "B"]}, None, {"Centrum (A)": 1, "Centrum (B)": 9}),
        (0, {"town": ["A", "B"]}, "name", {"Centrum": 5}),
        (0, {"code": ["0363", "0362"]}, None, {"Centrum (0363)": 1, "Centrum (0362)": 9}),
        (0.5, {"code": ["K1", "K1"]}, "code", {"K1": 5}),
        (0.002, {"hectares": [5, 6]}, None, {"Centrum": 5}),
    ],
)
def test_namesakes_are_two_areas_and_pieces_are_one(gap, columns, area_name, means):
    shapes = [shapely.box(west, 52, west + 0.01, 52.01) for west in (4, 4.01 + gap)]
    areas = gpd.GeoDataFrame({"name": ["Centrum"] * 2, **columns}, geometry=shapes, crs=4326)
    rows = pd.DataFrame({"lat": 52.005, "lon": [4.005, 4.015 + gap], "safe": [1, 9]})
    assert map_means(rows, "safe", areas, area_name).set_index("area_name")["mean"].to_dict() == means


def test_an_outline_among_its_districts_takes_only_the_rest():
    shapes = [shapely.box(4, 52, 4.1, 52.1), shapely.box(4, 52, 4.01, 52.01)]
    areas = gpd.GeoDataFrame({"name": ["City", "Oost"]}, geometry=shapes, crs=4326)
    rows = pd.DataFrame({"lat": 52.005, "lon": [4.005, 4.05], "safe": [1, 9], "city": ["A", None]})
    assert map_means(rows, "safe", areas).set_index("area_name")["mean"].to_dict() == {"City": 9, "Oost": 1}


def test_a_map_across_the_antimeridian_serves_as_areas(tmp_path):
    rows = pd.DataFrame({"lat": -16.8, "lon": [179.99, 179.99999, -179.99999, -179.99], "v": [1, 2, 4, 8]})
    write_map(tmp_path, hexagons := map_means(rows, "v"))
    assert np.abs(hexagons.total_bounds).max() > 180
    assert sorted(map_means(rows, "v", tmp_path / "map.gpkg")["mean"]) == [1, 3, 8]

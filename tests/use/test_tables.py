"""predict, calibrate and suggest."""

import shutil
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from streetshift import UserError, load
from streetshift.use.rows import open_table, write_rows
from streetshift.use.suggest import STRATEGIES


def coverage(rows, model):
    found = model.predict(rows)
    return rows["green_view"].between(found["green_view_low"], found["green_view_high"]).mean()


def test_a_copied_model_gives_the_pipelines_predictions_for_a_table_as_people_save_it(
    trained, folder, prepared
):
    test = prepared[prepared["partition"] == "target_test"]
    test.iloc[:, ::-1].rename(columns=str.upper).to_csv("city.csv", sep=";", decimal=",")
    found = load(shutil.copytree(folder, Path("copy"))).predict(Path("city.csv"))
    reported = pd.read_parquet(trained / "data/predictions/transfer/primary-best/predictions.parquet")
    np.testing.assert_allclose(
        found["green_view"], reported.query("task == 'green_view'")["value"], atol=1e-6
    )
    assert list(found)[:5] == ["image_id", "green_view", "green_view_low", "green_view_high", "applicable"]
    assert found.geometry.y.tolist() == pytest.approx(test["lat"].tolist()) and set(found["data"]) == {
        "synthetic"
    }


def test_a_global_streetscapes_folder_is_a_table_too(trained, model, prepared):
    found = model.predict(trained / "data/demo/transfer").set_index("image_id")
    assert len(found) == 9000
    np.testing.assert_allclose(
        found.loc[prepared["image_id"], "green_view"], model.predict(prepared)["green_view"], atol=1e-6
    )


def test_intervals_and_sets_cover_where_they_were_calibrated_and_the_metrics_measure_them(
    trained, model, classifier, prepared
):
    validation = prepared[prepared["partition"] == "source_val"]
    assert coverage(validation.dropna(subset="green_view"), model) == pytest.approx(0.9, abs=0.005)
    measured = pd.read_csv(trained / "metrics/transfer/trust.csv").set_index(["task", "city"])["coverage"]
    test = prepared.query("partition == 'target_test' and city == 'Synthetic 04'")
    assert measured["green_view", "Synthetic 04"] == pytest.approx(
        coverage(test.dropna(subset="green_view"), model), abs=1e-5
    )

    for rows, expected in ((validation, 0.9), (test, measured["typology", "Synthetic 04"])):
        rows = rows.dropna(subset="typology")
        sets = classifier.predict(rows)["typology_set"].str.split("|")
        assert np.mean(
            [label in members for label, members in zip(rows["typology"], sets, strict=True)]
        ) == pytest.approx(expected, abs=0.01)


def test_strange_and_empty_rows_are_flagged(model, prepared):
    rows = prepared[prepared["partition"] == "source_train"].dropna(subset="green_view").head(3).copy()
    features = list(rows.columns[rows.columns.get_loc("Bird") :])
    rows.loc[rows.index[1], features], rows.loc[rows.index[2], features[3:]] = 500, np.nan
    assert model.predict(rows)["applicable"].tolist() == [True, False, False]


def test_bad_tables_and_models_are_named(trained, model, city):
    with pytest.raises(UserError, match="lacks columns that the model needs: Bird, Car"):
        model.predict(city.drop(columns=["Car", "Bird"]))
    with pytest.raises(UserError, match=r"'Car', data row 1.*(negative|code for no value)"):
        model.predict(city.assign(Car=-1))
    with pytest.raises(UserError, match="without intervals"):
        load(trained / "models/fits/transfer/linear/green_view/source/seed-42").predict(city)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.GPKG", "out.geojson"])
def test_every_format_reads_back_with_rows_that_have_no_position(model, city, name):
    rows = city.head(3).assign(image_id=["007", "b", "c"])
    rows.loc[2, ["lat", "lon"]] = np.nan
    found = model.predict(rows)
    write_rows(Path(name), found)
    table = open_table(Path(name))
    assert table.text("image_id").tolist() == ["007", "b", "c"]
    for column in ("green_view", "lat", "applicable"):
        np.testing.assert_allclose(table.numbers(column), found[column].astype(float), atol=1e-6)


def test_a_projected_geodataframe_keeps_its_place(model, city):
    points = gpd.GeoDataFrame(city, geometry=gpd.points_from_xy(city["lon"], city["lat"], crs=4326)).to_crs(
        3857
    )
    np.testing.assert_allclose(model.predict(points.drop(columns=["lat", "lon"]))["lon"], city["lon"])


def test_results_align_with_the_dataframe_given_and_keep_the_ids_in_its_index(model, city):
    whole, some = model.predict(city), city.iloc[[7, 2, 5]]
    assert some.assign(guess=model.predict(some)["green_view"])["guess"].tolist() == pytest.approx(
        whole["green_view"][[7, 2, 5]].tolist(), abs=1e-6
    )
    assert model.predict(some.set_index("image_id"))["image_id"].tolist() == some["image_id"].tolist()
    with pytest.raises(UserError, match="two columns named 'Car'"):
        model.predict(pd.concat([some, some["Car"]], axis=1))


def test_fractions_are_refused_where_the_model_knows_percentages_or_flags(model, city, tmp_path):
    deployed = model.deployed
    encoding = deployed.model.encoding
    plain = {name: {**fitted, "log1p": False} for name, fitted in encoding.preprocessing.items()}
    unlogged = replace(deployed.model, encoding=encoding.model_copy(update={"preprocessing": plain}))
    for name, unit in {"percent": lambda x: 30 * x.clip(0, 2), "flags": lambda x: x.clip(0, 1)}.items():
        source, rows = (t.assign(**unit(t[encoding.features])) for t in (deployed.source, city))
        replace(deployed, model=unlogged, source=source).save(tmp_path / name)
        assert len(load(tmp_path / name).predict(rows)) == len(rows)
        with pytest.raises(UserError, match="fraction"):
            load(tmp_path / name).predict(rows.assign(**rows[encoding.features] / 100))


def test_local_labels_remove_a_planted_bias_restore_coverage_and_foresee_their_gain(model, city):
    city["green_view"] += 0.3
    labelled, fresh = city[:150], city[150:].reset_index(drop=True)
    original = model.predict(fresh)
    local = model.calibrate(labelled, ranges={"green_view": (0, 2)})
    gain = local.calibration.gain
    before, after = (
        (m.predict(fresh)["green_view"] - fresh["green_view"]).abs().mean() for m in (model, local)
    )

    assert gain.kept and after < before / 2
    assert gain.reduction["low"] < before - after < gain.reduction["high"]
    assert coverage(fresh, model) < 0.5 and 0.83 < coverage(fresh, local) < 0.97
    assert model.predict(fresh).equals(original) and model.calibration is None
    local.save("local")
    assert "150 local labels" in Path("local/MODEL_CARD.md").read_text()
    assert load("local").predict(fresh).equals(local.predict(fresh))


def test_the_estimate_is_out_of_sample(model, city):
    """The model's own answers plus noise leave nothing to learn, though a ridge can fit them."""
    rows = city.sample(40, random_state=0).reset_index(drop=True)
    answers, wide = model.predict(rows)["green_view"], {"mine": (-9, 9)}
    noises = np.array([np.random.default_rng(seed).normal(size=40) for seed in range(12)])
    models = [model.calibrate(rows.assign(mine=answers + noise), "mine", ranges=wide) for noise in noises]
    assert np.mean([local.calibration.gain.reduction["mean"] for local in models]) < 0
    dropped = next(local for local in models if not local.calibration.gain.kept)
    np.testing.assert_array_equal(dropped.predict(rows)["green_view"].clip(0, 1), answers)


def test_classes_are_calibrated_and_checked(classifier, city):
    swapped = city.assign(typology=city["typology"].replace({"green": "Transit ", "transit": "green"}))
    local = classifier.calibrate(swapped[:400])
    fresh = swapped[400:]
    right = [
        (m.predict(fresh)["typology"].to_numpy() == fresh["typology"].str.lower().str.strip()).mean()
        for m in (classifier, local)
    ]
    assert local.calibration.gain.kept and right[1] > right[0]
    with pytest.raises(UserError, match="'moon' is not one of the model's classes"):
        classifier.calibrate(city.assign(typology="moon"))
    with pytest.raises(UserError, match="needs 20 labelled rows"):
        classifier.calibrate(city[:10])


@pytest.mark.parametrize("method", ["dann", "conditional_adapter", "coral"])
def test_adapting_reads_the_citys_features_and_never_its_labels(model, city, method):
    def adapted(rows):
        local = model.calibrate(rows, method=method)
        assert local.calibration.gain is None
        return local.predict(city)["green_view"]

    with_labels = adapted(city)
    assert with_labels.equals(adapted(city.drop(columns="green_view").iloc[::-1]))
    assert not with_labels.equals(adapted(city.assign(Car=city["Car"] * 9)))


def test_calibrate_says_what_it_needs(model, city):
    with pytest.raises(UserError, match="--method dann"):
        model.calibrate(city.drop(columns="green_view"))
    with pytest.raises(UserError, match="methods that adapt"):
        model.calibrate(city, method="direct")
    with pytest.raises(UserError, match="needs 20 rows"):
        model.calibrate(city[:3], method="coral")
    for labels, message in ((100 * city["green_view"], "--scale"), (0, "is the same")):
        with pytest.raises(UserError, match=message):
            model.calibrate(city.assign(green_view=labels))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_suggestions_are_distinct_and_ignore_row_order(model, city, strategy):
    chosen = model.suggest(city, 25, strategy)["image_id"]
    assert chosen.nunique() == 25 and set(chosen) < set(city["image_id"])
    assert model.suggest(city.iloc[::-1], 25, strategy)["image_id"].equals(chosen)


def test_strategies_find_what_was_planted(model, city):
    rows = city.iloc[np.repeat([0, 1, 2], [40, 2, 1])].assign(image_id=range(43))
    rows.iloc[-1, rows.columns.get_loc("Car")] = 10_000
    assert model.suggest(rows, 1, "unfamiliar")["image_id"].tolist() == [42]
    assert sorted(np.digitize(model.suggest(rows, 3, "typical")["image_id"], [40, 42])) == [
        0,
        1,
        2,
    ]
    with pytest.raises(UserError, match="from 1 to 43"):
        model.suggest(rows, 44)


def test_suggestions_go_straight_to_calibrate_once_labelled(model, city):
    chosen = model.suggest(city, 40)
    assert chosen["green_view"].isna().all()
    write_rows(Path("to-label.csv"), chosen.assign(green_view=np.linspace(0.8, 0.9, 40), year="2019-20"))
    assert model.calibrate("to-label.csv").calibration.gain.kept


def test_typology_is_calibrated_from_a_global_streetscapes_folder(trained, classifier, prepared):
    assert classifier.calibrate(trained / "data/demo/transfer").calibration.gain.before < 0.6


def test_an_empty_column_and_pixel_counts_are_refused(trained, model, city):
    with pytest.raises(UserError, match="'Car' is empty"):
        model.predict(city.assign(Car=np.nan))
    with pytest.raises(UserError, match="pixel counts"):
        model.predict(trained / "data/demo/transfer/data/parquet/segmentation.parquet")


def test_a_plain_id_is_written_as_it_is_and_no_other_can_run(model, city):
    write_rows(Path("out.csv"), model.predict(city.head(2).assign(image_id=["-Ab3xQ", "-1+cmd()"])))
    assert pd.read_csv("out.csv")["image_id"].tolist() == ["-Ab3xQ", "'-1+cmd()"]

"""predict, calibrate and suggest."""

import shutil
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest

from streetshift.errors import UserError
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.transfer.model import Deployed
from streetshift.use.calibrate import calibrate
from streetshift.use.predict import predict
from streetshift.use.rows import open_table, write_rows
from streetshift.use.suggest import STRATEGIES, suggest


def coverage(rows, model):
    found = predict(rows, model)
    return rows["green_view"].between(found["green_view_low"], found["green_view_high"]).mean()


def test_a_copied_model_gives_the_pipelines_predictions_for_a_table_as_people_save_it(
    trained, model, prepared
):
    test = prepared[prepared["partition"] == "target_test"]
    test.iloc[:, ::-1].rename(columns=str.upper).to_csv("city.csv", sep=";", decimal=",")
    found = predict(Path("city.csv"), shutil.copytree(model, Path("copy")))
    reported = pd.read_parquet(trained / "data/predictions/transfer/primary-best/predictions.parquet")
    np.testing.assert_allclose(
        found["green_view"], reported.query("task == 'green_view'")["value"], atol=1e-6
    )
    assert list(found)[:5] == ["image_id", "green_view", "green_view_low", "green_view_high", "applicable"]
    assert found.geometry.y.tolist() == pytest.approx(test["lat"].tolist()) and set(found["data"]) == {
        "synthetic"
    }


def test_a_global_streetscapes_folder_is_a_table_too(trained, model, prepared):
    found = predict(trained / "data/demo/transfer", model).set_index("image_id")
    assert len(found) == 9000
    np.testing.assert_allclose(
        found.loc[prepared["image_id"], "green_view"], predict(prepared, model)["green_view"], atol=1e-6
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
        sets = predict(rows, classifier)["typology_set"].str.split("|")
        assert np.mean(
            [label in members for label, members in zip(rows["typology"], sets, strict=True)]
        ) == pytest.approx(expected, abs=0.01)


def test_strange_and_empty_rows_are_flagged(model, prepared):
    rows = prepared[prepared["partition"] == "source_train"].dropna(subset="green_view").head(3).copy()
    features = list(rows.columns[rows.columns.get_loc("Bird") :])
    rows.loc[rows.index[1], features], rows.loc[rows.index[2], features[3:]] = 500, np.nan
    assert predict(rows, model)["applicable"].tolist() == [True, False, False]


def test_bad_tables_and_models_are_named(trained, model, city):
    with pytest.raises(UserError, match="lacks columns that the model needs: Bird, Car"):
        predict(city.drop(columns=["Car", "Bird"]), model)
    with pytest.raises(UserError, match=r"'Car', data row 1.*(negative|code for no value)"):
        predict(city.assign(Car=-1), model)
    with pytest.raises(UserError, match="without intervals"):
        predict(city, trained / "models/fits/transfer/linear/green_view/source/seed-42")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.GPKG", "out.geojson"])
def test_every_format_reads_back_with_rows_that_have_no_position(model, city, name):
    rows = city.head(3).assign(image_id=["007", "b", "c"])
    rows.loc[2, ["lat", "lon"]] = np.nan
    found = predict(rows, model)
    write_rows(Path(name), found)
    table = open_table(Path(name))
    assert table.text("image_id").tolist() == ["007", "b", "c"]
    for column in ("green_view", "lat", "applicable"):
        np.testing.assert_allclose(table.numbers(column), found[column].astype(float), atol=1e-6)


def test_a_projected_geodataframe_keeps_its_place(model, city):
    points = gpd.GeoDataFrame(city, geometry=gpd.points_from_xy(city["lon"], city["lat"], crs=4326)).to_crs(
        3857
    )
    np.testing.assert_allclose(predict(points.drop(columns=["lat", "lon"]), model)["lon"], city["lon"])


def test_results_align_with_the_dataframe_given_and_keep_the_ids_in_its_index(model, city):
    whole, some = predict(city, model), city.iloc[[7, 2, 5]]
    assert some.assign(guess=predict(some, model)["green_view"])["guess"].tolist() == pytest.approx(
        whole["green_view"][[7, 2, 5]].tolist(), abs=1e-6
    )
    assert predict(some.set_index("image_id"), model)["image_id"].tolist() == some["image_id"].tolist()
    with pytest.raises(UserError, match="two columns named 'Car'"):
        predict(pd.concat([some, some["Car"]], axis=1), model)


def test_fractions_are_refused_where_the_model_knows_percentages_or_flags(model, city, tmp_path):
    deployed = Deployed.load(model)
    encoding = deployed.model.encoding
    plain = {name: {**fitted, "log1p": False} for name, fitted in encoding.preprocessing.items()}
    unlogged = replace(deployed.model, encoding=encoding.model_copy(update={"preprocessing": plain}))
    for name, unit in {"percent": lambda x: 30 * x.clip(0, 2), "flags": lambda x: x.clip(0, 1)}.items():
        source, rows = (t.assign(**unit(t[encoding.features])) for t in (deployed.source, city))
        replace(deployed, model=unlogged, source=source).save(tmp_path / name)
        assert len(predict(rows, tmp_path / name)) == len(rows)
        with pytest.raises(UserError, match="fraction"):
            predict(rows.assign(**rows[encoding.features] / 100), tmp_path / name)


def test_local_labels_remove_a_planted_bias_restore_coverage_and_foresee_their_gain(model, city):
    city["green_view"] += 0.3
    labelled, fresh = city[:150], city[150:].reset_index(drop=True)
    original = [file_sha256(path) for path in files_under([model])]
    gain = calibrate(labelled, model, Path("local"), ranges={"green_view": (0, 2)}).gain
    before, after = (
        (predict(fresh, m)["green_view"] - fresh["green_view"]).abs().mean() for m in (model, Path("local"))
    )

    assert gain.kept and after < before / 2
    assert gain.reduction["low"] < before - after < gain.reduction["high"]
    assert coverage(fresh, model) < 0.5 and 0.83 < coverage(fresh, Path("local")) < 0.97
    assert "150 local labels" in Path("local/MODEL_CARD.md").read_text()
    assert [file_sha256(path) for path in files_under([model])] == original
    with pytest.raises(UserError, match="already exists"):
        calibrate(labelled, model, Path("local"))


def test_the_estimate_is_out_of_sample(model, city):
    """The model's own answers plus noise leave nothing to learn, though a ridge can fit them."""
    rows = city.sample(40, random_state=0).reset_index(drop=True)
    answers, gains, wide = predict(rows, model)["green_view"], {}, {"mine": (-9, 9)}
    for seed in range(12):
        noise = np.random.default_rng(seed).normal(size=40)
        gains[str(seed)] = calibrate(
            rows.assign(mine=answers + noise), model, str(seed), "mine", ranges=wide
        ).gain
    assert np.mean([gain.reduction["mean"] for gain in gains.values()]) < 0
    dropped = next(name for name, gain in gains.items() if not gain.kept)
    np.testing.assert_array_equal(predict(rows, dropped)["green_view"].clip(0, 1), answers)


def test_classes_are_calibrated_and_checked(classifier, city):
    swapped = city.assign(typology=city["typology"].replace({"green": "Transit ", "transit": "green"}))
    gain = calibrate(swapped[:400], classifier, Path("local")).gain
    fresh = swapped[400:]
    right = [
        (predict(fresh, m)["typology"].to_numpy() == fresh["typology"].str.lower().str.strip()).mean()
        for m in (classifier, Path("local"))
    ]
    assert gain.kept and right[1] > right[0]
    with pytest.raises(UserError, match="'moon' is not one of the model's classes"):
        calibrate(city.assign(typology="moon"), classifier, Path("other"))
    with pytest.raises(UserError, match="needs 20 labelled rows"):
        calibrate(city[:10], classifier, Path("other"))


@pytest.mark.parametrize("method", ["dann", "conditional_adapter", "coral"])
def test_adapting_reads_the_citys_features_and_never_its_labels(model, city, method):
    def adapted(rows, name):
        assert calibrate(rows, model, Path(name), method=method).gain is None
        return predict(city, Path(name))["green_view"]

    with_labels = adapted(city, "a")
    assert with_labels.equals(adapted(city.drop(columns="green_view").iloc[::-1], "b"))
    assert not with_labels.equals(adapted(city.assign(Car=city["Car"] * 9), "c"))


def test_calibrate_says_what_it_needs(model, city):
    with pytest.raises(UserError, match="--method dann"):
        calibrate(city.drop(columns="green_view"), model, Path("out"))
    with pytest.raises(UserError, match="does not adapt"):
        calibrate(city, model, Path("out"), method="direct")
    with pytest.raises(UserError, match="needs 20 rows"):
        calibrate(city[:3], model, Path("out"), method="coral")
    for labels, message in ((100 * city["green_view"], "--scale"), (0, "is the same")):
        with pytest.raises(UserError, match=message):
            calibrate(city.assign(green_view=labels), model, Path("out"))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_suggestions_are_distinct_and_ignore_row_order(model, city, strategy):
    chosen = suggest(city, model, 25, strategy)["image_id"]
    assert chosen.nunique() == 25 and set(chosen) < set(city["image_id"])
    assert suggest(city.iloc[::-1], model, 25, strategy)["image_id"].equals(chosen)


def test_strategies_find_what_was_planted(model, city):
    rows = city.iloc[np.repeat([0, 1, 2], [40, 2, 1])].assign(image_id=range(43))
    rows.iloc[-1, rows.columns.get_loc("Car")] = 10_000
    assert suggest(rows, model, 1, "unfamiliar")["image_id"].tolist() == ["42"]
    assert sorted(np.digitize(suggest(rows, model, 3, "typical")["image_id"].astype(int), [40, 42])) == [
        0,
        1,
        2,
    ]
    with pytest.raises(UserError, match="from 1 to 43"):
        suggest(rows, model, 44)


def test_suggestions_go_straight_to_calibrate_once_labelled(model, city):
    chosen = suggest(city, str(model), 40)
    assert chosen["green_view"].isna().all()
    write_rows(Path("to-label.csv"), chosen.assign(green_view=np.linspace(0.8, 0.9, 40), year="2019-20"))
    assert calibrate("to-label.csv", str(model), "local").gain.kept


def test_typology_is_calibrated_from_a_global_streetscapes_folder(trained, classifier, prepared):
    assert calibrate(trained / "data/demo/transfer", classifier, "local").gain.before < 0.6


def test_an_empty_column_and_pixel_counts_are_refused(trained, model, city):
    with pytest.raises(UserError, match="'Car' is empty"):
        predict(city.assign(Car=np.nan), model)
    with pytest.raises(UserError, match="pixel counts"):
        predict(trained / "data/demo/transfer/data/parquet/segmentation.parquet", model)


def test_a_plain_id_is_written_as_it_is_and_no_other_can_run(model, city):
    write_rows(Path("out.csv"), predict(city.head(2).assign(image_id=["-Ab3xQ", "-1+cmd()"]), model))
    assert pd.read_csv("out.csv")["image_id"].tolist() == ["-Ab3xQ", "'-1+cmd()"]

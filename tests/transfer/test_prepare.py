import numpy as np
import pandas as pd
import pytest
from projects import change_settings, make_project, run_stages

from streetshift.errors import UserError
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.transfer import paths
from streetshift.transfer.data import corpus
from streetshift.transfer.data.corpus import read_crosswalk, to_typology
from streetshift.transfer.data.dataset import TableDataset


def test_the_manifest_accounts_for_every_row(project):
    manifest, rows = (
        pd.read_parquet(paths.manifest_path("primary")),
        pd.read_parquet(paths.rows_path("primary")),
    )
    assert len(manifest) == manifest["image_id"].nunique() == 3000
    placed = manifest[manifest["fate"] != "excluded"]
    assert dict(zip(placed["image_id"], placed["fate"], strict=True)) == dict(
        zip(rows["image_id"], rows["partition"], strict=True)
    )
    assert set(manifest.loc[manifest["fate"] == "excluded", "reason"]) == {
        "over_cap",
        "within_buffer",
        "shares_held_out_sequence",
    }
    assert set(manifest["data"]) == {"synthetic"}


def test_caps_come_after_exclusions(project):
    """Rows that the cap drops from the held-out area still cast their buffer and their sequences."""
    before = pd.read_parquet(paths.manifest_path("primary"))["reason"]
    change_settings(
        project, {"transfer.partition.caps.target_test": 30, "transfer.partition.caps.source_val": 30}
    )
    run_stages(project, "prepare")
    after = pd.read_parquet(paths.manifest_path("primary"))["reason"]
    assert set(before[before != after]) == {"held_out"}


def test_neither_the_tables_row_order_nor_reading_features_setting_by_setting_changes_a_byte(
    project, monkeypatch
):
    monkeypatch.setattr(corpus, "_ROWS_IN_ONE_READ", 1)
    original = [file_sha256(path) for path in files_under([paths.PREPARED])]
    for path in project.glob("data/demo/transfer/data/parquet/*.parquet"):
        pd.read_parquet(path).sample(frac=1, random_state=0).to_parquet(path)
    run_stages(project, "prepare")
    assert [file_sha256(path) for path in files_under([paths.PREPARED])] == original


def test_tasks_get_their_features(project):
    tasks = TableDataset.load().tasks
    assert len(tasks["typology"].features) == 65
    assert set(tasks["typology"].features) - set(tasks["green_view"].features) == {"Vegetation", "Terrain"}


def test_the_composite_reverses_two_dimensions_and_is_standardised_on_source_training_rows(project):
    rows = pd.read_parquet(paths.rows_path("primary")).set_index("image_id")
    perception = (
        pd.read_parquet("data/demo/transfer/data/parquet/perception.parquet")
        .set_index("uuid")
        .reindex(rows.index)
    )
    scores = perception[["Beautiful", "Lively", "Safe", "Wealthy", "Boring", "Depressing"]].to_numpy()
    training = scores[rows["partition"] == "source_train"]
    expected = (
        (scores - np.nanmean(training, axis=0)) / np.nanstd(training, axis=0) @ [1, 1, 1, 1, -1, -1] / 6
    )
    assert np.isnan(expected).any()
    np.testing.assert_allclose(rows["perception_composite"], expected)


def test_the_crosswalk_covers_every_index_and_shared_names_must_agree(project):
    path = project / "data/typology_crosswalk.csv"
    crosswalk = read_crosswalk(path)
    assert (len(crosswalk), crosswalk["name"].nunique()) == (365, 344)
    assert set(crosswalk["typology"].dropna()) == {
        "residential",
        "commercial",
        "industrial",
        "green",
        "transit",
    }
    mapped = to_typology(pd.Series(["market", "sky", None, "unheard_of"], dtype="str"), crosswalk)
    assert mapped.astype("str").fillna("").tolist() == ["commercial", "", "", ""]
    path.write_text(path.read_text().replace("market/indoor,commercial", "market/indoor,"))
    with pytest.raises(UserError, match="stored under the same name"):
        read_crosswalk(path)


def test_the_crosswalk_has_the_official_indices(project, shared_data):
    official = pd.read_csv(shared_data / "places365/categories.csv")
    assert (
        read_crosswalk(project / "data/typology_crosswalk.csv")["name"].tolist()
        == official["stored_name"].tolist()
    )


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """Three cities 4 km wide, one within a single column, and one of twenty rows."""
    generator = np.random.default_rng(0)
    cities = {"Large": (500, 4), "Medium": (400, 4), "=1+1": (300, 4), "Narrow": (600, 0.5), "Tiny": (20, 4)}
    table = pd.concat(
        pd.DataFrame({"city": name, "lat": 1.0 + index, "lon": generator.uniform(0, km / 111.2, size)})
        for index, (name, (size, km)) in enumerate(cities.items())
    ).reset_index(drop=True)
    table = table.assign(
        image_id=table.index, cars=generator.poisson(3, len(table)), score=generator.normal(size=len(table))
    )
    table.to_csv(tmp_path / "table.csv", index=False)
    settings = {
        "transfer.source.path": "table.csv",
        "transfer.cities.source_count": 1,
        "transfer.features": {"columns": "all", "counts": "all", "context": ["lat"], "vegetation": []},
        "transfer.tasks": {"score": {"column": "score", "kind": "regression", "without_vegetation": False}},
        "transfer.partition.caps.source_train": 100,
        "compute.workers": 1,
    }
    monkeypatch.chdir(make_project(tmp_path, settings))
    return tmp_path


def test_the_best_covered_city_that_can_be_split_is_the_source_and_the_rest_have_reasons(plain, capsys):
    run_stages(plain, "prepare")
    roles = {name: city.role for name, city in TableDataset.load().cities["primary"].items()}
    assert roles == {
        "Large": "source",
        "Medium": "target",
        "=1+1": "target",
        "Narrow": "unused",
        "Tiny": "unused",
    }
    assert list(TableDataset.load().tasks) == ["score"]
    printed = capsys.readouterr().out
    assert "Narrow: all of its rows lie in one 1000 m column" in printed and "Tiny: too small" in printed


def test_row_order_changes_no_byte(plain):
    def prepared():
        run_stages(plain, "prepare")
        return [file_sha256(path) for path in files_under([paths.PREPARED])]

    original = prepared()
    pd.read_csv("table.csv", dtype=str).sample(frac=1, random_state=0).to_csv("table.csv", index=False)
    assert prepared() == original


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transfer.cities.source": ["Larg"]}, "transfer.cities.source names 'Larg'"),
        (
            {"transfer.cities.source": ["Large"], "transfer.cities.target": ["large"]},
            "both source and target",
        ),
        ({"transfer.partition.settings.primary.buffer_m": 9000}, "No city can be a source.*within_buffer"),
        ({"transfer.features.context": ["Sky"]}, "transfer.features.context names 'Sky'"),
        ({"transfer.features.columns": ["score"]}, "'score' is in transfer.features.counts, but is negative"),
    ],
)
def test_settings_that_do_not_fit_the_data_are_named(plain, settings, message):
    change_settings(plain, settings)
    with pytest.raises(UserError, match=message):
        run_stages(plain, "prepare")


def test_analyses_without_their_columns_are_recorded_and_city_names_stay_text(plain):
    run = ["vegetation", "composite"]
    change_settings(
        plain,
        {
            "transfer.methods": ["constant"],
            "transfer.sensitivities.methods": [],
            "transfer.sensitivities.run": run,
        },
    )
    run_stages(
        plain, "prepare", "gate", "fit constant", "best", *(f"sensitivity {name}" for name in run), "summary"
    )
    status = pd.read_csv(paths.TABLES / "fits.csv").set_index("analysis")["status"]
    assert status[run].str.startswith("not applicable").all()
    assert set(pd.read_csv(paths.TABLES / "per_city.csv")["city"]) == {"Medium", "'=1+1"}
    assert "synthetic" not in paths.HEADLINE.read_text()


def test_corrected_test_labels_change_what_the_summary_depends_on(plain):
    def run():
        run_stages(plain, "prepare", "gate", "fit constant")
        return [file_sha256(path) for path in files_under([paths.PREDICTIONS])]

    record, predictions = run()
    table = pd.read_csv("table.csv", dtype=str)
    table.loc[table["city"] == "Medium", "score"] = "1"
    table.to_csv("table.csv", index=False)
    new_record, new_predictions = run()
    assert new_predictions == predictions and new_record != record


def edit_table(change):
    change(pd.read_csv("table.csv")).to_csv("table.csv", index=False)


def test_a_constant_target_is_refused_by_name(plain):
    edit_table(lambda t: t.assign(score=np.where(t.index % 2, 0.5, np.nan)))
    with pytest.raises(UserError, match=r"table.csv, column 'score': every row with a value has 0.5"):
        run_stages(plain, "prepare")


def test_caps_keep_scarce_labels_and_an_unlabelled_city_takes_no_role(plain):
    edit_table(lambda t: t.assign(score=t["score"].where((t["city"] != "Large") & (t.index % 5 < 3))))
    change_settings(plain, {"transfer.partition.caps.source_train": 220})
    run_stages(plain, "prepare")
    cities = TableDataset.load().cities["primary"]
    assert cities["Medium"].role == "source" and "0 target_test rows with a label" in cities["Large"].reason
    over_cap = pd.read_parquet(paths.manifest_path("primary")).query("reason == 'over_cap'")
    assert len(over_cap) and over_cap["score_missing"].all()


def test_one_city_is_left_to_be_a_target(plain):
    change_settings(plain, {"transfer.cities.source_count": 3})
    run_stages(plain, "prepare")
    assert TableDataset.load().with_role("primary", "target") == ["=1+1"]


def test_sequence_numbers_may_restart_in_every_city(plain):
    def fates(sequence_of):
        edit_table(lambda t: t.assign(sequence_id=sequence_of(t, (t["lon"].rank(pct=True) * 40).astype(int))))
        run_stages(plain, "prepare")
        return pd.read_parquet(paths.manifest_path("primary"))["reason"].tolist()

    edit_table(lambda t: t.assign(lat=3 * t["lat"], lon=t["lon"].where(t["city"] != "Medium", t["lon"] / 2)))
    assert fates(lambda t, number: number) == fates(lambda t, number: t["city"] + number.astype(str))


def test_perception_columns_that_the_sources_lack_do_not_stop_the_gate(plain):
    dimensions = ["Beautiful", "Lively", "Safe", "Wealthy", "Boring", "Depressing"]
    edit_table(lambda t: t.assign(**dict.fromkeys(dimensions, t["score"].where(t["city"] == "Medium"))))
    run_stages(plain, "prepare", "gate")
    assert list(TableDataset.load().tasks) == ["score"]


def test_the_composites_own_dimensions_are_not_its_features(plain):
    edit_table(lambda t: t.assign(calm=np.random.default_rng(1).random(len(t))))
    change_settings(plain, {"transfer.composite": {"positive": ["Calm"], "reversed": []}})
    run_stages(plain, "prepare", "gate")
    assert TableDataset.load().tasks["perception_composite"].features == ["cars"]


def test_a_method_that_is_switched_off_leaves_nothing_and_candidates_follow_their_weights(plain):
    edit_table(lambda t: t.assign(score=np.where(t["score"] > -1, "usual", "other")))
    change_settings(
        plain, {"transfer.methods": ["constant", "linear"], "transfer.tasks.score.kind": "classification"}
    )
    run_stages(plain, "prepare", "gate", "fit constant", "fit linear")
    candidates = paths.CANDIDATES / "linear.parquet"
    predictions, content = pd.read_parquet(candidates), candidates.read_bytes()

    change_settings(plain, {"transfer.methods": ["linear"], "transfer.options.linear.penalties": [7]})
    run_stages(plain, "fit linear", "best", "summary")
    assert pd.read_parquet(candidates).equals(predictions) and candidates.read_bytes() != content
    assert not [*plain.glob("models/**/*constant*"), *plain.glob("data/**/*constant*")]

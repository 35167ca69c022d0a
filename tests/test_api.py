"""The Python API, on the small models in stored/."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from typer.testing import CliRunner
from use.survey import rated_streets

import streetshift
from streetshift import UserError, audit, load, map_means, rate
from streetshift.cli import app
from streetshift.lifelong.model import DeployedLifelong
from streetshift.runtime import jobs
from streetshift.runtime.methods import MethodCode
from streetshift.use import score as scoring
from streetshift.vision.backbones.files import ModelFiles
from streetshift.vision.embedding import Embedder

STORED = Path(__file__).parent / "stored/version-1"
PHOTOS = sorted((STORED / "photos").iterdir())
ON_CPU = {"device": "cpu", "precision": "float32"}
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tables():
    return load(STORED / "direct")


@pytest.fixture
def photos():
    return load(STORED / "analytic", threads=1, **ON_CPU)


@pytest.fixture
def streets():
    return pd.read_csv(STORED / "streets.csv")


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def python(script):
    search = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": search},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_import_is_light_and_its_names_can_be_found():
    script = "import sys, streetshift; streetshift.UserError; print(*dir(streetshift), *sys.modules)"
    seen = set(python(script).split())
    assert {"load", "rate", "audit", "map_means"} < seen and not {"numpy", "pandas", "torch"} & seen

    for_type_checkers = {}
    exec(Path(streetshift.__file__).with_suffix(".pyi").read_text(), for_type_checkers)
    declared = {name: value for name, value in for_type_checkers.items() if not name.startswith("_")}
    assert declared == {name: getattr(streetshift, name) for name in streetshift.__all__}
    assert not hasattr(streetshift, "score")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load(), "Give a model's folder"),
        (lambda: load("nowhere"), "nowhere is not a saved model"),
        (lambda: load(STORED / "direct", device="gpu"), "device cannot be 'gpu'. It takes auto, cpu"),
        (lambda: load(STORED / "direct", threads=-1), "threads cannot be -1"),
        (lambda: load(STORED / "direct").predict([]), "list of paths is empty"),
        (lambda: load(STORED / "direct").predict(np.zeros((3, 3))), "found ndarray"),
        (lambda: load(STORED / "direct").predict({"trees": [1]}), "found dict"),
        (lambda: load(STORED / "analytic").absorb(PHOTOS), "one manifest or folder"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_a_damaged_model_is_called_by_the_users_name_for_it():
    shutil.copytree(STORED / "analytic", "mine")
    Path("mine/weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"^mine is damaged"):
        load("mine")


def test_advice_on_an_option_comes_with_the_argument(tables, streets):
    with pytest.raises(UserError) as refused:
        tables.predict(streets.drop(columns="sky"))
    assert refused.value.__notes__ == ['In Python, --columns is columns={"NAME": "COLUMN"}']
    with pytest.raises(UserError) as refused:
        map_means(streets, "kind")
    assert refused.value.__notes__ == ["In Python, --share-of is share_of=..."]


def test_save_replaces_only_a_model_and_only_by_force(tables, photos):
    tables.save("out")
    with pytest.raises(UserError, match="force=True"):
        photos.save("out")
    photos.save(Path("out"), force=True)
    assert load("out").dimensions == ["safe", "lively"]
    Path("out/thesis.txt").touch()
    with pytest.raises(UserError, match=r"also holds thesis\.txt"):
        tables.save("out", force=True)


def test_force_does_not_delete_a_repository_inside_a_model(tables):
    tables.save("kept")
    Path("kept/.git").mkdir()
    with pytest.raises(UserError, match=r"also holds \.git"):
        tables.save("kept", force=True)


def test_a_model_for_tables_outlives_its_folder(tables, streets, monkeypatch):
    model = load(shutil.copytree(STORED / "direct", "mine"))
    shutil.rmtree("mine")
    monkeypatch.chdir(tempfile.mkdtemp(dir="."))
    model.calibrate(streets, method="coral").save("local")
    assert model.predict(streets).equals(tables.predict(streets))
    assert not load("local").predict(streets).equals(tables.predict(streets))


def test_a_model_for_photos_outlives_its_folder_with_its_backbone_and_ledger(photos, tmp_path, monkeypatch):
    town, before = rated_streets(tmp_path, range(50), "Town"), photos.score(PHOTOS)
    taught = photos.absorb(town, force=True)
    assert taught.cities == [*photos.cities, "Town"] == taught.comparison["city"].tolist()
    assert photos.score(PHOTOS).equals(before) and not taught.score(PHOTOS).equals(before)
    taught.save("mine")

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    model = load("mine", threads=1, **ON_CPU)
    shutil.rmtree("mine")
    monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
    assert model.score(PHOTOS).equals(taught.score(PHOTOS))
    with pytest.raises(UserError, match="No photo is left to learn"):
        model.absorb(town)
    model.save("again")
    assert Path("again/ledger/model.json").is_file() and Path("again/backbone/config.json").is_file()

    assert list(scratch.glob("streetshift-*"))
    del model
    gc.collect()
    assert not list(scratch.glob("streetshift-*"))


def test_a_few_photos_start_no_worker_and_a_second_call_reads_no_model(monkeypatch):
    model = load(STORED / "hvsp_ll", threads=4, **ON_CPU)
    monkeypatch.delattr(jobs, "Parallel")
    monkeypatch.delattr(DeployedLifelong, "load")
    first = model.score(PHOTOS)
    monkeypatch.delattr(ModelFiles, "weights")
    assert model.score(PHOTOS).equals(first)


def test_a_large_job_of_a_model_in_memory_resumes_and_runs_on_workers(photos, tmp_path, monkeypatch):
    expected = photos.score(PHOTOS)
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(scoring, "_PHOTOS_A_PART", 2)
    seen, frame, stop_at = [], Embedder.frame, [PHOTOS[4]]

    def watched(embedder, path):
        if path in stop_at:
            raise KeyboardInterrupt
        seen.append(path)
        return frame(embedder, path)

    monkeypatch.setattr(Embedder, "frame", watched)
    with pytest.raises(KeyboardInterrupt):
        photos.score(PHOTOS)
    seen.clear(), stop_at.clear()
    # As in a new session.
    resumed = load(STORED / "analytic", threads=1, **ON_CPU).score(PHOTOS)
    assert seen == [PHOTOS[4]]

    seen.clear()
    model = load(STORED / "analytic", threads=2, **ON_CPU)
    model._in_memory.saved()
    shutil.rmtree(tmp_path / "cache")
    shared = model.score(PHOTOS)
    assert not seen and shared.equals(resumed)
    np.testing.assert_allclose(shared["safe"], expected["safe"], atol=1e-4)


def test_photos_come_as_any_collection_of_paths(photos):
    by_name = photos.score(str(STORED / "photos")).set_index("image_id")["safe"]
    mixed = photos.score([str(PHOTOS[3]), STORED / "photos"])
    assert mixed["image_id"].tolist() == list(map(str, [PHOTOS[3], *PHOTOS]))
    assert mixed["safe"].tolist() == [by_name[PHOTOS[3].name], *by_name]
    assert len(photos.score((STORED / "photos").glob("*.png"))) == len(PHOTOS)
    assert photos.score(pd.Series(PHOTOS[:2], index=[7, 3])).index.tolist() == [7, 3]


def test_a_listed_photos_id_is_its_path_as_it_was_given(photos):
    shutil.copy(STORED / "photos/photo-00.png", "a.png")
    assert photos.score(["./a.png"])["image_id"].tolist() == ["./a.png"]


def test_a_skipped_photo_is_warned_of_and_listed(photos):
    manifest = pd.DataFrame({"image_id": [7, 8], "path": [PHOTOS[0], "gone.jpg"]})
    with pytest.warns(UserWarning, match="Skipped 1 of 2 photos, such as 8: .*does not exist") as caught:
        scores = photos.score(manifest)
    assert caught[0].filename == __file__
    assert scores["image_id"].tolist() == [7] and list(scores.attrs["skipped"]) == [8]
    pd.concat([scores, scores]).to_parquet("scores.parquet")


def test_several_tables_are_one_if_they_are_alike(tables, streets):
    streets[:8].to_csv("a.csv", index=False)
    streets[8:].iloc[:, ::-1].to_csv("b.csv", index=False)
    assert tables.predict(["a.csv", Path("b.csv")]).equals(tables.predict(STORED / "streets.csv"))
    streets[8:].to_csv("commas.csv", index=False, sep=";", decimal=",")
    streets[8:].drop(columns="sky").to_csv("narrow.csv", index=False)
    for other, message in (("commas.csv", "differ in format"), ("narrow.csv", "has the column 'sky'")):
        with pytest.raises(UserError, match=message):
            tables.predict(["a.csv", other])


IDS = {
    "integers": pd.Series(range(2**60, 2**60 + 20)),
    "small integers": pd.Series(range(20), dtype="uint8"),
    "categories": pd.Series([f"c{number}" for number in range(20)], dtype="category"),
    "leading zeros": pd.Series([f"{number:03}" for number in range(20)]),
    "digits": pd.Series(map(str, range(20))),
}


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_ids_keep_their_type(tables, photos, streets, ids):
    streets = streets.assign(image_id=ids, path=list(map(str, PHOTOS * 4)))
    streets.to_parquet("streets.parquet")
    for given in (streets, streets.set_index("image_id"), "streets.parquet"):
        for found in (tables.predict(given), tables.suggest(given, 20), photos.score(given)):
            assert found["image_id"].dtype == ids.dtype
            merged = streets.merge(found, on="image_id", validate="1:1")
            assert len(merged) == 20 and merged["lat_x"].equals(merged["lat_y"])


def test_ids_in_text_are_integers_if_that_loses_nothing_and_a_commands_are_always_text(tables, streets):
    too_long = pd.Series(map(str, range(2**63, 2**63 + 20)))
    for ids in (IDS["leading zeros"], IDS["integers"], too_long):
        streets.assign(image_id=ids).to_csv("streets.csv", index=False)
        assert tables.predict("streets.csv")["image_id"].equals(ids)
        command(f"predict streets.csv --model {STORED / 'direct'} --out out.parquet")
        assert pd.read_parquet("out.parquet")["image_id"].equals(ids.astype("str"))


@pytest.mark.parametrize("ids", [IDS["integers"][:3], IDS["leading zeros"][:3]])
def test_ratings_merge_with_their_photos_from_any_source(ids):
    votes = pd.DataFrame(
        {"left": [*ids] * 4, "right": [*np.roll(ids, 1)] * 4, "winner": ["left", "right"] * 6}
    )
    votes.to_csv("votes.csv", index=False)
    votes.to_parquet("votes.parquet")
    for given in (votes, "votes.csv", "votes.parquet"):
        assert rate(given)["image_id"].equals(ids)
    with pytest.raises(UserError, match="In Python, --columns is"):
        rate(votes.rename(columns={"left": "x"}))
    with pytest.raises(UserError, match="one file or DataFrame"):
        rate(["votes.csv"])


def test_areas_codes_keep_their_type(streets):
    boxes = [shapely.box(19, 9, 22, 10.5), shapely.box(19, 10.5, 22, 20)]
    tracts = gpd.GeoDataFrame({"code": [3600001, 3600002]}, geometry=boxes, crs=4326)
    assert (
        len(tracts.merge(map_means(streets, "shade", tracts, "code"), left_on="code", right_on="area_name"))
        == 2
    )
    result = audit(pd.concat([streets] * 2), "shade", "trees", tracts, "code")
    assert result.groups["group"].tolist() == tracts["code"].tolist()
    assert any(f"is in {code}:" in result.findings[1] for code in tracts["code"])


def renamed(model, task):
    deployed = model.deployed
    source, facts = deployed.source.rename(columns={model.task: task}), {"task": task, "column": task}
    return replace(model, deployed=replace(deployed, source=source, facts=deployed.facts | facts))


@pytest.mark.parametrize("task", ["area", "length", "geometry"])
def test_no_column_is_hidden_by_a_property_and_files_keep_their_names(tables, streets, task):
    model = renamed(tables, task)
    found, chosen = model.predict(streets), model.suggest(streets, 20)
    cells = map_means(found)
    for frame in (found, chosen, cells):
        assert all(getattr(frame, name).equals(frame[name]) for name in frame if name != "mean")
    assert found[f"{task}_"].equals(tables.predict(streets)["shade"]) and set(cells["outcome"]) == {task}
    labelled = chosen.assign(**{f"{task}_": streets["shade"]})
    assert model.calibrate(labelled).calibration == tables.calibrate(streets).calibration

    model.save("model")
    command(f"predict {STORED / 'streets.csv'} --model model --out out.csv")
    written = "geometry_" if task == "geometry" else task
    assert list(pd.read_csv("out.csv"))[1:3] == [written, f"{task}_low"]


def test_results_display_with_users_text_as_text(tables, photos, streets):
    model = renamed(tables, SCRIPT)
    local = model.calibrate(streets, "shade")
    result = audit(streets.assign(city=SCRIPT), "shade", "trees")
    noted = replace(photos, comparison=pd.DataFrame({"city": [SCRIPT]}), notes=(SCRIPT,))
    for shown in (model, result, noted):
        assert "<script" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()
    assert repr(local) == f"<TableModel: {SCRIPT} by direct, from 3 features, calibrated>"
    assert repr(photos).startswith("<PhotoModel: safe, lively by analytic, from ")
    assert all(city in photos._repr_html_() for city in photos.cities)
    assert "20 of 20 rows are audited" in repr(result) and "<table" in result._repr_html_()
    assert all("On 20 local labels" in shown._repr_html_() for shown in (local, local.calibration))


def own_code(study, method, marker):
    source = f"open({str(marker)!r}, 'w').close()\nfrom streetshift.{study}.methods.{method} import METHOD\n"
    return MethodCode(study, "mine", source)


def test_a_models_own_code_runs_only_if_it_is_trusted(tables, photos, tmp_path, monkeypatch):
    marker, table = tmp_path / "ran", STORED / "streets.csv"
    fitted = replace(tables.deployed.model, code=own_code("transfer", "direct", marker))
    replace(tables.deployed, model=fitted).save(Path("for-tables"))
    learner = photos.deployed.learner
    learner.recipe = replace(learner.recipe, code=own_code("lifelong", "analytic", marker))
    photos.save("for-photos")
    rated_streets(tmp_path, range(50), "Town").to_csv("town.csv", index=False)
    lines = [
        f"predict {table} --model for-tables --out predicted.csv",
        f"suggest {table} --model for-tables --count 5 --out chosen.csv",
        f"calibrate {table} --model for-tables --out calibrated",
        f"score {PHOTOS[0]} --model for-photos --out scores.csv",
        "absorb town.csv --model for-photos --threads 1 --force --out taught",
    ]

    marker.unlink(missing_ok=True)
    for line in lines:
        with pytest.raises(UserError, match=r"for-\w+/method\.py.*--trust-code"):
            command(line)
    for folder, trust in (("for-tables", False), ("for-photos", False), ("for-photos", "no")):
        with pytest.raises(UserError, match=f"^{folder} .*trust_code=True"):
            load(folder, trust_code=trust)
    assert not marker.exists()

    assert all(command(f"{line} --trust-code").exit_code == 0 for line in lines) and marker.exists()
    for made in ("calibrated", "taught"):
        with pytest.raises(UserError, match="--trust-code"):
            load(made)
    monkeypatch.setattr(scoring, "_PHOTOS_A_PART", 2)
    assert len(load("for-photos", trust_code=True, threads=2, **ON_CPU).score(PHOTOS)) == len(PHOTOS)


EVERY_VERB = """
import gc, json, logging, os, pickle, random, signal, warnings
from pathlib import Path

# What other libraries do as they are imported is not ours to undo.
import geopandas, great_expectations, pandas, sklearn.cluster, sklearn.linear_model
import numpy, threadpoolctl, torch, torch._dynamo
from use.survey import rated_streets

def state():
    return {
        "folder": os.getcwd(),
        "environment": dict(os.environ),
        "random": random.getstate(),
        "numpy": pickle.dumps(numpy.random.get_state()),
        "torch": [torch.get_rng_state().tolist(), torch.is_grad_enabled(), torch.get_default_dtype()],
        "threads": {torch.get_num_threads(), *(x["num_threads"] for x in threadpoolctl.threadpool_info())},
        "filters": list(warnings.filters),
        "collector": [gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()],
        "logging": [logging.root.level, list(logging.root.handlers)],
        "interrupt": signal.getsignal(signal.SIGINT),
    }

town = rated_streets(Path.cwd(), range(50), "Town")
streets = pandas.read_csv(STORED + "/streets.csv")
votes = pandas.DataFrame({"left": [*"abc"] * 4, "right": [*"bca"] * 4, "winner": ["left", "right"] * 6})
torch.set_num_threads(3)
threadpoolctl.threadpool_limits(3)
changed, before = [], state()
for step in '''
import streetshift
tables = streetshift.load(STORED + "/direct")
predicted = tables.predict(streets)
tables.suggest(streets, 3, "typical")
tables.calibrate(streets)
tables.calibrate(streets, method="dann").save("tables")
photos = streetshift.load(STORED + "/hvsp_ll", threads=1)
photos.score(town[:3])
photos.score(town)
photos.absorb(town, force=True).save("photos")
streetshift.rate(votes)
streetshift.audit(streets.assign(city="one"), "shade", "trees")
streetshift.map_means(predicted)
'''.strip().splitlines():
    exec(step)
    after = state()
    changed += [f"{step}: {name}" for name in before if before[name] != after[name]]
    before = after
Path("changed.json").write_text(json.dumps(changed))
"""


def test_no_verb_prints_or_changes_the_programs_state():
    printed = python(f"STORED = {str(STORED)!r}\n{EVERY_VERB}")
    assert (json.loads(Path("changed.json").read_text()), printed) == ([], "")

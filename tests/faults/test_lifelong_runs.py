"""`dvc repro` of a tiny lifelong study, killed twice, and then with a photo changed."""

import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from commands import Terminal, finished_units, outputs, stages_run
from lifelong_data.support import street, write_manifest, write_photo
from projects import TINY_LIFELONG, change_settings, make_project, run_stages, tiny_backbone
from safetensors.numpy import load_file, save_file

from streetshift.errors import UserError
from streetshift.project.create import create_project
from streetshift.project.fingerprints import write_fingerprints
from streetshift.project.params import Request
from streetshift.project.repository import changed_stages
from streetshift.project.snapshots import ingest_data
from streetshift.runtime.files import WORK, read_json
from streetshift.runtime.hashing import file_sha256

SETTINGS = TINY_LIFELONG | {"lifelong.backbone.name": "../tiny-backbone"}
del SETTINGS["photos.bounds"]
REPRODUCE = "dvc repro lifelong_fit"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cities = (street(city, lat=10 * number) for number, city in enumerate(["Lund", "Pune", "Cali"]))
    return write_manifest(Path("photos"), *cities).parent


def create(name, data, *, link):
    assignments = tuple(f"{key}={value}" for key, value in SETTINGS.items())
    create_project(Path(name), Request("lifelong", data, assignments=assignments, link=link))
    return Path(name).resolve()


def scores(project):
    rows = pd.read_parquet(project / "data/predictions/lifelong/fits/hvsp_ll.parquet")
    return rows.query("partition == 'test' and view == 'plain' and stream == 'main' and step == 3").set_index(
        "image_id"
    )["score:safe"]


def test_a_run_goes_on_from_the_last_batch_and_city_and_sees_a_changed_photo(photos, tmp_path, monkeypatch):
    tiny_backbone(tmp_path / "tiny-backbone")
    unbroken, project = create("unbroken", photos, link=True), create("project", photos, link=True)
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "other-tokens"))
    run_stages(unbroken, "rate", "prepare", "gate", "embed", "fit hvsp_ll", study="lifelong")
    terminal = Terminal(tmp_path / "home")

    def batches():
        return finished_units(terminal.home / "tokens", "*.safetensors")

    def cities():
        return finished_units(project / WORK / "lifelong", "model/weights.safetensors")

    with terminal.paused(REPRODUCE, project, before=r"home/tokens/.*\.safetensors$", after=1):
        pass
    first_batch = batches()
    with terminal.paused(REPRODUCE, project, before=r"work/lifelong/.*/model$", after=1):
        pass
    first_city = cities()
    terminal.run(REPRODUCE, project)
    assert len(first_batch) == 1 and first_batch.items() < batches().items()
    assert len(first_city) == 1 and first_city.items() < cities().items() and len(cities()) == 3
    assert outputs(project) == outputs(unbroken)

    before = scores(project)
    changed = before.index[0]
    write_photo(photos / f"images/{changed}.png", look="another street")
    terminal.run(REPRODUCE, project)
    assert (scores(project) - before).abs().idxmax() == changed and scores(project)[changed] != before[
        changed
    ]
    assert terminal.recorded("contacts") == []


def test_new_weights_in_a_folder_rerun_the_fits_that_use_them_and_no_others(photos, tmp_path):
    shared = tiny_backbone(tmp_path / "tiny-backbone")
    own = shutil.copytree(shared, tmp_path / "own-backbone")
    project, terminal = create("project", photos, link=True), Terminal(tmp_path / "home")
    options = {"backbone": {"name": str(own), "side": 28}, "epochs": 1, "city_blocks": [2]}
    settings = {f"lifelong.method.dualprompt.{name}": value for name, value in options.items()}
    change_settings(project, settings | {"lifelong.methods": ["probe", "dualprompt"]})

    stages = ("lifelong_embed", "lifelong_fit")

    def retrain(folder):
        weights = load_file(path := folder / "model.safetensors")
        save_file({name: 2 * values for name, values in weights.items()}, path)

    def fitted_on(method):
        model = read_json(project / f"models/lifelong/methods/{method}/model.json")
        return model["description"]["backbone_fingerprint"]

    with chdir(project):
        write_fingerprints()
        run_stages(
            project, "rate", "prepare", "gate", "embed", "fit probe", "fit dualprompt", study="lifelong"
        )
        terminal.run(f"dvc commit --force {' '.join(stages)}", project)
        before = fitted_on("probe")
        assert changed_stages(*stages) == []
        retrain(own)
        printed = terminal.run(f"dvc repro --single-item {' '.join(stages)}", project)
        assert stages_run(printed) == ["lifelong_embed@main", "lifelong_fit@main-dualprompt"]
        assert fitted_on("probe") == before != fitted_on("dualprompt") and changed_stages(*stages) == []
        retrain(shared)
        assert changed_stages(*stages) == ["lifelong_embed@main"]
        run_stages(project, "embed", study="lifelong")
        assert "lifelong_fit@main-probe" in changed_stages(*stages)


def test_a_changed_photo_reaches_a_snapshot_by_ingest(photos, tmp_path, monkeypatch):
    project, photo = create("project", photos, link=False), tmp_path / photos / "images/Lund-00.png"
    terminal = Terminal(tmp_path / "home")
    monkeypatch.chdir(project)
    for look in ("a street", "another street"):
        write_photo(photo, look)
        ingest_data(tmp_path / photos, None)
        terminal.run("dvc repro lifelong_prepare", project)
        images = pd.read_parquet("data/prepared/lifelong/images.parquet").set_index("image_id")
        assert images.at["Lund-00", "sha256"] == file_sha256(photo)


def test_photos_that_dvc_would_not_watch_cannot_be_linked(photos, monkeypatch):
    by_hand = make_project(
        Path("by-hand"), {"photos.source": "../photos/manifest.csv", "photos.indicator": None}
    )
    monkeypatch.setenv("DVC_STAGE", "lifelong_rate@main")
    with pytest.raises(UserError, match=r"photos/images lie outside \.\./photos/manifest\.csv"):
        run_stages(by_hand, "rate", study="lifelong")
    with pytest.raises(UserError, match=r"photos/images lie outside photos/manifest\.csv"):
        create("project", photos / "manifest.csv", link=True)
    (photos / "images").symlink_to(Path(shutil.move(photos / "images", "elsewhere")).resolve())
    with pytest.raises(UserError, match="photos/images is a link to a folder"):
        create("project", photos, link=True)

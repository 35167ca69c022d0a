from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from projects import TINY_TRANSFER, make_project, run_stages, tiny_backbone
from use.survey import rated_streets, train

from streetshift import load


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A project with deployed linear models for both tasks."""
    settings = {
        "transfer.demo": {"rows": 9000, "cities": 4, "missing_share": 0.01, "format": "parquet", "seed": 1},
        "transfer.partition.caps": dict.fromkeys(TINY_TRANSFER["transfer.partition.caps"], 600),
        "transfer.methods": ["linear"],
    }
    root = make_project(tmp_path_factory.mktemp("trained"), TINY_TRANSFER | settings)
    run_stages(root, "demo", "prepare", "gate", "fit linear", "best", "summary")
    return root


@pytest.fixture
def folder(trained):
    return trained / "models/transfer/green_view/best"


@pytest.fixture
def model(folder):
    return load(folder)


@pytest.fixture
def classifier(trained):
    return load(trained / "models/transfer/typology/best")


@pytest.fixture
def prepared(trained, tmp_path):
    """The prepared rows. The test runs outside the project."""
    with chdir(tmp_path):
        yield pd.read_parquet(trained / "data/prepared/transfer/primary.parquet")


@pytest.fixture
def city(prepared):
    return (
        prepared[prepared["city"] == "Synthetic 03"]
        .dropna(subset=["green_view", "typology"])
        .reset_index(drop=True)
    )


@pytest.fixture(scope="session")
def rated_photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("survey")
    return rated_streets(root, range(150), np.repeat(list("ABC"), 50)), tiny_backbone(root / "backbone")


@pytest.fixture(scope="module")
def survey(rated_photos):
    """Three cities' rated photos, and a backbone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STREETSHIFT_CACHE", str(rated_photos[1].with_name("cache")))
        yield rated_photos


@pytest.fixture(scope="module")
def photo_model(survey, tmp_path_factory):
    return train(tmp_path_factory.mktemp("project"), survey, "analytic", list("ABC"))

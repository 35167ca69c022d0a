from contextlib import chdir

import pandas as pd
import pytest
from projects import TINY_TRANSFER, make_project, run_stages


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
def model(trained):
    return trained / "models/transfer/green_view/best"


@pytest.fixture
def classifier(trained):
    return trained / "models/transfer/typology/best"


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

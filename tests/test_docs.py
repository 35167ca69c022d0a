"""The manual against the product."""

import re
from importlib import import_module

import geopandas as gpd
import pandas as pd
import pytest
import typer.main
from commands import Terminal, stages_run

from streetshift.cli import app
from streetshift.runtime.environment import TEMPLATE
from streetshift.settings.base import PARAMS, read_params

DOCS = TEMPLATE / "docs"


def follow(tutorial, folder, **variables):
    script = "".join(re.findall(r"```sh\n(.*?)```", (DOCS / tutorial).read_text(), re.DOTALL))
    with Terminal(folder / "home").start(script, folder, **variables) as job:
        return job.finish()


def test_the_analysts_tutorial_goes_from_init_to_a_map(tmp_path):
    printed = follow("tutorial-analyst.md", tmp_path)
    assert "sampling noise" in printed and "held out by area" in printed

    cells = gpd.read_file(tmp_path / "tutorial/map/map.gpkg")
    city = pd.read_csv(tmp_path / "tutorial/city.csv")
    assert cells["images"].sum() == len(city)
    assert abs((cells["mean"] * cells["images"]).sum() / len(city) - city["green_view"].mean()) < 0.02
    assert "(synthetic)" in (tmp_path / "tutorial/map/map.html").read_text()


def test_the_researchers_tutorial_goes_from_a_question_to_an_archive(tmp_path):
    # As on one core: each further worker imports PyTorch again. The analyst's tutorial has all the cores.
    printed = follow("tutorial-researcher.md", tmp_path, LOKY_MAX_CPU_COUNT="1")
    assert re.search(r"^green_view,direct,50,.*mae,", printed, re.MULTILINE)
    stages = stages_run(printed)
    assert (stages.count("transfer_prepare@main"), stages.count("transfer_fit@main-direct")) == (1, 2)
    assert (tmp_path / "results.zip").is_file()


def names_of(command, words=()):
    if not hasattr(command, "commands"):
        return {" ".join(words)}
    return set().union(*(names_of(inner, (*words, name)) for name, inner in command.commands.items()))


def test_every_command_and_section_of_settings_is_listed():
    tables = "".join(re.findall(r"^\|.*", (DOCS / "commands.md").read_text(), re.MULTILINE))
    assert set(re.findall(r"`(.*?)`", tables)) - {"dvc repro", PARAMS.name} == names_of(
        typer.main.get_command(app)
    )
    listed = re.findall(r"^\| `([a-z_]+)` \|", (DOCS / "settings.md").read_text(), re.MULTILINE)
    assert set(listed) == set(read_params(TEMPLATE / PARAMS))


@pytest.mark.parametrize("page", [TEMPLATE / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_import_in_the_manual_works():
    pages = "".join(page.read_text() for page in [TEMPLATE / "README.md", *DOCS.glob("*.md")])
    imports = re.findall(r"^from (streetshift\S*) import (.*)", pages, re.MULTILINE)
    assert imports
    for module, names in imports:
        assert set(names.split(", ")) <= set(vars(import_module(module))), module

"""The report of a tiny demo, run by every study's real stages, in which three cities have awkward names."""

import base64
import csv
import io
import re
import shutil
import subprocess
from contextlib import chdir, redirect_stdout
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pandas as pd
import pytest
from dvc.repo import Repo
from playwright.sync_api import sync_playwright
from projects import TINY_TRANSFER, change_settings, tiny_backbone
from ruamel.yaml import YAML
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.project.create import create_project
from streetshift.project.request import Request
from streetshift.report.compose import compose
from streetshift.report.evidence import Pairing
from streetshift.report.files import named_exhibits
from streetshift.report.results import Results, where
from streetshift.report.stages.write import REPORT, run
from streetshift.report.wording import number
from streetshift.runtime.files import read_json

FORMULA, SCRIPT, MATHS = "=1+1", "<script>", r"$\frac$ [/b] 東京"
CITIES = {1: "Synthetic 01", 2: FORMULA, 3: SCRIPT, 4: MATHS}
GENERATORS = ("streetscapes", "scenes_survey", "census", "census_images")
SETTINGS = TINY_TRANSFER | {
    "transfer.methods": ["constant", "direct", "dann"],
    "transfer.further_methods": ["direct", "dann"],
    "transfer.partition.further": ["buffer_50"],
    "transfer.continuation.parents": ["direct"],
    "transfer.sensitivities.methods": ["dann"],
    "transfer.sensitivities.run": ["vegetation"],
    "photos.demo.cities": 3,
    "photos.demo.images_per_city": 30,
    "photos.bounds": {"safe": [0, 50], "lively": [0, 50]},
    "lifelong.backbone": {"name": "../backbone", "side": 28},
    "lifelong.methods": ["hvsp_ll", "probe"],
    "lifelong.method.hvsp_ll.anchors": {"macro": 2, "meso": 2, "micro": 2},
    "lifelong.experiments": ["ablations", "sensitivity"],
    "lifelong.experiment.ablations.seeds": 1,
    "lifelong.experiment.sensitivity.equity_weights": [0.6],
    "lifelong.experiment.sensitivity.retention_weights": [1.2],
    "lifelong.experiment.sensitivity.spread_weights": [0.0],
    "lifelong.seeds": 1,
    "lifelong.training.epochs": 1,
    "lifelong.explain.photos": 1,
    "income.models.names": ["ridge"],
    "income.outcomes": ["V06004"],
    "income.windows": ["all"],
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The project, and what its report stage printed. Tests change only copies of it."""
    folder = tmp_path_factory.mktemp("demo")
    root = folder / "project"
    tiny_backbone(folder / "backbone")
    create_project(root, Request(assignments=tuple(f"{key}={value}" for key, value in SETTINGS.items())))
    with pytest.MonkeyPatch.context() as patch, chdir(root):
        patch.setenv("STREETSHIFT_CACHE", str(folder / "cache"))
        for generator in GENERATORS:
            patch.setattr(f"streetshift.sources.demo.{generator}.synthetic_city", CITIES.get)
        with Repo() as repo:
            commands = [stage.cmd.split()[1:] for stage in repo.index.stages]
        for study, stage, *arguments in (words for words in commands if len(words) > 1):
            import_module(f"streetshift.{study}.stages.{stage}").run(*arguments)
        with redirect_stdout(io.StringIO()) as printed:
            run()
    return root, printed.getvalue()


@pytest.fixture
def project(demo, tmp_path, monkeypatch):
    root = shutil.copytree(demo[0], tmp_path / "copy")
    monkeypatch.chdir(root)
    return root


def only(project, *studies):
    """The other studies' files stay, as they do when a user switches a study off."""
    names = ("transfer", "lifelong", "income")
    change_settings(project, {f"studies.{name}": ["main"] * (name in studies) for name in names})


def embedded(demo, media):
    page = (demo[0] / REPORT).read_text()
    return [base64.b64decode(data) for data in re.findall(rf'"data:{re.escape(media)};base64,([^"]*)"', page)]


def test_a_browser_shows_it_offline_with_names_as_text_at_any_width(demo):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    address, requests, problems = (demo[0] / REPORT).as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")

        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert problems == []
        assert page.locator("script").count() == 0
        assert page.locator("h1 + *").inner_text().startswith("Synthetic data.")
        chapters = ["Findings", "Data", "Transfer", "Lifelong", "Income", "Provenance"]
        assert page.locator("h2").all_inner_texts() == chapters
        assert {FORMULA, SCRIPT, MATHS} <= set(page.locator("tbody th").all_text_contents())
        assert SCRIPT in page.locator("#findings").inner_text()
        drawn = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert len(drawn) > 30 and all(drawn)

        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        # Labels are 8 points or more, so no figure may shrink much.
        scales = page.evaluate("[...document.images].map(image => image.width / image.getAttribute('width'))")
        assert min(scales) > 0.7

        # The listeners do hear: this image is refused, aloud.
        with page.expect_console_message():
            page.evaluate("document.body.append(Object.assign(new Image(), {src: 'absent.png'}))")
        assert problems


def test_names_stay_text_in_figures_and_at_the_terminal(demo):
    figures = [ElementTree.fromstring(svg) for svg in embedded(demo, "image/svg+xml")]
    texts = [{element.text for element in figure.findall(".//{*}text")} for figure in figures]
    assert {FORMULA, MATHS} <= set().union(*texts)
    assert any(text.startswith("<script>") for found in texts for text in found)
    assert not any(figure.findall(".//{*}script") for figure in figures)
    assert all("Synthetic data" in found for found in texts)
    assert f"{FORMULA} to Synthetic 01" in demo[1]


def test_no_cell_of_any_csv_is_a_formula(demo):
    tables = [list(csv.reader(io.StringIO(file.decode("utf-8-sig")))) for file in embedded(demo, "text/csv")]
    cells = {cell for table in tables for row in table for cell in row}
    assert {f"'{FORMULA}", SCRIPT} <= cells
    assert [cell for cell in cells if re.match(r"[=+@]|-\D", cell)] == []


@pytest.mark.filterwarnings("ignore:Workbook contains no default style")
def test_a_spreadsheet_opens_a_formula_name_as_text(demo, tmp_path):
    if not shutil.which("ssconvert"):
        pytest.skip("Gnumeric's ssconvert is not on the PATH")
    table = next(file for file in embedded(demo, "text/csv") if f"\n'{FORMULA},".encode() in file)
    # The last line has no guard, to show that this spreadsheet does run formulas.
    (tmp_path / "table.csv").write_bytes(table + b"=2+2\n")
    subprocess.run(["ssconvert", "table.csv", "table.xlsx"], cwd=tmp_path, check=True, capture_output=True)
    names = openpyxl.load_workbook(tmp_path / "table.xlsx").active["A"]
    assert [cell.value for cell in names if cell.data_type == "f"] == ["=2+2"]
    assert FORMULA in {cell.value.removeprefix("'") for cell in names if cell.data_type == "s"}


def test_the_terminal_gets_the_headline_and_the_path(demo):
    direct = read_json(demo[0] / "metrics/transfer.json")["green_view"]["direct"]["mae"]
    assert re.search(rf"direct +{number(direct['mean'])} \({number(direct['low'])} to", demo[1])
    assert demo[1].endswith("metrics/report.html\n")


def test_it_has_each_counterpart_and_reads_only_what_its_stage_depends_on(project):
    exhibits = [exhibit for _, _, exhibit in named_exhibits(compose())]
    numbered = {match[0] for x in exhibits if (match := re.match(r"(Table|Figure) \d", x.title))}
    assert numbered == {*(f"Table {n}" for n in (1, 2, 3)), *(f"Figure {n}" for n in range(2, 8))}

    read = next(x.numbers["file"] for x in exhibits if x.title == "The result files behind this report")
    # A gate's receipt holds the hash of its study's prepared files.
    declared = [*YAML(typ="safe").load(Path("dvc.yaml"))["stages"]["report"]["deps"], "data/prepared/income"]
    assert len(read) > 30
    assert [file for file in read if not any(map(Path(file).is_relative_to, declared))] == []


def test_a_finding_s_paired_interval_is_the_study_s_own(project):
    results = Results()
    scores = where(results.table("transfer/per_city"), analysis="primary", task="green_view", metric="mae")
    cities = scores.pivot(index="city", columns="method", values="value")
    saved = where(results.table("transfer/paired"), task="green_view", metric="mae", method="dann")
    expected = where(saved, reference="constant").iloc[0][["mean", "low", "high", "cities"]]
    assert set(cities.index) <= set(CITIES.values())
    found = Pairing(200, 20261001).difference(cities["dann"], cities["constant"])
    assert list(found) == pytest.approx(list(expected), abs=1e-7)


def test_a_difference_is_drawn_as_the_named_method_less_its_reference(project):
    only(project, "transfer")
    charts = {(part.title, x.title): x.numbers for _, part, x in named_exhibits(compose())}
    means = charts["green_view: methods", "Methods"].set_index("method")["mean"]
    for title, reference in (("direct transfer", "direct"), ("the deployed model", "best")):
        row = where(charts["green_view: methods", f"Difference from {title}"], method="dann").iloc[0]
        assert row["low"] <= row["mean"] <= row["high"]
        assert 0 != row["mean"] == pytest.approx(means["dann"] - means[reference], abs=1e-6)


def test_the_lifelong_findings_name_the_model_that_was_saved(project):
    only(project, "lifelong")
    method = read_json(Path("models/lifelong/best/model.json"))["description"]["method"]
    found = {finding.topic: finding.text for finding in compose().summaries[0].findings}
    assert f"chose {method} " in found["Model to deploy"]


def test_a_copy_replaces_no_other_kind_of_file(project):
    result = CliRunner().invoke(app, ["report", "--out", "params.yaml"])
    assert "must end in .html" in str(result.exception)


@pytest.mark.parametrize("study", ["transfer", "lifelong", "income"])
def test_it_shows_only_the_studies_that_are_on(project, study):
    only(project, study)
    document = compose()
    assert [chapter.title for chapter in document.chapters] == ["Data", study.capitalize(), "Provenance"]
    assert {summary.title.partition(":")[0] for summary in document.summaries} == {study.capitalize()}
    assert document.synthetic == [study]


def test_with_no_study_on_it_says_so(project):
    only(project)
    run()
    assert "No study has run" in REPORT.read_text() and "Synthetic" not in REPORT.read_text()


def test_real_results_are_not_marked_synthetic(project):
    only(project, "lifelong")
    headline = Path("metrics/lifelong.json")
    headline.write_text(headline.read_text().replace('"data": "synthetic",', ""))
    document = compose()
    assert document.synthetic == []
    assert not any(part.synthetic for _, part, _ in named_exhibits(document))


def test_a_second_run_in_another_folder_writes_the_same_chapter_and_no_path(demo, project):
    only(project, "income")
    run()
    first, second = ((root / REPORT).read_text() for root in (demo[0], project))
    chapter = re.compile(r'<section id="income">.*?</section>', re.DOTALL)
    assert chapter.search(first)[0] == chapter.search(second)[0]
    assert str(demo[0]) not in first


def test_figures_are_saved_with_their_numbers_beside_a_copy_that_names_the_commit(project):
    only(project, "income")
    result = CliRunner().invoke(
        app, ["report", "--figures", "paper", "--format", "pdf", "--out", "copy.html"]
    )
    assert result.exit_code == 0, result.exception
    # Without a git identity, `init` cannot commit.
    assert re.search(r"Commit [0-9a-f]{40}|no commit yet", Path("copy.html").read_text())
    figures = list(Path("paper").glob("*.pdf"))
    assert any("maps-for-ridge" in figure.name for figure in figures)
    assert all(
        path.read_bytes().startswith(b"%PDF") and path.with_suffix(".csv").is_file() for path in figures
    )
    drawn = pd.read_csv("paper/income-each-direction-error.csv").set_index(["direction", "model"])
    direction = f"Synthetic 01 to {FORMULA}"
    saved = read_json(Path("metrics/income.json"))[direction]["ridge"]["mae"]
    assert drawn.loc[(direction, "ridge"), list(saved)].to_dict() == pytest.approx(saved)
    assert set(drawn["data"]) == {"synthetic"}


def test_a_direction_that_is_not_estimable_is_a_finding(project):
    only(project, "income")
    scores = pd.read_csv("metrics/income/scores.csv")
    unscored = (
        scores[["outcome", "window", "direction"]].drop_duplicates().assign(not_estimable="Too few tracts.")
    )
    unscored.reindex(columns=scores.columns).to_csv("metrics/income/scores.csv", index=False)
    (summary,) = compose().summaries
    assert [finding.topic for finding in summary.findings] == ["Settlements (FCUs)", "Not estimable"]
    assert f"Synthetic 01 to {FORMULA} (V06004, all): Too few tracts." in summary.findings[-1].text


@pytest.mark.parametrize(
    "lost", ["metrics/transfer/paired.csv", "data/prepared/transfer/manifests/primary.parquet"]
)
def test_a_missing_result_is_named(project, lost):
    Path(lost).unlink()
    with pytest.raises(UserError, match=f"{lost} is missing here. Run `dvc repro`"):
        compose()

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

import numpy as np
import openpyxl
import pandas as pd
import pytest
from dvc.repo import Repo
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator
from playwright.sync_api import sync_playwright
from projects import TINY_TRANSFER, change_settings, tiny_backbone
from ruamel.yaml import YAML
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import load_learner
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.paths import METHOD_MODELS
from streetshift.lifelong.results.explanation import patch_in_context
from streetshift.lifelong.stages import explain
from streetshift.project.create import create_project
from streetshift.project.params import Request
from streetshift.report.compose import compose
from streetshift.report.document import Chart, Picture, TextTable
from streetshift.report.evidence import Pairing
from streetshift.report.files import named_exhibits, numbers_csv
from streetshift.report.results import Results, where
from streetshift.report.stages.write import REPORT, run
from streetshift.report.wording import number
from streetshift.runtime.files import read_json, write_bytes, write_json
from streetshift.runtime.process import show_messages
from streetshift.settings.base import read_params
from streetshift.settings.compute import Compute
from streetshift.vision.embedding import Embedder

FORMULA, SCRIPT, MATHS = "=1+1", "<script>", r"$\frac$ [/b] 東京 दिल्ली"
CITIES = {1: "Synthetic 01", 2: FORMULA, 3: SCRIPT, 4: MATHS}
GENERATORS = ("streetscapes", "scenes", "census")
# The project's own methods, each with the name of one of ours in the other study.
OWN = {
    "ewc": """
from dataclasses import replace
from streetshift.transfer.methods import constant
from streetshift.transfer.methods.base import Access
METHOD = replace(constant.METHOD, access=Access.POOL)
""",
    "local": """
from streetshift.lifelong.methods.probe import METHOD as Probe
class METHOD(Probe):
    is_reference = True
""",
}
SETTINGS = TINY_TRANSFER | {
    "transfer.methods": ["constant", "direct", "dann", "ewc"],
    "transfer.further_methods": ["direct", "dann"],
    "transfer.partition.further": ["buffer_50"],
    "transfer.continuation.parents": ["direct"],
    "transfer.sensitivities.methods": ["dann"],
    "transfer.sensitivities.run": ["vegetation"],
    "photos.demo.cities": 3,
    "photos.demo.images_per_city": 30,
    "photos.bounds": {"safe": [0, 50], "lively": [0, 50]},
    "lifelong.backbone": {"name": "../backbone", "side": 28},
    "lifelong.methods": ["hvsp_ll", "probe", "local"],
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
    create_project(root, Request())
    files = {name: f"methods/{name}.py" for name in OWN}
    for name, source in OWN.items():
        write_bytes(root / files[name], source.encode())
    own = {"transfer": {"ewc": files["ewc"]}, "lifelong": {"local": files["local"]}}
    params = read_params(root / "params.yaml")
    transfer, lifelong = params["transfer"]["options"], params["lifelong"]["method"]
    options = {
        "transfer.options": transfer | {"ewc": {}},
        "lifelong.method": lifelong | {"local": lifelong["probe"]},
    }
    change_settings(root, {"own_methods": own} | options | SETTINGS)
    with pytest.MonkeyPatch.context() as patch, chdir(root):
        patch.setenv("STREETSHIFT_CACHE", str(folder / "cache"))
        for generator in GENERATORS:
            patch.setattr(f"streetshift.datasets.demo.{generator}.synthetic_city", CITIES.get)
        with Repo() as repo:
            commands = [stage.cmd.split()[1:] for stage in repo.index.stages]
        for study, stage, *arguments in (words for words in commands if len(words) > 1):
            import_module(f"streetshift.{study}.stages.{stage}").run(*arguments)
        show_messages()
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
    assert '="data-transfer-partitions-frac-b-東京-दिल्ली-target.csv"' in (demo[0] / REPORT).read_text()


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


def test_the_project_s_own_methods_are_told_by_their_files_and_by_what_their_fits_record(project):
    document = compose()
    exhibits = {name: exhibit.numbers for name, _, exhibit in named_exhibits(document)}
    for study, name in (("transfer", "ewc"), ("lifelong", "local")):
        glossary = dict(exhibits[f"{study}-the-methods-names-in-this-chapter"].to_numpy())
        assert glossary[name] == f"this project's own method, in methods/{name}.py"
    assert "ewc" in set(exhibits["transfer-green-view-cities-scores-by-city"]["method"])
    assert "local" in set(exhibits["lifelong-results-table-1-after-the-last-city"]["method"])
    transfer, lifelong = ({x.topic: x.text for x in document.summaries[n].findings} for n in (0, 2))
    assert "adapting with dann and ewc beats direct transfer" in transfer["Adapting without labels"]
    # It ties with probe, and would be named first or next.
    assert "local" not in lifelong["Best method"]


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


def saved_numbers(exhibit):
    """The exhibit's CSV, as a reader gets it."""
    table = pd.read_csv(io.BytesIO(numbers_csv(exhibit, synthetic=False)), dtype={"image_id": "str"})
    return table.replace("^'", "", regex=True)


def drawn_points(axes):
    """Each dot, end of an interval and cell, as its coordinates: a tick's label where an axis has names."""

    def coordinate(axis, place):
        if not isinstance(axis.get_major_locator(), FixedLocator):
            return place
        name = axis.get_ticklabels()[round(place)].get_text().replace("\n", " ")
        return float(name) if re.fullmatch(r"[\d.]+", name) else name

    # Reference lines span the panel, so they have another transform.
    lines = [x.get_xydata() for x in axes.lines if type(x) is Line2D and x.get_transform() == axes.transData]
    lines += [line for x in axes.collections if isinstance(x, LineCollection) for line in x.get_segments()]
    points = [tuple(point) for line in lines for point in line]
    points += [(x, y, cell) for grid in axes.images for (y, x), cell in np.ndenumerate(grid.get_array())]
    finite = (point for point in points if np.isfinite(point).all())
    return [(coordinate(axes.xaxis, x), coordinate(axes.yaxis, y), *cell) for x, y, *cell in finite]


def points_without_a_row(points, table):
    numbers, names = table.select_dtypes("number").to_numpy(float), table.astype("str").to_numpy()

    def rows_with(value):
        return (names == value if isinstance(value, str) else np.isclose(numbers, value, 1e-6)).any(axis=1)

    return [point for point in points if not np.all([rows_with(value) for value in point], axis=0).any()]


def test_every_point_of_every_chart_is_a_row_of_its_csv(project):
    charts = {name: x for name, _, x in named_exhibits(compose()) if isinstance(x, Chart)}
    assert len(charts) > 30
    for name, chart in charts.items():
        points, table = drawn_points(chart.draw(chart.numbers).axes[0]), saved_numbers(chart)
        assert points and points_without_a_row(points, table) == [], name
        shifted = table.assign(**table.select_dtypes("number") + 0.0123)
        assert points_without_a_row(points, shifted), name


def test_every_number_of_every_table_is_in_its_csv(project):
    tables = {name: x for name, _, x in named_exhibits(compose()) if isinstance(x, TextTable)}
    checked = 0
    for name, table in tables.items():
        saved = saved_numbers(table).astype("str").map(lambda cell: str(cell).replace(",", ""))
        saved = pd.to_numeric(saved.to_numpy().ravel(), errors="coerce")
        cells = (cell.replace(",", "") for cell in table.cells.to_numpy().ravel())
        for cell in filter(re.compile(r"[-+]?[\d.]+(%| [(±].*)?").fullmatch, cells):
            for text, decimals, percent in re.findall(r"(-?\d+(?:\.(\d+))?)(%?)", cell):
                errors = np.abs(saved * (100 if percent else 1) - float(text))
                assert (errors <= 0.501 * 10.0 ** -len(decimals)).any(), (name, cell)
                checked += 1
    assert checked > 1000


def test_a_csv_s_score_is_its_method_s_and_its_reference_score_its_reference_s(project):
    only(project, "transfer")
    means = Results().table("transfer/methods").set_index(["task", "method", "metric"])["mean"]
    pairs = [(part, x) for _, part, x in named_exhibits(compose()) if "reference_score" in x.numbers]
    assert "Difference from the deployed model" in {exhibit.title for _, exhibit in pairs}
    for part, exhibit in pairs:
        rows = saved_numbers(exhibit).dropna(subset="mean")
        assert list(rows["mean"]) == pytest.approx(list(rows["score"] - rows["reference_score"]), abs=1e-6)
        if part.title.endswith(": methods"):
            for name, score in (("method", "score"), ("reference", "reference_score")):
                expected = means.loc[pd.MultiIndex.from_frame(rows[["task", name, "metric"]])]
                assert list(rows[score]) == pytest.approx(list(expected), abs=1e-6), exhibit.title


def test_an_explanation_s_csv_holds_its_bars_and_its_patches(project, demo, monkeypatch):
    only(project, "lifelong")
    shutil.copytree(demo[0].parent / "backbone", project.parent / "backbone")
    figures = {}

    def save(figure, path, **_):
        figures[path.name] = figure
        path.touch()

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)
    explain.run()
    photo, *anchors = (saved_numbers(x) for _, _, x in named_exhibits(compose()) if isinstance(x, Picture))

    maps, bars = np.reshape(figures["photo-1.png"].axes, (2, 4))
    scores = where(photo, panel="scores")
    assert [name.get_text() for name in bars[0].get_yticklabels()] == list(scores["dimension"])
    for drawn in bars[0].containers:
        assert list(drawn.datavalues) == pytest.approx(list(scores[drawn.get_label()]), abs=1e-6, nan_ok=True)
    for tier, picture, bar in zip(("macro", "meso", "micro"), maps[1:], bars[1:], strict=True):
        shares = where(photo, panel="share of the photo", tier=tier)
        assert list(bar.containers[0].datavalues) == pytest.approx(list(shares["share"]), abs=1e-4)
        colours = {name: x.get_facecolor()[:3] for name, x in zip(shares["anchor"], bar.patches, strict=True)}
        patches = where(photo, panel="strongest anchor", tier=tier)
        grid = patches.pivot(index="row", columns="column", values="anchor").map(colours.get)
        assert np.allclose(picture.images[1].get_array(), grid.to_numpy().tolist())

    images, learner = (
        PhotoDataset.load().images.set_index("image_id"),
        load_learner(METHOD_MODELS / "hvsp_ll"),
    )
    embedder = Embedder(learner.recipe.encoding, Compute.load())

    def tile(top):
        frame = embedder.frame(Path(images.at[top.image_id, "path"]), images.at[top.image_id, "sha256"])
        return np.asarray(patch_in_context(frame, top.row, top.column, 14))

    assert len(anchors) == 3
    for tops in anchors:
        tiles = [np.hstack(list(map(tile, rows.itertuples()))) for _, rows in tops.groupby("anchor")]
        drawn = figures[f"anchors-{tops['tier'][0]}.png"].axes[0].images[0].get_array()
        assert np.array_equal(drawn, np.vstack(tiles))


def test_results_from_before_the_newer_tables_still_make_a_page(project):
    for path in [*Path("metrics/lifelong").glob("*/*patches.csv"), Path("metrics/transfer/calibration.csv")]:
        path.unlink()
    for name in ("methods", "cities", "held_out", "explanations/scores"):
        table = pd.read_csv(path := f"metrics/lifelong/{name}.csv")
        newer = ["city"] if "explanations" in name else table.filter(like="_saved").columns
        table.drop(columns=newer).to_csv(path, index=False)
    document = compose()
    found = {finding.topic: finding.text for finding in document.summaries[0].findings}
    assert "was not measured" in found["Local labels"]
    assert sum("lifelong-explanations" in name for name, _, _ in named_exhibits(document)) == 4


def test_the_lifelong_findings_name_the_model_that_was_saved(project):
    only(project, "lifelong")
    method = read_json(Path("models/lifelong/best/model.json"))["description"]["method"]
    found = {finding.topic: finding.text for finding in compose().summaries[0].findings}
    assert f"chose {method} " in found["Model to deploy"]
    # With one seed, the saved model's scores are the method's.
    score = read_json(Path("metrics/lifelong.json"))[method]["spearman"]["mean"]
    assert f"test Spearman of {number(score)} " in found["Model to deploy"]


def test_a_copy_replaces_no_other_kind_of_file(project):
    result = CliRunner().invoke(app, ["report", "--out", "params.yaml"])
    assert "must end in .html" in str(result.exception)


def report(*arguments):
    return CliRunner().invoke(app, ["report", *arguments]).exception


def test_nothing_is_written_if_one_file_is_another_s_or_was_changed(project):
    only(project, "income")
    page, table = Path("site.html"), Path("paper/provenance-attribution-public-data-sets.csv")
    page.write_text("My own page")
    assert "site.html already exists" in str(report("--out", "site.html", "--figures", "paper"))
    assert page.read_text() == "My own page" and not table.parent.exists()

    # It is the last file to be written.
    table.parent.mkdir()
    table.write_text("My own table")
    assert f"{table} already exists" in str(report("--out", "new.html", "--figures", "paper"))
    assert list(table.parent.iterdir()) == [table] and not Path("new.html").exists()

    assert report("--out", "site.html", "--figures", "paper", "--force") is None
    assert "<h1>streetshift report" in page.read_text() and table.read_text().startswith("data set,")
    assert report("--out", "site.html", "--figures", "paper") is None
    table.write_text(table.read_text() + "My note")
    assert "has been changed since" in str(report("--figures", "paper"))


def test_the_stage_s_own_page_is_replaced_without_force(project):
    only(project)
    assert report("--out", "metrics/../metrics/report.html") is None
    assert "No study has run" in REPORT.read_text()
    REPORT.write_text("An earlier run's")
    assert report() is None
    assert "No study has run" in REPORT.read_text()


def test_the_data_chapter_and_the_findings_say_how_photos_were_split(project):
    only(project, "lifelong")
    path, added = Path("metrics/photos/split.json"), ("split_at_random", "copies", "rated_before_split")
    older = {key: value for key, value in read_json(path).items() if key not in added}
    write_json(path, older)
    assert compose().chapters[0].parts[0].text == "The split is spatial, except in a city without positions."

    facts = {SCRIPT: "no positions"}, {"photos": 7, "groups": 3}, ["safe"]
    write_json(path, older | dict(zip(added, facts, strict=True)))
    document = compose()
    counts = document.chapters[0].parts[0]
    for expected in ("spatial in 2 of 3 cities", f"random in {SCRIPT},", "7 photos", "in 3 groups"):
        assert expected in counts.text
    assert counts.exhibits[-1].numbers.to_numpy().tolist() == [[SCRIPT, "no positions"]]
    (doubt,) = (x for x in document.summaries[0].findings if x.topic == "Test scores may flatter")
    assert doubt.bad and SCRIPT in doubt.text and "labels for safe use votes on held-out" in doubt.text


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

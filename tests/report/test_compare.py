"""`streetshift report --compare` and `--out`, in a real git and DVC repository with planted results."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dvc.repo import Repo
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.project.repository import start_repository
from streetshift.report.compare import Side, compare
from streetshift.report.results import Results, describe_commit, results_at
from streetshift.runtime.files import write_bytes, write_csv, write_json, write_parquet

LEVELS = np.linspace(0.2, 0.9, 8)


def git(*arguments):
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", "--all")
    git("commit", "--message", "Results")


def finish(study, data="same"):
    write_json(Path(f"metrics/{study}.json"), {"data": "synthetic"})
    write_json(Path(f"metrics/gates/{study}.json"), {"checked_sha256": data})


def transfer(**methods):
    tables = [
        pd.DataFrame({"method": method, "city": [f"=city {n}" for n in range(len(scores))], "value": scores})
        for method, scores in methods.items()
    ]
    rows = pd.concat(tables).assign(analysis="primary", task="shade", metric="mae")
    write_csv(Path("metrics/transfer/per_city.csv"), rows)
    finish("transfer")


def income(error):
    """Eight blocks a degree apart, with two tracts each. Two seeds err on opposite sides of the truth."""
    tracts = pd.DataFrame(
        {"tract_id": map(str, range(16)), "lat": np.arange(16) // 2, "lon": 5, "observed": 900}
    )
    seeds = [tracts.assign(seed=sign, predicted=900 + sign * error) for sign in (1, -1)]
    folder = Path("data/predictions/income")
    write_parquet(folder / "tracts.parquet", pd.concat(seeds).assign(direction=0, model="ridge"))
    plan = {"outcome": "pay", "source": "A", "target": "B", "primary": True}
    write_json(folder / "directions.json", {"directions": [plan]})
    finish("income")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start_repository(tmp_path)
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.org")
    Path("params.yaml").write_text("rate: 1\nincome: {bootstrap: {block_m: 500}}\n")
    transfer(steady=LEVELS, gains=LEVELS, loses=LEVELS, swings=LEVELS, dropped=LEVELS)
    commit()


def against(revision):
    with results_at(revision) as found:
        return compare(Side(revision, *found), Side("workspace", "", Results()))


def findings(document):
    return {finding.topic: finding.text for finding in document.summaries[-1].findings}


def numbers(document):
    return document.chapters[-2].parts[0].exhibits[1].numbers.set_index("method")


def test_differences_are_paired_by_city():
    swing = np.resize([0.1, -0.09], 8)
    transfer(steady=LEVELS, gains=LEVELS[:7] - 0.01, loses=LEVELS + 0.02, swings=LEVELS + swing)
    Path("params.yaml").write_text("rate: 2\nincome: {bootstrap: {block_m: 500}}\n")
    document = against("HEAD")
    # The eighth city, which one side lacks, is in neither mean.
    assert list(numbers(document).loc["gains", "first":]) == pytest.approx(
        [0.5, 0.49, -0.01, -0.01, -0.01, 7]
    )
    assert {topic: text.split()[-1] for topic, text in findings(document).items()} == {
        "Better": "gains.",
        "Worse": "loses.",
        "No clear change": "swings.",
        "Unchanged": "steady.",
        "Not compared": "dropped.",
    }
    assert document.chapters[-1].parts[0].exhibits[0].numbers.to_numpy().tolist() == [["rate", "1", "2"]]
    assert document.synthetic == ["transfer"]


def test_a_project_s_own_methods_are_named_with_their_files_and_an_edit_shows():
    def own(**sources):
        files = {name: f"methods/{name}.py" for name in sources}
        for name, source in sources.items():
            write_bytes(Path(files[name]), source)
        write_json(Path("params.yaml"), {"own_methods": {"transfer": files}})

    own(steady=b"RATE = 1", gains=b"RATE = 1")
    transfer(steady=LEVELS, gains=LEVELS)
    commit()
    own(steady=b"RATE = 1", gains=b"RATE = 2", added=b"RATE = 3")
    transfer(steady=LEVELS, gains=LEVELS - 0.01, added=LEVELS)
    document = against("HEAD")
    assert findings(document)["Better"].endswith("for gains.")
    assert "has added (this project's own method, in methods/added.py)." in findings(document)["Not compared"]
    assert document.chapters[-1].parts[1].exhibits[0].numbers.to_numpy().tolist() == [
        ["steady", "transfer", "methods/steady.py", "methods/steady.py", "same"],
        ["gains", "transfer", "methods/gains.py", "methods/gains.py", "differs"],
        ["added", "transfer", "not set", "methods/added.py", "not on both sides"],
    ]


def test_other_prepared_data_is_pointed_out():
    finish("transfer", data="other")
    assert "other test images" in findings(against("HEAD"))["Take care"]


def test_a_higher_spearman_is_better():
    def lifelong(scores):
        rows = pd.DataFrame({"method": "probe", "city": list("ABCDEFGH"), "spearman": scores, "mae": 0.1})
        write_csv(Path("metrics/lifelong/cities.csv"), rows)
        finish("lifelong")

    lifelong(LEVELS)
    commit()
    lifelong(LEVELS + 0.01)
    assert list(findings(against("HEAD"))) == ["Better"]


def test_income_is_paired_by_block_from_the_dvc_cache():
    income(error=100)
    with Repo() as repo:
        repo.add("data/predictions/income/tracts.parquet")
    commit()
    income(error=70)
    assert list(numbers(against("HEAD")).loc["ridge", "first":]) == pytest.approx([100, 70, -30, -30, -30, 8])


def test_the_command_sets_an_experiment_beside_a_commit():
    transfer(gains=LEVELS - 0.125)
    with Repo() as repo:
        repo.experiments.save(name="lighter")
    git("restore", "--staged", "--worktree", ".")
    result = CliRunner().invoke(app, ["report", "--compare", "main", "--compare", "lighter"])
    assert result.exit_code == 0, result.exception
    assert "-0.125 (-0.125 to -0.125)" in result.output
    page = Path("comparison.html").read_text()
    assert "<h1>lighter against main</h1>" in page and git("rev-parse", "main") in page


def test_a_comparison_replaces_only_its_own_page():
    def run(*arguments):
        return CliRunner().invoke(app, ["report", "--compare", "HEAD", *arguments]).exception

    page = Path("comparison.html")
    page.write_text("My own page")
    assert "comparison.html already exists" in str(run())
    assert page.read_text() == "My own page"
    assert run("--force") is None and run() is None
    assert "workspace against HEAD" in page.read_text()


@pytest.mark.parametrize(
    ("revisions", "message"),
    [(["absent"], "neither a git revision nor a DVC experiment"), (["main"] * 3, "once or twice")],
)
def test_bad_revisions_get_one_line(revisions, message):
    error = CliRunner().invoke(app, ["report", *(f"--compare={name}" for name in revisions)]).exception
    assert isinstance(error, UserError) and message in str(error)


def test_a_revision_without_results_is_refused():
    write_json(Path("metrics/transfer.json"), {})
    with pytest.raises(UserError, match="No study has results in both HEAD and workspace"):
        against("HEAD")


def test_the_commit_is_named_with_what_differs_from_it():
    assert describe_commit() == f"Commit {git('rev-parse', 'HEAD')}."
    finish("transfer", data="other")
    assert describe_commit().endswith("with uncommitted changes.")
    Path("dvc.yaml").write_text("stages: {fit: {cmd: fit, deps: [params.yaml]}}")
    assert describe_commit().endswith("out of date: fit would rerun.")

"""No command replaces what it did not write, or what was changed since."""

import errno
import tempfile
from pathlib import Path

import geopandas as gpd
import pytest
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.runtime.outputs import Outputs

# What follows `streetshift`, and a file that it writes.
COMMANDS = {
    "predict city.csv --model {} --out out.csv": "out.csv",
    "predict city.csv --model {} --out out.gpkg": "out.gpkg",
    "audit city.csv --truth green_view --prediction guess --out out": "out/audit_groups.csv",
    "map city.csv --column green_view --resolution 6 --out out": "out/map.html",
}


@pytest.fixture
def run(folder, city):
    city.assign(guess=city["green_view"] / 2).to_csv("city.csv", index=False)
    return lambda command: CliRunner().invoke(app, command.format(folder).split(), catch_exceptions=False)


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_only_a_commands_own_unchanged_output_is_replaced(run, command, name):
    out = Path(name)
    out.parent.mkdir(exist_ok=True)
    out.write_text("mine")
    with pytest.raises(UserError, match=r"would be lost.*--force"):
        run(command)
    assert out.read_text() == "mine" and not list(Path().glob("out/*.png"))

    run(f"{command} --force")
    written = out.read_bytes()
    assert run(command).exit_code == 0 and out.read_bytes() == written != b"mine"

    out.write_bytes(written + b"\n")
    with pytest.raises(UserError, match="has been changed since"):
        run(command)
    assert out.read_bytes() == written + b"\n"


def test_another_commands_output_an_added_layer_and_an_input_are_kept(run):
    with Outputs("score").writing(Path("out.csv")):
        Path("out.csv").write_text("image_id,applicable\na,True\n")
    with pytest.raises(UserError, match="would be lost"):
        run("predict city.csv --model {} --out out.csv")

    run("predict city.csv --model {} --out out.gpkg")
    gpd.read_file("out.gpkg").to_file("out.gpkg", layer="roads")
    with pytest.raises(UserError, match="has been changed"):
        run("predict city.csv --model {} --out out.gpkg")

    with pytest.raises(UserError, match="is an input"):
        run("predict city.csv --model {} --out a/../city.csv --force")


def test_a_file_that_a_run_has_nothing_for_goes_only_if_it_is_that_commands(run):
    audit = "audit city.csv --truth green_view --prediction guess --out out"
    run(f"{audit} --indicator Car")
    assert Path("out/audit_deciles.csv").exists()
    run(audit)
    assert not Path("out/audit_deciles.csv").exists()
    Path("out/audit_deciles.csv").write_text("mine")
    run(f"{audit} --force")
    assert Path("out/audit_deciles.csv").read_text() == "mine"


@pytest.mark.parametrize(
    "command", ["calibrate city.csv --model {} --out out", "suggest city.csv --model {} --out out.csv"]
)
def test_a_model_and_a_list_to_label_need_force_even_the_second_time(run, command):
    run(command)
    with pytest.raises(UserError, match="--force"):
        run(command)
    assert run(f"{command} --force").exit_code == 0


def test_force_never_replaces_a_folder_that_is_no_model(run):
    Path("out").mkdir()
    Path("out/thesis.txt").write_text("mine")
    with pytest.raises(UserError, match="is not a model"):
        run("calibrate city.csv --model {} --out out --force")
    run("calibrate city.csv --model {} --out model")
    Path("model/labels.xlsx").write_text("mine")
    with pytest.raises(UserError, match=r"also holds labels.xlsx"):
        run("calibrate city.csv --model {} --out model --force")


def test_a_place_that_cannot_be_written_is_refused_before_the_model_is_opened(run, monkeypatch):
    def read_only(**_):
        raise OSError(errno.EROFS, "")

    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    with pytest.raises(UserError, match=r"cannot be written.*Read-only"):
        run("score photos --model absent --out new/out.csv")


def test_rows_without_a_position_are_counted(run, city):
    city.assign(lat=city["lat"].mask(city.index < 3)).to_csv("city.csv", index=False)
    assert "3 have no position" in run("predict city.csv --model {} --out out.csv").output

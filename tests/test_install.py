"""streetshift installed in a new environment, which borrows the dependencies. install.sh borrows nothing."""

import os
import shutil
import sysconfig
import tomllib
import venv

import pytest
from commands import WATCHER, Terminal, set_options
from projects import TINY_INCOME, TINY_TRANSFER

from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import PACKAGE, files_under

OFFLINE = "--no-deps --no-index --no-build-isolation --no-cache-dir --disable-pip-version-check"
INSTALL = f"python -m pip install {OFFLINE} --ignore-installed"
WAYS = {
    "wheel": f"python -m pip wheel {OFFLINE} ./checkout && {INSTALL} streetshift-*.whl",
    "git": f'{INSTALL} "git+file://$PWD/checkout"',
}
STUDIES = {"transfer": TINY_TRANSFER | {"transfer.methods": ["linear"]}, "income": TINY_INCOME}


def copy_checkout(folder):
    """What a build reads, uncommitted edits included."""
    build = tomllib.loads((TEMPLATE / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    names = ["pyproject.toml", "README.md", "LICENSE", "src", *build["targets"]["wheel"]["force-include"]]
    for file in files_under(TEMPLATE / name for name in names):
        (folder / file.relative_to(TEMPLATE)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.relative_to(TEMPLATE))


def package_files(folder):
    files = (path for path in files_under([folder]) if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in files}


@pytest.mark.parametrize(("way", "study"), [("wheel", "transfer"), ("git", "income")])
def test_an_installed_streetshift_makes_and_runs_a_project(tmp_path, way, study):
    environment, terminal = tmp_path / "environment", Terminal(tmp_path / "home")
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    # Python does not read the .pth files of a folder that one names, so the editable streetshift stays out.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    terminal.environment["PYTHONPATH"] = str(WATCHER)
    terminal.environment["PATH"] = os.pathsep.join([str(environment / "bin"), terminal.environment["PATH"]])
    terminal.run("python -c 'import streetshift.cli' 2> /dev/null", tmp_path, fails=True)

    copy_checkout(tmp_path / "checkout")
    terminal.run("git init && git add --all && git commit --message all", tmp_path / "checkout")
    terminal.run(WAYS[way], tmp_path)
    shutil.rmtree(tmp_path / "checkout")
    assert package_files(PACKAGE) <= package_files(packages / "streetshift")

    options = set_options(STUDIES[study] | {"compute.workers": 1})
    terminal.run(f"streetshift init project --study {study} {options} && cd project && dvc repro", tmp_path)
    assert read_json(tmp_path / f"project/metrics/{study}.json")["data"] == "synthetic"
    assert (tmp_path / "project/metrics/report.html").is_file()
    stages = [process for process in terminal.recorded("processes") if "bin/streetshift " in process]
    assert len(stages) > 9 and all(process.startswith(str(environment)) for process in stages)
    assert terminal.recorded("contacts") == []

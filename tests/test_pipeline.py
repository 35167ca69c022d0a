"""dvc.yaml against the code: each stage declares the modules and settings that it uses, and no others."""

import shutil
from collections import defaultdict
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import grimp
import pytest
from dvc.repo import Repo
from projects import TINY_TRANSFER, tiny_backbone
from ruamel.yaml import YAML

from streetshift.project import fingerprints
from streetshift.project.create import create_project
from streetshift.project.fingerprints import FINGERPRINTS, write_fingerprints
from streetshift.project.params import Request
from streetshift.runtime import hashing, methods
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.hashing import PACKAGE
from streetshift.settings.base import Section

STAGES = set(YAML(typ="safe").load(TEMPLATE / "dvc.yaml")["stages"]) - {"check_settings", "fingerprint_code"}
# Results do not depend on these, so changing them must rerun nothing.
WHERE_JOBS_RUN = ("compute.workers", "compute.cluster")
# The generated data is no plain table, so a stage that reads these may not do so here.
FOR_PLAIN_TABLES = {"transfer.source.columns"}


def parse(command):
    """The package, stage module and arguments that a stage's command runs."""
    return ["report", "write"] if command == "streetshift report" else command.split()[1:]


def fingerprinted(stage):
    """The modules in the fingerprint that a stage depends on."""
    (path,) = (
        dependency.def_path for dependency in stage.deps if FINGERPRINTS.as_posix() in dependency.def_path
    )
    files = (line.split()[1] for line in Path(path).read_text().splitlines() if line.endswith(".py"))
    return {f"streetshift/{file}"[:-3].removesuffix("/__init__").replace("/", ".") for file in files}


def with_code(modules):
    """Less the packages that hold only a docstring."""
    packages = {name: PACKAGE.joinpath(*name.split(".")[1:], "__init__.py") for name in modules}
    return {name for name, path in packages.items() if not path.is_file() or path.read_text().count("\n") > 1}


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("transfer/methods/dann.py", "fit-dann continuation-dann spatial sensitivity"),
        ("lifelong/methods/icarl.py", "fit-icarl"),
        ("report/templates/page.css", "write"),
        ("cli/project.py", ""),
    ],
)
def test_an_edit_changes_the_fingerprints_of_the_stages_that_use_it(tmp_path, monkeypatch, edited, changed):
    package = shutil.copytree(PACKAGE, tmp_path / "streetshift")
    for module in (hashing, fingerprints):
        monkeypatch.setattr(module, "PACKAGE", package)
    monkeypatch.chdir(tmp_path)
    shutil.copy(TEMPLATE / "params.yaml", tmp_path)
    write_fingerprints()
    before = {path: path.read_text() for path in FINGERPRINTS.iterdir()}
    (package / edited).write_text((package / edited).read_text() + "\n")
    outdated = {path for path in before if not fingerprints.is_current(path)}
    write_fingerprints()
    assert outdated == {path for path, text in before.items() if path.read_text() != text}
    assert {path.name.partition("_")[2] for path in outdated} == set(changed.split())


class Reads:
    """Records the dotted key of every setting that is read."""

    def __init__(self, monkeypatch):
        self.keys, self._sections = set(), {}
        load = Section.from_params.__func__

        def from_params(cls, params):
            return self._register(load(cls, params), cls.key)

        def read(section, name):
            value = object.__getattribute__(section, name)
            if id(section) in self._sections:
                key, fields = self._sections[id(section)][0], type(section).model_fields
                if name in fields:
                    self.keys.add((f"{key}.{name}", isinstance(value, Section | dict)))
                elif name in ("model_dump", "model_copy"):
                    self.keys |= {(f"{key}.{field}", False) for field in fields}
            return value

        monkeypatch.setattr(Section, "from_params", classmethod(from_params))
        monkeypatch.setattr(Section, "__getattribute__", read)

    def _register(self, section, key):
        for name, value in vars(section).items():
            if isinstance(value, Section):
                self._register(value, f"{key}.{name}")
        self._sections[id(section)] = key, section
        return section


def within(key, other):
    return key == other or key.startswith(f"{other}.")


@pytest.fixture
def everything_on(tmp_path, monkeypatch):
    """A tiny project with every stage switched on."""
    tiny_backbone(tmp_path / "backbone")
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "cache"))
    settings = TINY_TRANSFER | {
        "transfer.methods": ["constant", "direct", "dann"],
        "transfer.partition.further": ["buffer_50"],
        "transfer.further_methods": ["direct"],
        "transfer.continuation.parents": ["direct"],
        "transfer.sensitivities.methods": ["dann"],
        "transfer.sensitivities.run": ["coefficients", "short_budgets"],
        "photos.demo.cities": 3,
        "lifelong.backbone": {"name": "../backbone", "side": 28},
        "lifelong.seeds": 1,
        "lifelong.training.epochs": 1,
        "lifelong.experiments": ["orders"],
        "lifelong.experiment.orders.shuffles": 1,
        "lifelong.folds.run": ["main"],
        "lifelong.folds.repeats": 1,
        "lifelong.explain.photos": 1,
        "income.models.seeds": [1],
        "income.models.grids.random_forest": {"n_estimators": [2]},
        "income.outcomes": ["V06004"],
        "income.windows": ["all"],
    }
    create_project(tmp_path / "project", Request(assignments=tuple(f"{k}={v}" for k, v in settings.items())))
    with chdir(tmp_path / "project"):
        write_fingerprints()
        yield


def test_every_stage_runs_and_declares_exactly_its_code_settings_and_outputs(everything_on, monkeypatch):
    with Repo() as repo:
        stages = [stage for stage in repo.index.stages if stage.name.partition("@")[0] in STAGES]
    imports, by_name = grimp.build_graph("streetshift", cache_dir=None), set()
    monkeypatch.setattr(methods, "import_module", lambda name: by_name.add(name) or import_module(name))
    reads, unused, undeclared, wrong_code = Reads(monkeypatch), {}, defaultdict(set), {}
    for stage in stages:
        reads.keys.clear(), by_name.clear()
        study, command, *arguments = parse(stage.cmd)
        import_module(f"streetshift.{study}.stages.{command}").run(*arguments)
        assert all(Path(out.fs_path).exists() for out in stage.outs), stage.name

        # These only check or apply what a fit made, and its files change when its code does.
        named = set() if command in ("embed", "best", "select") else by_name
        roots = {f"streetshift.{study}.stages.{command}", *named}
        if command == "sensitivity":
            roots |= {f"streetshift.transfer.methods.{name}" for name in ("constant", "direct")}
        used = roots.union(*map(imports.find_upstream_modules, roots))
        if differing := with_code(fingerprinted(stage)) ^ with_code(used):
            wrong_code[stage.name] = differing

        declared = {key for dependency in stage.params for key in dependency.params}
        name = stage.name.partition("@")[0]
        for key, has_parts in reads.keys:
            covered = key in WHERE_JOBS_RUN or any(within(key, other) for other in declared)
            if not covered and not (has_parts and any(within(other, key) for other in declared)):
                undeclared[name].add(key)
        touched = {key for key, _ in reads.keys}
        # A method's options are looked up by name in their mapping.
        touched |= {
            key
            for key in declared
            if key.rpartition(".")[0] in {"transfer.options", "lifelong.method"} & touched
        }
        idle = {key for key in declared if not any(within(other, key) for other in touched)}
        unused[name] = unused.get(name, idle) & idle

    assert set(unused) == set(STAGES)
    unused = {name: keys for name, keys in unused.items() if keys - FOR_PLAIN_TABLES}
    assert not (wrong_code or undeclared or unused), f"{wrong_code=}\n{undeclared=}\n{unused=}"
    for path in Path("metrics").rglob("*.json"):
        assert "synthetic" in path.read_text(), path

"""dvc.yaml against the code: each stage declares the modules and settings that it uses, and no others."""

import ast
import re
from collections import defaultdict
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import grimp
import pytest
from dvc.repo import Repo
from projects import TINY_TRANSFER, tiny_backbone
from ruamel.yaml import YAML

from streetshift.project.create import create_project
from streetshift.project.files import TEMPLATE
from streetshift.project.request import Request
from streetshift.runtime.hashing import PACKAGE
from streetshift.settings.base import Section

STAGES = {
    name: stage.get("do", stage)
    for name, stage in YAML(typ="safe").load(TEMPLATE / "dvc.yaml")["stages"].items()
    if name != "check_settings"
}
# Registries import these by name, which no import graph shows.
BY_NAME = {"transfer/methods": ("fit", "spatial", "continuation", "sensitivity")}


def parse(command):
    """The package, stage module and arguments that a stage's command runs."""
    return ["report", "write"] if command == "streetshift report" else command.split()[1:]


def file_of(module):
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("streetshift", cache_dir=None)


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_declares_exactly_the_code_that_it_imports(imports, name):
    study, command, *_ = parse(STAGES[name]["cmd"])
    roots = {f"streetshift.{study}.stages.{command}"}
    for package, commands in BY_NAME.items():
        if package.startswith(study) and command in commands:
            roots |= imports.find_children("streetshift." + package.replace("/", "."))
    modules = roots.union(*map(imports.find_upstream_modules, roots))

    def has_code(path):
        return path.name != "__init__.py" or len(ast.parse(path.read_bytes()).body) > 1

    declared = set()
    for dependency in STAGES[name]["deps"]:
        if dependency.startswith("${code}/"):
            matches = list(PACKAGE.glob(re.sub(r"\$\{item.*?\}", "*", dependency.removeprefix("${code}/"))))
            assert matches, dependency
            declared |= {
                file for path in matches for file in ([path] if path.is_file() else path.rglob("*.py"))
            }
    declared = {path for path in declared if path.suffix == ".py"}
    assert set(filter(has_code, declared)) == set(filter(has_code, map(file_of, modules)))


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
                    self.keys.add((key, False))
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
        yield


def test_every_stage_runs_declares_exactly_its_settings_and_writes_its_outputs(everything_on, monkeypatch):
    with Repo() as repo:
        stages = [stage for stage in repo.index.stages if stage.name != "check_settings"]
    reads, unused, undeclared = Reads(monkeypatch), {}, defaultdict(set)
    for stage in stages:
        reads.keys.clear()
        study, command, *arguments = parse(stage.cmd)
        import_module(f"streetshift.{study}.stages.{command}").run(*arguments)
        assert all(Path(out.fs_path).exists() for out in stage.outs), stage.name

        declared = {key for dependency in stage.params for key in dependency.params}
        name = stage.name.partition("@")[0]
        for key, has_parts in reads.keys:
            # Results do not depend on the number of workers, so changing it must rerun nothing.
            covered = key == "compute.workers" or any(within(key, other) for other in declared)
            if not covered and not (has_parts and any(within(other, key) for other in declared)):
                undeclared[name].add(key)
        touched = {key for key, _ in reads.keys}
        # A method's options are looked up by name in their mapping.
        touched |= {
            key for key in declared if key.startswith("transfer.options.") and "transfer.options" in touched
        }
        idle = {key for key in declared if not any(within(other, key) for other in touched)}
        unused[name] = unused.get(name, idle) & idle

    assert set(unused) == set(STAGES)
    assert dict(undeclared) == {}
    assert {name: keys for name, keys in unused.items() if keys} == {}
    for path in Path("metrics").rglob("*.json"):
        assert "synthetic" in path.read_text(), path

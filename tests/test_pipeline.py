"""dvc.yaml against the code: each stage declares the modules and settings that it uses, and no others."""

from collections import defaultdict
from contextlib import chdir
from importlib import import_module
from itertools import chain
from pathlib import Path

import pytest
from dvc.repo import Repo
from projects import TINY_TRANSFER, tiny_backbone
from stage_code import STAGES, declared_paths, files_in, imported_files, matches, parse

from streetshift.project.create import create_project
from streetshift.project.request import Request
from streetshift.settings.base import Section

# Results do not depend on these, so changing them must rerun nothing.
WHERE_JOBS_RUN = ("compute.workers", "compute.cluster")


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_declares_exactly_the_code_that_it_imports(name):
    declared = {path: matches(path) for path in declared_paths(name)}
    assert [path for path, found in declared.items() if not found] == []
    assert files_in(chain(*declared.values())) == imported_files(name), "`make stages` mends the lists."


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
            covered = key in WHERE_JOBS_RUN or any(within(key, other) for other in declared)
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

"""The source files that each stage imports. Run this file to write them into dvc.yaml."""

import ast
import re
from functools import cache

import grimp
from ruamel.yaml import YAML

from streetshift.project.files import TEMPLATE
from streetshift.runtime.hashing import PACKAGE

PIPELINE = TEMPLATE / "dvc.yaml"
STAGES = {
    name: stage.get("do", stage)
    for name, stage in YAML(typ="safe").load(PIPELINE)["stages"].items()
    if name != "check_settings"
}
# Registries import these by name, which no import graph shows.
BY_NAME = {"transfer.methods": ("fit", "spatial", "continuation", "sensitivity")}


def parse(command):
    """The package, stage module and arguments that a stage's command runs."""
    return ["report", "write"] if command == "streetshift report" else command.split()[1:]


def imported_files(name):
    study, command, *_ = parse(STAGES[name]["cmd"])
    roots = {f"streetshift.{study}.stages.{command}"}
    for package, commands in BY_NAME.items():
        if package.startswith(study) and command in commands:
            roots |= _imports().find_children(f"streetshift.{package}")
    modules = roots.union(*map(_imports().find_upstream_modules, roots))
    paths = (PACKAGE.joinpath(*module.split(".")[1:]) for module in modules)
    return _with_code(path / "__init__.py" if path.is_dir() else path.with_suffix(".py") for path in paths)


def declared_paths(name):
    return [path.removeprefix("${code}/") for path in STAGES[name]["deps"] if path.startswith("${code}/")]


def matches(declared):
    return list(PACKAGE.glob(re.sub(r"\$\{item.*?\}", "*", declared)))


def files_in(paths):
    return _with_code(file for path in paths for file in ([path] if path.is_file() else path.rglob("*.py")))


@cache
def _imports():
    return grimp.build_graph("streetshift", cache_dir=None)


def _with_code(paths):
    """Less the packages' files that hold only a docstring."""
    modules = (path for path in paths if path.suffix == ".py")
    return {p for p in modules if p.name != "__init__.py" or len(ast.parse(p.read_bytes()).body) > 1}


def _shortest_list(name):
    """A folder stands for its files when all are imported. What imports cannot show is kept as written."""
    kept = [path for path in declared_paths(name) if "${item" in path or path.endswith("templates")]
    by_item = {file for path in kept for file in matches(path) if file.name != "__init__.py"}
    files, listed = imported_files(name) - by_item, set(kept)
    for file in files:
        whole = [p for p in (file, *file.parents) if PACKAGE in p.parents and files_in([p]) <= files]
        listed.add(whole[-1].relative_to(PACKAGE).as_posix())
    return sorted(listed)


def _rewrite(stage):
    name, text = stage[1], stage[0]
    if name not in STAGES:
        return text
    return re.sub(
        r"(?:( +- )\$\{code\}/.*\n)+",
        lambda old: "".join(f"{old[1]}${{code}}/{path}\n" for path in _shortest_list(name)),
        text,
    )


if __name__ == "__main__":
    PIPELINE.write_text(re.sub(r"(?m)^  (\w+):\n(?:    .*\n)+", _rewrite, PIPELINE.read_text()))

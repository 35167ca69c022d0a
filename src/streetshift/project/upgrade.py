"""`streetshift upgrade`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import count
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from streetshift.project.files import add_missing_files
from streetshift.project.fingerprints import INSTALLED, is_same_code, record_installed, write_fingerprints
from streetshift.project.params import METHOD_OPTIONS, write_params
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import write_bytes
from streetshift.settings.base import PARAMS, Section, read_params
from streetshift.settings.whole import SECTIONS

_PIPELINE = Path("dvc.yaml")
_IGNORED = Path(".gitignore")


def upgrade_project() -> list[str]:
    """Refresh the pipeline and fingerprints. Settings that still exist, and suites, stay as they are."""
    params = read_params(keep_comments=True)
    changes = []
    if _PIPELINE.exists() and _PIPELINE.read_bytes() != (TEMPLATE / _PIPELINE).read_bytes():
        kept = next(path for n in count(1) if not (path := Path(f"dvc.yaml.old-{n}")).exists())
        changes.append(f"Moved {_PIPELINE} to {_PIPELINE.rename(kept)}; carry over any edits of your own.")
    changes += [f"Added {path}." for path in add_missing_files(Path())]
    changes += _mend_ignored()
    if mended := _mend_settings(params):
        write_params(PARAMS, params)
        changes += mended
    if params["code"] == INSTALLED.as_posix() and not is_same_code(INSTALLED):
        # So that `dvc status` can say at once which stages are affected.
        write_fingerprints()
        record_installed(Path())
        changes.append("Refreshed the code fingerprints; `dvc repro` reruns the stages whose code changed.")
    return changes


def _mend_ignored() -> list[str]:
    ours, text = (TEMPLATE / _IGNORED).read_bytes().splitlines(), _IGNORED.read_bytes()
    lacking = [line for line in ours if line and not line.startswith(b"#") and line not in text.splitlines()]
    if lacking:
        # First, so that the user's own rules still win.
        write_bytes(_IGNORED, b"\n".join([*lacking, text]))
    return [f"Added {line.decode()} to {_IGNORED}." for line in lacking]


def _mend_settings(params: dict[str, Any]) -> list[str]:
    """Add the settings that this version requires, and drop those that it does not know."""
    defaults = read_params(TEMPLATE / PARAMS, keep_comments=True)
    # A study that is new to the project starts switched off.
    for switches in (defaults["studies"], defaults["generated"]):
        switches.update({study: [] for study in switches})
    changes = []
    if "code" not in params:
        params["code"] = INSTALLED.as_posix()
        changes.append("Added the setting code.")
    for study, key in METHOD_OPTIONS.items():
        changes += _mend_options(params, defaults, study, key)
    # The second pass sees sections that only the first has made valid.
    for problem, path in (found for _ in range(2) for found in list(_problems(params))):
        *parents, last = path
        section, key = reduce(getitem, parents, params), ".".join(map(str, path))
        if problem == "extra_forbidden":
            changes.append(f"Removed {key}, which is not a setting; it was {section.pop(last)}.")
        else:
            # The template has no default for a part of something that the user named, such as a task.
            with suppress(KeyError, IndexError):
                section[last] = reduce(getitem, path, defaults)
                changes.append(f"Added the setting {key}.")
    return changes


def _mend_options(params: dict[str, Any], defaults: dict[str, Any], study: str, key: str) -> Iterator[str]:
    """A method checks its own options, so the sections know nothing of them."""
    if (options := (params.get(study) or {}).get(key)) is None:
        return
    for method, known in defaults[study][key].items():
        if options.get(method) is None:
            options[method] = {}
            yield f"Added the setting {study}.{key}.{method}."
        for name in [name for name in known if name not in options[method]]:
            options[method][name] = known[name]
            yield f"Added the setting {study}.{key}.{method}.{name}."


def _problems(params: dict[str, Any]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for section in SECTIONS:
        if section.key not in params:
            yield "missing", (section.key,)
            continue
        try:
            unset = _unset(section.model_validate(params[section.key]), (section.key,))
            yield from (("missing", path) for path in unset)
        except ValidationError as error:
            mendable = (p for p in error.errors() if p["type"] in ("missing", "extra_forbidden"))
            yield from ((problem["type"], (section.key, *problem["loc"])) for problem in mendable)


def _unset(section: Section, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Settings that an older model may lack. A project may not, since DVC looks them up."""
    for name, value in section:
        if name not in section.model_fields_set:
            yield (*path, name)
        elif isinstance(value, Section):
            yield from _unset(value, (*path, name))

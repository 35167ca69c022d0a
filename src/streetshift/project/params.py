"""What the user asked of `streetshift init`, and editing params.yaml without losing its comments."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

from streetshift.errors import UserError
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import atomic
from streetshift.settings.base import PARAMS, read_params, unknown_key
from streetshift.settings.columns import AS_SAVED, Reading

# Under which key each study keeps its methods' options.
METHOD_OPTIONS = {"transfer": "options", "lifelong": "method"}


@dataclass(frozen=True)
class Request:
    study: str | None = None
    data: Path | None = None
    targets: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    preset: str = "quick"
    assignments: tuple[str, ...] = ()
    link: bool = False
    reading: Reading = field(default_factory=lambda: AS_SAVED)
    # The words of a vote file, each with its outcome.
    outcomes: Mapping[str, str] = field(default_factory=dict)


def parse_assignments(assignments: Iterable[str]) -> dict[str, object]:
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not key or not equals:
            raise UserError(f"--set takes KEY=VALUE, not {assignment!r}.")
        try:
            values[key.strip()] = YAML(typ="safe").load(text)
        except YAMLError as error:
            raise UserError(f"--set {key}: {text!r} is not a YAML value.") from error
    return values


def setting_at(params: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        params = params[key]
    return params


def assign(params: dict[str, Any], values: Mapping[str, object]) -> None:
    """Set values by dotted key. Unknown keys are set too: checking the settings is what names them."""
    for dotted, value in values.items():
        *parents, last = dotted.split(".")
        section = params
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise UserError(f"{dotted} is not a setting: {parent} has no parts.")
        section[last] = _compact(value)


def _compact(value: object) -> object:
    """Lists and innermost mappings on one line, as in the rest of the file."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap({key: _compact(item) for key, item in value.items()})
        if any(isinstance(item, dict) for item in value.values()):
            return styled
    elif isinstance(value, list | tuple):
        styled = CommentedSeq(value)
    else:
        return value
    styled.fa.set_flow_style()
    return styled


def write_params(path: Path, params: dict[str, Any]) -> None:
    yaml = YAML()
    yaml.width = 120
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    with atomic(path) as draft:
        yaml.dump(params, draft)


def check_option_names(params: Mapping[str, Any]) -> None:
    """A method checks its options' values when it runs. A misspelt name need not wait for that."""
    defaults = read_params(TEMPLATE / PARAMS)
    for study, key in METHOD_OPTIONS.items():
        ours, own = defaults[study][key], params["own_methods"][study]
        for method, options in params[study][key].items():
            if method not in (*ours, *own):
                known = [f"{study}.{key}.{name}" for name in (*ours, *own)]
                remedy = f"A method of your own must be named in own_methods.{study}."
                raise UserError(f"{PARAMS}: {unknown_key(f'{study}.{key}.{method}', known)} {remedy}")
            known = [f"{study}.{key}.{method}.{name}" for name in ours.get(method, options)]
            for name in (f"{study}.{key}.{method}.{name}" for name in options):
                if name not in known:
                    raise UserError(f"{PARAMS}: {unknown_key(name, known)}")

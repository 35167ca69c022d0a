"""`streetshift upgrade`."""

from itertools import count
from pathlib import Path
from typing import Any

from streetshift.project.files import TEMPLATE, add_missing_files
from streetshift.project.fingerprints import FINGERPRINTS, is_same_code, write_fingerprints
from streetshift.project.params import write_params
from streetshift.project.studies import STUDIES
from streetshift.settings.base import PARAMS, read_params

_PIPELINE = Path("dvc.yaml")
# Mappings whose keys the user chooses: an absent key was removed on purpose.
_USER_KEYED = ("tasks", "settings", "bounds", "exact_counts")


def upgrade_project() -> list[str]:
    """Refresh the pipeline and fingerprints and add what is new; the user's settings and suites stay."""
    params = read_params(keep_comments=True)
    changes = []
    if _PIPELINE.exists() and _PIPELINE.read_bytes() != (TEMPLATE / _PIPELINE).read_bytes():
        kept = next(path for n in count(1) if not (path := Path(f"dvc.yaml.old-{n}")).exists())
        changes.append(f"Moved {_PIPELINE} to {_PIPELINE.rename(kept)}; carry over any edits of your own.")
    changes += [f"Added {path}." for path in add_missing_files(Path(), STUDIES)]
    if added := _add_missing_settings(params, read_params(TEMPLATE / PARAMS, keep_comments=True), ""):
        write_params(PARAMS, params)
        changes += [f"Added the setting {key}." for key in added]
    if Path(params["code"]) == FINGERPRINTS and not is_same_code(FINGERPRINTS):
        write_fingerprints(FINGERPRINTS)
        changes.append("Refreshed the code fingerprints; `dvc repro` reruns the stages whose code changed.")
    return changes


def _add_missing_settings(params: dict[str, Any], defaults: dict[str, Any], prefix: str) -> list[str]:
    added = []
    for key, default in defaults.items():
        if key not in params:
            # A study that is new to the project starts switched off.
            params[key] = [] if prefix in ("studies.", "generated.") else default
            added.append(prefix + key)
        elif isinstance(default, dict) and isinstance(params[key], dict) and key not in _USER_KEYED:
            added += _add_missing_settings(params[key], default, f"{prefix}{key}.")
    return added

"""What each study needs from a project: `<study>.py` is a `StudySetup`, `<study>_presets.py` has `PAPER`."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from streetshift.project.request import Request

STUDIES = ("transfer", "lifelong", "income")


class StudySetup(Protocol):
    # The dotted key of the setting that says where the study's data lies.
    SOURCE_KEY: str

    def configure(self, data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
        """Look at the user's data, print what was chosen, and return settings by dotted key."""

    def snapshot(self, data: Path, folder: Path, params: Mapping[str, Any]) -> None:
        """Copy what the study uses of `data` into `folder`, adding to or refreshing what is there."""


def study_setup(study: str) -> StudySetup:
    return cast(StudySetup, import_module(f"{__name__}.{study}"))


def source_path(study: str, params: Any) -> Path:
    for key in study_setup(study).SOURCE_KEY.split("."):
        params = params[key]
    return Path(params)


def paper_preset(study: str) -> dict[str, object]:
    return dict(import_module(f"{__name__}.{study}_presets").PAPER)

"""What each study needs from a project: `<study>.py` is a `StudySetup`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from streetshift.errors import UserError
from streetshift.project.params import Request, setting_at
from streetshift.project.studies.presets import INCOME, LIFELONG, TRANSFER

if TYPE_CHECKING:
    from streetshift.tables.intake import Intake, Receipt

STUDIES = ("transfer", "lifelong", "income")
# The section of params.yaml that has each study's `columns` and `ranges`.
READING_KEYS = {"transfer": "transfer.source", "lifelong": "photos", "income": "income.source"}
_SETTINGS_OF_OPTIONS = {"--columns": "columns", "--range": "ranges", "--outcomes": "outcomes"}


class StudySetup(Protocol):
    # The dotted key of the setting that says where the study's data lies.
    SOURCE_KEY: str

    def configure(self, data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
        """Look at the user's data, log what was chosen, and return settings by dotted key."""

    def snapshot(self, data: Path, folder: Path, params: Mapping[str, Any], intake: "Intake") -> "Receipt":
        """Copy what the study uses of `data` into `folder`, adding to or refreshing what is there."""


def study_setup(study: str) -> StudySetup:
    return cast(StudySetup, import_module(f"{__name__}.{study}"))


def source_path(study: str, params: Any) -> Path:
    return Path(setting_at(params, study_setup(study).SOURCE_KEY))


def paper_preset(study: str) -> dict[str, object]:
    return dict({"transfer": TRANSFER, "lifelong": LIFELONG, "income": INCOME}[study])


@contextmanager
def options_as_settings(study: str) -> Iterator[None]:
    """A reader's message may advise an option. A stage takes none, so say which setting stands for it."""
    try:
        yield
    except UserError as error:
        settings = [name for option, name in _SETTINGS_OF_OPTIONS.items() if f"{option} " in str(error)]
        if not settings or study not in READING_KEYS:
            raise
        where = f"In a project, that is {READING_KEYS[study]}.{settings[0]} in params.yaml."
        raise UserError(f"{str(error).removesuffix('.')}. {where}") from error

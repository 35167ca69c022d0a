"""What the user asked of `streetshift init`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from streetshift.settings.columns import AS_SAVED, Reading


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

"""What the user asked of `streetshift init`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    study: str | None = None
    data: Path | None = None
    targets: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    preset: str = "quick"
    assignments: tuple[str, ...] = ()
    link: bool = False

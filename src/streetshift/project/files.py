"""The files that every project starts from."""

from pathlib import Path

from streetshift.project.studies import STUDIES
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import write_bytes
from streetshift.runtime.hashing import files_under
from streetshift.settings.methods import OWN_METHODS

_COPIED = (
    "dvc.yaml",
    "expectations",
    "data/typology_crosswalk.csv",
    ".dvc/plots",
    ".dvcignore",
    ".gitignore",
)
# Stages depend on these folders even when they are empty.
_ALWAYS_THERE = (
    OWN_METHODS.name,
    *(f"data/predictions/{study}" for study in STUDIES),
    *(f"metrics/{name}" for name in ("gates", "photos", "lifelong", "income")),
)


def add_missing_files(root: Path) -> list[Path]:
    """Copy the template's files that the project lacks, and return them."""
    added = []
    for source in files_under(TEMPLATE / name for name in _COPIED):
        relative = source.relative_to(TEMPLATE)
        if not (root / relative).exists():
            write_bytes(root / relative, source.read_bytes())
            added.append(relative)
    for name in _ALWAYS_THERE:
        folder = root / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitkeep").touch()
    return added

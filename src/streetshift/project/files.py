"""The files that every project starts from."""

import shutil
from pathlib import Path

from streetshift.runtime.hashing import PACKAGE, files_under

_BUILT = PACKAGE / "project" / "template"
# A wheel carries the repository's pipeline files; an editable install reads them where they lie.
TEMPLATE = _BUILT if _BUILT.is_dir() else PACKAGE.parents[1]

_COPIED = (
    "dvc.yaml",
    "expectations",
    "data/typology_crosswalk.csv",
    ".dvc/plots",
    ".dvcignore",
    ".gitignore",
)


def add_missing_files(root: Path, studies: tuple[str, ...]) -> list[Path]:
    """Copy the template's files that the project lacks, and return them."""
    added = []
    for source in files_under(TEMPLATE / name for name in _COPIED):
        relative = source.relative_to(TEMPLATE)
        if not (root / relative).exists():
            (root / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, root / relative)
            added.append(relative)
    # A study's summary stage depends on its predictions folder even when the study is off.
    for study in studies:
        folder = root / "data" / "predictions" / study
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitkeep").touch()
    return added

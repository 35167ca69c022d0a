"""The project's own copy of the user's data, in data/raw."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.project.guards import alone
from streetshift.project.params import assign, write_params
from streetshift.project.repository import changed_stages, track_with_dvc
from streetshift.project.studies import STUDIES, source_path, study_setup
from streetshift.runtime.files import atomic, remove_drafts
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.whole import check_params
from streetshift.tables.intake import AS_CONFIGURED, Intake, Receipt


def raw_folder(study: str) -> Path:
    return Path("data/raw") / study


def take_snapshot(
    root: Path, study: str, data: Path, params: Mapping[str, Any], intake: Intake = AS_CONFIGURED
) -> Receipt:
    """Work on a draft, so that data that is refused leaves the snapshot as it was."""
    folder = root / raw_folder(study)
    with atomic(folder) as draft:
        draft.mkdir()
        if folder.is_dir():
            # Links cost no space, and snapshots replace files rather than write into them.
            shutil.copytree(folder, draft, copy_function=os.link, dirs_exist_ok=True)
        receipt = study_setup(study).snapshot(data, draft, params, intake)
    if receipt.settings:
        changed = read_params(root / PARAMS, keep_comments=True)
        assign(changed, receipt.settings)
        write_params(root / PARAMS, changed)
    track_with_dvc(root, raw_folder(study))
    return receipt


def ingest_data(data: Path, study: str | None, intake: Intake = AS_CONFIGURED) -> Receipt:
    params = read_params()
    check_params(params)
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    candidates = [s for s in STUDIES if study in (None, s) and source_path(s, params) == raw_folder(s)]
    if not candidates:
        raise UserError("There is no snapshot to update: only `init --data` without --link makes one.")
    if len(candidates) > 1:
        raise UserError(f"Say which snapshot to update: --study {' or '.join(candidates)}.")
    check_outcomes(candidates[0], intake.outcomes)
    folder = raw_folder(candidates[0])
    # Two at once would each start from the old snapshot, and the later would drop what the earlier added.
    with alone("ingest"):
        # After `git pull` or `git switch`, the folder still holds the earlier commit's data.
        if changed_stages(f"{folder.as_posix()}.dvc"):
            raise UserError(
                f"{folder} is not what {folder}.dvc records. Run `dvc checkout` or `dvc pull` first, so that "
                f"nothing is lost; or, to keep the folder as it is, `dvc add {folder}`."
            )
        remove_drafts(folder)
        return take_snapshot(Path(), candidates[0], data, params, intake)


def check_outcomes(study: str, outcomes: Mapping[str, str]) -> None:
    if outcomes and study != "lifelong":
        raise UserError("--outcomes is for the words of a vote file, which only the lifelong study reads.")

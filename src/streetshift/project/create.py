"""`streetshift init`."""

import shutil
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.project.files import add_missing_files
from streetshift.project.fingerprints import INSTALLED, record_installed
from streetshift.project.guards import refuse_linked_folders
from streetshift.project.params import (
    Request,
    assign,
    check_option_names,
    parse_assignments,
    setting_at,
    write_params,
)
from streetshift.project.repository import commit_everything, start_repository
from streetshift.project.snapshots import check_outcomes, raw_folder, take_snapshot
from streetshift.project.studies import READING_KEYS, STUDIES, paper_preset, study_setup
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import relative_path
from streetshift.runtime.progress import log
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.columns import AS_SAVED
from streetshift.settings.whole import check_params
from streetshift.tables.names import matching
from streetshift.tables.roles import ROLES


def create_project(root: Path, request: Request) -> None:
    _check_request(root, request)
    params = choose_params(root, request)
    root.mkdir(parents=True, exist_ok=True)
    try:
        start_repository(root)
        add_missing_files(root)
        write_params(root / PARAMS, params)
        record_installed(root)
        if request.study and request.data and not request.link:
            for note in take_snapshot(root, request.study, request.data, params).notes:
                log.info(note)
        commit_everything(root, "Start a streetshift project")
    except BaseException:
        # The folder was empty, so all that it holds is ours; a second try must find it empty again.
        for path in root.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def _check_request(root: Path, request: Request) -> None:
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise UserError(f"{root} already exists and is not an empty folder. Choose another.")
    if request.data is None:
        if (
            request.targets
            or request.exclude
            or request.link
            or request.outcomes
            or request.reading != AS_SAVED
        ):
            raise UserError(
                "--target, --exclude, --link, --columns, --range and --outcomes describe your own data: "
                "give --data too."
            )
    elif request.study is None:
        raise UserError(f"Say what {request.data} is for: --study {', '.join(STUDIES)}.")
    elif not request.data.exists():
        raise UserError(f"{request.data} does not exist.")
    elif root.resolve().is_relative_to(request.data.resolve()):
        raise UserError(f"{root} lies inside the data folder, which is never changed. Choose another.")
    elif request.link:
        refuse_linked_folders(request.data)


def choose_params(root: Path, request: Request) -> dict[str, Any]:
    params = read_params(TEMPLATE / PARAMS, keep_comments=True)
    params["code"] = INSTALLED.as_posix()
    for study in STUDIES:
        switch = ["main"] if request.study in (None, study) else []
        assign(params, {f"studies.{study}": switch, f"generated.{study}": [] if request.data else switch})
        if request.preset == "paper":
            assign(params, paper_preset(study))
    if request.study:
        _set_reading(params, request.study, request)
    # The user's settings come before the data is read, which may need them, and again after: they win.
    chosen = parse_assignments(request.assignments)
    # Tasks exist only once the data has been read.
    assign(
        params, {k: v for k, v in chosen.items() if not (request.data and k.startswith("transfer.tasks."))}
    )
    check_params(params)
    check_option_names(params)
    if request.study and request.data:
        setup = study_setup(request.study)
        source = relative_path(request.data, root) if request.link else raw_folder(request.study).as_posix()
        assign(params, setup.configure(request.data, request, params) | {setup.SOURCE_KEY: source})
        assign(params, chosen)
        check_params(params)
    return params


def _set_reading(params: dict[str, Any], study: str, request: Request) -> None:
    """Whole mappings are set, since a column's name may have a dot."""
    check_outcomes(study, request.outcomes)
    key = READING_KEYS[study]
    named = {next(iter(matching([name], ROLES)), name): own for name, own in request.reading.columns.items()}
    ranges = {name: list(ends) for name, ends in request.reading.ranges.items()}
    for setting, given in (("columns", named), ("ranges", ranges), ("outcomes", dict(request.outcomes))):
        if given:
            assign(params, {f"{key}.{setting}": {**setting_at(params, f"{key}.{setting}"), **given}})

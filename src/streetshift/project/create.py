"""`streetshift init`."""

import shutil
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.project.files import TEMPLATE, add_missing_files
from streetshift.project.fingerprints import INSTALLED, record_installed
from streetshift.project.guards import refuse_linked_folders
from streetshift.project.params import assign, parse_assignments, write_params
from streetshift.project.repository import commit_everything, start_repository
from streetshift.project.request import Request
from streetshift.project.snapshots import raw_folder, take_snapshot
from streetshift.project.studies import STUDIES, paper_preset, study_setup
from streetshift.runtime.files import relative_path
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.whole import check_params


def create_project(root: Path, request: Request) -> None:
    _check_request(root, request)
    params = _choose_params(root, request)
    root.mkdir(parents=True, exist_ok=True)
    try:
        start_repository(root)
        add_missing_files(root)
        write_params(root / PARAMS, params)
        record_installed(root)
        if request.study and request.data and not request.link:
            take_snapshot(root, request.study, request.data, params)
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
        if request.targets or request.exclude or request.link:
            raise UserError("--target, --exclude and --link describe your own data: give --data too.")
    elif request.study is None:
        raise UserError(f"Say what {request.data} is for: --study {', '.join(STUDIES)}.")
    elif not request.data.exists():
        raise UserError(f"{request.data} does not exist.")
    elif root.resolve().is_relative_to(request.data.resolve()):
        raise UserError(f"{root} lies inside the data folder, which is never changed. Choose another.")
    elif request.link:
        refuse_linked_folders(request.data)


def _choose_params(root: Path, request: Request) -> dict[str, Any]:
    params = read_params(TEMPLATE / PARAMS, keep_comments=True)
    params["code"] = INSTALLED.as_posix()
    for study in STUDIES:
        switch = ["main"] if request.study in (None, study) else []
        assign(params, {f"studies.{study}": switch, f"generated.{study}": [] if request.data else switch})
        if request.preset == "paper":
            assign(params, paper_preset(study))
    # The user's settings come before the data is read, which may need them, and again after: they win.
    chosen = parse_assignments(request.assignments)
    # Tasks exist only once the data has been read.
    assign(
        params, {k: v for k, v in chosen.items() if not (request.data and k.startswith("transfer.tasks."))}
    )
    check_params(params)
    if request.study and request.data:
        setup = study_setup(request.study)
        source = relative_path(request.data, root) if request.link else raw_folder(request.study).as_posix()
        assign(params, setup.configure(request.data, request, params) | {setup.SOURCE_KEY: source})
        assign(params, chosen)
        check_params(params)
    return params

"""The record that a gate leaves, and the check that every training stage makes of it."""

from collections.abc import Sequence
from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import digest, file_sha256, files_under

SUITES = Path("expectations")


def receipt_path(study: str) -> Path:
    return Path("metrics/gates") / f"{study}.json"


def checked_content(study: str, suites: Sequence[str]) -> str:
    """One hash of a study's prepared files and of the suites that judged them."""
    prepared = files_under([Path("data/prepared") / study])
    rules = [read_json(SUITES / f"{suite}.json") for suite in suites]
    return digest({path.as_posix(): file_sha256(path) for path in prepared}, rules)


def require_passed(study: str) -> None:
    """Refuse prepared data unless these very bytes passed the suites as they now stand."""
    fix = "Run `dvc repro`, which checks it first."
    if not receipt_path(study).is_file():
        raise UserError(f"The prepared {study} data has not passed its gate. {fix}")
    receipt = read_json(receipt_path(study))
    if receipt["checked_sha256"] != checked_content(study, list(receipt["suites"])):
        raise UserError(f"The prepared {study} data or its suites changed after the gate passed. {fix}")

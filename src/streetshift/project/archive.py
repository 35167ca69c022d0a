"""A results archive that can be checked without streetshift: a zip with an index and SHA-256 values."""

import csv
import hashlib
import io
import json
import shutil
import zipfile
import zlib
from pathlib import Path

from streetshift import __version__
from streetshift.errors import UserError
from streetshift.project.attribution import attribution
from streetshift.project.fingerprints import FINGERPRINTS
from streetshift.project.repository import changed_stages
from streetshift.runtime.files import atomic
from streetshift.runtime.hashing import files_under
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.progress import track
from streetshift.settings.base import read_params

MANIFEST = "MANIFEST.json"

_RESULTS = {
    "metrics": "results",
    "params.yaml": "settings",
    "dvc.yaml": "pipeline",
    "dvc.lock": "hashes of each stage's inputs and outputs",
    FINGERPRINTS.as_posix(): "hashes of each stage's code",
    "expectations": "gate rules",
    "data/typology_crosswalk.csv": "typology crosswalk",
}
_DATA = {"data/prepared": "prepared data", "data/predictions": "predictions", "models": "models"}
_SHOW_PHOTOS = ("metrics/report.html", "metrics/lifelong/explanations")


def export_results(out: Path, *, with_data: bool, force: bool = False) -> int:
    params = read_params()
    # An archive is never recorded as this command's own, since it may be the only copy of earlier results.
    Outputs("export", [*_RESULTS, *_DATA], force).check(out)
    if stale := changed_stages():
        raise UserError(f"The results are out of date ({stale[0]} would rerun). Run `dvc repro` first.")
    sections = _RESULTS | (_DATA if with_data else {})
    contents = {path: content for name, content in sections.items() for path in files_under([Path(name)])}
    if not with_data:
        contents = {p: text for p, text in contents.items() if not p.as_posix().startswith(_SHOW_PHOTOS)}
    index = io.StringIO()
    rows = [(path.as_posix(), content, path.stat().st_size) for path, content in contents.items()]
    credit = attribution(params).encode()
    csv.writer(index).writerows(
        [("path", "content", "bytes"), *rows, ("SOURCES.md", "attribution", len(credit))]
    )

    with atomic(out) as draft, zipfile.ZipFile(draft, "w") as archive:
        for path in track(contents, "Packing", len(contents)):
            with (
                path.open("rb") as source,
                archive.open(_entry(path.as_posix()), "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(source, member)
        archive.writestr(_entry("SOURCES.md"), credit)
        archive.writestr(_entry("INDEX.csv"), index.getvalue())
        files = [_describe(archive, name) for name in archive.namelist()]
        archive.writestr(_entry(MANIFEST), json.dumps({"streetshift": __version__, "files": files}, indent=2))
    return len(files)


def verify_archive(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            listed = {entry["path"]: entry for entry in json.loads(archive.read(MANIFEST))["files"]}
            names = [name for name in archive.namelist() if name != MANIFEST and not name.endswith("/")]
            problems = [f"{name} is missing" for name in sorted(listed.keys() - set(names))]
            problems += [f"{name} is not in the manifest" for name in names if name not in listed]
            problems += ["a name occurs twice"] * (len(set(names)) < len(names))
            problems += [
                f"{n} has changed" for n in names if n in listed and _describe(archive, n) != listed[n]
            ]
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a streetshift archive: {error}") from error
    if problems:
        raise UserError(f"{path} fails {len(problems)} checks: {'; '.join(problems[:5])}.")
    return len(listed)


def _entry(name: str) -> zipfile.ZipInfo:
    """A member with zip's earliest date, so that the same results give the same bytes."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    entry.compress_type = (
        zipfile.ZIP_STORED if name.endswith((".parquet", ".safetensors")) else zipfile.ZIP_DEFLATED
    )
    return entry


def _describe(archive: zipfile.ZipFile, name: str) -> dict[str, object]:
    with archive.open(name) as member:
        sha256 = hashlib.file_digest(member, "sha256").hexdigest()  # type: ignore[call-overload]
    return {"path": name, "bytes": archive.getinfo(name).file_size, "sha256": sha256}

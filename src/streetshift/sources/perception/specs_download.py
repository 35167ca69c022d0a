"""`streetshift fetch specs`."""

from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError

from streetshift.errors import UserError
from streetshift.runtime.files import write_bytes
from streetshift.sources.download import download, hub_url
from streetshift.sources.perception.specs import METADATA, SCORES, VOTES
from streetshift.sources.tables import read_table

REPOSITORY = "matiasqr/specs"


def fetch_specs(folder: Path, revision: str) -> None:
    """Download the files that the study reads. Those already in `folder` are kept."""
    record = folder / ".revision"
    if (folder / METADATA).exists() and record.exists() and record.read_text() != revision:
        raise UserError(f"{folder} holds the revision {record.read_text()}. Choose another folder.")
    write_bytes(record, revision.encode())
    for name in (METADATA, SCORES):
        download(hub_url(REPOSITORY, revision, name), folder / name)
    photos = _photo_names(folder / METADATA)
    print(f"Fetching the votes and {len(photos):,} photos.")
    absent = [name for name in (VOTES, *photos) if not _download_if_there(name, folder, revision)]
    if set(photos) <= set(absent):
        raise UserError(f"{REPOSITORY} has no photos, such as {photos[0]}. Its labels are in {folder}.")
    if absent:
        print(f"{len(absent):,} files are not in {REPOSITORY}, such as {absent[0]}.")
    print("SPECS is by Quintana et al. (2025), under CC BY-SA 4.0.")


def _photo_names(metadata: Path) -> list[str]:
    table = read_table(metadata)
    parts = []
    for column in (table.require("city"), table.require("uuid")):
        parts.append(table.text(column))
        # These become paths, which must stay inside the folder.
        table.refuse(column, ~parts[-1].str.fullmatch(r"[^./\\:][^/\\:]*"), "cannot be part of a file name.")
    return [f"svi/{city}/{uuid}.jpeg" for city, uuid in zip(*parts, strict=True)]


def _download_if_there(name: str, folder: Path, revision: str) -> bool:
    try:
        download(hub_url(REPOSITORY, revision, name), folder / name)
    except UserError as error:
        if isinstance(error.__cause__, HTTPError) and error.__cause__.code == HTTPStatus.NOT_FOUND:
            return False
        raise
    return True

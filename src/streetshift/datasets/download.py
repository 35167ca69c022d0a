"""Downloads that go on from where they stopped."""

import http.client
import os
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.progress import track

_CHUNK = 2**20


def hub_url(repository: str, revision: str, path: str) -> str:
    """A file of a Hugging Face data set. HF_ENDPOINT names a mirror, as for Hugging Face's clients."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    revision = urllib.parse.quote(revision, safe="")
    return f"{endpoint}/datasets/{repository}/resolve/{revision}/{urllib.parse.quote(path)}"


def download(url: str, path: Path) -> None:
    """Fetch `url` unless `path` exists. The file appears only when it is whole."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, version = (path.with_name(f".{path.name}.{suffix}") for suffix in ("partial", "version"))
    headers = {}
    if partial.exists() and version.exists() and version.read_text():
        # One byte early, so that the range is valid even if all of the file has arrived. With If-Range,
        # a server whose file has changed sends all of it again.
        headers = {"Range": f"bytes={max(partial.stat().st_size - 1, 0)}-", "If-Range": version.read_text()}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60) as response:
            resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
            with partial.open("r+b" if resumed else "wb") as file:
                file.seek(max(partial.stat().st_size - 1, 0))
                version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
                chunks = iter(lambda: response.read(_CHUNK), b"")
                file.writelines(track(chunks, f"{path.name} (MiB)", -(-(response.length or 0) // _CHUNK)))
            if response.length:
                raise http.client.HTTPException("the connection closed early")
    except (urllib.error.HTTPError, ValueError) as error:
        raise UserError(f"Could not download {url}: {error}.") from error
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"Could not download {url}: {error}. Run the command again to resume.") from error
    partial.replace(path)
    version.unlink()

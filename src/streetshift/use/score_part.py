"""The job that scores a few photos. Only a process that runs it imports PyTorch, and it needs no GDAL."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from PIL import Image

from streetshift.errors import UserError
from streetshift.runtime.hashing import digest, file_sha256
from streetshift.runtime.process import preload
from streetshift.runtime.resume import Result, remembered
from streetshift.runtime.worker import one_thread
from streetshift.settings.compute import Compute
from streetshift.vision.photos import PhotoMetadata, is_legible, read_metadata

if TYPE_CHECKING:
    from streetshift.lifelong.model import Deployed


@dataclass(frozen=True)
class PartScorer:
    model: Path
    identity: str
    compute: Compute
    work: Path

    def __call__(self, paths: list[str]) -> pd.DataFrame:
        """A row a path. It has a `reason` if the photo could not be read, and scores otherwise."""
        compute = settled(self.compute)
        name = digest(compute.precision, [(path, _content(path)) for path in paths])[:32]
        # The job runner could limit only the libraries that were loaded when the job began.
        with one_thread():
            described, columns = remembered(self.work / name, lambda: self._score(paths, compute))
        scored = pd.DataFrame(columns, described["scored"], described["columns"]).reindex(paths)
        return scored.assign(
            reason=pd.Series(described["reasons"], dtype="str"), synthetic=described["synthetic"]
        )

    def _score(self, paths: list[str], compute: Compute) -> Result:
        from streetshift.vision.embedding import Embedder, decoded_ahead
        from streetshift.vision.tokens import Photo

        deployed = _load(self.model, self.identity)
        embedder = Embedder(deployed.learner.recipe.encoding, compute)
        metadata: dict[str, PhotoMetadata] = {}
        legible: dict[str, bool] = {}
        reasons: dict[str, str] = {}

        def decode(path: str) -> tuple[str, Image.Image] | None:
            try:
                frame, metadata[path] = embedder.frame(Path(path)), read_metadata(Path(path))
            # Given malformed tags, Pillow raises errors of any kind.
            except Exception as error:
                reasons[path] = str(error).replace(path, Path(path).name)
                return None
            legible[path] = is_legible(frame)
            return path, frame

        embedded = embedder.embed(filter(None, decoded_ahead(decode, paths)))
        table = pd.DataFrame([asdict(metadata[path]) for path in embedded])
        if embedded:
            photos = [Photo("", "", features) for features in embedded.values()]
            table = deployed.score(photos, compute, [legible[path] for path in embedded]).join(table)
        described = {
            "scored": list(embedded),
            "columns": list(table),
            "reasons": reasons,
            "synthetic": deployed.facts["synthetic"],
        }
        return described, {name: column.to_numpy() for name, column in table.items()}


def identity_of(model: Path) -> str:
    """Each model.json holds the hash of its weights."""
    return digest([_content(folder / "model.json") for folder in (model, model / "trust")])


def settled(compute: Compute) -> Compute:
    _import_libraries()
    from streetshift.vision.embedding import with_precision_settled

    return with_precision_settled(compute)


@cache
def _import_libraries() -> None:
    preload(["streetshift.lifelong.model", "streetshift.vision.embedding"])


@lru_cache(maxsize=1)
def _load(model: Path, identity: str) -> "Deployed":
    from streetshift.lifelong.model import Deployed

    deployed = Deployed.load(model)
    if identity_of(model) != identity:
        raise UserError(f"{model} changed while photos were being scored. Run this again.")
    return deployed


def _content(path: str | Path) -> str | None:
    """A file can be replaced by one of the same size and date."""
    with suppress(OSError):
        return file_sha256(Path(path))
    return None

"""The job that scores a few photos. Only a process that runs it imports PyTorch, and it needs no GDAL."""

import weakref
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import TYPE_CHECKING, Self

import pandas as pd
from PIL import Image

from streetshift.errors import UserError
from streetshift.runtime.environment import cache_root
from streetshift.runtime.hashing import digest, file_sha256
from streetshift.runtime.methods import Trust
from streetshift.runtime.process import preload
from streetshift.runtime.resume import Result, remembered
from streetshift.runtime.worker import one_thread
from streetshift.settings.compute import Compute
from streetshift.vision.photos import PhotoMetadata, is_legible, read_metadata

if TYPE_CHECKING:
    from streetshift.lifelong.model import DeployedLifelong

_saving = Lock()


class PrivateFolder:
    """A place for a copy of a model. It is deleted with this object, or when the program ends."""

    def __init__(self, parent: Path | None = None) -> None:
        scratch = TemporaryDirectory(dir=parent, prefix="streetshift-")
        weakref.finalize(self, scratch.cleanup)
        self.path = Path(scratch.name, "model")


@dataclass(frozen=True)
class SavedModel:
    """A model's folder, which any process can load."""

    folder: Path
    identity: str
    trust: Trust
    # The same model, if this process has it already.
    loaded: "DeployedLifelong | None" = field(default=None, compare=False)

    @classmethod
    def at(cls, folder: Path, trust: Trust, loaded: "DeployedLifelong | None" = None) -> Self:
        folder = folder.expanduser().resolve()
        return cls(folder, _identity_of(folder), trust, loaded)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"loaded": None}


@dataclass
class InMemory:
    """A loaded model. The first job that is shared out or must resume saves it, for as long as this lives."""

    deployed: "DeployedLifelong"
    _copy: PrivateFolder | None = None

    def score(self, paths: list[str], compute: Compute) -> pd.DataFrame:
        with one_thread():
            return _as_table(paths, _score(self.deployed, paths, settled(compute)))

    def saved(self) -> SavedModel:
        from streetshift.lifelong.ledger import Ledger

        with _saving:
            # The cache may be emptied at any time. It is the one place that a cluster is sure to share.
            if self._copy is None or not self._copy.path.is_dir():
                scoring_cache().mkdir(parents=True, exist_ok=True)
                self._copy = PrivateFolder(scoring_cache())
                self.deployed.with_records((), Ledger()).save(self._copy.path)
        code = self.deployed.learner.recipe.code
        return SavedModel.at(self._copy.path, (code,), self.deployed)


@dataclass(frozen=True)
class PartScorer:
    model: SavedModel
    compute: Compute
    work: Path

    def __call__(self, paths: list[str]) -> pd.DataFrame:
        model, compute = self.model, settled(self.compute)
        folder = self.work / digest(compute.precision, [(path, _content(path)) for path in paths])[:32]
        # The job runner could limit only the libraries that were loaded when the job began.
        with one_thread():
            result = remembered(folder, lambda: _score(model.loaded or _load(model), paths, compute))
        return _as_table(paths, result)


def scoring_cache() -> Path:
    return cache_root().resolve() / "scoring"


def _score(deployed: "DeployedLifelong", paths: list[str], compute: Compute) -> Result:
    from streetshift.vision.embedding import Embedder, decoded_ahead
    from streetshift.vision.tokens import Photo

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


def _as_table(paths: list[str], result: Result) -> pd.DataFrame:
    """A row a path. It has a `reason` if the photo could not be read, and scores otherwise."""
    described, columns = result
    scored = pd.DataFrame(columns, described["scored"], described["columns"]).reindex(paths)
    return scored.assign(
        reason=pd.Series(described["reasons"], dtype="str"), synthetic=described["synthetic"]
    )


def _identity_of(model: Path) -> str:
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
def _load(model: SavedModel) -> "DeployedLifelong":
    from streetshift.lifelong.model import DeployedLifelong

    deployed = DeployedLifelong.load(model.folder, model.trust)
    if _identity_of(model.folder) != model.identity:
        raise UserError(f"{model.folder} changed while photos were being scored. Run this again.")
    return deployed


def _content(path: str | Path) -> str | None:
    """A file can be replaced by one of the same size and date."""
    with suppress(OSError):
        return file_sha256(Path(path))
    return None

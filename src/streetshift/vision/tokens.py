"""The token cache: each photo is embedded once, keyed by content, and memory-mapped from then on.

It lies outside DVC, is shared between projects, and can be deleted at any time.

Its files are safetensors. A field is one flat tensor of all the photos' values, and `<field>.shapes`.
"""

import json
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from streetshift.errors import UserError
from streetshift.runtime.device import send
from streetshift.runtime.environment import cache_root
from streetshift.runtime.files import remove_drafts, write_bytes
from streetshift.runtime.hashing import digest
from streetshift.vision.backbones.locate import locate

Features = Mapping[str, Tensor]

SUFFIX = ".safetensors"
# Raise this whenever a change to photos.py, views.py or backbones/ alters what is cached. Hashing that
# code instead would throw away hours of embedding over a renamed variable.
_CONTENT_VERSION = 4
_CPU = torch.device("cpu")


@dataclass(frozen=True, slots=True)
class Photo:
    """One photo as the frozen backbone saw it. The tensors are memory-mapped, so this is light."""

    sha256: str
    city: str
    features: Mapping[str, Tensor]


def stack_features(features: Iterable[Tensor], device: torch.device = _CPU) -> Tensor:
    """Cached 16-bit features as one 32-bit batch."""
    # Autocast to bfloat16 refuses to stack float16.
    with torch.autocast(device.type, enabled=False):
        return torch.stack([send(values, device) for values in features]).float()


def describe(photos: Sequence[Photo], backbone: str) -> NDArray[np.float32]:
    """One vector a photo, whichever the backbone: its summary, or else its mean token."""
    if "summary" in photos[0].features:
        return torch.stack([photo.features["summary"].flatten() for photo in photos]).float().numpy()
    grid = (1, 2) if locate(backbone).family == "resnet" else (0, 1)
    return torch.stack([photo.features["tokens"].float().mean(dim=grid) for photo in photos]).numpy()


def file_name(hashes: Iterable[str]) -> str:
    """Named after its photos, so that work that is done twice is stored once."""
    return digest(sorted(hashes))[:32] + SUFFIX


def write_file(folder: Path, photos: Mapping[str, Features]) -> None:
    tensors: dict[str, Tensor] = {}
    checksums = {}
    for field in next(iter(photos.values())):
        values = torch.cat([features[field].flatten() for features in photos.values()])
        shapes = torch.tensor([features[field].shape for features in photos.values()])
        tensors |= {field: values, f"{field}.shapes": shapes}
        checksums[field] = _checksum(values, shapes)
    contents = json.dumps({"photos": list(photos), "checksums": checksums})
    write_bytes(folder / file_name(photos), save(tensors, {"contents": contents, "digest": digest(contents)}))


def open_files(folder: Path) -> Iterator["TokenFile"]:
    """A file whose header is damaged is deleted: it holds nothing that cannot be embedded again."""
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        try:
            yield TokenFile(path)
        except FileNotFoundError:
            continue
        except (SafetensorError, KeyError, ValueError):
            path.unlink(missing_ok=True)


def _checksum(*tensors: Tensor) -> int:
    total = zlib.crc32(str([(tensor.dtype, tensor.shape) for tensor in tensors]).encode())
    for tensor in tensors:
        total = zlib.crc32(tensor.view(torch.uint8).numpy().data, total)
    return total


class TokenFile:
    """It holds one mapping and no descriptor, and stays readable if the file is deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if digest(header["contents"]) != header["digest"]:
                raise ValueError("the header does not match its digest")
            contents = json.loads(header["contents"])
            self.checksums: dict[str, int] = contents["checksums"]
            self._tensors: dict[str, tuple[Tensor, Tensor]] = {
                field: (file.get_tensor(field), file.get_tensor(f"{field}.shapes"))
                for field in self.checksums
            }
        self.hashes: list[str] = contents["photos"]
        self._starts: dict[str, Tensor] = {}

    def is_intact(self, field: str) -> bool:
        return _checksum(*self._tensors[field]) == self.checksums[field]

    def values(self, field: str, row: int) -> Tensor:
        """A field is checked when it is first used, so a method that reads summaries never reads tokens."""
        values, shapes = self._tensors[field]
        if field not in self._starts:
            if not self.is_intact(field):
                raise _after_deleting_damaged(self.path.parent)
            sizes = shapes.prod(dim=1)
            self._starts[field] = sizes.cumsum(dim=0) - sizes
        shape = torch.Size(shapes[row].tolist())
        return values.narrow(0, int(self._starts[field][row]), shape.numel()).view(shape)


def _after_deleting_damaged(folder: Path) -> UserError:
    """All of them, so that one more run is enough."""
    for file in open_files(folder):
        if not all(map(file.is_intact, file.checksums)):
            file.path.unlink(missing_ok=True)
    return UserError(f"Damaged files were found in {folder}, and deleted. Run this again to rebuild them.")


class CachedFeatures(Mapping[str, Tensor]):
    """One photo of a file. There is one for every photo of a study, so it makes tensors only on demand."""

    __slots__ = ("_file", "_row")

    def __init__(self, file: TokenFile, row: int) -> None:
        self._file, self._row = file, row

    def __getitem__(self, field: str) -> Tensor:
        return self._file.values(field, self._row)

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.checksums)

    def __len__(self) -> int:
        return len(self._file.checksums)


@dataclass(frozen=True)
class Encoding:
    """Which backbone sees a photo, at what size, and where it is cut."""

    backbone: str
    side: int
    trainable_blocks: int
    # Also keep the units of the photo's mirror image, at the cost of a second pass.
    mirrored: bool = False


class TokenCache:
    """A folder of immutable files, each holding some photos of one city in 16-bit floats."""

    def __init__(self, encoding: Encoding, view: str, precision: str) -> None:
        self.key = digest(
            _CONTENT_VERSION,
            locate(encoding.backbone).fingerprint,
            encoding.side,
            encoding.trainable_blocks,
            encoding.mirrored,
            view,
            precision,
        )
        self.folder = cache_root() / "tokens" / self.key[:32]

    def read(self, wanted: Collection[str]) -> dict[str, Features]:
        """Map each SHA-256 that is cached to its features. Only the files that hold one stay mapped."""
        found: dict[str, Features] = {}
        hashes = set(wanted)
        for file in open_files(self.folder):
            found |= {h: CachedFeatures(file, row) for row, h in enumerate(file.hashes) if h in hashes}
        return found

    @contextmanager
    def claim(self, hashes: Collection[str]) -> Iterator[bool]:
        """Wait for any process that is embedding these photos, and say whether they are still needed."""
        name = file_name(hashes)
        with FileLock(self.folder / "locks" / f"{name}.lock"):
            remove_drafts(self.folder / name)
            yield not (self.folder / name).is_file()

    def require_room(self, sample: Features, photos: int) -> None:
        needed = photos * sum(values.nbytes for values in sample.values())
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise UserError(
                f"{photos:,} photos need {needed / 1e9:.3g} GB in {cache_root()}, which has "
                f"{free / 1e9:.3g} GB free. Make room, or set STREETSHIFT_CACHE to a folder on a larger disk."
            )

    def write(self, photos: Mapping[str, Features]) -> None:
        write_file(self.folder, photos)

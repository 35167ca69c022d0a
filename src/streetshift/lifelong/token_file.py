"""One file of the token cache: some photos' features, memory-mapped, with a checksum for each field.

It is a safetensors file. A field is one flat tensor of all the photos' values, and `<field>.shapes`.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from streetshift.errors import UserError
from streetshift.runtime.files import write_bytes
from streetshift.runtime.hashing import digest

Features = Mapping[str, Tensor]

SUFFIX = ".safetensors"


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

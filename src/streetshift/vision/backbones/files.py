"""A pretrained model's files, in a folder or on the Hugging Face Hub. Each is downloaded when first needed.

Only JSON and safetensors are read, so nothing in a model's folder can run.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from streetshift.errors import UserError

CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
# A whole processor, with its tokeniser, is saved as the second.
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")


def repository_of(name: str) -> str:
    return name.partition("@")[0]


def cached_revisions(repository: str) -> list[str]:
    """The commits of which the cache holds weights."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    return sorted({file.parent.name for file in cached.glob("snapshots/*/*.safetensors") if file.is_file()})


class ModelFiles:
    def __init__(self, name: str) -> None:
        self.name = name
        self.on_hub = not Path(name).is_dir()
        # The cache's folder is named after a commit, so the later files come from it even if a branch moves.
        self.folder = self._config_from_hub().parent if self.on_hub else Path(name).resolve()
        self.config = self._json(self._first_of([CONFIG], "Save it with `save_pretrained`."))
        # Of a model with a text tower too, only these weights are read.
        self._prefix = "vision_model." if "vision_config" in self.config else ""

    @cached_property
    def processor_file(self) -> str:
        remedy = "It says how to prepare photos. Add it with the image processor's `save_pretrained`."
        return self._first_of(list(_PROCESSORS), remedy)

    @cached_property
    def processor(self) -> dict[str, Any]:
        settings = self._json(self.processor_file)
        return dict(settings.get("image_processor", settings))

    @cached_property
    def weight_files(self) -> list[str]:
        """One file, or an index and the shards that are needed."""
        remedy = "Pickled weights can run code, and are never read. Convert them with `save_pretrained`."
        if self._first_of([_WEIGHTS, _SHARD_INDEX], remedy) == _WEIGHTS:
            return [_WEIGHTS]
        with self.reading():
            places = self._json(_SHARD_INDEX)["weight_map"]
            shards = sorted({shard for key, shard in places.items() if key.startswith(self._prefix)})
            if not shards or any(Path(shard).name != shard for shard in shards):
                raise ValueError(f"{_SHARD_INDEX} must name files beside it")
        return [_SHARD_INDEX, *(self._first_of([shard], "Copy it again, whole.") for shard in shards)]

    def weights(self) -> dict[str, Tensor]:
        """Memory-mapped, and without any text tower."""
        weights: dict[str, Tensor] = {}
        with self.reading():
            for name in self.weight_files:
                if name != _SHARD_INDEX:
                    with safe_open(self.folder / name, "pt") as file:
                        keys: list[str] = file.keys()
                        weights |= {key: file.get_tensor(key) for key in keys if key.startswith(self._prefix)}
        return weights

    def weights_sha256(self) -> str:
        """The same however they are divided among files, and with or without a text tower."""
        total = hashlib.sha256()
        for key, values in sorted(self.weights().items()):
            total.update(f"{key} {values.dtype} {list(values.shape)}".encode())
            total.update(values.flatten().view(torch.uint8).numpy().data)
        return total.hexdigest()

    def copy(self, names: list[str], folder: Path) -> None:
        """The named files, less any text tower."""
        folder.mkdir()
        if self._prefix:
            save_file(self.weights(), folder / _WEIGHTS, {"format": "pt"})
            names = [name for name in names if name not in self.weight_files]
        for name in names:
            shutil.copyfile(self.folder / name, folder / name)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blames the files for what goes wrong in making sense of them."""
        try:
            yield
        except (SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise UserError(f"The backbone in {self.folder} is damaged or unusual: {error!r}.") from error

    def _json(self, name: str) -> dict[str, Any]:
        with self.reading():
            return {**json.loads((self.folder / name).read_bytes())}

    def _first_of(self, names: list[str], remedy: str) -> str:
        """The network is used only if none of them is here yet."""
        for name in names:
            if (self.folder / name).is_file():
                return name
        for name in names if self.on_hub else ():
            with suppress(FileNotFoundError):
                return self._download(name, self.folder.name).name
        raise UserError(f"The backbone {self.name} has no {names[0]}. {remedy}")

    def _config_from_hub(self) -> Path:
        try:
            return self._download(CONFIG, self.name.partition("@")[2] or None)
        except FileNotFoundError as error:
            raise self._not_downloaded(error.__cause__) from error

    def _download(self, name: str, revision: str | None) -> Path:
        """Raises `FileNotFoundError` if the Hub says that there is no such file."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

        repository = repository_of(self.name)
        try:
            if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
                return Path(cached)
            return Path(hf_hub_download(repository, name, revision=revision))
        except (OSError, ValueError) as error:
            # A mirror may answer with a bare 404, which huggingface_hub reports as a failed connection.
            bare = isinstance(cause := error.__cause__, HfHubHTTPError) and cause.response.status_code == 404
            if bare or isinstance(error, RemoteEntryNotFoundError):
                raise FileNotFoundError(name) from error
            raise self._not_downloaded(error) from error

    def _not_downloaded(self, cause: BaseException | None) -> UserError:
        return UserError(
            f"The backbone {self.name} is not a folder, and could not be downloaded from the Hugging Face "
            f"Hub ({type(cause).__name__}). Check its name and the connection, log in with `hf auth login` "
            "if it is gated, or give a folder that holds it."
        )

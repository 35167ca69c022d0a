"""Finding a backbone by Hub name or folder, and what it declares. Only its identity needs its weights."""

import hashlib
import json
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from streetshift.errors import UserError
from streetshift.runtime.hashing import digest, file_sha256
from streetshift.vision.backbones import transformer
from streetshift.vision.backbones.files import CONFIG, ModelFiles, cached_revisions, repository_of
from streetshift.vision.views import IMAGENET, Preprocessing, frame_of_area, frame_of_short_side

Ability = Literal["patches", "prefixes"]
ABILITIES: dict[Ability, str] = {
    "patches": "the patch tokens of a vision transformer",
    "prefixes": "attention that takes prefixes, as DINOv2 without registers has",
}
# The families that have code of their own here. Any other goes through the adapter, and has patches.
_OWN_FAMILIES: dict[str, tuple[Ability, ...]] = {"dinov2": ("patches", "prefixes"), "resnet": (), "swin": ()}
# What decides those families' outputs from given weights. Other keys, such as labels, may change freely.
_ARCHITECTURE = (
    *("model_type", "hidden_act", "layer_norm_eps", "image_size", "patch_size"),
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "use_swiglu_ffn"),
    *("embed_dim", "depths", "num_heads", "window_size", "use_absolute_embeddings"),
    *("hidden_sizes", "layer_type", "downsample_in_first_stage", "downsample_in_bottleneck"),
)
_ORDINARY_PHOTO = (400, 300)


class Pretrained:
    def __init__(self, name: str) -> None:
        self.files = files = ModelFiles(name)
        self.folder, self.on_hub = files.folder, files.on_hub
        self.revision = self.folder.name if self.on_hub else None
        self.family = str(files.config.get("model_type", "unknown"))
        self.is_adapted = self.family not in _OWN_FAMILIES
        self._usable_sides: set[int] = set()

    @cached_property
    def abilities(self) -> tuple[Ability, ...]:
        """A model that is no backbone at all is refused here."""
        if not self.is_adapted:
            return _OWN_FAMILIES[self.family]
        transformer.vision_config(self.files)
        return ("patches",)

    @property
    def width(self) -> int:
        return self._sizes[0]

    @property
    def blocks(self) -> int:
        return self._sizes[1]

    @property
    def stride(self) -> int:
        """Pixels a side of the coarsest token."""
        return self._sizes[2]

    @cached_property
    def _sizes(self) -> tuple[int, int, int]:
        if self.is_adapted:
            tower = transformer.vision_config(self.files)
            return tower.hidden_size, tower.num_hidden_layers, tower.patch_size
        config = self.files.config
        stages = config.get("depths", [])
        return (
            config.get("hidden_size") or config.get("hidden_sizes", [0])[-1],
            config.get("num_hidden_layers") or sum(stages),
            # ResNet's stem shrinks by 4, as a patch does. Each stage after the first halves again.
            config.get("patch_size", 4) * 2 ** max(0, len(stages) - 1),
        )

    @cached_property
    def preprocessing(self) -> Preprocessing:
        if not self.is_adapted:
            return IMAGENET
        with self.files.reading():
            return Preprocessing.of(self.files.processor)

    def frame(self, size: tuple[int, int], side: int) -> tuple[int, int]:
        """The input width and height for a photo of `size`."""
        stride = self.stride
        if self.preprocessing.squashes:
            return (max(side, stride),) * 2
        if self.family != "swin":
            return frame_of_area(size, side, stride)
        # A Swin grid narrower than the window would not match the pretrained position biases, and
        # a block that meets one changes its own window for good. So the short side is fixed.
        cells = max(self.files.config["window_size"], side // stride)
        return frame_of_short_side(size, cells * stride, stride)

    def require_usable(self, side: int) -> None:
        """Refuse, without its weights, a model that could not embed photos at this size."""
        if self.is_adapted and side not in self._usable_sides:
            transformer.try_out(self.files, self.frame(_ORDINARY_PHOTO, side))
            self._usable_sides.add(side)

    def download(self) -> list[str]:
        """The names of all the files in `folder` that it needs. Any that are not yet there are fetched."""
        return [CONFIG, *([self.files.processor_file] if self.is_adapted else []), *self.files.weight_files]

    @cached_property
    def fingerprint(self) -> str:
        """Identifies what it computes: a name or a folder can come to hold another network."""
        config = self.files.config
        if self.is_adapted:
            tower = transformer.essentials(config.get("vision_config", config))
            return digest(self.family, tower, vars(self.preprocessing), self.files.weights_sha256())
        return digest(self._files_sha256, {key: config[key] for key in _ARCHITECTURE if config.get(key)})

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Version 1's fingerprint is of config.json's bytes: perhaps as transformers lays them out."""
        if fingerprint == self.fingerprint or self.is_adapted:
            return fingerprint == self.fingerprint
        laid_out = json.dumps(self.files.config, indent=2, sort_keys=True).encode()
        layouts = (self.folder / CONFIG).read_bytes(), laid_out, laid_out + b"\n"
        return fingerprint in (digest([hashlib.sha256(x).hexdigest(), self._files_sha256]) for x in layouts)

    @cached_property
    def _files_sha256(self) -> str:
        return "".join(file_sha256(self.folder / name) for name in self.files.weight_files)


def locate(name: str) -> Pretrained:
    """The network is contacted only if `name` is neither a folder nor already downloaded."""
    # While a program runs, a name can come to mean another folder, and a folder to hold other files.
    files = [path for path in Path(name).glob("*") if path.suffix in (".json", ".safetensors")]
    statuses = (path.stat() for path in sorted(files) if path.is_file())
    return _located(name, tuple((s.st_dev, s.st_ino, s.st_size, s.st_ctime_ns) for s in statuses))


@cache
def _located(name: str, version: object) -> Pretrained:
    return Pretrained(name)


def find_again(name: str, revision: str | None, fingerprint: str) -> str | None:
    """A name under which `locate` gives the very backbone that `name` once gave, at `revision` if known.

    Any cached commit that matches will do. Only then is `revision` downloaded, and last the main branch.
    """
    if Path(name).is_dir():
        return name if locate(name).has_fingerprint(fingerprint) else None
    repository = repository_of(name)
    cached = sorted(cached_revisions(repository), key=lambda commit: commit != revision)
    for commit in filter(None, [*cached, revision]):
        # A repository's history can be rewritten, and a mirror may have only its last commit.
        with suppress(UserError):
            if locate(pinned := f"{repository}@{commit}").has_fingerprint(fingerprint):
                return pinned
    latest = locate(repository)
    return f"{repository}@{latest.revision}" if latest.has_fingerprint(fingerprint) else None

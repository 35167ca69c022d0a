"""Finding a backbone's files, by hub name or folder, without loading it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import digest, file_sha256
from streetshift.vision.views import frame_of_area, frame_of_short_side

FILES = ["config.json", "model.safetensors"]


def repository_of(name: str) -> str:
    return name.partition("@")[0]


def snapshot(name: str) -> Path:
    """The cache's folder of one commit, named after it. The network is used only for a file that it lacks."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        for file in FILES:
            cached = try_to_load_from_cache(repository, file, revision=revision or None)
            if not isinstance(cached, str):
                cached = hf_hub_download(repository, file, revision=revision or None)
            # A branch can move between two downloads.
            folder = Path(cached).parent
            revision = folder.name
    except (OSError, ValueError) as error:
        raise UserError(
            f"The backbone {name} is not a folder, and could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}). Check its name and the connection, or give a folder that holds it."
        ) from error
    return folder


def cached_revisions(repository: str) -> list[str]:
    """The commits of which the cache holds a whole backbone."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    folders = sorted(cached.glob("snapshots/*"))
    return [folder.name for folder in folders if all((folder / file).is_file() for file in FILES)]


# What decides the outputs of given weights. Other keys, such as labels and versions, may change freely.
_ARCHITECTURE = (
    *("model_type", "hidden_act", "layer_norm_eps", "image_size", "patch_size"),
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "use_swiglu_ffn"),
    *("embed_dim", "depths", "num_heads", "window_size", "use_absolute_embeddings"),
    *("hidden_sizes", "layer_type", "downsample_in_first_stage", "downsample_in_bottleneck"),
)


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    on_hub: bool
    family: str
    # Identifies the weights themselves: a name or a folder can come to hold different ones.
    fingerprint: str
    weights_sha256: str
    width: int
    blocks: int
    # Pixels a side of the coarsest token.
    stride: int
    window: int | None

    @property
    def revision(self) -> str | None:
        return self.folder.name if self.on_hub else None

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Version 1's fingerprint is of config.json's bytes: perhaps as transformers lays them out."""
        stored = (self.folder / "config.json").read_bytes()
        laid_out = json.dumps(json.loads(stored), indent=2, sort_keys=True).encode()
        hashes = (hashlib.sha256(config).hexdigest() for config in (stored, laid_out, laid_out + b"\n"))
        return fingerprint in (
            self.fingerprint,
            *(digest([sha256, self.weights_sha256]) for sha256 in hashes),
        )

    def frame(self, size: tuple[int, int], side: int) -> tuple[int, int]:
        """The input width and height for a photo of `size`."""
        if self.window is None:
            return frame_of_area(size, side, self.stride)
        # A Swin grid narrower than the window would not match the pretrained position biases, and
        # a block that meets one changes its own window for good. So the short side is fixed.
        return frame_of_short_side(size, max(self.window, side // self.stride) * self.stride, self.stride)


@cache
def locate(name: str) -> Pretrained:
    """The network is contacted only if `name` is neither a folder nor already downloaded."""
    on_hub = not Path(name).is_dir()
    folder = snapshot(name) if on_hub else Path(name).resolve()
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise UserError(f"The backbone {name} has no {missing[0]}. Save it with `save_pretrained`.")
    config = read_json(folder / "config.json")
    stages, weights = config.get("depths", []), file_sha256(folder / "model.safetensors")
    return Pretrained(
        folder,
        on_hub,
        family=config.get("model_type", "unknown"),
        fingerprint=digest(weights, {key: config[key] for key in _ARCHITECTURE if config.get(key)}),
        weights_sha256=weights,
        width=config.get("hidden_size") or config.get("hidden_sizes", [0])[-1],
        blocks=config.get("num_hidden_layers") or sum(stages),
        # ResNet's stem shrinks by 4, as a patch does. Each stage after the first halves again.
        stride=config.get("patch_size", 4) * 2 ** max(0, len(stages) - 1),
        window=config.get("window_size"),
    )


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

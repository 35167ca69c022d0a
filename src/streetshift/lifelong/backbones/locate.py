"""Finding a backbone's files, by hub name or folder, without loading it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streetshift.errors import UserError
from streetshift.lifelong.views import frame_of_area, frame_of_short_side
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import digest, file_sha256

FILES = ["config.json", "model.safetensors"]


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    on_hub: bool
    family: str
    # Identifies the weights themselves: a name or a folder can come to hold different ones.
    fingerprint: str
    width: int
    blocks: int
    # Pixels a side of the coarsest token.
    stride: int
    window: int | None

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
    folder = _from_hub(name) if on_hub else Path(name).resolve()
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise UserError(f"The backbone {name} has no {missing[0]}. Save it with `save_pretrained`.")
    config = read_json(folder / "config.json")
    stages = config.get("depths", [])
    return Pretrained(
        folder,
        on_hub,
        family=config.get("model_type", "unknown"),
        fingerprint=digest([file_sha256(folder / file) for file in FILES]),
        width=config.get("hidden_size") or config.get("hidden_sizes", [0])[-1],
        blocks=config.get("num_hidden_layers") or sum(stages),
        # ResNet's stem shrinks by 4, as a patch does. Each stage after the first halves again.
        stride=config.get("patch_size", 4) * 2 ** max(0, len(stages) - 1),
        window=config.get("window_size"),
    )


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, file) for file in FILES]
        paths = [
            path if isinstance(path, str) else hf_hub_download(name, file)
            for file, path in zip(FILES, cached, strict=True)
        ]
    except (OSError, ValueError) as error:
        raise UserError(
            f"The backbone {name} is not a folder, and could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}). Check its name and the connection, or give a folder that holds it."
        ) from error
    return Path(paths[-1]).parent

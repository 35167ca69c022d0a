"""Backbones on the Hugging Face Hub. A name is `owner/model`, or `owner/model@revision`."""

from pathlib import Path

from streetshift.errors import UserError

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

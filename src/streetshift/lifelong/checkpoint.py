"""A learner's state between cities, and a learner saved as a model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from streetshift.errors import UserError
from streetshift.lifelong.data.examples import Examples
from streetshift.lifelong.methods import REGISTRY
from streetshift.lifelong.methods.base import Learner, Recipe, learner_type
from streetshift.runtime.device import seeded
from streetshift.runtime.files import atomic
from streetshift.runtime.methods import Trust
from streetshift.runtime.resume import Result
from streetshift.runtime.store import Arrays, load_model, save_model
from streetshift.settings.base import Section
from streetshift.settings.lifelong import BackboneChoice, Training
from streetshift.vision.backbones.files import repository_of
from streetshift.vision.backbones.locate import find_again, locate
from streetshift.vision.tokens import Photo

Groups = dict[str, dict[str, Tensor]]
Settings = TypeVar("Settings", bound=Section)

KIND = "lifelong"
# Where a model carries its backbone. No name on the Hub starts with a dot.
_OWN_BACKBONE = "./backbone"
_BUFFERS = ("rehearsal", "validation")


def learner_state(learner: Learner[Any], *, with_photos: bool = False) -> Result:
    """All that a learner may carry from one city to the next."""
    tensors = {f"state/{name}": value for name, value in learner.state_dict().items()}
    kept = {}
    for name in _BUFFERS:
        examples: Examples = getattr(learner, name)
        tensors |= {f"{name}/labels": examples.labels, f"{name}/recorded": examples.recorded}
        tensors |= photo_tensors(examples.photos if with_photos else ())
        kept[name] = [[photo.sha256, photo.city] for photo in examples.photos]
    arrays = {name: value.cpu().numpy() for name, value in tensors.items()}
    return {"cities": list(learner.cities), "kept_photos": kept}, arrays


def restore(recipe: Recipe[Any], state: Result, cached: Mapping[str, Photo] | None = None) -> Learner[Any]:
    """`cached` supplies the buffer's photos, by SHA-256, for a state without them."""
    description, groups = state[0], grouped(state[1])
    # A new network draws the weights that are about to be replaced.
    with seeded(0):
        learner = recipe.learner(recipe, dimensions=groups["rehearsal"]["labels"].shape[1])
        for city in description["cities"]:
            learner.add_city(city)
    learner.load_state_dict({name: value.clone() for name, value in groups.get("state", {}).items()})
    for name, kept in description["kept_photos"].items():
        photos = saved_photos(kept, groups) if cached is None else tuple(cached[sha256] for sha256, _ in kept)
        setattr(learner, name, Examples(photos, groups[name]["labels"], groups[name]["recorded"]))
    return learner


def save_learner(folder: Path, learner: Learner[Any], facts: Mapping[str, Any]) -> None:
    """The folder holds the buffer's features, and the backbone unless the Hub has that."""
    recipe, (state, arrays) = learner.recipe, learner_state(learner, with_photos=True)
    pretrained = locate(recipe.backbone.name)
    name = repository_of(recipe.backbone.name) if pretrained.on_hub else _OWN_BACKBONE
    description = {
        **facts,
        **recipe.code.described(),
        "is_reference": learner.is_reference,
        "trained_parameters": learner.trained_parameters(),
        "backbone": recipe.backbone.model_dump() | {"name": name},
        "backbone_revision": pretrained.revision,
        "backbone_fingerprint": pretrained.fingerprint,
        "training": recipe.training.model_dump(),
        "options": recipe.options.model_dump(mode="json"),
        **state,
    }
    with atomic(folder) as draft:
        save_model(draft, KIND, description, arrays)
        recipe.code.save(draft)
        if not pretrained.on_hub:
            pretrained.files.copy(pretrained.download(), draft / _OWN_BACKBONE)


def load_learner(folder: Path, trust: Trust = False) -> Learner[Any]:
    description, arrays = load_model(folder, KIND)
    code = REGISTRY.saved(folder, description, trust)
    backbone = saved_settings(BackboneChoice, description["backbone"], folder)
    training = saved_settings(Training, description["training"], folder)
    options = saved_settings(learner_type(code).options_type, description["options"], folder)
    backbone = backbone.model_copy(update={"name": _backbone_of(description, folder)})
    try:
        return restore(Recipe(code, backbone, training, options), (description, arrays))
    except (RuntimeError, KeyError) as error:
        raise _outdated(folder, f"its weights do not fit {code.name}") from error


def photo_tensors(photos: Iterable[Photo]) -> dict[str, Tensor]:
    """In float16, which holds any cached value exactly. NumPy has no bfloat16."""
    return {f"photos/{p.sha256}/{field}": x.cpu().half() for p in photos for field, x in p.features.items()}


def grouped(arrays: Arrays) -> Groups:
    """Arrays named `<group>/<field>`, as tensors on the same memory."""
    groups: Groups = {}
    for name, array in arrays.items():
        group, _, field = name.rpartition("/")
        groups.setdefault(group, {})[field] = torch.from_numpy(array)
    return groups


def saved_photos(identities: Iterable[Sequence[str]], groups: Groups) -> tuple[Photo, ...]:
    return tuple(Photo(sha256, city, groups[f"photos/{sha256}"]) for sha256, city in identities)


def saved_settings(section: type[Settings], values: object, folder: Path) -> Settings:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"])) or "its settings"
        raise _outdated(folder, f"{name}: {problem['msg']}") from error


def _backbone_of(description: Mapping[str, Any], folder: Path) -> str:
    """A name for the weights that the model was trained on, whatever has become of their own name."""
    name, fingerprint = description["backbone"]["name"], description["backbone_fingerprint"]
    if name == _OWN_BACKBONE:
        if not (own := (folder / name).absolute()).is_dir():
            raise UserError(f"{folder} is damaged: its backbone folder is missing. Copy it again, whole.")
        if not locate(str(own)).has_fingerprint(fingerprint):
            raise UserError(f"{folder} is damaged: its backbone folder has changed. Copy it again, whole.")
        return str(own)
    # Version 1 did not record it.
    revision = description.get("backbone_revision")
    if found := find_again(name, revision, fingerprint):
        return found
    download = f"hf download {name} {' '.join(locate(name).download())} --revision {revision or 'COMMIT'}"
    which = "" if revision else ", with the last COMMIT in its history from before the model was made"
    remedy = "Put them back" if Path(name).is_dir() else f"Fetch them with `{download}`{which}"
    raise UserError(
        f"{folder} was trained on other weights than {name} now holds. {remedy}, or fit it again."
    )


def _outdated(folder: Path, cause: str) -> UserError:
    return UserError(
        f"{folder} was saved by another version of streetshift ({cause}). Fit it again, or use that version."
    )

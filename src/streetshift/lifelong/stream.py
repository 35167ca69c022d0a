"""Taking a learner through a stream of cities, with a checkpoint after each."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from streetshift.lifelong.checkpoint import learner_state, restore
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.runtime.device import autocast, pick_device, pick_dtype, seeded
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import derive_seed, digest
from streetshift.runtime.methods import code_sha256
from streetshift.runtime.resume import Result, remembered
from streetshift.settings.compute import Compute
from streetshift.vision.backbones.locate import locate
from streetshift.vision.tokens import Photo

CHECKPOINTS = WORK / "lifelong"


def new_learner(recipe: Recipe[Any], dimensions: int, seed: int) -> Learner[Any]:
    with seeded(derive_seed("start", seed)):
        return recipe.learner(recipe, dimensions)


def absorb(learner: Learner[Any], turn: Turn, seed: int, compute: Compute) -> None:
    """Teach a new city, or more photos of a known one.

    A city's random stream is its own, so nothing depends on when it was resumed.
    """
    device = pick_device(compute.device)
    with seeded(derive_seed("city", turn.city, seed), device):
        learner.begin_turn(turn.city)
        with autocast(device, compute.precision):
            learner.to(device).learn(turn)
    learner.require_finite(learner.state_dict().values())
    kept = len(learner.rehearsal) + len(learner.validation)
    if kept > learner.buffer_size and not learner.is_reference:
        raise RuntimeError(f"{learner.recipe.method} kept {kept} photos; it may keep {learner.buffer_size}.")


def predict(learner: Learner[Any], photos: Sequence[Photo], compute: Compute) -> NDArray[np.float32]:
    """A head alone costs little, so it runs in float32, where its batch changes only a score's last bits."""
    device = pick_device(compute.device)
    runs_backbone = learner.recipe.encoding.trainable_blocks > 0
    with autocast(device, compute.precision if runs_backbone else "float32"):
        return learner.to(device).predict(photos).numpy()


@dataclass
class Step:
    """The model after one city. It is trained, or read from disk, only when something is asked of it."""

    folder: Path
    recipe: Recipe[Any]
    # Gives the learner as it was before this city.
    start: Callable[[], Learner[Any]]
    turn: Turn
    seed: int
    cached: Mapping[str, Photo]
    compute: Compute

    def state(self) -> Result:
        """Fits whose streams begin alike share this: one trains, and the others wait for it."""
        return remembered(self.folder / "model", self._train)

    def _train(self) -> Result:
        learner, started = self.start(), time.perf_counter()
        absorb(learner, self.turn, self.seed, self.compute)
        description, arrays = learner_state(learner)
        return description | {"seconds": time.perf_counter() - started}, arrays

    def load(self) -> Learner[Any]:
        """Rebuilt from its state: whatever a learner did not save, it no longer has."""
        return restore(self.recipe, self.state(), self.cached)

    @cached_property
    def learner(self) -> Learner[Any]:
        return self.load()

    def scores(self, photos: Sequence[Photo], view: str) -> NDArray[np.float32]:
        folder = self.folder / digest(view, _identities(photos))[:32]
        _, arrays = remembered(folder, lambda: ({}, {"scores": predict(self.learner, photos, self.compute)}))
        return arrays["scores"]

    def training_seconds(self) -> float:
        return float(self.state()[0]["seconds"])


def run_stream(recipe: Recipe[Any], turns: Sequence[Turn], seed: int, compute: Compute) -> Iterator[Step]:
    """A checkpoint is named by all that led to it, so a longer stream reuses a shorter one's."""
    cached = {photo.sha256: photo for turn in turns for photo in turn.train.photos + turn.validation.photos}
    key = _starting_key(recipe, seed, compute)
    start: Callable[[], Learner[Any]] = partial(new_learner, recipe, turns[0].train.labels.shape[1], seed)
    for turn in turns:
        key = digest(key, turn.city, _content(turn.train), _content(turn.validation))
        step = Step(CHECKPOINTS / recipe.method / key[:32], recipe, start, turn, seed, cached, compute)
        # From a copy, so that the later steps do not keep this one's learner in memory.
        start = replace(step).load
        yield step


def _starting_key(recipe: Recipe[Any], seed: int, compute: Compute) -> str:
    device = pick_device(compute.device)
    arithmetic = [torch.__version__, device.type, str(pick_dtype(device, compute.precision))]
    # Asking for more seeds leaves the finished ones as they are.
    options = recipe.options.model_dump(mode="json", exclude={"most_seeds"})
    settings = [recipe.method, recipe.backbone, recipe.training, options]
    return digest(
        code_sha256(recipe.code, __name__),
        arithmetic,
        locate(recipe.backbone.name).fingerprint,
        settings,
        seed,
    )


def _content(examples: Examples) -> object:
    return [_identities(examples.photos), examples.labels.numpy()]


def _identities(photos: Sequence[Photo]) -> list[tuple[str, str]]:
    return [(photo.sha256, photo.city) for photo in photos]

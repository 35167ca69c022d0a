"""Taking a learner through a stream of cities, with a checkpoint after each."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.checkpoint import load_learner, save_learner
from streetshift.lifelong.examples import Examples, Photo, Turn
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.lifelong.methods.registry import METHODS
from streetshift.runtime.device import autocast, pick_device, pick_dtype
from streetshift.runtime.files import WORK, atomic, read_json, write_json
from streetshift.runtime.hashing import code_digest, derive_seed, digest
from streetshift.settings.compute import Compute

CHECKPOINTS = WORK / "lifelong"


def new_learner(recipe: Recipe[Any], dimensions: int, seed: int) -> Learner[Any]:
    torch.manual_seed(derive_seed("start", seed))
    return METHODS[recipe.method](recipe, dimensions)


def absorb(learner: Learner[Any], turn: Turn, seed: int, compute: Compute) -> None:
    """Teach one city. Its random stream is its own, so nothing depends on when it was resumed."""
    torch.manual_seed(derive_seed("city", turn.city, seed))
    device = pick_device(compute.device)
    learner.add_city(turn.city)
    with autocast(device, compute.precision):
        learner.to(device).learn(turn)
    kept = len(learner.rehearsal) + len(learner.validation)
    if kept > learner.buffer_size and not learner.is_reference:
        raise RuntimeError(f"{learner.recipe.method} kept {kept} photos; it may keep {learner.buffer_size}.")


def predict(learner: Learner[Any], photos: Sequence[Photo], compute: Compute) -> NDArray[np.float32]:
    device = pick_device(compute.device)
    with autocast(device, compute.precision):
        return learner.to(device).predict(photos).numpy()


@dataclass
class Step:
    """The model after one city. It is read from disk only if something new is asked of it."""

    folder: Path
    cached: Mapping[str, Photo]
    compute: Compute
    _learner: Learner[Any] | None = None

    def learner(self) -> Learner[Any]:
        if self._learner is None:
            self._learner = load_learner(self.folder / "model", self.cached)
        return self._learner

    def scores(self, photos: Sequence[Photo], view: str) -> NDArray[np.float32]:
        path = self.folder / f"{digest(view, _identities(photos))[:32]}.npy"
        if not path.is_file():
            with atomic(path) as draft:
                np.save(draft, predict(self.learner(), photos, self.compute))
        scores: NDArray[np.float32] = np.load(path)
        return scores

    def training_seconds(self) -> float:
        return float(read_json(self.folder / "seconds.json"))


def run_stream(recipe: Recipe[Any], turns: Sequence[Turn], seed: int, compute: Compute) -> Iterator[Step]:
    """A checkpoint is named by all that led to it, so a longer stream reuses a shorter one's."""
    cached = {photo.sha256: photo for turn in turns for photo in turn.train.photos + turn.validation.photos}
    key = _starting_key(recipe, seed, compute)
    previous: Step | None = None
    for turn in turns:
        key = digest(key, turn.city, _content(turn.train), _content(turn.validation))
        step = Step(CHECKPOINTS / recipe.method / key[:32], cached, compute)
        # Fits whose streams begin alike share checkpoints: one trains, and the others wait for it.
        with FileLock(step.folder / "lock"):
            if not (step.folder / "model").is_dir():
                # Rebuilt from disk for every city: whatever a learner did not save, it no longer has.
                if previous is None:
                    learner = new_learner(recipe, turn.train.labels.shape[1], seed)
                else:
                    learner = load_learner(previous.folder / "model", cached)
                started = time.perf_counter()
                absorb(learner, turn, seed, compute)
                write_json(step.folder / "seconds.json", time.perf_counter() - started)
                save_learner(step.folder / "model", learner, {}, standalone=False)
        yield step
        previous = step


def _starting_key(recipe: Recipe[Any], seed: int, compute: Compute) -> str:
    device = pick_device(compute.device)
    arithmetic = [torch.__version__, device.type, str(pick_dtype(device, compute.precision))]
    # Asking for more seeds leaves the finished ones as they are.
    options = recipe.options.model_dump(exclude={"most_seeds"})
    settings = [recipe.method, recipe.backbone, recipe.training, options]
    return digest(code_digest(__name__), arithmetic, locate(recipe.backbone.name).fingerprint, settings, seed)


def _content(examples: Examples) -> object:
    return [_identities(examples.photos), examples.labels.numpy()]


def _identities(photos: Sequence[Photo]) -> list[tuple[str, str]]:
    return [(photo.sha256, photo.city) for photo in photos]

"""What every lifelong method must do, tried on drawn photos. A user is shown each rule's docstring."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from streetshift.lifelong.checkpoint import learner_state, restore
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.lifelong.stream import absorb, new_learner, predict
from streetshift.runtime.methods import require, try_rules
from streetshift.settings.compute import Compute
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Photo

_CPU = Compute(device="cpu", precision="float32", workers=1)
_CITIES, _DIMENSIONS = ("A", "B", "C"), 2
_TRAIN, _VALIDATION = 9, 3
# Smaller than two cities, so that a method has to choose what to keep.
_BUFFER_SIZE = 12


def check_method(recipe: Recipe[Any]) -> dict[str, str | None]:
    """Each rule, with what broke it, or None. The backbone is the recipe's; the budget is cut."""
    buffer = recipe.training.buffer.model_copy(update={"size": _BUFFER_SIZE})
    recipe = replace(recipe, training=recipe.training.model_copy(update={"epochs": 1, "buffer": buffer}))
    rules = (_scores, _repeatable, _state_is_whole, _forgets_photos, _photo_by_photo, _sparse_cities)
    return try_rules(rules, _Trial(recipe, [_drawn_city(recipe, city) for city in _CITIES]))


def _drawn_city(recipe: Recipe[Any], city: str) -> Turn:
    """Noisy fields of colour, labelled by brightness and warmth."""
    random, embedder = np.random.default_rng(ord(city)), Embedder(recipe.encoding, _CPU)
    labels = random.uniform(0.1, 0.9, (_TRAIN + _VALIDATION, _DIMENSIONS))
    frames = []
    with TemporaryDirectory() as folder:
        for number, (bright, warm) in enumerate(labels):
            colour = 40 + 160 * bright + 50 * (warm - 0.5) * np.array([1, 0, -1])
            path = Path(folder, f"{city}{number}.png")
            Image.fromarray(random.normal(colour, 4, (48, 64, 3)).clip(0, 255).astype(np.uint8)).save(path)
            frames.append((path.stem, embedder.frame(path)))
    embedded = embedder.embed(frames)
    examples = Examples.of(
        (Photo(name, city, embedded[name]) for name, _ in frames), torch.tensor(labels).float()
    )
    return Turn(city, examples[range(_TRAIN)], examples[range(_TRAIN, len(examples))])


@dataclass(frozen=True)
class _Trial:
    recipe: Recipe[Any]
    turns: list[Turn]

    def taught(self, turns: Iterable[Turn], seed: int = 0, *, rebuilt: bool = False) -> Learner[Any]:
        learner = new_learner(self.recipe, _DIMENSIONS, seed)
        for turn in turns:
            absorb(learner, turn, seed, _CPU)
            if rebuilt:
                learner = restore(self.recipe, learner_state(learner, with_photos=True))
        return learner

    def scores(self, learner: Learner[Any], rows: slice = slice(None)) -> NDArray[np.float32]:
        """The last city is never learnt."""
        return predict(learner, self.turns[-1].train.photos[rows], _CPU)


def _scores(trial: _Trial) -> None:
    """It scores each dimension from 0 to 1, also in a city that it has not learnt."""
    scores = trial.scores(trial.taught(trial.turns[:2]))
    require(scores.shape == (_TRAIN, _DIMENSIONS), f"the shape is {scores.shape}")
    require(((scores >= 0) & (scores <= 1)).all(), "some scores lie outside")


def _repeatable(trial: _Trial) -> None:
    """The same photos and seed give the same scores, and so does any seed if it is `deterministic`."""
    seeds = 0, int(trial.recipe.learner.deterministic)
    first, again = (trial.scores(trial.taught(trial.turns[:2], seed)) for seed in seeds)
    require(np.array_equal(first, again), "two fits differ")


def _state_is_whole(trial: _Trial) -> None:
    """All that it learns is in its `state_dict`, `rehearsal` and `validation`, since only those are saved."""
    kept, rebuilt = (trial.scores(trial.taught(trial.turns[:2], rebuilt=x)) for x in (False, True))
    require(np.allclose(kept, rebuilt, atol=1e-6), "it scores otherwise when it is rebuilt for each city")


class _Revocable(Mapping[str, Tensor]):
    def __init__(self, features: Mapping[str, Tensor]) -> None:
        self.features, self.revoked = features, False

    def __getitem__(self, name: str) -> Tensor:
        require(not self.revoked, "it read a past photo that is not in its buffer")
        return self.features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)


def _forgets_photos(trial: _Trial) -> None:
    """After a city's turn it reads only the photos in its buffer, which stays within its size."""
    learner = new_learner(trial.recipe, _DIMENSIONS, 0)
    lent: dict[str, _Revocable] = {}

    def lend(examples: Examples) -> Examples:
        lent.update({photo.sha256: _Revocable(photo.features) for photo in examples.photos})
        return replace(examples, photos=tuple(replace(p, features=lent[p.sha256]) for p in examples.photos))

    for turn in trial.turns:
        absorb(learner, Turn(turn.city, lend(turn.train), lend(turn.validation)), 0, _CPU)
        for name in lent.keys() - {p.sha256 for p in (learner.rehearsal + learner.validation).photos}:
            lent[name].revoked = True
    trial.scores(learner)


def _photo_by_photo(trial: _Trial) -> None:
    """A photo's score does not depend on the photos that it is scored with."""
    learner = trial.taught(trial.turns[:1])
    together, alone = trial.scores(learner), trial.scores(learner, slice(1))
    require(np.allclose(together[:1], alone, atol=1e-4), "a photo is scored otherwise by itself")


def _sparse_cities(trial: _Trial) -> None:
    """It copes with missing labels, no validation photos, and a known city that returns with one photo."""
    train = trial.turns[0].train
    sparse = Examples.of(train.photos, train.labels * torch.tensor([1, torch.nan]))
    parts = sparse[range(1, _TRAIN)], sparse[[0]]
    learner = trial.taught(Turn(_CITIES[0], part, Examples.none(_DIMENSIONS)) for part in parts)
    require(np.isfinite(trial.scores(learner)).all(), "some scores are not finite")

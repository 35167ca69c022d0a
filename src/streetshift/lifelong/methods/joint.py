"""Joint training: the reference that keeps every photo and starts afresh on all of them."""

import sys

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.methods.finetune import Finetune, Tuning


class Joint(Finetune[Tuning]):
    is_reference = True

    def __init__(self, recipe: Recipe[Tuning], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        self.validation_size = sys.maxsize

    def begin(self, turn: Turn) -> Examples:
        self.network = self.new_network().to(self.network.device)
        self.rehearsal += turn.train
        return self.rehearsal


METHOD = Joint

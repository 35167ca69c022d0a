"""DER++ (Buzzega et al. 2020): replay of recorded outputs and of labels, from a reservoir."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.methods.buffers import reservoir
from streetshift.lifelong.methods.finetune import Finetune, Tuning
from streetshift.runtime.device import send


class DerppOptions(Tuning):
    output_weight: NonNegativeFloat
    label_weight: NonNegativeFloat


class Derpp(Finetune[DerppOptions]):
    options_type = DerppOptions
    keeps_photos = True
    photos_seen: Tensor

    def __init__(self, recipe: Recipe[DerppOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        self.register_buffer("photos_seen", torch.tensor(0))

    def loss(self, batch: Examples) -> Tensor:
        loss = super().loss(batch)
        if not self.rehearsal:
            return loss
        for_outputs = self.rehearsal.sample(self.loop.batch_size)
        for_labels = self.rehearsal.sample(self.loop.batch_size)
        drift = functional.mse_loss(self.network(for_outputs.photos), send(for_outputs.recorded, loss.device))
        return (
            loss + self.options.output_weight * drift + self.options.label_weight * super().loss(for_labels)
        )

    def finish(self, turn: Turn) -> None:
        rows = reservoir(len(self.rehearsal), len(turn.train), int(self.photos_seen), self.rehearsal_size)
        self.rehearsal = self.with_outputs_recorded((self.rehearsal + turn.train)[rows])
        self.photos_seen += len(turn.train)


METHOD = Derpp

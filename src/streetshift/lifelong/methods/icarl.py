"""iCaRL (Rebuffi et al. 2017) for regression: a city stands for a class."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from streetshift.lifelong.buffers import cut_tails, herd
from streetshift.lifelong.examples import Examples, Photo, Turn
from streetshift.lifelong.methods.finetune import Finetune
from streetshift.lifelong.residence import send
from streetshift.settings.lifelong import IcarlOptions


class Icarl(Finetune[IcarlOptions]):
    keeps_photos = True

    def begin(self, turn: Turn) -> Examples:
        examples = turn.train + self.rehearsal
        if len(self.cities) == 1:
            return examples
        # The previous model is needed only for its outputs on these photos, so it runs once, now.
        return examples.with_recorded(self.infer(self.network, examples.photos))

    def loss(self, batch: Examples) -> Tensor:
        logits = self.network(batch.photos)
        loss = self.fit_loss(logits, batch)
        if len(self.cities) == 1:
            return loss
        distillation = functional.mse_loss(logits.sigmoid(), send(batch.recorded, logits.device).sigmoid())
        return loss + self.options.distillation_weight * distillation

    def finish(self, turn: Turn) -> None:
        order = herd(self.infer(self._representation, turn.train.photos), self.rehearsal_size)
        self.rehearsal = cut_tails(self.rehearsal + turn.train[order], self.rehearsal_size)

    def _representation(self, photos: Sequence[Photo]) -> Tensor:
        hidden: Tensor = self.network.regressor.project(self.network.features(photos))
        return hidden

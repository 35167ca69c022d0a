"""iCaRL (Rebuffi et al. 2017) for regression: a city stands for a class."""

from collections.abc import Sequence

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.buffers import cut_tails, herd
from streetshift.lifelong.methods.finetune import Finetune, Tuning
from streetshift.runtime.device import send
from streetshift.vision.tokens import Photo


class IcarlOptions(Tuning):
    distillation_weight: NonNegativeFloat


class Icarl(Finetune[IcarlOptions]):
    options_type = IcarlOptions
    keeps_photos = True

    def begin(self, turn: Turn) -> Examples:
        examples = turn.train + self.rehearsal
        if not self.rehearsal:
            return examples
        # The previous model is needed only for its outputs on these photos, so it runs once, now.
        return examples.with_recorded(self.infer(self.network, examples.photos))

    def loss(self, batch: Examples) -> Tensor:
        logits = self.network(batch.photos)
        loss = self.fit_loss(logits, batch)
        if not self.rehearsal:
            return loss
        distillation = functional.mse_loss(logits.sigmoid(), send(batch.recorded, logits.device).sigmoid())
        return loss + self.options.distillation_weight * distillation

    def finish(self, turn: Turn) -> None:
        order = herd(self.infer(self._representation, turn.train.photos), self.rehearsal_size)
        candidates = self.rehearsal + turn.train[order]
        # A known city's two herds alternate, so that cutting its tail leaves the head of each.
        places = {
            row: place for rows in self.rehearsal.rows_by_city().values() for place, row in enumerate(rows)
        }
        places |= {len(self.rehearsal) + place: place for place in range(len(order))}
        self.rehearsal = cut_tails(candidates[sorted(places, key=places.__getitem__)], self.rehearsal_size)

    def _representation(self, photos: Sequence[Photo]) -> Tensor:
        hidden: Tensor = self.network.regressor.project(self.network.features(photos))
        return hidden


METHOD = Icarl

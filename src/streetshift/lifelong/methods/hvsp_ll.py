"""HVSP-LL as published: Algorithm 1, with the objective of equations 1, 4 and 5."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from streetshift.evaluation.scores import mean_spearman
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.methods.buffers import cover, reservoir
from streetshift.lifelong.methods.gradient import GradientLearner, soft_spearman
from streetshift.lifelong.methods.networks import PivotingNetwork
from streetshift.lifelong.methods.pivoting import PivotingHead
from streetshift.runtime.device import send
from streetshift.settings.base import Section, Share
from streetshift.settings.lifelong import Anchors, Fraction
from streetshift.vision.backbones.base import patch_tokens
from streetshift.vision.backbones.locate import locate

COVERED_TIERS = ("macro", "meso")
# Enough to place a few dozen centres. More would only withhold photos from training, and take time.
_MOST_RESERVED_PHOTOS = 200
_MOST_CLUSTERED_PATCHES = 20_000


class HvspOptions(Section):
    anchors: Anchors
    anchor_share: Share
    anchor_learning_rate: NonNegativeFloat
    equity_weight: NonNegativeFloat
    retention_weight: NonNegativeFloat
    spread_weight: NonNegativeFloat
    soft_rank_temperature: PositiveFloat
    replayed_per_city: Annotated[int, Field(ge=3)]
    selection: Literal["coverage", "reservoir"]
    floor_share: Fraction


class HvspLL(GradientLearner[HvspOptions]):
    options_type = HvspOptions
    keeps_photos = True
    network: PivotingNetwork
    photos_seen: Tensor

    def __init__(self, recipe: Recipe[HvspOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        width = locate(recipe.backbone.name).width
        tiers = {tier: count for tier, count in recipe.options.anchors.model_dump().items() if count}
        self.network = PivotingNetwork(PivotingHead(tiers, width), self.regressor(len(tiers) * width))
        self.register_buffer("photos_seen", torch.tensor(0))
        self.worst_city: str | None = None
        self.best_city: str | None = None

    def begin(self, turn: Turn) -> Examples:
        if self.photos_seen:
            return turn.train + self.rehearsal
        rows = torch.randperm(len(turn.train)).tolist()
        reserved = min(math.ceil(self.options.anchor_share * len(rows)), _MOST_RESERVED_PHOTOS)
        self._start_anchors(turn.train[rows[:reserved]])
        return turn.train[rows[reserved:] or rows]

    def _start_anchors(self, reserved: Examples) -> None:
        patches = torch.cat(
            [patch_tokens(photo.features["tokens"]).cpu().float() for photo in reserved.photos]
        )
        sample = patches[torch.randperm(len(patches))[:_MOST_CLUSTERED_PATCHES]]
        for tier in self.network.head.tiers.values():
            tier.start_from(sample.to(self.network.device), seed=int(torch.randint(2**31, ())))

    def parameter_groups(self) -> list[dict[str, Any]]:
        named = dict(self.network.named_parameters())
        anchors = [named.pop(name) for name in list(named) if name.endswith(".anchors")]
        return [
            {"params": list(named.values())},
            {"params": anchors, "lr": self.options.anchor_learning_rate},
        ]

    def begin_epoch(self) -> None:
        """Find the worst and the best city by exact Spearman on the whole buffer."""
        if not self.rehearsal or not self.options.equity_weight:
            return
        scores, labels = self.predict(self.rehearsal.photos), self.rehearsal.labels
        cities = self.rehearsal.rows_by_city()
        accuracy = {city: mean_spearman(scores[rows], labels[rows]) for city, rows in cities.items()}
        defined = {city: value for city, value in accuracy.items() if not math.isnan(value)}
        self.worst_city = min(defined, key=defined.__getitem__, default=None)
        self.best_city = max(defined, key=defined.__getitem__, default=None)

    def loss(self, batch: Examples) -> Tensor:
        """Equation 1."""
        if not self.rehearsal:
            return super().loss(batch)
        replay = self._stratified_batch()
        logits, replayed = self.network(batch.photos + replay.photos).split([len(batch), len(replay)])
        return (
            self.fit_loss(logits, batch)
            + self.options.equity_weight * self.equity_penalty(replayed, replay)
            + self.options.retention_weight * self.retention(replayed, replay)
        )

    def _stratified_batch(self) -> Examples:
        size = self.options.replayed_per_city
        cities = self.rehearsal.rows_by_city().values()
        return self.rehearsal[[rows[i] for rows in cities for i in torch.randperm(len(rows))[:size].tolist()]]

    def equity_penalty(self, logits: Tensor, replay: Examples) -> Tensor:
        """Equation 4: the worst city's loss, plus the best city's lead over it in soft Spearman."""
        if self.worst_city is None or self.best_city is None:
            return logits.new_zeros(())
        cities = replay.rows_by_city()
        worst, best = cities[self.worst_city], cities[self.best_city]
        # Photos x both cities. The shorter is padded with -1, which picks a row of missing labels.
        rows = pad_sequence([torch.tensor(worst), torch.tensor(best)], padding_value=-1)
        labels = send(functional.pad(replay.labels, (0, 0, 0, 1), value=math.nan)[rows], logits.device)
        paired = logits[send(rows, logits.device)]
        low, high = soft_spearman(paired.sigmoid(), labels, self.options.soft_rank_temperature)
        # A few photos may put the two the other way round. Clamping that would turn noise into spread.
        spread: Tensor = (high - low).nan_to_num()
        return self.fit_loss(paired[: len(worst), 0], replay[worst]) + self.options.spread_weight * spread

    def retention(self, logits: Tensor, replay: Examples) -> Tensor:
        """Equation 5. Weighting cities by their share of the buffer undoes the stratification."""
        drift = (logits.sigmoid() - send(replay.recorded, logits.device).sigmoid()).square().sum(dim=1)
        kept, drawn = self.rehearsal.rows_by_city(), replay.rows_by_city()
        stands_for = torch.tensor([len(kept[photo.city]) / len(drawn[photo.city]) for photo in replay.photos])
        return (drift * send(stands_for, logits.device)).sum() / len(self.rehearsal)

    def finish(self, turn: Turn) -> None:
        """Lines 12 and 13."""
        candidates = self.rehearsal + turn.train
        if self.options.selection == "reservoir":
            rows = reservoir(len(self.rehearsal), len(turn.train), int(self.photos_seen), self.rehearsal_size)
        else:
            tiers = self.network.head.by_tier(self.infer(self.network.shares, candidates.photos))
            shares = torch.cat([tiers[tier] for tier in COVERED_TIERS if tier in tiers], dim=1)
            cities = list(candidates.rows_by_city().values())
            rows = cover(shares, cities, self.rehearsal_size, self.options.floor_share)
        self.rehearsal = self.with_outputs_recorded(candidates[rows])
        self.photos_seen += len(turn.train)


METHOD = HvspLL

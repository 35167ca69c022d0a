"""Which photos a buffer keeps: by coverage, by reservoir sampling, or by herding."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from streetshift.lifelong.data.examples import Examples

# Below this a swap's gain is rounding error, and accepting it could go round in circles.
_LEAST_GAIN = 1e-9
_MOST_SWAP_PASSES = 3


def equal_shares(available: Sequence[int], total: int) -> list[int]:
    """Divide `total` evenly, passing what a small city cannot use on to the others."""
    shares = [0] * len(available)
    for served, city in enumerate(sorted(range(len(available)), key=available.__getitem__)):
        shares[city] = min(available[city], total // (len(available) - served))
        total -= shares[city]
    return shares


def cut_tails(examples: Examples, capacity: int) -> Examples:
    """The first rows of each city, in equal shares."""
    cities = list(examples.rows_by_city().values())
    shares = equal_shares([len(rows) for rows in cities], capacity)
    return examples[[row for rows, n in zip(cities, shares, strict=True) for row in rows[:n]]]


def reservoir(kept: int, offered: int, seen_before: int, capacity: int) -> list[int]:
    """Rows of (buffer + newcomers) to keep, so that every photo ever offered has equal odds."""
    rows = list(range(kept))
    for arrival, draw in enumerate(torch.rand(offered, dtype=torch.float64).tolist()):
        if len(rows) < capacity:
            rows.append(kept + arrival)
        elif (slot := int(draw * (seen_before + arrival + 1))) < capacity:
            rows[slot] = kept + arrival
    return rows


def herd(features: Tensor, count: int) -> list[int]:
    """iCaRL's order: every prefix has a mean near the mean of all L2-normalised features."""
    directions = functional.normalize(features.double(), dim=1)
    target = directions.mean(dim=0)
    shortfall = torch.zeros_like(target)
    rows: list[int] = []
    for _ in range(min(count, len(features))):
        shortfall += target
        # Among unit vectors, the nearest to the shortfall has the largest dot product with it.
        fit = directions @ shortfall
        fit[rows] = -torch.inf
        rows.append(int(fit.argmax()))
        shortfall -= directions[rows[-1]]
    return rows


def coverage(summed_shares: Tensor, photos: int) -> Tensor:
    """Entropy of the mean anchor distribution, summed over the tiers laid side by side."""
    entropies: Tensor = torch.special.entr(summed_shares.clamp(min=0) / photos)
    return entropies.sum(dim=-1)


def cover(shares: Tensor, cities: Sequence[Sequence[int]], capacity: int, floor_share: float) -> list[int]:
    """Equation 6: a floor for every city, the rest by marginal coverage, then swaps in a city.

    `shares` is candidates x anchors, and `cities` lists the rows of each city.
    """
    if len(shares) <= capacity:
        return list(range(len(shares)))
    selection = _Selection(shares)
    city_rows = [torch.tensor(rows) for rows in cities]
    reserved = min(capacity, max(len(cities), round(floor_share * capacity)))
    floors = equal_shares([len(rows) for rows in cities], reserved)
    # Cities take turns, so that none fills its floor with what the others lack.
    for lap in range(max(floors)):
        for rows, floor in zip(city_rows, floors, strict=True):
            if lap < floor:
                selection.add_best(rows)
    everyone = torch.arange(len(shares))
    for _ in range(capacity - reserved):
        selection.add_best(everyone)
    for _ in range(_MOST_SWAP_PASSES):
        if not sum(selection.swap_within(rows) for rows in city_rows):
            break
    return selection.chosen.nonzero().flatten().tolist()


class _Selection:
    """A growing set of rows with the running sum of their shares."""

    def __init__(self, shares: Tensor) -> None:
        self.shares = shares.double()
        self.chosen = torch.zeros(len(shares), dtype=torch.bool)
        self.total = torch.zeros_like(self.shares[0])
        self.size = 0

    def add_best(self, rows: Tensor) -> None:
        free = rows[~self.chosen[rows]]
        self.size += 1
        best = free[coverage(self.total + self.shares[free], self.size).argmax()]
        self.chosen[best] = True
        self.total += self.shares[best]

    def swap_within(self, rows: Tensor) -> int:
        """Offer each member's place to the best outsider among `rows`; count the swaps."""
        free = rows[~self.chosen[rows]]
        if not len(free):
            return 0
        swaps = 0
        for member in rows[self.chosen[rows]].tolist():
            totals = self.total - self.shares[member] + self.shares[free]
            reached, place = coverage(totals, self.size).max(dim=0)
            if reached > coverage(self.total, self.size) + _LEAST_GAIN:
                self.chosen[member], self.chosen[free[place]] = False, True
                self.total = totals[place]
                free[place] = member
                swaps += 1
        return swaps

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy

from streetshift.lifelong.methods.buffers import cover, coverage, equal_shares, herd, reservoir


def two_tiers(photos, seed):
    logits = 3 * torch.randn(photos, 14, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return torch.cat([tier.softmax(dim=1) for tier in logits.split([5, 9], dim=1)], dim=1)


def entropies(shares, rows):
    mean = shares[rows].mean(dim=0)
    return entropy(mean[:5]) + entropy(mean[5:])


def test_coverage_is_the_sum_of_both_tiers_entropies():
    shares = two_tiers(6, 0)
    assert coverage(shares.sum(dim=0), 6) == pytest.approx(entropies(shares, range(6)))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(1, 30), st.floats(0, 1))
def test_the_buffer_is_exactly_full_and_every_city_has_its_floor(sizes, capacity, floor_share):
    cities = [rows.tolist() for rows in torch.arange(sum(sizes)).split(sizes)]
    kept = cover(two_tiers(sum(sizes), capacity), cities, capacity, floor_share)
    assert len(set(kept)) == len(kept) == min(capacity, sum(sizes))
    floor = max(int(floor_share * capacity) // len(sizes), capacity >= len(sizes))
    assert all(len(set(rows) & set(kept)) >= min(floor, len(rows)) for rows in cities)


def test_a_uniform_city_cannot_crowd_out_a_varied_one():
    shares = torch.cat([torch.eye(9)[[0] * 50], torch.eye(9)[1:]])
    kept = cover(shares, [range(50), range(50, 58)], capacity=10, floor_share=0.4)
    assert sum(row < 50 for row in kept) == 2


def test_no_swap_within_a_city_would_raise_coverage():
    shares, cities = two_tiers(30, 1), [range(15), range(15, 30)]
    kept = set(cover(shares, cities, 8, 0.5))
    swaps = [kept - {out} | {new} for rows in cities for out in kept & set(rows) for new in set(rows) - kept]
    assert max(entropies(shares, list(rows)) for rows in swaps) <= entropies(shares, list(kept))


def test_equal_shares_pass_on_what_a_small_city_cannot_use():
    assert equal_shares([50, 2, 50], 12) == [5, 2, 5]
    assert equal_shares([1, 2], 12) == [1, 2]


def test_the_reservoir_gives_early_and_late_photos_equal_odds():
    torch.manual_seed(0)
    kept = torch.zeros(20)
    for _ in range(3000):
        candidates = reservoir(0, 8, 0, capacity=5) + list(range(8, 20))
        kept[[candidates[row] for row in reservoir(5, 12, 8, capacity=5)]] += 1
    assert (kept / 3000 - 0.25).abs().max() < 0.03


def test_herding_matches_the_running_mean_not_the_nearest_photos():
    features = torch.randn(25, 6, generator=torch.Generator().manual_seed(0)) + 1
    unit, expected = features / features.norm(dim=1, keepdim=True), []
    for _ in range(10):
        rest = set(range(25)) - set(expected)
        expected.append(
            min(rest, key=lambda row: (unit[[*expected, row]].mean(dim=0) - unit.mean(dim=0)).norm())
        )
    assert herd(features, 10) == expected
    assert expected != (unit - unit.mean(dim=0)).norm(dim=1).argsort()[:10].tolist()

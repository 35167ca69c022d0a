import torch
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from streetshift.lifelong.methods.buffers import cover, equal_shares, herd, reservoir

SIZES = st.lists(st.integers(1, 12), min_size=1, max_size=5)
SEEDS = st.integers(0, 1000)


@seeded(100)
@given(SIZES, st.integers(0, 70))
def test_shares_use_all_the_room_and_no_city_could_fairly_claim_more(available, total):
    shares = equal_shares(available, total)
    assert sum(shares) == min(total, sum(available))
    for share, size in zip(shares, available, strict=True):
        assert share == size or max(shares) - 1 <= share < size


@seeded(50)
@given(SIZES, st.integers(1, 20), SEEDS)
def test_a_reservoir_is_as_full_as_it_can_be_and_holds_nothing_twice(arrivals, capacity, seed):
    torch.manual_seed(seed)
    held, seen = [], 0
    for count in arrivals:
        candidates = [*held, *range(seen, seen + count)]
        held = [candidates[row] for row in reservoir(len(held), count, seen, capacity)]
        seen += count
        assert len(held) == len(set(held)) == min(capacity, seen)


@seeded(40)
@given(st.integers(3, 15), st.integers(1, 20), SEEDS)
def test_each_herded_photo_brings_the_mean_nearest_to_the_whole_mean(photos, count, seed):
    features = torch.randn(photos, 4, generator=torch.Generator().manual_seed(seed)).double()
    units = features / features.norm(dim=1, keepdim=True)
    expected = []
    for _ in range(min(count, photos)):
        free = [row for row in range(photos) if row not in expected]
        expected.append(min(free, key=lambda row: (units[[*expected, row]].mean(0) - units.mean(0)).norm()))
    assert herd(features, count) == expected


@seeded(40)
@given(SIZES, st.integers(5, 30), st.sampled_from([0, 0.5, 1]), SEEDS)
def test_a_coverage_buffer_is_full_and_leaves_no_city_below_its_floor(sizes, capacity, floor_share, seed):
    shares = torch.randn(sum(sizes), 6, generator=torch.Generator().manual_seed(seed)).softmax(dim=1)
    cities = [rows.tolist() for rows in torch.arange(sum(sizes)).split(sizes)]
    chosen = cover(shares, cities, capacity, floor_share)
    assert len(chosen) == len(set(chosen)) == min(capacity, sum(sizes))
    floor = max(1, int(floor_share * capacity) // len(sizes))
    assert all(len(set(rows) & set(chosen)) >= min(floor, len(rows)) for rows in cities)

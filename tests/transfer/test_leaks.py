"""Features that give the target away, and one city under two names, beside honest look-alikes."""

import re

import numpy as np
import pandas as pd
import pytest
from projects import TINY_TRANSFER, make_project, run_stages

from streetshift.errors import UserError
from streetshift.gates.cities import city_overlap
from streetshift.gates.determination import determining_features
from streetshift.gates.features import formula_probe
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import read_json

METRE = 1 / 111_195


def broken(suite, facts):
    """The rules that the facts break, by the shipped limits, without the cost of Great Expectations."""
    rules = read_json(TEMPLATE / f"expectations/{suite}.json")["expectations"]
    return {
        rule["meta"]["rule"]
        for rule in rules
        if (facts[rule["kwargs"]["column"]] >= rule["kwargs"].get("max_value", True)).any()
    }


def streets(rows=200, cities=4, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"city": np.repeat([f"Town {number}" for number in range(cities)], rows)})
    size = len(table)
    return rng, table.assign(
        held_out=rng.random(size) < 0.3,
        share=rng.beta(2, 4, size),
        income=rng.lognormal(8, 1, size),
        rating=rng.integers(1, 6, size).astype(float),
        use=rng.choice(["homes", "shops", "park", "works", "port"], size, p=[0.6, 0.2, 0.1, 0.07, 0.03]),
        trees=rng.integers(0, 21, size).astype(float),
        **{f"water_{n}": rng.beta(0.7, 8, size) * (rng.random(size) > n / 100) for n in (60, 75, 90)},
        district_income=rng.lognormal(8, 0.6, 7 * cities)[np.arange(size) * 7 // rows],
    )


def some(rng, rows, share):
    return rng.random(len(rows)) < share


def noisy(rng, values, r2):
    return values + rng.normal(0, values.std() * np.sqrt(1 / r2 - 1), len(values))


def code(rows):
    return rows["use"].map({"homes": 21, "shops": 0, "park": 41, "works": 11, "port": 30}).astype(float)


def foreign(rng, values, share):
    """Some rows have another row's value."""
    return values.mask(some(rng, values, share), rng.permutation(values))


def count_where(rng, present, mean=2):
    return present * (1.0 + rng.poisson(mean, len(present)))


def by_district(rng, rows, r2):
    district, incomes = pd.factorize(np.log(rows.district_income))
    return noisy(rng, incomes.to_numpy(), r2)[district]


LEAKS = {
    "square root": ("share", lambda g, r: np.sqrt(r.share)),
    "logarithm": ("income", lambda g, r: np.log(r.income)),
    "reciprocal": ("income", lambda g, r: 1 / r.income),
    "rank": ("income", lambda g, r: r.income.rank()),
    "rank in the city": ("share", lambda g, r: r.groupby("city").share.rank()),
    "five bins": ("share", lambda g, r: pd.qcut(r.share, 5, labels=False)),
    "two bins": ("share", lambda g, r: r.share > 0.3),
    "distance from the middle": ("share", lambda g, r: (r.share - 0.33) ** 2),
    "wave": ("share", lambda g, r: np.sin(15 * r.share)),
    "noisy copy": ("share", lambda g, r: noisy(g, r.share, 0.94)),
    "noisy copy of a heavy tail": ("income", lambda g, r: noisy(g, r.income, 0.99)),
    "noisy rating": ("rating", lambda g, r: noisy(g, r.rating, 0.96)),
    "15% empty": ("share", lambda g, r: r.share.mask(some(g, r, 0.15))),
    "60% of a root empty": ("share", lambda g, r: np.sqrt(r.share).mask(some(g, r, 0.6))),
    "15% of a root zero": ("share", lambda g, r: np.sqrt(r.share).mask(some(g, r, 0.15), 0)),
    "60% of a root zero": ("share", lambda g, r: np.sqrt(r.share).mask(some(g, r, 0.6), 0)),
    "60% of a rating zero": ("rating", lambda g, r: r.rating.mask(some(g, r, 0.6), 0)),
    "40% filled with the mean": ("share", lambda g, r: (100 * r.share).mask(some(g, r, 0.4), 33.3)),
    "half of it other values": ("share", lambda g, r: r.share.mask(some(g, r, 0.5), g.random(len(r)))),
    "in one city": ("share", lambda g, r: (r.share**2).where(r.city == "Town 2", g.random(len(r)))),
    "5% of a root foreign": ("share", lambda g, r: np.sqrt(r.share).mask(some(g, r, 0.05), g.random(len(r)))),
    "12% of a root foreign": (
        "share",
        lambda g, r: np.sqrt(r.share).mask(some(g, r, 0.12), g.random(len(r))),
    ),
    "12% of a percentage foreign": (
        "share",
        lambda g, r: 100 * r.share.mask(some(g, r, 0.12), g.random(len(r))),
    ),
    "12% of a rounded copy foreign": ("share", lambda g, r: foreign(g, r.share.round(3), 0.12)),
    "40% of a reciprocal foreign": ("income", lambda g, r: foreign(g, 1 / r.income, 0.4)),
    "20% of a count foreign": ("trees", lambda g, r: foreign(g, r.trees, 0.2)),
    "root of a target that is mostly zero": ("water_90", lambda g, r: np.sqrt(r.water_90)),
    "rank of a target that is mostly zero": ("water_75", lambda g, r: r.water_75.rank()),
    "flag of a target that is mostly zero": ("water_60", lambda g, r: r.water_60 > 0),
    "logarithm of districts' values": ("district_income", lambda g, r: np.log(r.district_income)),
    "rounded reciprocal of districts' values": (
        "district_income",
        lambda g, r: (1e5 / r.district_income).round(),
    ),
    "class code": ("use", lambda g, r: code(r)),
    "class code, 15% zero": ("use", lambda g, r: code(r).mask(some(g, r, 0.15), 0)),
    "class code, 60% empty": ("use", lambda g, r: (code(r) / 7).mask(some(g, r, 0.6))),
    "class code in one city": ("use", lambda g, r: code(r).where(r.city == "Town 2", g.random(len(r)))),
    "one class's flag": ("use", lambda g, r: r.use == "shops"),
}
HONEST = {
    "strong predictor": ("share", lambda g, r: noisy(g, r.share, 0.82)),
    "strong predictor of a heavy tail": ("income", lambda g, r: np.exp(noisy(g, np.log(r.income), 0.8))),
    "rounded predictor of a rating": ("rating", lambda g, r: noisy(g, r.rating, 0.75).round()),
    "flag of the top 2%": ("share", lambda g, r: r.share > r.share.quantile(0.98)),
    "flags of both extremes": ("share", lambda g, r: np.digitize(noisy(g, r.share, 0.8), [0.12, 0.55])),
    "rare flag of a rare class": ("use", lambda g, r: (r.use == "port") & some(g, r, 0.5)),
    "zero together in 60%": ("water_60", lambda g, r: count_where(g, r.water_60 > 0)),
    "zero together in 75%": ("water_75", lambda g, r: count_where(g, r.water_75 > 0)),
    "zero together in 90%": ("water_90", lambda g, r: count_where(g, r.water_90 > 0)),
    "zero together, and else large": ("water_60", lambda g, r: count_where(g, r.water_60 > 0, 40)),
    "never present together": ("water_60", lambda g, r: (r.water_60 == 0) * g.random(len(r))),
    "rounded predictor of a count": ("trees", lambda g, r: noisy(g, r.trees, 0.82).round().clip(0)),
    "strong predictor of districts' values": ("district_income", lambda g, r: by_district(g, r, 0.7)),
    "constant": ("share", lambda g, r: 1.0),
    "empty": ("share", lambda g, r: np.nan),
}


def judge(rows, target, feature):
    return broken("determining_features", determining_features(rows.assign(x=feature), ["x"], target))


@pytest.mark.parametrize("kind", LEAKS)
def test_a_feature_made_from_the_target_is_stopped(kind):
    (target, make), (rng, rows) = LEAKS[kind], streets()
    assert judge(rows, target, make(rng, rows))


@pytest.mark.parametrize("kind", HONEST)
@pytest.mark.parametrize(("size", "cities"), [(12, 2), (80, 20), (800, 2)])
def test_an_honest_feature_passes(kind, size, cities):
    (target, make), (rng, rows) = HONEST[kind], streets(size, cities)
    assert not judge(rows, target, make(rng, rows))


def pixels(rng, rows, *shares):
    total = rng.lognormal(12, 0.7, len(rows))
    return [(share * total).round() for share in shares]


# The target and its features, from two uniform columns `u` and `v` and the streets.
LEAKS_OF_SEVERAL = {
    "pixels over all pixels": lambda g, r: (r.share, pixels(g, r, r.share, 1)),
    "pixels that are often none": lambda g, r: (r.water_60, pixels(g, r, r.water_60, 1)),
    "pixels and the other pixels": lambda g, r: (r.share, pixels(g, r, r.share, 1 - r.share)),
    "two kinds of pixels over all": lambda g, r: (
        r.share,
        pixels(g, r, r.share * r.u, r.share * (1 - r.u), 1),
    ),
    "a ratio with gaps": lambda g, r: (
        r.share,
        [x.mask(some(g, r, 0.15)) for x in pixels(g, r, r.share, r.u**0)],
    ),
    "roots of two parts": lambda g, r: (r.share, [np.sqrt(r.share * r.u), np.sqrt(r.share * (1 - r.u))]),
    "a root plus another feature": lambda g, r: (r.share, [np.sqrt(r.share) + r.u, r.u]),
    "a product": lambda g, r: (r.income * r.u, [r.income, r.u]),
    "the larger of two": lambda g, r: (np.where(r.u > r.v, "homes", "shops"), [r.u, r.v]),
    "the largest of three": lambda g, r: (r[["u", "v", "share"]].idxmax(axis=1), [r.u, r.v, r.share]),
    "both of two flags": lambda g, r: (((r.u > 0.4) & (r.v > 0.4)).astype(str), [r.u > 0.4, r.v > 0.4]),
}
HONEST_OF_SEVERAL = {
    "a noisy ratio": lambda g, r: (noisy(g, r.share, 0.85), pixels(g, r, r.share, 1)),
    "mostly the larger of two": lambda g, r: (np.where(noisy(g, r.u - r.v, 0.85) > 0, "a", "b"), [r.u, r.v]),
    "zero together": lambda g, r: (r.water_90, [count_where(g, r.water_90 > 0) for _ in range(2)]),
    "empty, constant and negative": lambda g, r: (r.share, [np.nan, 0.0, -r.u]),
    "districts' values": lambda g, r: (r.district_income, [by_district(g, r, 0.3) for _ in range(4)]),
    "districts' classes": lambda g, r: (
        (r.district_income > 3000).astype(str),
        [by_district(g, r, 0.3) for _ in range(8)],
    ),
}


def probe_formulas(make, size=200, seed=0):
    rng, rows = streets(size, seed=seed)
    target, features = make(rng, rows.assign(u=rng.random(len(rows)), v=rng.random(len(rows))))
    columns = {f"other_{n}": rng.lognormal(size=len(rows)) for n in range(30)}
    columns |= {f"x_{n}": feature for n, feature in enumerate(features)}
    return formula_probe(pd.DataFrame(columns).assign(y=target), list(columns), "y", "")


@pytest.mark.parametrize("kind", LEAKS_OF_SEVERAL)
def test_a_formula_in_a_few_features_is_stopped_and_they_are_named(kind):
    facts = probe_formulas(LEAKS_OF_SEVERAL[kind])
    assert broken("linear_probe", facts) and "x_0" in facts["subject"][0] and "x_1" in facts["subject"][0]


@pytest.mark.parametrize("kind", HONEST_OF_SEVERAL)
@pytest.mark.parametrize("size", [12, 200])
def test_honest_features_pass_together(kind, size):
    assert not broken("linear_probe", probe_formulas(HONEST_OF_SEVERAL[kind], size))


def test_the_bound_lies_just_under_the_true_r2():
    rng, rows = streets(800, 5)
    facts = determining_features(rows.assign(x=noisy(rng, rows.share, 0.8)), ["x"], "share")
    assert 0.75 < facts["explained"][0] < 0.81


def test_values_that_cities_districts_or_duplicates_share_are_no_evidence():
    rng, rows = streets(cities=12)
    city = pd.factorize(rows.city)[0]
    assert not judge(rows.assign(share=rows.share + 5 * city), "share", 1.5 * city)
    for size in (50, 5):
        group = np.arange(len(rows)) // size
        shared = rows.assign(share=rng.random(len(rows))[group], use=rows.use.to_numpy()[group])
        assert not any(judge(shared, name, rng.random(len(rows))[group]) for name in ("share", "use"))


def town(name, size, rng, east=0.0, width=6000.0, drives=None):
    spots = rng.random((drives or size, 2)) * width
    if drives:
        turn = rng.uniform(0, 2 * np.pi, drives)
        along = np.column_stack([np.cos(turn), np.sin(turn)])[:, None] * np.arange(size // drives)[:, None]
        spots = (spots[:, None] + 8 * along).reshape(-1, 2)
    return pd.DataFrame({"city": name, "lat": spots[:, 0] * METRE, "lon": 13 + (east + spots[:, 1]) * METRE})


def moved(rows, rng, metres):
    return rows.assign(
        **{axis: rows[axis] + rng.normal(0, metres * METRE, len(rows)) for axis in ("lat", "lon")}
    )


@pytest.mark.parametrize(("size", "drives"), [(200, None), (5000, None), (3000, 60)])
def test_one_city_under_two_unrelated_names(size, drives):
    rng = np.random.default_rng(0)
    rows, position = town("Bombay", size, rng, drives=drives), np.arange(size)
    tables = [pd.concat([rows, moved(rows, rng, metres).assign(city="Mumbai")]) for metres in (0, 20, 150)]
    for renamed in (position % 2 == 0, position < size / 2, position < size / 4):
        tables.append(rows.assign(city=np.where(renamed, "Mumbai", "Bombay")))
    for table in tables:
        assert "cities_cover_different_ground" in broken("city_overlap", city_overlap(table))


def test_a_part_of_one_city_repeated_in_another():
    rng = np.random.default_rng(0)
    first, second = town("A", 500, rng), town("B", 500, rng, east=900_000)
    rows = pd.concat([first, second, first[first.lat < 1500 * METRE].assign(city="B")])
    assert broken("city_overlap", city_overlap(rows)) == {"cities_share_no_rows"}


@pytest.mark.parametrize(
    ("names", "gap", "rules"),
    [
        (("Berlin", "Berlin, Germany"), 0, {"one_name_a_city"}),
        (("London", "London (Canada)"), 900_000, set()),
        (("Miami", "Miami Beach"), 0, set()),
        (("Kansas City, KS", "Kansas City, MO"), 0, set()),
    ],
)
@pytest.mark.parametrize("sizes", [(80, 80), (80, 5000), (5000, 5000)])
def test_neighbours_may_touch_unless_they_have_one_name(names, gap, rules, sizes):
    rng = np.random.default_rng(0)
    rows = pd.concat([town(names[0], sizes[0], rng), town(names[1], sizes[1], rng, east=6000 + gap)])
    assert broken("city_overlap", city_overlap(rows)) == rules


@pytest.mark.parametrize("size", [100, 3000])
def test_an_enclave_is_another_city(size):
    rng = np.random.default_rng(0)
    around = town("Around", 8000, rng, width=12_000)
    inner = town("Inner", size, rng, east=4000, width=4000).assign(lat=lambda r: r.lat + 4000 * METRE)
    inside = around.lat.between(*inner.lat.agg(["min", "max"])) & around.lon.between(
        *inner.lon.agg(["min", "max"])
    )
    assert not broken("city_overlap", city_overlap(pd.concat([around[~inside], inner])))


def table_of_streets():
    rng = np.random.default_rng(0)
    rows = pd.concat(
        [
            town(name, 300, rng, east=900_000 * number)
            for number, name in enumerate(["Berlin", "Lyon", "Oslo"])
        ],
        ignore_index=True,
    )
    return rows.assign(shade=rng.beta(2, 4, len(rows)), cars=rng.random(len(rows)), sky=rng.random(len(rows)))


def gate_failure(root, rows, **settings):
    """The rules that stop a table on its way through `prepare` and `gate`, and the message."""
    rows.assign(image_id=[f"p{number}" for number in range(len(rows))]).to_csv(root / "rows.csv", index=False)
    own = {
        "source.path": "rows.csv",
        "cities.source": ["Berlin", "Lyon"],
        "tasks": {"shade": {"column": "shade", "kind": "regression", "without_vegetation": False}},
        "features": {"columns": ["cars"], "counts": [], "context": ["sky"], "vegetation": []},
    }
    make_project(root, TINY_TRANSFER | {f"transfer.{key}": value for key, value in (own | settings).items()})
    try:
        run_stages(root, "prepare", "gate")
    except UserError as error:
        return set(re.findall(r"^- \w+/(\w+):", str(error), re.MULTILINE)) or {str(error)}, str(error)
    return set(), ""


def test_the_gate_names_a_context_column_that_leaks_in_one_target_city(tmp_path):
    rows = table_of_streets()
    rows["sky"] = rows["sky"].mask(rows["city"] == "Oslo", np.sqrt(rows["shade"]))
    rules, message = gate_failure(tmp_path, rows)
    assert rules == {"no_feature_determines_the_target", "no_partial_copy_of_the_target"}
    assert "sky and shade in Oslo" in message


def test_the_gate_names_a_partial_copy(tmp_path):
    rows = table_of_streets()
    rules, message = gate_failure(
        tmp_path, rows.assign(cars=rows["cars"].mask(rows.index % 2 == 0, rows["shade"]))
    )
    assert rules == {"no_partial_copy_of_the_target"} and "cars and shade" in message


def test_the_gate_names_a_feature_and_a_context_column_whose_ratio_is_the_target(tmp_path):
    rows = table_of_streets()
    rows["cars"], rows["sky"] = pixels(np.random.default_rng(0), rows, rows["shade"], 1)
    rules, message = gate_failure(tmp_path, rows)
    assert rules == {"target_is_not_given_away"} and "shade from a formula in cars, sky" in message


def test_the_gate_names_the_logarithm_of_27_districts_values(tmp_path):
    rows = table_of_streets()
    shade = np.random.default_rng(0).lognormal(8, 0.6, 27)[rows.index * 27 // len(rows)]
    rules, message = gate_failure(tmp_path, rows.assign(shade=shade, cars=np.log(shade)))
    assert "no_partial_copy_of_the_target" in rules and "cars and shade" in message


def test_the_gate_names_a_source_city_that_returns_as_a_target(tmp_path):
    rows = table_of_streets()
    again = rows[rows["city"] == "Berlin"].assign(city="Berlin, Germany")
    rules, message = gate_failure(tmp_path, pd.concat([rows, again]))
    assert rules >= {"cities_cover_different_ground", "cities_share_no_rows", "one_name_a_city"}
    assert "'Berlin, Germany' and 'Berlin'" in message


def test_the_gate_forbids_what_init_leaves_out(tmp_path):
    rows = table_of_streets().rename(columns={"cars": "camera_pitch"})
    features = {"columns": ["camera_pitch", "sky"], "counts": [], "context": [], "vegetation": []}
    assert gate_failure(tmp_path, rows, features=features)[0] == {"no_forbidden_feature"}


@pytest.mark.parametrize("unit", ["", "%"])
def test_a_label_outside_the_declared_range_is_missing_to_the_gate_too(tmp_path, unit):
    rows = table_of_streets()
    written = (100 * rows["shade"]).round(1).astype(str) + unit
    rows["shade"] = written.mask(rows.index % 10 == 0, "-999" + unit)
    assert not gate_failure(tmp_path, rows, **{"source.ranges": {"shade": [0, 100]}})[0]
    prepared = pd.read_parquet(tmp_path / "data/prepared/transfer/primary.parquet")
    assert prepared["shade"].isna().equals(prepared["image_id"].str.endswith("0"))

"""Numbers, codes and text as people's files hold them."""

import csv

import numpy as np
import pandas as pd
import pytest

from streetshift.errors import UserError
from streetshift.runtime.files import write_csv
from streetshift.settings.columns import Reading
from streetshift.tables.locations import read_locations
from streetshift.tables.numbers import are_class_codes, missing_value_codes
from streetshift.tables.ranges import other_scale, outcome_range, predicted_range
from streetshift.tables.table import read_table

RANDOM = np.random.default_rng(0)
SHARES = RANDOM.beta(2, 5, 200)
RATINGS = RANDOM.integers(1, 6, 200)
INCOMES = RANDOM.lognormal(10, 1, 200).round(-2)


@pytest.fixture
def column(tmp_path):
    def read(*cells, separator=";", ranges=None):
        lines = [f"id{separator}v", *(f"r{row}{separator}{cell}" for row, cell in enumerate(cells))]
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_table(tmp_path / "t.csv", reading=Reading.of(None, ranges)).measures("v").tolist()

    return read


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["45%", "7.5 %", "0"], [45, 7.5, 0]),
        (["45,5\u00a0%", "%7"], [45.5, 7]),
        (["$1,200.50", "-$300.25", "$20"], [1200.5, -300.25, 20]),
        (["R$ 1.200,50", "R$ 800"], [1200.5, 800]),
        (["1\u00a0200,5", "25\u202f000", "\uff17"], [1200.5, 25000, 7]),
        (["1'200", "950"], [1200, 950]),
        (["1.200", "800", "0,5"], [1200, 800, 0.5]),
        (["1.200", "0.125"], [1.2, 0.125]),
    ],
)
def test_signs_and_groups_are_read(column, cells, numbers):
    assert column(*cells) == numbers


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["800", "1.200"], ";", "data row 2: '1.200' may hold decimals or thousands"),
        (["950", "1.200"], "|", "decimals or thousands"),
        (["800", "1.200"], "\t", "decimals or thousands"),
        (["45%", "0.3"], ";", "data row 2: '0.3' may be a fraction"),
        (["$45", "€30"], ";", "data row 2.*one unit"),
    ],
)
def test_numbers_that_could_be_read_two_ways_are_refused(column, cells, separator, cause):
    with pytest.raises(UserError, match=cause):
        column(*cells, separator=separator)


def test_three_decimals_from_a_program_are_decimals(column):
    assert column("1.200", "2.345", separator="\t") == column("1.200", "2.345", separator=",") == [1.2, 2.345]


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (SHARES, [-1]),
        (SHARES, [-999, 999]),
        (SHARES, [-2, -1]),
        (SHARES, [255]),
        (SHARES[:3], [-1]),
        (100 * SHARES, [-1]),
        (100 * SHARES, [-333.33, -166.67, -150.2]),
        (100 * SHARES, [9999.9]),
        (100 * SHARES, [1e20]),
        ([20, 30, 22, 28], [-166.67]),
        (RATINGS, [-9, -8]),
        (RATINGS, [9, 9, 9]),
        (RATINGS, [98, 99]),
        (RATINGS, [9]),
        (RATINGS, [8, 9] * 3),
        (RATINGS, [-2, -1] * 3),
        (RANDOM.integers(1, 8, 200), [9] * 3),
        (RANDOM.integers(0, 11, 200), [55, 66, 77, 88]),
        (RANDOM.integers(0, 11, 200), [-2, -1] * 3),
        ([0, 1] * 20, [9]),
        (SHARES, [9]),
        (SHARES, [100]),
        (10 * SHARES, [-9, -8] * 3),
        (100 * SHARES, [-99, -88]),
        (100 * SHARES, [-99, -1]),
        (100 * RANDOM.random(200), [255] * 3),
        (INCOMES, [-9999, -999]),
        (INCOMES, [-99997, -99995]),
        ([], [-999]),
        ([0, 1] * 20, [-999]),
        (INCOMES, [-666666666, -222222222]),
        (INCOMES, [-999]),
        (INCOMES, [99999999]),
        (RANDOM.normal(size=200), [-99]),
        (RANDOM.normal(300, 400, 200), [-32768]),
        (RANDOM.normal(size=200), [-3.4e38]),
    ],
)
def test_codes_for_no_value_are_found_and_nothing_else(values, codes):
    assert missing_value_codes(np.array([*values, np.nan, *codes], dtype=float)).tolist() == sorted(
        set(codes)
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, size: random.pareto(1.2, size) * 1000,
        lambda random, size: random.lognormal(7, 1.5, size).round(),
        lambda random, size: random.standard_t(2, size),
        lambda random, size: random.normal(8, 6, size).round(1),
        lambda random, size: random.integers(-1, 2, size),
        lambda random, size: random.integers(-3, 4, size),
        lambda random, size: random.normal(5, 6, size).round(),
        lambda random, size: random.integers(-3, 20, size),
        lambda random, size: random.poisson(2, size),
        lambda random, size: random.geometric(0.4, size),
        lambda random, size: np.append(random.lognormal(7, 0.5, size), random.lognormal(18, 0.5, size)),
        lambda random, size: random.negative_binomial(0.3, 0.1, size),
        lambda random, size: (random.random(size) < 0.05) * random.lognormal(0, 2, size).round(3),
    ],
)
@pytest.mark.parametrize("size", [30, 300, 5000])
def test_heavy_tails_and_signed_measures_are_rarely_doubted(draw, size):
    doubted = [len(missing_value_codes(draw(np.random.default_rng(seed), size) * 1.0)) for seed in range(100)]
    # In a few whole numbers, -1 can be the only negative one by chance, and then looks just like a code.
    assert np.count_nonzero(doubted) <= (5 if size == 30 else 2)


def test_a_declared_range_says_what_is_missing_and_what_is_real(column):
    cells = [20, 30, -166.67, 22]
    with pytest.raises(UserError, match=r"data row 3: '-166.67' looks like a code.*--range v=0\.\.100$"):
        column(*cells)
    assert column(*cells, ranges={"V": (0, 100)}) == pytest.approx([20, 30, np.nan, 22], nan_ok=True)
    assert column(*cells, ranges={"*": (0, None)}) == pytest.approx([20, 30, np.nan, 22], nan_ok=True)
    assert column(*cells, ranges={"v": (-200, None)}) == cells
    with pytest.raises(UserError, match="'9999' looks like a code"):
        column(*cells, 9999, ranges={"v": (0, None)})
    with pytest.raises(UserError, match="many values outside the declared range"):
        column(*(100 * SHARES), ranges={"v": (0, 1)})


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ([500, 900, 20_000, 999_999], "v=0..999998"),
        ([-3.5, 2, 8, -999], "v=-998.."),
        ([-999, -999], "v=-998.."),
    ],
)
def test_the_advice_is_the_widest_range_that_leaves_the_code_out(column, cells, advice):
    with pytest.raises(UserError, match=f"--range {advice}$"):
        column(*cells)


def test_a_code_for_no_value_is_no_class(tmp_path):
    (tmp_path / "t.csv").write_text("id,use\na,11\nb,-999\nc,-9999.0\nd,-1\n")
    assert read_table(tmp_path / "t.csv").classes("use").fillna("").tolist() == ["11", "", "", "-1"]


def test_no_real_measure_is_doubted(shared_data):
    for name in ("descriptors/presence.csv", "descriptors/leaky-shares.csv", "place-pulse-1/manifest.csv"):
        rows = pd.read_csv(shared_data / name).drop(columns=["lat", "lon"])
        for _, part in [(None, rows), *rows.groupby("city")]:
            for name, values in part.select_dtypes("number").items():
                assert not len(missing_value_codes(values.to_numpy(float))), name


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SHARES, (0, 1)),
        (100 * SHARES, (0, 100)),
        (RATINGS, (1, 5)),
        ([3.2, 4.9], (0, 10)),
        ([0, 1, 2, 7], (0, np.inf)),
        (INCOMES, (0, np.inf)),
        ([-0.5, 2], (-np.inf, np.inf)),
    ],
)
def test_an_outcomes_range(values, expected):
    assert outcome_range(values) == expected
    assert outcome_range(values, (-5, 5e6)) == (-5, 5e6)


def test_predictions_have_an_upper_end_only_on_a_sign_of_one():
    heights = np.linspace(3, 45, 50)
    assert predicted_range(heights, "building_height") == predicted_range(heights / 5, "width") == (0, np.inf)
    assert predicted_range(heights / 5, "Safety") == predicted_range([0.5, 3, 10], "v") == (0, 10)
    assert predicted_range(2 * heights, "tree_pct") == (0, 100) and predicted_range(SHARES, "v") == (0, 1)
    assert predicted_range(heights, "building_height", (0, 60)) == (0, 60)


def test_labels_on_another_scale_are_told_from_a_city_that_is_merely_low():
    out_of_ten = RANDOM.normal(4.6, 1, 200).clip(0, 10)
    assert other_scale(RATINGS, (0, 10), out_of_ten) == "run from 1 to 5"
    assert other_scale(RATINGS.reshape(-1, 5).mean(axis=1), (0, 10), out_of_ten)
    assert other_scale(RANDOM.integers(1, 8, 100), (0, 10), out_of_ten)
    assert other_scale(out_of_ten, (0, 1), SHARES) and other_scale(SHARES, (0, 100), 100 * SHARES)
    assert not other_scale((out_of_ten - 1).clip(0), (0, 10), out_of_ten)
    assert not other_scale(SHARES / 3, (0, 1), SHARES) and not other_scale(2 * INCOMES, (0, np.inf), INCOMES)


def test_class_codes_are_told_from_measures():
    assert are_class_codes([11, 21, 41] * 5, "v") and are_class_codes([1, 2, 3], "LandUse")
    assert are_class_codes([11100, 12220], "code_2018") and are_class_codes([10, 50], "pred_class")
    assert are_class_codes([11100, 11210, 12100, 14100] * 3, "v") and are_class_codes(
        [0, 11, 21, 41] * 3, "v"
    )
    assert all(are_class_codes([1, 2], name) for name in ("class_label", "land_use_cat", "WorldCover"))
    for values, name in (
        (RATINGS, "safe"),
        (RATINGS, "upperclass"),
        ([30, 50, 70] * 9, "limit"),
        (SHARES, "type"),
        ([53, 58, 63, 68, 73] * 9, "noise"),
        ([32, 48, 64, 80] * 9, "mph"),
        ([*range(55, 66), 88, 90] * 5, "age"),
        (RATINGS, "cars_in_zone"),
        ([31200, 45800, 27900] * 9, "income"),
    ):
        assert not are_class_codes(values, name)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1250", ["Plzeň", "České Budějovice"]),
        ("cp1251", ["Київ", "Львів"]),
        ("cp1252", ["Málaga", "A Coruña"]),
        ("cp1252", ["Århus", "Tromsø"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp932", ["東京", "さいたま"]),
        ("utf-8", ["कोटा", "कटा", "कीट"]),
        ("utf-8", ["น่าน", "นาน"]),
    ],
)
def test_names_in_any_script_stay_intact_and_apart(tmp_path, encoding, cities):
    rows = pd.DataFrame({"image_id": range(60), "city": np.resize(cities, 60), "lat": 1.5, "lon": 2.5})
    rows.to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
    assert read_locations(read_table(tmp_path / "t.csv"))["city"].tolist() == rows["city"].tolist()


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("cell", ["x" * 200_000, "1 2, " * 40_000 + "3", 'a "b"\n' * 30_000 + "c"], ids=len)
def test_a_very_long_cell_is_read(tmp_path, separator, cell):
    limit, rows = csv.field_size_limit(), pd.DataFrame({"id": list("abc"), "note": ["", cell, "x"], "v": 1})
    rows.to_csv(tmp_path / "t.csv", index=False, sep=separator)
    table = read_table(tmp_path / "t.csv")
    assert table.text("note")[2] == cell and table.numbers("v").tolist() == [1] * 3
    assert csv.field_size_limit() == limit


def test_guarded_text_reads_back_as_it_was(tmp_path):
    ids = ["-Ab3.2", "-Ab3xQ", "=1+1", "+x y", "@a", "'quoted"]
    write_csv(tmp_path / "t.csv", pd.DataFrame({"image_id": ids, "city": ids}))
    assert not pd.read_csv(tmp_path / "t.csv")["city"].str.match("[=+@-]").any()
    table = read_table(tmp_path / "t.csv")
    assert table.ids("image_id").tolist() == table.categories("city").tolist() == ids

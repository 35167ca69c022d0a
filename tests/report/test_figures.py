"""Figures: what they draw, that they can be read, and that they come out the same every time."""

from functools import partial
from itertools import pairwise
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from streetshift.report.chapters.data import MOST_POINTS, partition_maps, sample_points
from streetshift.report.charts import heatmap, intervals, label, render
from streetshift.report.document import Chapter, Document, Part
from streetshift.report.files import exhibit_files, slug
from streetshift.report.wording import plain_table, spread_out

CITIES = [f"Santa Cruz de la Sierra y del Mar {number}" for number in range(56)]
SCORES = pd.DataFrame({"city": CITIES, "mean": np.linspace(0, 1, 56)}).eval(
    "low = mean - 0.1\nhigh = mean + 0.2"
)
MATRIX = SCORES.merge(pd.DataFrame({"after": CITIES}), how="cross")
BY_CITY = partial(intervals, rows="city", axis="MAE")
AS_MATRIX = partial(heatmap, rows="after", columns="city", value="mean", axis_names=("x", "y", "z"))


def drawn(draw, table):
    """The figure as it was laid out and saved."""
    figures = []
    render(lambda: figures.append(draw(table)) or figures[0], "svg", synthetic=False)
    return figures[0]


@pytest.mark.parametrize(("draw", "table"), [(BY_CITY, SCORES), (AS_MATRIX, MATRIX)], ids=["list", "matrix"])
def test_56_cities_each_have_a_label_that_is_distinct_whole_and_clear_of_the_next(draw, table):
    figure = drawn(draw, table)
    axes = figure.axes[0]
    for labels in (axes.get_yticklabels(), axes.get_xticklabels())[: 1 + (draw is AS_MATRIX)]:
        boxes = [label.get_window_extent() for label in labels]
        assert len({label.get_text() for label in labels}) == 56
        assert not any(first.overlaps(second) for first, second in pairwise(boxes))
        assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_each_value_and_interval_lies_on_its_own_row():
    axes = drawn(BY_CITY, SCORES.head(2).assign(city=["b", "a"], mean=[3, 5], low=[1, 4], high=[4, 9])).axes[
        0
    ]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["b", "a"]
    assert axes.lines[0].get_xydata().tolist() == [[3, 0], [5, 1]]
    assert [line.tolist() for line in axes.collections[0].get_segments()] == [
        [[1, 0], [4, 0]],
        [[4, 1], [9, 1]],
    ]


def test_a_heatmap_is_not_transposed_or_sorted():
    cells = pd.DataFrame({"after": list("zzaa"), "city": list("ybyb"), "mean": [1.0, 2, 3, 4]})
    assert drawn(AS_MATRIX, cells).axes[0].images[0].get_array().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("kind", ["svg", "pdf"])
def test_a_file_depends_on_neither_the_date_nor_the_user_s_style(kind, monkeypatch):
    draw = partial(BY_CITY, SCORES.head(2))
    first = render(draw, kind, synthetic=False)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with mpl.rc_context({"axes.facecolor": "red"}):
        assert render(draw, kind, synthetic=False) == first


def test_a_control_character_in_a_name_leaves_the_svg_readable():
    svg, *_ = render(partial(BY_CITY, SCORES.head(1).assign(city="a\x01b")), "svg", synthetic=False)
    assert "a b" in {text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")}


def test_a_map_thins_a_large_city_but_keeps_its_rare_exclusions_in_any_row_order(tmp_path):
    rows = pd.DataFrame(
        {"image_id": map(str, range(5000)), "city": "Fiji", "lat": 0.0, "fate": "source_train"}
    )
    # Across the antimeridian, 0.018 degrees wide: 2 km.
    rows["lon"] = (np.linspace(179.991, 180.009, 5000) + 180) % 360 - 180
    rows.loc[[0, 4999], "fate"] = "within_buffer"
    rows.loc[7, "lat"] = np.nan

    def numbers(table):
        table.to_parquet(tmp_path / "manifest.parquet")
        points = sample_points("from read_parquet($1)", tmp_path / "manifest.parquet")
        (chart,) = partition_maps(points, {"Fiji": "source", "Nowhere": "target"})
        return chart.numbers

    shown = numbers(rows)
    assert shown.groupby(["kind", "images"]).size().to_dict() == {
        ("in the buffer", 2): 2,
        ("training", 4997): MOST_POINTS,
    }
    assert np.ptp(shown["km_east"]) == pytest.approx(2.0, abs=0.005)
    pd.testing.assert_frame_equal(numbers(rows.iloc[::-1]), shown)


def test_titles_make_safe_and_distinct_file_names(tmp_path):
    tables = [plain_table(title, "", SCORES.head(1)) for title in ("../x", "X!", "東京" * 200)]
    files = exhibit_files(Document("", [], [Chapter("A", "", [Part("B", "", tables)])], []), tmp_path, "svg")
    assert list(files) == [tmp_path / f"a-b-{name}.csv" for name in ("x", "x-2", "東京" * 30)]
    assert len(slug(*["東京" * 200] * 3).encode()) <= 240


@pytest.mark.parametrize("name", ["दिल्ली", "दाल्ला", "तिरुवनंतपुरम", "ลำปาง", "กรุงเทพมหานคร-to-เชียงใหม่"])
def test_a_file_name_keeps_every_vowel_mark(name):
    assert slug("Data", f"{name.replace('-', ' ')} (source)") == f"data-{name}-source"


def test_a_label_never_parts_a_letter_from_its_marks():
    assert label("ดี" * 24) == "ดี" * 24
    assert label("กลิ่" * 20, 7) == "กลิ่ก…กลิ่"
    assert label("ลิ่" * 6, 4, lines=2) == f"{'ลิ่' * 4}\n{'ลิ่' * 2}"


def test_a_city_may_share_its_name_with_a_column():
    rows = pd.DataFrame({"method": ["b", "b", "a"], "city": ["method", "Lima", "Lima"]})
    cells = spread_out(rows, ["method"], "city", "123")
    assert [list(cells), *cells.to_numpy().tolist()] == [
        ["method", "method", "Lima"],
        ["b", "1", "2"],
        ["a", "n/a", "3"],
    ]

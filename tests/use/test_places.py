"""audit and map."""

import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from playwright.sync_api import sync_playwright
from scipy import stats

from streetshift.errors import UserError
from streetshift.trust.card import markdown_table
from streetshift.use.audit import audit
from streetshift.use.map import map_means
from streetshift.use.map_files import write_map

SCRIPT = "<script>alert(1)</script>"
AREAS = gpd.GeoDataFrame(
    {"name": [SCRIPT, "$x_", "c", "d"], "income": [1, 2, 3, 4]},
    geometry=[shapely.box(0.02 * i, 50, 0.02 * (i + 1), 50.02) for i in range(4)],
    crs=4326,
).to_crs(3857)


def streets(seed, noise=(1, 1, 1, 1), copies=1):
    """100 places in each of four areas. `copies` of a place stand at one point with one error."""
    generator = np.random.default_rng(seed)
    area = np.repeat(range(4), 100)
    rows = pd.DataFrame(
        {"lat": generator.uniform(50, 50.02, 400), "lon": 0.02 * (area + generator.random(400))}
    )
    rows = rows.assign(city=np.array(list("wxyz"))[area], truth=generator.normal(size=400) + area)
    rows["guess"] = rows["truth"] + generator.normal(size=400) * np.array(noise)[area]
    return rows.loc[rows.index.repeat(copies)]


def test_a_planted_gap_is_found_by_area_and_by_decile():
    rows = streets(0, noise=(4, 1, 1, 1))
    result = audit(rows, "truth", "guess", AREAS, indicator="income")
    worst, own = result.groups.set_index("group").loc[SCRIPT], rows[:100]
    assert worst["spearman"] == pytest.approx(stats.spearmanr(own["truth"], own["guess"]).statistic)
    assert worst["error_low"] < worst["error"] == pytest.approx((own["truth"] - own["guess"]).abs().mean())
    assert result.deciles["error"].idxmax() == 0
    assert len(result.gaps) == 3 and not result.gaps["within_noise"].any()
    assert any(f"lowest Spearman correlation is in {SCRIPT}" in line for line in result.findings)


def test_equal_service_is_called_noise_even_when_each_place_has_many_photos():
    verdicts = pd.concat(audit(streets(seed, copies=10), "truth", "guess").gaps for seed in range(8))
    assert verdicts["within_noise"].mean() > 0.8
    # The same rows taken for independent ones would raise a false alarm.
    assert (
        not audit(streets(0, copies=10).drop(columns=["lat", "lon"]), "truth", "guess")
        .gaps["within_noise"]
        .all()
    )


def test_classes_and_missing_values():
    rows = pd.DataFrame({"city": ["a"] * 12 + ["b"] * 3, "truth": ["Park"] * 10 + [None] * 2 + ["Park"] * 3})
    result = audit(rows.assign(guess=["shop"] * 3 + ["park"] * 12), "truth", "guess")
    assert result.groups[["group", "rows", "error"]].to_numpy().tolist() == [["a", 10, 0.3]]
    assert result.findings[0].startswith("10 of 15 rows") and any(
        "not available" in f for f in result.findings
    )


def test_labels_in_another_table_are_matched_by_id_and_lend_their_places():
    rows = streets(0, noise=(4, 1, 1, 1)).assign(image_id=range(400), rent=range(400))
    guesses = rows[["image_id", "guess"]].rename(columns={"guess": "truth"})
    labelled = rows.sample(300, random_state=0)
    apart = audit(guesses, "truth", "truth", indicator="rent", labels=labelled.drop(columns="guess"))
    together = audit(labelled, "truth", "guess", indicator="rent")
    pd.testing.assert_frame_equal(apart.groups, together.groups)
    pd.testing.assert_frame_equal(apart.deciles, together.deciles)
    with pytest.raises(UserError, match="none of the ids"):
        audit(guesses, "truth", "truth", labels=labelled.assign(image_id=labelled["image_id"] + 400))


def test_an_audit_that_could_only_mislead_is_refused_and_a_few_blocks_give_no_interval():
    rows = streets(0)
    for arguments, message in (
        (("truth", "truth"), "one column"),
        (("city", "guess"), "is one of the classes"),
        (("truth", "guess", None, "city"), "--areas"),
    ):
        with pytest.raises(UserError, match=message):
            audit(rows, *arguments)
    with pytest.raises(UserError, match="different scales"):
        audit(rows.assign(guess=25 + rows["guess"]), "truth", "guess")
    groups = audit(rows, "truth", "guess", block_m=1400).groups
    assert groups["blocks"].between(2, 5).all() and groups["error_low"].isna().all()


def test_means_by_area_have_the_t_interval_of_their_places_however_many_photos_each_has():
    rows = pd.DataFrame({"lat": 50.001 + 0.002 * np.arange(6), "lon": 0.01, "score": [1.0, 2, 4, 8, 16, 32]})
    (found,) = map_means(
        rows.loc[rows.index.repeat(5)], "score", AREAS, ranges={"score": (-50, 50)}
    ).itertuples()
    assert (found.area_name, found.images, found.blocks, found.mean) == (SCRIPT, 30, 6, 10.5)
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 5, 10.5, stats.sem(rows["score"])))
    with pytest.raises(UserError, match="swapped"):
        map_means(rows.rename(columns={"lat": "lon", "lon": "lat"}), "score", AREAS)


def test_hexagons_hold_their_points():
    rows = streets(0)
    cells = map_means(rows, "truth")
    points = gpd.GeoDataFrame(rows, geometry=gpd.points_from_xy(rows["lon"], rows["lat"], crs=4326))
    expected = points.sjoin(cells).groupby("area_name")["truth"].mean()
    assert cells.set_index("area_name")["mean"].to_dict() == pytest.approx(expected.to_dict())
    assert cells.loc[cells["blocks"] == 1, "low"].isna().all()


def test_classes_are_mapped_as_the_share_of_one():
    rows = streets(0).assign(use=(["Park"] * 3 + ["Shop", None]) * 80, use_set="")
    rows.loc[rows["city"] == "z", "use"] = "Park"
    cells = map_means(rows, areas=AREAS, share_of="park").set_index("city").sort_index()
    assert cells["mean"].tolist() == [0.75, 0.75, 0.75, 1] and cells.attrs["left_out"] == 60
    assert cells["low"].notna().tolist() == [True, True, True, False]
    with pytest.raises(UserError, match="--share-of: Park, Shop"):
        map_means(rows)


def test_a_map_across_the_antimeridian_stays_small(tmp_path):
    cells = map_means(pd.DataFrame({"lat": -16.8, "lon": [179.99, 179.99999, -179.99], "v": [1, 2, 3]}), "v")
    assert shapely.area(cells.geometry.to_numpy()).max() < 1e-4
    write_map(tmp_path, cells[:1])
    write_map(tmp_path, cells)
    width = float((tmp_path / "map.html").read_text().split('viewBox="')[1].split()[2])
    assert 2000 < width < 4000


def test_map_files_are_whole_offline_and_keep_names_as_text(tmp_path):
    write_map(tmp_path, map_means(streets(0).rename(columns={"truth": "$a^_$"}), "$a^_$", AREAS))
    page = Path(tmp_path / "map.html").read_text()
    assert page.count("<path ") == 4 and page.count("<script>") == 1 and "&lt;script&gt;" in page
    assert "http" not in page
    cells = gpd.read_file(tmp_path / "map.gpkg")
    assert cells["images"].tolist() == [100] * 4 and sorted(cells["area"]) == sorted(AREAS["name"])
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_names_stay_text_in_a_card():
    assert markdown_table(pd.DataFrame({"city": ["<b>|[x](y)"]})).endswith(r"| \<b\>\|\[x\](y) |")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_page_shows_figures_and_zooms_without_a_network(tmp_path):
    far = pd.DataFrame({"city": ["Lima"], "lat": -12.0, "lon": -77.0, "truth": 1002.5})
    areas = pd.concat(
        [
            AREAS.to_crs(4326),
            gpd.GeoDataFrame(geometry=[shapely.box(-77.01, -12.01, -76.99, -11.99)], crs=4326),
        ]
    )
    write_map(tmp_path, map_means(pd.concat([streets(0), far]), "truth", areas))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for event in ("pageerror", "dialog", "request"):
            page.on(event, lambda found: events.append(getattr(found, "url", found)))
        page.goto((tmp_path / "map.html").as_uri())
        area = page.locator("path").nth(1)
        area.hover()
        assert page.inner_text("#detail").startswith(SCRIPT) and "100 images" in page.inner_text("#detail")
        width = area.bounding_box()["width"]
        page.click("#in")
        assert area.bounding_box()["width"] == pytest.approx(2 * width, rel=0.02)
        # A distant city has a view of its own, and is no speck on a map of the world.
        page.select_option("select", "Lima")
        lima = page.locator("path").last
        lima.hover()
        assert min(width, lima.bounding_box()["width"]) > 100 and ": 1,002," in page.inner_text("#detail")
    assert events == [(tmp_path / "map.html").as_uri()]


def test_bundling_very_many_blocks_leaves_intervals_and_noise_as_theory_gives_them():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"city": np.repeat([*"ab"], 15_000), "truth": rng.normal(size=30_000)})
    result = audit(rows.assign(guess=rows["truth"] + rng.exponential(size=30_000)), "truth", "guess")
    assert result.groups["blocks"].tolist() == [15_000, 15_000]
    error = 15_000**-0.5
    np.testing.assert_allclose(
        result.groups["error_high"] - result.groups["error_low"], 3.92 * error, rtol=0.12
    )
    # Half the expected distance between two normal means.
    assert result.gaps.at[0, "gap_from_noise"] == pytest.approx(error / np.sqrt(np.pi), rel=0.1)

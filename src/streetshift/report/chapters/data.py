"""Where each study's images went, and the checks that they passed before any fit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streetshift.errors import UserError
from streetshift.gates.receipt import SUITES, receipt_path
from streetshift.report.chapters.lifelong_findings import split_doubts
from streetshift.report.charts import COLOURS, legend, panel
from streetshift.report.document import Chart, Part, TextTable
from streetshift.report.results import Results, where
from streetshift.report.wording import as_text, counted, explain_fates, heading, plain_table
from streetshift.settings.transfer import PARTITIONS, PRIMARY
from streetshift.spatial.partition import IN_BUFFER, SHARED
from streetshift.spatial.sphere import local_metres, unit_vectors

# Of each kind, so that a few exclusions among a million images still show.
MOST_POINTS = 300

_OTHER = "other exclusion"
_KINDS = {
    **dict.fromkeys(("source_train", "train"), "training"),
    **dict.fromkeys(("source_val", "val"), "validation"),
    **dict.fromkeys(("target_test", "test"), "test"),
    "target_adapt": "adaptation",
    IN_BUFFER: "in the buffer",
    SHARED["sequence_id"]: "shared sequence",
}
# In the order of drawing.
_LOOKS = {
    _OTHER: ("#bbbbbb", "."),
    "training": (COLOURS[0], "o"),
    "adaptation": (COLOURS[5], "o"),
    "validation": (COLOURS[2], "s"),
    "test": (COLOURS[4], "^"),
    "shared sequence": (COLOURS[3], "+"),
    "in the buffer": (COLOURS[6], "x"),
}
_MAPS = (
    f"A map draws up to {MOST_POINTS} images of each kind, and its legend counts all that have a position."
)
_MOST_OPEN_MAPS = 9
_PREPARED = Path("data/prepared")


def transfer_data(results: Results) -> list[Part]:
    cities, fates = results.table("transfer/cities", text=("reason",)), results.table("transfer/fates")
    fates["fate"] = fates["fate"].where(fates["fate"] != "excluded", fates["reason"])
    primary = where(cities, setting=PRIMARY)
    tables = [
        _counts("Images by fate and setting", fates, "fate", "setting", "rows"),
        *_left_out(where(primary, role="unused")[["city", "rows", "reason"]]),
    ]
    points = sample_points(
        "select image_id, city, lat, lon, if(fate = 'excluded', reason, fate) as fate from read_parquet($1)",
        _PREPARED / "transfer" / "manifests" / f"{PRIMARY}.parquet",
    )
    used = primary[primary["role"] != "unused"]
    more = [
        _counts("Images by city", where(fates, setting=PRIMARY), "city", "fate", "rows"),
        plain_table("Labelled images", "In the whole corpus.", results.table("transfer/outcomes")),
    ]
    roles = [
        counted(len(where(used, role=role)), f"{role} city", f"{role} cities")
        for role in ("source", "target")
    ]
    text = f"{' and '.join(roles)}. Models learn in source cities and are tested in target cities."
    return [
        Part("Transfer: counts", text, tables, more),
        _maps("Transfer: partitions", points, dict(zip(used["city"], used["role"], strict=True))),
    ]


def lifelong_data(results: Results, method: str) -> list[Part]:
    split, ratings = (results.json(f"metrics/photos/{name}.json") for name in ("split", "ratings"))
    fates = pd.DataFrame(
        [(city, fate, count) for city, counts in split["cities"].items() for fate, count in counts.items()],
        columns=["city", "fate", "photos"],
    )
    left_out = pd.DataFrame(split["cities_left_out"].items(), columns=["city", "reason"])
    labels = pd.DataFrame([{"dimension": name} | facts for name, facts in ratings["dimensions"].items()])
    points = sample_points(
        'select image_id, city, lat, lon, coalesce("partition", reason) as fate from read_parquet($1)',
        _PREPARED / "lifelong" / "manifest.parquet",
    )
    tables = [_counts("Photos by city and fate", fates, "city", "fate", "photos"), *_left_out(left_out)]
    if at_random := split.get("split_at_random"):
        reasons = pd.DataFrame(at_random.items(), columns=["city", "reason"])
        tables.append(plain_table("Cities split at random", "", reasons))
    text = " ".join([_split_kind(split, method), *split_doubts(split), *_copies(split)])
    used = [city for city in split["cities"] if city not in split["cities_left_out"]]
    return [
        Part("Lifelong: counts", text, tables, [plain_table("Labels", "", labels)]),
        _maps("Lifelong: partitions", points, dict.fromkeys(used, "")),
    ]


def _split_kind(split: dict[str, Any], method: str) -> str:
    if "split_at_random" not in split:
        # Older results do not say which cities those were.
        return f"The split is {method}{', except in a city without positions' * (method == 'spatial')}."
    used = len(split["cities"].keys() - split["cities_left_out"].keys())
    spatial = used - len(split["split_at_random"])
    return f"The split is spatial in {spatial:,} of {counted(used, 'city', 'cities')}."


def _copies(split: dict[str, Any]) -> Iterator[str]:
    if (copies := split.get("copies")) and copies["photos"]:
        yield (
            f"{counted(copies['photos'], 'photo')} are edited copies or near repeats of one another, "
            f"in {counted(copies['groups'], 'group')}. No group lies on two sides of the split."
        )
    elif copies:
        yield "No photo was found to be an edited copy of another."


def income_data(results: Results) -> list[Part]:
    folder = _PREPARED / "income"
    plans = results.json((folder / "splits" / "plans.json").as_posix())
    primary = {number: plan for number, plan in enumerate(plans) if plan["primary"]}
    joined = folder / "joined" / "images.parquet", folder / "joined" / "tracts.parquet"
    query = """
        select image_id, area as city, images.lat, images.lon, fate
        from read_parquet($1) join read_parquet($2) images using (image_id)
        join read_parquet($3) using (tract_id)
    """
    points = pd.concat(
        where(
            sample_points(query, folder / "splits" / str(number) / "images.parquet", *joined),
            city=plan["source"],
        )
        for number, plan in primary.items()
    )
    fates, first = results.table("income/fates"), next(iter(primary.values()))
    shown = where(fates, outcome=first["outcome"], window=first["window"])
    tables = [
        _counts(
            f"{unit.capitalize()} by fate and source area", shown[shown[unit] > 0], "fate", "source", unit
        )
        for unit in ("tracts", "images")
    ]
    roles = {plan["source"]: "as the source" for plan in primary.values()}
    text = (
        "Each area is in turn the source, and is split; the other areas are then tested whole. "
        "A target tract without an outcome is mapped, but not scored."
    )
    return [
        Part("Income: counts", text, tables, [plain_table("Every outcome and window", "", fates)]),
        _maps("Income: partitions", points, roles),
    ]


def gate(results: Results, study: str) -> Part:
    """A receipt exists only for a gate that passed, and records each rule."""
    rows = []
    for suite, record in results.json(receipt_path(study).as_posix())["suites"].items():
        rules = results.json((SUITES / f"{suite}.json").as_posix())["expectations"]
        meanings = {(rule.get("meta") or {}).get("rule"): rule.get("description", "") for rule in rules}
        rows += [
            (f"{suite}: {rule}".replace("_", " "), result, record["facts"], meanings.get(rule, ""))
            for rule, result in record["rules"].items()
        ]
    table = pd.DataFrame(rows, columns=["rule", "result", "facts_checked", "meaning"])
    text = f"{len(where(table, result='passed'))} of {counted(len(table), 'rule')} passed before training."
    if idle := len(where(table, facts_checked=0)):
        text += f" {idle} of them had nothing to check in this run."
    return Part(f"{study.capitalize()}: gate", text, more=[plain_table("Every rule's result", "", table)])


def _counts(title: str, fates: pd.DataFrame, down: str, across: str, unit: str) -> TextTable:
    # Partitions come before the reasons for exclusion.
    places = {fate: place for place, fate in enumerate([*PARTITIONS, "train", "val", "test"])}
    fates = fates.sort_values("fate", key=lambda names: names.map(places), kind="stable")
    counts = fates.groupby([down, across], sort=False)[unit].sum()
    cells = pd.MultiIndex.from_product([fates[down].unique(), fates[across].unique()], names=[down, across])
    numbers = counts.reindex(cells, fill_value=0).reset_index()
    named = numbers.assign(fate=numbers["fate"].map(heading))
    wide = named.pivot(index=down, columns=across, values=unit)
    wide = wide.loc[named[down].unique(), named[across].unique()]
    return TextTable(
        title, explain_fates(numbers["fate"]), numbers, as_text(wide.reset_index(allow_duplicates=True))
    )


def _left_out(cities: pd.DataFrame) -> list[TextTable]:
    return [plain_table("Cities left out", "", cities)] if len(cities) else []


def _maps(title: str, points: pd.DataFrame, roles: dict[str, str]) -> Part:
    maps = list(partition_maps(points, roles))
    text = _MAPS if maps else "There is no map: no image has a position."
    return Part(title, text, maps[:_MOST_OPEN_MAPS], maps[_MOST_OPEN_MAPS:])


def sample_points(rows: str, *paths: Path) -> pd.DataFrame:
    """Up to MOST_POINTS located images of each city and kind, and how many `images` they stand for.

    `rows` is a query for `image_id`, `city`, `lat`, `lon` and `fate`, in which $1, $2, ... are the paths.
    """
    for path in paths:
        if not path.is_file():
            raise UserError(f"{path} is missing here. Run `dvc repro` or `dvc pull` first.")
    kind = " ".join(f"when '{fate}' then '{name}'" for fate, name in _KINDS.items())
    # min_by with a count holds only that many rows a group, and the hash makes the choice repeatable.
    query = f"""
        select city, kind, images, unnest(points, recursive := true) from (
            select city, case fate {kind} else '{_OTHER}' end as kind, count(*) as images,
                min_by({{'lat': lat, 'lon': lon}}, hash(image_id), {MOST_POINTS}) as points
            from ({rows}) where city is not null and isfinite(lat) and isfinite(lon) group by all
        ) order by all
    """
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        return database.execute(query, list(map(str, paths))).df()


def partition_maps(points: pd.DataFrame, roles: dict[str, str]) -> Iterator[Chart]:
    """A map for each city in `roles` that has located images."""
    cities = dict(list(points.groupby("city")))
    for city, role in roles.items():
        if (rows := cities.get(city)) is not None:
            east, north = local_metres(unit_vectors(rows["lat"], rows["lon"]))
            numbers = rows[["kind", "images"]].assign(km_east=east / 1000, km_north=north / 1000).round(3)
            yield Chart(f"{city} ({role})" if role else city, "", numbers, partition_map)


def partition_map(table: pd.DataFrame) -> Figure:
    figure, axes = panel(3.0)
    entries = {}
    for kind, (colour, marker) in _LOOKS.items():
        if len(rows := table[table["kind"] == kind]):
            style: dict[str, Any] = {
                "color": colour,
                "marker": marker,
                "linestyle": "",
                "mew": 0.7 if marker in "+x" else 0,
            }
            axes.plot(
                rows["km_east"],
                rows["km_north"],
                markersize=4.2 if marker in "^+x" else 3.2,
                rasterized=True,
                **style,
            )
            entries[f"{kind} {rows['images'].iloc[0]:,}"] = Line2D([], [], markersize=5, **style)
    axes.set(xlabel="km east", ylabel="km north")
    axes.set_aspect("equal", adjustable="datalim")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    legend(figure, entries, columns=2)
    return figure

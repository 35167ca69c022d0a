"""Maps of where each image went, from manifests of any length."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streetshift.errors import UserError
from streetshift.report.document import Chart
from streetshift.report.drawing import COLOURS, legend, panel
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

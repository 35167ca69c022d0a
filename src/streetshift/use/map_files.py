"""A map of means as a GeoPackage, a picture, and a page that needs no network."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import jinja2
import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.runtime.outputs import Outputs
from streetshift.spatial.areas import locate_points
from streetshift.use.display import explains_options
from streetshift.use.rows import write_rows

_COLOURS = "viridis"
_METRES_A_DEGREE = 111_195
# Cells that lie farther apart than both of these would be invisible in one view.
_APART_DEGREES, _APART_CELLS = 0.2, 50
_MOST_PANELS = 64


@dataclass(frozen=True)
class _Place:
    name: str
    cells: gpd.GeoDataFrame


def check_map_folder(folder: Path, outputs: Outputs) -> None:
    if folder.is_file():
        raise UserError(f"--out names a folder, but {folder} is a file.")
    outputs.check(*(folder / f"map.{suffix}" for suffix in ("gpkg", "png", "html")))


@explains_options
def write_map(folder: str | Path, means: gpd.GeoDataFrame, *, force: bool = False) -> None:
    """Write map.gpkg, map.png and map.html. Distant places, such as cities, are drawn apart on one scale."""
    check_map_folder(folder := Path(folder), outputs := Outputs("map", force=force))
    means = means.rename(columns={"area_name": "area"}).astype({"area": "str"})
    title = f"Mean {means['outcome'].iloc[0]}" + (" (synthetic)" if "data" in means else "")
    places, scale = _places(means), Normalize(means["mean"].min(), means["mean"].max())
    with outputs.writing(folder / "map.gpkg"):
        write_rows(folder / "map.gpkg", means)
    with outputs.writing(folder / "map.png"), atomic(folder / "map.png") as draft:
        heading = f"{title}: {means['images'].sum():,} images in {len(means):,} areas"
        _picture(places, scale, heading).savefig(draft, dpi=150)
    with outputs.writing(folder / "map.html"), atomic(folder / "map.html") as draft:
        draft.write_text(_page(places, scale, title), encoding="utf-8")


def _places(means: gpd.GeoDataFrame) -> list[_Place]:
    """The one with most images comes first."""
    bounds = _in_one_piece(means.geometry).bounds.to_numpy()
    step = max(_APART_DEGREES, _APART_CELLS * float(np.median(bounds[:, 3] - bounds[:, 1])))
    # Boxes on a coarse grid are few, however many the cells, and those of neighbours overlap.
    boxes = np.unique((np.floor(bounds / step) + np.array([-0.5, -0.5, 1.5, 1.5])) * step, axis=0)
    regions = shapely.get_parts(shapely.union_all(shapely.box(*boxes.T)))
    places = []
    for _, cells in means.groupby(locate_points(bounds[:, 1], bounds[:, 0], regions)):
        centre = cells.geometry.iloc[0].representative_point()
        name = f"{centre.y:.2f}, {centre.x:.2f}"
        if "city" in cells:
            cities = cells.groupby("city")["images"].sum().sort_values(ascending=False, kind="stable").index
            name = cities[0] + f" and {len(cities) - 1} more" * (len(cities) > 1)
        places.append(_Place(name, cells.set_geometry(_in_one_piece(cells.geometry))))
    return sorted(places, key=lambda place: -place.cells["images"].sum())


def _in_one_piece(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Longitudes run on past 180 for a place that the antimeridian cuts."""
    middle = shapes.iloc[0].bounds[0]
    return shapes.transform(
        lambda xy: np.column_stack([(xy[:, 0] - middle + 180) % 360 + middle - 180, xy[:, 1]])
    )


def _picture(places: list[_Place], scale: Normalize, title: str) -> Figure:
    shown = places[:_MOST_PANELS]
    across = math.ceil(math.sqrt(len(shown)))
    down, side = math.ceil(len(shown) / across), max(3, 7 / across)
    figure = Figure(figsize=(side * across + 1, side * down), layout="constrained")
    panels = [figure.add_subplot(down, across, number + 1) for number in range(len(shown))]
    for axes, place in zip(panels, shown, strict=True):
        colours = colormaps[_COLOURS](scale(place.cells["mean"].to_numpy()))
        place.cells.geometry.plot(ax=axes, color=colours, edgecolor=colours, linewidth=0.5)
        axes.set(xlabel="Longitude", ylabel="Latitude")
        axes.set_title(place.name, parse_math=False)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=3 if across > 1 else 5)
        # Panels of one shape leave a narrow city room for its longitudes.
        axes.set_adjustable("datalim")
    bar = figure.colorbar(ScalarMappable(scale, _COLOURS), ax=panels, shrink=1 / down**0.5)
    bar.ax.ticklabel_format(useOffset=False)
    rest = f"; {len(places) - len(shown)} smaller places are on the page only" * (len(places) > len(shown))
    figure.suptitle(title + rest, parse_math=False)
    return figure


def _page(places: list[_Place], scale: Normalize, title: str) -> str:
    low, high = float(scale.vmin or 0), float(scale.vmax or 0)
    # Enough to tell the cells apart: ratings may all lie between 995 and 1,010.
    decimals = min(max(0, 2 - math.floor(math.log10(high - low or abs(high) or 1))), 8)
    style = f"z,.{decimals}f"
    environment = jinja2.Environment(loader=jinja2.PackageLoader("streetshift.use", ""), autoescape=True)
    return environment.get_template("map.html.jinja").render(
        title=title,
        places=[_view(place, scale, style) for place in places],
        ramp=[to_hex(colormaps[_COLOURS](step)) for step in np.linspace(0, 1, 9)],
        lowest=format(low, style),
        highest=format(high, style),
    )


def _view(place: _Place, scale: Normalize, style: str) -> dict[str, Any]:
    west, south, east, north = place.cells.total_bounds
    metres = _METRES_A_DEGREE * np.array([np.cos(np.radians((south + north) / 2)), -1])
    drawn = place.cells.geometry.transform(lambda xy: (xy - [west, north]) * metres)
    colours = colormaps[_COLOURS](scale(place.cells["mean"].to_numpy()))
    return {
        "name": place.name,
        "cells": [
            {"path": _svg_path(shape), "fill": to_hex(colour), "text": _describe(row, style)}
            for row, shape, colour in zip(place.cells.itertuples(), drawn, colours, strict=True)
        ],
        "size": drawn.total_bounds[2:],
        "extent": f"Latitude {south:.4f} to {north:.4f}, longitude {west:.4f} to {east:.4f}. North is up.",
    }


def _svg_path(shape: shapely.Geometry) -> str:
    rings = shapely.get_rings(shapely.get_parts(shape))
    return "".join("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in ring.coords) + "Z" for ring in rings)


def _describe(row: pd.Series, style: str) -> str:
    interval = (
        "too few distinct places or values for an interval"
        if pd.isna(row.low)
        else f"95% interval {row.low:{style}} to {row.high:{style}}"
    )
    familiar = (
        f", {row.applicable_share:.0%} like the training data" if hasattr(row, "applicable_share") else ""
    )
    centre = row.geometry.representative_point()
    place = f"{row.area} ({centre.y:.4f}, {centre.x:.4f})"
    return f"{place}: {row.mean:{style}}, {interval}; {row.images:,} images{familiar}"

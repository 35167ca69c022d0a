"""A map of means as a GeoPackage, a picture, and a page that needs no network."""

from pathlib import Path

import geopandas as gpd
import jinja2
import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure

from streetshift.runtime.files import atomic
from streetshift.use.rows import write_rows

_COLOURS = "viridis"
_METRES_A_DEGREE = 111_195


def write_map(folder: Path, means: gpd.GeoDataFrame) -> None:
    """Write map.gpkg, map.png and map.html."""
    title = f"Mean {means['outcome'].iloc[0]}" + (" (synthetic)" if "data" in means else "")
    shapes = _in_one_piece(means.geometry)
    write_rows(folder / "map.gpkg", means)
    with atomic(folder / "map.png") as draft:
        _picture(means.set_geometry(shapes), title).savefig(draft, dpi=150)
    with atomic(folder / "map.html") as draft:
        draft.write_text(_page(means, shapes, title), encoding="utf-8")


def _in_one_piece(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Longitudes run on past 180 for a place that the antimeridian cuts."""
    middle = shapes.iloc[0].bounds[0]
    return shapes.transform(
        lambda xy: np.column_stack([(xy[:, 0] - middle + 180) % 360 + middle - 180, xy[:, 1]])
    )


def _picture(means: gpd.GeoDataFrame, title: str) -> Figure:
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    means.plot("mean", ax=axes, cmap=_COLOURS, legend=True, edgecolor="face", linewidth=0.3)
    axes.set(xlabel="Longitude", ylabel="Latitude")
    axes.set_title(f"{title}: {means['images'].sum():,} images in {len(means):,} areas", parse_math=False)
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(axis="x", nbins=5)
    return figure


def _page(means: gpd.GeoDataFrame, shapes: gpd.GeoSeries, title: str) -> str:
    west, south, east, north = shapes.total_bounds
    metres = _METRES_A_DEGREE * np.array([np.cos(np.radians((south + north) / 2)), -1])
    drawn = shapes.transform(lambda xy: (xy - [west, north]) * metres)
    scale = Normalize(means["mean"].min(), means["mean"].max())
    cells = [
        {
            "path": _svg_path(shape),
            "fill": to_hex(colormaps[_COLOURS](scale(row.mean))),
            "text": _describe(row),
        }
        for row, shape in zip(means.itertuples(), drawn, strict=True)
    ]
    environment = jinja2.Environment(loader=jinja2.PackageLoader("streetshift.use", ""), autoescape=True)
    return environment.get_template("map.html.jinja").render(
        title=title,
        cells=cells,
        size=drawn.total_bounds[2:],
        ramp=[to_hex(colormaps[_COLOURS](step)) for step in np.linspace(0, 1, 9)],
        lowest=f"{scale.vmin:.3g}",
        highest=f"{scale.vmax:.3g}",
        extent=f"Latitude {south:.4f} to {north:.4f}, longitude {west:.4f} to {east:.4f}. North is up.",
    )


def _svg_path(shape: shapely.Geometry) -> str:
    rings = shapely.get_rings(shapely.get_parts(shape))
    return "".join("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in ring.coords) + "Z" for ring in rings)


def _describe(row: pd.Series) -> str:
    interval = (
        "too few places for an interval"
        if pd.isna(row.low)
        else f"95% interval {row.low:.3g} to {row.high:.3g}"
    )
    familiar = (
        f", {row.applicable_share:.0%} like the training data" if hasattr(row, "applicable_share") else ""
    )
    centre = row.geometry.representative_point()
    place = f"{row.area} ({centre.y:.4f}, {centre.x:.4f})"
    return f"{place}: {row.mean:.3g}, {interval}; {row.images:,} images{familiar}"

"""Observed, predicted and residual maps."""

from typing import Any, cast

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import FuncNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from streetshift.settings.income import Scale

_NO_VALUE = "0.6"
_MAP_INCHES = 3.3
# The colour scales leave out this share at each end, so that one extreme tract does not flatten the rest.
_TAIL = 0.02


def draw_maps(tracts: gpd.GeoDataFrame, title: str, unit: str, scale: Scale) -> Figure:
    """Three maps of one area. `tracts` has `lat`, `lon`, `observed`, `predicted` and `residual`."""
    centre = tracts.iloc[len(tracts) // 2]
    local = f"+proj=aeqd +lat_0={centre['lat']} +lon_0={centre['lon']} +datum=WGS84 +units=km"
    shapes = tracts.geometry.to_crs(local).to_numpy()
    west, south, east, north = _frame(shapes[tracts["residual"].notna()])
    # Imagery often covers a small part of an area; the rest would only stretch the colour scales.
    visible = shapely.intersects(shapes, shapely.box(west, south, east, north))
    tracts, shapes = tracts[visible], shapes[visible]
    # Holes must wind against their shells, or matplotlib fills them.
    outlines = [_outline(shape) for shape in shapely.orient_polygons(shapes)]
    outlines = [Affine2D().translate(-west, -south).transform_path(outline) for outline in outlines]

    levels = _level_scale(tracts["observed"], scale)
    reach = tracts["residual"].abs().quantile(1 - _TAIL) or 1.0
    residuals = ScalarMappable(Normalize(-reach, reach), colormaps["RdBu_r"].with_extremes(bad=_NO_VALUE))
    panels = {
        "observed": ("Observed", levels),
        "predicted": ("Predicted", levels),
        "residual": ("Predicted minus observed", residuals),
    }
    # Placed by hand, in inches: a layout engine would triple the time that drawing takes.
    height = float(np.clip(_MAP_INCHES * (north - south) / (east - west), 1.5, 6))
    figure = Figure(figsize=(12, height + 2.1))
    figure.suptitle(title, parse_math=False)
    width_in, height_in = figure.get_size_inches()
    for number, (column, (heading, colours)) in enumerate(panels.items()):
        left, width = (0.7 + 3.9 * number) / width_in, _MAP_INCHES / width_in
        axes = figure.add_axes((left, 1.35 / height_in, width, height / height_in))
        fills = colours.to_rgba(np.ma.masked_invalid(tracts[column].to_numpy(dtype=float)))
        drawn = PathCollection(outlines, facecolors=fills, edgecolors="0.35", linewidths=0.1)
        axes.add_collection(drawn, autolim=False)
        axes.set(title=heading, xlim=(0, east - west), ylim=(0, north - south), aspect="equal")
        axes.set(xlabel="km east", ylabel="km north")
        _draw_colour_bar(figure.add_axes((left, 0.6 / height_in, width, 0.15 / height_in)), colours, unit)
    return figure


def _draw_colour_bar(axes: Axes, colours: ScalarMappable, unit: str) -> None:
    """Three round ticks, evenly spaced on either scale."""
    ticks = cast(Normalize, colours.norm).inverse(np.array([0.2, 0.5, 0.8]))
    decimals = 1 - int(np.floor(np.log10(np.diff(ticks).min())))
    bar = Colorbar(axes, colours, orientation="horizontal", extend="both")
    rounded = np.round(ticks, decimals) + 0.0  # Adding zero turns -0 into 0.
    bar.set_ticks(rounded, labels=[f"{tick:,.{max(decimals, 0)}f}" for tick in rounded])
    bar.set_label(f"{unit} (grey: no value)" if unit else "grey: no value", parse_math=False)


def _outline(shape: shapely.Geometry) -> Path:
    rings = shapely.get_rings(shapely.get_parts(shape))
    return Path.make_compound_path(*(Path(shapely.get_coordinates(ring), closed=True) for ring in rings))


def _frame(shapes: NDArray[Any]) -> tuple[float, float, float, float]:
    """The bounds of the scored tracts, less rural ones so vast that the town would be a dot."""
    areas = shapely.area(shapes)
    west, south, east, north = shapely.total_bounds(shapes[areas <= 20 * np.median(areas)])
    margin = 0.03 * max(east - west, north - south)
    return west - margin, south - margin, east + margin, north + margin


def _level_scale(observed: pd.Series, scale: Scale) -> ScalarMappable:
    """One scale for the observed and the predicted map, so that equal colours mean equal values."""
    low, high = observed.quantile([_TAIL, 1 - _TAIL])
    high = high if high > low else low + 1
    norm = FuncNorm((np.log1p, np.expm1), low, high) if scale == "log1p" else Normalize(low, high)
    return ScalarMappable(norm, colormaps["viridis"].with_extremes(bad=_NO_VALUE))

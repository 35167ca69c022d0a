"""Observed, predicted and residual maps."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import FuncNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import StrMethodFormatter
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray

from streetshift.settings.income import Scale

_NO_VALUE = "0.6"
# The colour scales leave out this share at each end, so that one extreme tract does not flatten the rest.
_TAIL = 0.02


def draw_maps(tracts: gpd.GeoDataFrame, title: str, unit: str, scale: Scale) -> Figure:
    """Three maps of one area. `tracts` has `lat`, `lon`, `observed`, `predicted` and `residual`."""
    centre = tracts.iloc[len(tracts) // 2]
    local = f"+proj=aeqd +lat_0={centre['lat']} +lon_0={centre['lon']} +datum=WGS84 +units=km"
    shapes = tracts.geometry.to_crs(local).to_numpy()
    west, south, east, north = _frame(shapes[tracts["predicted"].notna()])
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
    height = float(np.clip(3.6 * (north - south) / (east - west), 1.5, 6))
    figure = Figure(figsize=(12, height + 1.8), layout="compressed")
    figure.suptitle(title, parse_math=False)
    axes: Axes
    for axes, (column, (heading, colours)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        fills = colours.to_rgba(np.ma.masked_invalid(tracts[column].to_numpy(dtype=float)))
        axes.add_collection(PathCollection(outlines, facecolors=fills, edgecolors="0.35", linewidths=0.1))
        axes.set(title=heading, xlim=(0, east - west), ylim=(0, north - south), aspect="equal")
        axes.set(xlabel="km east", ylabel="km north")
        ticks = colours.norm.inverse(np.linspace(0, 1, 5))
        bar = figure.colorbar(colours, ax=axes, location="bottom", extend="both", shrink=0.9)
        bar.set_ticks(np.round(ticks[1:-1], 1 - int(np.floor(np.log10(np.ptp(ticks) / 2)))))
        bar.formatter = StrMethodFormatter("{x:,.0f}" if np.ptp(ticks) > 50 else "{x:g}")
        bar.set_label(f"{unit} (grey: no value)".strip(), parse_math=False)
    return figure


def _outline(shape: shapely.Geometry) -> Path:
    rings = shapely.get_rings(shapely.get_parts(shape))
    return Path.make_compound_path(*(Path(shapely.get_coordinates(ring), closed=True) for ring in rings))


def _frame(shapes: NDArray[Any]) -> tuple[float, float, float, float]:
    """The bounds of the predicted tracts, less rural ones so vast that the town would be a dot."""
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

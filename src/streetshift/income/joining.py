"""Finding each image's tract and settlement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely

from streetshift.errors import UserError
from streetshift.income.joined import Joined
from streetshift.income.tracts import Census
from streetshift.sources.descriptors import Descriptors
from streetshift.sources.names import matching
from streetshift.sources.roles import eligible_features
from streetshift.sources.synthetic import is_synthetic
from streetshift.spatial.areas import OUTSIDE, locate_points


def choose_features(images: Descriptors, wanted: Sequence[str] | str, left_out: Sequence[str]) -> list[str]:
    """`all`, or the named columns. The gate, not this, judges whether a named one is allowed."""
    numeric = images.numeric_columns()
    if wanted != "all" and (unknown := [name for name in wanted if not matching([name], numeric)]):
        raise UserError(f"income.features.columns: {images.path} has no numeric column {unknown[0]!r}.")
    if features := eligible_features(numeric, left_out) if wanted == "all" else matching(wanted, numeric):
        return features
    raise UserError(f"{images.path} has no numeric column to use as a feature.")


def join_images(
    census: Census, settlements: pd.Series | None, source: Descriptors, features: Sequence[str]
) -> tuple[Joined, dict[str, int]]:
    """The canonical tables, and how many of the source's images went where."""
    tracts = census.tracts.set_index("tract_id")
    rows = source.rows({})
    usable = rows[rows["described"]].dropna(subset=["lat", "lon"])
    images = usable.assign(tract_id=key_at(usable, tracts["shape"])).dropna(subset="tract_id")
    if images.empty:
        raise UserError(
            f"None of the {len(rows):,} images in {source.path} has features and lies in a tract, such as "
            f"the one at latitude {tracts['lat'].iloc[0]:.3f}, longitude {tracts['lon'].iloc[0]:.3f}. "
            "Do they cover the same place? Are latitude and longitude swapped?"
        )
    boundaries = pd.Series(dtype=object) if settlements is None else settlements
    images = images.assign(settlement_id=key_at(images, boundaries)).reset_index(drop=True)
    joined = Joined(
        tracts=census.tracts.drop(columns="shape").assign(wkb=shapely.to_wkb(tracts["shape"].to_numpy())),
        outcomes=census.outcomes,
        images=images.drop(columns=["city", "described"]).astype({"sequence_id": "str"}),
        features=source.features(images["image_id"], features),
        settlements=_settlement_areas(boundaries, tracts),
        ranges=census.ranges,
        has_settlement_boundaries=settlements is not None,
        synthetic=is_synthetic([*images["city"].unique(), *tracts["area"].unique()]),
    )
    return joined, {
        "in_tracts": len(images),
        "outside_tracts": len(usable) - len(images),
        "without_position_or_features": len(rows) - len(usable),
    }


def key_at(points: pd.DataFrame, shapes: pd.Series) -> pd.Series:
    """The key of the shape at each point. Shapes come in key order, so on a border the lowest key wins."""
    found = locate_points(points["lat"], points["lon"], shapes)
    keys = pd.array(shapes.index, dtype="str").take(np.where(found == OUTSIDE, -1, found), allow_fill=True)
    return pd.Series(keys, index=points.index)


def _settlement_areas(boundaries: pd.Series, tracts: pd.DataFrame) -> pd.DataFrame:
    lon, lat = shapely.get_coordinates(shapely.point_on_surface(boundaries.to_numpy())).T
    areas = key_at(pd.DataFrame({"lat": lat, "lon": lon}), tracts["shape"]).map(tracts["area"])
    return pd.DataFrame({"settlement_id": boundaries.index, "area": areas}, dtype="str").dropna()

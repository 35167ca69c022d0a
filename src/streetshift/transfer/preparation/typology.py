"""Scene-derived typology: Places365 scenes to land-use classes, through an editable crosswalk."""

from pathlib import Path

import pandas as pd

from streetshift.sources.tables import MISSING, read_table


def read_crosswalk(path: Path) -> pd.DataFrame:
    """`name`, as Global Streetscapes stores it, and `typology` (missing if excluded), for every index."""
    table = read_table(path)
    scene, column = table.require("scene"), table.require("typology")
    # Only the first segment of "market/outdoor" is stored, so indices that share one must agree.
    names = table.categories(scene).astype("str").str.replace("/.*", "", regex=True)
    table.refuse(scene, names.isna(), "is not allowed: every row needs its scene.")
    classes = table.categories(column, MISSING).astype("str").str.lower()
    table.refuse_respelt_classes(column, classes.astype("category"))
    disagrees = classes.fillna("").groupby(names).transform("nunique") > 1
    table.refuse(column, disagrees, "differs from the class of a scene that is stored under the same name.")
    return pd.DataFrame({"name": names, "typology": classes})


def to_typology(places: pd.Series, crosswalk: pd.DataFrame) -> pd.Series:
    scenes = pd.Categorical(places)
    classes = scenes.categories.map(crosswalk.drop_duplicates("name").set_index("name")["typology"])
    return pd.Series(pd.Categorical(classes.astype("str")).take(scenes.codes, allow_fill=True), places.index)


def crosswalk_counts(crosswalk: pd.DataFrame) -> dict[str, int]:
    mapped = crosswalk.dropna()
    return {
        "indices": len(crosswalk),
        "mapped_indices": len(mapped),
        "mapped_names": mapped["name"].nunique(),
    }

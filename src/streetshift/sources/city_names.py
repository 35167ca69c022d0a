"""Global Streetscapes cities are identified by `city_id`, since their names repeat."""

import difflib
from collections.abc import Collection

import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.names import normal_name


def label_cities(catalogue: pd.DataFrame) -> pd.DataFrame:
    """One row a `city_id`, with a `label` that adds the country, then the id, only where it must."""
    cities = catalogue.astype("str").dropna(subset="city_id").sort_values(list(catalogue.columns))
    cities = cities.drop_duplicates("city_id", ignore_index=True)
    cities["name"] = cities["city_ascii"].replace("", None).fillna(cities["city"]).fillna(cities["city_id"])
    cities["label"] = cities["name"]
    for detail in (cities["country"].fillna(cities["city_id"]), cities["city_id"]):
        cities["label"] = cities["label"].mask(
            cities["label"].duplicated(keep=False), cities["name"] + " (" + detail + ")"
        )
    return cities


def select_cities(cities: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    """The labelled cities that the user means by a label, a name or a `city_id`."""
    spellings = cities[["label", "name", "city", "city_id"]].map(normal_name, na_action="ignore")
    chosen = []
    for name in wanted:
        matches = cities[(spellings == normal_name(name)).any(axis=1)]
        if matches.empty:
            close = difflib.get_close_matches(name, cities["label"].tolist(), n=3)
            raise UserError(
                f"There is no city {name!r}." + (f" Nearest: {', '.join(close)}." if close else "")
            )
        if len(matches) > 1:
            raise UserError(f"{name!r} could be {' or '.join(map(repr, matches['label']))}. Say which.")
        chosen.append(matches.index[0])
    return cities.loc[sorted(set(chosen))]

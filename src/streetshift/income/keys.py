"""Joining an outcome table to polygons whose keys are written another way."""

import pandas as pd

from streetshift.sources.us_census import SUMMARY_LEVEL


def as_spelt_in(keys: pd.Series, known: pd.Series, *, any_prefix: bool = True) -> pd.Series:
    """Each key as `known` writes it, where only one of those can be meant; else as it is."""
    known = known.drop_duplicates()
    free, open_keys = known[~known.isin(keys)], keys[~keys.isin(known)].drop_duplicates()
    if free.empty or open_keys.empty:
        return keys
    theirs, ours = _bare(free), _bare(open_keys)
    if any_prefix and len(free) == len(known) and not ours.isin(theirs).any():
        if theirs.str.isdigit().all():
            ours = _bare(_without_prefix(ours))
        elif ours.str.isdigit().all():
            theirs = _bare(_without_prefix(theirs))
    meant = free.set_axis(theirs)[~theirs.duplicated(keep=False).to_numpy()]
    spellings = ours.map(meant).set_axis(open_keys)[~ours.duplicated(keep=False).to_numpy()]
    return keys.map(spellings).astype("str").fillna(keys)


def _bare(keys: pd.Series) -> pd.Series:
    """Spreadsheets drop leading zeros, and pandas adds .0 to numbers in a column with gaps."""
    keys = keys.str.upper().str.replace(SUMMARY_LEVEL, "", regex=True)
    return keys.str.replace(r"^0*(\d+?(\.\d*[1-9]\d*)?)(\.0+)?$", r"\1", regex=True)


def _without_prefix(keys: pd.Series) -> pd.Series:
    """If all have the same text before their number."""
    prefixes = keys.str.replace(r"\d+$", "", regex=True)
    return keys.str.removeprefix(prefixes.iloc[0]) if prefixes.nunique() == 1 else keys


def describe_join(tracts: pd.Series, given: pd.Series, joined: pd.Series, table: str) -> list[str]:
    """What a user must know of a join that was not one to one. `joined` are the `given` keys, respelt."""
    notes = []
    if len(respelt := given[given != joined]):
        example = f"{respelt.iloc[0]!r} as {joined[given != joined].iloc[0]!r}"
        notes.append(f"{respelt.nunique():,} keys of {table} are read as the polygons write them: {example}.")
    if len(absent := tracts[~tracts.isin(joined)]):
        spare = given[~joined.isin(tracts)]
        notes.append(
            f"{len(absent):,} of {len(tracts):,} tracts, such as {absent.iloc[0]!r}, have no row in {table}, "
            "and so no outcome."
            + (
                f" {spare.nunique():,} of its keys, such as {spare.iloc[0]!r}, match none."
                if len(spare)
                else ""
            )
        )
    return notes

"""Tables as the US Census Bureau publishes them, through its API and on data.census.gov."""

from dataclasses import replace

import pandas as pd

from streetshift.tables.table import Table

# "Notes on ACS Estimate and Annotation Values": the API's numbers.
WITHHELD = -999999999
ANNOTATION_VALUES = (WITHHELD, -888888888, -666666666, -555555555, -333333333, -222222222)
# A GEO_ID is the polygons' GEOID after its summary level, as in 1400000US06037101110.
SUMMARY_LEVEL = r"^\d{3}\w{2,4}US"


def are_annotation_signs(cells: pd.Series) -> pd.Series:
    """A median with a trailing + or - is known only to lie in an open-ended interval."""
    signs = cells.str.fullmatch(r"N|\(X\)|\*{2,5}")
    for end in "+-":
        # A column has one such interval at each end. Accounts write any negative number as 12-.
        if cells[open_ended := cells.str.fullmatch(rf"[\d,.]+[{end}]")].nunique() == 1:
            signs |= open_ended
    return signs


def without_label_row(table: Table) -> Table:
    """A download has a second header, with words above the keys and the numbers alike."""
    first, rest = (replace(table, cells=table.cells.iloc[rows]) for rows in (slice(1), slice(1, 1000)))
    words = [name for name in table.columns if first.text(name).str.contains(r"[^\W\d_]{3}").all()]
    if rest.cells.empty or any(map(first.looks_numeric, table.columns)):
        return table
    above_codes = any(
        rest.text(name).str.contains(r"\d").all()
        and rest.text(name).is_unique
        and not first.text(name).str.contains(r"\d").any()
        for name in words
    )
    has_labels = above_codes and len(words) > 1 and any(map(rest.looks_numeric, words))
    return replace(table, cells=table.cells.iloc[1:]) if has_labels else table

"""Which columns of a descriptor table may be features."""

import re
from collections.abc import Iterable

from streetshift.sources.locations import SPELLINGS
from streetshift.sources.names import normal_name
from streetshift.sources.vocabulary import GREEN_VIEW, PERCEPTION

_OUTCOMES = (*GREEN_VIEW, *PERCEPTION, "typology", "safety", "beauty", "walkable", "walkability")
_BOOKKEEPING = (
    *(spelling for spellings in SPELLINGS.values() for spelling in spellings),
    *("partition", "described", "labelled", "sha256", "x", "y", "easting", "northing"),
    *("index", "level_0", "row", "rowid", "row_number", "fid", "ogc_fid", "gid", "oid", "objectid"),
    *("month", "day", "hour", "date", "datetime", "time", "timestamp", "captured_at"),
)
NEVER_FEATURES = frozenset(normal_name(name) for name in (*_OUTCOMES, *_BOOKKEEPING))

# Such as orig_id, cityId, capture_date, city_lat or sequence_index; or what pandas or R calls an index.
_BOOKKEEPING_WORD = re.compile(
    r"(?i:[\W_](id|uuid|date|time|timestamp|year|lat|lon|lng|latitude|longitude)$"
    r"|^(id|date|datetime|sequence)[\W_])|[a-z](Id|ID)$|^(Unnamed: \d+|\.\.\.\d+|X\.\d+|#)$"
)


def eligible_features(numeric_columns: Iterable[str], left_out: Iterable[str]) -> list[str]:
    """All but coordinates, ids, dates, known outcomes and `left_out`."""
    banned = NEVER_FEATURES | {normal_name(name) for name in left_out}
    return [c for c in numeric_columns if normal_name(c) not in banned and not _BOOKKEEPING_WORD.search(c)]

"""When votes were cast, for a rating that depends on their order."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from streetshift.sources.perception.survey import NO_COLUMN, find_role
from streetshift.sources.tables import Table

_TIME = ("timestamp", "datetime", "day", "date", "created_at", "voted_at", "submitted_at", "recorded_date")
# pandas guesses no format for a time after noon, and would read GMT+8 as eight hours west.
_CLOCK = (
    r"(?i)^(?P<day>.*?)(?:[,\sT]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"\s*(?:(?P<half>[AP])\.?M\b\.?)?\s*[A-Z]{0,5}\s*"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d{1,2}):?(?P<zone_minutes>\d\d)?)?)?$"
)


def read_times(table: Table) -> pd.Series | None:
    """Sortable times, from dates or from numbers such as Unix time."""
    column = find_role(table, *_TIME)
    if column is None:
        return None
    text = table.text(column)
    if text.str.fullmatch(r"\d+(\.\d+)?").mean() > 0.5:
        return pd.to_numeric(text, errors="coerce")
    if column == table.find("day", "date") and (clock := table.find("time")):
        text = text + " " + table.text(clock)
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if times.count() > text.count() / 2:
        return times
    if (times := _local_times(table, column, text)) is None:
        print(f"{table.path}: {column!r} does not hold dates, so votes are taken in file order.")
    return times


def _local_times(table: Table, column: str, text: pd.Series) -> pd.Series | None:
    """Dates as a spreadsheet writes them, if the column shows whether the day or the month comes first."""
    parts = text.str.normalize("NFKC").str.extract(_CLOCK)
    days = parts["day"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        forms = {guess_datetime_format(t, first) for t in days.dropna().head(20) for first in (True, False)}
    # No country writes the month first with points, or the day straight after the year.
    usable = sorted(form for form in forms if form and not re.match(r"%m\.|%Y.?%d", form))
    clock = _since_midnight(parts)
    readings = [pd.to_datetime(days, format=form, errors="coerce", utc=True) + clock for form in usable]
    most = max((times.count() for times in readings), default=0)
    if most <= text.count() / 2:
        return None
    best, *others = (times for times in readings if times.count() == most)
    if any(not best.rank().equals(other.rank()) for other in others):
        cause = (
            "could have its day or its month first. Write times like 2014-07-23 17:52, or take the votes as "
            f"listed with --columns timestamp={NO_COLUMN}."
        )
        table.refuse(column, best.notna() & (best != others[-1]), cause)
    return best


def _since_midnight(parts: pd.DataFrame) -> pd.Series:
    """In UTC where an offset is given. A zone's abbreviation is ambiguous, and is passed over."""
    hour, minute, second, zone_hours, zone_minutes = (
        parts[name].astype(float).fillna(0)
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    hour = hour.where(parts["half"].isna(), hour % 12 + 12 * (parts["half"].str.upper() == "P"))
    east = (zone_hours * 60 + zone_minutes) * (1 - 2 * (parts["sign"] == "-"))
    return pd.to_timedelta((hour * 60 + minute - east) * 60 + second, unit="s")

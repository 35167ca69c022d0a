"""Imagery windows."""

import pandas as pd

from streetshift.settings.income import window_years


def in_window(years: pd.Series, window: str) -> pd.Series:
    limits = window_years(window)
    return years.between(*limits) if limits else pd.Series(True, index=years.index)

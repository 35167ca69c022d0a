"""Names of perceptual dimensions."""

from streetshift.sources.names import words

# In the order of HVSP-LL section 3.1.
PAPER_DIMENSIONS = ("safe", "lively", "beautiful", "wealthy", "depressing", "boring", "walkable")
# With those of Place Pulse 1.0 and SPECS.
USUAL_DIMENSIONS = (*PAPER_DIMENSIONS, "unique", "upperclass", "cycle", "green", "live_nearby")
# The dimension of answers that do not say what was asked.
UNNAMED = "score"

# The boring study is named "cleaner_multicity" in the data, so only the ids can be trusted.
PLACE_PULSE_STUDIES = {
    "50a68a51fdc9f05596000002": "safe",
    "50f62c41a84ea7c5fdd2e454": "lively",
    "5217c351ad93a7d3e7b07a64": "beautiful",
    "50f62cb7a84ea7c5fdd2e458": "wealthy",
    "50f62ccfa84ea7c5fdd2e459": "depressing",
    "50f62c68a84ea7c5fdd2e456": "boring",
}

_SYNONYMS = {
    "safer": "safe",
    "safety": "safe",
    "livelier": "lively",
    "more_beautiful": "beautiful",
    "wealthier": "wealthy",
    "more_depressing": "depressing",
    "more_boring": "boring",
    "walk": "walkable",
}


def dimension_name(wording: str) -> str:
    """One spelling of a column name or survey question, fit for params.yaml and for file names."""
    name = "_".join(words(wording)).lower()
    return _SYNONYMS.get(name, name)


def sd_column(dimension: str) -> str:
    return f"{dimension}_sd"

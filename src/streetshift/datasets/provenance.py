"""Where data comes from: the mark of generated data, and the credit that public data sets require."""

from collections.abc import Iterable

GLOBAL_STREETSCAPES = (
    "Global Streetscapes: NUS Urban Analytics Lab, Hou et al. (2024). CC BY-SA 4.0. "
    "https://huggingface.co/datasets/NUS-UAL/global-streetscapes"
)

CREDITS = (
    GLOBAL_STREETSCAPES,
    "Places365 scene names: MIT CSAIL, Zhou et al. The crosswalk's classes are model-labelled.",
    "Place Pulse 1.0: Salesses et al. (2013).",
    "Place Pulse 2.0: Dubey et al. (2016).",
    "SPECS: Future Cities Lab Global and NUS Urban Analytics Lab. CC BY-SA 4.0. "
    "https://huggingface.co/datasets/matiasqr/specs",
    "Mapillary photos: its contributors. CC BY-SA 4.0.",
    "Census tracts, incomes and FCU boundaries: IBGE, Censo Demográfico 2022.",
)

_PREFIX = "Synthetic"


def synthetic_city(number: int) -> str:
    return f"{_PREFIX} {number:02d}"


def is_synthetic(cities: Iterable[str]) -> bool:
    return any(city.startswith(_PREFIX) for city in cities)


def synthetic_mark(synthetic: bool) -> dict[str, str]:
    """The key of a metrics file, or the column of a table, that marks results from generated data."""
    return {"data": "synthetic"} if synthetic else {}

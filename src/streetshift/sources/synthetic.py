"""Generated data names its cities so that it stays recognisable in any format and through any copy."""

from collections.abc import Iterable

_PREFIX = "Synthetic"


def synthetic_city(number: int) -> str:
    return f"{_PREFIX} {number:02d}"


def is_synthetic(cities: Iterable[str]) -> bool:
    return any(city.startswith(_PREFIX) for city in cities)


def synthetic_mark(synthetic: bool) -> dict[str, str]:
    """The key of a metrics file, or the column of a table, that marks results from generated data."""
    return {"data": "synthetic"} if synthetic else {}

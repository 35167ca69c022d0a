"""How to read a user's table: what it calls its columns, and which values they can hold."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, ValidationError

from streetshift.errors import UserError
from streetshift.settings.base import Section

# None leaves a side open.
Range = tuple[float | None, float | None]
EVERY_COLUMN = "*"


def _ascending(ends: Range) -> Range:
    low, high = ends
    if low is not None and high is not None and low >= high:
        raise ValueError(f"a range is [lowest, highest], not {list(ends)}.")
    return ends


class Reading(Section):
    # Our name for a column, such as `lat`, to the table's. None looks for the usual spellings.
    columns: dict[str, str | None]
    # By column, or for EVERY_COLUMN. A value outside its range stands for no value.
    ranges: dict[str, Annotated[Range, AfterValidator(_ascending)]]

    @classmethod
    def of(cls, columns: Mapping[str, str] | None, ranges: Mapping[str, Range] | None) -> "Reading":
        """From a command's options or a function's arguments."""
        try:
            return Reading(columns=dict(columns or {}), ranges=dict(ranges or {}))
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"][:2]))
            raise UserError(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from error


AS_SAVED = Reading(columns={}, ranges={})

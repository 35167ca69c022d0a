"""Which studies a project runs."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from streetshift.settings.base import Section

# DVC has no conditional stage, but a `foreach` over an empty list makes none.
Switch = Annotated[tuple[Literal["main"], ...], Field(max_length=1)]


class Studies(Section):
    key: ClassVar[str] = "studies"

    transfer: Switch
    lifelong: Switch
    income: Switch


class Generated(Studies):
    """The studies that run on generated data."""

    key: ClassVar[str] = "generated"

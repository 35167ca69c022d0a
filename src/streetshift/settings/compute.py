"""Where and how work runs."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from streetshift.settings.base import Section

Precision = Literal["auto", "float32", "bfloat16"]


class Compute(Section):
    key: ClassVar[str] = "compute"

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
    precision: Precision
    workers: NonNegativeInt
    # A Dask scheduler's address.
    cluster: str | None = None

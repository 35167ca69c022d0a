"""Where and how work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt

from streetshift.settings.base import PARAMS, Section

Precision = Literal["auto", "float32", "bfloat16"]
DEVICES = r"^(auto|cpu|cuda(:(0|[1-9]\d*))?)$"

_OVERRIDES: ContextVar[dict[str, object] | None] = ContextVar("overrides", default=None)


class Compute(Section):
    key: ClassVar[str] = "compute"

    device: Annotated[str, Field(pattern=DEVICES)]
    precision: Precision
    workers: NonNegativeInt
    # A Dask scheduler's address.
    cluster: str | None = None

    @classmethod
    def load(cls, path: Path = PARAMS) -> Self:
        written, overrides = super().load(path), _OVERRIDES.get()
        return written.model_copy(update=overrides) if overrides else written


@contextmanager
def overriding(**values: object) -> Iterator[None]:
    """In this block, the values that are not None win over params.yaml's."""
    token = _OVERRIDES.set({name: value for name, value in values.items() if value is not None})
    try:
        yield
    finally:
        _OVERRIDES.reset(token)

"""The registry. A method is a module here that defines `METHOD`; it is imported only when used."""

from importlib import import_module

from streetshift.errors import UserError
from streetshift.transfer.methods.base import Method

METHODS = (
    "constant",
    "direct",
    "augmentation",
    "dann",
    "moment_alignment",
    "conditional_adapter",
    "local",
    "linear",
    "boosted_trees",
    "coral",
    "ensemble",
)


def method_module(name: str) -> str:
    if name not in METHODS:
        raise UserError(f"params.yaml: there is no transfer method {name}. Choose from {', '.join(METHODS)}.")
    return f"{__name__}.{name}"


def get_method(name: str) -> Method:
    method: Method = import_module(method_module(name)).METHOD
    return method

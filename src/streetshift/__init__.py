"""Measure and reduce how much street-view models misjudge cities they were not trained on.

`load` opens a saved model. `rate`, `audit` and `map_means` need none.
"""

from importlib import import_module as _import_module

__version__ = "0.2.0"

# Each is imported on first use. Type checkers read __init__.pyi: import statements here, even unexecuted,
# would put all of `use` in the fingerprint of a stage that only wants the version.
_HOMES = {
    "PhotoModel": "use.model",
    "TableModel": "use.model",
    "UserError": "errors",
    "audit": "use.audit",
    "load": "use.model",
    "map_means": "use.map",
    "rate": "use.rate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

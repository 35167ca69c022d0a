"""The registry. A method is a module here that defines `METHOD`; it is imported only when used."""

from streetshift.runtime.methods import Registry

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


REGISTRY = Registry("transfer", METHODS)

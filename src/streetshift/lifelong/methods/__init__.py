"""The registry. A method is a module here that defines `METHOD`; it is imported only when used."""

from streetshift.runtime.methods import Registry

METHODS = (
    "hvsp_ll",
    "finetune",
    "joint",
    "resnet50",
    "swin_b",
    "ewc",
    "icarl",
    "derpp",
    "dualprompt",
    "probe",
    "analytic",
)
REGISTRY = Registry("lifelong", METHODS)

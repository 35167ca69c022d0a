"""Every lifelong method, by name."""

from typing import Any

from streetshift.errors import UserError
from streetshift.lifelong.methods.analytic import Analytic
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.lifelong.methods.derpp import Derpp
from streetshift.lifelong.methods.dualprompt import DualPrompt
from streetshift.lifelong.methods.ewc import Ewc
from streetshift.lifelong.methods.finetune import Finetune
from streetshift.lifelong.methods.hvsp_ll import HvspLL
from streetshift.lifelong.methods.icarl import Icarl
from streetshift.lifelong.methods.joint import Joint
from streetshift.lifelong.methods.probe import Probe
from streetshift.lifelong.methods.resnet50 import ResNet50
from streetshift.lifelong.methods.swin_b import SwinB
from streetshift.settings.lifelong import LifelongSettings, OwnBackbone
from streetshift.vision.backbones.locate import locate

METHODS: dict[str, type[Learner[Any]]] = {
    "hvsp_ll": HvspLL,
    "finetune": Finetune,
    "joint": Joint,
    "resnet50": ResNet50,
    "swin_b": SwinB,
    "ewc": Ewc,
    "icarl": Icarl,
    "derpp": Derpp,
    "dualprompt": DualPrompt,
    "probe": Probe,
    "analytic": Analytic,
}


def recipe_for(method: str, settings: LifelongSettings) -> Recipe[Any]:
    if method not in METHODS:
        raise UserError(f"{method} is not a lifelong method. Choose from: {', '.join(METHODS)}.")
    options = getattr(settings.method, method)
    backbone, training = settings.backbone, settings.training
    if isinstance(options, OwnBackbone):
        backbone = options.backbone
        training = training.model_copy(update={"epochs": options.epochs, "batch_size": options.batch_size})
    needed, found = METHODS[method].family, locate(backbone.name).family
    if found != needed:
        raise UserError(f"{method} needs a {needed} backbone, but {backbone.name} is a {found} model.")
    return Recipe(method, backbone, training, options)


def seeds_for(recipe: Recipe[Any], wanted: int) -> range:
    if METHODS[recipe.method].deterministic:
        return range(1)
    return range(
        min(wanted, recipe.options.most_seeds) if isinstance(recipe.options, OwnBackbone) else wanted
    )

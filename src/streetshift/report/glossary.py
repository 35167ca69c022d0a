"""What each method, fate and census code is, in a few words."""

from collections.abc import Iterable

import pandas as pd

from streetshift.report.document import Part
from streetshift.report.wording import heading, plain_table

_METHODS = {
    "constant": "the same guess everywhere",
    "direct": "a network, applied as it was trained",
    "augmentation": "a network trained on noisy inputs",
    "dann": "a network adapted to the city by an adversary, without labels",
    "moment_alignment": "a network adapted to the city's means and variances, without labels",
    "conditional_adapter": "a network adapted to the city's context, without labels",
    "local": "a network trained on the target city's own labels",
    "linear": "a linear model",
    "boosted_trees": "gradient-boosted decision trees",
    "coral": "a linear model adapted to the city's covariances, without labels",
    "ensemble": "a blend of a linear model, trees and a network",
    "best": "the model to deploy, chosen on the source cities",
    "hvsp_ll": "visual anchors, with replay of kept photos and an equity penalty",
    "finetune": "plain further training on each new city",
    "joint": "retraining on every photo so far, as a reference",
    "resnet50": "a ResNet-50, trained further on each new city",
    "swin_b": "a Swin transformer with one head a city",
    "ewc": "further training that holds important weights still",
    "icarl": "replay of typical photos, guided by the previous model",
    "derpp": "replay of random photos and their earlier outputs",
    "dualprompt": "learnt prompts inside a frozen backbone",
    "probe": "ridge regression on frozen image features",
    "analytic": "ridge regression on richer frozen image features",
}
_FATES = {
    "source_val": "a source's held-out side, for choosing models and setting intervals",
    "target_adapt": "the rest of a target city, to which a method may adapt",
    "val": "held out for choosing the model and setting its intervals",
    "within_buffer": "too near a held-out image",
    "shares_held_out_sequence": "from the same drive, walk or place as a held-out image",
    "copy_of_held_out_photo": "an edited copy of a validation or test photo",
    "too_few_votes": "too few votes once those on held-out photos are set aside",
    "identical_image": "a copy of a photo that is used",
    "over_cap": "beyond the number of images set for a city",
    "city_in_one_column": "in a city too narrow to split",
    "outside_window": "taken in other years",
}
_OUTCOMES = {"V06004": "mean income of householders", "V06006": "median income of householders"}


def explain_fates(fates: Iterable[str]) -> str:
    """Those that do not explain themselves."""
    return " ".join(f"{heading(x).capitalize()}: {_FATES[x]}." for x in dict.fromkeys(fates) if x in _FATES)


def name_outcome(outcome: str) -> str:
    return f"{outcome} ({_OUTCOMES[outcome]})" if outcome in _OUTCOMES else outcome


def introduce(method: str) -> str:
    return f"{method} ({_METHODS[method]})" if method in _METHODS else method


def methods_part(methods: Iterable[str]) -> Part:
    table = pd.DataFrame(
        [(name, _METHODS.get(name, "")) for name in methods], columns=["method", "what it is"]
    )
    return Part("The methods", "", [plain_table("Names in this chapter", "", table)])

"""ResNet-50 (He et al. 2016), fine-tuned on each city in turn."""

from streetshift.lifelong.methods.finetune import Finetune
from streetshift.settings.lifelong import OwnBackboneTuning


class ResNet50(Finetune[OwnBackboneTuning]):
    family = "resnet"

"""ResNet-50 (He et al. 2016), fine-tuned on each city in turn."""

from streetshift.lifelong.methods.finetune import Finetune, OwnBackboneTuning


class ResNet50(Finetune[OwnBackboneTuning]):
    options_type = OwnBackboneTuning
    family = "resnet"


METHOD = ResNet50

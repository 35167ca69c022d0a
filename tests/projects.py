"""Small projects whose stages run in the test's own process."""

import re
from contextlib import chdir
from importlib import import_module

from streetshift.project.files import add_missing_files
from streetshift.project.params import assign, write_params
from streetshift.runtime.environment import TEMPLATE
from streetshift.settings.base import PARAMS, read_params

TINY_TRANSFER = {
    "compute.workers": 1,
    "compute.device": "cpu",
    "transfer.demo": {"rows": 3000, "cities": 4, "missing_share": 0.03, "format": "parquet", "seed": 1},
    "transfer.cities.source_count": 2,
    "transfer.partition.caps": {
        "source_train": 250,
        "source_val": 80,
        "target_adapt": 150,
        "target_test": 80,
    },
    "transfer.network": {"encoder_units": [16, 8], "head_units": 8, "dropout": 0.2},
    "transfer.training.updates": 12,
    "transfer.training.batch_size": 32,
    "transfer.training.select_every": 6,
    "transfer.continuation.training.updates": 4,
    "transfer.continuation.budgets": [20, 40, 1000],
    "transfer.sensitivities.updates": [6],
    "transfer.sensitivities.coefficients": [0, 1],
    "transfer.options.boosted_trees.rounds": 8,
    "transfer.options.ensemble.rounds": 8,
    "transfer.bootstrap.resamples": 200,
}

TINY_LIFELONG = {
    "compute.workers": 1,
    "compute.device": "cpu",
    "photos.demo.cities": 3,
    "photos.demo.images_per_city": 30,
    "photos.bounds": {"safe": [0, 50], "lively": [0, 50]},
    "lifelong.backbone.side": 28,
    "lifelong.methods": ["hvsp_ll"],
    "lifelong.method.hvsp_ll.anchors": {"macro": 2, "meso": 2, "micro": 2},
    "lifelong.seeds": 1,
    "lifelong.training.epochs": 1,
    "lifelong.explain.photos": 1,
}
TINY_INCOME = {"income.models.names": ["ridge"], "income.outcomes": ["V06004"], "income.windows": ["all"]}


def make_project(root, settings):
    add_missing_files(root)
    write_params(root / PARAMS, read_params(TEMPLATE / PARAMS))
    change_settings(root, settings)
    return root


def change_settings(root, settings):
    params = read_params(root / PARAMS)
    assign(params, settings)
    write_params(root / PARAMS, params)


def add_own_methods(root):
    """The examples of docs/own-methods.md."""
    page = (TEMPLATE / "docs/own-methods.md").read_text()
    for name, text in re.findall(r"```python\n# (methods/\w+\.py)\n(.*?)```", page, re.DOTALL):
        (root / name).write_text(text)
    settings = {
        "own_methods.transfer": {"mmd": "methods/mmd.py", "neighbours": "methods/neighbours.py"},
        "own_methods.lifelong": {"replay": "methods/replay.py"},
        "transfer.options.mmd": {"coefficient": 0.3},
        "transfer.options.neighbours": {"count": 10},
        "lifelong.method.replay": {"trainable_blocks": 0, "weight": 1.0},
    }
    change_settings(root, settings)


def run_stages(root, *commands, study="transfer"):
    """Each command is what follows `streetshift <study>`."""
    with chdir(root):
        for command in commands:
            stage, *arguments = command.split()
            import_module(f"streetshift.{study}.stages.{stage}").run(*arguments)


def tiny_backbone(folder):
    """A DINOv2 of random weights, saved as the real ones are."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=4, num_attention_heads=2, image_size=28
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder

"""Each study at its paper's budget, with every method and analysis, as changes to params.yaml."""

from streetshift.lifelong.methods import METHODS

_ADAPTIVE = ["dann", "moment_alignment", "conditional_adapter"]
_PROTOCOL = ["constant", "direct", "augmentation", *_ADAPTIVE]

TRANSFER: dict[str, object] = {
    "transfer.demo.rows": 1_321_985,
    "transfer.demo.cities": 26,
    "transfer.demo.format": "parquet",
    "transfer.cities.source_count": 7,
    "transfer.partition.further": ["opposite_side", "orthogonal_axis", "buffer_50", "buffer_200"],
    "transfer.methods": [*_PROTOCOL, "local", "linear", "boosted_trees", "coral", "ensemble"],
    "transfer.further_methods": _PROTOCOL,
    "transfer.sensitivities.methods": ["direct", *_ADAPTIVE],
    "transfer.seeds": [42, 123, 456],
    "transfer.training.updates": 1000,
    "transfer.continuation.parents": ["direct", "dann"],
    "transfer.sensitivities.run": [
        "coefficients",
        "zero_alignment",
        "short_budgets",
        "vegetation",
        "composite",
    ],
}


_DINOV2 = {"name": "facebook/dinov2-base", "side": 224}
# At least as many as any of the backbones has.
_ALL_BLOCKS = 99
_FULL_BUDGET = {"epochs": 30, "batch_size": 64, "most_seeds": 5}

LIFELONG: dict[str, object] = {
    "photos.split.method": "random",
    "photos.split.rate_first": True,
    "lifelong.methods": list(METHODS),
    "lifelong.experiments": ["ablations", "sensitivity", "orders"],
    "lifelong.folds.run": ["main"],
    "lifelong.seeds": 5,
    "lifelong.backbone": _DINOV2,
    "lifelong.stream.held_out": 3,
    "lifelong.training.epochs": 30,
    "lifelong.training.batch_size": 64,
    "lifelong.training.warmup_steps": 0,
    "lifelong.training.keep_epoch": "last",
    "lifelong.training.buffer.size": 2000,
    "lifelong.method.hvsp_ll.replayed_per_city": 16,
    "lifelong.method.derpp.trainable_blocks": _ALL_BLOCKS,
    "lifelong.method.resnet50.trainable_blocks": _ALL_BLOCKS,
    "lifelong.method.swin_b.trainable_blocks": _ALL_BLOCKS,
    "lifelong.method.dualprompt.backbone": dict(_DINOV2),
    **{
        f"lifelong.method.{method}.{setting}": value
        for method in ("resnet50", "swin_b", "dualprompt")
        for setting, value in _FULL_BUDGET.items()
    },
    "lifelong.method.analytic.mirror": True,
    "lifelong.experiment.ablations.seeds": 5,
    "lifelong.experiment.sensitivity.equity_weights": [0.1, 0.3, 0.6, 1.0, 3.0],
    "lifelong.experiment.sensitivity.retention_weights": [0.1, 0.5, 1.2, 2.0, 5.0],
    "lifelong.experiment.sensitivity.spread_weights": [0.0, 0.1, 0.3, 1.0],
    "lifelong.experiment.sensitivity.seeds": 5,
    "lifelong.experiment.orders.shuffles": 5,
}


INCOME: dict[str, object] = {
    "income.windows": ["2020-2022", "2018-2022", "all"],
    "income.models.grids.random_forest.n_estimators": [200],
}

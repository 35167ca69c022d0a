"""The lifelong study at the paper's budget, with every method and experiment."""

from streetshift.settings.lifelong import MethodOptions

_DINOV2 = {"name": "facebook/dinov2-base", "side": 224}
# At least as many as any of the backbones has.
_ALL_BLOCKS = 99
_FULL_BUDGET = {"epochs": 30, "batch_size": 64, "most_seeds": 5}

PAPER: dict[str, object] = {
    "photos.split.method": "random",
    "photos.split.rate_first": True,
    "lifelong.methods": list(MethodOptions.model_fields),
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

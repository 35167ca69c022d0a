"""The protocol's budgets and analyses, as changes to params.yaml."""

_ADAPTIVE = ["dann", "moment_alignment", "conditional_adapter"]
_PROTOCOL = ["constant", "direct", "augmentation", *_ADAPTIVE]

PAPER: dict[str, object] = {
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

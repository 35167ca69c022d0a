"""The model card of a deployed lifelong model."""

from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.methods.base import Learner
from streetshift.runtime.cards import literal, markdown_table, write_card

_USE = """\
Estimating how street photos would be rated by people like those who rated the training photos, and
comparing parts of a city. `streetshift score` applies it, and `streetshift absorb` teaches it another
city. It is not for decisions about one address or one person."""

_LIMITS = """\
- Perceived safety is not crime. Every score is an impression of a photo, with its raters' prejudices,
  and must not guide policing, lending, insurance or pricing.
- Weather, light and camera move the scores.
- Nothing guarantees the 90% intervals in a city that they were not calibrated in.
- `applicable` sees unfamiliar photos. It cannot see that people elsewhere judge the same street
  differently."""

_KEEPS = """\
No image files or positions. It holds the backbone's features, labels and file hashes of {buffered} photos
for rehearsal, and of the {sample} above, which training cannot read. A likeness of a photo can be
reconstructed from such features. A ridge learner also keeps statistics of each city's training features,
which for a small city reveal nearly as much."""


def write_lifelong_card(
    folder: Path, learner: Learner[Any], facts: dict[str, Any], by_city: pd.DataFrame
) -> None:
    scales = ", ".join(
        f"{literal(name)} ({low:g} to {high:g})" for name, (low, high) in facts["bounds"].items()
    )
    buffered = len(learner.rehearsal) + len(learner.validation)
    name = learner.recipe.backbone.name
    backbone = literal(name) if locate(name).on_hub else "the backbone that this folder holds"
    sections = {
        "Model": f"Method: {literal(learner.recipe.method)}, on {backbone}.",
        "Data": f"Cities, in the order learnt: {literal(', '.join(learner.cities))}. Dimensions: {scales}.",
        "Scores by city": "Spearman correlation, averaged over dimensions, on a sample of validation photos. "
        "These also chose the model, so they flatter it, and 50 photos leave an uncertainty of over 0.1.\n\n"
        + markdown_table(by_city),
        "Intended use": _USE,
        "Limits": _LIMITS,
        "What it keeps": _KEEPS.format(buffered=buffered, sample=by_city["photos"].sum()),
    }
    write_card(folder, "Street perception model", sections, synthetic=facts["synthetic"])

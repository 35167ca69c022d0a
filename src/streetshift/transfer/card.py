"""The model card of a deployed transfer model."""

from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.runtime.cards import literal, markdown_table, write_card
from streetshift.transfer.model import TransferModel

_USE = """\
Estimating this outcome for street images that were described by the same tool as the training data, and
comparing parts of a city. `streetshift predict` applies it, and `streetshift calibrate` adapts it to one
city. It is not for decisions about one address or one person."""

_LIMITS = """\
- Nothing guarantees the 90% intervals in a city that they were not calibrated in. Local labels
  recalibrate them.
- `applicable` sees unfamiliar features. It cannot see that the same features mean something else
  elsewhere.
- An outcome derived from images shares the errors of the model that derived it.
- Where the outcome is a perception, it is the raters' impression of a photo. Perceived safety is not
  crime."""

_KEEPS = """\
No images or ids. The folder `trust` holds the features, context (which may include latitude), label and
city of every source row above, and the features of any local labelled rows."""


def write_transfer_card(
    folder: Path, model: TransferModel, facts: dict[str, Any], source: pd.DataFrame
) -> None:
    encoding = model.encoding
    outcome = f"one of {literal(', '.join(encoding.classes))}" if encoding.classes else _a_number(model)
    rows = pd.crosstab(source["city"], source["partition"]).reset_index()
    sections = {
        "Model": f"Method: {literal(model.method)}. It predicts {outcome} from {len(encoding.features)} "
        f"features: {literal(', '.join(encoding.features))}.",
        "Data": f"Labelled rows of the source cities:\n\n{markdown_table(rows)}",
    }
    if "calibration" in facts:
        sections["Calibration"] = literal(facts["calibration"])
    heading = "Scores in unseen cities" + (", before calibration" if "calibration" in facts else "")
    error = "the share of wrong classes" if encoding.classes else "the mean absolute error"
    sections |= {
        heading: f"`error` is {error}. `coverage` is of the 90% intervals or sets.\n\n"
        + markdown_table(pd.DataFrame(facts["scores"])),
        "Intended use": _USE,
        "Limits": _LIMITS,
        "What it keeps": _KEEPS,
    }
    write_card(folder, f"Transfer model: {literal(facts['task'])}", sections, synthetic=facts["synthetic"])


def _a_number(model: TransferModel) -> str:
    sides = zip(("at least", "at most"), model.range, strict=True)
    limits = " and ".join(f"{side} {end:g}" for side, end in sides if end is not None)
    return f"a number of {limits}" if limits else "a number"

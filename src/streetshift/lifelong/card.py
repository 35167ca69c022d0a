"""The model card of a deployed lifelong model."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from streetshift.evaluation.ranking import chance_margin
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.results import Result
from streetshift.runtime.cards import literal, markdown_table, write_card

if TYPE_CHECKING:
    from streetshift.lifelong.deployed import Deployed

_KINDS = {
    "unseen": "In a city that the method had not learnt",
    "test": "On the test photos of the cities that it has learnt",
}
_UNMEASURED = {
    "unseen": "It has no score in a city that it had not learnt, so nothing is known of how it does in one.",
    "test": "It has no score on test photos. The validation scores below flatter it.",
}

_MEASURES = """\
A Spearman correlation of 1 ranks photos as people do, and 0 is chance. The error is the mean absolute
error, on the labels' scale. Both are averaged over dimensions, and cities count equally."""

_VALIDATION = """\
These photos also chose the model, so they flatter it, and 50 of them leave an uncertainty of over 0.1."""

_ALIKE = """\
Pearson correlation between two dimensions within cities, on the validation photos below. Where the model's
is far stronger than people's, its two scores are close to being one, and their difference means little."""

_USE = """\
Estimating how street photos would be rated by people like those who rated the training photos, and
comparing parts of a city. `streetshift score` applies it, and `streetshift absorb` teaches it more
photos. It is not for decisions about one address or one person."""

_LIMITS = """\
- Perceived safety is not crime. Every score is an impression of a photo, with its raters' prejudices,
  and must not guide policing, lending, insurance or pricing.
- Weather, light and camera move the scores.
- Nothing guarantees the 90% intervals in a city that they were not calibrated in.
- `applicable` sees unfamiliar, dark, blown-out and blank photos. It cannot see that people elsewhere judge
  the same street differently."""

_KEEPS = """\
No image files, and no photo's exact position. It holds the backbone's features, labels and file hashes of
{buffered} photos for rehearsal, and of the {sample} validation photos above, which training cannot read. A
likeness of a photo can be reconstructed from such features. A ridge learner also keeps statistics of each
city's training features, which for a small city reveal nearly as much."""

_LEDGER = """\
So that `absorb` knows them again, the folder `ledger` holds hashes and a grey thumbnail, 32 pixels square, of
{photos:,} photos, the bounding box of each held-out area, and which cells of a 100-metre grid hold photos.
Scoring works without that folder."""


def write_lifelong_card(folder: Path, model: "Deployed") -> None:
    learner, facts = model.learner, model.facts
    scales = ", ".join(
        f"{literal(name)} ({low:g} to {high:g})" for name, (low, high) in facts["bounds"].items()
    )
    name = learner.recipe.backbone.name
    backbone = literal(name) if locate(name).on_hub else "the backbone that this folder holds"
    keeps = _KEEPS.format(buffered=len(learner.rehearsal) + len(learner.validation), sample=len(model.sample))
    if recorded := len(model.ledger.photos):
        keeps += "\n\n" + _LEDGER.format(photos=recorded)
    sections = {
        "How well it does": _verdicts(model.results),
        "Model": f"Method: {literal(learner.recipe.method)}, on {backbone}.",
        "Data": f"Cities, in the order learnt: {literal(', '.join(learner.cities))}. Dimensions: {scales}.",
    }
    if len(facts["dimensions"]) > 1:
        sections["How alike its dimensions are"] = f"{_ALIKE}\n\n{markdown_table(_correlations(model))}"
    sections |= {
        "Validation scores by city": f"{_VALIDATION}\n\n{markdown_table(model.by_city)}",
        "Intended use": _USE,
        "Limits": _LIMITS,
        "What it keeps": keeps,
    }
    write_card(folder, "Street perception model", sections, synthetic=facts["synthetic"])


def _verdicts(results: Sequence[Result]) -> str:
    """The lowest score first, and what is unknown before that."""
    table = pd.DataFrame(results, columns=Result._fields).sort_values("spearman", kind="stable")
    lines = [text for kind, text in _UNMEASURED.items() if kind not in set(table["kind"])]
    kinds = sorted(table.groupby("kind"), key=lambda group: group[1]["spearman"].mean())
    lines += [_verdict(str(kind), rows) for kind, rows in kinds]
    parts = ["\n".join(f"- {line}" for line in lines), _MEASURES]
    if results:
        version = table.pop("current").map({True: "this model", False: "an earlier version"})
        version = version.mask(table["kind"] == "unseen", "a version without the city")
        parts.append(markdown_table(table.assign(measured_on=version)))
    return "\n\n".join(parts)


def _verdict(kind: str, rows: pd.DataFrame) -> str:
    mean, worst = rows["spearman"].mean(), rows.iloc[0]
    margin = chance_margin(rows["photos"])
    text = f"{_KINDS[kind]}, the Spearman correlation is **{mean:.3f}** ± {margin:.2f}"
    text += ", which **cannot be told from chance**." if mean <= margin else "."
    if len(rows) > 1:
        text += f" The worst city is {literal(worst['city'])}, at {worst['spearman']:.3f}."
    if kind == "test" and (stale := (~rows["current"]).sum()):
        text += f" {stale} of these {len(rows)} scores date from before photos were added or a city removed."
    return text


def _correlations(model: "Deployed") -> pd.DataFrame:
    """The pairs that the model confuses most come first."""
    cities = np.array([photo.city for photo in model.sample.photos])
    labels = pd.DataFrame(model.sample.labels.numpy(), dtype=float)
    scores = pd.DataFrame(model.sample_scores, dtype=float).where(labels.notna())
    ours, theirs = ((x - x.groupby(cities).transform("mean")).corr().to_numpy() for x in (scores, labels))
    rows = [
        (f"{first} and {second}", ours[i, j], theirs[i, j])
        for (i, first), (j, second) in combinations(enumerate(model.facts["dimensions"]), 2)
    ]
    table = pd.DataFrame(rows, columns=["dimensions", "model", "people"])
    return table.loc[(table["people"].abs() - table["model"].abs()).sort_values(kind="stable").index]

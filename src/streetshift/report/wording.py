"""Numbers, lists and names as a reader sees them, and what each method, fate and census code is."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from streetshift.report.document import Part, TextTable

# The file of each of the project's own methods in one study, by name.
OwnFiles = Mapping[str, str]

UNDEFINED = "n/a"
METRICS = {
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "macro_f1": "macro-F1",
    "weighted_f1": "weighted F1",
    "spearman": "Spearman",
    "mae_minus_constant": "MAE less the constant's",
    "bwt": "BWT",
    "fwt": "FWT",
}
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


def number(value: float, *, signed: bool = False) -> str:
    """Three decimals for a score, none for money; a tiny difference is never rounded to zero."""
    if pd.isna(value):
        return UNDEFINED
    size = abs(value)
    decimals = 0 if size >= 100 else 1 if size >= 10 else 3
    if 0 < size < 0.01:
        decimals = min(1 - math.floor(math.log10(size)), 8)
    return f"{value:{'+' if signed else ''}z,.{decimals}f}"


def interval(row: pd.Series, *, signed: bool = False) -> str:
    """`mean (low to high)`, or the mean alone where there is no interval."""
    mean, low, high = (number(row[name], signed=signed) for name in ("mean", "low", "high"))
    return mean if low == UNDEFINED else f"{mean} ({low} to {high})"


def with_spread(rows: pd.DataFrame, column: str) -> list[str]:
    """`mean ± deviation` over seeds. One seed has no deviation, which is not the same as zero."""
    return [
        UNDEFINED if pd.isna(mean) else f"{mean:z.3f}" + f" ± {spread:.3f}" * (seeds > 1)
        for mean, spread, seeds in zip(rows[column], rows[f"{column}_sd"], rows["seeds"], strict=True)
    ]


def listed(names: Iterable[str], most: int = 8, joiner: str = "and") -> str:
    items = list(names)
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f" {joiner} ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def heading(column: str) -> str:
    return METRICS.get(column, column.replace("_", " "))


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key, with its value as JSON."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False, default=str)


def deployed_first(cells: pd.DataFrame, deployed: str | None) -> pd.DataFrame:
    """A table of methods, in which the deployed one leads and is marked."""
    cells = cells.sort_values("method", key=lambda names: names != deployed, kind="stable")
    return cells.assign(method=cells["method"].mask(cells["method"] == deployed, f"{deployed} (deployed)"))


def plain_table(title: str, caption: str, numbers: pd.DataFrame) -> TextTable:
    """For a table whose column names are ours."""
    return TextTable(title, caption, numbers, as_text(numbers).rename(columns=heading))


def as_text(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.astype(object).map(_cell)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else UNDEFINED if pd.isna(value) else str(value)


def spread_out(rows: pd.DataFrame, index: list[str], columns: str, cells: Iterable[str]) -> pd.DataFrame:
    """One column of text for each value of `columns`, with rows and columns in their order of arrival."""
    keys = rows[index].drop_duplicates()
    wide = pd.Series(list(cells), index=pd.MultiIndex.from_frame(rows[[*index, columns]])).unstack(columns)
    wide = wide.reindex(index=keys.set_index(index).index, columns=rows[columns].unique()).fillna(UNDEFINED)
    # Not `reset_index`: a city may be called "method".
    return pd.concat([as_text(keys).reset_index(drop=True), wide.reset_index(drop=True)], axis=1)


def interval_cells(rows: pd.DataFrame, index: list[str], *, signed: bool = False) -> pd.DataFrame:
    """One column a metric, from rows with `metric`, `mean`, `low` and `high`."""
    cells = [interval(row, signed=signed) for _, row in rows.iterrows()]
    return spread_out(rows, index, "metric", cells).rename(columns=heading)


def explain_fates(fates: Iterable[str]) -> str:
    """Those that do not explain themselves."""
    return " ".join(f"{heading(x).capitalize()}: {_FATES[x]}." for x in dict.fromkeys(fates) if x in _FATES)


def name_outcome(outcome: str) -> str:
    return f"{outcome} ({_OUTCOMES[outcome]})" if outcome in _OUTCOMES else outcome


def _describe_method(method: str, own: OwnFiles) -> str:
    """The project's come first: one may have the name of a method of the other study."""
    return f"this project's own method, in {own[method]}" if method in own else _METHODS.get(method, "")


def introduce(method: str, own: OwnFiles) -> str:
    return f"{method} ({text})" if (text := _describe_method(method, own)) else method


def methods_part(methods: Iterable[str], own: OwnFiles) -> Part:
    table = pd.DataFrame([(x, _describe_method(x, own)) for x in methods], columns=["method", "what it is"])
    return Part("The methods", "", [plain_table("Names in this chapter", "", table)])

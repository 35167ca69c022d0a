"""Setting each prediction beside its truth, which may be in another table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import Range, Reading
from streetshift.sources.ranges import Scale, rescaled, usual_scale
from streetshift.sources.roles import (
    ROLES,
    SPELLINGS,
    are_invented,
    counts_rows,
    find_key,
    refuse_unknown_roles,
)
from streetshift.sources.tables import Table
from streetshift.spatial.sphere import EARTH_RADIUS_M, unit_vectors
from streetshift.use.rows import Rows, locations, open_table, score_range

# Before a name in `columns`, it is for the table of labels alone.
_OF_LABELS = "labels."
# Two tools may place one photo a little apart, and a label may be for a spot near it.
_SAME_PLACE_M = 200


def open_both(
    table: Rows, labels: Rows | None, truth: str, columns: Mapping[str, str], ranges: Mapping[str, Range]
) -> tuple[Table, Table]:
    """Each name in `columns` serves whichever table has that column."""
    shared = {name: column for name, column in columns.items() if not name.startswith(_OF_LABELS)}
    own = {name.removeprefix(_OF_LABELS): column for name, column in columns.items() if name not in shared}
    refuse_unknown_roles(Reading.of(shared | own, None), ROLES)
    if labels is None:
        both = open_table(table, reading=Reading.of(shared | own, ranges))
        return both, both
    reading = Reading.of(None, ranges)
    predicted, labelled = open_table(table, reading=reading), open_table(labels, [truth], reading)
    theirs = {name: column for name, column in shared.items() if labelled.find(column)}
    ours = {name: column for name, column in shared.items() if predicted.find(column) or name not in theirs}
    return predicted.read_with(Reading.of(ours, ranges)), labelled.read_with(Reading.of(theirs | own, ranges))


def pair(
    predicted: Table, prediction: str, labelled: Table, truth: str, scale: Scale | None
) -> tuple[pd.DataFrame, pd.Series]:
    """The standard columns with `truth`, `prediction` and `error`; and each row's number in `labelled`."""
    prediction = predicted.require(prediction, fix="Correct --prediction.")
    truth = labelled.require(truth, fix="Correct --truth, or give the table that has it as --labels.")
    if labelled is not predicted:
        rows, label_row = _matched(predicted, prediction, labelled, truth)
    elif truth == prediction:
        raise UserError(
            "--truth and --prediction name one column. Is the truth in a file? Give it as --labels."
        )
    else:
        # Without labels to join, ids only put the rows in an order that does not depend on the file's.
        key = find_key(predicted, [prediction, truth])
        keyed = key is not None and predicted.text(key).is_unique
        rows = locations(predicted, keyed=keyed, measures=[prediction, truth])
        label_row = rows.index.to_series()
    if _are_classes(predicted, prediction, labelled, truth):
        outcomes = _classes(predicted, prediction, labelled, truth, label_row)
    else:
        outcomes = _numbers(predicted, prediction, label_row.map(labelled.measures(truth)), scale)
    return rows.join(outcomes), label_row


def _matched(
    predicted: Table, prediction: str, labelled: Table, truth: str
) -> tuple[pd.DataFrame, pd.Series]:
    """Each prediction's place, from either table, and the number of its row among the labels."""
    rows, known = locations(predicted, measures=[prediction]), locations(labelled, measures=[truth])
    for table, ids in ((predicted, rows["image_id"]), (labelled, known["image_id"])):
        if are_invented(ids):
            raise UserError(
                f"{table.path} has no ids to match labels by. Name its key: --columns image_id=COLUMN"
            )
    ours = _ids_to_match(predicted, labelled, truth, rows["image_id"])
    label_row = ours.map(pd.Series(known.index, index=known["image_id"]))
    if label_row.isna().all():
        raise UserError(
            f"{labelled.path} (with ids such as {known['image_id'].iloc[0]!r}) has none of the ids in "
            f"{predicted.path} (such as {ours.iloc[0]!r}). "
            f"Name its key: --columns {_OF_LABELS}image_id=COLUMN"
        )
    theirs = known.reindex(label_row).set_axis(rows.index)
    _require_same_places(rows, theirs, predicted, labelled)
    if not predicted.find(*SPELLINGS["city"]):
        rows["city"] = theirs["city"]
    return rows.fillna(theirs[["lat", "lon", "sequence_id"]]), label_row


def _ids_to_match(predicted: Table, labelled: Table, truth: str, own_ids: pd.Series) -> pd.Series:
    """The labels' key, if it has no usual name, is best matched to the column of the same name."""
    key = find_key(labelled, [truth])
    if key is None or labelled.find(*SPELLINGS["image_id"]) or predicted.reading.columns.get("image_id"):
        return own_ids
    if (namesake := predicted.find(key)) and predicted.text(namesake).is_unique:
        return predicted.ids(namesake).str.replace("\\", "/")
    if counts_rows(labelled, key):
        raise UserError(
            f"{labelled.path} has no ids but its row numbers, {key!r}, which {predicted.path} lacks. If they "
            f"are the same ids, say so: --columns {_OF_LABELS}image_id={key}"
        )
    return own_ids


def _require_same_places(ours: pd.DataFrame, theirs: pd.DataFrame, predicted: Table, labelled: Table) -> None:
    """Two files that each number their own rows share every id, and no photo."""
    here, there = (unit_vectors(rows["lat"], rows["lon"]) for rows in (ours, theirs))
    apart = pd.Series(EARTH_RADIUS_M * np.linalg.norm(here - there, axis=1), index=ours.index).dropna()
    if apart.median() > _SAME_PLACE_M:
        row = apart.idxmax()
        raise UserError(
            f"The ids of {predicted.path} and {labelled.path} name different photos: most lie far apart, "
            f"such as {ours.at[row, 'image_id']!r} by {apart[row]:,.0f} m. "
            "Name a key that both share: --columns image_id=COLUMN"
        )


def _are_classes(predicted: Table, prediction: str, labelled: Table, truth: str) -> bool:
    if not labelled.looks_numeric(truth):
        return True
    coded = labelled.holds_classes(truth) or predicted.holds_classes(prediction)
    # No class is predicted as 21.4.
    return coded and not any(
        (table.numbers(column).dropna() % 1).any()
        for table, column in ((predicted, prediction), (labelled, truth))
    )


def _classes(
    predicted: Table, prediction: str, labelled: Table, truth: str, label_row: pd.Series
) -> pd.DataFrame:
    guesses = predicted.classes(prediction).str.casefold()
    observed = label_row.map(labelled.classes(truth).str.casefold())
    if observed.notna().any() and not guesses.dropna().isin(observed).any():
        raise UserError(f"{predicted.path}: no value of {prediction!r} is one of the classes in {truth!r}.")
    errors = (guesses != observed).astype(float).where(observed.notna() & guesses.notna())
    return pd.DataFrame({"truth": observed.astype("str"), "prediction": guesses, "error": errors})


def _numbers(predicted: Table, prediction: str, observed: pd.Series, scale: Scale | None) -> pd.DataFrame:
    guesses = predicted.measures(prediction)
    low, high = score_range(predicted, prediction, guesses)
    both = guesses.notna() & observed.notna()
    if scale:
        observed = pd.Series(rescaled(observed, scale, (low, high)), index=observed.index)
    elif both.any() and _differ_in_scale(guesses[both], observed[both]):
        raise UserError(
            f"The truth runs from {observed.min():g} to {observed.max():g} and the predictions from "
            f"{guesses.min():.3g} to {guesses.max():.3g}, as if on different scales. Give the truth's "
            f"with --scale LOWEST HIGHEST, and theirs with --range unless it is {low:g} to {high:g}."
        )
    return pd.DataFrame({"truth": observed, "prediction": guesses, "error": (guesses - observed).abs()})


def _differ_in_scale(guesses: pd.Series, observed: pd.Series) -> bool:
    """A model can be badly off in a new city, which is what an audit is for. So only gross signs count."""
    ours, theirs = usual_scale(guesses), usual_scale(observed)
    if theirs and (guesses > 1.05 * theirs[1]).mean() > 0.25:
        return True
    # Scores that stop at 5 or 10 may just be low ones, but shares cannot pass 1.
    if ours and (observed > (1.05 if ours[1] == 1 else 2 * ours[1])).mean() > 0.25:
        return True
    spread = observed.max() - observed.min()
    return bool(spread and not observed.min() - spread <= guesses.median() <= observed.max() + spread)

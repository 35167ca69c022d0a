"""Setting each prediction beside its truth, which may be in another table."""

import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.spatial.sphere import metres_apart
from streetshift.tables.intake import check_reading
from streetshift.tables.ranges import Scale, rescaled, usual_scale
from streetshift.tables.roles import (
    PATH,
    ROLES,
    SPELLINGS,
    are_invented,
    counts_rows,
    describes_the_record,
    goes_up_in_ones,
    is_row_number_name,
)
from streetshift.tables.table import Table
from streetshift.use.rows import Sources, key_of, locations, open_table, score_range

# Before a name in `columns`, it is for the table of labels alone.
_OF_LABELS = "labels."
# Two tools may place one photo a little apart, and a label may be for a spot near it.
_SAME_PLACE_M = 200


def open_both(
    table: Sources, labels: Sources | None, truth: str, reading: Reading, indicator: str | None
) -> tuple[Table, Table]:
    """Each name in `reading` serves whichever table has that column. `indicator` may be in neither."""
    columns, ranges = {name: column for name, column in reading.columns.items() if column}, reading.ranges
    shared = {name: column for name, column in columns.items() if not name.startswith(_OF_LABELS)}
    own = {name.removeprefix(_OF_LABELS): column for name, column in columns.items() if name not in shared}
    together, unnamed = Reading.of(shared | own, ranges), Reading.of(None, ranges)
    predicted = open_table(table, reading=together if labels is None else unnamed)
    labelled = predicted if labels is None else open_table(labels, [truth], unnamed)
    known = [*predicted.columns, *labelled.columns, *filter(None, [indicator])]
    check_reading(together, ROLES, known, predicted.path)
    if labels is None:
        return predicted, predicted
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
        key = key_of(predicted, [prediction, truth])
        unique = key if key and predicted.text(key).is_unique else None
        rows = locations(predicted, unique, measures=[prediction, truth])
        label_row = rows.index.to_series()
    if _are_classes(predicted, prediction, labelled, truth):
        outcomes = _classes(predicted, prediction, labelled, truth, label_row)
    else:
        outcomes = _numbers(
            predicted,
            prediction,
            label_row.map(labelled.measures(truth)),
            scale,
            _declared_scale(labelled, truth),
        )
    return rows.join(outcomes), label_row


def _matched(
    predicted: Table, prediction: str, labelled: Table, truth: str
) -> tuple[pd.DataFrame, pd.Series]:
    """Each prediction's place, from either table, and the number of its row among the labels."""
    our_key, their_key = _key(predicted, prediction), _key(labelled, truth)
    rows = locations(predicted, our_key, measures=[prediction])
    known = locations(labelled, their_key, measures=[truth])
    our_key, their_key = _keys(predicted, our_key, labelled, their_key)
    ours, their_ids = (
        t.ids(key).str.replace("\\", "/") for t, key in ((predicted, our_key), (labelled, their_key))
    )
    label_row = ours.map(pd.Series(known.index, index=their_ids))
    if label_row.isna().all():
        raise UserError(
            f"{labelled.path} (with ids such as {their_ids.iloc[0]!r}) has none of the ids in "
            f"{predicted.path} (such as {ours.iloc[0]!r}). "
            f"Name its key: --columns {_OF_LABELS}image_id=COLUMN"
        )
    theirs = known.reindex(label_row).set_axis(rows.index)
    if not _are_same_places(rows, theirs, predicted, labelled):
        _refuse_row_numbers(predicted, our_key, labelled, their_key)
    if not predicted.find(*SPELLINGS["city"]):
        rows["city"] = theirs["city"]
    return rows.fillna(theirs[["lat", "lon", "sequence_id"]]), label_row


def _key(table: Table, measure: str) -> str:
    key = key_of(table, [measure])
    if key is None or are_invented(table.text(key)):
        raise UserError(
            f"{table.path} has no ids to match labels by. Name its key: --columns image_id=COLUMN"
        )
    return key


def _keys(predicted: Table, ours: str, labelled: Table, theirs: str) -> tuple[str, str]:
    """The columns to match. A key that both tables have under one name beats any that may number rows."""
    if _is_chosen(predicted) or _is_chosen(labelled):
        return ours, theirs
    named = all(table.find(*SPELLINGS["image_id"]) for table in (predicted, labelled))
    if named and not counts_rows(labelled, theirs):
        return ours, theirs
    candidates = [
        theirs,
        *(c for c in labelled.columns if describes_the_record(c) or c == labelled.find(*PATH)),
    ]
    for name in sorted(candidates, key=lambda name: counts_rows(labelled, name)):
        if (own := predicted.find(name)) and (
            name == theirs or _share_a_key(predicted.text(own), labelled.text(name))
        ):
            return (own, name) if predicted.text(own).is_unique else (ours, theirs)
    return ours, theirs


def _is_chosen(table: Table) -> bool:
    return bool(table.reading.columns.get("image_id"))


def _share_a_key(ours: pd.Series, theirs: pd.Series) -> bool:
    """Positions and headings can be distinct too, but they are numbers with a point, or short ones."""
    is_a_key = all(ids.is_unique and not ids.hasnans for ids in (ours, theirs))
    return bool(
        is_a_key
        and theirs.isin(ours).mean() > 0.5
        and not theirs.str.fullmatch(r"-?\d*[.,]\d+|\d{1,3}").all()
    )


def _refuse_row_numbers(predicted: Table, ours: str, labelled: Table, theirs: str) -> None:
    """A file's row numbers, such as FID, are another's ids only if it has just those, or copies of some."""
    ids, their_ids = predicted.text(ours), labelled.text(theirs)
    # `predict` writes such a key as `image_id` too.
    origins = (c for c in predicted.columns if is_row_number_name(c) and predicted.text(c).equals(ids))
    own_name = next(origins, None)
    if _is_chosen(predicted) or _is_chosen(labelled) or not (own_name or is_row_number_name(theirs)):
        return
    copied = own_name == predicted.find(theirs) is not None and not goes_up_in_ones(labelled, theirs)
    if not copied and not (own_name and set(ids) == set(their_ids)):
        path, column = (labelled.path, theirs) if is_row_number_name(theirs) else (predicted.path, own_name)
        raise UserError(
            f"{path} has no ids but its row numbers, {column!r}, and nothing shows that the other table's "
            f"mean the same photos. If they do, say so: --columns {_OF_LABELS}image_id={theirs}"
        )


def _are_same_places(ours: pd.DataFrame, theirs: pd.DataFrame, predicted: Table, labelled: Table) -> bool:
    """False if positions cannot tell. Two files that each number their own rows share ids, and no photo."""
    apart = metres_apart(ours, theirs).dropna()
    if apart.median() > _SAME_PLACE_M:
        row = apart.idxmax()
        raise UserError(
            f"The ids of {predicted.path} and {labelled.path} name different photos: most lie far apart, "
            f"such as {ours.at[row, 'image_id']!r} by {apart[row]:,.0f} m. "
            "Name a key that both share: --columns image_id=COLUMN"
        )
    return not apart.empty


def _are_classes(predicted: Table, prediction: str, labelled: Table, truth: str) -> bool:
    if not labelled.looks_numeric(truth):
        return True
    guesses, observed = predicted.numbers(prediction).dropna(), labelled.numbers(truth).dropna()
    if predicted.has_own_range(prediction) or labelled.has_own_range(truth):
        return False
    # A measure is predicted as 54 or 21.4 too, and a class hardly ever as one that is not in the truth.
    coded = labelled.holds_classes(truth) or (
        predicted.holds_classes(prediction) and not (observed % 1).any()
    )
    return bool(coded and not (guesses % 1).any() and guesses.isin(observed).mean() >= 0.5)


def _classes(
    predicted: Table, prediction: str, labelled: Table, truth: str, label_row: pd.Series
) -> pd.DataFrame:
    guesses = predicted.classes(prediction).str.casefold()
    observed = label_row.map(labelled.classes(truth).str.casefold())
    if observed.notna().any() and not guesses.dropna().isin(observed).any():
        raise UserError(f"{predicted.path}: no value of {prediction!r} is one of the classes in {truth!r}.")
    errors = (guesses != observed).astype(float).where(observed.notna() & guesses.notna())
    return pd.DataFrame({"truth": observed.astype("str"), "prediction": guesses, "error": errors})


def _declared_scale(table: Table, column: str) -> Scale | None:
    low, high = table.range_of(column)
    return None if low is None or high is None else (low, high)


def _numbers(
    predicted: Table, prediction: str, observed: pd.Series, scale: Scale | None, truth_range: Scale | None
) -> pd.DataFrame:
    guesses, own = predicted.measures(prediction), _declared_scale(predicted, prediction)
    both = guesses.notna() & observed.notna()
    if scale or (own and truth_range):
        wanted = own or _evident_scale(predicted, prediction, guesses, scale)
        observed = pd.Series(rescaled(observed, scale or truth_range or wanted, wanted), index=observed.index)
    elif (
        both.any()
        and not predicted.has_own_range(prediction)
        and _differ_in_scale(guesses[both], observed[both])
    ):
        raise UserError(
            f"The truth runs from {observed.min():g} to {observed.max():g} and the predictions from "
            f"{guesses.min():.3g} to {guesses.max():.3g}, as if on different scales. Give the truth's with "
            f"--scale LOWEST HIGHEST. If they are on one, give it: --range {prediction}=LOW..HIGH"
        )
    return pd.DataFrame({"truth": observed, "prediction": guesses, "error": (guesses - observed).abs()})


def _evident_scale(predicted: Table, prediction: str, guesses: pd.Series, truths: Scale | None) -> Scale:
    """Scores of 2 to 4 could be out of 5, 10 or 100, and a wrong guess would pass for the model's error."""
    low, high = score_range(predicted, prediction, guesses)
    of_shares = truths == (0, 1)
    if (
        high == 1
        or (high == 100 and guesses.max() > 50)
        or (high == 10 and guesses.max() > 5 and not of_shares)
    ):
        return low, high
    raise UserError(
        f"The predictions run from {guesses.min():.3g} to {guesses.max():.3g}, which does not show their "
        f"scale. Give it: --range {prediction}=LOW..HIGH"
    )


def _differ_in_scale(guesses: pd.Series, observed: pd.Series) -> bool:
    """A model can be badly off in a new city, which is what an audit is for. So only gross signs count."""
    ours, theirs = usual_scale(guesses), usual_scale(observed)
    # No model of ratings from 1 to 5, or to 7, gives more than that.
    are_ratings = observed.min() == 1 and observed.max() in (5, 7) and not (observed % 1).any()
    if are_ratings and (guesses > 1.05 * observed.max()).mean() > 0.05:
        return True
    if theirs and (guesses > 1.05 * theirs[1]).mean() > 0.25:
        return True
    # Scores that stop at 5 or 10 may just be low ones, but shares cannot pass 1.
    if ours and (observed > (1.05 if ours[1] == 1 else 2 * ours[1])).mean() > 0.25:
        return True
    spread = observed.max() - observed.min()
    return bool(spread and not observed.min() - spread <= guesses.median() <= observed.max() + spread)

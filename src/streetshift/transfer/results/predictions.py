"""The files between fitting and scoring: one folder a run, with predictions.parquet and fits.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from streetshift.datasets.provenance import synthetic_mark
from streetshift.gates.receipt import receipt_path
from streetshift.runtime.files import atomic, read_json, read_parquet, write_json
from streetshift.runtime.hashing import digest
from streetshift.transfer import paths

KEYS = ["setting", "task", "method", "variant", "seed"]
_TEXT = pa.dictionary(pa.int32(), pa.string())
# A regression fills `value`, a classification `label`.
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("setting", "task", "method", "variant"), _TEXT),
        "seed": pa.int64(),
        **dict.fromkeys(("partition", "city"), _TEXT),
        "image_id": pa.string(),
        "value": pa.float32(),
        "label": _TEXT,
    }
)


@dataclass(frozen=True)
class Outcome:
    """A fit's record, and its predictions unless `status` says why there are none."""

    record: dict[str, Any]
    predictions: pa.Table | None = None


def read_inputs(setting: str, partitions: list[str], columns: Sequence[str]) -> pd.DataFrame:
    """Rows to predict from. Their labels stay on disk."""
    names = list(dict.fromkeys(["image_id", "city", "partition", *columns]))
    return read_parquet(paths.rows_path(setting), columns=names, filters=[("partition", "in", partitions)])


def tabulate(rows: pd.DataFrame, predicted: pd.Series | NDArray[Any], record: Mapping[str, Any]) -> pa.Table:
    columns = {key: pa.repeat(record[key], len(rows)) for key in KEYS}
    columns |= {name: pa.array(rows[name]) for name in ("partition", "city", "image_id")}
    columns |= dict.fromkeys(("value", "label"), pa.nulls(len(rows)))
    columns["value" if predicted.dtype.kind == "f" else "label"] = pa.array(predicted)
    return pa.table({name: columns[name] for name in _SCHEMA.names}).cast(_SCHEMA)


def write_predictions(path: Path, outcomes: Sequence[Outcome], partition: str) -> None:
    tables = [outcome.predictions for outcome in outcomes if outcome.predictions is not None]
    table = pa.concat_tables([_SCHEMA.empty_table(), *tables]).filter(pc.field("partition") == partition)
    # Two models can predict alike, so the file also names the fits behind its rows.
    fits = [outcome.record for outcome in outcomes] if len(table) else []
    with atomic(path) as draft:
        pq.write_table(
            table.unify_dictionaries().replace_schema_metadata({"fits": digest(fits)}),
            draft,
            compression="zstd",
            write_page_checksum=True,
        )


def write_run(name: str, outcomes: Sequence[Outcome], *, synthetic: bool) -> None:
    with atomic(paths.PREDICTIONS / name) as draft:
        write_predictions(draft / "predictions.parquet", outcomes, "target_test")
        # With the prepared data's hash, corrected test labels rerun the scoring though no prediction changes.
        checked = read_json(receipt_path("transfer"))["checked_sha256"]
        record = {"prepared_sha256": checked, "fits": [outcome.record for outcome in outcomes]}
        write_json(draft / "fits.json", synthetic_mark(synthetic) | record)


def read_run(name: str) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    folder = paths.PREDICTIONS / name
    return read_json(folder / "fits.json")["fits"], read_parquet(folder / "predictions.parquet")

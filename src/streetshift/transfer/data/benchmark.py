"""The information-access rules. Only this module hands prepared rows to a fit."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.errors import NotEstimable
from streetshift.runtime.files import read_json, read_parquet
from streetshift.spatial.partition import sampling_keys
from streetshift.tables.preprocessing import Preprocessing, fit_preprocessing
from streetshift.transfer import paths
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitted import ColumnEncoding
from streetshift.transfer.methods.base import Access, FitData, Labelled, Weights

Grant = tuple[ColumnEncoding, FitData]


def local_validation(rows: pd.DataFrame, seed: int, share: float) -> NDArray[np.bool_]:
    """Which of a pool's labelled rows validate: whole sequences, an image without one being its own."""
    sequences = ("sequence " + rows["sequence_id"].astype("str")).fillna("image " + rows["image_id"])
    _, order, sizes = np.unique(sampling_keys(sequences, seed), return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise NotEstimable("unavailable: fewer than two labelled sequences to train and validate on")
    return np.asarray(order <= np.argmin(np.abs(np.cumsum(sizes)[:-1] / len(rows) - share)))


class Benchmark:
    """One task in one spatial setting, without its target-test rows."""

    def __init__(
        self,
        rows: pd.DataFrame,
        task: str,
        features: list[str],
        context: list[str],
        preprocessing: Preprocessing,
    ) -> None:
        self._task, self._features, self._context = task, features, context
        self._preprocessing = preprocessing
        self._train, self._validation, self._pools = (
            rows[rows["partition"] == name] for name in ("source_train", "source_val", "target_adapt")
        )
        self._source: dict[bool, Grant] = {}

    @classmethod
    def load(cls, dataset: TableDataset, setting: str, task: str, features: list[str]) -> Self:
        rows = read_parquet(paths.rows_path(setting), filters=[("partition", "!=", "target_test")])
        return cls(rows, task, features, dataset.context, read_json(paths.preprocessing_path(setting, task)))

    def grant(
        self, access: Access, city: str | None, seed: int, validation_share: float | None = None
    ) -> Grant:
        """All that a method with `access` may see when its target is `city`."""
        if access is Access.LOCAL:
            assert validation_share is not None
            return self._local(self._pool(city), seed, validation_share)
        encoding, data = self._source_data(with_context=access is Access.POOL_AND_CONTEXT)
        if access is Access.SOURCE:
            return encoding, data
        # The whole pool, labelled or not: which rows lack a label is itself knowledge of the labels.
        return encoding, FitData(data.classes, data.train, data.validation, encoding.inputs(self._pool(city)))

    def grant_continuation(self, access: Access, city: str, seed: int, budget: int, parent: Weights) -> Grant:
        """A budget of zero gives the unlabelled pool; any other, that many valid labels and no other row.

        One order a seed makes the budgets nested.
        """
        encoding, data = self._source_data(with_context=access is Access.POOL_AND_CONTEXT)
        pool = self._pool(city)
        if budget:
            valid = self._with_valid_labels(pool, encoding)
            if len(valid) < budget:
                raise NotEstimable(f"unavailable: the city has {len(valid)} valid labels")
            chosen = valid.iloc[np.argsort(sampling_keys(valid["image_id"], seed))[:budget]]
        target = self._labelled(chosen, encoding) if budget else encoding.inputs(pool)
        return encoding, FitData(data.classes, data.train, data.validation, target, parent)

    def _pool(self, city: str | None) -> pd.DataFrame:
        return self._pools[self._pools["city"] == city]

    def _source_data(self, *, with_context: bool) -> Grant:
        if with_context and not self._context:
            raise NotEstimable("not applicable: transfer.features.context is empty")
        if with_context not in self._source:
            context = self._context if with_context else []
            self._source[with_context] = self._encode(
                self._train, self._validation, context, self._preprocessing
            )
        return self._source[with_context]

    def _local(self, pool: pd.DataFrame, seed: int, validation_share: float) -> Grant:
        rows = pool[pool[self._task].notna()]
        validates = local_validation(rows, seed, validation_share)
        counts = [name for name in self._features if self._preprocessing[name]["log1p"]]
        preprocessing = fit_preprocessing(rows.loc[~validates, self._features], counts)
        return self._encode(rows[~validates], rows[validates], [], preprocessing)

    def _encode(
        self, train: pd.DataFrame, validation: pd.DataFrame, context: list[str], preprocessing: Preprocessing
    ) -> Grant:
        labels = train[self._task].dropna()
        if labels.nunique() < 2:
            raise NotEstimable("unavailable: the training labels do not vary")
        encoding = ColumnEncoding(
            features=self._features,
            context=context,
            preprocessing={name: dict(preprocessing[name]) for name in (*self._features, *context)},
            classes=[] if self._numeric else sorted(labels.unique()),
        )
        train, validation = (self._with_valid_labels(rows, encoding) for rows in (train, validation))
        if validation.empty:
            raise NotEstimable("unavailable: no validation row has a class that occurs in training")
        labelled = (self._labelled(rows, encoding) for rows in (train, validation))
        return encoding, FitData(len(encoding.classes), next(labelled), next(labelled))

    @cached_property
    def _numeric(self) -> bool:
        return bool(self._train[self._task].dtype.kind == "f")

    def _with_valid_labels(self, rows: pd.DataFrame, encoding: ColumnEncoding) -> pd.DataFrame:
        labels = rows[self._task]
        return rows[labels.notna() if self._numeric else labels.isin(encoding.classes)]

    def _labelled(self, rows: pd.DataFrame, encoding: ColumnEncoding) -> Labelled:
        inputs = encoding.inputs(rows)
        return Labelled(
            inputs.features,
            inputs.context,
            encoding.labels(rows[self._task]),
            pd.factorize(rows["city"], sort=True)[0],
        )

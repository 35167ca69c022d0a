"""A model as one object with a few verbs.

Each verb imports its work when it runs: a model for tables may need no PyTorch, nor `predict` scikit-learn.
"""

import json
import shutil
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import geopandas as gpd
import pandas as pd
from pydantic import ValidationError

from streetshift.errors import UserError
from streetshift.runtime.outputs import Outputs
from streetshift.settings.columns import Range
from streetshift.settings.compute import Compute, Precision
from streetshift.tables.ranges import Scale
from streetshift.transfer import model as transfer
from streetshift.use.display import as_html, explains_options
from streetshift.use.predict import predict
from streetshift.use.rows import AUTOMATIC, Rows, Sources, as_source
from streetshift.use.suggest import DEFAULT_COUNT, DEFAULT_STRATEGY, suggest

if TYPE_CHECKING:
    from streetshift.lifelong import model as lifelong
    from streetshift.use.calibrate import Calibration
    from streetshift.use.score_part import InMemory, PrivateFolder

_SYNTHETIC = "It was trained on synthetic data, and says nothing about real streets."


def load(
    folder: str | Path | None = None,
    *,
    trust_code: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    threads: int = 0,
    cluster: str | None = None,
) -> "TableModel | PhotoModel":
    """Read a saved model into memory. It needs its folder no more.

    A model that was fitted by a user's own method carries that code, and opens only with `trust_code=True`.
    The other arguments say where it works, as the commands' options of the same names do.
    """
    if folder is None:
        raise UserError(
            "Give a model's folder, such as models/lifelong/best for photos "
            "or models/transfer/<task>/best for tables."
        )
    try:
        compute = Compute(device=device, precision=precision, workers=threads, cluster=cluster)
    except ValidationError as error:
        problem = error.errors()[0]
        name = "threads" if problem["loc"][0] == "workers" else problem["loc"][0]
        cause = "It takes auto, cpu, cuda or cuda:N" if name == "device" else problem["msg"]
        raise UserError(f"{name} cannot be {problem['input']!r}. {cause}.") from error
    folder = Path(folder).expanduser()
    kind = PhotoModel if _is_for_photos(folder) else TableModel
    # Nothing else that happens to be true, such as "no", may run code.
    return kind.load(folder, trust_code is True, compute)


def _is_for_photos(folder: Path) -> bool:
    """What is wrong with a folder is for the loader to say."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return bool(json.loads((folder / "model.json").read_bytes())["kind"] == "lifelong")
    return False


@dataclass(frozen=True, eq=False)
class TableModel:
    """Predicts one outcome from a table of street descriptors. `streetshift.load` gives one."""

    deployed: transfer.DeployedTransfer
    compute: Compute
    # On a model that `calibrate` returned: what was done, and what it gained.
    calibration: "Calibration | None" = None

    @classmethod
    def load(cls, folder: Path, trust_code: bool = False, compute: Compute = AUTOMATIC) -> Self:
        return cls(transfer.DeployedTransfer.load(folder, trust_code), compute)

    @property
    def task(self) -> str:
        return self.deployed.task

    @property
    def features(self) -> list[str]:
        return list(self.deployed.model.encoding.features)

    @explains_options
    def predict(
        self,
        table: Sources,
        *,
        columns: Mapping[str, str] | None = None,
        ranges: Mapping[str, Range] | None = None,
    ) -> gpd.GeoDataFrame:
        """`image_id`, the outcome with its 90% interval or set, `applicable`, the city and the position.

        `columns` maps our names to the table's, and `ranges` gives the values that a column can hold.
        """
        return predict(table, self.deployed, columns=columns, ranges=ranges)

    @explains_options
    def suggest(
        self,
        table: Sources,
        count: int = DEFAULT_COUNT,
        strategy: str = DEFAULT_STRATEGY,
        seed: int = 0,
        *,
        columns: Mapping[str, str] | None = None,
        ranges: Mapping[str, Range] | None = None,
    ) -> gpd.GeoDataFrame:
        """`count` rows to label for `calibrate`. `strategy` is random, typical or unfamiliar."""
        return suggest(table, self.deployed, count, strategy, seed, columns=columns, ranges=ranges)

    @explains_options
    def calibrate(
        self,
        table: Sources,
        target: str | None = None,
        *,
        method: str | None = None,
        columns: Mapping[str, str] | None = None,
        ranges: Mapping[str, Range] | None = None,
        scale: Scale | None = None,
    ) -> Self:
        """A new model, adapted to one city by the labels in `target`, or without labels by `method`.

        `scale` is the labels' lowest and highest possible value, if they are not on the model's scale.
        """
        from streetshift.use.calibrate import calibrate

        deployed, calibration = calibrate(
            table,
            self.deployed,
            target=target,
            method=method,
            columns=columns,
            ranges=ranges,
            scale=scale,
            compute=self.compute,
        )
        return replace(self, deployed=deployed, calibration=calibration)

    @explains_options
    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write a folder for `load` and the commands. `force` replaces a model, and never anything else."""
        self.deployed.save(_vacant(folder, force))

    def __repr__(self) -> str:
        calibrated = ", calibrated" * ("calibration" in self.deployed.facts)
        method, count = self.deployed.model.method, len(self.features)
        return f"<TableModel: {self.task} by {method}, from {count} features{calibrated}>"

    def _repr_html_(self) -> str:
        model, facts = self.deployed.model, self.deployed.facts
        lines = [f"Method: {model.method}.", f"Features: {_some(self.features)}."]
        lines += [f"Classes: {_some(model.encoding.classes)}."] * bool(model.encoding.classes)
        lines += [facts["calibration"]] if "calibration" in facts else []
        heading = "In unseen cities" + ", before calibration" * ("calibration" in facts)
        return as_html(
            f"Model for tables: {self.task}",
            lines + [_SYNTHETIC] * facts["synthetic"],
            {heading: pd.DataFrame(facts["scores"])},
        )


@dataclass(frozen=True, eq=False)
class PhotoModel:
    """Scores how street photos are perceived. `streetshift.load` gives one."""

    deployed: "lifelong.DeployedLifelong"
    compute: Compute
    # Holds the backbone of a model that carries its own, until the last model that uses it is gone.
    _own_files: "PrivateFolder | None" = None
    # On a model that `absorb` returned: each city's scores before and after, and the photos' fates.
    comparison: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, folder: Path, trust_code: bool = False, compute: Compute = AUTOMATIC) -> Self:
        from streetshift.lifelong.model import DeployedLifelong
        from streetshift.use.score_part import PrivateFolder

        source, own_files = folder, None
        # A backbone is known by its folder, and is read from there whenever it is to be trained or saved.
        if _is_for_photos(folder) and (folder / "backbone").is_dir():
            own_files = PrivateFolder()
            source = shutil.copytree(folder, own_files.path)
        try:
            deployed = DeployedLifelong.load(source, trust_code)
            return cls(deployed.with_records(deployed.results, deployed.ledger), compute, own_files)
        except UserError as error:
            raise UserError(str(error).replace(str(source), str(folder))) from None

    @property
    def dimensions(self) -> list[str]:
        return list(self.deployed.facts["dimensions"])

    @property
    def scales(self) -> dict[str, Scale]:
        """Each dimension's lowest and highest possible score."""
        return {name: (low, high) for name, (low, high) in self.deployed.facts["bounds"].items()}

    @property
    def cities(self) -> list[str]:
        """In the order in which they were learnt."""
        return list(self.deployed.learner.cities)

    @explains_options
    def score(self, photos: Sources, *, columns: Mapping[str, str] | None = None) -> gpd.GeoDataFrame:
        """A row a photo: each dimension with its 90% interval, `applicable`, `panorama` and the position.

        `photos` is a photo, a folder, a list of those, or a manifest with `path`. A file that cannot be
        scored gives a warning, and `attrs["skipped"]` maps its id to the reason.
        """
        from streetshift.use.score import score

        scored = score(photos, self._in_memory, self.compute, columns=columns)
        skipped = dict(zip(scored.skipped["image_id"], scored.skipped["reason"], strict=True))
        if skipped:
            first, reason = next(iter(skipped.items()))
            count = f"{len(scored.skipped):,} of {len(scored.skipped) + len(scored.scores):,} photos"
            hint = 'The result\'s attrs["skipped"] lists them all.'
            warnings.warn(f"Skipped {count}, such as {first!r}: {reason} {hint}", stacklevel=3)
        scored.scores.attrs["skipped"] = skipped
        return scored.scores

    @explains_options
    def absorb(
        self,
        data: Rows,
        *,
        scale: Scale | None = None,
        columns: Mapping[str, str] | None = None,
        ranges: Mapping[str, Range] | None = None,
        outcomes: Mapping[str, str] | None = None,
        force: bool = False,
    ) -> Self:
        """A new model that has also learnt `data`: a manifest with scores, or a folder of photos and votes.

        `scale` is the scores' lowest and highest possible value, if they are not on the model's scale.
        `force` accepts a model that got worse, and takes cities as they are named.
        """
        from streetshift.use.absorb import absorb

        if isinstance(source := as_source(data), list):
            raise UserError("absorb takes one manifest or folder. Join several in a DataFrame.")
        # A cluster's workers could not read the private copy of a backbone.
        here = self.compute.model_copy(update={"cluster": None})
        taught = absorb(
            source,
            self.deployed,
            here,
            scale,
            columns=columns,
            ranges=ranges,
            outcomes=outcomes,
            force=force,
        )
        return replace(self, deployed=taught.model, comparison=taught.comparison, notes=taught.notes)

    @explains_options
    def save(self, folder: str | Path, *, force: bool = False) -> None:
        """Write a folder for `load` and the commands. `force` replaces a model, and never anything else."""
        self.deployed.save(_vacant(folder, force))

    @cached_property
    def _in_memory(self) -> "InMemory":
        from streetshift.use.score_part import InMemory

        return InMemory(self.deployed)

    def __repr__(self) -> str:
        method = self.deployed.learner.recipe.method
        return f"<PhotoModel: {_some(self.dimensions)} by {method}, from {_some(self.cities)}>"

    def _repr_html_(self) -> str:
        deployed = self.deployed
        scales = [f"{name} ({low:g} to {high:g})" for name, (low, high) in self.scales.items()]
        lines = [f"Method: {deployed.learner.recipe.method}.", f"Dimensions: {', '.join(scales)}."]
        heading, table = "On validation photos, which flatter it", deployed.by_city
        if self.comparison is not None:
            heading, table = "Spearman correlation and error, before and after absorbing", self.comparison
        lines += [*self.notes, *[_SYNTHETIC] * deployed.facts["synthetic"]]
        return as_html("Model for photos", lines, {heading: table})


def _vacant(folder: str | Path, force: bool) -> Path:
    Outputs("save", force=force).check_model(folder := Path(folder).expanduser())
    return folder


def _some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)

"""Setting up the census-income study for a user's folder of polygons, outcomes and images."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.datasets import ibge
from streetshift.datasets.descriptors import open_descriptors, survey_features
from streetshift.datasets.streetscapes import StreetscapesFolder
from streetshift.errors import UserError
from streetshift.income.data.discovery import MOST_AREAS, discover_source
from streetshift.income.data.ingestion import add_to_snapshot
from streetshift.income.data.tracts import choose_features, image_reading, key_at, read_census
from streetshift.project.params import Request, parse_assignments
from streetshift.runtime.progress import log
from streetshift.settings.income import SYNTHETIC_IMAGES, Areas, IncomeSettings, Source
from streetshift.tables.intake import AS_CONFIGURED, Intake, Receipt, check_reading, column_names
from streetshift.tables.names import matching
from streetshift.tables.roles import ROLES
from streetshift.tables.table import Table

SOURCE_KEY = "income.source.path"


def configure(data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
    if not data.is_dir():
        raise UserError(f"--data takes the folder that holds {data.name}, the outcomes and the images.")
    settings, fixed = IncomeSettings.from_params(params), parse_assignments(request.assignments)
    outcomes = list(dict.fromkeys(request.targets or settings.outcomes))
    fields = [key.split(".")[2] for key in fixed if key.startswith("income.source.")]
    source, files = discover_source(settings.source.model_copy(update={"path": data}), fields, outcomes[0])
    layers = [files[name] for name in source.tracts]
    listed = [files[source.table]] if source.table else layers
    if not request.targets and "income.outcomes" not in fixed:
        # The 2025 release has no median.
        outcomes = [name for name in outcomes if listed[0].find(name)]

    columns = [
        *(name for file in files.values() for name in file.columns),
        *column_names(data / source.images),
    ]
    check_reading(request.reading, [*ROLES, ibge.KEY, *outcomes], columns, data)
    area_settings = _area_settings(layers, settings, fixed)
    areas = Areas.parse(
        {key.removeprefix("areas."): value for key, value in area_settings.items()}, "income.areas"
    )
    chosen: dict[str, object] = {
        **{
            f"source.{field}": value
            for field, value in source.model_dump(exclude={"path", "columns", "ranges"}).items()
        },
        "outcomes": outcomes,
        **_outcome_settings(listed, source, outcomes),
        **area_settings,
        **_image_settings(source, areas, outcomes, request.exclude),
    }
    chosen = {f"income.{key}": value for key, value in chosen.items()}
    for key, value in chosen.items():
        log.info(textwrap.fill(f"{key}: {_shown(fixed.get(key, value))}", 100, subsequent_indent="  "))
    return chosen | {"income.source.columns": source.columns}


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(str(item["name"] if isinstance(item, dict) else item) for item in value) or "none"
    return str(value or "none")


def _outcome_settings(listed: Sequence[Table], source: Source, outcomes: Sequence[str]) -> dict[str, object]:
    values = pd.concat(ibge.read_outcomes(t, ibge.read_keys(t, source.key_column), outcomes) for t in listed)
    return {
        "scale": "linear" if (values["value"] < 0).any() else "log1p",
        "unit": "R$" if set(outcomes) <= {ibge.MEAN_INCOME, ibge.MEDIAN_INCOME} else "",
    }


def _area_settings(
    layers: Sequence[Table], settings: IncomeSettings, fixed: Mapping[str, object]
) -> dict[str, object]:
    column = layers[0].find(ibge.MUNICIPALITY, "city")
    if "income.areas" in fixed or "income.areas.column" in fixed:
        column = settings.areas.column
    if column is None or "income.areas" in fixed or "income.areas.groups" in fixed:
        return {
            "areas.column": column,
            "areas.groups": [group.model_dump() for group in settings.areas.groups],
        }
    names: dict[str, str] = {}
    for layer in layers:
        codes = layer.text(layer.require(column)).dropna()
        named = layer.find(ibge.MUNICIPALITY_NAME) if matching([column], [ibge.MUNICIPALITY]) else None
        names |= dict(
            zip(codes, layer.text(named)[codes.index].fillna(codes) if named else codes, strict=True)
        )
    if names.keys() >= ibge.STUDY_AREAS.keys():
        names = ibge.STUDY_AREAS
    if len(names) > MOST_AREAS:
        example = f"[{{name: North, values: [{min(names)}]}}, {{name: South, values: [{max(names)}]}}]"
        raise UserError(f"{column} has {len(names)} values. Choose: --set 'income.areas.groups={example}'.")
    if len(names) == 1:
        log.info("There is one area, so it will be cut into two halves. income.areas can name others.")
    return {
        "areas.column": column,
        "areas.groups": [{"name": names[c], "values": [c]} for c in sorted(names)],
    }


def _image_settings(
    source: Source, areas: Areas, outcomes: Sequence[str], exclude: Sequence[str]
) -> dict[str, object]:
    if source.images == SYNTHETIC_IMAGES:
        if exclude:
            raise UserError("--exclude names columns of your own images, and these are generated.")
        return {}
    images = open_descriptors(source.path / source.images, image_reading(source))
    if unknown := [n for n in exclude if not (images.has(n) or matching([n], images.numeric_columns()))]:
        raise UserError(f"--exclude {unknown[0]}: {images.path} has no such column.")
    left_out = [*outcomes, source.key_column, *ibge.INCOME_VARIABLES, *exclude]
    features = choose_features(images, "all", left_out)
    if isinstance(images, StreetscapesFolder):
        return {"features.columns": features}
    rows, census = images.rows({}), read_census(source, areas, outcomes)
    tracts = key_at(rows.dropna(subset=["lat", "lon"]), census.tracts.set_index("tract_id")["shape"])
    values = census.outcomes.pivot(index="tract_id", columns="outcome", values="value")
    targets = values.reindex(tracts.reindex(rows.index)).set_axis(rows.index)
    survey = survey_features(images, rows["image_id"], features, targets)
    for line in survey.describe_copies():
        log.info(line)
    features = choose_features(images, "all", [*left_out, *survey.copies])
    undated = {"windows": ["all"]} if rows["year"].isna().all() else {}
    return {"features.columns": features, "features.counts": survey.counts, **undated}


def snapshot(data: Path, folder: Path, params: Mapping[str, Any], intake: Intake = AS_CONFIGURED) -> Receipt:
    """Of Global Streetscapes, only the cities that reach the tracts are copied."""
    return add_to_snapshot(data, folder, IncomeSettings.from_params(params), intake)

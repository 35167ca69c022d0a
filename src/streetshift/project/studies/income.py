"""Setting up the census-income study for a user's folder of polygons, outcomes and images."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.errors import UserError
from streetshift.income.discovery import discover_source
from streetshift.income.joining import choose_features
from streetshift.income.tracts import read_census
from streetshift.project.params import parse_assignments
from streetshift.project.request import Request
from streetshift.runtime.files import atomic
from streetshift.settings.income import SYNTHETIC_IMAGES, IncomeSettings, Source
from streetshift.sources import ibge
from streetshift.sources.descriptors import likely_counts, open_descriptors
from streetshift.sources.names import matching
from streetshift.sources.streetscapes import StreetscapesFolder
from streetshift.sources.tables import Table
from streetshift.spatial.areas import OUTSIDE, locate_points

SOURCE_KEY = "income.source.path"

# Every area is a source for every other, so a whole state's municipalities would be a mistake.
_MOST_AREAS = 10
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")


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

    chosen: dict[str, object] = {
        **{
            f"source.{field}": value
            for field, value in source.model_dump(exclude={"path", "columns", "ranges"}).items()
        },
        "outcomes": outcomes,
        **_outcome_settings(listed, source, outcomes),
        **_area_settings(layers, settings, fixed),
        **_image_settings(source, [*outcomes, source.key_column], request.exclude),
    }
    chosen = {f"income.{key}": value for key, value in chosen.items()}
    for key, value in chosen.items():
        print(textwrap.fill(f"{key}: {_shown(fixed.get(key, value))}", 100, subsequent_indent="  "))
    return chosen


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
        named = layer.find("NM_MUN") if matching([column], [ibge.MUNICIPALITY]) else None
        names |= dict(
            zip(codes, layer.text(named)[codes.index].fillna(codes) if named else codes, strict=True)
        )
    if names.keys() >= ibge.STUDY_AREAS.keys():
        names = ibge.STUDY_AREAS
    if len(names) > _MOST_AREAS:
        example = f"[{{name: North, values: [{min(names)}]}}, {{name: South, values: [{max(names)}]}}]"
        raise UserError(f"{column} has {len(names)} values. Choose: --set 'income.areas.groups={example}'.")
    if len(names) == 1:
        print("There is one area, so it will be cut into two halves. income.areas can name others.")
    return {
        "areas.column": column,
        "areas.groups": [{"name": names[c], "values": [c]} for c in sorted(names)],
    }


def _image_settings(source: Source, reserved: Sequence[str], exclude: Sequence[str]) -> dict[str, object]:
    if source.images == SYNTHETIC_IMAGES:
        if exclude:
            raise UserError("--exclude names columns of your own images, and these are generated.")
        return {}
    images = open_descriptors(source.path / source.images, source)
    if unknown := [n for n in exclude if not (images.has(n) or matching([n], images.numeric_columns()))]:
        raise UserError(f"--exclude {unknown[0]}: {images.path} has no such column.")
    features = choose_features(images, "all", [*reserved, *ibge.INCOME_VARIABLES, *exclude])
    if isinstance(images, StreetscapesFolder):
        return {"features.columns": features}
    rows = images.rows({})
    counts = likely_counts(images, rows["image_id"], features)
    undated = {"windows": ["all"]} if rows["year"].isna().all() else {}
    return {"features.columns": features, "features.counts": counts, **undated}


def snapshot(data: Path, folder: Path, params: Mapping[str, Any]) -> None:
    """Copy the files that params.yaml names. Of Global Streetscapes, only cities that reach the tracts."""
    settings = IncomeSettings.from_params(params)
    source = settings.source
    boundaries = [name for name in (*source.tracts, source.table, source.settlements) if name]
    names = [*boundaries, *([] if source.images == SYNTHETIC_IMAGES else [source.images])]
    offered = {name: data / name for name in names} if data.is_dir() else {data.name: data}
    present = {name: path for name, path in offered.items() if name in names and path.exists()}
    if not present:
        raise UserError(f"{data} has none of the files that income.source names: {', '.join(names)}.")
    for name, path in present.items():
        if path.is_file():
            _copy(path, folder / name)
    # Reading the copy refuses a bad file before it replaces a good one.
    census = read_census(source.model_copy(update={"path": folder}), settings.areas, settings.outcomes)
    if source.images in present:
        images = open_descriptors(present[source.images], source)
        if images.path.is_dir():
            rows = images.rows({})
            cities = rows["city"][locate_points(rows["lat"], rows["lon"], census.tracts["shape"]) != OUTSIDE]
            if cities.empty:
                raise UserError(f"No image in {images.path} lies in a tract. Do they cover the same place?")
            images.snapshot(folder / source.images, list(cities.unique()))


def _copy(original: Path, copy: Path) -> None:
    parts = [original]
    if original.suffix.lower() == ".shp":
        siblings = (path for path in original.parent.iterdir() if path.stem == original.stem)
        parts = [path for path in siblings if path.suffix.lower() in _SHAPEFILE_PARTS]
    for part in parts:
        with atomic(copy.with_name(part.name)) as draft:
            shutil.copyfile(part, draft)

"""Adding polygons, outcomes and images to a project's snapshot, so that nothing that it holds is lost.

Files are copied as they are at first. When more data comes, each kind is merged by key into one Parquet file.
"""

import filecmp
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely

from streetshift.datasets import ibge
from streetshift.datasets.descriptor_snapshot import Usage, add_descriptors, filled, is_number_column
from streetshift.datasets.descriptors import open_descriptors
from streetshift.datasets.streetscapes import StreetscapesFolder, find_tables
from streetshift.datasets.us_census import WITHHELD
from streetshift.errors import UserError
from streetshift.income.data.discovery import MOST_AREAS, Offer, find_offer
from streetshift.income.data.tracts import (
    as_spelt_in,
    choose_features,
    image_reading,
    read_census,
    read_for_outcomes,
)
from streetshift.runtime.files import atomic, write_parquet
from streetshift.settings.columns import Reading
from streetshift.settings.income import SYNTHETIC_IMAGES, Area, IncomeSettings, Source
from streetshift.spatial.areas import OUTSIDE, locate_points
from streetshift.tables.intake import (
    Intake,
    Receipt,
    Tally,
    as_held,
    check_reading,
    column_names,
    describe_rescaled,
)
from streetshift.tables.names import free_name, normal_name
from streetshift.tables.polygons import read_layer
from streetshift.tables.ranges import outcome_range, range_of, rescaled
from streetshift.tables.roles import ROLES
from streetshift.tables.table import Table

_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_SHAPE = "geometry"


def add_to_snapshot(data: Path, folder: Path, settings: IncomeSettings, intake: Intake) -> Receipt:
    source = settings.source.model_copy(update={"path": folder})
    is_first = not any(folder.glob("*"))
    copied = _copy_named_files(data, source)
    offer = Offer(data) if is_first else find_offer(data, source, settings.outcomes, intake.reading, copied)
    if is_first and source.images not in (SYNTHETIC_IMAGES, *copied):
        offer.images = data / source.images
    if not (copied or offer.paths()):
        raise UserError(
            f"{data} has no polygons, outcomes or images for this project. {' '.join(offer.notes)}"
        )
    merger = _Merger(settings.model_copy(update={"source": source}), intake, Receipt(notes=offer.notes))
    merger.add_census(offer)
    # Reading the copy refuses a bad file before it replaces a good one.
    census = read_census(merger.source, merger.settings.areas, settings.outcomes)
    merger.receipt.notes += census.notes
    if offer.images:
        merger.add_images(offer.images, census.tracts["shape"])
    return merger.receipt


def _copy_named_files(data: Path, source: Source) -> list[str]:
    """Those that the settings name and the snapshot lacks. Returns their names."""
    names = [*source.tracts, source.table, source.settlements, source.images]
    offered = {name: data / name for name in names if name} if data.is_dir() else {data.name: data}
    copied = [
        n for n, path in offered.items() if n in names and path.is_file() and not (source.path / n).exists()
    ]
    for name in copied:
        for part in _parts(offered[name]):
            with atomic((source.path / name).with_name(part.name)) as draft:
                shutil.copyfile(part, draft)
    return copied


def _parts(file: Path) -> list[Path]:
    if file.suffix.lower() != ".shp":
        return [file]
    siblings = (path for path in file.parent.iterdir() if path.stem == file.stem)
    return [path for path in siblings if path.suffix.lower() in _SHAPEFILE_PARTS]


@dataclass
class _Merger:
    settings: IncomeSettings
    intake: Intake
    receipt: Receipt = field(default_factory=Receipt)

    @property
    def source(self) -> Source:
        return self.settings.source

    def add_census(self, offer: Offer) -> None:
        source, key, outcomes = self.source, self.source.key_column, self.settings.outcomes
        columns = [*offer.columns, *(column_names(offer.images) if offer.images else ())]
        area = [self.settings.areas.column] if self.settings.areas.column else []
        features = () if self.settings.features.columns == "all" else self.settings.features.columns
        check_reading(
            self.intake.reading, [*ROLES, ibge.KEY, *outcomes, *area, *features], columns, offer.path
        )
        reading = self.intake.reading_beside(source, columns, outcomes)
        if offer.settlements and source.settlements:
            own = source.settlement_key_column
            old = self._read([source.path / source.settlements], own, as_held(source))
            merged = self._merged("Settlements", old, self._read([offer.settlements], own, source), own)
            self._store("settlements", old, merged)
        if not (offer.tracts or offer.table):
            return

        held = self._read([source.path / name for name in source.tracts], key, as_held(source))
        new = self._read(offer.tracts, key, reading) if offer.tracts else held.head(0)
        listed = (
            self._read([source.path / source.table], key, as_held(source), shapes=False)
            if source.table
            else held
        )
        if offer.table:
            given = self._read([offer.table], key, reading, shapes=False)
            given = self._on_the_projects_scale(given, listed, offer.table)
        else:
            given = new = self._on_the_projects_scale(new, listed, offer.path)
        tracts = held
        if len(new):
            new[key] = as_spelt_in(new[key], held[key], any_prefix=False)
            tracts = self._merged("Tracts", held, new, key)
            self._update_areas(held, tracts, offer.path)
            self._store("tracts", held, tracts)
        if offer.table or (source.table and set(outcomes) & set(given)):
            old, given = (rows.drop(columns=_SHAPE, errors="ignore") for rows in (listed, given))
            joined = as_spelt_in(old[key], held[key])
            known = given[key].map(dict(zip(old[key], joined, strict=True))).astype("str")
            # A prefix that is new to the project is how a user keeps another city's keys apart.
            keys = as_spelt_in(known.fillna(given[key]), tracts[key], any_prefix=self.intake.replace)
            old[key], given[key] = (
                joined,
                keys.where(keys.isin(tracts[key]), as_spelt_in(keys, joined, any_prefix=False)),
            )
            if not given[key].isin(tracts[key]).any():
                self.receipt.notes.append(f"No new key, such as {given[key].iloc[0]!r}, is a tract's yet.")
            self._store("table", old, self._merged("Outcomes", old, given, key))

    def add_images(self, path: Path, tracts: pd.Series) -> None:
        held, reading = self.source.path / self.source.images, image_reading(self.source)
        is_held = bool(find_tables(held)) if self.source.images == "." else held.exists()
        if path.is_file() and held.is_file() and filecmp.cmp(path, held, shallow=False):
            return
        first = open_descriptors(held if is_held else path, reading)
        left_out = [*self.settings.outcomes, self.source.key_column]
        usage = Usage(reading, choose_features(first, self.settings.features.columns, left_out), {})
        own = {
            name: own
            for name, own in self.intake.reading.columns.items()
            if name in (*ROLES, *usage.features)
        }
        intake = Intake(Reading(columns=own, ranges=self.intake.reading.ranges), replace=self.intake.replace)
        new, cities = usage.open_new(path, intake), []
        if isinstance(new, StreetscapesFolder):
            rows = new.rows({})
            cities = list(rows["city"][locate_points(rows["lat"], rows["lon"], tracts) != OUTSIDE].unique())
            if not cities:
                raise UserError(f"No image in {path} lies in a tract. Do they cover the same place?")
            if not is_held:
                new.snapshot(held, cities)
                return
        if held.is_file() or self.source.images == ".":
            files = _parts(held) if held.is_file() else find_tables(held).values()
            held = self._free("images", "")
            held.mkdir()
            for file in files:
                file.rename(held / file.name)
            self._set("images", held.name)
        added = add_descriptors(new, held, usage, intake, cities)
        self.receipt.tallies |= added.tallies
        self.receipt.notes += added.notes

    def _read(
        self, paths: Sequence[Path], key: str, reading: Reading, *, shapes: bool = True
    ) -> pd.DataFrame:
        frames = []
        for path in paths:
            layer = read_layer(path) if shapes else None
            table = read_for_outcomes(layer.table if layer else ibge.read_outcome_table(path), reading)
            frames.append(self._values(table, key).assign(**({_SHAPE: layer.shapes} if layer else {})))
        return _stacked(frames)

    def _values(self, table: Table, key: str) -> pd.DataFrame:
        """The cells as numbers and text that read alike in any file, under the project's names."""
        values = {key: ibge.read_keys(table, key)}
        for name in filter(table.find, self.settings.outcomes):
            numbers, status = ibge.read_outcome(table, name)
            values[name] = numbers.mask(status == ibge.SUPPRESSED, WITHHELD)
        if (area := self.settings.areas.column) and (own := table.find(area)):
            values.setdefault(area, table.text(own))
        read = {ibge.key_column(table, key), *map(table.find, values)}
        for name in (name for name in table.columns if name not in read):
            text = table.text(name)
            has_decimals = text.str.contains("[.,]").any() and is_number_column(table, name)
            values.setdefault(name, table.numbers(name) if has_decimals else text)
        return pd.DataFrame(values)

    def _on_the_projects_scale(self, new: pd.DataFrame, held: pd.DataFrame, origin: Path) -> pd.DataFrame:
        outcomes = list(self.settings.outcomes)
        given, known = (
            rows.reindex(columns=outcomes).replace(WITHHELD, float("nan")) for rows in (new, held)
        )
        scales = {name: outcome_range(known[name], range_of(self.source, name)) for name in outcomes}
        for name in self.intake.to_rescale(given, known, scales, origin):
            values = rescaled(given[name], self.intake.scale or scales[name], scales[name])
            new = new.assign(**{name: new[name].where(given[name].isna(), values)})
            self.receipt.notes.append(describe_rescaled(name, scales[name]))
        return new

    def _merged(self, counted: str, old: pd.DataFrame, new: pd.DataFrame, key: str) -> pd.DataFrame:
        shared = new[key][new[key].isin(old[key])].nunique()
        self.receipt.tallies[counted] = Tally.of(
            held=old[key].nunique(), new=new[key].nunique(), shared=shared, replace=self.intake.replace
        )
        if self.intake.replace:
            return new
        if _SHAPE in new:
            _refuse_other_places(old, new, key)
        earlier = old.drop(columns=_SHAPE, errors="ignore").drop_duplicates(key).set_index(key)
        new = filled(new, earlier.reindex(new[key]).set_axis(new.index))
        return _stacked([old[~old[key].isin(new[key])], new])

    def _update_areas(self, held: pd.DataFrame, tracts: pd.DataFrame, origin: Path) -> None:
        """A place that is new to the snapshot becomes an area, or its tracts would be left out."""
        areas, key = self.settings.areas, self.source.key_column
        if areas.column is None:
            return
        values = tracts.reindex(columns=[areas.column])[areas.column]
        added = values[~tracts[key].isin(held[key])]
        if len(added) and added.isna().all():
            raise UserError(
                f"{origin}: the new tracts have no {areas.column}, which says what area each is in. Add it, "
                f"or say what it is called: --columns {areas.column}=COLUMN."
            )
        grouped = {value for group in areas.groups for value in group.values}
        others = sorted(set(added.dropna()) - set(held[areas.column]) - grouped)
        groups = [
            group for group in areas.groups if not self.intake.replace or values.isin(group.values).any()
        ]
        if areas.groups and len(groups) + len(others) <= MOST_AREAS:
            named = tracts.reindex(columns=[ibge.MUNICIPALITY_NAME])[ibge.MUNICIPALITY_NAME]
            labels = named.fillna(values) if areas.column == ibge.MUNICIPALITY else values
            groups += [Area(name=labels[values == value].iloc[0], values=(value,)) for value in others]
        elif areas.groups and others:
            self.receipt.notes.append(
                f"Tracts with a new {areas.column} are left out until income.areas names it."
            )
        if tuple(groups) != areas.groups:
            self.settings = self.settings.model_copy(
                update={"areas": areas.model_copy(update={"groups": groups})}
            )
            self.receipt.settings["income.areas.groups"] = [group.model_dump() for group in groups]
            self.receipt.notes.append(f"income.areas.groups: {', '.join(group.name for group in groups)}")

    def _store(self, setting: str, old: pd.DataFrame, merged: pd.DataFrame) -> None:
        if merged.shape == old.shape and merged.reindex(columns=old.columns).equals(old):
            return
        named = getattr(self.source, setting)
        for name in named if isinstance(named, tuple) else filter(None, [named]):
            for part in _parts(self.source.path / name):
                part.unlink()
        path = self._free("outcomes" if setting == "table" else setting, ".parquet")
        if _SHAPE in merged:
            with atomic(path) as draft:
                gpd.GeoDataFrame(merged, geometry=_SHAPE, crs="EPSG:4326").to_parquet(draft, index=False)
        else:
            write_parquet(path, merged)
        self._set(setting, (path.name,) if setting == "tracts" else path.name)

    def _free(self, stem: str, suffix: str) -> Path:
        folder = self.source.path
        return folder / (free_name(stem, lambda name: (folder / f"{name}{suffix}").exists()) + suffix)

    def _set(self, setting: str, value: object) -> None:
        if value != getattr(self.source, setting):
            source = self.source.model_copy(update={setting: value})
            self.settings = self.settings.model_copy(update={"source": source})
            self.receipt.settings[f"income.source.{setting}"] = value


def _stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Names that differ only in case are one column, and numbers beside text become text."""
    names: dict[str, str] = {}
    alike = [f.rename(columns=lambda name: names.setdefault(normal_name(name), name)) for f in frames]
    rows = pd.concat(alike, ignore_index=True)
    return rows.astype({name: "str" for name in rows if rows[name].dtype == object and name != _SHAPE})


def _refuse_other_places(old: pd.DataFrame, new: pd.DataFrame, key: str) -> None:
    pairs = new[[key, _SHAPE]].merge(old[[key, _SHAPE]], on=key)
    boxes = (shapely.envelope(pairs[f"{_SHAPE}_{side}"].to_numpy()) for side in "xy")
    overlaps = pd.Series(shapely.area(shapely.intersection(*boxes)) > 0).groupby(pairs[key]).any()
    if not overlaps.all():
        raise UserError(
            f"{key} {overlaps.idxmin()!r} is another place in the snapshot than in the new polygons. Give "
            "the new ones, and their outcomes, keys of their own; or drop the old ones with --replace."
        )

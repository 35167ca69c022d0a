"""Commands that use a saved model or its scores. They need no project."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streetshift.cli.options import (
    CLUSTER,
    DEVICE,
    PRECISION,
    THREADS,
    ColumnsOption,
    ForceOption,
    OutcomesOption,
    Precision,
    RangeOption,
    ScaleOption,
    parse_columns,
    parse_outcomes,
    parse_ranges,
)
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.process import importing, preload

if TYPE_CHECKING:
    import pandas as pd

    from streetshift.use.model import TableModel

app = typer.Typer()

TransferModel = Annotated[Path, typer.Option(help="Such as models/transfer/<task>/best.")]
LifelongModel = Annotated[Path, typer.Option(help="Such as models/lifelong/best.")]
OutFile = Annotated[Path, typer.Option(help="A .csv, .parquet, .gpkg or .geojson file.")]
NewModel = Annotated[Path, typer.Option(help="A new folder for the new model.")]
Descriptors = Annotated[Path, typer.Argument(help="A descriptor table, or a Global Streetscapes folder.")]
Areas = Annotated[Path | None, typer.Option(help="Your own polygons.")]
AreaName = Annotated[str | None, typer.Option(help="Their column of names.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the method.py of a model that a user's own method fitted.")
]


def _report_rows(rows: "pd.DataFrame", out: Path) -> None:
    flagged, unplaced = int((~rows["applicable"]).sum()), int(rows["lat"].isna().sum())
    print(
        f"Wrote {len(rows):,} rows to {out}. {flagged:,} are unlike anything that the model was trained on."
    )
    if unplaced:
        print(f"{unplaced:,} have no position, and so cannot be mapped.")


def _table_model(folder: Path, trust_code: bool) -> "TableModel":
    """With its method, which may need PyTorch: imported later, that would be slower."""
    with importing():
        from streetshift.use.model import TableModel

        (model := TableModel.load(folder, trust_code)).deployed.model.code.load()
    return model


@app.command()
def score(
    photos: Annotated[Path, typer.Argument(help="A folder of photos, or a manifest with `path`.")],
    model: LifelongModel,
    out: OutFile,
    device: Annotated[str, DEVICE] = "auto",
    precision: Annotated[Precision, PRECISION] = Precision.auto,
    threads: Annotated[int, THREADS] = 0,
    cluster: Annotated[str | None, CLUSTER] = None,
    columns: ColumnsOption = None,
    trust_code: TrustCode = False,
    force: ForceOption = False,
) -> None:
    """Perception scores for photos, with 90% intervals. A stopped run resumes."""
    with importing():
        from streetshift.runtime.files import write_csv
        from streetshift.settings.compute import Compute
        from streetshift.use.rows import check_format, write_rows
        from streetshift.use.score import Scored
        from streetshift.use.score import score as score_photos

    check_format(out)
    outputs, skipped = Outputs("score", [photos], force), out.with_suffix(".skipped.csv")
    outputs.check(out, skipped)

    def save(result: Scored) -> None:
        with outputs.writing(out):
            write_rows(out, result.scores)
        outputs.remove(skipped)
        if len(result.skipped):
            with outputs.writing(skipped):
                write_csv(skipped, result.skipped)

    compute = Compute(device=device, precision=precision.value, workers=threads, cluster=cluster)
    # By its folder, and not as a loaded model, so that only the workers import PyTorch.
    result = score_photos(
        photos, model, compute, columns=parse_columns(columns), save=save, trust_code=trust_code
    )
    _report_rows(result.scores, out)
    if len(result.skipped):
        print(f"Skipped {len(result.skipped):,}; {skipped} gives the reasons.")


@app.command()
def predict(
    table: Descriptors,
    model: TransferModel,
    out: OutFile,
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    trust_code: TrustCode = False,
    force: ForceOption = False,
) -> None:
    """Outcomes for a descriptor table, with 90% intervals or sets."""
    with importing():
        from streetshift.use.rows import check_format, write_rows

    check_format(out)
    (outputs := Outputs("predict", [table], force)).check(out)
    loaded = _table_model(model, trust_code)
    rows = loaded.predict(table, columns=parse_columns(columns), ranges=parse_ranges(ranges))
    with outputs.writing(out):
        write_rows(out, rows)
    _report_rows(rows, out)


@app.command()
def absorb(
    manifest: Annotated[Path, typer.Argument(help="A manifest with scores, or a folder with votes too.")],
    model: LifelongModel,
    out: NewModel,
    scale: Annotated[
        tuple[float, float] | None, typer.Option(help="The scores' lowest and highest. Default: the model's.")
    ] = None,
    device: Annotated[str, DEVICE] = "auto",
    precision: Annotated[Precision, PRECISION] = Precision.auto,
    threads: Annotated[int, THREADS] = 0,
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    outcomes: OutcomesOption = None,
    trust_code: TrustCode = False,
    force: Annotated[
        bool, typer.Option("--force", help="Write the model even if it got worse, or over another.")
    ] = False,
) -> None:
    """Teach a lifelong model a city, or more of one. The earlier cities' photos are not needed."""
    preload(["streetshift.use.absorb"])
    with importing():
        from streetshift.settings.compute import Compute
        from streetshift.use.model import PhotoModel

    Outputs("absorb", [manifest, model], force).check_model(out)
    compute = Compute(device=device, precision=precision.value, workers=threads)
    taught = PhotoModel.load(model, trust_code, compute).absorb(
        manifest,
        scale=scale,
        columns=parse_columns(columns),
        ranges=parse_ranges(ranges),
        outcomes=parse_outcomes(outcomes),
        force=force,
    )
    taught.save(out, force=force)
    assert taught.comparison is not None
    print("Spearman correlation and error on each city's validation photos:")
    print(taught.comparison.to_string(index=False, float_format="{:.3f}".format), f"\nWrote {out}.")


@app.command()
def calibrate(
    table: Descriptors,
    model: TransferModel,
    out: NewModel,
    target: Annotated[str | None, typer.Option(help="The column of labels. Default: as in training.")] = None,
    method: Annotated[str | None, typer.Option(help="Adapt without labels, such as by dann.")] = None,
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    scale: ScaleOption = None,
    trust_code: TrustCode = False,
    force: ForceOption = False,
) -> None:
    """Adapt a transfer model to your city, with a few labels or with none."""
    Outputs("calibrate", [table, model], force).check_model(out)
    preload(["streetshift.use.calibrate"])
    local = _table_model(model, trust_code).calibrate(
        table, target, method=method, columns=parse_columns(columns), ranges=parse_ranges(ranges), scale=scale
    )
    local.save(out, force=force)
    print(local.calibration, f"\nWrote {out}.")


@app.command()
def suggest(
    table: Descriptors,
    model: TransferModel,
    out: OutFile,
    count: Annotated[int, typer.Option(help="How many images you can label.")] = 50,
    strategy: Annotated[str, typer.Option(help="random, typical or unfamiliar.")] = "random",
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    trust_code: TrustCode = False,
    force: ForceOption = False,
) -> None:
    """Choose the images of a new city to label first."""
    with importing():
        from streetshift.use.model import TableModel
        from streetshift.use.rows import check_format, write_rows

    check_format(out)
    # The list is never recorded as this command's own, since people may be labelling from it.
    Outputs("suggest", [table], force).check(out)
    chosen = TableModel.load(model, trust_code).suggest(
        table, count, strategy, columns=parse_columns(columns), ranges=parse_ranges(ranges)
    )
    write_rows(out, chosen)
    print(
        f"Wrote {count} images to {out}. Fill in its empty column, then give it to `streetshift calibrate`."
    )


@app.command()
def audit(
    table: Annotated[Path, typer.Argument(help="Predictions and truth, from any tool.")],
    truth: Annotated[str, typer.Option(help="The column of true values or classes.")],
    prediction: Annotated[str, typer.Option(help="The column of predictions.")],
    labels: Annotated[Path | None, typer.Option(help="Another table that holds the truth, by id.")] = None,
    areas: Areas = None,
    area_name: AreaName = None,
    indicator: Annotated[
        str | None, typer.Option(help="A socio-economic column of any of the files.")
    ] = None,
    block_m: Annotated[float, typer.Option(min=1, help="The size of the blocks that are resampled.")] = 250,
    out: Annotated[Path | None, typer.Option(help="A folder for the tables.")] = None,
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    scale: ScaleOption = None,
    force: ForceOption = False,
) -> None:
    """Find who a model serves worst, and whether the gap is more than noise."""
    with importing():
        from streetshift.runtime.files import write_csv
        from streetshift.use.audit import audit as audit_rows

    outputs = Outputs("audit", [table, labels, areas], force)
    paths = [out / f"audit_{name}.csv" for name in ("groups", "deciles", "gaps")] if out else []
    outputs.check(*paths)
    result = audit_rows(
        table,
        truth,
        prediction,
        areas,
        area_name,
        indicator,
        block_m,
        labels,
        columns=parse_columns(columns),
        ranges=parse_ranges(ranges),
        scale=scale,
    )
    for path, rows in zip(paths, (result.groups, result.deciles, result.gaps), strict=False):
        if rows.empty:
            outputs.remove(path)
        else:
            with outputs.writing(path):
                write_csv(path, rows)
    for rows in (result.groups, result.deciles):
        if not rows.empty:
            print(rows.to_string(index=False, float_format="{:.3f}".format, max_rows=40), end="\n\n")
    print(result)


@app.command("map")
def draw_map(
    table: Annotated[Path, typer.Argument(help="Scores with positions, as `score` and `predict` write.")],
    out: Annotated[Path, typer.Option(help="A folder for map.gpkg, map.png and map.html.")],
    column: Annotated[str | None, typer.Option(help="Default: the first outcome.")] = None,
    share_of: Annotated[str | None, typer.Option(help="For a column of classes, the one to map.")] = None,
    areas: Areas = None,
    area_name: AreaName = None,
    resolution: Annotated[
        int, typer.Option(help="Of H3 hexagons: 9 is about 350 m across, 8 about 900.")
    ] = 9,
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    force: ForceOption = False,
) -> None:
    """Map mean scores by hexagon or by your own polygons."""
    with importing():
        from streetshift.use.map import map_means
        from streetshift.use.map_files import check_map_folder, write_map

    check_map_folder(out, Outputs("map", [table, areas], force))
    means = map_means(
        table,
        column,
        areas,
        area_name,
        resolution,
        share_of,
        columns=parse_columns(columns),
        ranges=parse_ranges(ranges),
    )
    write_map(out, means, force=force)
    print(f"Mapped {means['images'].sum():,} images in {len(means):,} areas. Open {out / 'map.html'}.")
    if left_out := means.attrs["left_out"]:
        print(f"Left out {left_out:,} that lack a position, a value or an area.")

"""Commands that use a saved model or its scores. They need no project."""

from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.compute import CLUSTER, DEVICE, PRECISION, THREADS, Precision
from streetshift.runtime.imports import importing

app = typer.Typer()

TransferModel = Annotated[Path, typer.Option(help="Such as models/transfer/<task>/best.")]
LifelongModel = Annotated[Path, typer.Option(help="Such as models/lifelong/best.")]
OutFile = Annotated[Path, typer.Option(help="A .csv, .parquet, .gpkg or .geojson file.")]
NewModel = Annotated[Path, typer.Option(help="A new folder for the new model.")]
Descriptors = Annotated[Path, typer.Argument(help="A descriptor table, or a Global Streetscapes folder.")]
Areas = Annotated[Path | None, typer.Option(help="Your own polygons.")]
AreaName = Annotated[str | None, typer.Option(help="Their column of names.")]


def _report_rows(count: int, flagged: int, out: Path) -> None:
    print(f"Wrote {count:,} rows to {out}. {flagged:,} are unlike anything that the model was trained on.")


def _import_method_of(model: Path) -> None:
    """It may need PyTorch, which would otherwise be imported later, and more slowly."""
    with importing():
        from streetshift.transfer.methods import get_method
        from streetshift.transfer.model import TransferModel as Saved

        get_method(Saved.load(model).method)


@app.command()
def score(
    photos: Annotated[Path, typer.Argument(help="A folder of photos, or a manifest with `path`.")],
    model: LifelongModel,
    out: OutFile,
    device: Annotated[str, DEVICE] = "auto",
    precision: Annotated[Precision, PRECISION] = Precision.auto,
    threads: Annotated[int, THREADS] = 0,
    cluster: Annotated[str | None, CLUSTER] = None,
) -> None:
    """Perception scores for photos, with 90% intervals. A stopped run resumes."""
    with importing():
        from streetshift.runtime.files import write_csv
        from streetshift.settings.compute import Compute
        from streetshift.use.rows import check_output, write_rows
        from streetshift.use.score import score as score_photos

    check_output(out, photos)
    compute = Compute(device=device, precision=precision.value, workers=threads, cluster=cluster)
    result = score_photos(photos, model, compute)
    write_rows(out, result.scores)
    _report_rows(len(result.scores), int((~result.scores["applicable"]).sum()), out)
    skipped = out.with_suffix(".skipped.csv")
    skipped.unlink(missing_ok=True)
    if len(result.skipped):
        write_csv(skipped, result.skipped)
        print(f"Skipped {len(result.skipped):,}; {skipped} gives the reasons.")


@app.command()
def predict(table: Descriptors, model: TransferModel, out: OutFile) -> None:
    """Outcomes for a descriptor table, with 90% intervals or sets."""
    with importing():
        from streetshift.use.predict import predict as predict_rows
        from streetshift.use.rows import check_output, write_rows

    check_output(out, table)
    _import_method_of(model)
    rows = predict_rows(table, model)
    write_rows(out, rows)
    _report_rows(len(rows), int((~rows["applicable"]).sum()), out)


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
) -> None:
    """Teach a lifelong model a new city. The earlier cities' photos are not needed."""
    with importing():
        from streetshift.settings.compute import Compute
        from streetshift.use.absorb import absorb as absorb_cities

    compute = Compute(device=device, precision=precision.value, workers=threads)
    scores = absorb_cities(manifest, model, out, compute, scale)
    print("Spearman correlation on each city's kept validation photos:")
    print(scores.to_string(index=False, float_format="{:.3f}".format), f"\nWrote {out}.")


@app.command()
def calibrate(
    table: Descriptors,
    model: TransferModel,
    out: NewModel,
    target: Annotated[str | None, typer.Option(help="The column of labels. Default: as in training.")] = None,
    method: Annotated[str | None, typer.Option(help="Adapt without labels, such as by dann.")] = None,
) -> None:
    """Adapt a transfer model to your city, with a few labels or with none."""
    with importing():
        from streetshift.use.calibrate import calibrate as calibrate_model

    _import_method_of(model)
    print(calibrate_model(table, model, out, target, method).summary, f"\nWrote {out}.")


@app.command()
def suggest(
    table: Descriptors,
    model: TransferModel,
    out: OutFile,
    count: Annotated[int, typer.Option(help="How many images you can label.")] = 50,
    strategy: Annotated[str | None, typer.Option(help="random, typical or unfamiliar.")] = None,
) -> None:
    """Choose the images of a new city to label first."""
    with importing():
        from streetshift.use.rows import check_new, check_output, write_rows
        from streetshift.use.suggest import DEFAULT_STRATEGY
        from streetshift.use.suggest import suggest as suggest_rows

    # It may hold labels by now.
    check_new(out)
    check_output(out, table)
    write_rows(out, suggest_rows(table, model, count, strategy or DEFAULT_STRATEGY))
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
) -> None:
    """Find who a model serves worst, and whether the gap is more than noise."""
    with importing():
        from streetshift.runtime.files import write_csv
        from streetshift.use.audit import audit as audit_rows

    result = audit_rows(table, truth, prediction, areas, area_name, indicator, block_m, labels)
    tables = {"groups": result.groups, "deciles": result.deciles, "gaps": result.gaps}
    for name, rows in tables.items():
        if out and rows.empty:
            (out / f"audit_{name}.csv").unlink(missing_ok=True)
        elif out:
            write_csv(out / f"audit_{name}.csv", rows)
        if name != "gaps" and not rows.empty:
            print(rows.to_string(index=False, float_format="{:.3f}".format, max_rows=40), end="\n\n")
    print("\n".join(result.findings))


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
) -> None:
    """Map mean scores by hexagon or by your own polygons."""
    with importing():
        from streetshift.use.map import map_means
        from streetshift.use.map_files import check_map_folder, write_map

    check_map_folder(out, table, *([areas] if areas else []))
    means = map_means(table, column, areas, area_name, resolution, share_of)
    write_map(out, means)
    print(f"Mapped {means['images'].sum():,} images in {len(means):,} areas. Open {out / 'map.html'}.")
    if left_out := means.attrs["left_out"]:
        print(f"Left out {left_out:,} that lack a position, a value or an area.")

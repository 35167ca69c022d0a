"""Stage: merge identical photos, split each city, rate each side, and record the fate of every row."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.errors import UserError
from streetshift.lifelong import paths
from streetshift.lifelong.data.labels import rated_dimensions
from streetshift.lifelong.data.population import prepare_population, stream_order
from streetshift.runtime.files import atomic, read_parquet, write_csv, write_json, write_parquet
from streetshift.runtime.progress import log
from streetshift.settings.photos import PhotoSettings

_FEW_VOTES = (
    " Votes on held-out photos do not count in training: add votes, or lower photos.ratings.min_votes."
)


def run() -> None:
    settings = PhotoSettings.load()
    rated = read_parquet(paths.RATED_IMAGES)
    prepared = prepare_population(rated, read_parquet(paths.RATED_VOTES), settings)
    manifest, cities = prepared.manifest, stream_order(rated, prepared.images)

    fates = _count_fates(manifest)
    for city, counts in fates.items():
        log.info(f"{city}: {', '.join(f'{count:,} {fate}' for fate, count in counts.items())}")
    left_out = {
        city: _why_left_out(manifest, city)
        for city in manifest["city"].dropna().unique()
        if city not in cities
    }
    for city, why in left_out.items():
        log.info(f"{city} is left out: {why}.")
    if not cities:
        raise UserError(
            "No city has enough images to train, validate and test on; the counts are above. Add images, "
            "lower photos.minimums, narrow photos.split.buffer_m, or set photos.split.method to random."
            + (_FEW_VOTES if (manifest["reason"] == "too_few_votes").any() else "")
        )

    copies = manifest["copy_group"]
    rated_first = rated_dimensions(rated, settings) if settings.split.rate_first else []
    summary = {
        "cities": fates,
        "cities_left_out": left_out,
        "split_at_random": {city: why for city, why in prepared.at_random.items() if city in cities},
        "copies": {"photos": int(copies.count()), "groups": copies.nunique()},
        "rated_before_split": rated_first,
    }
    for remark in describe_split(summary):
        log.info(remark)

    synthetic = is_synthetic(cities)
    listed = ["image_id", "city", "path", "reason", "detail", "merged_into", "copy_group"]
    dataset = {"dimensions": list(settings.bounds), "bounds": settings.bounds, "cities": cities}
    with atomic(paths.PREPARED) as draft:
        write_parquet(draft / paths.IMAGES.name, prepared.images)
        write_parquet(draft / paths.VOTES.name, prepared.votes)
        write_parquet(draft / paths.MANIFEST.name, manifest)
        write_parquet(draft / paths.SIGNATURES.name, prepared.signatures)
        write_csv(draft / paths.LEFT_OUT.name, manifest.loc[manifest["reason"].notna(), listed])
        write_json(draft / paths.DATASET.name, dataset | {"synthetic": synthetic})
    write_json(paths.SPLIT_SUMMARY, synthetic_mark(synthetic) | summary)
    log.info(
        f"{len(prepared.images):,} of {len(manifest):,} images are used; {paths.LEFT_OUT} lists the rest."
    )


def describe_split(summary: Mapping[str, Any]) -> Iterator[str]:
    """What a reader of the test scores should know of the split."""
    for city, why in summary["split_at_random"].items():
        yield f"{city} is split at random, because {why}. Neighbouring photos may lie on both sides."
    if (copies := summary["copies"])["photos"]:
        yield (
            f"{copies['photos']:,} photos, in {copies['groups']:,} groups, are edited copies or near repeats "
            "of one another. No group lies on two sides of the split."
        )
    if summary["rated_before_split"]:
        yield "photos.split.rate_first is true, so votes on held-out photos inform the training labels."


def _why_left_out(manifest: pd.DataFrame, city: str) -> str:
    rows = manifest[manifest["city"] == city]
    shortfall = rows.loc[rows["reason"] == "city_too_small", "detail"]
    return str(shortfall.iloc[0]) if len(shortfall) else f"no usable image, mostly {rows['reason'].mode()[0]}"


def _count_fates(manifest: pd.DataFrame) -> dict[str, dict[str, int]]:
    fates = manifest["partition"].fillna(manifest["reason"])
    order = [*paths.PARTITIONS, *sorted(manifest["reason"].dropna().unique())]
    counts = pd.crosstab(manifest["city"].fillna("(no city)"), fates).reindex(columns=order, fill_value=0)
    return {city: {fate: int(n) for fate, n in row.items() if n} for city, row in counts.iterrows()}

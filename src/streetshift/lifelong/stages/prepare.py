"""Stage: merge identical photos, split each city, rate each side, and record the fate of every row."""

from streetshift.lifelong import paths
from streetshift.lifelong.data.population import describe_fates, prepare
from streetshift.runtime.files import atomic, read_parquet, write_csv, write_json, write_parquet
from streetshift.runtime.progress import log
from streetshift.settings.photos import PhotoSettings

_LISTED = ["image_id", "city", "path", "reason", "detail", "merged_into", "copy_group"]
_DESCRIBED = ["dimensions", "bounds", "cities", "synthetic"]


def run() -> None:
    rated, votes = read_parquet(paths.RATED_IMAGES), read_parquet(paths.RATED_VOTES)
    prepared = prepare(rated, votes, PhotoSettings.load())

    manifest = prepared.manifest
    left_out = [f"{city} is left out: {why}." for city, why in prepared.cities_left_out.items()]
    # First, since these lines explain the error if no city is left.
    for line in (*describe_fates(manifest), *left_out, *prepared.caveats()):
        log.info(line)
    dataset = prepared.dataset
    with atomic(paths.PREPARED) as draft:
        write_parquet(draft / paths.IMAGES.name, prepared.images)
        write_parquet(draft / paths.VOTES.name, prepared.votes)
        write_parquet(draft / paths.MANIFEST.name, manifest)
        write_parquet(draft / paths.SIGNATURES.name, prepared.signatures)
        write_csv(draft / paths.LEFT_OUT.name, manifest.loc[manifest["reason"].notna(), _LISTED])
        write_json(draft / paths.DATASET.name, {name: getattr(dataset, name) for name in _DESCRIBED})
    write_json(paths.SPLIT_SUMMARY, prepared.summary)
    log.info(
        f"{len(prepared.images):,} of {len(manifest):,} images are used; {paths.LEFT_OUT} lists the rest."
    )

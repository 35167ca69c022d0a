"""Where the lifelong study keeps its files, and the names that they share."""

from pathlib import Path

from streetshift.runtime.files import WORK

# From training outwards.
PARTITIONS = ("train", "val", "test")
VOTE_FIELDS = ["left", "right", "dimension", "outcome"]

DEMO = Path("data/demo/lifelong")

RATED = Path("data/prepared/ratings")
RATED_IMAGES = RATED / "images.parquet"
RATED_VOTES = RATED / "votes.parquet"

PREPARED = Path("data/prepared/lifelong")
IMAGES = PREPARED / "images.parquet"
VOTES = PREPARED / "votes.parquet"
MANIFEST = PREPARED / "manifest.parquet"
SIGNATURES = PREPARED / "signatures.parquet"
DATASET = PREPARED / "dataset.json"

REPORTS = Path("metrics/photos")
RATINGS_SUMMARY = REPORTS / "ratings.json"
SPLIT_SUMMARY = REPORTS / "split.json"
JUNK_VOTES = RATED / "junk_votes.csv"
LEFT_OUT = PREPARED / "left_out.csv"

PREDICTIONS = Path("data/predictions/lifelong/fits")
TIMINGS = WORK / "lifelong-timings"
HEADLINE = Path("data/predictions/lifelong/headline.json")
METHOD_MODELS = Path("models/lifelong/methods")
BEST_MODEL = Path("models/lifelong/best")
METRICS = Path("metrics/lifelong")
VALIDATION_SCORES = METRICS / "validation.json"

"""Where the learning stages read and write, relative to the project."""

from pathlib import Path

PREDICTIONS = Path("data/predictions/lifelong/fits")
HEADLINE = Path("data/predictions/lifelong/headline.json")
METHOD_MODELS = Path("models/lifelong/methods")
BEST_MODEL = Path("models/lifelong/best")
METRICS = Path("metrics/lifelong")
VALIDATION_SCORES = METRICS / "validation.json"

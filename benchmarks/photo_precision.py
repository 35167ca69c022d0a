"""Does bfloat16 change the results? Give it real photos: a manifest with `path`, `city` and scores.

Each method is cross-validated on the same five folds in both precisions. A third run scores bfloat16
features with the float32 model, as happens when a model moves to other hardware. Rounding sends a gradient
method down another path, as a new seed does, so it is the means over seeds that are compared.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from photo_inputs import SMALL, on_cpu, paper_settings

from streetshift.evaluation.scores import mean_spearman
from streetshift.lifelong.data.examples import Turn, labelled
from streetshift.lifelong.methods.base import recipe_for, seeds_for
from streetshift.lifelong.stream import absorb, new_learner, predict
from streetshift.runtime.hashing import file_sha256
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Encoding

FOLDS = 5
LARGEST_GAP = 0.005


def cross_validate(recipe, by_precision, seed):
    """Out-of-fold scores, by the precisions of training and of scoring."""
    count, dimensions = by_precision["float32"].labels.shape
    pairs = [("float32", "float32"), ("bfloat16", "bfloat16"), ("float32", "bfloat16")]
    scores = {pair: np.empty((count, dimensions)) for pair in pairs}
    for fold in range(FOLDS):
        held, learners = range(fold, count, FOLDS), {}
        for precision, examples in by_precision.items():
            learners[precision] = new_learner(recipe, dimensions, seed * FOLDS + fold)
            turn = Turn("all", examples[[row for row in range(count) if row not in held]], examples[[]])
            absorb(learners[precision], turn, seed * FOLDS + fold, on_cpu(precision))
        for trained, scored in pairs:
            photos = by_precision[scored][held].photos
            scores[trained, scored][held] = predict(learners[trained], photos, on_cpu(scored))
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("dimensions", nargs="+", help="The columns of scores.")
    parser.add_argument("--backbone", default=SMALL)
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    dimensions = arguments.dimensions
    images = pd.read_csv(arguments.manifest).dropna(subset=dimensions)
    images = images.sample(frac=1, random_state=0)
    paths = [arguments.manifest.parent.absolute() / path for path in images["path"]]
    images = images.assign(path=list(map(str, paths)), sha256=list(map(file_sha256, paths)))
    images = images.drop_duplicates("sha256")[: arguments.photos]
    images[dimensions] = images[dimensions].apply(lambda values: (values - values.min()) / np.ptp(values))
    by_precision = {}
    for precision in ("float32", "bfloat16"):
        photos = Embedder(Encoding(arguments.backbone, 224, 0), on_cpu(precision)).photos(images)
        by_precision[precision] = labelled(images, dimensions, {photo.sha256: photo for photo in photos})
    changes = {"backbone.name": arguments.backbone, "training.epochs": 10, "method.analytic.mirror": False}
    settings, gaps = paper_settings({f"lifelong.{key}": value for key, value in changes.items()}), []
    for method in ("analytic", "finetune", "hvsp_ll"):
        recipe = recipe_for(method, settings)
        runs = (cross_validate(recipe, by_precision, seed) for seed in seeds_for(recipe, arguments.seeds))
        found = np.array([[mean_spearman(x, images[dimensions]) for x in run.values()] for run in runs])
        print(f"Spearman of {method}, {len(images):,} photos, {arguments.backbone}, {len(found)} seeds")
        for name, values in zip(["float32", "bfloat16", "float32 model in bfloat16"], found.T, strict=True):
            print(f"    {values.mean():.4f} ({values.min():.4f} to {values.max():.4f})   {name}", flush=True)
        gaps.append(abs(found.mean(axis=0) - found[:, 0].mean()).max())
    if max(gaps) > LARGEST_GAP:
        raise SystemExit(f"bfloat16 moved a Spearman by {max(gaps):.4f}.")


if __name__ == "__main__":
    main()

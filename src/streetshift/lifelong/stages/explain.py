"""Explain some test photos tier by tier, and show each anchor by its top patches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import load_learner
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.methods.hvsp_ll import HvspLL
from streetshift.lifelong.paths import METHOD_MODELS, METRICS
from streetshift.lifelong.results.explanation import Explainer, draw_anchors, draw_photo, patch_in_context
from streetshift.runtime.files import atomic, write_csv
from streetshift.runtime.progress import log
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import Explain, LifelongSettings
from streetshift.vision.backbones.locate import locate
from streetshift.vision.embedding import Embedder

# Top patches among this many training photos are as telling as among all of them.
_MOST_PHOTOS_SEARCHED = 2000


@dataclass(frozen=True)
class Explanations:
    """Both are keyed by file name. A table's column `file` names the figure that a row belongs to."""

    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def run() -> None:
    settings = LifelongSettings.load()
    if "hvsp_ll" in settings.methods:
        learner = load_learner(METHOD_MODELS / "hvsp_ll")
        assert isinstance(learner, HvspLL)
        made = explain(learner, PhotoDataset.load(), settings.explain, Compute.load())
    else:
        log.info("Nothing to explain: hvsp_ll is not among lifelong.methods.")
        made = Explanations()
    with atomic(METRICS / "explanations") as folder:
        folder.mkdir()
        for name, figure in made.figures.items():
            # Without the library's version in the file, the same picture has the same hash.
            figure.savefig(folder / name, dpi=90, metadata={"Software": None})
        for name, table in made.tables.items():
            write_csv(folder / name, table)


def explain(learner: HvspLL, dataset: PhotoDataset, settings: Explain, compute: Compute) -> Explanations:
    drawing = _Drawing(learner, dataset, settings, compute)
    drawing.anchors()
    drawing.photos()
    return drawing.made


class _Drawing:
    def __init__(self, learner: HvspLL, dataset: PhotoDataset, settings: Explain, compute: Compute) -> None:
        self.learner, self.dataset, self.settings = learner, dataset, settings
        self.made = Explanations()
        self.embedder = Embedder(learner.recipe.encoding, compute)
        self.explainer = Explainer(learner.network.head)
        self.patch_size = locate(learner.recipe.backbone.name).stride
        self.images = dataset.images.set_index("sha256")
        self.note = " (synthetic data)" if dataset.synthetic else ""
        self.searched = self.embedder.photos(dataset.rows("train").head(_MOST_PHOTOS_SEARCHED))
        self.labels = {tier: self._labels(tier) for tier in learner.network.head.sizes}

    def anchors(self) -> None:
        shown = []
        for tier, anchors in self.explainer.top_patches(self.searched, self.settings.top_patches).items():
            file = f"anchors-{tier}.png"
            tiles: list[list[Image.Image]] = []
            for label, tops in zip(self.labels[tier], anchors, strict=True):
                tiles.append([])
                for rank, top in enumerate(tops, 1):
                    frame = self._frame(top.photo.sha256)
                    row, column = divmod(top.position, frame.width // self.patch_size)
                    tiles[-1].append(patch_in_context(frame, row, column, self.patch_size))
                    image_id = self.images.at[top.photo.sha256, "image_id"]
                    shown.append((file, tier, label, rank, image_id, top.photo.city, row, column))
            self.made.figures[file] = draw_anchors(f"Top patches{self.note}", self.labels[tier], tiles)
        self._tabulate("top_patches", shown, ["tier", "anchor", "rank", "image_id", "city", "row", "column"])

    def photos(self) -> None:
        """Cities take turns, and within a city the choice is by hash: no one picks good examples."""
        test, dimensions = self.dataset.rows("test"), self.dataset.dimensions
        chosen = test.loc[
            test.groupby("city").cumcount().sort_values(kind="stable").index[: self.settings.photos]
        ]
        shares, rated, patches = [], [], []
        for number, ((_, row), photo) in enumerate(
            zip(chosen.iterrows(), self.embedder.photos(chosen), strict=True), 1
        ):
            frame, file = self._frame(photo.sha256), f"photo-{number}.png"
            grid = (frame.height // self.patch_size, frame.width // self.patch_size)
            maps = {
                tier: x.reshape(-1, *grid).numpy() for tier, x in self.explainer.assignments(photo).items()
            }
            predicted = self.learner.predict([photo])[0].tolist()
            scores = {name: (row[name], score) for name, score in zip(dimensions, predicted, strict=True)}
            # The report names the photo and its city in text, since the picture's font lacks most scripts.
            self.made.figures[file] = draw_photo(
                f"Test photo {number}{self.note}", frame, maps, self.labels, scores
            )
            key = file, row["image_id"]
            rated += [(*key, photo.city, name, *pair) for name, pair in scores.items()]
            for tier, assignment in maps.items():
                labels, means = self.labels[tier], assignment.mean(axis=(1, 2)).astype(float).round(4)
                shares += [(*key, tier, *pair) for pair in zip(labels, means, strict=True)]
                strongest = np.ndenumerate(assignment.argmax(axis=0))
                patches += [(*key, tier, labels[anchor], *place) for place, anchor in strongest]
        self._tabulate("shares", shares, ["image_id", "tier", "anchor", "share"])
        self._tabulate("scores", rated, ["image_id", "city", "dimension", "human", "predicted"])
        self._tabulate("patches", patches, ["image_id", "tier", "anchor", "row", "column"])

    def _tabulate(self, name: str, rows: Sequence[tuple[object, ...]], columns: list[str]) -> None:
        table = pd.DataFrame(rows, columns=["file", *columns])
        self.made.tables[f"{name}.csv"] = table.assign(**synthetic_mark(self.dataset.synthetic))

    def _frame(self, sha256: str) -> Image.Image:
        return self.embedder.frame(Path(self.images.at[sha256, "path"]), sha256)

    def _labels(self, tier: str) -> list[str]:
        images, examples = self.dataset.images, {}
        for name, ids in self.settings.names.get(tier, {}).items():
            if unknown := sorted(set(ids) - set(images["image_id"])):
                raise UserError(f"lifelong.explain.names.{tier}.{name}: there is no image {unknown[0]}.")
            examples[name] = self.embedder.photos(images[images["image_id"].isin(ids)])
        return self.explainer.labels(tier, examples, self.searched)

"""Explain some test photos tier by tier, and show each anchor by its top patches."""

from pathlib import Path

import pandas as pd
from PIL import Image

from streetshift.errors import UserError
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.checkpoint import load_learner
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.embedding import Embedder
from streetshift.lifelong.explanation import Explainer
from streetshift.lifelong.figures import draw_anchors, draw_photo, patch_in_context
from streetshift.lifelong.methods.hvsp_ll import HvspLL
from streetshift.lifelong.paths import METHOD_MODELS, METRICS
from streetshift.runtime.files import atomic, write_csv
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import Explain, LifelongSettings
from streetshift.sources.synthetic import synthetic_mark

# Top patches among this many training photos are as telling as among all of them.
_MOST_PHOTOS_SEARCHED = 2000


def run() -> None:
    settings = LifelongSettings.load()
    with atomic(METRICS / "explanations") as folder:
        folder.mkdir()
        if "hvsp_ll" not in settings.methods:
            print("Nothing to explain: hvsp_ll is not among lifelong.methods.")
            return
        learner = load_learner(METHOD_MODELS / "hvsp_ll")
        assert isinstance(learner, HvspLL)
        drawing = _Drawing(folder, learner, Dataset.load(), settings.explain)
        drawing.anchors()
        drawing.photos()


class _Drawing:
    def __init__(self, folder: Path, learner: HvspLL, dataset: Dataset, settings: Explain) -> None:
        self.folder, self.learner, self.dataset, self.settings = folder, learner, dataset, settings
        self.embedder = Embedder(learner.encoding(learner.recipe), Compute.load())
        self.explainer = Explainer(learner.network.head)
        self.patch_size = locate(learner.recipe.backbone.name).stride
        self.paths = dataset.images.set_index("sha256")["path"]
        self.note = " (synthetic data)" if dataset.synthetic else ""
        self.searched = self.embedder.photos(dataset.rows("train").head(_MOST_PHOTOS_SEARCHED))
        self.labels = {tier: self._labels(tier) for tier in learner.network.head.sizes}

    def anchors(self) -> None:
        for tier, anchors in self.explainer.top_patches(self.searched, self.settings.top_patches).items():
            tiles = [
                [
                    patch_in_context(self._frame(top.photo.sha256), top.position, self.patch_size)
                    for top in tops
                ]
                for tops in anchors
            ]
            draw_anchors(
                self.folder / f"anchors-{tier}.png", f"Top patches{self.note}", self.labels[tier], tiles
            )

    def photos(self) -> None:
        """Cities take turns, and within a city the choice is by hash: no one picks good examples."""
        test, dimensions = self.dataset.rows("test"), self.dataset.dimensions
        chosen = test.loc[
            test.groupby("city").cumcount().sort_values(kind="stable").index[: self.settings.photos]
        ]
        shares, rated = [], []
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
            draw_photo(
                self.folder / file,
                f"{row['image_id']}, {photo.city}{self.note}",
                frame,
                maps,
                self.labels,
                scores,
            )
            rated += [(file, row["image_id"], name, *pair) for name, pair in scores.items()]
            shares += [
                {"file": file, "image_id": row["image_id"], "tier": tier, "anchor": label, "share": share}
                for tier, assignment in maps.items()
                for label, share in zip(self.labels[tier], assignment.mean(axis=(1, 2)).round(4), strict=True)
            ]
        mark, columns = (
            synthetic_mark(self.dataset.synthetic),
            ["file", "image_id", "dimension", "human", "predicted"],
        )
        write_csv(self.folder / "shares.csv", pd.DataFrame(shares).assign(**mark))
        write_csv(self.folder / "scores.csv", pd.DataFrame(rated, columns=columns).assign(**mark))

    def _frame(self, sha256: str) -> Image.Image:
        return self.embedder.frame(Path(self.paths[sha256]), sha256)

    def _labels(self, tier: str) -> list[str]:
        images, examples = self.dataset.images, {}
        for name, ids in self.settings.names.get(tier, {}).items():
            if unknown := sorted(set(ids) - set(images["image_id"])):
                raise UserError(f"lifelong.explain.names.{tier}.{name}: there is no image {unknown[0]}.")
            examples[name] = self.embedder.photos(images[images["image_id"].isin(ids)])
        return self.explainer.labels(tier, examples, self.searched)

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelong_data.support import DEFAULTS, fates, prepared_images

from streetshift.datasets.demo.scenes import (
    TASTE,
    TRAITS,
    CityStyle,
    Traits,
    draw_scene,
    imagine_streets,
    write_survey,
)
from streetshift.lifelong import paths
from streetshift.lifelong.stages import demo
from streetshift.project.params import write_params
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.settings.base import PARAMS


def test_the_real_reader_recovers_what_was_drawn():
    write_params(PARAMS, {"photos": DEFAULTS.model_dump(mode="json")})
    demo.run()
    images = prepared_images()

    streets = imagine_streets(DEFAULTS.demo).set_index("id")
    assert (images[TASTE.columns].corrwith(streets[TRAITS] @ TASTE, method="spearman") > 0.85).all()
    assert images[TASTE.columns].isna().mean().between(0.01, 0.06).all()
    assert images.groupby("city")[TASTE.columns].mean().std().mean() > 0.02
    assert (fates() == "identical_image").sum() == 4
    assert sorted(pd.read_csv(paths.JUNK_VOTES)["row"]) == [1, 2, 3]
    assert read_json(paths.DATASET)["cities"] == [f"Synthetic 0{number}" for number in (1, 2, 3, 4)]
    assert read_json(paths.DATASET)["synthetic"] is True
    assert read_json(paths.RATINGS_SUMMARY)["data"] == read_json(paths.SPLIT_SUMMARY)["data"] == "synthetic"


def test_the_seed_alone_decides_the_survey():
    def survey(name, seed):
        write_survey(
            Path(name), DEFAULTS.demo.model_copy(update={"seed": seed, "cities": 1, "images_per_city": 10})
        )
        return [file_sha256(path) for path in files_under([Path(name)])]

    assert survey("a", 0) == survey("b", 0) != survey("c", 1)


def is_leaf(pixels):
    return (pixels[..., 1] > 1.3 * pixels[..., 0]) & (pixels[..., 1] > 1.3 * pixels[..., 2])


# A plain measurement of the picture that must rise with each trait.
MEASURES = {
    "greenery": lambda pixels: is_leaf(pixels).mean(),
    "height": lambda pixels: (pixels[60:100] != pixels[0, 0]).any(axis=2).mean(),
    "upkeep": lambda pixels: -(pixels[245:].max(axis=2) < 45).mean(),
    "people": lambda pixels: (np.ptp(pixels[216:226], axis=2) > 100).mean(),
    "colourfulness": lambda pixels: np.ptp(pixels[120:200], axis=2).mean(),
    "daylight": lambda pixels: pixels.mean(),
}


@pytest.mark.parametrize("trait", TRAITS)
def test_every_trait_that_sways_voters_can_be_seen(trait):
    def measure(level):
        traits = replace(Traits(*[0.5] * len(TRAITS)), **{trait: level})
        scene = draw_scene(traits, CityStyle(0.95, False, 70), np.random.default_rng(0))
        return MEASURES[trait](np.asarray(scene, dtype=float))

    assert measure(0.0) < measure(0.5) < measure(1.0)

import pandas as pd
from lifelong.toys import CITIES, CPU, DIMENSIONS

from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.stages.folds import compare
from streetshift.settings.lifelong import Folds


def test_copies_in_other_blocks_add_nothing_to_the_score(recipe, drawn):
    def scored(images):
        dataset = PhotoDataset(images, DIMENSIONS, {}, CITIES, synthetic=True)
        return compare(
            {"probe": recipe("probe")}, dataset, Folds(run=[], count=3, repeats=1, block_m=500), CPU
        )

    originals = drawn.assign(copy_group=drawn["image_id"].where(drawn.index % 2 == 0))
    copies = originals.dropna(subset="copy_group")
    copies = copies.assign(image_id=copies["image_id"] + "-copy", lat=copies["lat"] + 0.1)
    pd.testing.assert_frame_equal(scored(pd.concat([originals, copies], ignore_index=True)), scored(drawn))

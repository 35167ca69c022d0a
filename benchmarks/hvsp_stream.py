"""A whole HVSP-LL stream, against Algorithm 1 as written, which runs the backbone on every batch.

Ours is the stage `lifelong fit hvsp_ll` in a new process, from an empty token cache: start-up, embedding,
30 epochs a city with DINOv2-Base, buffers, checkpoints and predictions. The baseline would take hours, so a
slice of it is timed on every core, and multiplied by the photos that our run put through its network. The
answers are both sides' scores for test photos, from the weights that ours learnt.
"""

import time
from collections import Counter

import pandas as pd
from harness import compare, measure
from photo_inputs import BASE, DIMENSIONS, PRECISIONS, draw_photos, make_project, scratch

CITIES, PHOTOS_A_CITY = 4, 40
# The paper's buffer of 2,000 would hold all of so small a stream.
SETTINGS = {"lifelong.training.buffer.size": 40, "lifelong.stream.degraded_share": 0}
FRAME = (266, 196)
SLICE = 8


def ours(launched):
    import torch

    from streetshift.lifelong.methods.networks import PivotingNetwork
    from streetshift.lifelong.stages import fit

    passes, shares = Counter(), PivotingNetwork.shares

    def counted(network, photos):
        passes["training" if torch.is_grad_enabled() else "inference"] += len(photos)
        return shares(network, photos)

    PivotingNetwork.shares = counted
    fit.run("hvsp_ll")
    return time.time() - launched, passes


def baseline(rows, passes):
    import torch
    from plain_photos import as_written, at_best_batch_size, decode, on_every_core, plain_step, pretrained

    from streetshift.lifelong.checkpoint import load_learner
    from streetshift.lifelong.paths import METHOD_MODELS

    on_every_core()
    backbone, network = pretrained(BASE), load_learner(METHOD_MODELS / "hvsp_ll").network.eval()
    paths, labels = rows["path"].tolist(), torch.tensor(rows[DIMENSIONS].to_numpy("float32"))

    def patches(batch):
        return backbone(decode(batch, FRAME)).last_hidden_state[:, 1:]

    inference, _ = at_best_batch_size(lambda batch: as_written(network, patches(batch)), paths, (SLICE,))
    optimiser = torch.optim.AdamW(network.train().parameters(), 5e-4)
    start = time.perf_counter()
    z = patches(paths)
    embedding = time.perf_counter() - start
    with torch.no_grad():
        scores = as_written(network.eval(), z).numpy()
    # A whole batch, so that AdamW weighs no more than it should.
    z, labels, start = z.repeat(64 // SLICE, 1, 1), labels.repeat(64 // SLICE, 1), time.perf_counter()
    plain_step(network.train(), optimiser, z, labels)
    training = min(embedding / SLICE, inference) + (time.perf_counter() - start) / 64
    return training * passes["training"] + inference * passes["inference"], scores


def our_scores(rows):
    from streetshift.lifelong.paths import PREDICTIONS

    table = pd.read_parquet(PREDICTIONS / "hvsp_ll.parquet").query(f"stream == 'main' and step == {CITIES}")
    return table.set_index("image_id").loc[rows["image_id"]].filter(like="score:").to_numpy()


if __name__ == "__main__":
    with scratch() as folder:
        images = draw_photos(folder / "photos", CITIES, PHOTOS_A_CITY)
        rows = images.query("partition == 'test'")[:SLICE]
        for precision, allowed in zip(PRECISIONS, (0.05, 1e-3), strict=True):
            make_project(images, SETTINGS | {"compute.precision": precision})
            whole = measure(ours, time.time())
            plain = measure(baseline, rows, whole.answer)
            gap = abs(plain.answer - our_scores(rows)).max()
            scale = "{training:,} photos in training and {inference:,} outside it".format(**whole.answer)
            work = f"A stream of {len(images)} photos, {precision} (baseline: a slice, scaled to {scale})"
            compare(work, whole, plain, f"scores within {gap:.1g}", agrees=gap < allowed)

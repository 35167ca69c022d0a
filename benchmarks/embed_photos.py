"""Embedding 640 x 480 JPEGs with DINOv2-Base, decoding included, against transformers in float32.

Both sides have every core, and the baseline its best batch size. Ours also hashes the photos and writes the
token cache. The answers are the pooled features of the same photos.
"""

import time
from dataclasses import replace

import numpy as np
from harness import compare, measure, measure_command
from joblib import cpu_count
from photo_inputs import BASE, draw_photos, make_project, on_cpu, scratch

FRAME = (266, 196)
COMPARED = 4
LEAST_COSINE = {"bfloat16": 0.998, "float32": 0.99999}


def ours(images, precision):
    from streetshift.vision.embedding import Embedder
    from streetshift.vision.tokens import Encoding

    embedder = Embedder(Encoding(BASE, 224, 0), on_cpu(precision))
    # A photo of each city starts every worker.
    embedder.photos(images[-cpu_count() :])
    start = time.perf_counter()
    photos = embedder.photos(images[: -cpu_count()])
    seconds = (time.perf_counter() - start) / len(photos)
    return seconds, np.stack([photo.features["summary"].float().flatten() for photo in photos[:COMPARED]])


def baseline(paths, launched):
    from plain_photos import at_best_batch_size, decode, on_every_core, pretrained

    from streetshift.vision.backbones.base import pool

    on_every_core()
    model = pretrained(BASE)
    starting = time.time() - launched

    def embed(batch):
        return model(decode(batch, FRAME)).last_hidden_state

    seconds, size = at_best_batch_size(embed, paths, (1, 4, 16))
    return seconds, (pool(embed(paths[:COMPARED])).flatten(1).numpy(), size, starting)


def cached_against_baseline(images):
    from plain_photos import decode, pretrained

    from streetshift.vision.backbones.base import pool
    from streetshift.vision.embedding import Embedder
    from streetshift.vision.tokens import Encoding

    cached = Embedder(Encoding(BASE, 224, 0), on_cpu("bfloat16")).cache.read(images["sha256"])
    found = np.stack([cached[sha256]["summary"].float().flatten() for sha256 in images["sha256"]])
    expected = pool(pretrained(BASE)(decode(images["path"], FRAME)).last_hidden_state)
    return 0.0, cosine(found, expected.flatten(1).numpy())


def cosine(ours, theirs):
    return ((ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min()


if __name__ == "__main__":
    with scratch() as folder:
        images = draw_photos(folder / "photos", cpu_count(), 17)
        plain = measure(baseline, images["path"].tolist(), time.time())
        expected, size, starting = plain.answer
        for precision, least in LEAST_COSINE.items():
            steady = measure(ours, images, precision)
            near = cosine(steady.answer, expected)
            work = f"Embedding a photo, {precision} (baseline in batches of {size})"
            compare(work, steady, plain, f"least cosine {near:.5f}", agrees=near > least)

        for each in (4, 64):
            images = draw_photos(folder / f"photos-{each}", cpu_count(), each, seed=each)
            make_project(images, {"compute.precision": "bfloat16"})
            whole = measure_command(["streetshift", "lifelong", "embed"])
            scaled = replace(plain, seconds=starting + len(images) * plain.seconds)
            near = measure(cached_against_baseline, images[:COMPARED]).answer
            work = f"`lifelong embed`, {len(images)} photos, bfloat16 (baseline: its start-up and rate)"
            compare(work, whole, scaled, f"least cosine {near:.5f}", agrees=near > LEAST_COSINE["bfloat16"])

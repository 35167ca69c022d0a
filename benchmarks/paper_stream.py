"""An EXTRAPOLATION to the paper's stream, from slices timed on this machine's GPU, or else its CPU.

The stream is 184,000 panoramas in 12 cities, 70% of them for training, with DINOv2-Base, 30 epochs and a
buffer of 2,000: one seed. Start-up, checkpoints and reading 72 GB of tokens from disk are left out.
"""

import math
import time

import torch
from harness import measure
from joblib import cpu_count
from photo_inputs import BASE, DIMENSIONS, draw_photos, paper_settings, scratch

from streetshift.lifelong.data.examples import Examples
from streetshift.lifelong.methods.base import recipe_for
from streetshift.lifelong.methods.buffers import cover
from streetshift.lifelong.stream import new_learner
from streetshift.runtime.device import autocast, pick_device, pick_dtype
from streetshift.settings.compute import Compute
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Encoding, Photo

PHOTOS, CITIES = 184_000, 12
TRAIN, HELD = round(0.7 * PHOTOS / CITIES), round(0.15 * PHOTOS / CITIES)
COMPUTE = Compute(device="auto", precision="auto", workers=0)
DEVICE = pick_device(COMPUTE.device)
ON_GPU = DEVICE.type == "cuda"


def seconds_of(work, repeats=1):
    def now():
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    for _ in range(repeats):
        work()
    return (now() - start) / repeats


def embedding(images):
    embedder, warm = Embedder(Encoding(BASE, 224, 0), COMPUTE), cpu_count()
    embedder.photos(images[:warm])
    return seconds_of(lambda: embedder.photos(images[warm:])) / len(images[warm:]) * PHOTOS, None


def learning():
    torch.set_num_threads(1)
    learner = new_learner(recipe_for("hvsp_ll", paper_settings()), len(DIMENSIONS), seed=0).to(DEVICE)
    loop, kept, optimiser = learner.loop, learner.rehearsal_size, learner.optimiser()
    dtype = torch.bfloat16 if pick_dtype(DEVICE, COMPUTE.precision) == torch.bfloat16 else torch.float16
    tokens = torch.randn(400, 1 + 11 * 22, 768).to(dtype)

    def examples(count, cities):
        photos = [Photo("", str(row % cities), {"tokens": tokens[row % len(tokens)]}) for row in range(count)]
        labelled = Examples.of(photos, torch.rand(count, len(DIMENSIONS)))
        return labelled.resident_on(DEVICE) if ON_GPU else labelled

    batch, steps = examples(loop.batch_size, 1), 0.0
    with autocast(DEVICE, COMPUTE.precision):
        # A step replays photos of every earlier city, so each city's steps are timed.
        for earlier in range(CITIES):
            if earlier:
                learner.rehearsal = examples(kept, earlier).with_recorded(torch.zeros(kept, len(DIMENSIONS)))
                learner.worst_city, learner.best_city = "0", str(earlier - 1)
            learner.train()
            seconds_of(lambda: learner.step(batch, optimiser), 100 if ON_GPU else 1)
            each = seconds_of(lambda: learner.step(batch, optimiser), 50 if ON_GPU else 3)
            steps += each * loop.epochs * math.ceil((TRAIN + len(learner.rehearsal)) / loop.batch_size)
        inferring = seconds_of(lambda: learner.predict(learner.rehearsal.photos[:640])) / 640
    # Validation and the buffer each epoch; the buffer's candidates; every city's test photos.
    inferred = CITIES * (loop.epochs * (HELD + loop.buffer.size) + TRAIN + kept + CITIES * HELD)
    shares = torch.cat([torch.randn(TRAIN + kept, anchors).softmax(dim=1) for anchors in (5, 9)], dim=1)
    cities = [*(list(range(first, kept, 5)) for first in range(5)), list(range(kept, kept + TRAIN))]
    choosing = CITIES * seconds_of(lambda: cover(shares, cities, kept, learner.options.floor_share))
    return 0.0, {"training steps": steps, "predictions": inferring * inferred, "buffers": choosing}


if __name__ == "__main__":
    with scratch() as folder:
        images = draw_photos(folder / "photos", cpu_count(), 129 if ON_GPU else 9, size=(2048, 1024))
        parts = {"embedding": measure(embedding, images).seconds, **measure(learning).answer}
    machine = torch.cuda.get_device_name(DEVICE) if ON_GPU else "no GPU"
    print(f"The paper's stream, EXTRAPOLATED from timed slices ({machine}, {cpu_count()} cores)")
    listed = ", ".join(f"{name} {seconds / 60:.1f}" for name, seconds in parts.items())
    print(f"    {sum(parts.values()) / 60:.0f} minutes: {listed}")

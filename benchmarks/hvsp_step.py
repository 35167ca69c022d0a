"""One HVSP-LL training step on 64 x 256 x 768 tokens, against equations 2 and 3 as written.

Each side has one thread, as a fit does, and is timed by it. A step is forward, loss, backward and AdamW. Ours
also gathers its batch from 16-bit tokens that no CPU cache could hold; the baseline's is ready in float32.
The answers are the first step's gradients.
"""

import statistics
import time

import torch
from harness import compare, measure
from photo_inputs import DIMENSIONS, PRECISIONS, paper_settings
from plain_photos import plain_step

from streetshift.lifelong.data.examples import Examples
from streetshift.lifelong.methods.base import recipe_for
from streetshift.lifelong.stream import new_learner
from streetshift.runtime.device import autocast
from streetshift.vision.tokens import Photo

BATCH, PATCHES, WIDTH = 64, 256, 768


def set_up(batches, stored=torch.float16):
    torch.set_num_threads(1)
    recipe = recipe_for("hvsp_ll", paper_settings())
    learner = new_learner(recipe, len(DIMENSIONS), seed=0)
    # It starts at zero, where no gradient would reach the head.
    torch.nn.init.normal_(learner.network.regressor.output.weight, std=0.1)

    def batch():
        tokens = (torch.randn(BATCH, 1 + PATCHES, WIDTH) + torch.randn(BATCH, 1, WIDTH)).bfloat16().to(stored)
        photos = [Photo("", "A", {"tokens": values}) for values in tokens]
        return Examples.of(photos, torch.rand(BATCH, len(DIMENSIONS)))

    return learner, [batch() for _ in range(batches)]


def timed(learner, step, count):
    learner.eval()
    step(0)
    gradients = torch.cat([weights.grad.flatten() for weights in learner.network.head.parameters()])
    learner.train()
    seconds = []
    for number in range(count):
        start = time.process_time()
        step(number)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds), gradients.numpy()


def ours(precision):
    learner, batches = set_up(4, torch.bfloat16 if precision == "bfloat16" else torch.float16)
    optimiser = learner.optimiser()
    with autocast(torch.device("cpu"), precision):
        return timed(learner, lambda number: learner.step(batches[number % 4], optimiser), 40)


def baseline():
    learner, (batch,) = set_up(1)
    z = torch.stack([photo.features["tokens"][1:] for photo in batch.photos]).float()
    optimiser = torch.optim.AdamW(learner.parameters(), 5e-4)
    return timed(learner, lambda _: plain_step(learner.network, optimiser, z, batch.labels), 3)


if __name__ == "__main__":
    written = measure(baseline)
    for precision, allowed in zip(PRECISIONS, (0.05, 1e-3), strict=True):
        folded = measure(ours, precision)
        gap = float(((folded.answer - written.answer) ** 2).sum() / (written.answer**2).sum()) ** 0.5
        agreement = f"gradients differ by {gap:.1e} of their length"
        compare(f"HVSP-LL step, {precision}", folded, written, agreement, agrees=gap < allowed)

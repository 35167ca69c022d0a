"""Baselines for the cases on photos: plain float32 PyTorch and transformers, as the papers describe them."""

import math
import time
from pathlib import Path

import torch
from joblib import cpu_count

from streetshift.lifelong.methods.gradient import perception_loss
from streetshift.vision.backbones.locate import locate
from streetshift.vision.photos import open_photo
from streetshift.vision.views import View, show, to_pixels


def on_every_core():
    """Whatever OMP_NUM_THREADS says."""
    torch.set_num_threads(cpu_count())


def pretrained(name):
    import transformers

    transformers.logging.disable_progress_bar()
    locate(name).download()
    return transformers.AutoModel.from_pretrained(locate(name).folder, dtype="float32").requires_grad_(False)


def decode(paths, frame):
    """By our own decoder, so that both sides see the same pixels at the same cost."""
    return torch.stack([to_pixels(show(open_photo(Path(p), 672), frame, View.PLAIN, 0)) for p in paths])


def as_written(network, z):
    """Scores by equations 2 and 3, term by term, from the weights of one of our networks."""
    representations = []
    for tier in network.head.tiers.values():
        queries, keys = z @ tier.query.T, tier.anchors @ tier.key.T
        alpha = torch.softmax(queries @ keys.T / math.sqrt(z.shape[-1]), dim=-1)
        representations.append((alpha @ tier.value(tier.anchors)).mean(dim=1))
    return network.regressor(torch.cat(representations, dim=1)).sigmoid()


def plain_step(network, optimiser, z, labels):
    optimiser.zero_grad()
    perception_loss(as_written(network, z), labels, 0.4).backward()
    optimiser.step()


@torch.inference_mode()
def at_best_batch_size(work, paths, sizes, least=4):
    """Seconds a photo of `work(paths)`, and the batch size that gave them."""
    work(paths[:1])
    seconds = {}
    for size in sizes:
        count = max(size, least)
        start = time.perf_counter()
        for first in range(0, count, size):
            work(paths[first : first + size])
        seconds[size] = (time.perf_counter() - start) / count
    best = min(seconds, key=seconds.get)
    return seconds[best], best

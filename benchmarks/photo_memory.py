"""Peak memory of embedding, training and scoring as the photos grow tenfold, and of the paper's index.

The backbone is one block of random weights, so that the run is short. Holding its tokens would still take
34 KB a photo.
"""

import hashlib
import time
from pathlib import Path

import pandas as pd
from harness import measure, measure_command, state
from photo_inputs import deploy, draw_photos, make_project, on_cpu, scratch

COUNTS = (600, 6000)
PAPERS_PHOTOS = 184_000


def save_backbone(folder):
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.Dinov2Config(hidden_size=64, num_hidden_layers=1, num_attention_heads=1)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return 0.0, None


def index(backbone):
    """Look up all of the paper's photos in a cache whose tokens are one number each."""
    import psutil
    import torch

    from streetshift.vision.embedding import Embedder
    from streetshift.vision.tokens import Encoding

    embedder = Embedder(Encoding(backbone, 28, 0), on_cpu("float32"))
    hashes = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(PAPERS_PHOTOS)]
    features = dict.fromkeys(["tokens", "summary"], torch.zeros(1, 1, dtype=torch.float16))
    for start in range(0, PAPERS_PHOTOS, 128):
        embedder.cache.write(dict.fromkeys(hashes[start : start + 128], features))
    images, process = pd.DataFrame({"sha256": hashes, "path": "", "city": "A"}), psutil.Process()
    before, start = process.memory_info(), time.perf_counter()
    photos = embedder.photos(images)
    seconds, after = time.perf_counter() - start, process.memory_info()
    return seconds, (after.rss - after.shared - before.rss + before.shared) / len(photos)


if __name__ == "__main__":
    with scratch() as folder:
        backbone = str(folder / "backbone")
        measure(save_backbone, backbone)
        settings = {"lifelong.backbone.name": backbone, "lifelong.stream.degraded_share": 0}
        settings |= {"lifelong.training.epochs": 1, "lifelong.training.buffer.size": 200}
        commands = {
            "lifelong embed": [],
            "lifelong fit": ["hvsp_ll"],
            "score": ["photos.csv", "--model=model", "--out=scores.csv"],
        }
        for count in COUNTS:
            images = draw_photos(folder / f"photos-{count}", 4, count // 4, size=(64, 48), seed=count)
            make_project(images, settings)
            images[["path"]].to_csv("photos.csv", index=False)
            if count == COUNTS[0]:
                measure(deploy, images[:40], backbone, Path("model"))
            for command, arguments in commands.items():
                run = measure_command(["streetshift", *command.split(), *arguments])
                state(f"`{command}`, {count:,} photos", run)
        found = measure(index, backbone)
        state(f"Opening {PAPERS_PHOTOS:,} cached photos", found, f"{found.answer:.0f} bytes a photo")

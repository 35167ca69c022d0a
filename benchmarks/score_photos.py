"""`score` on six dimensions, against the two usual designs, which have a network for each dimension.

The baselines are six ViT-B/16 at 384 pixels and six ResNet-50 at 224, in float32, on every core and at their
best batch size. Their weights are random, so only our answers can be checked: against the scores that the
model gave the same photos when it was trained, in float32. Photos are 640 x 480 JPEGs.
"""

import copy
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
from harness import compare, measure, measure_command
from joblib import cpu_count
from photo_inputs import BASE, DIMENSIONS, PRECISIONS, SMALL, deploy, draw_photos, on_cpu, scratch

KNOWN = 12
# Of a scale from 0 to 1.
LARGEST_GAP = {"bfloat16": 0.03, "float32": 1e-4}


def baseline(design, paths, launched):
    import torch
    import transformers
    from plain_photos import at_best_batch_size, decode, on_every_core

    on_every_core()
    vit = design == "ViT-B/16"
    config = transformers.ViTConfig(image_size=384) if vit else transformers.ResNetConfig()
    make = transformers.AutoModelForImageClassification.from_config
    # Loading saved weights would be quicker than drawing them, so making the networks is not counted.
    starting = time.time() - launched
    layout = torch.contiguous_format if vit else torch.channels_last
    network = make(config).eval().to(memory_format=layout)
    networks = [network, *(copy.deepcopy(network) for _ in DIMENSIONS[1:])]

    def scorer(networks):
        def score(batch):
            pixels = decode(batch, (384, 384) if vit else (224, 224)).contiguous(memory_format=layout)
            return [network(pixels).logits for network in networks]

        return score

    _, size = at_best_batch_size(
        scorer(networks[:1]), paths, (1, 2, 4) if vit else (1, 4, 8, 16), 2 if vit else 8
    )
    seconds, _ = at_best_batch_size(scorer(networks), paths, (size,), least=2 if vit else 16)
    return seconds, (size, starting)


def ours(paths, model, precision):
    from streetshift.use import score as scoring

    photos, part = pd.DataFrame({"path": paths}), scoring._PHOTOS_A_PART
    # Parts of one photo start every worker.
    scoring._PHOTOS_A_PART = 1
    scoring.score(photos[: 2 * cpu_count()], model, on_cpu(precision))
    scoring._PHOTOS_A_PART = part
    start = time.perf_counter()
    scores = scoring.score(photos, model, on_cpu(precision)).scores
    return (time.perf_counter() - start) / len(paths), scores[DIMENSIONS].to_numpy()


def against(work, ours, baselines, expected, precision):
    gap = abs(ours.answer[:KNOWN] - expected).max()
    for design, plain in baselines.items():
        remark = f"scores within {gap:.1g}"
        compare(f"{work}, against {design}", ours, plain, remark, agrees=gap < LARGEST_GAP[precision])


def whole_command(paths, model):
    pd.DataFrame({"path": paths}).to_csv("photos.csv", index=False)
    options = ["--model", model, "--out=scores.csv", "--device=cpu", "--precision=bfloat16"]
    whole = measure_command(["streetshift", "score", "photos.csv", *options])
    return replace(whole, answer=pd.read_csv("scores.csv")[DIMENSIONS].to_numpy())


if __name__ == "__main__":
    with scratch() as folder:
        images = draw_photos(folder / "photos", 1, 64 * cpu_count())
        paths, rates = images["path"].tolist(), {}
        for design in ("ViT-B/16", "ResNet-50"):
            plain = measure(baseline, design, paths, time.time())
            rates[f"six {design} in batches of {plain.answer[0]}"] = plain
        for backbone in (BASE, SMALL):
            model = Path(backbone).name
            expected = measure(deploy, images[:KNOWN], backbone, Path(model)).answer
            for precision in PRECISIONS:
                steady = measure(ours, paths[: 32 * cpu_count()], model, precision)
                against(f"Scoring a photo, {model}, {precision}", steady, rates, expected, precision)
            for count in (KNOWN, len(paths)):
                scaled = {
                    f"the start-up and rate of {design}": replace(
                        plain, seconds=plain.answer[1] + count * plain.seconds
                    )
                    for design, plain in rates.items()
                }
                whole = whole_command(paths[:count], model)
                against(f"`score`, {count} photos, {model}, bfloat16", whole, scaled, expected, "bfloat16")

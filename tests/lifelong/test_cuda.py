"""Every method on a GPU, against the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lifelong.toys import CPU

from streetshift.evaluation.scores import spearman
from streetshift.lifelong.checkpoint import load_learner, save_learner
from streetshift.lifelong.methods import METHODS
from streetshift.lifelong.stream import absorb, new_learner, predict
from streetshift.vision.embedding import Embedder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
either_precision = pytest.mark.parametrize("precision", ["float32", "bfloat16"])


def on_gpu(precision):
    return CPU.model_copy(update={"device": "cuda", "precision": precision})


@either_precision
@pytest.mark.parametrize("method", ["analytic", "resnet50", "swin_b", "dualprompt"])
def test_a_gpu_embeds_as_the_cpu_does(method, precision, recipe, drawn):
    encoding = recipe(method).encoding

    def embed(compute):
        embedder = Embedder(encoding, compute)
        return embedder.embed((path, embedder.frame(Path(path))) for path in drawn["path"][:40])

    expected, found = embed(CPU), embed(on_gpu(precision))
    for path, fields in expected.items():
        for name, values in fields.items():
            error = (found[path][name].float() - values.float()).norm() / values.float().norm()
            assert error < (0.002 if precision == "float32" else 0.03), name


@either_precision
@pytest.mark.parametrize("method", METHODS)
def test_a_model_learns_on_a_gpu_and_scores_alike_without_one(method, precision, recipe, embedded, workspace):
    (turns, test), compute = embedded(recipe(method)), on_gpu(precision)
    learner = new_learner(recipe(method), 2, seed=0)
    for turn in turns:
        absorb(learner, turn, 0, compute)
        save_learner(workspace / "model", learner, {})
        learner = load_learner(workspace / "model")
    scores = predict(learner, test.photos, compute)
    assert spearman(scores[:, 0], test.labels[:, 0]) > 0.6
    on_cpu = predict(load_learner(workspace / "model"), test.photos, CPU)
    np.testing.assert_allclose(scores, on_cpu, atol=0.002 if precision == "float32" else 0.03)

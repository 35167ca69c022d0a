"""The neural methods on a GPU, against the CPU."""

import numpy as np
import pytest
import torch

from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitting import plan_method, run_fits

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
NEURAL = ["direct", "augmentation", "dann", "moment_alignment", "conditional_adapter", "local", "ensemble"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("method", NEURAL)
def test_a_gpu_predicts_as_the_cpu_does(project, method, precision):
    settings, dataset = TransferSettings.load(), TableDataset.load()

    def predictions(device, precision):
        compute = Compute(device=device, precision=precision, workers=1)
        fits = list(plan_method(settings, compute, dataset, method, tasks=["green_view"]))
        return run_fits(fits[:1], dataset, method, workers=1)[0].predictions["value"].to_numpy()

    assert np.corrcoef(predictions("cpu", "float32"), predictions("cuda", precision))[0, 1] > 0.95

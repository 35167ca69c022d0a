"""PyTorch's fused Adam kernel, without the optimiser class around it.

On a network this small the class costs three times as much as the kernel, and it imports the
compiler stack, which takes longer than a short fit.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor


class Adam:
    def __init__(self, parameters: Sequence[Tensor], weight_decay: float) -> None:
        self._parameters = list(parameters)
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = torch.zeros((), device=parameters[0].device)

    def step(self, learning_rate: float) -> None:
        """Call this with gradient tracking off."""
        self._steps.add_(1)
        torch._fused_adam_(
            self._parameters,
            [cast(Tensor, parameter.grad) for parameter in self._parameters],
            self._means,
            self._squares,
            [],
            [self._steps] * len(self._parameters),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

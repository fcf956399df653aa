"""SGD with momentum, through torch.optim's functional API.

The class `torch.optim.SGD` imports `torch._dynamo`, which takes 1.5 s: half as long as a whole
small clean. The function that it calls does not.
"""

from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor
from torch.optim.sgd import sgd

MOMENTUM = 0.9


class ParameterGroup(TypedDict):
    params: list[Tensor]
    lr: float


class FunctionalSgd:
    """`param_groups` is laid out as in `torch.optim`, which is all that `GradScaler` reads."""

    def __init__(self, param_groups: Sequence[ParameterGroup], weight_decay: float) -> None:
        self.param_groups = param_groups
        self.momentum_buffers = [
            [torch.zeros_like(parameter) for parameter in group["params"]] for group in param_groups
        ]
        self._weight_decay = weight_decay

    @torch.no_grad()
    def apply_gradients(self, learning_rate_factor: float) -> None:
        for group, buffers in zip(self.param_groups, self.momentum_buffers, strict=True):
            updates = [
                (parameter, parameter.grad, buffer)
                for parameter, buffer in zip(group["params"], buffers, strict=True)
                if parameter.grad is not None
            ]
            sgd(
                params=[parameter for parameter, _, _ in updates],
                d_p_list=[gradient for _, gradient, _ in updates],
                momentum_buffer_list=[buffer for _, _, buffer in updates],
                lr=learning_rate_factor * group["lr"],
                momentum=MOMENTUM,
                weight_decay=self._weight_decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
                foreach=True,
            )

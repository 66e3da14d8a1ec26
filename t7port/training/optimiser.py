"""torch's update rules, called as functions. Its `Optimizer` class spends a second importing the compiler."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from t7port.config.options import Options

Slot = dict[str, Tensor]  # what the rule remembers of one parameter
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Optimiser:
    def __init__(self, parameters: list[nn.Parameter], slots: list[Slot], options: Options, fused: bool) -> None:
        self.parameters, self.slots, self.options, self.fused = parameters, slots, options, fused
        self.param_groups = [{"params": parameters}]  # for GradScaler

    def step(self, learning_rate: float, weight_decay: float) -> None:
        learning = [(p, slot) for p, slot in zip(self.parameters, self.slots) if p.grad is not None]
        # SGD's first step takes the gradient as it is, so layers that start late are a group of their own.
        for group in [[pair for pair in learning if bool(pair[1]) == started] for started in (True, False)]:
            if group:
                parameters, slots = map(list, zip(*group))
                rule = self._sgd if self.options.optimizer == "sgd" else self._adam
                with torch.no_grad():
                    rule(parameters, slots, lr=learning_rate, weight_decay=weight_decay, fused=self.fused)

    def _sgd(self, parameters: list[Any], slots: list[Slot], **settings: Any) -> None:
        options, velocities = self.options, [slot.get("momentum_buffer") for slot in slots]
        default = 0.0 if options.nesterov else options.momentum
        settings["dampening"] = default if options.dampening is None else options.dampening
        settings.update(momentum=options.momentum, nesterov=options.nesterov, maximize=False)
        sgd(parameters, [p.grad for p in parameters], velocities, **settings)
        for slot, velocity in zip(slots, velocities):
            if velocity is not None:
                slot["momentum_buffer"] = velocity

    def _adam(self, parameters: list[Any], slots: list[Slot], **settings: Any) -> None:
        for parameter, slot in zip(parameters, slots):
            if not slot:
                slot.update(exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
            slot["step"] = slot.get("step", torch.zeros(())).to(parameter.device if self.fused else "cpu")
        means, squares, steps = ([slot[name] for slot in slots] for name in ("exp_avg", "exp_avg_sq", "step"))
        settings.update(ADAM, decoupled_weight_decay=self.options.optimizer == "adamw")
        adam(parameters, [p.grad for p in parameters], means, squares, [], steps, **settings)

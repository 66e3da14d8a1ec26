"""torch's update rules, called as functions.

Its `Optimizer` classes import the compiler, which takes 0.8 s: half as long again until a run's first batch.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from t7port.config.training import OptimiserOptions
from t7port.models.formats.checkpoint import State
from t7port.training.parallel import laid_out_like, whole

ParameterState = dict[str, Tensor]  # what the rule remembers of one parameter, under torch's names
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Optimiser:
    def __init__(
        self, parameters: dict[str, nn.Parameter], saved: State, options: OptimiserOptions, fused: bool
    ) -> None:
        """`saved` is an earlier `state()`. That of another rule is of no use, and is dropped."""
        self.parameters, self.options, self.fused = parameters, options, fused
        self.param_groups = [{"params": list(parameters.values())}]  # for GradScaler
        self.states: dict[str, ParameterState] = {name: {} for name in parameters}
        if saved.get("kind") == options.optimizer:
            for name, state in saved["state"].items():
                for key, value in state.items():
                    self.states[name][key] = value.clone() if key == "step" else laid_out_like(parameters[name], value)

    def state(self) -> State:
        states = {name: {key: whole(value) for key, value in state.items()} for name, state in self.states.items()}
        return {"kind": self.options.optimizer, "state": states}

    @torch.no_grad()
    def step(self, learning_rate: float, weight_decay: float) -> None:
        learning = [name for name, parameter in self.parameters.items() if parameter.grad is not None]
        # SGD's first step takes the gradient as it is, so layers that start late are a group of their own.
        started = [name for name in learning if self.states[name]]
        starting = [name for name in learning if not self.states[name]]
        rule = self._sgd if self.options.optimizer == "sgd" else self._adam
        for names in (started, starting):
            if names:
                parameters, states = [self.parameters[name] for name in names], [self.states[name] for name in names]
                rule(parameters, states, lr=learning_rate, weight_decay=weight_decay, fused=self.fused)

    def _sgd(self, parameters: list[Any], states: list[ParameterState], **settings: Any) -> None:
        options, velocities = self.options, [state.get("momentum_buffer") for state in states]
        default = 0.0 if options.nesterov else options.momentum
        settings["dampening"] = default if options.dampening is None else options.dampening
        settings.update(momentum=options.momentum, nesterov=options.nesterov, maximize=False)
        sgd(parameters, [p.grad for p in parameters], velocities, **settings)
        for state, velocity in zip(states, velocities):
            if velocity is not None:
                state["momentum_buffer"] = velocity

    def _adam(self, parameters: list[Any], states: list[ParameterState], **settings: Any) -> None:
        for parameter, state in zip(parameters, states):
            if not state:
                state.update(exp_avg=torch.zeros_like(parameter), exp_avg_sq=torch.zeros_like(parameter))
            state["step"] = state.get("step", torch.zeros(())).to(parameter.device if self.fused else "cpu")
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        rule = adamw if self.options.optimizer == "adamw" else adam
        rule(parameters, [p.grad for p in parameters], means, squares, [], steps, **ADAM, **settings)

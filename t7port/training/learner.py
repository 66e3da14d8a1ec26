"""A network with all that trains it: optimiser, loss scaling, weight average and ranks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from t7port.config.options import Options
from t7port.models.fast import rewrites as speed
from t7port.models.formats.checkpoint import SHARD, State
from t7port.models.formats.tree import Tree, from_tree, to_tree
from t7port.models.layers import BatchNorm, Dropout, leaves
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import Ranks
from t7port.training.optimiser import Optimiser
from t7port.training.sync_norm import synchronise


def n_trainable(options: Options, epoch: int) -> int:
    """How many of the last modules with parameters learn in `epoch`; 0 for all."""
    if options.freeze_epochs:
        return (options.freeze_params or 1) if epoch <= options.freeze_epochs else 0
    return options.freeze_params


def whole(tensor: Any) -> Tensor:
    """A tensor, joined from the ranks if it is sharded."""
    return tensor.detach().full_tensor() if hasattr(tensor, "full_tensor") else tensor.detach()


def own_part(tensor: Any) -> Any:
    return {SHARD: tensor.detach().to_local().clone()} if hasattr(tensor, "to_local") else tensor.detach()


def _laid_out_like(model: Any, values: Tensor) -> Tensor:
    if hasattr(model, "device_mesh"):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(values.to(model.dtype), model.device_mesh, model.placements, src_data_rank=None)
    return torch.empty_like(model, requires_grad=False).copy_(values.detach())


def _tensors(network: nn.Module) -> list[Tensor]:
    return [*network.parameters(), *network.buffers()]


class Learner:
    """Made from a checkpoint's state, for the epochs in which the same modules are frozen as in `epoch`."""

    def __init__(self, state: State, options: Options, epoch: int, hardware: Hardware, ranks: Ranks) -> None:
        self.options, self.hardware, self.ranks = options, hardware, ranks
        self.sharded = options.model_parallel and ranks.count > 1
        self.network = from_tree(state["network"]).to(hardware.device).train()
        self.n_trainable = n_trainable(options, epoch)
        for layer in self._layers()[: -self.n_trainable]:
            layer.requires_grad_(False)
        for layer in leaves(self.network):
            layer.train(not (options.freeze_bn and isinstance(layer, BatchNorm)))
        self.dropouts = [layer for layer in leaves(self.network) if isinstance(layer, Dropout) and layer.p]
        if not self.sharded:  # FSDP cuts contiguous parameters only
            speed.lay_out(self.network)
        if options.sync_bn and ranks.count > 1:
            synchronise(self.network)
        speed.for_training(self.network, options.compile)
        self._parallel = self._spread()
        self.forward: Any = torch.compile(self._parallel) if options.compile else self._parallel
        self.optimiser = self._optimiser(state.get("optimiser", {}))
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.half == torch.float16)
        if state.get("scaler") and self.scaler.is_enabled():
            self.scaler.load_state_dict(state["scaler"])
        self.average: list[Tensor] = []
        if options.ema and "network_ema" in state:
            saved = _tensors(from_tree(state["network_ema"]))
            self.average = [_laid_out_like(*pair) for pair in zip(_tensors(self.network), saved, strict=True)]

    def _layers(self) -> list[nn.Module]:
        return [layer for layer in leaves(self.network) if any(True for _ in layer.parameters())]

    def _spread(self) -> Any:
        if self.sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import fully_shard

            mesh = init_device_mesh(self.hardware.device.type, (self.ranks.count,))
            stages = [part for part in self.network if isinstance(part, nn.Sequential) and list(part.parameters())]
            for part in (*stages, self.network):
                fully_shard(part, mesh=mesh, reshard_after_forward=True)
        elif self.ranks.count > 1:
            # The first rank's running statistics are the ones that count; they are sent before validation.
            return nn.parallel.DistributedDataParallel(self.network, forward_sync_buffers=False)
        return self.network

    def _optimiser(self, saved: State) -> Optimiser:
        parameters = list(self.network.parameters())
        stored = saved["slots"] if saved.get("kind") == self.options.optimizer else [{}] * len(parameters)
        slots = [
            {name: value.clone() if name == "step" else _laid_out_like(p, value) for name, value in slot.items()}
            for p, slot in zip(parameters, stored, strict=True)
        ]
        return Optimiser(parameters, slots, self.options, fused=self.options.precision == "fp32" and not self.sharded)

    @contextmanager
    def gathering_gradients(self, updates: bool) -> Iterator[None]:
        """Around a forward and backward pass. Ranks exchange gradients only if an update follows."""
        wait = not updates and isinstance(self._parallel, nn.parallel.DistributedDataParallel)
        with self._parallel.no_sync() if wait else nullcontext():
            yield

    def update(self, learning_rate: float, weight_decay: float) -> Tensor:
        """Apply and clear the gradients. Returns their norm before any clipping."""
        optimiser: Any = self.optimiser
        self.scaler.unscale_(optimiser)
        parameters = [parameter for parameter in self.network.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self.options.clip_grad:
            nn.utils.clip_grads_with_norm_(parameters, self.options.clip_grad, norm)
        self.scaler.step(optimiser, learning_rate, weight_decay)
        self.scaler.update()
        self.network.zero_grad()
        if self.options.ema:
            self._update_average()
        return whole(norm)

    @torch.no_grad()
    def _update_average(self) -> None:
        if not self.average:
            self.average = [tensor.detach().clone() for tensor in _tensors(self.network)]
        for mean, tensor in zip(self.average, _tensors(self.network)):
            mean.lerp_(tensor, 1 - self.options.ema)

    def trees(self, value_of: Callable[[Tensor], Any] = whole) -> dict[str, Tree]:
        """The network under '', and its average under '_ema'."""
        trees = {"": to_tree(self.network, value_of)}
        if self.average:
            means = {id(tensor): mean for tensor, mean in zip(_tensors(self.network), self.average)}
            trees["_ema"] = to_tree(self.network, lambda tensor: value_of(means[id(tensor)]))
        return trees

    def agree_on_statistics(self) -> None:
        buffers = list(self.network.buffers())
        self.ranks.copy_from_first(buffers + self.average[len(self.average) - len(buffers) :])

    def state(self, value_of: Callable[[Tensor], Any] = whole) -> State:
        slots = [{name: value_of(value) for name, value in slot.items()} for slot in self.optimiser.slots]
        return {
            **{f"network{variant}": tree for variant, tree in self.trees(value_of).items()},
            "optimiser": {"kind": self.options.optimizer, "slots": slots},
            "scaler": self.scaler.state_dict(),
        }

    def is_finite(self) -> bool:
        return all(bool(whole(tensor.detach().sum()).isfinite()) for tensor in _tensors(self.network))

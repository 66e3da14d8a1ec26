"""A network with all that trains it: the optimiser, loss scaling, accumulation, the moving average and the ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from t7port.config.training import LearnerOptions
from t7port.errors import Diverged
from t7port.evaluation.batches import RankBatch
from t7port.models.fast import rewrites
from t7port.models.formats.checkpoint import State, state_of
from t7port.models.formats.run_folder import Position
from t7port.models.layers import BATCH_NORMS, Dropout, LogSoftmax
from t7port.models.model import Model, Weights, sharing_weights, weights_of, with_weights, without_weights
from t7port.models.surgery import count_layers_from, ends_in_log_softmax, layers_with_parameters
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import Ranks
from t7port.training.optimiser import Optimiser
from t7port.training.parallel import Parallel, laid_out_like, whole


def n_trainable(options: LearnerOptions, epoch: int) -> int:
    """How many of the last modules with parameters learn in `epoch`; 0 for all."""
    if options.freeze_epochs:
        return (options.freeze_params or 1) if epoch <= options.freeze_epochs else 0
    return options.freeze_params


def freeze_all_but_last(model: Model, count: int) -> None:
    for name in layers_with_parameters(model)[:-count]:
        for parameter in model.network.get_submodule(name).parameters(recurse=False):
            parameter.requires_grad_(False)


class Learner:
    def __init__(
        self, model: Model, state: State, epoch: int, options: LearnerOptions, hardware: Hardware, ranks: Ranks
    ) -> None:
        """`state` is what a checkpoint holds beside the model; it is empty for a new run."""
        if options.ft_begin_module:
            options = replace(
                options, freeze_params=count_layers_from(model, options.ft_begin_module), ft_begin_module=""
            )
        self.options, self.hardware, self.ranks = options, hardware, ranks
        self._description = replace(model, network=without_weights(model.network), path=None)
        self._n_trainable = n_trainable(options, epoch)
        model = replace(model, network=sharing_weights(model.network).to(hardware.device))
        if self._n_trainable:
            freeze_all_but_last(model, self._n_trainable)

        sharded = options.model_parallel and ranks.count > 1
        self.network = rewrites.for_training(model, options.compile, sharded).train()
        self._norms = [layer for layer in self.network.modules() if isinstance(layer, BATCH_NORMS)]
        if options.freeze_bn:
            for norm in self._norms:
                norm.eval()
        dropouts = [layer for layer in self.network.modules() if isinstance(layer, Dropout) and layer.p]
        self.torch7_dropouts = [] if hardware.on_gpu else dropouts  # on a GPU the Lua's masks came from cuRAND
        self._log_softmax = nn.Identity() if ends_in_log_softmax(model.network) else LogSoftmax()
        self._parallel = Parallel(self.network, model, ranks, options)

        fused = next(self.network.parameters()).dtype == torch.float32 and not sharded
        self.optimiser = Optimiser(dict(self.network.named_parameters()), state.get("optimiser", {}), options, fused)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.half == torch.float16)
        if state.get("scaler") and self.scaler.is_enabled():
            self.scaler.load_state_dict(state["scaler"])
        self._ema: Weights = {}
        if options.ema and "ema_state_dict" in state:
            own = weights_of(self.network)
            self._ema = {name: laid_out_like(own[name], saved) for name, saved in state["ema_state_dict"].items()}
        self._clips_since_update = 0

    def for_epoch(self, epoch: int) -> "Learner":
        """DDP and FSDP are bound to the parameters that learn, so unfreezing starts again as a resume would."""
        if n_trainable(self.options, epoch) == self._n_trainable:
            return self
        return Learner(self.models(epoch)[0], self.state(epoch), epoch, self.options, self.hardware, self.ranks)

    @contextmanager
    def accumulating(self, batch: RankBatch, index: int, n_batches: int) -> Iterator[None]:
        """Around the step of an epoch's batch `index`. An update follows every `--accumulate` batches, and the last."""
        place = index % self.options.accumulate
        self._group_size = min(self.options.accumulate, n_batches - (index - place))
        self._ends_group = place == self._group_size - 1
        self._clips_since_update += len(batch.kept)
        with self._parallel.exchanging_gradients(self._ends_group):
            yield

    def forward(self, inputs: Tensor) -> Tensor:
        """Log-probabilities."""
        with self.hardware.autocast():
            return self._log_softmax(self._parallel.forward(inputs))

    def backward(self, loss: Tensor) -> None:
        """`loss` is this rank's share of the batch's. The ranks' gradients are averaged, where the sum is wanted."""
        self.scaler.scale(loss * (self.ranks.count / self._group_size)).backward()

    def step(self, learning_rate: float, weight_decay: float) -> Tensor | None:
        """Apply and clear the gradients, if it is time to. Returns their norm before any clipping."""
        if not self._ends_group or self._clips_since_update == 0:
            return None
        self._clips_since_update = 0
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
            self._update_ema()
        return whole(norm)

    @torch.no_grad()
    def _update_ema(self) -> None:
        # The values are those of torch's AveragedModel, which cannot be used: it deep-copies the network, and
        # FSDP refuses that.
        for name, tensor in weights_of(self.network).items():
            if name in self._ema and tensor.is_floating_point():
                self._ema[name].lerp_(tensor, 1 - self.options.ema)
            else:
                self._ema[name] = tensor.detach().clone()

    def broadcast_statistics(self) -> None:
        """Batch norm runs on each rank's own clips. The first rank's statistics are the ones that count."""
        buffers = dict(self.network.named_buffers())
        self.ranks.broadcast([*buffers.values(), *(mean for name, mean in self._ema.items() if name in buffers)])

    def require_finite(self, position: Position) -> None:
        learning = (parameter for parameter in self.network.parameters() if parameter.requires_grad)
        tensors = [*learning, *(buffer for norm in self._norms for buffer in norm.buffers())]
        sums = torch.stack([whole(tensor.detach().sum()).double() for tensor in tensors])
        if not all(self.ranks.all_gather(bool(sums.isfinite().all()))):
            raise Diverged(f"the weights are not finite after {position}")

    def models(self, epoch: int) -> list[Model]:
        """The model, then its moving average if there is one. They may share tensors with the learner."""

        def model(weights: Weights, is_ema: bool) -> Model:
            network = with_weights(self._description.network, {name: whole(t) for name, t in weights.items()})
            return replace(
                self._description, network=network.to(self.hardware.device).eval(), epoch=epoch, is_ema=is_ema
            )

        models = [model(weights_of(self.network), is_ema=False)]
        if self._ema:
            models.append(model(self._ema, is_ema=True))
        return models

    def state(self, epoch: int) -> State:
        """For a checkpoint. Every rank must call this, since sharded tensors are joined."""
        plain, *averaged = self.models(epoch)
        state = state_of(plain) | {"optimiser": self.optimiser.state(), "scaler": self.scaler.state_dict()}
        if averaged:
            state["ema_state_dict"] = state_of(averaged[0])["state_dict"]
        return state

"""The training loss."""

from collections import Counter

from torch import Tensor
from torch.nn import functional

from t7port.config.settings import number_list
from t7port.errors import InputError
from t7port.models.model import Model
from t7port.training.augmentation import Mix


def class_weights(setting: str, sample_labels: list[int], model: Model) -> list[float] | None:
    """`--class_weights` as one weight for each of the model's outputs."""
    if not setting:
        return None
    if setting == "balanced":
        counts = Counter(sample_labels)
        return [len(sample_labels) / len(counts) / counts[c] if c in counts else 0.0 for c in range(model.n_classes)]
    weights = number_list("class_weights", setting, float)
    if len(weights) not in (len(model.labels), model.n_classes):
        raise InputError(f"--class_weights has {len(weights)} values for {len(model.labels)} classes")
    return weights + [0.0] * (model.n_classes - len(weights))


class Criterion:
    """torch's `cross_entropy` on log-probabilities, for a batch that may be mixed, and shared among ranks."""

    def __init__(self, weights: list[float] | None, smoothing: float) -> None:
        self.weights, self.smoothing = weights, smoothing
        self._on_device: Tensor | None = None

    def __call__(self, outputs: Tensor, targets: Tensor, all_targets: list[int], mix: Mix | None = None) -> Tensor:
        """This rank's share of the mean loss over `all_targets`, which are those of the whole batch."""
        if self.weights is not None and self._on_device is None:
            self._on_device = outputs.new_tensor(self.weights)
        weights = self._on_device
        loss = functional.nll_loss(outputs, targets, weights, reduction="sum")
        if mix is not None:
            partners_loss = functional.nll_loss(outputs, targets[mix.partners], weights, reduction="sum")
            loss = mix.share * loss + (1 - mix.share) * partners_loss
        if self.smoothing:
            uniform_loss = -(outputs if weights is None else outputs * weights).mean(1).sum()
            loss = (1 - self.smoothing) * loss + self.smoothing * uniform_loss
        total_weight = len(all_targets) if self.weights is None else sum(self.weights[t] for t in all_targets)
        return loss / (total_weight or 1)

"""A large frozen backbone is written once for a run, and not into every checkpoint."""

from pathlib import Path

from t7port.models.architectures import linear_probe
from t7port.models.formats.checkpoint import BACKBONE_FILE, State, write_checkpoint
from t7port.models.model import Model, weights_of

LEAST_BYTES = 100_000_000  # below this, files that stand alone are worth their size


class BackboneFile:
    def __init__(self, model: Model, folder: Path) -> None:
        self.names: set[str] = set()
        if model.kind == linear_probe.KIND:
            weights = weights_of(linear_probe.backbone_of(model))
            if sum(tensor.nbytes for tensor in weights.values()) >= LEAST_BYTES:
                self.names = {f"backbone.{name}" for name in weights}
                self.path = folder / f"backbone_{linear_probe.fingerprint(model)}.pt"

    def leaving_out(self, state: State) -> State:
        """`state` with the name of this file in place of the backbone. The file is written if it is not there."""
        if not self.names:
            return state
        if not self.path.exists():
            write_checkpoint(self.path, {"state_dict": {name: state["state_dict"][name] for name in self.names}})
        smaller = state | {BACKBONE_FILE: self.path.name}
        for key in state.keys() & {"state_dict", "ema_state_dict"}:
            smaller[key] = {name: tensor for name, tensor in state[key].items() if name not in self.names}
        return smaller

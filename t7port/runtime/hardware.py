"""Running networks on whichever device there is."""

import resource
import sys
from contextlib import AbstractContextManager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from t7port.console import notify
from t7port.files import MEGABYTE
from t7port.models.fast import rewrites
from t7port.models.fast.trial import cpu_features
from t7port.models.model import Model
from t7port.models.surgery import Features, with_log_softmax
from t7port.runtime.transfer import Uploader
from t7port.tasks.allocator import keep_freed_memory


def native_half_types(device: torch.device) -> list[torch.dtype]:
    """Best first. Emulated ones are many times slower than float32."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        native = {torch.bfloat16: generation >= 8, torch.float16: generation >= 7}
    else:
        has = cpu_features()
        native = {
            torch.bfloat16: any(has.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")),
            torch.float16: any(has.get(name) for name in ("avx512_fp16", "amx_fp16")),
        }
    return [dtype for dtype, present in native.items() if present]


class Hardware:
    def __init__(self, device: torch.device, amp: str = "", allow_tf32: bool = True) -> None:
        self.device, self.on_gpu = device, device.type == "cuda"
        usable = [dtype for dtype in native_half_types(device) if amp == "auto" or str(dtype) == f"torch.{amp}"]
        self.half = usable[0] if usable else None
        if amp and self.half is None:
            wanted = "bfloat16 or float16" if amp == "auto" else amp
            notify(f"--amp: this {'GPU' if self.on_gpu else 'CPU'} has no native {wanted}; staying in float32")
        if self.on_gpu:
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = allow_tf32
            self._uploader = Uploader(device)
        else:
            keep_freed_memory()

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else "the CPU"
        return name + (f" in {str(self.half).removeprefix('torch.')}" if self.half else "")

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def put(self, array: NDArray[Any]) -> Tensor:
        return self._uploader.put(array) if self.on_gpu else torch.from_numpy(array)

    def scorer(self, model: Model) -> nn.Module:
        """A fast network on this device that gives the model's log-probabilities. Call it through `evaluate`."""
        return rewrites.for_inference(model, with_log_softmax(model.network), self.device)

    def feature_extractor(self, model: Model) -> nn.Module:
        """Like `scorer`, for what the model's classifier gets."""
        return rewrites.for_inference(model, Features(model), self.device)

    def evaluate(self, network: nn.Module, inputs: Tensor) -> Tensor:
        with torch.inference_mode(), self.autocast():
            return network(inputs).to("cpu", inputs.dtype)

    def peak_megabytes(self) -> float:
        if self.on_gpu:
            return torch.cuda.max_memory_allocated(self.device) / MEGABYTE
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (MEGABYTE if sys.platform == "darwin" else 1024)

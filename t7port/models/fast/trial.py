"""Finding out which fast ways this machine allows.

They call operators that torch and Numba do not promise to keep, so each is tried once, on a tiny example.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from t7port.console import notify
from t7port.errors import first_line


def cpu_features() -> Mapping[str, Any]:
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    # Older releases of torch tell only through private functions.
    private = {name: getattr(torch.cpu, f"_is_{name}_supported", bool) for name in ("avx512_bf16", "amx_fp16")}
    return {name: is_supported() for name, is_supported in private.items()}


@cache
def works(trial: Callable[..., tuple[Tensor, Tensor]], *arguments: Hashable) -> bool:
    """`trial` computes one result in the fast way and in the plain way. The user is told its name if it fails."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        try:
            fast, plain = trial(*arguments)
            if fast.requires_grad:
                fast.sum().backward()
            if torch.allclose(fast, plain, atol=1e-3):
                return True
            cause = "it gives other values"
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
    notify(f"doing without the speed-up from {trial.__name__.replace('_', ' ').strip()}, which fails here ({cause})")
    return False

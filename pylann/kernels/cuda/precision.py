"""Full float32 on a GPU, whichever of torch's two interfaces has allowed TF32's 10 bits."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_lock = threading.RLock()


@contextmanager
def without_tf32(convolutions: bool = False) -> Iterator[None]:
    """In matrix products, and if asked in cuDNN's layers, where torch allows TF32 by default."""
    with _lock, ExitStack() as afterwards:
        _turn_off_in_products(afterwards)
        if convolutions:
            _turn_off_in_cudnn(afterwards)
        yield


def _turn_off_in_products(afterwards: ExitStack) -> None:
    backends: Any = torch.backends
    matmul = backends.cuda.matmul
    has_newer = hasattr(matmul, "fp32_precision")
    if matmul.fp32_precision == "tf32" if has_newer else matmul.allow_tf32:
        # The older interface overwrites both of these, so they are restored after it.
        for setting in (matmul, backends.mkldnn.matmul) if has_newer else ():
            afterwards.callback(_restore_precision, setting, setting.fp32_precision)
        try:
            older = torch.get_float32_matmul_precision()
        except RuntimeError:  # It refuses once the newer one has been used.
            matmul.fp32_precision = "ieee"
        else:
            afterwards.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")


def _turn_off_in_cudnn(afterwards: ExitStack) -> None:
    cudnn: Any = torch.backends.cudnn
    newer = [cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []
    for setting in newer:
        afterwards.callback(_restore_precision, setting, setting.fp32_precision)
    # Both interfaces must agree, or a model that reads the older one gets an error.
    with suppress(RuntimeError):
        afterwards.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    for setting in newer:
        setting.fp32_precision = "ieee"


def _restore_precision(setting: Any, precision: str) -> None:
    """A precision that was inherited must go on following `torch.backends.fp32_precision`."""
    setting.fp32_precision = "none"
    if setting.fp32_precision != precision:
        setting.fp32_precision = precision

"""What a LANN file says of a module in place of its weights, and of its data in place of rows."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from pylann.lann.forward.general.calls import Caller
from pylann.models.torch.general.containers import tensors_in
from pylann.models.torch.modules import evaluation_mode, self_changing_weights

_RESPONSE_VALUES = 32
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def fingerprint(module: torch.nn.Module) -> str:
    """A hash of the values of a module's weights, whatever their names and device."""
    digest, unsteady = hashlib.sha256(), set(map(id, self_changing_weights(module)))
    for tensor in filter(torch.is_tensor, module.state_dict(keep_vars=True).values()):
        # Not counters, which move without changing the function.
        if (tensor.is_floating_point() or tensor.is_complex()) and id(tensor) not in unsteady:
            digest.update(f"{tensor.dtype}{list(tensor.shape)}".encode())
            values = tensor.detach().cpu().to_dense().contiguous()
            digest.update(values.view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def response(module: torch.nn.Module, call: Any) -> list[float]:
    """Some outputs for made-up arguments like `call`; none if the module refuses those.

    They tell models apart that differ only outside their state dicts, as in a plain attribute.
    """
    args, kwargs = made_up(call, Caller.of(module).device)
    try:
        with evaluation_mode(module):
            found = tensors_in(module(*args, **kwargs))
        y = next(tensor for _, tensor in found if tensor.is_floating_point()).flatten()
    except Exception:  # A model may raise anything at arguments that it does not expect.
        return []
    some = y[:: len(y) // _RESPONSE_VALUES + 1]
    return some.cpu().double().nan_to_num(0, 0, 0).tolist()


def responds_with(module: torch.nn.Module, call: Any, expected: Sequence[float]) -> bool:
    """Whether its `response` is as expected, but for the rounding of another device."""
    if not expected:
        return True
    found = response(module, call)
    is_half = any(weight.itemsize < 4 for weight in module.parameters())
    slack = (0.1 if is_half else 0.01) * math.hypot(*expected)
    return len(found) == len(expected) and math.dist(found, expected) <= slack


def outline(value: Any) -> Any:
    """A model's arguments as JSON, with each tensor's type and shape in place of it."""
    if torch.is_tensor(value):
        return {"tensor": [str(value.dtype).removeprefix("torch."), list(value.shape)]}
    if isinstance(value, Mapping):
        return {"dict": {str(key): outline(part) for key, part in value.items()}}
    if isinstance(value, list | tuple):
        return [outline(part) for part in value]
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def made_up(value: Any, device: Any) -> Any:
    """Arguments like an `outline`. A 1 serves as a token, a length and a mask alike."""
    if isinstance(value, list):
        return tuple(made_up(part, device) for part in value)
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: made_up(part, device) for key, part in value["dict"].items()}
    dtype, shape = getattr(torch, value["tensor"][0]), value["tensor"][1]
    if not dtype.is_floating_point:
        return torch.ones(shape, dtype=dtype, device=device)
    # Not random numbers, which another version of torch may draw differently.
    spread = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64) * _GOLDEN_RATIO % 1
    return spread.view(shape).to(device, dtype)

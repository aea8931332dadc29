"""A torch module as a Boolean function."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch

from pylann.errors import PylannError
from pylann.models.torch.modules import evaluation_mode
from pylann.wording import cause_of

_MIDDLES = {"sigmoid": 0.5, "special_expit": 0.5, "tanh": 0.0}


class _LastCurve(torch.overrides.TorchFunctionMode):
    """Remembers the last result of a sigmoid or tanh, and the middle of that curve's range."""

    result, middle = torch.empty(0), 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if (name := getattr(func, "__name__", "").rstrip("_")) in _MIDDLES:
            self.result, self.middle = result.clone(), _MIDDLES[name]
        return result


@contextmanager
def deciding(module: torch.nn.Module, decide: bool) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """Yield a function that runs the module on rows, and leave the module as it was.

    With `decide`, it gives truth values where the module shows what its output means: the upper
    half of a final sigmoid or tanh is true, and so is the second of two classes.
    """
    tensors = chain(module.parameters(), module.buffers())
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))

    def run(rows: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(np.array(rows)).to(like)
        try:
            with _LastCurve() as curve:
                y = module(x)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise PylannError(
                f"the module fails on rows of {x.shape[1]} inputs: {cause_of(error)}"
            ) from error
        if not isinstance(y, torch.Tensor):
            raise PylannError(f"the module must return a tensor, not {type(y).__name__}")
        if decide and not y.isnan().any():
            if torch.equal(curve.result.to(y).flatten(), y.flatten()):
                y = y > curve.middle
            elif y.shape == (len(x), 2):
                y = y[:, 1] > y[:, 0]
        return (y.double() if y.is_floating_point() else y).numpy(force=True)

    with evaluation_mode(module):
        yield run

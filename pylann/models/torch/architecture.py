"""A model's code with its saved weights. This runs the code, which the user has named."""

import ast
import importlib
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from pylann.errors import PylannError, import_extra
from pylann.files import FilePath
from pylann.limits import reading
from pylann.models.file_formats import file_format
from pylann.models.torch.checkpoints import contents_of, could_change_the_network, state_dicts_in
from pylann.models.torch.pickles import is_tensor, load
from pylann.models.torch.state_dicts import unwrapped
from pylann.wording import on_one_line, shortened

if TYPE_CHECKING:
    from torch import nn

_FORM = re.compile(r"(.+?):([^\W\d][\w.]*)(\(.*\))?", re.DOTALL)
_EXAMPLES = "as in my_models:ResNet, my_models:ResNet(depth=20) or code/models.py:ResNet"


def with_weights(architecture: str, path: FilePath) -> "nn.Module":
    """The module that `architecture` names, in evaluation mode, with the weights in `path`.

    `architecture` is `module:name` or `file.py:name`. The name is a module, or a class or function
    that makes one, and literal arguments may follow it.
    """
    torch = import_extra("torch", "torch", "--architecture")
    if not (form := _FORM.fullmatch(architecture.strip())):
        raise PylannError(f"{architecture!r} names no architecture: write it {_EXAMPLES}")
    source, name, call = form.groups()
    arguments, keywords = _literals(call or "()")
    path = os.fspath(path)
    with reading(path, "a torch or safetensors file"):
        saved = _open(path)
    folder = os.path.dirname(os.path.abspath(source)) if source.endswith(".py") else os.getcwd()
    with _running(architecture, folder):
        named: Any = reduce(getattr, name.split("."), _imported(source))
        is_made = isinstance(named, torch.nn.Module) and not call
        make = (lambda: named) if is_made else partial(named, *arguments, **keywords)
        model = make()
        if not isinstance(model, torch.nn.Module):
            raise PylannError(f"{architecture} gives a {type(model).__name__}, not a torch module")
        _require_repeatable(model, make, architecture)
        with reading(path, f"a state dict of {architecture}"):
            _load(model, _best_fit(state_dicts_in(saved), model), architecture)
            _warn_of_scaling(saved, model, path)
        model.eval()
    return model


def _literals(call: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        match ast.parse(f"name{call}", mode="eval").body:
            case ast.Call(ast.Name(), arguments, keywords) if all(k.arg for k in keywords):
                named = {str(k.arg): ast.literal_eval(k.value) for k in keywords}
                return list(map(ast.literal_eval, arguments)), named
    except (SyntaxError, ValueError, TypeError):
        pass
    raise PylannError(
        f"the arguments {on_one_line(call)} must be plain numbers, quoted texts or lists: "
        "for others, write a function that makes the model, and name that"
    )


def _open(path: str) -> Any:
    match file_format(path):
        case "torch":
            return load(path)
        case "safetensors":
            return import_extra("safetensors.torch", "torch", "reading safetensors").load_file(path)
    raise PylannError("it is no torch or safetensors file: leave --architecture out")


@contextmanager
def _running(architecture: str, folder: str) -> Iterator[None]:
    """Let the user's code import from `folder`, and keep what it prints out of the report."""
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            yield
    except PylannError:
        raise
    except (Exception, SystemExit) as error:  # A script may parse its own options, and exit.
        cause = f"{type(error).__name__}: {on_one_line(str(error))[:200]}"
        raise PylannError(f"could not make {architecture} ({cause})") from error
    finally:
        if folder in sys.path:
            sys.path.remove(folder)


def _imported(source: str) -> Any:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    name = f"pylann_architecture_{os.path.basename(source)[:-3]}"
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)  # type: ignore[union-attr]
    return module


def _require_repeatable(model: Any, make: Callable[[], Any], architecture: str) -> None:
    """Refuse tensors that are drawn at random and never saved, as Fourier features may be."""
    if own := _unsaved(model):
        again = _unsaved(make())
        if drawn := [n for n, t in own.items() if not t.nan_to_num().equal(again[n].nan_to_num())]:
            raise PylannError(
                f"{architecture} draws {shortened(drawn)} at random, and no state dict holds "
                "that: pass the live model, or an ONNX export of it"
            )


def _unsaved(model: Any) -> dict[str, Any]:
    saved = model.state_dict(keep_vars=True)
    tensors = {
        f"{owner}{owner and '.'}{key}": value
        for owner, module in model.named_modules()
        for key, value in (vars(module) | module._buffers).items()
        # A hook makes such a weight anew from the saved ones.
        if hasattr(value, "nan_to_num") and not (module._forward_pre_hooks and _is_weight(key))
    }
    kept = set(map(id, saved.values()))
    return {name: tensor for name, tensor in tensors.items() if id(tensor) not in kept}


def _is_weight(key: str) -> bool:
    return key.startswith(("weight", "bias"))


def _best_fit(states: Mapping[str, Mapping[str, Any]], model: Any) -> dict[str, Any]:
    """The one state dict that has the most of the model's tensors, under the model's names."""
    own = model.state_dict()
    renamed = {key: _renamed(state, own) for key, state in states.items() if state}
    if not renamed:
        raise PylannError("found no weights: save the model's state_dict()")
    fits = {key: len(state.keys() & own.keys()) for key, state in renamed.items()}
    best = [key for key in fits if fits[key] == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise PylannError(f"{shortened(best)} could each be the weights: save one of them alone")
    return renamed[best[0]]


def _warn_of_scaling(saved: Any, model: Any, path: str) -> None:
    found, widths = contents_of(saved), {size for p in model.parameters() for size in p.shape}
    others = [name for name in found.values if name not in found.weights] if found.weights else []
    if names := [name for name in others if could_change_the_network(name, found, widths)]:
        warnings.warn(
            f"{path} also holds {shortened(names)}, which the model is not given: if your program "
            "scales the data with that, pass scaled data",
            stacklevel=1,
        )


def _load(model: Any, state: Mapping[str, Any], architecture: str) -> None:
    """Load all of `state` into all of `model`, or say what does not fit."""
    torch = sys.modules["torch"]
    own = model.state_dict(keep_vars=True)
    state = {key: torch.as_tensor(v) if is_tensor(v) else v for key, v in state.items()}
    tensors = {k: v for k, v in state.items() if is_tensor(v) and is_tensor(own.get(k))}
    misfits = [
        f"{key} is {list(tensor.shape)} in the file and {list(own[key].shape)} in the model"
        for key, tensor in tensors.items()
        if not torch.nn.parameter.is_lazy(own[key]) and tensor.shape != own[key].shape
    ]
    loaded: dict[int, str] = {}  # A tied weight may be saved under any one of its names.
    for key, tensor in tensors.items():
        first = loaded.setdefault(id(own[key]), key)
        if first != key and not tensor.equal(state[first]):
            misfits.append(f"the model ties {key} to {first}, and the file does not")
    if not misfits:
        floats = {k: v for k, v in tensors.items() if v.is_floating_point()}
        if floats:
            model.to(max(floats.values(), key=torch.numel).dtype)
        for key, target in model.state_dict(keep_vars=True).items():
            if key in floats and target.is_floating_point():
                target.data = target.data.to(floats[key].dtype)
        missing, spare = model.load_state_dict(state, strict=False)
        missing = [key for key in missing if id(own[key]) not in loaded]
        if missing:
            misfits.append(f"the file lacks {shortened(missing)}")
        if spare:
            misfits.append(f"the model has no {shortened(spare)}")
    if misfits:
        raise PylannError(f"it does not fit {architecture}: {'; '.join(misfits[:4])}")


def _renamed(state: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """`state` under the model's names, without the prefix of a wrapper such as Lightning's."""
    names = {unwrapped(key): key for key in own}
    parts = unwrapped(next(iter(state), "")).split(".")
    prefixes = ["".join(f"{part}." for part in parts[:end]) for end in range(len(parts))]
    renamings = [
        {names.get(unwrapped(key).removeprefix(prefix), key): value for key, value in state.items()}
        for prefix in prefixes
    ]
    whole = [dict(state), *(each for each in renamings if len(each) == len(state))]
    return max(whole, key=lambda each: len(each.keys() & own.keys()))

"""Running a model while watching its torch calls, with something else in place of its curves."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pylann.errors import UnsupportedModel
from pylann.models.torch.general.containers import tensors_in
from pylann.models.torch.general.expressions import (
    CASTS,
    ELEMENTWISE,
    Call,
    Curve,
    Expression,
    Operand,
    Origin,
    extend,
)
from pylann.models.torch.general.operators import LINEAR, is_shape_only
from pylann.models.torch.general.written_out import WRITTEN_OUT

AtSite = Callable[[int, Tensor, int | None, Callable[[], Tensor]], Tensor]

_DEEPEST_EXPRESSION = 32
_FIRST_OPERAND_ONLY = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_HARMLESS = {*LINEAR, *CASTS, *_FIRST_OPERAND_ONLY, "getitem", "setitem", "get", "chunk"}
_LAYER_CALLS = {"linear", "matmul", "mm", "addmm", "conv1d", "conv2d", "conv3d"}
_IN_PLACE_OPERATOR = re.compile(r"__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor)__")
_PARAMETER_SUFFIX = re.compile(
    r"(^|\.)(parametrizations\..*|(in_proj_)?(weight|bias)(_(g|v|orig|ih|hh|hr))?(_(?=l\d)|$))"
)


class Replacement(NamedTuple):
    """A curve that is site `site`: it is φ between the maps z·scale + shift `before` and `after`.

    `axis` is that of its `neurons` channels, counted from the end.
    """

    site: int
    before: tuple[float, float]
    after: tuple[float, float]
    axis: int | None = None
    neurons: int = 1


@dataclass
class Plan:
    """What is known of a model: each curve, with None for one left exact, and its other calls."""

    curves: dict[Hashable, Replacement | None] = field(default_factory=dict)
    calls: set[Hashable] = field(default_factory=set)


class _Constant(NamedTuple):
    """A tensor that cannot vary with the input.

    `layer` is that whose parameters it comes from. It has an `origin` if that layer ran on a
    constant, such as a first state of zeros, so that a loop's first turn is keyed like the others.
    """

    layer: str | None = None
    is_scalar: bool = False
    origin: Origin | None = None


@dataclass(slots=True)
class _Memory:
    """A storage: the operands that still need its values, and the last write to it.

    `curves` are those written in place, by their root. Any other view may use them.
    """

    operands: WeakSet[Operand] = field(default_factory=WeakSet)
    written: Expression | None = None
    curves: dict[Hashable, Curve | None] = field(default_factory=dict)


class Interceptor(TorchFunctionMode):
    """One run of a model, in which `at_site` stands in for the curves that `plan` names.

    A tensor of unknown origin, such as a result of TorchScript, is taken to vary with the input.

    Attributes:
        new_curves: by key, those that were used but are not in the plan, with the calls that did.
        new_calls: the other calls that are not in the plan, and may not be linear.
        decisions: what each test of a tensor's truth gave, as in an `if`.
    """

    def __init__(self, model: torch.nn.Module, plan: Plan, at_site: AtSite) -> None:
        super().__init__()
        self.new_curves: dict[Hashable, tuple[Curve, set[str]]] = {}
        self.new_calls: set[Hashable] = set()
        self.decisions: list[bool] = []
        self._model, self._plan, self._at_site = model, plan, at_site
        self._clock = count(1)
        self._input = Origin("input", 0)
        self._tags: dict[int, tuple[Any, Expression | _Constant]] = {}
        self._memory: WeakKeyDictionary[Any, _Memory] = WeakKeyDictionary()
        self._has_written = False

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The model's result."""
        self._tag_constants()
        try:
            with self:
                result = self._model(*args, **kwargs)
            self._use(_curves([self._tag_of(x) for _, x in tensors_in(result)]), "return")
        finally:
            self._tags.clear()
            self._memory.clear()
        return result

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name, in_place = call_name(function)
        if name in WRITTEN_OUT and not in_place:
            with self:
                return WRITTEN_OUT[name](*args, **kwargs)
        tensors = [] if is_shape_only(name) else _tensors([*args, *kwargs.values()])
        if name in _FIRST_OPERAND_ONLY:
            tensors = tensors[:1]
        tags = [self._tag_of(tensor) for tensor in tensors]
        if not any(isinstance(tag, Expression) for tag in tags):
            return self._on_constants(name, function(*args, **kwargs), tags)
        targets = tensors[:1] if in_place or kwargs.get("inplace") else []
        if kwargs.get("out") is not None:
            targets = _tensors([kwargs["out"]])
        elif name in ELEMENTWISE and _is_of_one_tensor(name, tensors, tags):
            # The function behind ** cannot be pickled.
            function = _out_of_place(name) if in_place or name == "pow" else function
            call = Call(name, function, args, dict(kwargs))
            call.kwargs.pop("inplace", None)
            return self._elementwise(call, tensors, tags, targets)
        for target in targets:
            self._preserve(target)
        result = function(*args, **kwargs)
        if name in CASTS and _is_same_values(result, tensors[0], tags[0]):
            if result is not tensors[0]:
                call = Call("to", Tensor.clone, [self._operand(tensors[0], tags[0])], {})
                self._tag(result, extend(call, next(self._clock))[0])
        elif results := targets + _tensors([result]):
            origin = self._origin(name, tensors, tags)
            for target in targets:
                self._note_write(target, origin)
            for tensor in results:
                self._tag(tensor, Expression(origin, next(self._clock)))
        elif name in ("item", "tolist", "numpy", "array", "bool", "float", "int"):
            self._origin(name, tensors, tags)
            if isinstance(result, bool):
                self.decisions.append(result)
        return result

    def _on_constants(self, name: str, result: Any, tags: Sequence[Any]) -> Any:
        layer = next((tag.layer for tag in tags if tag.layer), None)
        # Not by its size alone, which for zeros(rows, 1) would depend on the batch.
        is_scalar = (name in ELEMENTWISE or name in CASTS) and all(tag.is_scalar for tag in tags)
        origin = next((tag.origin for tag in tags if tag.origin), None)
        if layer and name in _LAYER_CALLS:
            origin = Origin(layer, next(self._clock))
        for tensor in _tensors([result]):
            self._tag(tensor, _Constant(layer, is_scalar or tensor.dim() == 0, origin))
        return result

    def _elementwise(
        self, call: Call, tensors: Sequence[Tensor], tags: Sequence[Any], targets: Sequence[Tensor]
    ) -> Tensor:
        operands = {
            id(tensor): self._operand(tensor, tag)
            for tensor, tag in zip(tensors, tags, strict=True)
            if isinstance(tag, Expression)
        }
        call = call.map(lambda arg: operands.get(id(arg), arg))
        for target in targets:
            self._preserve(target)
        made, z = extend(call, next(self._clock))

        def own() -> Tensor:
            return call.evaluate(lambda arg: arg.tensor if isinstance(arg, Operand) else arg)

        result = None
        if z is not None and made.curve and (found := self._plan.curves.get(made.curve.key)):
            formula, dtype = made.curve.formula, _promoted(call.operands)
            exact = (lambda: formula(z)) if made.is_replaced else own
            if (result := self._replace(made.curve, found, z, exact)) is not None:
                result = result if result.dtype == dtype else result.to(dtype)
                made.is_replaced = True
        result = own() if result is None else result
        for target in targets:
            result = target.copy_(result)
            made.time = self._note_write(target, made.origin)
            self._memory_of(target).curves[made.root] = made.curve
        for operand in operands.values():
            if operand.expression.curve:  # No formula starts there, so only its type is needed.
                self._memory_of(operand.tensor).operands.discard(operand)
                operand.tensor = torch.empty(0, dtype=operand.tensor.dtype)
        self._tag(result, made)
        return result

    def _replace(
        self, curve: Curve, found: Replacement, z: Tensor, own: Callable[[], Tensor]
    ) -> Tensor | None:
        axis = None if found.axis is None else z.dim() + found.axis
        if axis is not None and (axis < 0 or _known_size(z, axis) not in (None, found.neurons)):
            self.new_curves[curve.key] = curve, set()
            return None
        scale, shift = found.after
        z = _affine(z, *found.before)
        result = self._at_site(
            found.site, z, axis, lambda: _affine(own(), 1 / scale, -shift / scale)
        )
        # The model may write to its result, and go on to use z.
        return _affine(z.clone() if result is z else result, scale, shift)

    def _origin(self, name: str, tensors: Sequence[Tensor], tags: Sequence[Any]) -> Origin:
        """Note a call that is not elementwise, and give the origin of its results."""
        self._use(_curves(tags), name)
        weights = [tag for tag in tags if isinstance(tag, _Constant) and tag.layer]
        if layers := [tag.layer for tag in weights if not (tag.origin and name in ELEMENTWISE)]:
            origin = Origin(str(layers[0]), next(self._clock))
        else:
            origin = max((tag.origin for tag in tags if tag.origin), key=lambda o: o.time)
        if name not in _HARMLESS:
            varying = sum(
                isinstance(tag, Expression) and tensor.is_floating_point()
                for tensor, tag in zip(tensors, tags, strict=True)
            )
            if varying and (key := (origin.layer, name, varying)) not in self._plan.calls:
                self.new_calls.add(key)
        return origin

    def _use(self, curves: Iterable[Curve | None], user: str) -> None:
        for curve in curves:
            if curve and curve.key not in self._plan.curves:
                self.new_curves.setdefault(curve.key, (curve, set()))[1].add(user)

    def _tag_constants(self) -> None:
        for path, module in self._model.named_modules():
            for name, tensor in module._parameters.items():
                if tensor is not None and id(tensor) not in self._tags:
                    self._tag(tensor, _Constant(_layer_name(path, name), _is_single(tensor)))
            for _, tensor in (*module._buffers.items(), *vars(module).items()):
                if isinstance(tensor, Tensor) and id(tensor) not in self._tags:
                    self._tag(tensor, _Constant(None, _is_single(tensor)))

    def _tag(self, tensor: Tensor, tag: Expression | _Constant) -> None:
        tags, key = self._tags, id(tensor)
        tags[key] = ref(tensor, lambda _: tags.pop(key, None)), tag

    def _tag_of(self, tensor: Tensor) -> Any:
        tag = self._tags[id(tensor)][1] if id(tensor) in self._tags else None
        memory = self._memory.get(_storage(tensor)) if self._has_written else None
        written = memory.written if memory else None
        if tag is None or (written and getattr(tag, "time", 0) < written.time):
            self._use(memory.curves.values() if memory else (), "view")
            tag = Expression(written.origin if written else self._input, next(self._clock))
            self._tag(tensor, tag)
        return tag

    def _memory_of(self, tensor: Tensor) -> _Memory:
        storage = _storage(tensor)
        return self._memory.get(storage) or self._memory.setdefault(storage, _Memory())

    def _operand(self, tensor: Tensor, expression: Expression) -> Operand:
        operand = Operand(expression, tensor)
        self._memory_of(tensor).operands.add(operand)
        return operand

    def _preserve(self, target: Tensor) -> None:
        operands = self._memory_of(target).operands
        for operand in list(operands):
            operand.tensor = operand.tensor.clone()
        operands.clear()

    def _note_write(self, target: Tensor, origin: Origin) -> int:
        """Make every view of `target` a new root. Gives the time."""
        self._has_written = True
        written = self._memory_of(target).written = Expression(origin, next(self._clock))
        return written.time


def call_name(function: Any) -> tuple[str, bool]:
    """A torch function's plain name, such as "add", and whether it writes to its first argument."""
    return _plain_name(getattr(function, "__name__", ""))


@cache
def _plain_name(name: str) -> tuple[str, bool]:
    if match := _IN_PLACE_OPERATOR.fullmatch(name):
        return match[1], True
    name = name.partition(".")[0].removeprefix("special_")
    in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    return name.strip("_"), in_place and name != "requires_grad_"


def _out_of_place(name: str) -> Callable[..., Tensor]:
    homes = (torch, torch.nn.functional)
    found = next((getattr(home, name) for home in homes if hasattr(home, name)), None)
    return found or getattr(Tensor, f"__{name}__")


@cache
def _layer_name(module: str, parameter: str) -> str:
    path = f"{module}.{parameter}".replace("_orig_mod.", "")
    return _PARAMETER_SUFFIX.sub(".", path).strip(".") or "model"


def _curves(tags: Iterable[Any]) -> list[Curve | None]:
    return [tag.curve for tag in tags if isinstance(tag, Expression)]


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _is_of_one_tensor(name: str, tensors: Sequence[Tensor], tags: Sequence[Any]) -> bool:
    """Whether a call's tensors are expressions of one real tensor, and single numbers."""
    if name in ("max", "min", "where") and len(tensors) == 1:
        return False
    pairs = list(zip(tensors, tags, strict=True))
    first, own = next(pair for pair in pairs if isinstance(pair[1], Expression))
    return (own.call is not None or first.is_floating_point()) and all(
        tag.root is own.root and tag.depth < _DEEPEST_EXPRESSION
        if isinstance(tag, Expression)
        else tag.is_scalar and tensor.dim() <= first.dim()
        for tensor, tag in pairs
    )


def _is_same_values(result: Any, tensor: Tensor, tag: Expression) -> bool:
    return (
        isinstance(result, Tensor)
        and result.is_floating_point()
        and result.device == tensor.device
        and (tensor.is_floating_point() or tag.call is not None)
    )


def _promoted(operands: Sequence[Operand]) -> torch.dtype:
    types = [operand.tensor.dtype for operand in operands if operand.tensor.is_floating_point()]
    return max(types, key=lambda dtype: dtype.itemsize, default=torch.get_default_dtype())


def _storage(tensor: Tensor) -> Any:
    """Sparse tensors have none, and are all taken to share one."""
    try:
        return tensor.untyped_storage() if tensor.layout == torch.strided else Tensor
    except NotImplementedError:
        raise UnsupportedModel(
            "pylann cannot follow torch.vmap or torch.func inside a model: write that part for "
            "a whole batch"
        ) from None


def _is_single(tensor: Tensor) -> bool:
    return tensor.shape.numel() == 1  # In a trace, the tensor's own numel() is a tensor.


def _known_size(tensor: Tensor, axis: int) -> int | None:
    """None during an export, where a size may be a tensor or a symbol."""
    size = tensor.shape[axis]
    return size if isinstance(size, int) else None


def _affine(z: Tensor, scale: float, shift: float) -> Tensor:
    z = z if scale == 1 else z * scale
    return z if shift == 0 else z + shift

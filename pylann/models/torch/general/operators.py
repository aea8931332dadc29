"""Which of ATen's operators are linear, and which take maxima. Any other is taken as neither."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

PRODUCT = "product of two activations"

# For each, the arguments that it multiplies.
LAYERS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "addmm": ("mat1", "mat2"),
    "sparse_addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "addbmm": ("batch1", "batch2"),
    "baddbmm": ("batch1", "batch2"),
    "convolution": ("input", "weight"),
    "trilinear": ("i1", "i2", "i3"),
}
_PRODUCTS = {**LAYERS, "mul": ("self", "other"), "addcmul": ("tensor1", "tensor2")}
LOOKUPS = {"embedding", "embedding_bag", "embedding_bag_forward_only", "index", "index_select"}
INDICES = {"index", "indices"}
LINEAR = {
    *("add", "sub", "rsub", "neg", "sum", "mean", "cumsum", "trace", "tril", "triu", "diag_embed"),
    *("clone", "copy", "to_copy", "fill", "zero", "lift_fresh", "to_dense", "complex", "conj"),
    *("cat", "stack", "repeat", "flip", "roll", "rot90", "where", "masked_fill", "masked_select"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "permute", "transpose"),
    *("embedding", "index", "unsafe_index", "index_select", "gather", "take", "masked_scatter"),
    *("index_put", "index_add", "index_copy", "index_fill", "scatter_add"),
    *("slice_scatter", "select_scatter", "pack_padded_sequence", "im2col", "col2im"),
    *("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "fft_r2c", "fft_c2c", "fft_c2r"),
    *("constant_pad_nd", "upsample_linear1d", "upsample_trilinear3d"),
    *(f"upsample_{kind}2d{smooth}" for kind in ("bilinear", "bicubic") for smooth in ("", "_aa")),
    *(
        f"{kind}{n}d"
        for kind in (
            *("avg_pool", "adaptive_avg_pool", "reflection_pad", "replication_pad"),
            *("upsample_nearest", "upsample_nearest_exact"),
        )
        for n in (1, 2, 3)
    ),
}
_BATCH_NORMS = {
    *("native_batch_norm", "native_batch_norm_legit_no_training", "batch_norm_no_update"),
    *("cudnn_batch_norm", "miopen_batch_norm"),
}
# Linear while only these arguments vary.
_LINEAR_IN = {
    "div": {"self"},
    "addcdiv": {"self", "tensor1"},
    "lerp": {"self", "end"},
    "scatter": {"self", "src"},
    "scatter_reduce": {"self", "src"},
    "grid_sampler_2d": {"input"},
    "grid_sampler_3d": {"input"},
    "cudnn_grid_sampler": {"self"},
    **{name: {"input"} for name in _BATCH_NORMS},
}
_COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne"}
_LOGIC = ("logical_", "bitwise_")


def is_shape_only(name: str) -> bool:
    """Whether a function or operator takes nothing from its tensors but shapes and types."""
    return name.endswith("_like") or name.startswith("new_") or name in ("size", "numel", "dim")


def is_random(operator: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether this call draws from torch's global random numbers."""
    switches = [arguments[key] for key in ("dropout_p", "train", "training") if key in arguments]
    is_global = arguments.get("generator") is None  # A model may seed its own in each call.
    return torch.Tag.nondeterministic_seeded in operator.tags and all(switches) and is_global


def nonlinearity(
    name: str, arguments: Mapping[str, Any], varying: Collection[str], result: torch.Tensor
) -> str | None:
    """What to call an operator whose `varying` arguments vary; None if it is linear in them."""
    if name in _PRODUCTS:
        return PRODUCT if sum(key in varying for key in _PRODUCTS[name]) > 1 else None
    if not INDICES.isdisjoint(varying):
        return "indexing by values"
    if name in _COMPARISONS or name.startswith(_LOGIC):
        return "comparison"
    if name in ("to_copy", "copy") and not (result.is_floating_point() or result.is_complex()):
        source = arguments["src" if name == "copy" else "self"]
        return "rounding" if source.is_floating_point() else None
    is_plain = arguments.get("reduce") in (None, "sum", "add", "mean") and not (
        arguments.get("training") or arguments.get("rounding_mode")
    )
    if name in LINEAR or (is_plain and _LINEAR_IN.get(name, set()).issuperset(varying)):
        return None
    return "division" if name == "div" else name.removeprefix("native_")


def compared_pairs(name: str, arguments: Mapping[str, Any], result: torch.Tensor) -> int | None:
    """Σ p(p − 1)/2 over the maxima of p values that an operator takes; None if it is no maximum."""
    if not result.is_floating_point():
        return None
    if name in ("maximum", "minimum", "fmax", "fmin", "clamp", "clamp_min", "clamp_max"):
        bounds = sum(arguments.get(key) is not None for key in ("min", "max", "other"))
        # Between fixed bounds, that they cross is no further case.
        return result.numel() * bounds
    if name in ("amax", "amin", "max", "min"):
        p = 2 if "other" in arguments else arguments["self"].numel() // max(result.numel(), 1)
        return result.numel() * math.comb(p, 2)
    if name.startswith(("max_pool", "adaptive_max_pool")):
        sizes = np.ones(1, np.int64)
        for axis in range(-int(name.partition("pool")[2][0]), 0):
            sizes = np.outer(sizes, _windows(arguments, result.shape[axis], axis)).ravel()
        return result.numel() // len(sizes) * int((sizes * (sizes - 1) // 2).sum())
    return None


def _windows(arguments: Mapping[str, Any], outputs: int, axis: int) -> Sequence[int]:
    """How many values each window of a pooling has along one axis. Padding is no value."""
    size = arguments["self"].shape[axis]
    if "kernel_size" not in arguments:
        return [-(-(i + 1) * size // outputs) - i * size // outputs for i in range(outputs)]

    def along(key: str, default: int) -> int:
        values = np.atleast_1d(arguments.get(key) or default)
        return int(values[axis % len(values)])

    kernel = along("kernel_size", 1)
    stride, padding, dilation = along("stride", kernel), along("padding", 0), along("dilation", 1)
    taps = np.arange(outputs)[:, np.newaxis] * stride - padding + np.arange(kernel) * dilation
    return ((taps >= 0) & (taps < size)).sum(axis=1).tolist()

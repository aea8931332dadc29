"""Torch modules whose weights and data are on the GPU, beside the same on the CPU.

The emulator has only the kernels: there, the module's own layers run on the CPU.
"""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map

import pylann
from pylann.kernels.cuda.precision import without_tf32
from tests.lann.forward.general.models import Any, Text, recurrent, strong, token_batches


def convolutional():
    """Channels in eights, for which cuDNN would choose TF32."""
    first = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 8, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 4), nn.Tanh()
    return strong(nn.Sequential(*first, *second, nn.Linear(4, 3))), torch.randn(24, 8, 8, 8)


def ending_on_the_host():
    model, images = convolutional()
    return Any(lambda m, x: m.body(x).cpu(), body=model), images


CASES = {
    "convolutional": convolutional,
    "transformer": lambda: (strong(Text()), token_batches()),
    "recurrent": lambda: (recurrent(nn.GRU), torch.randn(24, 3, 3)),
    "ending on the host": ending_on_the_host,
}


def on_both(case, device):
    torch.manual_seed(0)
    model, data = CASES[case]()
    return (model, data), (copy.deepcopy(model).to(device), tree_map(lambda x: x.to(device), data))


@pytest.mark.parametrize("method", ["tangent", "fitted"])
@pytest.mark.parametrize("case", CASES)
def test_a_module_on_the_gpu_gets_the_lann_that_it_does_on_the_cpu(gpu, case, method):
    on_cpu, on_gpu = on_both(case, gpu.device)
    options = {"method": method, "relative": True, "max_pieces": 6}
    expected = pylann.build(*on_cpu, **options)
    for backend in ("cuda", "auto") if gpu.device.type == "cuda" else ("cuda",):
        lann = pylann.build(*on_gpu, backend=backend, **options)
        # A GPU has other operators for attention and batch norms.
        assert (lann.sites, lann.left_exact) == (expected.sites, expected.left_exact)
        assert lann.breakpoints == pytest.approx(expected.breakpoints, rel=0.03)
        assert lann.error == pytest.approx(expected.error, rel=0.05)


def test_the_stand_in_of_a_module_on_the_gpu_runs_there_and_on_the_cpu(gpu, tmp_path):
    (model, images), (moved, x) = on_both("convolutional", gpu.device)
    lann = pylann.build(moved, x, 0.1, relative=True, method="fitted", backend="cuda")
    lann.save(tmp_path / "g.lann")
    expected = pylann.load(tmp_path / "g.lann", model).apply(model)(images).detach().numpy()
    errors = abs(expected - model(images).detach().numpy()) / lann.error_scales
    assert errors.mean() == pytest.approx(lann.error, rel=1e-3)
    with without_tf32(convolutions=True):
        applied = lann.apply(moved)(x).detach()
    assert applied.device == x.device
    np.testing.assert_allclose(applied.cpu(), expected, atol=1e-4)
    np.testing.assert_allclose(lann(x, backend="cuda"), expected, atol=1e-4)


@pytest.mark.parametrize("allowed_by", ["older", "newer", "inherited"])
def test_convolutions_are_full_float32_and_the_setting_is_restored(gpu, allowed_by):
    cudnn = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):
        pytest.skip("this torch has only the older interface")
    x, weights = torch.rand(4, 64, 8, 8), torch.rand(64, 64, 3, 3) - 0.5
    try:
        cudnn.allow_tf32 = allowed_by == "older"
        if allowed_by != "older":
            (cudnn.conv if allowed_by == "newer" else torch.backends).fp32_precision = "tf32"
        before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
        with without_tf32(convolutions=True):
            assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
            found = torch.conv2d(x.to(gpu.device), weights.to(gpu.device)).cpu()
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == before
    finally:
        torch.backends.fp32_precision, cudnn.allow_tf32 = "none", True
    np.testing.assert_allclose(found, torch.conv2d(x.double(), weights.double()), atol=2e-4)

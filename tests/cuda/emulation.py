"""A GPU made of the CPU: the real kernels, bindings and Python, on the headers in emulator/."""

import ctypes
import hashlib
import importlib.util
import os
import platform
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pybind11
import pytest
import torch

from pylann.kernels.cuda.gpu import Gpu

ROOT = Path(__file__).parents[2]
SHIM = Path(__file__).with_name("emulator")

# A test is skipped after about a second's work, counted in loads so that the same tests always run.
BUDGET = 3 * 10**7 * int(os.environ.get("PYLANN_EMULATION_SECONDS", "1"))

# What would wait for a GPU, or fail on one.
_HOST_READS = {
    *("__array__", "__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist"),
    *("__contains__", "equal", "masked_select", "nonzero", "unique"),
}
_NOT_GATHERED = (torch.uint16, torch.uint32, torch.uint64)


def _has_host_array(given):
    if isinstance(given, list | tuple | dict):
        return any(map(_has_host_array, given.values() if isinstance(given, dict) else given))
    return type(given) in (np.ndarray, torch.Tensor)


class DeviceTensor(torch.Tensor):
    """A tensor that the host may not read, and that does not mix with host arrays."""

    is_cuda = True

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        assert name not in _HOST_READS, f"{name} reads a device array from the host"
        assert not _has_host_array([args, kwargs]), f"{name} mixes host and device arrays"
        if name == "__getitem__" and isinstance(args[1], torch.Tensor):
            assert args[0].dtype not in _NOT_GATHERED, f"CUDA cannot gather {args[0].dtype}"
        return super().__torch_function__(function, types, args, kwargs)


class EmulatedGpu(Gpu):
    def __init__(self):
        super().__init__(extension(), torch.device("cpu"), "emulated")

    def launch(self, *arguments, **options):
        try:
            super().launch(*arguments, **options)
        except OverflowError as error:
            pytest.skip(str(error))

    def stream(self):
        return 0

    def empty(self, shape, dtype):
        tensor = super().empty(shape, dtype)
        # Fresh memory is NaN or −1, not zero. Large scratch space is mostly never touched.
        ctypes.memset(tensor.data_ptr(), 255, min(tensor.nbytes, 2**18))
        return tensor.as_subclass(DeviceTensor)


def set_budget(loads):
    ctypes.c_int64.in_dll(ctypes.CDLL(extension().__file__), "emulator_budget").value = loads


@cache
def extension():
    """The extension, compiled for the host. Under AddressSanitizer it is instrumented too."""
    includes = [SHIM, ROOT / "csrc", pybind11.get_include(), sysconfig.get_path("include")]
    flags = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    flags += ["-DPYLANN_EMULATED", "-DPYLANN_MODULE=_emulated", *(f"-I{i}" for i in includes)]
    flags += ["-mpopcnt"] * (platform.machine() == "x86_64")
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        flags += ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sources = [
        *ROOT.glob("csrc/bindings/cuda/*.cpp"),
        *ROOT.glob("csrc/cuda/*.cu"),
        SHIM / "fibers.cpp",
    ]
    read = sorted(
        {*sources, *SHIM.iterdir(), *ROOT.glob("csrc/**/*.hpp"), *ROOT.glob("csrc/*/*.cuh")}
    )
    digest = hashlib.sha256(str(flags).encode() + b"".join(map(Path.read_bytes, read))).hexdigest()
    library = ROOT / "build" / "emulator" / f"{digest[:16]}.so"
    if not library.exists():
        _compile(sources, flags, library)
    specification = importlib.util.spec_from_file_location("_emulated", library)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def _compile(sources, flags, library):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}

    def gcc(*words):
        subprocess.run(["g++", *flags, *words], check=True, env=environment)

    def build(source):
        level = "-O0" if "bindings" in source.parts else "-O2"
        gcc(level, "-c", "-x", "c++", source, "-o", built := Path(folder, f"{source.name}.o"))
        return built

    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder, ThreadPoolExecutor(2) as pool:
        gcc("-shared", *pool.map(build, sources), "-o", linked := Path(folder, "linked.so"))
        linked.replace(library)

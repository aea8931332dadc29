"""Builds the C++ kernels: one extension module for each instruction set.

A module is imported only on a processor that can run it, and modules share no symbols, so wide
instructions cannot leak into a narrower path. The CUDA kernels are one more, where nvcc is found.
"""

import os
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

sys.path.insert(0, "csrc/cuda")
import toolkit

AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# csrc/bindings/module.cpp asks the processor for exactly these features.
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    INSTRUCTION_SETS |= {
        "avx2": AVX2,
        "avx512": AVX512,
        "avx512_vpopcntdq": [*AVX512, "-mavx512vpopcntdq"],
    }
# PYLANN_BUILD_ISA lists the ones to build, for a quicker build. The baseline is always needed.
if only := os.environ.get("PYLANN_BUILD_ISA"):
    wanted = ["baseline", *only.split(",")]
    INSTRUCTION_SETS = {name: flags for name, flags in INSTRUCTION_SETS.items() if name in wanted}

COMMON_FLAGS = ["-std=c++17", "-fvisibility=hidden", "-g0", "-Wall", "-Wextra", "-Wno-psabi"]
KERNEL_FLAGS = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv"]
BINDING_FLAGS = ["-O1"]

MODULE = "csrc/bindings/module.cpp"
KERNELS = sorted(map(str, Path("csrc/cpu").glob("*.cpp")))
BINDINGS = sorted(set(map(str, Path("csrc/bindings").glob("*.cpp"))) - {MODULE})
CUDA_MODULE = "pylann.kernels._cuda"
CUDA_BINDINGS = "csrc/bindings/cuda/module.cpp"

PROBE = """
#include <optional>
#ifndef __GNUC__
#error "the kernels need the vector extensions of GCC or Clang"
#endif
"""


class BuildKernels(build_ext):
    """Compiles in parallel, and the bindings once for all instruction sets."""

    def run(self) -> None:
        self.why_no_cuda = "no C++17 compiler (GCC or Clang) was found"
        needs_cuda = toolkit.requested() not in ((), ("0",))
        if sys.platform == "win32":
            self.extensions = []
        super().run()
        self.record_cuda()
        if needs_cuda and self.why_no_cuda:
            raise SystemExit(f"PYLANN_CUDA cannot be met, because {self.why_no_cuda}")

    def build_extensions(self) -> None:
        if not self.has_compiler():
            self.warn("no C++17 compiler (GCC or Clang) was found: pylann will run on Numba")
            self.extensions = []
            return
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            shared = [pool.submit(self.compile, path, "shared", BINDING_FLAGS) for path in BINDINGS]
            objects = {}
            for name, flags in INSTRUCTION_SETS.items():
                named = [*BINDING_FLAGS, f"-DPYLANN_MODULE=_{name}"]
                objects[f"pylann.kernels._{name}"] = [
                    pool.submit(self.compile, MODULE, name, named),
                    *shared,
                    *(pool.submit(self.compile, k, name, KERNEL_FLAGS + flags) for k in KERNELS),
                ]
        for module, jobs in objects.items():
            self.compiler.link_shared_object(
                [job.result() for job in jobs], self.get_ext_fullpath(module), target_lang="c++"
            )
        try:
            self.build_cuda(toolkit.find_nvcc(toolkit.requested()))
            self.why_no_cuda = ""
        except toolkit.NoCuda as error:
            self.why_no_cuda = str(error)
            self.extensions = [each for each in self.extensions if each.name != CUDA_MODULE]

    def build_cuda(self, nvcc: toolkit.Nvcc) -> None:
        objects = [Path(self.build_temp, "cuda", f"{each.stem}.o") for each in toolkit.SOURCES]
        named = [*BINDING_FLAGS, "-DPYLANN_MODULE=_cuda"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            bindings = pool.submit(self.compile, CUDA_BINDINGS, "cuda", named)
            list(pool.map(nvcc.compile, toolkit.SOURCES, objects))
        nvcc.link([bindings.result(), *map(str, objects)], self.get_ext_fullpath(CUDA_MODULE))

    def record_cuda(self) -> None:
        """Leave the extension, or else the reason for its absence, for backend="cuda" to give."""
        extension = Path(self.get_ext_fullpath(CUDA_MODULE))
        note = extension.with_name("_cuda.txt")
        (extension if self.why_no_cuda else note).unlink(missing_ok=True)
        if self.why_no_cuda:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(self.why_no_cuda, encoding="utf-8")

    def compile(self, source: str, folder: str, flags: list[str]) -> str:
        (built,) = self.compiler.compile(
            [source],
            output_dir=os.path.join(self.build_temp, folder),
            include_dirs=["csrc", pybind11.get_include()],
            extra_postargs=COMMON_FLAGS + flags,
        )
        return built

    def has_compiler(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.cpp")
            probe.write_text(PROBE)
            try:
                self.compiler.compile([str(probe)], folder, extra_postargs=["-std=c++17"])
            except (CCompilerError, ExecError, PlatformError):
                return False
        return True


setup(
    ext_modules=[
        *(
            Extension(f"pylann.kernels._{name}", [MODULE, *BINDINGS, *KERNELS])
            for name in INSTRUCTION_SETS
        ),
        Extension(CUDA_MODULE, [CUDA_BINDINGS]),
    ],
    cmdclass={"build_ext": BuildKernels},
)

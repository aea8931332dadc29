"""Compiling the CUDA kernels. setup.py imports this.

Run as a script, it compiles every kernel for every architecture, and fails on a warning or if the
compiler reports that a kernel spills registers or keeps anything else in local memory.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

SOURCES = sorted(Path(__file__).parent.glob("*.cu"))

# Machine code also runs on later GPUs of its generation, and the driver compiles for any other.
ARCHITECTURES = ("75", "80", "90", "100", "120")

_FLAGS = ["-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra"]
_REPORT = re.compile(
    r"entry function '(\w+)' for 'sm_(\d+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


class NoCuda(Exception):
    """The kernels cannot be compiled. The message follows "because"."""


@dataclass(frozen=True)
class Nvcc:
    path: str
    architectures: tuple[str, ...]

    def compile(self, source: Path, output: Path, *options: str) -> str:
        """Make an object file, and return what the compiler said."""
        # The kernels need nothing newer than the oldest has, so one PTX serves them all.
        virtual = f"compute_{min(self.architectures, key=int)}"
        code = ",".join([*(f"sm_{each}" for each in self.architectures), virtual])
        output.parent.mkdir(parents=True, exist_ok=True)
        targets = [f"-arch={virtual}", f"-code={code}", f"-I{source.parents[1]}"]
        return _run(self.path, *_FLAGS, *targets, *options, "-c", str(source), "-o", str(output))

    def link(self, objects: list[str], output: str) -> None:
        """The runtime is linked in and hidden, so that it cannot clash with torch's."""
        hidden = "-Xlinker=--exclude-libs=ALL"
        _run(self.path, "-shared", "-cudart=static", "-nodlink", hidden, *objects, "-o", output)


def requested() -> tuple[str, ...]:
    """The architectures that PYLANN_CUDA lists, such as "90" or "80,90"; ("0",) for none at all."""
    names = tuple(os.environ.get("PYLANN_CUDA", "").replace(",", " ").split())
    if not all(map(str.isdecimal, names)):
        raise SystemExit("PYLANN_CUDA must be 0, or list architectures such as 90 or 80,90")
    return names


def find_nvcc(architectures: tuple[str, ...] = ()) -> Nvcc:
    """The compiler, set for these architectures or else for all of ours that it knows."""
    if architectures == ("0",):
        raise NoCuda("PYLANN_CUDA was 0")
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin/nvcc"] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    path = next(filter(None, map(shutil.which, places)), None)
    if path is None:
        raise NoCuda(f"no nvcc was found{' in CUDA_HOME' if home else ''}")
    release = re.search(r"release (\d+)", _run(path, "--version"))
    if not release or int(release[1]) < 12:
        raise NoCuda(f"{path} is older than CUDA 12")
    known = _run(path, "--list-gpu-code").split()
    return Nvcc(path, architectures or tuple(a for a in ARCHITECTURES if f"sm_{a}" in known))


def _run(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise NoCuda(f"nvcc failed: {error}") from error
    said = done.stdout + done.stderr
    if done.returncode:
        print(said, file=sys.stderr)
        cause = re.search(r".*(error|fatal).*", said)
        raise NoCuda(f"nvcc failed: {cause[0].strip() if cause else f'status {done.returncode}'}")
    return said


def check_spills(nvcc: Nvcc, sources: list[Path]) -> list[str]:
    """Print the compiler's report for each source, and return a line for each kernel at fault."""
    faults = []
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            strict = ["-Xptxas=-v", "-Werror=all-warnings", "-Xcompiler=-Werror"]
            kernels = _REPORT.findall(nvcc.compile(source, Path(folder, "kernels.o"), *strict))
        if "__global__" in source.read_text() and not kernels:
            faults.append(f"{source.name}: the compiler's report names no kernel")
        for name, architecture, stack, spills, _ in kernels:
            if int(stack) or int(spills):
                faults.append(f"{name} on sm_{architecture}: {stack} local bytes, {spills} spilled")
        most = max((int(registers) for *_, registers in kernels), default=0)
        print(f"{source.name}: {len(kernels)} compiled kernels, at most {most} registers")
    return faults


if __name__ == "__main__":
    try:
        compiler = find_nvcc()
        print(f"{compiler.path}, for sm_{', sm_'.join(compiler.architectures)}")
        sys.exit("\n".join(check_spills(compiler, SOURCES)) or None)
    except NoCuda as error:
        sys.exit(f"the kernels were not checked, because {error}")

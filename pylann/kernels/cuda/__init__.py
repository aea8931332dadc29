"""The CUDA back end: pylann's own kernels, on arrays that torch allocates and multiplies."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pylann.errors import PylannError

if TYPE_CHECKING:
    from pylann.kernels.cuda.gpu import Gpu

_EXTENSION = "pylann.kernels._cuda"
# setup.py says here why it did not build the extension.
_BUILD_NOTE = Path(__file__).parent.with_name("_cuda.txt")


def obstacle() -> str | None:
    """What the installation or the machine lacks to run CUDA. Asking may start the driver."""
    if find_spec(_EXTENSION) is None:
        why = _BUILD_NOTE.read_text("utf-8").strip() if _BUILD_NOTE.exists() else "nvcc was not run"
        return f"pylann was installed without it, because {why}"
    try:
        extension = import_module(_EXTENSION)
    except ImportError as error:
        return f"its extension does not load, so install pylann again: {error}"
    if problem := extension.obstacle():
        return problem
    if find_spec("torch") is None:
        return 'it needs torch: run pip install ".[torch]" in your clone of pylann'
    torch = import_module("torch")
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use this NVIDIA driver"
    try:
        major, minor = torch.cuda.get_device_capability()
    except RuntimeError as error:  # Such as in a process that was forked from one that used CUDA.
        return str(error)
    if 10 * major + minor < (oldest := extension.oldest_architecture()):
        return (
            f"this GPU has compute capability {major}.{minor}, "
            f"but pylann was compiled for {oldest / 10} and later"
        )
    return None


def current_gpu() -> "Gpu":
    """The GPU that is torch's current device."""
    if problem := obstacle():
        raise PylannError(f"the cuda back end cannot run: {problem}")
    import torch

    from pylann.kernels.cuda.gpu import Gpu

    index = torch.cuda.current_device()
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability(index))
    return Gpu(import_module(_EXTENSION), torch.device("cuda", index), architecture)

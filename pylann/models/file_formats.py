"""Which format a model's file has, by its content."""

import os

from pylann.errors import PylannError
from pylann.limits import MAX_MODEL_BYTES, MAX_NODES, require_within

MODEL_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".bin", ".tar", ".safetensors"),
    *(".onnx", ".keras", ".h5", ".zip"),
)
_TORCH_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # Opens torch's older format.
KNOWN_FORMATS = "a torch, safetensors, ONNX or Keras file"


def file_format(path: str) -> str:
    """The format, by content: the same suffixes are used for all kinds of things."""
    if not os.path.isfile(path):
        raise PylannError(f"{path} is not a file")
    require_within(os.path.getsize(path), MAX_MODEL_BYTES, "bytes")
    with open(path, "rb") as file:
        start = file.read(64)
    if start[8:10] == b'{"' and int.from_bytes(start[:8], "little") < 2**32:
        return "safetensors"
    if start.startswith(b"PK"):
        return _archive_format(path)
    if start.startswith(b"\x89HDF"):
        return "keras"
    if start.startswith(b"\x08"):
        return "onnx"
    if _TORCH_MAGIC in start:
        return "torch"
    if start.startswith(b"\x80"):
        raise PylannError(
            "it is a pickle, and opening one runs its code. If you trust it, load it in Python "
            "and pass the model to pylann there"
        )
    if start.startswith(b"version https://git-lfs"):
        raise PylannError("it is a Git LFS pointer: fetch the model with `git lfs pull`")
    raise PylannError(f"{path} is not {KNOWN_FORMATS}" if start else f"{path} is empty")


def _archive_format(path: str) -> str:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    require_within(len(members), MAX_NODES, "tensors and other parts")
    require_within(sum(m.file_size for m in members), MAX_MODEL_BYTES, "bytes when unpacked")
    names = {os.path.basename(member.filename) for member in members}
    if names & {"constants.pkl", "archive_format"}:
        raise PylannError(
            "it is TorchScript or an exported program, which is code. If you trust it, load it "
            "with torch and pass the module to pylann"
        )
    if "data.pkl" in names:
        return "torch"
    if {"data", "policy.pth"} <= {member.filename for member in members}:
        return "policy"
    if "config.json" in names:
        return "keras"
    inside = sorted(name for name in names if name.lower().endswith(MODEL_SUFFIXES))
    advice = f": unpack it, and pass one of {', '.join(inside[:5])}" if inside else ""
    raise PylannError(f"{path} is an archive, but not {KNOWN_FORMATS}{advice}")

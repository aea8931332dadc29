"""Finding nvcc, reading its report, and saying why CUDA cannot run."""

import shutil
import sys
from types import SimpleNamespace

import pytest

import pylann
from csrc.cuda import toolkit
from pylann import PylannError, kernels
from pylann.kernels import cuda


@pytest.fixture
def fake_nvcc(tmp_path, monkeypatch):
    """fake_nvcc(release) installs a compiler that knows two architectures and compiles nothing."""
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    def install(release):
        (path := tmp_path / "bin" / "nvcc").parent.mkdir()
        path.write_text(
            f'#!/bin/sh\ncase "$1" in --version) echo "release {release},";;\n'
            '--list-gpu-code) echo sm_70 sm_80 sm_90;; *) echo "a.h: error: too new"; exit 1;; esac'
        )
        path.chmod(0o755)

    return install


def test_a_missing_or_old_compiler_is_named(fake_nvcc):
    with pytest.raises(toolkit.NoCuda, match="no nvcc was found"):
        toolkit.find_nvcc()
    fake_nvcc("11.8")
    with pytest.raises(toolkit.NoCuda, match="older than CUDA 12"):
        toolkit.find_nvcc()


def test_a_compiler_gets_the_architectures_it_knows_and_its_failure_is_quoted(fake_nvcc, tmp_path):
    fake_nvcc("12.4")
    nvcc = toolkit.find_nvcc()
    assert nvcc.architectures == ("80", "90")
    with pytest.raises(toolkit.NoCuda, match=r"nvcc failed: a\.h: error: too new"):
        nvcc.compile(toolkit.SOURCES[0], tmp_path / "out.o")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_the_spill_check_finds_a_kernel_that_uses_local_memory(tmp_path):
    (source := tmp_path / "two.cu").write_text(
        'extern "C" __global__ void lean(int* a) { a[0] = 1; }\n'
        'extern "C" __global__ void heavy(int* a) {\n'
        "  int b[99]; for (int i = 0; i < 99; ++i) b[a[i] % 99] = i; a[0] = b[a[1]]; }\n"
    )
    (fault,) = toolkit.check_spills(toolkit.find_nvcc(("90",)), [source])
    assert fault.startswith("heavy on sm_90: 400 local bytes")


def test_without_the_extension_the_error_gives_the_builds_reason(monkeypatch, tmp_path):
    (note := tmp_path / "note").write_text("no nvcc was found")
    monkeypatch.setattr(cuda, "_BUILD_NOTE", note)
    monkeypatch.setattr(cuda, "_EXTENSION", "pylann.kernels._absent")
    assert "cuda" not in pylann.backends()
    with pytest.raises(PylannError, match="installed without it, because no nvcc was found"):
        pylann.kde([0, 1], [0], backend="cuda")


@pytest.mark.parametrize(
    ("problem", "torch_cuda", "message"),
    [
        ("the NVIDIA driver finds no GPU", "13.0", "finds no GPU"),
        ("", None, "torch 2 was built without CUDA"),
        ("", "13.0", "torch 2 cannot use this NVIDIA driver"),
    ],
)
def test_with_the_extension_the_error_names_what_else_is_missing(
    monkeypatch, problem, torch_cuda, message
):
    torch = SimpleNamespace(
        __spec__=True, __version__="2", version=SimpleNamespace(cuda=torch_cuda)
    )
    torch.cuda = SimpleNamespace(is_available=lambda: False)
    extension = SimpleNamespace(__spec__=True, obstacle=lambda: problem)
    monkeypatch.setitem(sys.modules, "pylann.kernels._cuda", extension)
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.raises(PylannError, match=message):
        kernels.select("cuda")


def test_a_gpu_that_is_older_than_the_kernels_is_named(monkeypatch):
    torch = SimpleNamespace(__spec__=True, version=SimpleNamespace(cuda="13.0"))
    torch.cuda = SimpleNamespace(is_available=lambda: True, get_device_capability=lambda: (8, 6))
    extension = SimpleNamespace(__spec__=True, obstacle=str, oldest_architecture=lambda: 90)
    monkeypatch.setitem(sys.modules, "pylann.kernels._cuda", extension)
    monkeypatch.setitem(sys.modules, "torch", torch)
    with pytest.raises(PylannError, match=r"capability 8\.6, but pylann was compiled for 9\.0"):
        kernels.select("cuda")
    extension.oldest_architecture = lambda: 86
    assert "cuda" in pylann.backends()


def test_an_extension_that_does_not_load_leaves_the_other_back_ends(monkeypatch, tmp_path):
    (tmp_path / "damaged.so").write_bytes(b"not a library")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cuda, "_EXTENSION", "damaged")
    assert "cuda" not in pylann.backends()
    with pytest.raises(PylannError, match="does not load, so install pylann again"):
        kernels.select("cuda")


def test_auto_does_not_choose_cuda(gpu):
    assert kernels.select("cuda").name == "cuda"
    assert kernels.select("auto").name != "cuda"

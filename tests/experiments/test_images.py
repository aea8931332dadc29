"""MNIST and CIFAR-10 give the same rows in each of their formats."""

import gzip
import pickle
import shutil
import struct

import numpy as np
import pytest

from pylann import PylannError
from pylann.experiments import images
from pylann.experiments.images import read_cifar10, read_mnist

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(256, size=(12, 28, 28), dtype=np.uint8)
PHOTOS = RANDOM.integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
LABELS = RANDOM.integers(10, size=12, dtype=np.uint8)


def write_npz(path, x, y=LABELS):
    np.savez_compressed(path, x_train=x[:10], y_train=y[:10], x_test=x[10:], y_test=y[10:])
    return path


def write_idx(folder, name="{}-{}-idx{}-ubyte", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in (("train", slice(10)), ("t10k", slice(10, 12))):
        for kind, array in (("images", DIGITS[rows]), ("labels", LABELS[rows])):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            path = folder / name.format(part, kind, array.ndim)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(pack(header + array.tobytes()))


def python2_pickle(planes, labels):
    """A batch as Python 2 wrote it, with its strings as bytes."""

    def string(text):
        return b"T" + struct.pack("<I", len(text)) + text

    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
    )
    numbers = b"".join(b"K" + bytes([label]) for label in labels)
    data = string(b"data") + array + string(planes.tobytes()) + b"tb"
    return b"\x80\x02}(" + data + string(b"labels") + b"](" + numbers + b"eu."


def write_batches(folder, binary):
    folder.mkdir(parents=True)
    planes = PHOTOS.transpose(0, 3, 1, 2).reshape(6, 2, 3072)
    names = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    for name, x, y in zip(names, planes, LABELS.reshape(6, 2), strict=True):
        content = np.column_stack([y, x]).tobytes() if binary else python2_pickle(x, y)
        (folder / (name + ".bin" * binary)).write_bytes(content)


def assert_holds(data, rows):
    assert data.x_train.dtype == np.float32
    assert np.allclose(np.vstack([data.x_train, data.x_test]), rows.reshape(12, -1), atol=1e-6)
    assert [*data.y_train, *data.y_test] == LABELS.tolist()
    assert len(data.x_test) == 2


@pytest.mark.parametrize(
    ("inner", "name", "pack"),
    [
        ("", "{}-{}-idx{}-ubyte", bytes),
        ("", "{}-{}-idx{}-ubyte.gz", gzip.compress),
        ("", "{}-{}.IDX{}-ubyte", bytes),
        ("", "{0}-{1}-idx{2}-ubyte/{0}-{1}-idx{2}-ubyte", bytes),
        ("MNIST/raw", "{}-{}-idx{}-ubyte", bytes),
    ],
)
def test_mnist_is_read_from_idx_files_however_they_were_unpacked(tmp_path, inner, name, pack):
    write_idx(tmp_path / inner, name, pack)
    assert_holds(read_mnist(tmp_path), DIGITS / 255)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("packed", [None, "gztar", "zip"])
def test_cifar_is_read_from_both_official_versions(tmp_path, binary, packed):
    path = tmp_path / "download"
    write_batches(path / "cifar-10-batches", binary)
    path = shutil.make_archive(tmp_path / "cifar", packed, path) if packed else path
    assert_holds(read_cifar10(path), PHOTOS / 255 * 4 - 2)


@pytest.mark.filterwarnings("ignore")
def test_the_test_pickle_is_one_that_numpy_reads():
    batch = pickle.loads(python2_pickle(np.full((2, 3072), 7, np.uint8), [3, 4]), encoding="bytes")
    assert (batch[b"data"].shape, batch[b"labels"]) == ((2, 3072), [3, 4])


def test_an_npz_may_have_channels_first_or_last_and_labels_in_a_column(tmp_path):
    assert_holds(read_mnist(write_npz(tmp_path / "a.npz", DIGITS)), DIGITS / 255)
    for photos in (PHOTOS, PHOTOS.transpose(0, 3, 1, 2)):
        path = write_npz(tmp_path / "b.npz", photos, LABELS[:, None])
        assert_holds(read_cifar10(path), PHOTOS / 255 * 4 - 2)


def test_a_pickle_runs_no_code(tmp_path):
    write_batches(tmp_path / "cifar", binary=False)
    marker = tmp_path / "made"
    calls_mkdir = b"\x80\x02cos\nmkdir\n(V" + str(marker).encode() + b"\ntR."
    (tmp_path / "cifar" / "test_batch").write_bytes(calls_mkdir)
    with pytest.raises(PylannError, match="damaged"):
        read_cifar10(tmp_path / "cifar")
    assert not marker.exists()


def test_wrong_arrays_are_refused_with_the_cause(tmp_path):
    for x, y, message in [
        (PHOTOS, LABELS, "784 values"),
        (DIGITS / 255, LABELS, "unscaled"),
        (DIGITS, LABELS + 10, "0 to 9"),
        (DIGITS, np.eye(10)[LABELS], "one label for each"),
    ]:
        with pytest.raises(PylannError, match=message):
            read_mnist(write_npz(tmp_path / "bad.npz", x, y))
    np.savez(tmp_path / "bad.npz", x_train=DIGITS)
    with pytest.raises(PylannError, match="lacks the arrays y_train, x_test, y_test"):
        read_mnist(tmp_path / "bad.npz")


def test_wrong_folders_are_refused_with_the_cause(tmp_path, monkeypatch):
    folder = tmp_path / "MNIST" / "raw"
    write_idx(folder)
    write_idx(tmp_path / "FashionMNIST" / "raw")
    with pytest.raises(PylannError, match="several data sets"):
        read_mnist(tmp_path)
    with pytest.raises(PylannError, match="give the folder"):
        read_mnist(folder / "t10k-labels-idx1-ubyte")
    with pytest.raises(PylannError, match="lacks data_batch_1"):
        read_cifar10(folder)
    (tmp_path / "notes.txt").write_text("no images")
    with pytest.raises(PylannError, match="not a folder, a tar or zip archive"):
        read_cifar10(tmp_path / "notes.txt")
    file = folder / "train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(PylannError, match="cut short"):
        read_mnist(folder)
    monkeypatch.setattr(images, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(PylannError, match="over the limit"):
        read_mnist(folder)


def test_all_of_mnist_is_read(samples):
    data = read_mnist(samples / "data" / "mnist.npz")
    assert (data.x_train.shape, data.x_test.shape) == ((60_000, 784), (10_000, 784))
    assert data.x_train.mean() == pytest.approx(0.1307, abs=1e-4)

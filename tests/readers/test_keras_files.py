"""The files are written here, in the layouts that Keras 2.15 and Keras 3 write."""

import io
import json
import os
import re
import zipfile

import h5py
import numpy as np
import pytest
from scipy.special import expit

from pylann import PylannError, UnsupportedModel, as_network

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(20, 4))


def layer(kind, weights=None, **config):
    return {"class_name": kind, "config": config, "weights": weights or {}}


def dense(inputs, outputs, activation="linear"):
    arrays = {"kernel": RANDOM.normal(size=(inputs, outputs)), "bias": RANDOM.normal(size=outputs)}
    weights = {name: array.astype(np.float32) for name, array in arrays.items()}
    return layer("Dense", weights, activation=activation, use_bias=True)


def through(item, x):
    return x @ item["weights"]["kernel"] + item["weights"]["bias"]


def write_weights(file, layers, legacy):
    counts = {}
    for item in layers:
        folder = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", item["class_name"]).lower()
        rank = counts[folder] = counts.get(folder, -1) + 1
        name = item["config"]["name"]
        for i, (part, array) in enumerate(item.pop("weights").items()):
            new = f"layers/{folder}{f'_{rank}' if rank else ''}/vars/{i}"
            file[f"model_weights/{name}/{name}/{part}:0" if legacy else new] = array


@pytest.fixture(params=["Sequential.keras", "Sequential.h5", "Functional.keras", "Functional.h5"])
def save(request, tmp_path):
    kind, legacy = request.param.partition(".")[0], request.param.endswith("h5")
    path = tmp_path / request.param

    def reference(name):
        tensor = {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, 0]}}
        return [[name, 0, 0, {}]] if legacy else {"args": [tensor], "kwargs": {}}

    def save(*layers, shape=(4,)):
        first = layer(
            "InputLayer", **{"batch_input_shape" if legacy else "batch_shape": [None, *shape]}
        )
        layers = [
            item | {"config": item["config"] | {"name": f"l{i}"}}
            for i, item in enumerate([first, *layers])
        ]
        config = {"layers": layers}
        if kind == "Functional":
            for i, item in enumerate(layers):
                item |= {"name": f"l{i}", "inbound_nodes": [reference(f"l{i - 1}")] if i else []}
            config |= {"input_layers": [["l0", 0, 0]], "output_layers": [f"l{i}", 0, 0]}
        weights = io.BytesIO()
        with h5py.File(path if legacy else weights, "w") as file:
            write_weights(file, layers, legacy)
            text = json.dumps({"class_name": kind, "config": config})
            if legacy:
                file.attrs["model_config"] = text
                return path
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("config.json", text)
            archive.writestr("model.weights.h5", weights.getvalue())
        return path

    return save


def test_the_eleventh_dense_layer_comes_after_the_tenth(save):
    layers = [dense(4, 4, "tanh") for _ in range(12)]
    expected = X
    for item in layers[:-1]:
        expected = np.tanh(through(item, expected))
    network = as_network(save(*layers))
    assert network.head == "tanh"
    np.testing.assert_allclose(network(X), through(layers[-1], expected), atol=1e-3)


def test_preprocessing_and_batch_normalisation_are_folded_in(save):
    a, b = dense(4, 2), dense(2, 3, "softmax")
    moments = {"mean": np.array([1.0, 2]), "variance": np.array([4.0, 9]), "count": np.array(7)}
    norm = {
        "gamma": [2.0, 3],
        "beta": [0.5, 1],
        "moving_mean": [1.0, -1],
        "moving_variance": [3.0, 8],
    }
    path = save(
        layer("Rescaling", scale=0.5, offset=-1),
        layer("Normalization", moments, axis=[-1], mean=None, variance=None),
        layer("Flatten", data_format="channels_last"),
        a,
        layer("BatchNormalization", norm, axis=-1, epsilon=1.0, center=True, scale=True),
        layer("Activation", activation="sigmoid"),
        layer("Dropout", rate=0.5),
        b,
        shape=(2, 2),
    )
    z = through(a, (0.5 * X - 1 - [1, 2, 1, 2]) / [2, 3, 2, 3])
    expected = through(b, expit((z - [1, -1]) / [2, 3] * [2, 3] + [0.5, 1]))
    network = as_network(path)
    assert network.head == "softmax"
    assert network.folded == ("Rescaling", "Normalization", "batch normalisation")
    np.testing.assert_allclose(network(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("item", "name"),
    [
        (layer("Activation", activation="swish"), "silu"),
        (layer("Activation", activation="leaky_relu"), "leaky_relu(0.2)"),
        (layer("LeakyReLU", alpha=0.30000001192092896), "leaky_relu(0.3)"),
        (layer("LeakyReLU", negative_slope=0.1), "leaky_relu(0.1)"),
        (layer("ELU", alpha=0.5), "elu(0.5)"),
        (layer("ReLU", max_value=None, negative_slope=0.0, threshold=0.0), "relu"),
        (layer("ReLU", max_value=6.0, negative_slope=0.0, threshold=0.0), "hardtanh(0.0, 6.0)"),
    ],
)
def test_activations_keep_their_parameters(save, item, name):
    assert as_network(save(dense(4, 2), item, dense(2, 1))).activations == (name,)


def test_a_lambda_is_the_activation_that_the_user_names(save):
    path = save(dense(4, 2), layer("Lambda", function="code"), dense(2, 2, "relu"), dense(2, 1))
    with pytest.raises(PylannError, match=r"Lambda layer l2 .*activation="):
        as_network(path)
    assert as_network(path, "tanh").activations == ("tanh", "relu")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (layer("Lambda", function="code"), "Lambda layer l2"),
        (layer("LayerNormalization"), "LayerNormalization in l2"),
        (layer("Activation", activation="mish"), "mish in l2"),
        (layer("ReLU", threshold=1.0), "ReLU in l2"),
        (dense(2, 2) | {"module": "my_layers"}, "custom layer Dense in l2"),
    ],
)
def test_other_layers_are_refused_by_name(save, item, message):
    with pytest.raises(UnsupportedModel, match=message):
        as_network(save(dense(4, 2, "tanh"), item, dense(2, 1)), "tanh")


def test_a_file_that_is_cut_short_is_one_line(save):
    path = save(dense(4, 2))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(PylannError, match=r"^[^\n]*cut short[^\n]*$"):
        as_network(path)


def test_a_file_of_weights_alone_says_so(tmp_path):
    h5py.File(tmp_path / "m.weights.h5", "w").close()
    with pytest.raises(PylannError, match=r"model\.save"):
        as_network(tmp_path / "m.weights.h5")


def test_a_published_surrogate_reproduces_its_own_data(samples):
    folder = samples / "models"
    table = np.loadtxt(folder / "idaes_sco2_500_points.csv", delimiter=",", skiprows=1)[:, :4]
    scaled = (table - table.min(axis=0)) / np.ptp(table, axis=0)
    network = as_network(folder / "idaes_sco2_tanh_4x20.keras")
    assert abs(network(scaled[:, :2]) - scaled[:, 2:]).mean() < 0.02


@pytest.mark.parametrize("save", ["Functional.h5"], indirect=True)
def test_dropout_that_is_called_with_training_on_is_refused(save):
    path = save(dense(4, 4, "tanh"), layer("Dropout", rate=0.5), dense(4, 1))
    with h5py.File(path, "r+") as file:
        text = file.attrs["model_config"]
        file.attrs["model_config"] = text.replace("{}]", '{"training": true}]')
    with pytest.raises(UnsupportedModel, match="Dropout with training=True in l2"):
        as_network(path)

import argparse
import collections
import os
import pathlib
import pickle
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from pylann import PylannError, UnsupportedModel, as_network
from tests.models.torch.test_live import MODELS, assert_same, between, mlp, trained_norm

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt"


def deep():
    return mlp(nn.Tanh(), *(m for _ in range(6) for m in (nn.Linear(6, 6), nn.Tanh())))


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def zeros(**shapes):
    return {f"{name.replace('_', '.')}.weight": torch.zeros(s[::-1]) for name, s in shapes.items()}


class Settings(dict):
    pass


class Wrapper(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net


CHECKPOINTS = {
    "plain": lambda state: state,
    "alphabetical": lambda state: dict(sorted(state.items())),
    "wrapped": lambda state: prefixed("module._orig_mod.", state),
    "nested": lambda state: {"model_state_dict": state, "loss": torch.ones(3), "epoch": 2},
    "under any name": lambda state: {"actor": state, "optimizer": {0: {"step": torch.ones(1)}}},
    "optimiser under any name": lambda state: {
        "weights": state,
        "opt": {"state": {0: {"step": torch.ones(1)}}, "param_groups": []},
    },
    "Lightning": lambda state: {
        "state_dict": prefixed("model.", state),
        "hyper_parameters": Settings(args=argparse.Namespace(lr=np.float64(1)), act=nn.Tanh()),
        "callbacks": collections.defaultdict(list, best=[pathlib.Path("a"), np.arange(3)]),
        "recent": collections.deque([1, 2]),
    },
}


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_gives_the_network_that_was_saved(path, name, packed):
    model = deep()
    checkpoint = CHECKPOINTS[name](model.state_dict())
    if not packed and name == "Lightning":
        del checkpoint["hyper_parameters"]["act"]
    torch.save(checkpoint, path, _use_new_zipfile_serialization=packed)
    assert_same(as_network(path, "tanh"), model)
    assert_same(as_network(checkpoint, "tanh"), model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_safetensors_has_layer_10_after_layer_8(path, dtype):
    model = deep().to(dtype)
    safetensors.torch.save_file(model.state_dict(), path)
    assert_same(as_network(path, "tanh"), model.float())


def test_tensors_saved_on_a_gpu_are_read(path, monkeypatch):
    model = mlp(nn.Tanh())
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    torch.save(model.state_dict(), path)
    assert b"cuda:3" in path.read_bytes()
    assert_same(as_network(path, "tanh"), model)


@pytest.mark.parametrize(
    "name",
    [
        *("no bias", "norm after", "norm before"),
        *("weight_norm", "old weight_norm", "spectral_norm", "prune"),
    ],
)
def test_a_state_dict_gives_the_weights_that_the_module_uses(name):
    model = MODELS[name]()
    for module in model.modules():
        module.eps = 1e-5
    assert_same(as_network(model.state_dict(), "tanh"), model)


def test_an_activation_is_never_guessed():
    with pytest.raises(PylannError, match="activation="):
        as_network(mlp(nn.Tanh()).state_dict())
    with pytest.raises(PylannError, match=r"1 hidden layer.* 2 activations"):
        as_network(mlp(nn.Tanh()).state_dict(), ["tanh", "relu"])
    model = MODELS["mixed"]()
    assert_same(as_network(model.state_dict(), ["tanh", "elu"]), model)


def test_shapes_settle_the_order_of_layers_that_were_registered_in_another():
    model = between(torch.tanh)
    assert_same(as_network(model.state_dict(), "tanh"), model)
    pinn = zeros(last=(5, 2), first=(2, 5), hidden_0=(5, 5))
    assert as_network(pinn, "tanh").widths == (2, 5, 5, 2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (zeros(a=(4, 6), pi=(6, 2), v=(6, 1)), r"pi \(6 to 2\), v \(6 to 1\) do not form one"),
        (zeros(fc2=(6, 6), fc1=(6, 6)), "several orders"),
        (zeros(a=(4, 6)) | {"low": torch.zeros(4)}, r"explains low \[4\]"),
        (zeros(a=(4, 6)) | {"conv.weight": torch.zeros(2, 1, 3, 3)}, "explains conv.weight"),
        (zeros(n_0=(4, 6), n_1=(6, 6), n_3=(6, 2)), "between n.0 and n.1"),
        (zeros(enc_0=(4, 6), enc_2=(6, 2), dec_0=(2, 6), dec_2=(6, 4)), "between enc.2 and dec.0"),
        (zeros(u_a=(1, 6), u_b=(6, 1), v_a=(1, 6), v_b=(6, 1)), "u, v may be .* branches"),
        (zeros(e_l_0=(4, 6), e_l_1=(6, 2), d_0=(2, 6), d_2=(6, 4)), "between e.l.1 and d.0"),
        (mlp(nn.LayerNorm(6), nn.Tanh()).state_dict(), "explains 1.weight"),
        (MODELS["parametrize"]().state_dict(), "parametrizations.weight.original"),
        ({"epoch": 3}, "no weights"),
    ],
)
def test_tensors_that_leave_the_chain_open_are_refused(state, message):
    with pytest.raises(PylannError, match=message):
        as_network(state, "tanh")


def test_safetensors_does_not_take_alphabetical_order_for_the_running_order(path):
    safetensors.torch.save_file(zeros(up=(4, 6), down=(6, 4)), path)
    with pytest.raises(PylannError, match="several orders"):
        as_network(path, "tanh")
    assert as_network(path, "tanh", "up,down").widths == (4, 6, 4)


def test_layers_names_one_of_two_networks():
    actor = mlp(nn.Tanh())
    state = prefixed("critic.", deep().state_dict()) | prefixed("actor.", actor.state_dict())
    assert_same(as_network(state, "tanh", ["actor.0", "actor.2"]), actor)
    with pytest.raises(PylannError, match=r"no layer 'actor.1'"):
        as_network(state, "tanh", ["actor.0", "actor.1"])
    with pytest.raises(PylannError, match="do not fit"):
        as_network(state, "tanh", ["actor.2", "actor.0"])
    with pytest.raises(PylannError, match=r"critic.2 runs between"):
        as_network(state, "tanh", ["critic.0", "critic.4"])


def test_layers_says_on_which_side_of_the_activation_a_batch_norm_lies():
    parts = {
        "fc1": nn.Linear(4, 6),
        "act": nn.Tanh(),
        "bn": trained_norm(6),
        "fc2": nn.Linear(6, 3),
    }
    model = nn.Sequential(collections.OrderedDict(parts))
    model.bn.eps = 1e-5
    with pytest.raises(PylannError, match="bn comes before or after"):
        as_network(model.state_dict(), "tanh")
    with pytest.raises(PylannError, match=r"bn .*left out"):
        as_network(model.state_dict(), "tanh", ["fc1", "fc2"])
    assert_same(as_network(model.state_dict(), layers=["fc1", "tanh", "bn", "fc2"]), model)


@pytest.mark.parametrize("wrap", [lambda m: m, nn.DataParallel, lambda m: {"model": m}])
def test_a_whole_sequential_says_its_own_activations(path, wrap):
    kinds = [nn.SELU(), nn.GELU("tanh"), nn.LeakyReLU(0.3), nn.Softplus(2), nn.Hardtanh(-2, 1)]
    model = mlp(trained_norm(6), *(m for a in kinds for m in (a, nn.Linear(6, 6))), nn.ELU(0.5))
    torch.save(wrap(model), path)
    assert_same(as_network(path), model)


def test_a_whole_module_whose_forward_holds_the_activation_needs_it_named(path):
    model = mlp(nn.Tanh())
    torch.save(Wrapper(nn.Sequential(model[0], model[2])), path)
    with pytest.raises(PylannError, match="activation="):
        as_network(path)
    assert_same(as_network(path, "tanh"), model)


def test_a_whole_module_with_another_kind_of_layer_is_refused(path):
    torch.save(mlp(nn.LayerNorm(6, elementwise_affine=False), nn.Tanh()), path)
    with pytest.raises(UnsupportedModel, match="LayerNorm in 1"):
        as_network(path)


def test_a_users_class_with_another_kind_of_layer_is_refused_until_layers_names_the_chain(path):
    model = mlp(nn.Tanh())
    whole = Wrapper(model[0])
    whole.drop, whole.norm = nn.Dropout(), nn.LayerNorm(6, elementwise_affine=False)
    whole.out, whole.loss = model[2], nn.MSELoss()
    torch.save(whole, path)
    with pytest.raises(UnsupportedModel, match="LayerNorm in norm"):
        as_network(path, "tanh")
    assert_same(as_network(path, "tanh", "net,out"), model)
    del whole.norm
    torch.save(whole, path)
    assert_same(as_network(path, "tanh"), model)


@pytest.mark.parametrize("packed", [True, False])
def test_another_pickle_protocol_is_read_or_named_as_the_cause(path, packed):
    model = mlp(nn.Tanh())
    torch.save(model.state_dict(), path, pickle_protocol=3, _use_new_zipfile_serialization=packed)
    assert_same(as_network(path, "tanh"), model)
    torch.save(model.state_dict(), path, pickle_protocol=4, _use_new_zipfile_serialization=packed)
    with pytest.raises(PylannError, match="pickle protocol other than 2"):
        as_network(path, "tanh")


def test_a_whole_module_in_the_older_format_is_named_as_the_cause(path):
    torch.save(mlp(nn.Tanh()), path, _use_new_zipfile_serialization=False)
    with pytest.raises(PylannError, match="whole module in torch's older format"):
        as_network(path)


def test_too_many_layers_or_tensors_are_refused(path, monkeypatch):
    monkeypatch.setattr("pylann.models.torch.files.MAX_NODES", 16)
    torch.save(mlp(*[nn.Tanh()] * 16), path)
    with pytest.raises(PylannError, match="19 layers is over the limit"):
        as_network(path)
    monkeypatch.setattr("pylann.models.file_formats.MAX_NODES", 8)
    torch.save(deep(), path)
    with pytest.raises(PylannError, match="other parts is over the limit"):
        as_network(path)


def test_no_code_from_a_file_runs(path):
    class Call:
        def __init__(self, function):
            self.function = function

        def __reduce__(self):
            return self.function, (str(path.with_name("ran")),)

    state = mlp(nn.Tanh()).state_dict()
    torch.save({"state_dict": state, "extra": Call(os.makedirs)}, path)
    with pytest.raises(PylannError, match="without running its code"):
        as_network(path, "tanh")
    torch.save({"state_dict": state, "extra": Call(np.load)}, path)  # It would raise, if called.
    assert as_network(path, "tanh").widths == (4, 6, 3)
    path.write_bytes(pickle.dumps(Call(os.mkdir)))
    with pytest.raises(PylannError, match="is a pickle"):
        as_network(path)
    assert not path.with_name("ran").exists()


@pytest.mark.parametrize("packed", [True, False, None])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.99])
def test_a_file_that_is_cut_short_is_one_line(path, packed, share):
    if packed is None:
        safetensors.torch.save_file(deep().state_dict(), path)
    else:
        torch.save(deep().state_dict(), path, _use_new_zipfile_serialization=packed)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(PylannError, match=f"^{path}[^\n]*(damaged|empty)[^\n]*$"):
        as_network(path, "tanh")


def test_sizes_past_the_limits_are_refused_before_they_are_unpacked(path, monkeypatch):
    torch.save({"weight": torch.zeros(1).expand(2**15, 2**15)}, path)
    with pytest.raises(PylannError, match="weights is over the limit"):
        as_network(path)
    os.truncate(path, 2**30 + 1)
    with pytest.raises(PylannError, match="bytes is over the limit"):
        as_network(path)
    monkeypatch.setattr("pylann.models.file_formats.MAX_MODEL_BYTES", 2**16)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(2**17))
    with pytest.raises(PylannError, match="when unpacked is over the limit"):
        as_network(path)


def test_a_missing_extra_names_its_install_command(path, monkeypatch):
    torch.save(deep().state_dict(), path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(PylannError, match=r'pip install "\.\[torch\]"'):
        as_network(path)

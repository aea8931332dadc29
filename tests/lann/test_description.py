"""`by_layer`, `to_dict` and the lines of the report."""

import json
from dataclasses import replace
from math import log

import numpy as np
import pytest

import pylann
from pylann.lann.description import data_lines
from tests.lann.handmade import lann_of
from tests.networks import random_network, random_rows

STRAIGHT, BENT, TWICE_BENT = ([], [1], 0), ([0], [0, 1], 0), ([0, 1], [0, 1, 0], 0)


def terms(lann):
    return [record["complexity"] for record in lann.by_layer()]


def test_a_layers_term_is_d_times_the_log_of_its_breakpoints_plus_one():
    network = random_network((3, 2, 1, 2, 1), ["tanh", "sigmoid", "tanh"])
    lann = lann_of(network, [[BENT, TWICE_BENT], [STRAIGHT], [BENT, STRAIGHT]])
    assert [tuple(record.values()) for record in lann.by_layer()] == [
        ("layer 0", "tanh", 2, 3, pytest.approx(3 * log(4))),
        ("layer 1", "sigmoid", 1, 0, 0),
        ("layer 2", "tanh", 2, 1, pytest.approx(3 * log(2))),
    ]


def test_a_shared_function_is_in_each_sites_record_and_counts_for_each_neuron():
    network, x = random_network((2, 4, 5, 1)), random_rows(100, 2)
    lann = pylann.build(network, x, share="model", max_pieces=3)
    assert [record["breakpoints"] for record in lann.by_layer()] == [2, 2]
    assert terms(lann) == pytest.approx([2 * log(9), 2 * log(11)])


def test_sites_and_maxima_at_one_level_divide_its_term_by_their_hyperplanes():
    torch = pytest.importorskip("torch")

    class Branches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (torch.nn.Linear(2, n, bias=False) for n in (2, 5, 3))

        def forward(self, x):
            level = [self.a(x).relu(), self.b(x).relu(), self.c(x).amax(1, keepdim=True)]
            return torch.cat(level, 1).sum(1, keepdim=True)

    torch.manual_seed(0)
    lann = pylann.build(Branches(), random_rows(100, 2), 0.01)
    # 2 and 5 ReLUs that switch, and the 3 pairs in a maximum of 3.
    assert terms(lann) == pytest.approx([2 * log(11) * share for share in (0.2, 0.5, 0.3)])
    assert sum(terms(lann)) == pytest.approx(lann.complexity)
    assert lann.by_layer()[-1]["name"] == "maxima"

    without_d = replace(lann.model, structure=replace(lann.structure, inputs=None))
    assert terms(replace(lann, model=without_d)) == [None] * 3


def test_a_dict_goes_through_strict_json_unchanged():
    lann = lann_of(random_network((1, 2, 1)), [[BENT, TWICE_BENT]])
    unproved = replace(lann.certify(-1, 1, max_boxes=10), bound=np.array([np.inf]))
    facts = replace(lann, certificate=unproved).to_dict()
    assert json.loads(json.dumps(facts, allow_nan=False)) == facts
    assert (facts["pieces"], facts["certificate"]["bound"]) == ([[2, 3]], [None])
    assert facts["complexity"] == facts["by_layer"][0]["complexity"] == pytest.approx(log(4))


def test_the_lines_on_the_data_need_no_description_of_the_pieces():
    lann = pylann.build(random_network((2, 4, 1)), random_rows(1200, 2), max_pieces=2)
    assert data_lines(replace(lann, pieces=None)) == [("data", "1,200 rows of 2 input(s)")]

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, milp

import pylann
from pylann import Network, PylannError
from tests.lann.handmade import lann_of, random_lann, random_network
from tests.lann.verify.exact import points_in

SEEDS = st.integers(0, 10**6)
pytestmark = pytest.mark.filterwarnings("ignore:output . varies by")
HIDDEN = st.lists(st.integers(1, 4), max_size=3)


def extreme(form, sign, output=0, at=None, scale=1):
    """The solver's inputs and outputs where sign·output is least, if need be with fixed inputs."""
    costs, low, high = np.zeros(len(form.integrality)), form.bounds.lb.copy(), form.bounds.ub.copy()
    costs[form.outputs[output]] = sign / scale
    if at is not None:
        low[form.inputs] = high[form.inputs] = at
    settings = {"integrality": form.integrality, "options": {"mip_rel_gap": 0}}
    found = milp(costs, constraints=form.constraints, bounds=Bounds(low, high), **settings)
    return found.x[form.inputs], found.x[form.outputs]


@given(SEEDS, HIDDEN, st.sampled_from([0, 0.1, 3]))
def test_fixed_inputs_leave_the_outputs_of_the_lann_and_no_others(seed, hidden, width):
    lann, low = random_lann([3, *hidden, 2], seed), np.array([-1.0, 0.5, -2])
    high = low + np.multiply(width, [1, 0, 2])
    form = lann.to_milp(low, high)
    assert form.integrality.sum() <= lann.breakpoints
    for sign, x in zip([1, -1, 1, -1], points_in(low, high, 2, seed)[[0, 0, 3, 3]], strict=True):
        np.testing.assert_allclose(extreme(form, sign, 1, x)[1], lann(x), atol=1e-4)


@given(SEEDS, HIDDEN)
def test_the_optimum_is_that_of_a_dense_grid(seed, hidden):
    lann = random_lann([1, *hidden, 1], seed)
    x, y = extreme(lann.to_milp(-2, 2), 1)
    assert y == pytest.approx(lann(x)[0], abs=1e-4)
    assert y <= lann(np.linspace(-2, 2, 4001)).min() + 1e-4


def test_only_breakpoints_in_reach_cost_a_binary():
    network = Network([np.ones((2, 1)), np.ones((1, 2))], [None, None], "tanh")
    curve, line = ([-1.0, 1.0, 9.0], [0.1, 1.0, 0.2, 0.1], 0.0), ([], [0.5], 1.0)
    assert lann_of(network, [[curve, line]]).to_milp(-2, 2).integrality.sum() == 2


def test_a_jump_between_pieces_is_kept():
    lann = lann_of(Network([[[1.0]], [[1.0]]], [None, None], "tanh"), [[([0.0], [1.0, 1.0], 0.0)]])
    lann.tables[0].lines[1, 2] = 5
    assert extreme(lann.to_milp(-1, 1), 1, at=[0.5])[1] == pytest.approx(5.5)


@pytest.mark.parametrize(("unit", "output_unit"), [(1e10, 1), (1e-8, 1), (1, 1e10), (1e7, 1e-5)])
@given(seed=SEEDS)
@settings(max_examples=10)
def test_the_users_units_do_not_change_the_optimum(unit, output_unit, seed):
    lann = random_lann([2, 4, 4, 1], seed)
    first, middle, last = lann.network.weights
    biases = [*lann.network.biases[:-1], lann.network.biases[-1] * output_unit]
    scaled = replace(
        lann, model=Network([first / unit, middle, last * output_unit], biases, "tanh")
    )
    x, y = extreme(scaled.to_milp(-unit, unit), 1, scale=output_unit)
    expected = extreme(lann.to_milp(-1, 1), 1)[1]
    np.testing.assert_allclose([y / output_unit, lann(x / unit)], [expected] * 2, atol=1e-5)


def test_an_output_too_small_for_a_solver_gets_a_warning():
    lann = lann_of(Network([[[1.0]], [[1e-6]]], [None, None], "tanh"), [[([], [1.0], 0.0)]])
    with pytest.warns(UserWarning, match="output 0 varies by 2e-06 at most"):
        lann.to_milp(-1, 1)


def test_refitted_weights_are_those_of_the_programme():
    lann = replace(random_lann([2, 4, 1]), refitted=random_network([2, 4, 1], seed=9))
    x, y = extreme(lann.to_milp(-1, 1), -1)
    assert y == pytest.approx(lann(x))


def test_the_pyomo_block_has_the_same_optimum_and_binaries():
    pyomo = pytest.importorskip("pyomo.environ")
    lann, box = random_lann([3, 5, 4, 2], seed=2), ([-1, 0.5, -1], [1, 0.5, 2])
    model, form = pyomo.ConcreteModel(), lann.to_milp(*box)
    model.first, model.second = lann.to_pyomo(*box), lann.to_pyomo(*box)
    model.cost = pyomo.Objective(expr=model.first.outputs[1] - model.second.outputs[0])
    pyomo.SolverFactory("appsi_highs").solve(model)
    binaries = [v for v in model.first.component_data_objects(pyomo.Var) if v.is_binary()]
    assert len(binaries) == form.integrality.sum() > 0
    best = extreme(form, 1, 1)[1][1] - extreme(form, -1, 0)[1][0]
    assert model.cost() == pytest.approx(best, abs=1e-3)
    x = [model.first.inputs[i].value for i in range(3)]
    assert [model.first.outputs[j].value for j in range(2)] == pytest.approx(lann(x), abs=1e-5)


def test_a_box_is_needed_and_must_be_where_the_error_is_known():
    network = random_network([1, 4, 1])
    lann = pylann.build(network, np.linspace(0, 1, 50), 0.01)
    with pytest.raises(PylannError, match="give low and high"):
        lann.to_milp()
    with pytest.raises(PylannError, match="miss the data"):
        lann.to_milp(50, 60)
    proved = pylann.build_certified(network, 0, 1, 0.05)
    assert proved.to_milp(high=0.5).bounds.ub[0] == 0.5
    with pytest.raises(PylannError, match="certificate holds for input 0 from 0"):
        proved.to_milp(0, 1.001)


def test_outputs_before_a_head_must_be_asked_for():
    lann = lann_of(random_network([1, 1, 1], head="softplus"), [[([], [1.0], 0.0)]])
    with pytest.raises(PylannError, match="ends in softplus"):
        lann.to_pyomo(0, 1)
    assert lann.to_milp(0, 1, head=False).integrality.sum() == 0

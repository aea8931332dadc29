"""Stand-ins for solvers: joint fits, proofs, and the optimum through Pyomo."""

import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import pylann
from bench.stand_ins import CASES, case, least_relu_copy
from pylann.lann.pieces import PieceTable
from pylann.lann.verify.bounds import layer_bounds

pytestmark = pytest.mark.filterwarnings("ignore:after .* the gap is")

TWO_INPUTS = ["physics-informed", "process surrogate", "two moons"]
# Breakpoints, at a proved share of the outputs' range.
AIMS = {
    ("physics-informed", 0.01): 15,
    ("physics-informed", 0.001): 70,
    ("process surrogate", 0.01): 25,
    ("process surrogate", 0.001): 190,
    ("two moons", 0.01): 1900,
    ("LunarLander", 0.01): 1500,
    ("MNIST ball", 0.01): 2300,
}


@pytest.fixture(autouse=True)
def one_network_if_quick(request, quick):
    if quick and ("process surrogate" not in request.node.name or "0.001" in request.node.name):
        pytest.skip("one network is enough")


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


@cache
def certified(name, share):
    pylann.build_certified(pylann.Network([[[1.0]], [[1.0]]], [None] * 2, "tanh"), 0, 1, 0.01)
    return timed(pylann.build_certified, *case(name), share, relative=True)


@pytest.mark.parametrize("name", list(CASES)[:-1])
def test_joint(record, quick, name):
    network, low, high = case(name)
    x, new = (pylann.sample_box(low, high, 20_000, seed) for seed in (0, 1))

    def build(**options):
        return timed(pylann.build, network, x, 0.01, relative=True, **options)

    (fitted, _), (joint, _) = build(method="fitted"), build(method="joint")
    refitted, seconds = build(method="joint", refit_weights=True)
    units, theirs = timed(least_relu_copy, network, x, new, 0.01, *(20, 32) if quick else ())
    record("fitted", joint.breakpoints, fitted.breakpoints, "breakpoints")
    record("a ReLU copy, with the weights", refitted.breakpoints, units, "breakpoints")
    record("finding that copy", seconds, theirs, "s")
    record("the tolerance, on new rows", max(g.error_on(new) for g in (joint, refitted)), 0.01, "")


@pytest.mark.parametrize(("name", "share"), AIMS)
def test_build_certified(record, name, share):
    lann, seconds = certified(name, share)
    record("the aim", lann.breakpoints, AIMS[name, share], "breakpoints")
    record("a minute", seconds, 60, "s")


def test_build_certified_to_the_proved_range(record):
    """With 784 inputs the range that can be proved is well above the one that is found."""
    found = pylann.output_range(*case("MNIST ball"))
    lann = pylann.build_certified(*case("MNIST ball"), (found.high - found.low) / 100)
    record("the aim", lann.breakpoints, AIMS["MNIST ball", 0.01], "breakpoints")


@pytest.mark.parametrize("name", [name for name in CASES if name != "Friedman"])
@pytest.mark.parametrize("kind", ["fitted", "certified"])
def test_certify(record, name, kind):
    network, low, high = case(name)
    lann = certified(name, 0.01)[0]
    if kind == "fitted":
        x = pylann.sample_box(low, high, 5000)
        lann = pylann.build(network, x, method="fitted", breakpoints=max(lann.breakpoints, 100))
    found, seconds = timed(lann.certify, low, high)
    record("the worst found", found.bound.max(), found.attained.max(), "error")
    record("the time allowed", seconds, 2 if len(low) <= 2 else 10 if len(low) <= 8 else 0.1, "s")


def least_by_maingo(network, low, high, output, sign, gap):
    """Reduced space with McCormick's envelopes, which is how MAiNGO's authors embed a network."""
    maingopy = pytest.importorskip("maingopy")

    class Model(maingopy.MAiNGOmodel):
        def get_variables(self):
            ends = map(maingopy.Bounds, low, high)
            return [maingopy.OptimizationVariable(each, maingopy.VT_CONTINUOUS) for each in ends]

        def evaluate(self, values):
            for weights, bias, name in zip(
                network.weights, network.biases, [*network.activations, None], strict=True
            ):
                values = [
                    sum((w * v for w, v in zip(row, values, strict=True)), b)
                    for row, b in zip(weights.tolist(), bias.tolist(), strict=True)
                ]
                if name:
                    curve = (
                        maingopy.tanh
                        if name == "tanh"
                        else lambda z: (1 + maingopy.tanh(z / 2)) / 2
                    )
                    values = list(map(curve, values))
            result = maingopy.EvaluationContainer()
            result.objective = sign * values[output]
            return result

    solver = maingopy.MAiNGO(model := Model())
    options = {"epsilonA": gap, "epsilonR": 1e-9, "maxTime": 60, "loggingDestination": 0}
    for name, value in (options | {"writeResultFile": 0}).items():
        solver.set_option(name, value)
    solver.solve()
    del model
    return sign * solver.get_objective_value()


@pytest.mark.parametrize("name", TWO_INPUTS)
def test_output_range(race, quick, name):
    """MAiNGO finds one end at a time, so its time for the first output is scaled to all of them."""
    network, low, high = case(name)
    gap = 0.1 if quick else 1e-6

    def both_ends():
        return [least_by_maingo(network, low, high, 0, sign, gap) for sign in (1, -1)]

    found, others = race(
        lambda: pylann.output_range(network, low, high, gap),
        {"MAiNGO": both_ends},
        rounds=3,
        scale={"MAiNGO": network.widths[-1]},
    )
    assert found.gap <= gap
    assert found.low[0] <= others["MAiNGO"][0] <= others["MAiNGO"][1] <= found.high[0]


def with_uniform_knots(lann):
    """The fewest evenly spaced knots a neuron with which the same prover shows the same error."""
    network, proof = lann.network, lann.certificate
    ranges = layer_bounds(network, None, proof.low, proof.high)
    for pieces in range(1, 100):
        tables = []
        for curve, ends in zip(network.curves, ranges, strict=False):
            z = np.linspace(*ends, pieces + 1, axis=1)
            slopes = np.diff(curve.function(z)) / np.diff(z)
            lines = [z[:, :-1], slopes, (curve.function(z[:, :-1]) - slopes * z[:, :-1])]
            sizes = np.full(len(z), pieces)
            tables.append(PieceTable.from_sizes(sizes, np.stack(lines, axis=2).reshape(-1, 3)))
        sizes = tuple(table.sizes for table in tables)
        uniform = replace(lann, tables=tuple(tables), pieces=sizes, refitted=None)
        if (uniform.certify(proof.low, proof.high).bound <= proof.bound).all():
            return uniform
    raise AssertionError("uniform knots do not reach the error")


@pytest.mark.parametrize("name", ["process surrogate"])
@pytest.mark.parametrize("share", [0.01, 0.001])
def test_least_output_through_pyomo(race, record, quick, name, share):
    pyomo = pytest.importorskip("pyomo.environ")
    lann = certified(name, share)[0]
    uniform = lann if quick else with_uniform_knots(lann)

    def least(stand_in):
        model = pyomo.ConcreteModel()
        model.g = stand_in.to_pyomo()
        model.cost = pyomo.Objective(expr=model.g.outputs[0])
        solver = pyomo.SolverFactory("appsi_highs")
        solver.solve(model, timelimit=300)
        return model.cost()

    ours, others = race(lambda: least(lann), {"uniform knots": lambda: least(uniform)}, rounds=5)
    assert abs(ours - others["uniform knots"]) <= 2 * lann.certificate.bound[0]
    record("uniform knots", lann.breakpoints, uniform.breakpoints, "breakpoints")

import numpy as np
import pytest

from pylann import PylannError
from pylann.boolean import complexity, quasi_random_functions, symmetric_functions


def test_bit_k_of_a_symmetric_functions_index_is_its_value_at_weight_k():
    expected = [[index >> row.bit_count() & 1 for row in range(8)] for index in range(16)]
    assert symmetric_functions(3).tolist() == expected


def test_the_symmetric_functions_of_eight_inputs_average_three_quarters():
    total = complexity(symmetric_functions(8)).total
    assert total.shape == (512,)
    assert (total.mean(), total.max()) == pytest.approx((0.75, 1))


@pytest.mark.parametrize("target", [0, 0.1, 0.5, 0.9, 1])
def test_quasi_random_functions_thin_out_parity_to_the_mean_asked_for(target):
    functions = quasi_random_functions(8, complexity=target, count=10_000)
    assert complexity(functions).total.mean() == pytest.approx(target, abs=0.002)
    assert not functions[:, np.bitwise_count(np.arange(256)) % 2 == 0].any()


def test_the_seed_decides_the_functions_whatever_their_count():
    functions = quasi_random_functions(6, 0.5, count=5, seed=3)
    assert np.array_equal(quasi_random_functions(6, 0.5, count=9, seed=3)[:5], functions)
    assert not np.array_equal(quasi_random_functions(6, 0.5, count=5, seed=4), functions)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: symmetric_functions(16), "inputs"),
        (lambda: quasi_random_functions(33, 0.5), "inputs"),
        (lambda: quasi_random_functions(8, 1.1), "complexity"),
        (lambda: quasi_random_functions(8, np.nan), "complexity"),
        (lambda: quasi_random_functions(8, 0.5, count=10**9), "count"),
    ],
)
def test_families_that_cannot_be_made_are_refused(call, cause):
    with pytest.raises(PylannError, match=cause):
        call()

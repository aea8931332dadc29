"""The CUDA back end's times beside its goals for an H100: `python -m bench.cuda_table`.

A plain script, so that it runs where only torch and NumPy are installed. All training is on the
GPU, since a CPU would not be done within the time that tools/gpu-check allows.
"""

import math
import os
import sys
import time

import numpy as np

import pylann
from bench.mnist import images
from pylann import boolean, kernels
from pylann.experiments.classifiers import MNIST_NETWORKS, train_classifier
from pylann.kernels.protocol.backprop import parameter_count

TABLE_1 = [(5,), (50,), (250,), (500,), (250, 5), (250, 10), (250, 25)]
# JAX runs this share of the epochs, and its time is scaled up.
JAX_SHARE = 20


def timed(function, rounds):
    """The best time in ms, and the result. Every pylann call waits for its own results."""
    best = math.inf
    for _ in range(rounds):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return 1e3 * best, result


def report(case, ours, goal, rival="", theirs=math.nan):
    beside = f"{rival} | {theirs:,.1f} | {theirs / ours:.1f}" if rival else "| |"
    print(f"| {case} | {ours:,.1f} | {goal} | {beside} |", flush=True)


def lann_build(gpu, quick):
    x, labels = (array[: 100 if quick else None] for array in images())
    hidden, activation = MNIST_NETWORKS["L3M300S"]
    with gpu.device:
        model = train_classifier((x.shape[1], *hidden, 10), activation, x, labels, epochs=20)
    network, on_device, rounds = pylann.as_network(model), gpu.put(x), 1 if quick else 7
    ours, lann = timed(lambda: pylann.build(network, on_device, 0.1, backend="cuda"), rounds)
    report(f"L3M300S, {len(x):,} rows on the GPU, {lann.steps} steps", ours, "25")
    ours, _ = timed(lambda: pylann.build(network, x, 0.1, backend="cuda"), rounds)
    theirs, on_cpu = timed(lambda: pylann.build(network, x, 0.1, backend="cpp"), 2)
    assert math.isclose(lann.complexity, on_cpu.complexity, rel_tol=0.01)
    report("the same, from the host", ours, "", "C++", theirs)


def hamming(gpu, quick):
    inputs = 16 if quick else 32
    words = np.random.default_rng(0).integers(2**64, size=2 ** (inputs - 6), dtype=np.uint64)
    table = boolean.TruthTable.from_words(words)
    on_device = gpu.put(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))
    theirs, expected = timed(lambda: boolean.complexity(table, backend="cpp"), 2)
    for place, values, goal in [
        ("bools on the GPU", on_device, "10"),
        ("packed, on the host", table, ""),
    ]:
        ours, found = timed(lambda values=values: boolean.complexity(values, backend="cuda"), 5)
        assert found == expected
        report(f"C at N = {inputs}, {place}", ours, goal, "C++", theirs)


def table_1(gpu, quick):
    functions, repeats, epochs = (2, 1, 1) if quick else (512, 5, 800)
    tables = boolean.symmetric_functions(8)[:functions]
    options = {"repeats": repeats, "epochs": epochs, "backend": "cuda"}
    ours, _ = timed(lambda: boolean.sweep(tables, TABLE_1, **options), 1)
    report("Franco's Table 1", ours, "15,000")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    if jax.default_backend() == "cpu":
        raise ModuleNotFoundError(name="a JAX that runs on the GPU")
    theirs = sum(jax_time((8, *hidden, 1), tables, repeats, epochs) for hidden in TABLE_1)
    rival = f"JAX, from 1/{JAX_SHARE} of the epochs"
    report("the same", ours, "a third of JAX's", rival, theirs)


def jax_time(widths, tables, repeats, epochs):
    """All of an architecture's networks in one batch, with compilation left out."""
    import jax

    from bench.jax_backprop import compile_trainer

    random, tables = np.random.default_rng(0), np.repeat(tables, repeats, axis=0)
    parameters = parameter_count(np.array(widths))
    weights = random.random((len(tables), parameters), np.float32) - 0.5
    rows = random.permuted(np.tile(np.arange(256, dtype=np.int32), (len(tables), 1)), axis=1)
    arrays = jax.device_put((weights, tables, rows[:, :128], rows[:, 128:192]))
    some = max(1, epochs // JAX_SHARE)
    trainer = compile_trainer(widths, some, *arrays)
    return timed(lambda: trainer(*arrays), 2)[0] * epochs / some


def main(quick):
    gpu = kernels.select("cuda").arrays
    print(f"On {gpu.architecture}, with {kernels.thread_count()} CPU threads; times in ms\n")
    print("| case | CUDA | goal on an H100 | beside | the other | other ÷ CUDA |")
    print("|---|--:|--:|---|--:|--:|")
    for case in (lann_build, hamming, table_1):
        try:
            case(gpu, quick)
        except ModuleNotFoundError as error:
            print(f"| the rest of {case.__name__} needs {error.name} | | | | | |")


if __name__ == "__main__":
    main("--quick" in sys.argv)

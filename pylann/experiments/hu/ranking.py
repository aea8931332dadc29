"""How well C, the weight norm and the parameter count rank the generalisation gap."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import kendalltau

from pylann.experiments.hu.runs import Trained

_RESAMPLES = 1000


def predictors(result: Trained) -> dict[str, float]:
    """C, the Euclidean norm of all weight matrices together, and the count of all parameters."""
    weights, biases = result.network.weights, result.network.biases
    return {
        "complexity": result.history[-1]["complexity"],
        "weight_norm": float(np.linalg.norm([np.linalg.norm(matrix) for matrix in weights])),
        "parameters": sum(array.size for array in (*weights, *biases)),
    }


def kendall_taus(ranked: list[Trained]) -> Iterator[dict[str, Any]]:
    """For each predictor: τ-b, its 95% bootstrap interval, and its mean within an architecture."""
    gaps = np.array([each.history[-1]["gap"] for each in ranked])
    architectures = np.array([each.run.network for each in ranked])
    groups = [architectures == name for name in np.unique(architectures)]
    resamples = np.random.default_rng(0).integers(len(ranked), size=(_RESAMPLES, len(ranked)))
    records = [predictors(each) for each in ranked]
    for name in records[0]:
        values = np.array([record[name] for record in records], float)
        low, high = np.quantile([_tau(values[i], gaps[i]) for i in resamples], [0.025, 0.975])
        yield {
            "predictor": name,
            "tau": _tau(values, gaps),
            "low": low,
            "high": high,
            "within_architecture": np.mean([_tau(values[i], gaps[i]) for i in groups]),
        }


def _tau(values: np.ndarray, gaps: np.ndarray) -> float:
    """NaN where either is constant, as the parameter count is within an architecture."""
    return float(kendalltau(values, gaps, method="asymptotic").statistic)

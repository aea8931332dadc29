"""Twin of csrc/cpu/schedule.cpp. Python's own heap is quicker than Numba is at compiling one."""

import heapq

import numpy as np

__all__ = ["take_greatest"]


def take_greatest(gains: np.ndarray, rounds: np.ndarray, taken: np.ndarray) -> int:
    heap: list[tuple[float, int]] = []
    done, best = rounds.tolist(), list(range(len(gains)))
    for step in range(len(taken) + 1):
        is_known = True
        for neuron in best:
            gain = gains.item(neuron, done[neuron]) if done[neuron] < gains.shape[1] else 0
            if gain > 0:
                heapq.heappush(heap, (-gain, neuron))
            is_known &= gain == gain
        if step == len(taken) or not is_known or not heap:
            break
        best = [heapq.heappop(heap)[1] for _ in range(min(taken.shape[1], len(heap)))]
        taken[step] = best + [-1] * (taken.shape[1] - len(best))
        for neuron in best:
            done[neuron] += 1
    rounds[:] = done
    return step

"""The two-moons data, and the trained network that the demo measures.

`python -m pylann.experiments.moons` trains that network again, which needs torch.
"""

from pathlib import Path

import numpy as np

from pylann.network import Network

WIDTHS = (2, 32, 128, 16, 2)

_WEIGHTS = Path(__file__).with_name("moons.npz")


def two_moons(rows: int = 1000, noise: float = 0.2, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Points on two interleaved half circles, one for each class.

    Args:
        rows: how many points to draw.
        noise: the standard deviation of the Gaussian noise on each coordinate.
        seed: the same seed gives the same points.

    Returns:
        The points, (rows, 2) float32, and their labels, (rows,) of 0 and 1.

    Examples:
        >>> from pylann.experiments.moons import two_moons
        >>> x, labels = two_moons(rows=4)
        >>> x.shape, labels
        ((4, 2), array([0, 1, 0, 1]))
    """
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % 2
    angles = random.uniform(0, np.pi, rows)
    upper = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points = np.where(labels[:, np.newaxis] == 0, upper, (1, 0.5) - upper)
    return (points + random.normal(0, noise, (rows, 2))).astype(np.float32), labels


def moons_network() -> Network:
    """A 2-32-128-16-2 tanh `Network`, trained on `two_moons()` without regularisation.

    Examples:
        >>> from pylann.experiments.moons import moons_network
        >>> moons_network()([[0, 1], [1, -0.5]]).argmax(axis=1)  # The middle of each moon.
        array([0, 1])
    """
    with np.load(_WEIGHTS) as archive:
        arrays = list(archive.values())
    return Network(arrays[::2], arrays[1::2], "tanh")


def _train_and_save() -> None:
    from pylann.experiments.classifiers import train_classifier

    model = train_classifier(WIDTHS, "tanh", *two_moons(), epochs=2000, batch=1000, rate=0.01)
    np.savez(_WEIGHTS, *(tensor.numpy() for tensor in model.state_dict().values()))


if __name__ == "__main__":
    _train_and_save()

"""The places in a model where an activation is applied, and what else in it is not linear."""

from collections.abc import Sequence
from dataclasses import dataclass

from pylann.activations import Activation
from pylann.network import Network


@dataclass(frozen=True, repr=False)
class Site:
    """One place where an activation is applied, such as a hidden layer.

    Attributes:
        name: unique in its model, and the same in every run of it.
        curve: the activation φ.
        neurons: its neurons or channels; 1 where it is not known along which axis they lie.
        calls: (level, positions): how many values each neuron has at that level, in one row. A
            level is the length of the longest chain of nonlinear calls that ends there.
        before: (scale, shift) on φ's argument, where the model's own function is a stretched φ,
            as in 2·tanh(3·x). A dense chain has them in its weights.
        after: the same on φ's result.
    """

    name: str
    curve: Activation
    neurons: int
    calls: tuple[tuple[int, int], ...]
    before: tuple[float, float] = (1.0, 0.0)
    after: tuple[float, float] = (1.0, 0.0)

    @property
    def activation(self) -> str:
        """The name of φ, such as "tanh"."""
        return self.curve.name

    @property
    def positions(self) -> int:
        """How many values each neuron has in one row; of the first batch, if they differ."""
        return sum(positions for _, positions in self.calls)

    def __repr__(self) -> str:
        return (
            f"Site({self.name!r}, {self.activation}, neurons={self.neurons}, "
            f"positions={self.positions})"
        )


@dataclass(frozen=True)
class Structure:
    """All that is not linear between a model's inputs and the output that is measured.

    Attributes:
        inputs: d, the values of a row that reach a layer. None for tokens, or rows of any size.
        maxima: (level, Σ p(p − 1)/2 over one row's maxima of p values), as in max pooling.
        left_exact: the names of the nonlinear operations that are neither sites nor maxima.
        notes: in words, what else the user should know, such as a site without a channel axis.
    """

    sites: Sequence[Site]
    inputs: int | None
    maxima: Sequence[tuple[int, int]] = ()
    left_exact: Sequence[str] = ()
    notes: Sequence[str] = ()


def structure_of(network: Network) -> Structure:
    """A chain's hidden layers."""
    sites = [
        Site(f"layer {i}", curve, network.widths[i + 1], ((i + 1, 1),))
        for i, curve in enumerate(network.curves)
    ]
    return Structure(sites, network.used_inputs)

"""The kernels' protocol in Numba. Each module is the twin of its namesake in csrc/cpu."""

from pylann.kernels.numba_twins.backprop import *  # noqa: F403
from pylann.kernels.numba_twins.circuit import *  # noqa: F403
from pylann.kernels.numba_twins.circuit_mapping import *  # noqa: F403
from pylann.kernels.numba_twins.density import *  # noqa: F403
from pylann.kernels.numba_twins.hamming import *  # noqa: F403
from pylann.kernels.numba_twins.knots import *  # noqa: F403
from pylann.kernels.numba_twins.piecewise import *  # noqa: F403
from pylann.kernels.numba_twins.schedule import *  # noqa: F403
from pylann.kernels.numba_twins.spill import *  # noqa: F403
from pylann.kernels.numba_twins.tangent import *  # noqa: F403

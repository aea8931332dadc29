"""Any torch module: finding its sites, and running it with other functions there."""

from pylann.models.torch.general.applied import with_pieces
from pylann.models.torch.general.pieces import Pieces
from pylann.models.torch.general.traced import NewBranch, TracedModel
from pylann.models.torch.modules import evaluation_mode

__all__ = ["NewBranch", "Pieces", "TracedModel", "evaluation_mode", "with_pieces"]

"""Hyperbolic layers on plain tensors, which mix with `torch.nn`.

The Lorentz convolution, norm and pool take space parts. All others take tangent vectors at the origin.
"""

from hypexp.nn.batch_norm import PoincareBatchNorm1d, PoincareBatchNorm2d, synchronise_batch_norm
from hypexp.nn.busemann import BusemannHead, IdealPrototypeHead
from hypexp.nn.convolution import PoincareConv2d, PoincareLinear
from hypexp.nn.curvature import Curvature
from hypexp.nn.heads import GaneaHead, HNNPPHead, LinearHead, LorentzHead
from hypexp.nn.lorentz import LorentzConv2d, LorentzMeanPool2d
from hypexp.nn.lorentz_norm import LorentzBatchNorm2d
from hypexp.nn.residual import MobiusResidual, PoincareResidualBlock
from hypexp.nn.tangent_norm import TangentBatchNorm2d

__all__ = [
    "BusemannHead",
    "Curvature",
    "GaneaHead",
    "HNNPPHead",
    "IdealPrototypeHead",
    "LinearHead",
    "LorentzBatchNorm2d",
    "LorentzConv2d",
    "LorentzHead",
    "LorentzMeanPool2d",
    "MobiusResidual",
    "PoincareBatchNorm1d",
    "PoincareBatchNorm2d",
    "PoincareConv2d",
    "PoincareLinear",
    "PoincareResidualBlock",
    "TangentBatchNorm2d",
    "synchronise_batch_norm",
]

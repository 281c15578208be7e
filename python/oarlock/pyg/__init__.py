"""Puts PyTorch Geometric's layers on Oarlock's fused operators."""

from typing import TypeVar

import torch

from oarlock.pyg._layers import GATConv, GCNConv, GINConv, SAGEConv

__all__ = ["accelerate"]

Model = TypeVar("Model", bound=torch.nn.Module)

_FUSED = {layer.__bases__[-1]: layer for layer in (GATConv, GCNConv, GINConv, SAGEConv)}


def accelerate(model: Model) -> Model:
    """Changes each GCNConv, SAGEConv, GINConv and GATConv of `model` in place, and returns it.

    Parameters and `state_dict` stay as they are. A call that the fused path does not cover takes
    the stock one. Subclasses of these layers may compute anything, so they are left alone.
    """
    for module in model.modules():
        if type(module) in _FUSED:
            module.__class__ = _FUSED[type(module)]
    return model
